"""What the tests of PyTorch's models share."""

import torch
from support import assert_agrees
from torch.utils import _pytree


def as_numpy(tensor):
    return tensor.detach().cpu().numpy()


def assert_same(actual, expected, f16=False):
    """Any nesting of tensors and numbers."""
    actual, layout = _pytree.tree_flatten_with_path(actual)
    expected, expected_layout = _pytree.tree_flatten(expected)
    assert layout == expected_layout
    for (path, got), want in zip(actual, expected, strict=True):
        if not isinstance(want, torch.Tensor):
            assert got == want
            continue
        assert (got.dtype, got.device) == (want.dtype, want.device), path
        is_brain = want.dtype == torch.bfloat16
        got, want = (as_numpy(x.float() if is_brain else x) for x in (got, want))
        try:
            assert_agrees(got, want, f16 or is_brain)
        except AssertionError as error:
            raise AssertionError(f"{_pytree.keystr(path)}: {error}") from None
