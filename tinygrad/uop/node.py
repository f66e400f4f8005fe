"""A node of the graph: an immutable value that knows its shape, dtype and device.

Operators build elementwise nodes, so formulas read as they do on paper. Python numbers in them
become constants of the other operand's dtype.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from operator import attrgetter, call
from typing import Any, TypeAlias
from weakref import ref

from tinygrad.config import settings
from tinygrad.dtype import BOOL, DType, Number, from_bits, to_bits
from tinygrad.errors import ShapeError
from tinygrad.events import Event, Span
from tinygrad.mesh import Mesh
from tinygrad.uop.limits import check_shape
from tinygrad.uop.ops import COMPARISONS, Op
from tinygrad.uop.symbol import Symbol, largest

Shape: TypeAlias = tuple[int, ...]  # a size may also be a `Size`, which behaves as an int
Operand: TypeAlias = "UOp | Number"

next_serial = itertools.count().__next__
by_age = attrgetter("serial")


class UOp:
    """`op` applied to `src`. The value never changes; what we remember about it does.

    serial           grows with each node, so sorting by it gives program order
    buffer           the value in memory, once it is realized
    readers          weak links to the nodes that use this one
    owner            a weak link to the tensor that holds or held it
    stops_gradient   no gradient flows from this node to its sources
    needs_gradient   it is, or depends on, a leaf with `requires_grad=True`
    leaf             it is such a leaf itself
    gradient_error   why a gradient can no longer pass through it, if that is so
    visits           how many schedules have computed it without keeping it
    usage            what has become of its buffer: see lazy/history.py
    before           while it is a pending write, what it replaced: see lazy/writes.py
    origin           the line that built it; set only while uop/origins.py listens
    """

    __slots__ = (
        *("op", "src", "arg", "shape", "dtype", "device", "serial", "buffer", "readers"),
        *("owner", "stops_gradient", "needs_gradient", "leaf", "gradient_error", "visits"),
        *("usage", "before", "origin", "__weakref__"),
    )
    shape: Shape
    origin: Any

    def __init__(
        self,
        op: Op,
        src: tuple[UOp, ...],
        arg: Any,
        shape: Shape,
        dtype: DType,
        device: str | None = None,
    ) -> None:
        if shape and not (src and shape is src[0].shape):
            check_shape(shape)
        self.op, self.src, self.arg = op, src, arg
        self.shape, self.dtype = shape, dtype
        self.serial = next_serial()
        self.buffer: Any = None
        self.readers: list[ref[UOp]] = []
        self.owner: ref[Any] | None = None
        self.stops_gradient = cut = not (dtype.is_float and settings().recording)
        self.leaf = self.needs_gradient = False
        self.gradient_error: str | None = None
        self.visits = 0
        self.usage: Any = None
        self.before: Any = None
        if src:
            link, inherits = ref(self), device is None
            for source in src:
                if source.needs_gradient and not cut:
                    self.needs_gradient = True
                if device is None or (type(source.device) is Mesh and inherits):
                    device = source.device  # an unsharded operand joins a mesh
                (readers := source.readers).append(link)
                if (count := len(readers)) > 15 and count & count - 1 == 0:
                    source._prune_readers()
        self.device: str | None = device
        if built:
            built.emit(self)

    def _prune_readers(self) -> None:
        """Drop dead links. Done each time the list doubles, that costs O(1) per link."""
        if 2 * len(list(filter(call, self.readers))) <= len(self.readers):
            self.readers[:] = filter(call, self.readers)  # in one step: other threads append

    def is_read(self) -> bool:
        """Whether any node that uses this one is still alive."""
        return any(map(call, self.readers))

    def __repr__(self) -> str:
        return f"<UOp {self.op.name} {self.shape} {self.dtype}>"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(largest(self.shape) if Symbol.in_use else self.shape) * self.dtype.itemsize

    @property
    def value(self) -> Number:
        """The number in a CONST or SCALAR."""
        return from_bits(self.arg, self.dtype)

    def with_sources(self, src: Iterable[UOp]) -> UOp:
        return UOp(self.op, tuple(src), self.arg, self.shape, self.dtype, self.device)

    def like(self, other: Operand) -> UOp:
        return other if isinstance(other, UOp) else const(other, self.dtype)

    def apply(self, op: Op, *others: Operand) -> UOp:
        src = (self, *map(self.like, others))
        return UOp(op, src, None, broadcast(src), BOOL if op in COMPARISONS else self.dtype)

    def cast(self, dtype: DType) -> UOp:
        return self if dtype is self.dtype else UOp(Op.CAST, (self,), None, self.shape, dtype)

    def bitcast(self, dtype: DType) -> UOp:
        return self if dtype is self.dtype else UOp(Op.BITCAST, (self,), None, self.shape, dtype)

    def where(self, yes: Operand, no: Operand) -> UOp:
        """At least one of the two choices must be a node."""
        typed = yes if isinstance(yes, UOp) else no
        if not isinstance(typed, UOp):
            raise TypeError("where: neither choice has a dtype")
        src = (self, typed.like(yes), typed.like(no))
        return UOp(Op.WHERE, src, None, broadcast(src), typed.dtype)

    def alias(self) -> UOp:
        return UOp(Op.ALIAS, (self,), None, self.shape, self.dtype)

    def detach(self) -> UOp:
        node = self.alias()
        node.stops_gradient, node.needs_gradient = True, False
        return node

    def exp(self) -> UOp:
        return self.apply(Op.EXP)

    def log(self) -> UOp:
        return self.apply(Op.LOG)

    def sqrt(self) -> UOp:
        return self.apply(Op.SQRT)

    def eq(self, other: Operand) -> UOp:
        return self.apply(Op.EQ, other)

    def ne(self, other: Operand) -> UOp:
        return self.apply(Op.NE, other)

    def __neg__(self) -> UOp:
        return self.apply(Op.NEG)

    def __add__(self, other: Operand) -> UOp:
        return self.apply(Op.ADD, other)

    def __sub__(self, other: Operand) -> UOp:
        return self.apply(Op.SUB, other)

    def __mul__(self, other: Operand) -> UOp:
        return self.apply(Op.MUL, other)

    def __truediv__(self, other: Operand) -> UOp:
        return self.apply(Op.DIV, other)

    def __and__(self, other: Operand) -> UOp:
        return self.apply(Op.AND, other)

    def __or__(self, other: Operand) -> UOp:
        return self.apply(Op.OR, other)

    def __lt__(self, other: Operand) -> UOp:
        return self.apply(Op.LT, other)

    def __le__(self, other: Operand) -> UOp:
        return self.apply(Op.LE, other)

    def __gt__(self, other: Operand) -> UOp:
        return self.like(other).apply(Op.LT, self)

    def __ge__(self, other: Operand) -> UOp:
        return self.like(other).apply(Op.LE, self)

    def __rsub__(self, other: Number) -> UOp:
        return self.like(other) - self

    def __rtruediv__(self, other: Number) -> UOp:
        return self.like(other) / self

    __radd__ = __add__
    __rmul__ = __mul__


built = Event[[UOp]]()
deriving = Span[[UOp, bool]]()  # nodes are built from this one, and whether as its gradient


class SymbolScalar(UOp):
    """A launch argument that a replay has to work out again."""

    __slots__ = ("symbol",)

    def __init__(self, symbol: Symbol, dtype: DType, device: str | None) -> None:
        super().__init__(Op.SCALAR, (), to_bits(symbol.value, dtype), (), dtype, device)
        self.symbol = symbol


def const(value: Number | Symbol, dtype: DType) -> UOp:
    if isinstance(value, Symbol):
        return scalar(value, dtype)
    return UOp(Op.CONST, (), to_bits(value, dtype), (), dtype)


def scalar(value: Number | Symbol, dtype: DType, device: str | None = None) -> UOp:
    if isinstance(value, Symbol):
        if value.is_padded:
            return SymbolScalar(value, dtype, device)
        return UOp(Op.SIZE, (), value, (), dtype, device)
    return UOp(Op.SCALAR, (), to_bits(value, dtype), (), dtype, device)


def broadcast_shapes(a: Shape, b: Shape) -> Shape:
    if a == b or not b:
        return a
    rank = max(len(a), len(b))
    pairs = list(zip((1,) * (rank - len(a)) + a, (1,) * (rank - len(b)) + b, strict=True))
    if any(x != y and x != 1 and y != 1 for x, y in pairs):
        raise ShapeError(f"cannot broadcast {a} with {b}")
    return tuple(y if x == 1 else x for x, y in pairs)


def broadcast(nodes: tuple[UOp, ...]) -> Shape:
    shape = nodes[0].shape
    for node in nodes[1:]:
        shape = broadcast_shapes(shape, node.shape)
    return shape


def toposort(roots: Iterable[UOp], enter: Callable[[UOp], bool] | None = None) -> list[UOp]:
    """The nodes behind `roots` in program order. The walk stops where `enter` says no."""
    seen = set(roots)
    stack = list(seen)
    while stack:
        node = stack.pop()
        if enter is None or enter(node):
            for source in node.src:
                if source not in seen:
                    seen.add(source)
                    stack.append(source)
    return sorted(seen, key=by_age)
