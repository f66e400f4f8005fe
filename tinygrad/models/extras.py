"""Import the optional packages that the models use, on first use."""

from __future__ import annotations

import importlib
from typing import Any


def need(module: str, purpose: str) -> Any:
    """The module, or an error that says how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        advice = 'In the project\'s folder, run: pip install ".[models]"'
        raise ImportError(f"{purpose} needs {module.partition('.')[0]}. {advice}") from error
