"""Small utilities that users' programs import from here. This module only re-exports."""

from math import prod

from tqdm import tqdm, trange

from tinygrad.config import Context, getenv
from tinygrad.download import FetchError, fetch
from tinygrad.engine.counters import GlobalCounters
from tinygrad.outputs import OutputFile
from tinygrad.terminal import Timing, colored

__all__ = [
    "Context",
    "FetchError",
    "GlobalCounters",
    "OutputFile",
    "Timing",
    "colored",
    "fetch",
    "getenv",
    "prod",
    "tqdm",
    "trange",
]
