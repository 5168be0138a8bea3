"""Every example of the manual works, and one that does not would be noticed."""

import re
import shutil

import pytest
from manual import PAGES, examples
from manual_examples import NOT_RUN, User, prepare_checkout, run_page


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    return prepare_checkout(tmp_path_factory)


@pytest.fixture
def user(prepared, tmp_path):
    return User(shutil.copytree(prepared[0], tmp_path / "checkout", symlinks=True), prepared[1])


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples(user, page):
    run_page(user, page)


@pytest.mark.parametrize(
    "text",
    [
        "    ingot run model.onnx --no-such-option\n",
        "    ingot --version\n\n```output\ningot 9...\n```\n",
        "    make no-such-target\n",
        "    python bench/decode.py --no-such-option\n",
        "```c\ningot_runner_run(head, &error);\ningot_runner_run(runner, &error);\n```\n",
        "```python\nprint(1)\n```\n\n```output\n2\n```\n",
        "```rust\nfn main() {}\n```\n",
    ],
    ids=["command", "output", "target", "option", "c", "python", "language"],
)
def test_a_wrong_example_fails(user, text):
    (user.folder / "page.md").write_text(f"# Page\n\n{text}")
    with pytest.raises(AssertionError):
        run_page(user, user.folder / "page.md")


def test_every_exception_is_needed():
    found = [example for page in PAGES for example in examples(page)]
    for entry in NOT_RUN:
        codes = [example.code for example in found if example.language == entry.language]
        assert any(re.search(entry.pattern, code) for code in codes), entry.reason
