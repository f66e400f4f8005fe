"""Import the optional packages of an extra, on first use."""

from __future__ import annotations

import importlib
from typing import Any


def need(module: str, purpose: str, extra: str = "models") -> Any:
    """The module, or an error that says how to get it."""
    package = module.partition(".")[0]
    advice = f'In the project\'s folder, run: pip install ".[{extra}]"'
    try:
        found = importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"{purpose} needs {package}. {advice}") from error
    if package == "tokenizers":  # its version 1 has another API
        version = importlib.import_module(package).__version__
        if not version.startswith("0."):
            raise ImportError(f"{purpose} needs tokenizers below 1.0, not {version}. {advice}")
    return found
