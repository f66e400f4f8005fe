"""Statements, each of which fills one block of a tile kernel, and the loops around them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from tinygrad.dtype import DType
from tinygrad.schedule.spec import Expr, Kind, walk
from tinygrad.tiling.ir import Leaf, Program
from tinygrad.uop.ops import Op


@dataclass(eq=False)
class Local:
    dims: tuple[int, ...]
    dtype: DType
    innermost: int | None = None  # the axis that is so in memory, unless the plan may choose

    def at(self, axes: Sequence[int | None]) -> Access:
        return Access(self, tuple((axis, 0) for axis in axes))


class Access(NamedTuple):
    array: Local | int  # or the number of an operand
    entries: tuple[tuple[int | None, int], ...]  # of its index: a statement's axis, and an offset

    @property
    def axes(self) -> list[int]:
        return [axis for axis, _ in self.entries if axis is not None]


class Position(NamedTuple):
    kind: Leaf | Op
    of: int  # an axis of the statement for INDEX and IOTA, and else a dim


def leaf(what: Access | Position, dtype: DType) -> Expr:
    return Expr(Kind.BLOCK, dtype, arg=what)


@dataclass(frozen=True, eq=False)
class Statement:
    """The target has the first axes. One reduction in the value may run over the others."""

    dims: tuple[int, ...]
    target: Access
    value: Expr

    @cached_property
    def exprs(self) -> list[Expr]:
        return walk([self.value])

    @property
    def kept(self) -> range:
        return range(len(self.target.axes))

    @property
    def reduction(self) -> Expr | None:
        return next((expr for expr in self.exprs if expr.kind is Kind.REDUCE), None)

    @cached_property
    def reads(self) -> list[Expr]:
        return [x for x in self.exprs if x.kind is Kind.BLOCK and isinstance(x.arg, Access)]

    @cached_property
    def factors(self) -> tuple[Expr, ...]:
        """The two, of a matrix product: each has an axis of the target that the other lacks."""
        if (total := self.reduction) is None or len(self.dims) != len(self.kept) + 1:
            return ()
        (term,) = total.src
        is_product = total.arg is Op.ADD and term.arg == (Op.MUL, None) and term.dtype.is_float
        if not (is_product and all(x in self.reads for x in term.src)) or term.dtype.is_half:
            return ()
        a, b = (set(x.arg.axes) for x in term.src)
        return term.src if a - b and b - a and len(self.kept) in a & b else ()

    def reading(self, swaps: dict[Expr, Expr]) -> Statement:
        new = dict(swaps)
        for x in self.exprs:
            if x not in swaps:
                new[x] = Expr(x.kind, x.dtype, [new[source] for source in x.src], x.arg)
        return replace(self, value=new[self.value])


class Nest(NamedTuple):
    dims: tuple[int, ...]
    bounds: tuple[Local, ...]
    body: list[Any]


Step: TypeAlias = Statement | Nest


def statements_in(
    body: Sequence[Step], around: tuple[int, ...] = ()
) -> Iterator[tuple[Statement, tuple[int, ...]]]:
    """Each with the dims of the loops around it."""
    for step in body:
        if isinstance(step, Nest):
            yield from statements_in(step.body, around + step.dims)
        else:
            yield step, around


def locals_in(body: Sequence[Step]) -> list[Local]:
    targets = dict.fromkeys(statement.target.array for statement, _ in statements_in(body))
    return [array for array in targets if isinstance(array, Local)]


def with_copies(
    program: Program, body: Sequence[Step], wanted: Callable[[Statement, Access], int | None]
) -> list[Step]:
    """Has an access go through a local, if `wanted` gives the axis that is to be innermost there.

    A copy of an input is made in the outermost loop that it depends on.
    """
    levels: list[tuple[tuple[int, ...], list[Step], dict[Any, Local]]] = []

    def through(statement: Statement, access: Access, dtype: DType) -> tuple[Local, Access] | None:
        """A new local, and the same access as a statement over that local's axes makes it."""
        if (axis := wanted(statement, access)) is None:
            return None
        dims, numbers = tuple(statement.dims[a] for a in access.axes), itertools.count()
        index = tuple((a if a is None else next(numbers), n) for a, n in access.entries)
        return Local(dims, dtype, access.axes.index(axis)), Access(access.array, index)

    def staged(statement: Statement, read: Expr) -> Expr:
        if (found := through(statement, read.arg, read.dtype)) is None:
            return read
        (local, source), key = found, (found[1], found[0].dims, found[0].innermost)
        is_input = isinstance(source.array, int) and source.array not in program.outputs
        own = [x for x in levels if not is_input or not set(x[0]).isdisjoint(local.dims)]
        _, steps, known = (own or levels[:1])[-1]
        if not (is_input and key in known):
            whole, known[key] = local.at(range(len(local.dims))), local
            steps.append(Statement(local.dims, whole, leaf(source, read.dtype)))
        return leaf(known[key].at(read.arg.axes), read.dtype)

    def visit(dims: tuple[int, ...], body: Sequence[Step]) -> list[Step]:
        levels.append((dims, steps := list[Step](), {}))
        for x in body:
            if isinstance(x, Nest):
                nest = x._replace(body=visit(x.dims, x.body))
                steps.append(nest)
                continue
            new, dtype = x.reading({read: staged(x, read) for read in x.reads}), x.value.dtype
            if found := through(x, x.target, dtype):
                whole = found[0].at(x.kept)
                steps.append(replace(new, target=whole))
                new = Statement(found[0].dims, x.target, leaf(whole, dtype))
            steps.append(new)
        return levels.pop()[1]

    return visit((), body)


def elements(dims: Sequence[int], sizes: Sequence[int]) -> int:
    return math.prod(sizes[dim] for dim in dims)
