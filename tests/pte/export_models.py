"""Exports the benchmark's models by each route, with eager PyTorch's answers.

PYTHONPATH=bench python tests/pte/export_models.py FOLDER MODEL.ROUTE...
"""

import sys
from functools import partial
from pathlib import Path

import models
from exporting import Case, write_each


def model_case(name: str, route: str) -> Case:
    return Case(models.build(name), [(models.sample_input(name, 1),)], route)


if __name__ == "__main__":
    cases = {name: partial(model_case, *name.split(".")) for name in sys.argv[2:]}
    sys.exit(not write_each(cases, [], Path(sys.argv[1])))
