"""Whole models. They need PyTorch and downloads, so only `make test-models` runs them."""

import pytest
from checkout import BUILD
from support import TARGETS


@pytest.fixture(params=["cpu", "vulkan"])
def device(request):
    return TARGETS[request.param]


@pytest.fixture(params=[False, True], ids=["fp32", "f16"])
def f16(request):
    return request.param


@pytest.fixture(scope="session")
def folder():
    """Keeps the exports between runs, and shares them with the benchmark."""
    path = BUILD / "models"
    path.mkdir(exist_ok=True)
    return path
