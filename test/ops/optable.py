"""The words in which the table of ops is written.

Each `table_*.py` in this folder has a list `ENTRIES`, and `test_table.py` checks them all:

    Entry(
        "cumsum",
        [Sample(floats(3, 5), 1), Sample(strided(3, 5), dim=0), Sample(special(3, 5), 1)],
        errors=[Error(IndexError, floats(3, 5), 2)],
        dtypes=INTS,
    )

A sample holds the arguments of one call, made both to us and to PyTorch. Each `Input` among them,
inside lists too, becomes a tensor. Every new shape costs a kernel or more, so keep shapes few.
"""

import importlib
import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path

import numpy as np

HALVES = ("float16", "bfloat16")
INTS = ("int32", "uint8")
INTS_AND_BOOL = (*INTS, "bool")
SPECIAL = (math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0)


@dataclass(frozen=True)
class Input:
    """A tensor argument. With no dtype of its own, it takes the one that is being checked."""

    draw: Callable[[np.random.Generator], np.ndarray]
    dtype: str | None = None
    is_smooth: bool = True  # random values, so there are no ties and a small step meets no corner
    is_strided: bool = False
    is_index: bool = False  # PyTorch gets it as int64
    has_gradient: bool = True

    def as_view(self):
        """The same values, as a transposed view of every other element of a larger tensor."""
        return replace(self, is_strided=True)

    def as_constant(self):
        """An argument that is not differentiated."""
        return replace(self, has_gradient=False)


def floats(*shape, low=None, high=None, dtype=None):
    """Normal values, or uniform ones between `low` and `high`."""
    if low is None:
        return Input(lambda rng: rng.standard_normal(shape), dtype)
    return Input(lambda rng: rng.uniform(low, high, shape), dtype)


def strided(*shape, **options):
    return floats(*shape, **options).as_view()


def special(*shape):
    """Normal values, with NaN, both infinities, both zeros, 1 and -1 at random places."""

    def draw(rng):
        values = rng.standard_normal(math.prod(shape))
        places = rng.permutation(values.size)[: len(SPECIAL)]
        values[places] = SPECIAL[: len(places)]
        return values.reshape(shape)

    return Input(draw, is_smooth=False)


def exactly(values, dtype=None):
    return Input(
        lambda rng: np.array(values, None if dtype is None else _host(dtype)), dtype, False
    )


def ints(*shape, low=-9, high=10, dtype="int32"):
    return Input(lambda rng: rng.integers(low, high, shape), dtype)


def bools(*shape):
    return Input(lambda rng: rng.random(shape) < 0.5, "bool")


def indices(*shape, high, low=0):
    """Random positions: int32 for us, and int64 for PyTorch."""
    return replace(ints(*shape, low=low, high=high), is_index=True)


def positions(values):
    """The given positions: int32 for us, and int64 for PyTorch."""
    return Input(lambda rng: np.array(values, np.int64), "int32", is_index=True)


def in_float64(function):
    """For an oracle whose float32 code is less accurate than the tolerance."""

    def oracle(x, *args, **kwargs):
        result = function(x.double(), *args, **kwargs)
        return result.to(x.dtype) if x.is_floating_point() else result.float()

    return oracle


def _host(dtype):
    return "float32" if dtype == "bfloat16" else dtype


class Sample:
    """The arguments of one call."""

    def __init__(self, *args, **kwargs):
        self.args, self.kwargs = args, kwargs
        self.has_gradient, self.result_dtypes = True, None

    def without_gradient(self):
        """For a call whose gradient PyTorch lacks, or defines in another way than we do."""
        self.has_gradient = False
        return self

    def giving(self, *dtypes):
        """States the dtype of each result, where our rules differ from PyTorch's."""
        self.result_dtypes = dtypes
        return self


class Error(Sample):
    """A call that must raise `exception` at once, with the op's name in the message."""

    def __init__(self, exception, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.exception, self.pattern = exception, ""

    def saying(self, pattern):
        """A regular expression that the message must hold too."""
        self.pattern = pattern
        return self


@dataclass(frozen=True)
class Entry:
    """One op. The name may go on after a space, for an op with several entries: "pad reflect".

    ours       the call; by default the method of that name
    oracle     the same call in PyTorch; by default its method of that name
    dtypes     integer or bool dtypes in which the first sample is run too, as it is in 16-bit
               floats. Where PyTorch refuses them, the result must be that for float32
    covers     other public names that this entry tests
    tolerance  a factor on the usual one, for an ill-conditioned op. Say why
    halves     False for an op that 16-bit inputs make too ill-conditioned to compare
    fixed      sizes that the op prescribes, such as the 4 sides of a box. They are never symbolic
    """

    name: str
    samples: Sequence[Sample]
    _: KW_ONLY
    ours: Callable | None = None
    oracle: Callable | None = None
    errors: Sequence[Error] = ()
    dtypes: Sequence[str] = ()
    covers: Sequence[str] = ()
    tolerance: float = 1
    halves: bool = True
    fixed: Sequence[int] = ()

    @property
    def op(self):
        return self.name.split()[0]


def all_entries():
    files = sorted(Path(__file__).parent.glob("table_*.py"))
    return [entry for file in files for entry in importlib.import_module(file.stem).ENTRIES]
