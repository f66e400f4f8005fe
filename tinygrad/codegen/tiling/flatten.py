"""Turn a tile program's values into statements, each of which fills one block.

    s = exp(x[i, :] - top[:, None]);  total += s.sum(1)
    ->  t0[a] = sum(exp(in0[a, b] - var0[a]) for b);  var1[a] = var1[a] + t0[a]

A value gets a *local* if it is a reduction, or if it would else be computed again. That is filled
in the outermost loop that it depends on. Other values are computed inside their readers.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Generator, Sequence, Set
from functools import lru_cache
from typing import Any, TypeAlias, cast

from tinygrad.codegen.tiling.statements import Access, Local, Nest, Position, Statement, Step, leaf
from tinygrad.dtype import DType
from tinygrad.schedule.materialize import CHEAP, cost_of
from tinygrad.schedule.spec import Expr, Kind
from tinygrad.tiling import ir
from tinygrad.tiling.ir import Define, Leaf, Place, Program, kept
from tinygrad.uop.ops import ELEMENTWISE, Op
from tinygrad.uop.rewrite import evaluate

Point: TypeAlias = tuple[int | None, ...]  # the statement's axis along each axis of a value

_VIEWS = (Op.EXPAND, Op.PERMUTE, Op.RESHAPE)
_REDUCTIONS = (Op.REDUCE, Op.CONTRACT)


@lru_cache(maxsize=64)
def flatten(
    program: Program, is_frugal: bool = False, idle: frozenset[int] = frozenset()
) -> list[Step]:
    """A frugal program computes values again rather than keep them. An idle dim has size 1."""
    flattener = _Flattener(program, is_frugal, idle)
    while True:
        count, body = len(flattener.stored), flattener.body()
        if len(flattener.stored) == count:
            return body


class _Flattener:
    def __init__(self, program: Program, is_frugal: bool, idle: Set[int]) -> None:
        self.program, order = program, list(ir.walk(program.body))
        self.writes: dict[tuple[int, bool], list[int]] = defaultdict(list)  # when, by array
        self.time = {id(x): time for time, (x, _) in enumerate(order)}
        self.ends = {id(loop): time for time, (_, around) in enumerate(order) for loop in around}
        self.around = {id(x): around for x, around in order}
        writes = [x for x, _ in order if isinstance(x, ir.Write)]
        for write in writes:
            self.writes[write.place[:2]].append(self.time[id(write)])
        # A variable that is written once is only a name for its value.
        self.names = {
            x.place: x.value
            for x in writes
            if x.place.is_variable and len(self.writes[x.place[:2]]) == 1
        }
        self.values: dict[int, Define] = {}
        for number, x in program.values.items():
            is_name = x.op is Leaf.READ and x.arg in self.names
            self.values[number] = self.values[self.names[x.arg]] if is_name else x
        self.depth: dict[Define, int] = {}  # of the loops that it has to be computed in
        for x in self.values.values():
            self.depth.setdefault(x, self._depth(x))
        self.variables: dict[int, Local] = {}
        self.stored: dict[Define, Local] = {}
        self._choose([x for x, _ in order], is_frugal, idle)

    def sources(self, x: Define) -> list[Define]:
        return [self.values[number] for number in x.src]

    def _depth(self, x: Define) -> int:
        around = self.around[id(x)]
        if x.op is Leaf.READ and x.arg[:2] in self.writes:
            return len(around)
        dims = {x.arg} if x.op in (Leaf.BEGIN, Leaf.SIZE) else set(x.dims)
        own = (depth for depth, loop in enumerate(around, 1) if not dims.isdisjoint(loop.dims))
        return max([*own, *map(self.depth.__getitem__, self.sources(x))], default=0)

    def _store(self, x: Define) -> None:
        self.stored.setdefault(x, Local(kept(x.dims), x.dtype))

    def _choose(self, order: Sequence[ir.Statement], is_frugal: bool, idle: Set[int]) -> None:
        """From the last to the first, each value hands its readers on to those that it reads."""
        # By value: the statements that compute it, and whether at just their own element.
        readers: dict[Define, dict[Any, bool]] = defaultdict(dict)
        spread: set[Define] = set()  # those of which an element is read many times

        def rank(x: Define) -> int:
            return sum(dim not in idle for dim in kept(x.dims))

        def read(x: Define, root: Any, is_aligned: bool, is_spread: bool) -> None:
            readers[x][root] = is_aligned and readers[x].get(root, True)
            if is_spread or self.depth[x] < self.depth.get(root, len(self.around[id(root)])):
                spread.add(x)

        for x in reversed(order):
            if isinstance(x, ir.Loop):
                for bound in map(self.values.__getitem__, x.bounds):
                    self._store(bound)
            elif isinstance(x, ir.Write):
                if x.place not in self.names:
                    read(self.values[x.value], x, x.place.is_variable, False)
            elif x in readers or x in self.stored:
                is_costly = x in spread or (len(readers[x]) > 1 and not is_frugal)
                if x.op in _REDUCTIONS or (is_costly and x.op in ELEMENTWISE and kept(x.dims)):
                    self._store(x)
                roots = {x: True} if x in self.stored else readers[x]
                for source, (root, is_aligned) in itertools.product(self.sources(x), roots.items()):
                    is_wider = x.op is Op.CONTRACT or rank(x) > rank(source)
                    is_passed = x in spread and x not in self.stored
                    is_same = x.op in ELEMENTWISE and x.dims == source.dims
                    read(source, root, is_aligned and is_same, is_wider or is_passed)
        for x in [x for x in self.stored if x.op is Op.CONTRACT and x not in spread]:
            is_alone = list(readers[x].values()) == [True]
            if is_alone and self._is_epilogue(next(iter(readers[x])), rank):
                del self.stored[x]

    def _is_epilogue(self, root: Define | ir.Write, rank: Callable[[Define], int]) -> bool:
        """Whether a product may do this work while its sums are still in registers."""
        parts = [self.values[root.value] if isinstance(root, ir.Write) else root]
        for part in parts:  # it grows on the way
            if part == root or part not in self.stored:
                is_operand = part.op is Leaf.READ and not part.arg.is_variable
                if part.op in _REDUCTIONS or (is_operand and rank(part) >= rank(parts[0])):
                    return False
                parts += (source for source in self.sources(part) if source not in parts)
        own = (x for x in parts if x.op in ELEMENTWISE and (x == root or x not in self.stored))
        return sum(cost_of(cast(Op, x.op)) for x in own) <= CHEAP

    def body(self) -> list[Step]:
        levels: list[list[Step]] = []

        def visit(body: Sequence[ir.Statement]) -> list[Step]:
            levels.append([])
            for x in body:
                if isinstance(x, ir.Loop):
                    bounds = tuple(self.stored[self.values[number]] for number in x.bounds)
                    nest = Nest(x.dims, bounds, visit(x.body))
                    levels[-1].append(nest)
                elif isinstance(x, ir.Write):
                    if x.place not in self.names:
                        levels[-1].append(self._statement(x, self.values[x.value]))
                elif x in self.stored:
                    levels[self.depth[x]].append(self._statement(x, x))
            return levels.pop()

        return visit(self.program.body)

    def _access(self, place: Place, axes: Sequence[int | None], dtype: DType) -> Access:
        if place.is_variable:
            return self.variables.setdefault(place.array, Local(place.dims, dtype)).at(axes)
        given = iter(axes)
        return Access(
            place.array, tuple((d if d is None else next(given), n) for d, n in place.axes)
        )

    def _statement(self, root: Define | ir.Write, value: Define) -> Statement:
        dims, numbers = list(kept(value.dims)), itertools.count()
        start = tuple(None if dim is None else next(numbers) for dim in value.dims)
        if isinstance(root, ir.Write):
            target = self._access(root.place, kept(start), value.dtype)
        else:
            target = self.stored[root].at(kept(start))

        def new_axis(dim: int | None) -> int | None:
            dims.extend(kept((dim,)))
            return None if dim is None else len(dims) - 1

        def step(key: tuple[Define, Point]) -> Generator[tuple[Define, Point], Expr, Expr]:
            (x, point), src = key, self.sources(key[0])
            if x in self.stored and x is not root:
                return leaf(self.stored[x].at(kept(point)), x.dtype)
            if x.op is Leaf.READ:
                access = self._access(x.arg, point, x.dtype)
                is_own = isinstance(root, ir.Write) and root.place[:2] == x.arg[:2]
                if self._is_stale(x, root) or (is_own and access != target):
                    self._store(x)
                return leaf(access, x.dtype)
            if not src:
                is_number = x.op is Op.IOTA and point == (None,)
                of: Any = x.arg if x.op in (Leaf.BEGIN, Leaf.SIZE) else point[0]
                return (
                    Expr(Kind.CONST, x.dtype, arg=0)
                    if is_number
                    else leaf(Position(x.op, of), x.dtype)
                )
            found = []
            for source, own in zip(src, _source_points(x, src, point, new_axis), strict=True):
                found.append((yield source, own))
            if x.op is Op.CONTRACT:
                found = [Expr(Kind.APPLY, x.dtype, found, (Op.MUL, None))]
            if x.op in _REDUCTIONS and len(dims) > len(target.axes):
                return Expr(Kind.REDUCE, x.dtype, found, x.arg[0] if x.op is Op.REDUCE else Op.ADD)
            return (
                Expr(Kind.APPLY, x.dtype, found, (x.op, x.arg)) if x.op in ELEMENTWISE else found[0]
            )

        expr = evaluate(step, (value, start), {})
        return Statement(tuple(dims), target, expr)

    def _is_stale(self, read: Define, reader: ir.Statement) -> bool:
        """Whether its array may be written before the reader runs, if only at a later step."""
        outer, inner = self.around[id(read)], self.around[id(reader)]
        until = (
            self.ends[id(inner[len(outer)])] + 1 if inner[len(outer) :] else self.time[id(reader)]
        )
        return any(self.time[id(read)] < time < until for time in self.writes.get(read.arg[:2], ()))


def _source_points(
    x: Define, src: Sequence[Define], point: Point, new_axis: Callable[[int | None], int | None]
) -> list[Point]:
    own = src[0].dims
    match x.op:
        case Op.PERMUTE:
            return [tuple(point[x.arg.index(axis)] for axis in range(len(own)))]
        case Op.RESHAPE:
            given = iter(kept(point))
            return [tuple(None if dim is None else next(given) for dim in own)]
        case Op.REDUCE:
            return [tuple(new_axis(d) if a in x.arg[1] else point[a] for a, d in enumerate(own))]
        case Op.CONTRACT:
            axes = dict(zip(x.arg[2], point, strict=True))
            axes |= {n: new_axis(d) for n, d in zip(x.arg[0], own, strict=True) if n not in axes}
            return [tuple(axes[label] for label in labels) for labels in x.arg[:2]]
    tails = ((y.dims, point[len(point) - len(y.dims) :]) for y in src)
    return [tuple(d if d is None else a for d, a in zip(*tail, strict=True)) for tail in tails]
