"""The kernel IR: structured SSA with explicit vectors. Memory is always a buffer and an index.

A function is a block of instructions. Loops and branches hold blocks of their own, and hand values
out through RESULT instructions. Types are machine types: a 16-bit float exists here only as its
bits in memory and as a float32 in registers.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from typing import TYPE_CHECKING, Any, TypeAlias

from tinygrad.dtype import DType, Number

if TYPE_CHECKING:
    from tinygrad.codegen.builder import Builder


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
Operand: TypeAlias = "Value | Number"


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
    params: list[Value] = field(default_factory=list)
    body: list[Value] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)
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


class Value:
    """An instruction and its result. Operators add instructions to the builder that made it."""

    __slots__ = ("args", "attr", "block", "builder", "code", "dtype", "lanes")

    def __init__(
        self,
        builder: Builder,
        block: Block,
        code: Code,
        dtype: DType,
        lanes: int = 1,
        args: tuple[Value, ...] = (),
        attr: Any = None,
    ) -> None:
        self.builder, self.block, self.code = builder, block, code
        self.dtype, self.lanes, self.args, self.attr = dtype, lanes, args, attr

    @property
    def constant(self) -> Number | None:
        """The number in every lane, if it is known."""
        if self.code is Code.CONST and all(lane is self.attr[0] for lane in self.attr):
            return self.attr[0]  # type: ignore[no-any-return]
        return None

    def like(self, other: Operand) -> Value:
        return other if isinstance(other, Value) else self.builder.const(other, self.dtype)

    def _with(self, code: Code, other: Operand) -> Value:
        return self.builder.binary(code, self, self.like(other))

    def select(self, yes: Operand, no: Operand) -> Value:
        return self.builder.select(self, yes, no)

    def to(self, dtype: DType) -> Value:
        return self.builder.convert(self, dtype)

    def bitcast(self, dtype: DType) -> Value:
        return (
            self
            if dtype is self.dtype
            else self.builder.pure(Code.BITCAST, dtype, self.lanes, self)
        )

    def min(self, other: Operand) -> Value:
        """Keeps a NaN in `self`, as does `max`."""
        return (self > other).select(other, self)

    def max(self, other: Operand) -> Value:
        return (self < other).select(other, self)

    def eq(self, other: Operand) -> Value:
        return self._with(Code.EQ, other)

    def ne(self, other: Operand) -> Value:
        return self._with(Code.NE, other)

    def __add__(self, other: Operand) -> Value:
        return self._with(Code.ADD, other)

    def __sub__(self, other: Operand) -> Value:
        return self._with(Code.SUB, other)

    def __mul__(self, other: Operand) -> Value:
        return self._with(Code.MUL, other)

    def __truediv__(self, other: Operand) -> Value:
        return self._with(Code.DIV, other)

    def __mod__(self, other: Operand) -> Value:
        return self._with(Code.REM, other)

    def __and__(self, other: Operand) -> Value:
        return self._with(Code.AND, other)

    def __or__(self, other: Operand) -> Value:
        return self._with(Code.OR, other)

    def __xor__(self, other: Operand) -> Value:
        return self._with(Code.XOR, other)

    def __lshift__(self, other: Operand) -> Value:
        return self._with(Code.SHL, other)

    def __rshift__(self, other: Operand) -> Value:
        return self._with(Code.SHR, other)

    def __lt__(self, other: Operand) -> Value:
        return self._with(Code.LT, other)

    def __le__(self, other: Operand) -> Value:
        return self._with(Code.LE, other)

    def __gt__(self, other: Operand) -> Value:
        return self.like(other) < self

    def __ge__(self, other: Operand) -> Value:
        return self.like(other) <= self

    def __rsub__(self, other: Number) -> Value:
        return self.like(other) - self

    def __rtruediv__(self, other: Number) -> Value:
        return self.like(other) / self

    def __invert__(self) -> Value:
        return self ^ -1

    def __bool__(self) -> bool:
        raise TypeError("a kernel IR value has no truth value until the kernel runs")

    __radd__ = __add__
    __rmul__ = __mul__
