"""Builds kernel IR, once and in its final form: no pass runs over it afterwards.

The builder folds integer constants, reuses equal values, and puts each pure instruction in the
outermost block where its operands are known. Emitters can so write every formula in the innermost
loop, and the compilers behind us need not optimise.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

from tinygrad.codegen.ir import COMPARISONS, Block, Code, Function, Locality, Memory, Node, Space
from tinygrad.codegen.natives import NATIVES
from tinygrad.dtype import BOOL, FLOAT32, INT32, INT64, UINT32, DType, Number, from_bits, to_bits
from tinygrad.uop.extent import Extent
from tinygrad.uop.symbol import Atom, Binding, bounds

Operand: TypeAlias = "Value | Number"
Values: TypeAlias = Sequence["Value"]

_FOLDS: dict[Code, Callable[[Any, Any], Number]] = {
    Code.ADD: operator.add,
    Code.SUB: operator.sub,
    Code.MUL: operator.mul,
    Code.DIV: lambda a, b: abs(a) // abs(b or 1) * (-1 if a * b < 0 else 1),
    Code.AND: operator.and_,
    Code.LT: operator.lt,
    Code.LE: operator.le,
    Code.EQ: operator.eq,
    Code.NE: operator.ne,
}
_NEUTRAL = {Code.ADD: 0, Code.SUB: 0, Code.MUL: 1, Code.DIV: 1, Code.SHL: 0, Code.SHR: 0}
SCRATCH_ALIGNMENT = 64


@dataclass(eq=False, repr=False, slots=True)
class Value(Node):
    """A node as emitters hold it. Operators add instructions to the builder that made it."""

    builder: Builder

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


class Builder:
    def __init__(
        self, has_fma: bool, index_dtype: DType = INT64, extensions: Sequence[str] = ()
    ) -> None:
        self.has_fma, self.index_dtype, self.extensions = has_fma, index_dtype, extensions
        self.memories: list[Memory] = []
        self.scratch_bytes = 0
        self.sizes: dict[Binding, int] = {}  # the position of each among the arguments
        self._blocks = [Block(0)]
        self._floor = self._blocks[0]  # nothing moves out of a branch, or it would always run
        self._known: dict[Hashable, Value] = {}

    def finish(self, name: str, group_size: int = 1, arguments: int = 0) -> Function:
        return Function(name, self.memories, self._blocks[0], group_size, arguments)

    # Values

    def const(self, value: Number, dtype: DType, lanes: int = 1) -> Value:
        if isinstance(value, Extent):
            return self.splat(self._extent(value).to(dtype), lanes)
        return self._constant((to_bits(value, dtype),) * lanes, dtype)

    def _extent(self, extent: Extent) -> Value:
        value = self._known.get(extent)
        if value is None or not value.block.is_open:
            products = (math.prod(map(self._size, a), start=c) for a, c in extent.terms.items())
            value = self._known[extent] = self.index(sum(products))
        return value

    def _size(self, atom: Atom) -> Any:
        if isinstance(atom, Binding):
            return self.pure(Code.ARGUMENT, self.index_dtype, 1, attr=self.sizes[atom])
        top, bottom = self.index(atom.top), self.index(atom.bottom)  # type: ignore[arg-type]
        bottom = bottom if bounds(atom.bottom)[0] > 0 else bottom.max(1)
        whole = top / bottom
        if bounds(atom.top)[0] < 0:
            whole -= (whole * bottom > top).to(whole.dtype)
        return top - whole * bottom if atom.is_remainder else whole

    def lane_numbers(self, lanes: int, dtype: DType = INT32) -> Value:
        return self._constant(tuple(range(lanes)), dtype)

    def first_lanes(self, count: Value | int, lanes: int) -> Value:
        """The mask of the first `count` lanes."""
        if isinstance(count, Value):
            return self.lane_numbers(lanes) < count.to(INT32)
        return self._constant(tuple(int(lane < count) for lane in range(lanes)), BOOL)

    def _constant(self, bits: tuple[int, ...], dtype: DType) -> Value:
        if (bits, dtype) not in self._known:
            numbers = {word: from_bits(word, dtype) for word in set(bits)}
            attr = tuple(numbers[word] for word in bits)
            value = Value(self._blocks[0], Code.CONST, dtype, len(bits), (), attr, self)
            self._known[bits, dtype] = value
        return self._known[bits, dtype]

    def index(self, value: Operand) -> Value:
        return value if isinstance(value, Value) else self.const(value, self.index_dtype)

    def pure(self, code: Code, dtype: DType, lanes: int, *args: Value, attr: Any = None) -> Value:
        key = (code, dtype, lanes, attr, *args)
        value = self._known.get(key)
        if value is None or not value.block.is_open:
            block = self._floor
            for arg in args:
                block = arg.block if arg.block.depth > block.depth else block
            value = self._known[key] = Value(block, code, dtype, lanes, args, attr, self)
            block.body.append(value)
        return value

    def _effect(self, code: Code, dtype: DType, lanes: int, *args: Value, attr: Any) -> Value:
        value = Value(self._blocks[-1], code, dtype, lanes, args, attr, self)
        value.block.body.append(value)
        return value

    def splat(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        if value.code is Code.CONST:
            return self.const(value.attr[0], value.dtype, lanes)
        return self.pure(Code.SPLAT, value.dtype, lanes, value)

    def _lanewise(self, code: Code, dtype: DType, *args: Value) -> Value:
        lanes = max(arg.lanes for arg in args)
        return self.pure(code, dtype, lanes, *(self.splat(arg, lanes) for arg in args))

    def binary(self, code: Code, a: Value, b: Value) -> Value:
        dtype = BOOL if code in COMPARISONS else a.dtype
        if not a.dtype.is_float and (right := b.constant) is not None:
            if code in _FOLDS and (left := a.constant) is not None:
                return self.const(_FOLDS[code](left, right), dtype, max(a.lanes, b.lanes))
            if _NEUTRAL.get(code) == right:
                return self.splat(a, max(a.lanes, b.lanes))
        return self._lanewise(code, dtype, a, b)

    def select(self, test: Value, yes: Operand, no: Operand) -> Value:
        """At least one of the two choices must be a value."""
        typed = yes if isinstance(yes, Value) else no
        if not isinstance(typed, Value):
            raise TypeError("select: neither choice has a type")
        if test.constant is not None:
            yes, no = typed.like(yes), typed.like(no)
            return self.splat(yes if test.constant else no, max(test.lanes, yes.lanes, no.lanes))
        return self._lanewise(Code.SELECT, typed.dtype, test, typed.like(yes), typed.like(no))

    def fma(self, a: Value, b: Operand, c: Operand) -> Value:
        """a * b + c, rounded once where the target can do that."""
        if self.has_fma and a.dtype.is_float:
            return self._lanewise(Code.FMA, a.dtype, a, a.like(b), a.like(c))
        return a * b + c

    def has_native(self, name: str, lanes: int) -> bool:
        return NATIVES[name].feature in self.extensions and lanes in NATIVES[name].lanes

    def native(self, name: str, dtype: DType, *args: Value) -> Value:
        lanes = max(arg.lanes for arg in args)
        return self.pure(
            Code.NATIVE, dtype, lanes, *(self.splat(x, lanes) for x in args), attr=name
        )

    def convert(self, value: Value, dtype: DType) -> Value:
        if value.dtype is dtype:
            return value
        if dtype is BOOL:
            return value.ne(0)
        if value.dtype is BOOL:
            return value.select(self.const(1, dtype), 0)
        return self.pure(Code.CONVERT, dtype, value.lanes, value)

    def extract(self, vector: Value, lane: int) -> Value:
        return (
            self.pure(Code.EXTRACT, vector.dtype, 1, vector, attr=lane)
            if vector.lanes > 1
            else vector
        )

    def shuffle(self, a: Value, b: Value, lanes: Sequence[int]) -> Value:
        return self.pure(Code.SHUFFLE, a.dtype, len(lanes), a, b, attr=tuple(lanes))

    def any(self, mask: Value) -> Value:
        return self.pure(Code.ANY, BOOL, 1, mask) if mask.lanes > 1 else mask

    # Memory

    def declare(self, memory: Memory) -> Memory:
        self.memories.append(memory)
        return memory

    def scratch(self, dtype: DType, size: int) -> Memory:
        offset = self.scratch_bytes
        self.scratch_bytes += -(-size * dtype.itemsize // SCRATCH_ALIGNMENT) * SCRATCH_ALIGNMENT
        return self.declare(Memory(Space.SCRATCH, offset, dtype, is_written=True, size=size))

    def shared(self, dtype: DType, size: int) -> Memory:
        return self.declare(
            Memory(Space.SHARED, len(self.memories), dtype, is_written=True, size=size)
        )

    def table(self, contents: tuple[int, ...], dtype: DType) -> Memory:
        same = (m for m in self.memories if m.contents == contents and m.dtype is dtype)
        table = Memory(Space.TABLE, len(self.memories), dtype, is_written=False, contents=contents)
        return next(same, None) or self.declare(table)

    def load(
        self, memory: Memory, index: Value, lanes: int = 1, mask: Value | None = None
    ) -> Value:
        return self._read(Code.LOAD, memory, lanes, index, *([] if mask is None else [mask]))

    def gather(
        self, memory: Memory, index: Value, offsets: Value, mask: Value | None = None
    ) -> Value:
        if offsets.lanes == 1:
            return self.load(memory, index + offsets.to(index.dtype))
        mask = self.const(True, BOOL, offsets.lanes) if mask is None else mask
        return self._read(Code.GATHER, memory, offsets.lanes, index, offsets, mask)

    def _read(self, code: Code, memory: Memory, lanes: int, *args: Value) -> Value:
        add = self._effect if memory.is_written else self.pure
        return add(code, memory.dtype, lanes, *args, attr=memory)

    def store(self, memory: Memory, index: Value, value: Value, mask: Value | None = None) -> None:
        masks = [] if mask is None else [mask]
        self._effect(Code.STORE, value.dtype, value.lanes, index, value, *masks, attr=memory)

    def scatter(
        self, memory: Memory, index: Value, offsets: Value, value: Value, mask: Value
    ) -> None:
        self._effect(
            Code.SCATTER, value.dtype, value.lanes, index, offsets, value, mask, attr=memory
        )

    def prefetch(self, memory: Memory, index: Value, locality: Locality) -> None:
        hint = self.const(int(locality), INT32)
        self._effect(Code.PREFETCH, memory.dtype, 1, index, hint, attr=memory)

    def atomic(self, code: Code, memory: Memory, index: Value, value: Value) -> None:
        self._effect(code, value.dtype, 1, index, value, attr=memory)

    def free_registers(self) -> None:
        """For a loop that needs them all. LLVM might else spill there to keep a constant."""
        self._effect(Code.FREE_REGISTERS, BOOL, 0, attr=None)

    # Workgroups

    def barrier(self) -> None:
        self._effect(Code.BARRIER, BOOL, 0, attr=None)

    def exchange(self, value: Value, distance: int) -> Value:
        """Every thread of the subgroup must get here together."""
        return self._effect(Code.EXCHANGE, value.dtype, 1, value, attr=distance)

    def load_matrices(self, memory: Memory, index: Value, transposed: bool) -> Value:
        code = Code.LOAD_MATRICES_TRANSPOSED if transposed else Code.LOAD_MATRICES
        return self._effect(code, UINT32, 4, index, attr=memory)

    def multiply_matrices(self, dtype: DType, *fragments: Value) -> Value:
        return self._effect(Code.MULTIPLY_MATRICES, FLOAT32, 4, *fragments, attr=dtype)

    # Control

    @contextmanager
    def _block(self, is_branch: bool) -> Iterator[Block]:
        block, floor = Block(len(self._blocks)), self._floor
        self._blocks.append(block)
        self._floor = block if is_branch else floor
        yield block
        self._blocks.pop()
        self._floor, block.is_open = floor, False

    def loop(
        self,
        start: Operand,
        stop: Operand,
        body: Callable[[Value, Values], Values | None],
        carried: Values = (),
        unroll: bool = False,
    ) -> Values:
        """`body` takes the counter and the carried values, and gives their next values."""
        first, end = self.index(start), self.index(stop)
        if (
            first.constant is not None
            and end.constant is not None
            and end.constant - first.constant <= 1
        ):
            return (body(first, carried) or ()) if end.constant > first.constant else carried
        with self._block(is_branch=False) as block:
            block.unroll = unroll
            like = first, *carried
            params = [Value(block, Code.PARAM, v.dtype, v.lanes, (), None, self) for v in like]
            block.params += params
            results = body(params[0], params[1:]) or ()
            block.results = [self.splat(r, c.lanes) for r, c in zip(results, carried, strict=True)]
        return self._results(self._effect(Code.LOOP, BOOL, 0, first, end, *carried, attr=(block,)))

    def branch(
        self,
        test: Value,
        then: Callable[[], Values | None],
        otherwise: Callable[[], Values | None] = lambda: None,
    ) -> Values:
        if test.constant is not None:
            return (then if test.constant else otherwise)() or ()
        blocks = []
        for arm in (then, otherwise):
            with self._block(is_branch=True) as block:
                block.results = list(arm() or ())
            blocks.append(block)
        return self._results(self._effect(Code.IF, BOOL, 0, test, attr=tuple(blocks)))

    def _results(self, owner: Value) -> Values:
        return [
            self._effect(Code.RESULT, value.dtype, value.lanes, owner, attr=position)
            for position, value in enumerate(owner.attr[0].results)
        ]
