"""Small utilities that users' programs import from here."""

import sys
from math import prod

from tqdm import tqdm, trange

from tinygrad.config import Context, getenv
from tinygrad.observe.profiling import Profiling, profile_marker
from tinygrad.program.counters import GlobalCounters
from tinygrad.support.download import FetchError, fetch
from tinygrad.support.objects import argfix, dedup, flatten, get_child, partition, round_up
from tinygrad.support.outputs import OutputFile
from tinygrad.support.setting_views import BEAM, DEBUG, JIT, TRAINING, WINO
from tinygrad.support.terminal import Timing, colored

OSX = sys.platform == "darwin"

__all__ = [
    "BEAM",
    "DEBUG",
    "JIT",
    "OSX",
    "TRAINING",
    "WINO",
    "Context",
    "FetchError",
    "GlobalCounters",
    "OutputFile",
    "Profiling",
    "Timing",
    "argfix",
    "colored",
    "dedup",
    "fetch",
    "flatten",
    "get_child",
    "getenv",
    "partition",
    "prod",
    "profile_marker",
    "round_up",
    "tqdm",
    "trange",
]
