"""NVIDIA's assembler takes the PTX of every generator, for each kind of GPU, without a warning."""

import importlib.metadata
import re

import cuda_stand_in
import pytest
from command_line import call
from kernel_nets import NETS
from support import FULL, Net, load, new_device

# What the driver of each of the stand-in's GPUs would compile for.
ARCHITECTURES = {"sm_75": "sm_75", "sm_80": "sm_80", "sm_89": "sm_89", "sm_90": "sm_90a"}
ARCHITECTURES |= {"sm_120": "sm_120"}


@pytest.fixture(scope="module")
def ptxas():
    try:
        files = importlib.metadata.files("nvidia-cuda-nvcc")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("nvidia-cuda-nvcc has no wheel for this platform, or is not installed")
    return next(file.locate() for file in files if file.stem == "ptxas")


def generate(device, folder):
    """Each kernel's file and its text."""
    for rank in range(0, 40, 8) if FULL else [0]:
        for write in NETS:
            for f16 in False, True:
                net, place = Net(), folder / f"{write.__name__}-{f16}-{rank}"
                runner = load(net.model(*write(net)), device, f16, schedule_rank=rank).runner()
                runner.plan(net.feeds)
                place.mkdir()
                runner._dump(place)
                yield from ((path, path.read_text()) for path in sorted(place.glob("*.ptx")))


def sample(kernels):
    """The shortest kernels that together have every generator and every instruction."""
    seen = set()
    for path, text in sorted(kernels, key=lambda kernel: len(kernel[1])):
        features = set(re.findall(r"^ +(?:@\S+ )?([a-z][\w.:]*)[ ;]", text, re.MULTILINE))
        features.add(text if FULL else re.search("[a-z]+", path.stem)[0])
        if features - seen:
            seen |= features
            yield path


@pytest.mark.parametrize("card", ARCHITECTURES)
def test_kernels_assemble(card, ptxas, monkeypatch, tmp_path):
    cuda_stand_in.plug_in(monkeypatch, card)
    paths = list(sample(generate(new_device("cuda"), tmp_path)))
    assert paths
    for path in paths:
        command = [ptxas, f"--gpu-name={ARCHITECTURES[card]}", path, "-o", tmp_path / "cubin"]
        assert call(*command) == "", path
