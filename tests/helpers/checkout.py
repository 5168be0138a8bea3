"""Where the checkout and its build are. Importing this puts the built Python package on the path.

INGOT_BUILD names another build folder, such as the sanitized one.
"""

import os
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("INGOT_BUILD", ROOT / "build"))

sys.path.insert(0, str(BUILD / "python"))
