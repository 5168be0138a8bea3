"""The manual's walk-through, with the export that `make test` cannot run."""

import sys

from manual import DOCS, examples
from manual_examples import User, prepare_checkout, run_page

PAGE = DOCS / "using" / "walk-through.md"


def test_walk_through(tmp_path_factory):
    user = User(*prepare_checkout(tmp_path_factory))
    (export,) = [x.code for x in examples(PAGE) if "torch.onnx.export" in x.code]
    user(sys.executable, "-c", export)
    assert (user.folder / "model.onnx.data").exists()
    run_page(user, PAGE)
