"""The kernel spec: what a kernel computes, with no word on how.

    for i in outer, j in inner:
        out[4 * i + j] = exp(x[4 * i + j]) / reduce_add(exp(x[4 * i + j]))

A spec is a set of axes and a set of stores. Values are scalar expressions; a reduction inside one
runs over all the inner axes. Tiles, vectors and threads are chosen later, in a plan.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, cast
from weakref import WeakValueDictionary

from tinygrad.dtype import BOOL, DType, Number, to_bits
from tinygrad.uop.extent import Extent, always, sizes_in
from tinygrad.uop.index import Data, Index, Leaf, Var
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import COMPARISONS, Op
from tinygrad.uop.symbol import Binding


@dataclass(frozen=True, eq=False)
class Slot:
    """A flat buffer, or a scalar passed by value. A buffer with no `param` is a temporary."""

    dtype: DType
    size: int
    param: int | None = None
    by_value: bool = False
    immediate: int | None = None  # the bits of a scalar that is the same at every launch
    is_rewritten: bool = False  # whether a later kernel stores over what an earlier one did
    is_cursor: bool = False  # an address that a loop moves: see control.py

    @property
    def is_temporary(self) -> bool:
        return self.param is None and not (self.by_value or self.is_cursor)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class Kind(Enum):
    """The kinds of expression, and what each holds in `arg`."""

    CONST = auto()  # bits
    SCALAR = auto()  # slot
    POSITION = auto()  # nothing: the value of its index
    WITHIN = auto()  # size: whether 0 <= index < size
    LOAD = auto()  # slot. Outside of the slot it gives a value that must not be used
    APPLY = auto()  # (elementwise op, its arg)
    REDUCE = auto()  # combiner
    SCAN = auto()  # combiner: the reduction so far
    SORT = auto()  # descending: the position of the element that sorts to this place
    DOT = auto()  # nothing: the sum of its two sources' product, along the second inner axis
    PACKED = auto()  # a Coding: of (x, word, scale, any minimum), the sum of x times the weights
    ATTEND = auto()  # nothing: of (score, value, count), the first values weighed by softmax
    TILE = auto()  # (a tile program, which output): of an element of each operand. See tiles.py
    BLOCK = auto()  # what a statement of a tile kernel reads: see codegen/tiling/statements.py


class Expr:
    """A scalar expression. Equal expressions are one object, so comparing them is free.

    The sources of an expression with an index are the run-time values inside that index.
    """

    __slots__ = ("__weakref__", "arg", "dtype", "has_index", "index", "kind", "src")
    _unique: ClassVar[WeakValueDictionary[tuple[Any, ...], Expr]] = WeakValueDictionary()

    kind: Kind
    dtype: DType
    src: tuple[Expr, ...]
    arg: Any
    has_index: bool  # a LOAD, a POSITION and a WITHIN do
    index: Index

    def __new__(
        cls,
        kind: Kind,
        dtype: DType,
        src: Sequence[Expr] = (),
        arg: Any = None,
        index: Index | None = None,
    ) -> Expr:
        key = (kind._value_, dtype, arg, index, *src)
        self = cls._unique.get(key)
        if self is None:
            self = cls._unique[key] = super().__new__(cls)
            self.kind, self.dtype, self.arg, self.src = kind, dtype, arg, tuple(src)
            self.has_index = index is not None
            if index is not None:
                self.index, self.src = index, data_in(index)
        return self


def data_in(index: Index) -> tuple[Expr, ...]:
    if index.is_affine:
        return ()
    return tuple(cast(Expr, leaf.source) for leaf in index.leaves if isinstance(leaf, Data))


def constant(value: Number, dtype: DType) -> Expr:
    if isinstance(value, Extent):
        return Expr(Kind.POSITION, dtype, index=Index(const=value))
    return Expr(Kind.CONST, dtype, arg=to_bits(value, dtype))


TRUE, FALSE = constant(True, BOOL), constant(False, BOOL)


def load(slot: Slot, index: Index) -> Expr:
    return Expr(Kind.LOAD, slot.dtype, arg=slot, index=index)


def within(index: Index, size: int) -> Expr:
    if always(0, index.low) and always(index.high + 1, size):
        return TRUE
    if always(index.high, -1) or always(size, index.low):
        return FALSE
    return Expr(Kind.WITHIN, BOOL, arg=size, index=index)


def apply(op: Op, *src: Expr) -> Expr:
    """For the ops whose dtype follows from their operands."""
    if op is Op.WHERE and src[0] in (TRUE, FALSE):
        return src[1] if src[0] is TRUE else src[2]
    if op is Op.AND and TRUE in src:
        return src[1] if src[0] is TRUE else src[0]
    return Expr(Kind.APPLY, BOOL if op in COMPARISONS else src[-1].dtype, src, (op, None))


def walk(roots: Iterable[Expr], enter: Callable[[Expr], bool] | None = None) -> list[Expr]:
    """Expressions after their sources. The walk stops where `enter` says no."""
    done: dict[Expr, None] = {}
    stack: list[Any] = [*roots][::-1]  # None follows one whose sources are done
    while stack:
        expr = stack.pop()
        if expr is None:
            done[stack.pop()] = None
        elif expr not in done:
            if expr.src and (enter is None or enter(expr)):
                stack += expr, None, *expr.src[::-1]
            else:
                done[expr] = None
    return list(done)


@dataclass(frozen=True)
class Store:
    """slot[index] = value where `valid`; with a combiner, the two are combined."""

    slot: Slot
    index: Index
    value: Expr
    valid: Expr = TRUE
    combiner: Op | None = None


class Anchor(Enum):
    """The loop structure that a kernel is built around. Outer axes are always independent."""

    MAP = auto()  # no inner axes
    REDUCE = auto()  # any number of reductions, which may feed each other
    CONTRACT = auto()  # one sum of products, and what is computed from it
    SCAN = auto()
    SCATTER = auto()  # stores to places that data chooses, in the order of the inner axis
    SORT = auto()
    PACKED = auto()  # its axes are (row, panel, lane), and (block, code, word, group)
    ATTEND = auto()  # the inner axes are the keys, their width, and the width of the values
    TILE = auto()  # the loops of a tile program: see tiles.py
    LOOP = auto()  # no kernel, but a run of others: see control.py


Access = tuple[Slot, Index]


class Provenance(NamedTuple):
    """The last thing that was done to a kernel. It changes no code, and serves to explain it."""

    step: str = ""
    rule: str = ""
    sources: tuple[Kernel, ...] = ()
    nodes: tuple[UOp, ...] = ()  # what lowering put into it, with the one that it stores last


@dataclass(frozen=True, eq=False)
class Kernel:
    anchor: Anchor
    outer: tuple[Var, ...]
    inner: tuple[Var, ...]
    stores: tuple[Store, ...]
    workspace: tuple[Slot, ...] = ()  # temporaries that only this kernel uses
    is_pinned: bool = False  # it repeats earlier work to save memory, so it must not run sooner
    provenance: Provenance = Provenance()  # noqa: RUF009 - a tuple
    operand_axes: tuple[Var, ...] = field(default=(), kw_only=True)  # of a tile kernel

    @property
    def axes(self) -> tuple[Var, ...]:
        return self.outer + self.inner

    @cached_property
    def exprs(self) -> list[Expr]:
        return walk(e for s in self.stores for e in (s.value, s.valid, *data_in(s.index)))

    @cached_property
    def loads(self) -> list[Access]:
        return [(expr.arg, expr.index) for expr in self.exprs if expr.kind is Kind.LOAD]

    @property
    def accesses(self) -> list[Access]:
        return [(store.slot, store.index) for store in self.stores] + self.loads

    @cached_property
    def indices(self) -> list[Index]:
        found = [s.index for s in self.stores] + [e.index for e in self.exprs if e.has_index]
        return list(dict.fromkeys(found))

    @cached_property
    def slots(self) -> list[Slot]:
        """In the order in which they are passed."""
        scalars = [expr.arg for expr in self.exprs if expr.kind is Kind.SCALAR]
        buffers = [slot for slot, _ in self.accesses]
        return list(dict.fromkeys([*buffers, *self.workspace, *scalars]))

    @cached_property
    def sizes(self) -> list[Binding]:
        """What its extents are made of."""
        numbers = [axis.extent for axis in self.axes + self.operand_axes]
        numbers += [slot.size for slot in self.slots]
        numbers += [expr.arg for expr in self.exprs if expr.kind is Kind.WITHIN]
        plain = (
            x for x in self.indices if not (x.is_affine and type(x.low) is type(x.high) is int)
        )
        for part in (part for index in plain for part in index.sums()):
            numbers += part.const, *part.terms.values()
            for atom in part.terms:
                numbers += atom.low, atom.high, getattr(atom, "divisor", 0)
        return sorted(sizes_in(numbers))

    @property
    def arguments(self) -> list[Slot | Binding]:
        return [*self.slots, *self.sizes]

    @property
    def reductions(self) -> list[Expr]:
        return [expr for expr in self.exprs if expr.kind is Kind.REDUCE]

    @cached_property
    def depends(self) -> dict[Expr, frozenset[Var]]:
        """The axes along which each expression changes."""
        found: dict[Expr, frozenset[Var]] = {}
        for expr in self.exprs:
            own = axes_in(expr.index) if expr.has_index else frozenset()
            axes = own.union(*(found[source] for source in expr.src))
            found[expr] = axes.difference(self.inner) if expr.kind is Kind.REDUCE else axes
        return found

    @cached_property
    def stages(self) -> dict[Expr, int]:
        """How many passes over the inner axes must be over before each expression is known."""
        found: dict[Expr, int] = {}
        for expr in self.exprs:
            found[expr] = max((found[s] for s in expr.src), default=0) + (expr.kind is Kind.REDUCE)
        return found

    def is_per_element(self, store: Store) -> bool:
        """Whether a store happens at each point of the inner axes, and not just once for all."""
        return not axes_in(store.index).isdisjoint(self.inner)

    @property
    def passes(self) -> int:
        return max(self.stages[s.value] + self.is_per_element(s) for s in self.stores)

    def derived_from(self, step: str, rule: str, *sources: Kernel) -> Kernel:
        return replace(self, provenance=Provenance(step, rule, sources))

    def on_slots(self, slots: Mapping[Slot, Slot], **changes: Any) -> Kernel:
        """The same work on other arguments. A scalar may stand in for a buffer of one element."""

        def swap(expr: Expr) -> Expr:
            if expr.kind not in (Kind.LOAD, Kind.SCALAR):
                return expr
            slot = slots[expr.arg]
            return (
                Expr(Kind.SCALAR, slot.dtype, arg=slot) if slot.by_value else load(slot, expr.index)
            )

        copy = self.rewritten({}, swap)
        stores = tuple(
            Store(slots[s.slot], s.index, s.value, s.valid, s.combiner) for s in copy.stores
        )
        return replace(
            copy, stores=stores, workspace=tuple(slots[x] for x in self.workspace), **changes
        )

    def rewritten(
        self,
        axes: Mapping[Var, Index],
        swap: Callable[[Expr], Expr] = lambda expr: expr,
        **changes: Any,
    ) -> Kernel:
        """A copy with axes replaced by indices, and then each expression by `swap` of it."""
        new: dict[Expr, Expr] = {}

        def moved(index: Index) -> Index:
            if index.is_affine and not axes:
                return index
            values: dict[Leaf, Index] = {}
            for leaf in index.leaves:
                if isinstance(leaf, Data):
                    values[leaf] = Index.of(replace(leaf, source=new[cast(Expr, leaf.source)]))
                elif leaf in axes:
                    values[leaf] = axes[leaf]
            return index.substitute(values) if values else index

        for e in self.exprs:
            if e.kind is Kind.WITHIN:
                copy = within(moved(e.index), e.arg)
            elif e.has_index:
                copy = Expr(e.kind, e.dtype, (), e.arg, moved(e.index))
            else:
                copy = Expr(e.kind, e.dtype, [new[s] for s in e.src], e.arg) if e.src else e
            new[e] = swap(copy)
        stores = tuple(
            Store(s.slot, moved(s.index), new[s.value], new[s.valid], s.combiner)
            for s in self.stores
        )
        return replace(self, stores=stores, **changes)


def axes_in(index: Index) -> frozenset[Var]:
    leaves: Any = index.leaves
    return frozenset(leaves if index.is_affine else (x for x in leaves if isinstance(x, Var)))


def extent(axes: Iterable[Var]) -> int:
    return math.prod(axis.extent for axis in axes)
