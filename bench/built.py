"""Importing this puts the built Python package on the path. INGOT_BUILD names the build folder."""

import os
import sys
from pathlib import Path

BUILD = Path(os.environ.get("INGOT_BUILD", Path(__file__).parent.parent / "build"))

sys.path.insert(0, str(BUILD / "python"))
