"""The Metal driver's selectors, signatures and constants, against Apple's headers."""

import os
import re
import subprocess
import sys

import pytest
from checkout import ROOT

HEADER = (ROOT / "src" / "devices" / "metal" / "selectors.h").read_text()
METADATA = os.environ.get("INGOT_METAL_METADATA")

pytestmark = pytest.mark.skipif(
    not METADATA, reason="INGOT_METAL_METADATA does not name PyObjC's .fwinfo file for Metal"
)


def check(*words):
    command = [sys.executable, ROOT / "scripts" / "check_metal.py", METADATA, *words]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_everything_matches():
    result = check()
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"method {HEADER.count('X(MTL')}," in result.stdout
    assert f"constant {len(re.findall(r'MTL[A-Za-z0-9_]+ =', HEADER))}," in result.stdout


@pytest.mark.parametrize(
    ("right", "wrong", "name"),
    [
        ('"GPUEndTime"', '"gpuEndTime"', "gpuEndTime"),
        ('"supportsFamily:", ig_objc_bool, int64_t', '"supportsFamily:", void, int64_t', "Family"),
        ("X(MTLBuffer, length", "X(MTLTexture, length", "MTLTexture length"),
        ("Concurrent = 1", "Concurrent = 2", "MTLDispatchTypeConcurrent"),
    ],
)
def test_a_mistake_is_found(tmp_path, right, wrong, name):
    (tmp_path / "selectors.h").write_text(HEADER.replace(right, wrong))
    result = check("--header", tmp_path / "selectors.h")
    assert result.returncode == 1
    assert name in result.stdout
