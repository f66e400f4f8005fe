"""Small utilities that users' programs import from here. This module only re-exports."""

from math import prod

from tqdm import tqdm, trange

from tinygrad.config import Context, getenv
from tinygrad.program.counters import GlobalCounters
from tinygrad.support.download import FetchError, fetch
from tinygrad.support.outputs import OutputFile
from tinygrad.support.terminal import Timing, colored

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
