"""Runs the demo's model through an installed Ingot, in each way that its packages allow.

python scripts/check_wheel.py [--all]
"""

import argparse
import importlib.metadata
import importlib.util
import subprocess
import sysconfig
import warnings
from pathlib import Path

import ingot
import numpy as np
from numpy.typing import NDArray

DIGITS = Path(__file__).resolve().parents[1] / "examples" / "digits"
MODEL = DIGITS / "digits.onnx"


def stroke() -> NDArray[np.float32]:
    picture = np.zeros((1, 1, 8, 8), np.float32)
    picture[..., 3:5] = 1
    return picture


def directly() -> None:
    assert ingot.load(MODEL)(stroke()).argmax() == 1
    assert ingot.__version__ == importlib.metadata.version("ingot-gpu")
    assert {"py.typed", "_core.pyi"} < {path.name for path in Path(ingot.__path__[0]).iterdir()}


def by_the_command() -> None:
    command = Path(sysconfig.get_path("scripts"), "ingot")
    inputs = ["-i", DIGITS / "seven.png", "--labels", DIGITS / "labels.txt"]
    words = [command, "run", MODEL, "--top", "1", *inputs]
    assert "seven" in subprocess.check_output([*map(str, words)], text=True)


def through_onnxruntime() -> None:
    import ingot.ort
    import onnxruntime

    ingot.ort.register()
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    session = onnxruntime.InferenceSession(MODEL, options, providers=["IngotExecutionProvider"])
    assert session.run(None, {session.get_inputs()[0].name: stroke()})[0].argmax() == 1


def through_torch() -> None:
    """It does not import ingot.torch, so PyTorch must find the entry point."""
    import torch

    warnings.filterwarnings("error", "Ingot leaves")
    layer, x = torch.nn.Linear(8, 4), torch.randn(2, 8)
    with torch.no_grad():
        torch.testing.assert_close(torch.compile(layer, backend="ingot")(x), layer(x))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--all", action="store_true", help="need ONNX Runtime and PyTorch")
    needs_all = parser.parse_args().all
    checks = {directly: "", by_the_command: "", through_onnxruntime: "onnxruntime"}
    for check, package in (checks | {through_torch: "torch"}).items():
        if needs_all or not package or importlib.util.find_spec(package):
            check()
            print("runs", check.__name__.replace("_", " "))
        else:
            print(f"NOT CHECKED: {package} is not installed")


if __name__ == "__main__":
    main()
