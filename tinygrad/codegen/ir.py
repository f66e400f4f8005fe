"""The kernel IR: structured SSA with explicit vectors. Memory is always a buffer and an index.

A function is a block of instructions. Loops and branches hold blocks of their own, and hand values
out through RESULT instructions. Types are machine types: a 16-bit float exists here only as its
bits in memory and as a float32 in registers.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from typing import Any

from tinygrad.dtype import DType, Number


class Code(Enum):
    """The instructions. Beside each stand its operands and, after a colon, its `attr`."""

    CONST = auto()  # : one number per lane
    ARGUMENT = auto()  # : position. Each argument has 64 bits, of which this reads the low ones
    ARGUMENT_HIGH = auto()  # : position. The high 32
    BEGIN = auto()  # the range of work items that this call is to do
    END = auto()
    GROUP = auto()  # on a GPU: the number of the workgroup, and of the thread within it
    THREAD = auto()

    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()  # the caller rules out whatever could trap
    REM = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    SHL = auto()  # by less than the width
    SHR = auto()
    LT = auto()
    LE = auto()
    EQ = auto()
    NE = auto()  # true for NaN
    SELECT = auto()
    FMA = auto()
    SQRT = auto()
    CONVERT = auto()  # never to or from bool; a float must be in the integer's range
    BITCAST = auto()
    NATIVE = auto()  # operands : a name in natives.py

    SPLAT = auto()
    PACK = auto()  # one scalar per lane
    EXTRACT = auto()  # vector : lane
    SHUFFLE = auto()  # two vectors : the lane of their concatenation that each lane takes
    ANY = auto()
    EXCHANGE = auto()  # value : d. The value that thread `THREAD ^ d` of the same subgroup has

    LOAD = auto()  # index, [mask] : memory. Lanes that are masked off read 0
    STORE = auto()  # index, value, [mask] : memory
    GATHER = auto()  # index, offsets, mask : memory
    SCATTER = auto()  # index, offsets, value, mask : memory
    PREFETCH = auto()  # index, locality : memory. A hint that never faults, wherever it points
    LOAD_MATRICES = auto()  # index : memory. A warp reads four 8x8 matrices of 16-bit elements
    LOAD_MATRICES_TRANSPOSED = auto()
    MULTIPLY_MATRICES = auto()  # a warp's fragments: 4 words of A, 2 of B, 4 sums : A's dtype
    ATOMIC_AND = auto()  # index, value : memory
    ATOMIC_OR = auto()
    BARRIER = auto()  # the workgroup's threads wait for each other, and see each other's stores

    FREE_REGISTERS = auto()  # a hint: what is needed later should wait in memory

    LOOP = auto()  # start, stop, first values : block, whose params are the counter and the values
    IF = auto()  # condition : the two blocks
    PARAM = auto()
    RESULT = auto()  # loop or branch : position

    __hash__ = object.__hash__


COMPARISONS = frozenset({Code.LT, Code.LE, Code.EQ, Code.NE})


class Locality(IntEnum):
    """Where a prefetch puts a line. The numbers are those of LLVM and GCC."""

    ONCE = 0  # in L1, and it displaces nothing in the larger caches
    L2 = 2
    L1 = 3


class Space(Enum):
    ARGUMENT = auto()  # `place` is its position
    SCRATCH = auto()  # private to the thread; `place` is a byte offset
    SHARED = auto()  # common to a workgroup
    TABLE = auto()  # `contents` are compiled in


@dataclass(frozen=True, eq=False)
class Memory:
    space: Space
    place: int
    dtype: DType
    is_written: bool
    contents: tuple[int, ...] = ()
    size: int = 0  # in elements, for scratch and shared memory

    @property
    def name(self) -> str:
        return f"{self.space.name.lower()}{self.place}"


@dataclass(eq=False)
class Block:
    depth: int
    params: list[Node] = field(default_factory=list)
    body: list[Node] = field(default_factory=list)
    results: list[Node] = field(default_factory=list)
    is_open: bool = True
    unroll: bool = False  # a wish, for the body of a loop


@dataclass(frozen=True)
class Function:
    """`name(arguments, begin, end, scratch)` does the work items from `begin` up to `end`.

    On a GPU it is run by workgroups of `group_size` threads, and has the arguments alone.
    """

    name: str
    memories: list[Memory]
    block: Block
    group_size: int = 1
    arguments: int = 0


@dataclass(eq=False, repr=False, slots=True)
class Node:
    """An instruction and its result."""

    block: Block
    code: Code
    dtype: DType
    lanes: int
    args: tuple[Node, ...]
    attr: Any

    @property
    def constant(self) -> Number | None:
        """The number in every lane, if it is known."""
        if self.code is Code.CONST and all(lane is self.attr[0] for lane in self.attr):
            return self.attr[0]  # type: ignore[no-any-return]
        return None
