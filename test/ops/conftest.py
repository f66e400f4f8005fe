"""Lets the tables and their tests import the modules beside them."""

import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parent))
pytest.register_assert_rewrite("opchecks")
