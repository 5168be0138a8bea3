"""Runs PyTorch's models on Ingot.

    model = torch.compile(model, backend="ingot")

An installed package needs no import for that. `ingot.load` takes an exported program.
"""

import torch._dynamo

from ._backend import backend
from ._notices import FallbackWarning

__all__ = ["FallbackWarning", "backend"]

# A package that is only on the path has no entry point.
if "ingot" not in torch._dynamo.list_backends(()):
    torch._dynamo.register_backend(backend, "ingot")
