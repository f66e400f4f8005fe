"""Evaluate a kernel spec's expressions as kernel IR, one point or one vector of points at a time.

Plans decide the loops. Inside them they ask for a `Site`, which says where each axis stands and
which axis runs across the lanes. The site then picks the cheapest access for each index: one
broadcast scalar, a contiguous vector, or a gather.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from typing import TypeAlias, cast

from tinygrad.codegen import bits, elementwise
from tinygrad.codegen.builder import Builder, Value
from tinygrad.codegen.ir import Code, Locality, Memory, Space
from tinygrad.dtype import FLOAT16, FLOAT32, INT32, UINT32, UNSIGNED, DType, from_bits, widened
from tinygrad.schedule.spec import FALSE, TRUE, Expr, Kernel, Kind, Slot, Store, data_in, walk
from tinygrad.uop.extent import always, at_most
from tinygrad.uop.index import Atom, Data, Div, Index, Mod, Var
from tinygrad.uop.ops import Op

Count: TypeAlias = Value | int  # of the lanes that are in use, which is at least one


class Emitter:
    """The state of one kernel while it is being emitted."""

    def __init__(self, kernel: Kernel, builder: Builder) -> None:
        self.kernel, self.builder = kernel, builder
        written = {store.slot for store in kernel.stores} | set(kernel.workspace)
        self.memory = {
            slot: builder.declare(
                Memory(Space.ARGUMENT, position, bits.memory_dtype(slot.dtype), slot in written)
            )
            for position, slot in enumerate(kernel.slots)
            if not slot.by_value
        }
        builder.sizes = {size: i for i, size in enumerate(kernel.sizes, len(kernel.slots))}
        self.counters: dict[Var, Value] = {}
        # Under padding, whether an index stays inside may change from one size to the next.
        is_padded = any(e.kind is Kind.WITHIN or e is FALSE for e in kernel.exprs)
        self._is_ordered = always if is_padded else at_most
        # Hardware that widens a float16 sets a bit of a NaN, which a copy or a bitcast would show.
        is_copied = any(
            s.slot.dtype is FLOAT16 and not kernel.stages[s.value] for s in kernel.stores
        )
        is_bitcast = any(e.kind is Kind.APPLY and e.arg[0] is Op.BITCAST for e in kernel.exprs)
        self.may_quiet_nans = not (is_copied or is_bitcast)

    def bind(self, value: Value, extent: int) -> Index:
        """An index that stands for `value`, which lies in [0, extent)."""
        if value.constant is not None:
            return Index(const=int(value.constant))
        counter = Var(extent)
        self.counters[counter] = value
        return Index.of(counter)

    def may_miss(self, slot: Slot, index: Index) -> bool:
        return not (self._is_ordered(0, index.low) and self._is_ordered(index.high + 1, slot.size))

    def index(self, index: Index) -> Value:
        """The value of an index over bound variables."""
        return Site(self, {}).compute(index, self.builder.index_dtype)


class Site:
    """A place in the loop nest. `across` is the axis whose next `count` points fill the lanes."""

    def __init__(
        self,
        emitter: Emitter,
        position: Mapping[Var, Index],
        across: Var | None = None,
        lanes: int = 1,
        count: Count | None = None,
        known: Mapping[Expr, Value] | None = None,
    ) -> None:
        self.emitter, self.b = emitter, emitter.builder
        self.lanes, self.count = lanes, lanes if count is None else count
        self._lane = Var(lanes if isinstance(self.count, Value) else self.count)
        is_whole = lanes == 1 or self.count == lanes
        self.mask = None if is_whole else self.b.first_lanes(self.count, lanes)
        self.known = dict(known or {})
        self.position = dict(position)
        if across is not None:
            self.position[across] = position[across] + Index.of(self._lane)

    def at(self, position: Mapping[Var, Index]) -> Site:
        """The same lanes, where other axes stand elsewhere."""
        moved = copy(self)
        moved.position, moved.known = self.position | dict(position), {}
        return moved

    def value(self, root: Expr) -> Value:
        """A scalar if the expression is the same in every lane, else a vector."""
        for expr in walk([root], lambda e: e not in self.known):
            if expr not in self.known:
                self.known[expr] = self._evaluate(expr)
        return self.known[root]

    def vector(self, expr: Expr) -> Value:
        return self.b.splat(self.value(expr), self.lanes)

    def _evaluate(self, expr: Expr) -> Value:
        match expr.kind:
            case Kind.CONST:
                return self.b.const(from_bits(expr.arg, expr.dtype), widened(expr.dtype))
            case Kind.SCALAR:
                position = self.emitter.kernel.slots.index(expr.arg)
                stored = (
                    widened(expr.dtype) if expr.dtype.is_half else bits.memory_dtype(expr.dtype)
                )
                return self.b.pure(Code.ARGUMENT, stored, 1, attr=position).to(widened(expr.dtype))
            case Kind.POSITION:
                return elementwise.cast(self._number(self._placed(expr.index)), expr.dtype)
            case Kind.WITHIN:
                return _below(self._number(self._placed(expr.index), expr.arg), expr.arg)
            case Kind.LOAD:
                return self.load(expr.arg, expr.index)
        (op, arg), operands = expr.arg, [self.known[source] for source in expr.src]
        match op:
            case Op.CAST:
                return elementwise.cast(operands[0], expr.dtype)
            case Op.BITCAST:
                return elementwise.bitcast(operands[0], expr.src[0].dtype, expr.dtype)
            case Op.THREEFRY:
                return elementwise.random_word(arg, operands)
        return elementwise.apply(op, expr.dtype, operands)

    # Indices

    def _placed(self, index: Index) -> Index:
        return index.substitute(self.position)

    def _varies(self, atom: Atom) -> bool:
        if isinstance(atom, Div | Mod):
            return any(map(self._varies, atom.value.terms))
        return (
            self.known[cast(Expr, atom.source)].lanes > 1
            if isinstance(atom, Data)
            else atom is self._lane
        )

    def _number(self, index: Index, bound: int = 0) -> Value:
        """Vectors of indices are 32 bits wide where the bounds prove that safe."""
        reach = [bound, *(end for part in index.sums() for end in (part.high, -part.low))]
        is_narrow = any(map(self._varies, index.terms)) and all(
            at_most(x, INT32.max) for x in reach
        )
        return self.compute(index, INT32 if is_narrow else self.b.index_dtype)

    def compute(self, index: Index, dtype: DType) -> Value:
        """Terms are added from the outermost loop inward, so that partial sums leave the loops."""
        terms = [self._atom(atom, dtype) * factor for atom, factor in index.terms.items()]
        terms.sort(key=lambda term: (term.block.depth, term.lanes))
        return (
            sum([*terms[1:], self.b.const(index.const, dtype)], terms[0])
            if terms
            else self.b.const(index.const, dtype)
        )

    def _atom(self, atom: Atom, dtype: DType) -> Value:
        if isinstance(atom, Data):
            return self.known[cast(Expr, atom.source)].to(dtype)
        if atom is self._lane:
            return self.b.lane_numbers(self.lanes, dtype)
        if isinstance(atom, Var):
            return self.emitter.counters[atom].to(dtype)
        value = self.compute(atom.value, dtype).bitcast(UNSIGNED[dtype.itemsize])
        # 64-bit division is slow, and NVIDIA's Vulkan driver gets some of it wrong.
        sides = atom.value.high, atom.divisor
        is_narrowed = dtype.itemsize == 8 and all(at_most(side, UINT32.max) for side in sides)
        value = value.to(UINT32) if is_narrowed else value
        result = value / atom.divisor if isinstance(atom, Div) else value % atom.divisor
        return result.to(dtype) if is_narrowed else result.bitcast(dtype)

    def _address(self, index: Index) -> tuple[Value, Index, int | None]:
        """The part of an index that all lanes share, the rest, and the rest's stride if any."""
        placed = self._placed(index)
        spread = Index({atom: c for atom, c in placed.terms.items() if self._varies(atom)})
        stride = spread.terms.get(self._lane, 0) if set(spread.terms) <= {self._lane} else None
        return self.compute(placed - spread, self.b.index_dtype), spread, stride

    # Memory

    def load(self, slot: Slot, index: Index) -> Value:
        stored = self.load_bits(slot, index)
        if (
            self.emitter.may_quiet_nans
            and slot.dtype is FLOAT16
            and self.b.has_native("from_half", stored.lanes)
        ):
            return self.b.native("from_half", FLOAT32, stored)
        return bits.from_memory(stored, slot.dtype)

    def load_bits(self, slot: Slot, index: Index) -> Value:
        b, memory = self.b, self.emitter.memory[slot]
        base, spread, stride = self._address(index)
        may_miss = self.emitter.may_miss(slot, index)
        if stride == 0:
            stored = b.load(memory, _below(base, slot.size).select(base, 0) if may_miss else base)
        elif may_miss:
            stored = self._guarded_load(memory, slot.size, index, base, stride)
        elif stride == 1:
            stored = b.load(memory, base, self.lanes, self.mask)
        elif stride is None:
            stored = b.gather(memory, base, self._number(spread), self.mask)
        else:
            stored = self._strided_load(memory, base, stride)
        return stored

    def prefetch(self, load: Expr, ahead: Value | int, locality: Locality = Locality.L2) -> None:
        """Ask for what lies `ahead` elements beyond the first that `load` reads here."""
        for expr in load.src:
            self.value(expr)
        self.b.prefetch(
            self.emitter.memory[load.arg], self._address(load.index)[0] + ahead, locality
        )

    def _strided_load(self, memory: Memory, base: Value, stride: int) -> Value:
        b, lanes = self.b, self.lanes
        if self.mask is None and stride == -1:
            backwards = b.load(memory, base + (1 - lanes), lanes)
            return b.shuffle(backwards, backwards, range(lanes)[::-1])
        if self.mask is None and stride == 2:  # the second load ends on the last element wanted
            halves = b.load(memory, base, lanes), b.load(memory, base + (lanes - 1), lanes)
            return b.shuffle(*halves, [2 * i + (2 * i >= lanes) for i in range(lanes)])
        elements = [b.load(memory, place) for place in self._places(base, stride)]
        elements += [b.const(0, memory.dtype)] * (lanes - len(elements))
        return b.pure(Code.PACK, memory.dtype, lanes, *elements)

    def _places(self, base: Value, stride: int) -> list[Value]:
        """Lanes beyond a count that is known only at run time repeat the last one."""
        if isinstance(self.count, Value):
            return [base + (self.count - 1).min(lane) * stride for lane in range(self.lanes)]
        return [base + stride * lane for lane in range(self.count)]

    def _guarded_load(
        self, memory: Memory, size: int, index: Index, base: Value, stride: int | None
    ) -> Value:
        """Under padding an index may leave the buffer. Only the rare vector that does is masked."""
        b = self.b

        def masked() -> list[Value]:
            places = self._number(self._placed(index), size)
            inside = _below(places, size)
            inside = inside if self.mask is None else inside & self.mask
            if stride == 1:
                return [b.load(memory, base, self.lanes, inside)]
            return [b.gather(memory, b.index(0), places, inside)]

        if stride != 1 or not always(self.lanes, size):
            return masked()[0]
        is_inside = _below(base, size - self.lanes + 1)
        return b.branch(is_inside, lambda: [b.load(memory, base, self.lanes)], masked)[0]

    def store(self, stores: Sequence[Store]) -> None:
        """Everything is read before anything is written, since an output may lie over an input."""
        for store, value in [(store, self.vector(store.value)) for store in stores]:
            if store.valid is TRUE:
                self.write(store.slot, store.index, value)
            else:
                self._write_where_valid(store, value)

    def _write_where_valid(self, store: Store, value: Value) -> None:
        b, valid = self.b, self.value(store.valid)
        if valid.lanes == 1:
            b.branch(valid, lambda: self.write(store.slot, store.index, value))
            return
        base, spread, _ = self._address(store.index)
        stored, mask = (
            bits.to_memory(value, store.slot.dtype),
            b.first_lanes(self.count, self.lanes),
        )
        b.scatter(self.emitter.memory[store.slot], base, self._number(spread), stored, valid & mask)

    def write(self, slot: Slot, index: Index, value: Value) -> None:
        b, memory = self.b, self.emitter.memory[slot]
        for expr in data_in(index):
            self.value(expr)
        base, spread, stride = self._address(index)
        stored = bits.to_memory(value, slot.dtype)
        if stride == 1:
            b.store(memory, base, stored, self.mask)
        elif stride is None:
            b.scatter(
                memory, base, self._number(spread), stored, b.first_lanes(self.count, self.lanes)
            )
        else:
            stores = list(enumerate(self._places(base, stride)))
            # Where lanes repeat the last place, the one that is in use has to come last.
            for lane, place in stores[:: -1 if isinstance(self.count, Value) else 1]:
                b.store(memory, place, b.extract(stored, lane))


def _below(value: Value, size: int) -> Value:
    """0 <= value < size, in one comparison."""
    return value.bitcast(UNSIGNED[value.dtype.itemsize]) < size
