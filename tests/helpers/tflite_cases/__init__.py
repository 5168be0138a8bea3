"""Small TFLite models, with NumPy's results for each operator. tests/models runs them on LiteRT."""

from . import boxes, layers, tensors  # noqa: F401 (each adds its cases)
from .base import CASES, assert_results, normal
from .compressed import in_blocks, sparse
from .control import function
from .whole_files import classifier, counter

__all__ = [
    "CASES",
    "assert_results",
    "classifier",
    "counter",
    "function",
    "in_blocks",
    "normal",
    "sparse",
]
