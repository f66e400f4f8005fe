"""Small utilities that users' programs import from here. This module only re-exports."""

from math import prod

from tqdm import tqdm, trange

from tinygrad.config import Context, getenv
from tinygrad.engine.counters import GlobalCounters

__all__ = ["Context", "GlobalCounters", "getenv", "prod", "tqdm", "trange"]
