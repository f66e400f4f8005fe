"""Follow one NaN back through a graph, element by element, to the op that made it.

The graph is computed again by the NUMPY interpreter, at its true sizes. Only the path to that one
element counts, so a NaN in a branch that a `where` discards is never blamed.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tinygrad.config import Scope
from tinygrad.dtype import FLOAT64
from tinygrad.program.interpreter import Array, compute, run_loop
from tinygrad.program.tiles import run_tiles
from tinygrad.uop import composite
from tinygrad.uop.node import Shape, UOp, toposort
from tinygrad.uop.ops import ELEMENTWISE, VIEWS, Op

Position: TypeAlias = tuple[int, ...]
Test: TypeAlias = Callable[[Array], Any]

_MOVES = VIEWS | {Op.CONCAT, Op.UPDATE, Op.GATHER, Op.WHERE}  # each element is one of an operand
_COPIES = {Op.COPY, Op.CONTIGUOUS, Op.SHARD}
_COMBINED = {Op.ADD: "sum", Op.MUL: "product"}


class Cause(NamedTuple):
    node: UOp  # of the graph that was given. If it is an input, it held the value already
    op: str
    position: Position
    shape: Shape
    formula: str  # such as "log(-1.0)", if the op is elementwise
    infinity: Cause | None = None  # where an infinite operand came from


def first(mask: Array) -> Position:
    """The position of the first true element."""
    return tuple(map(int, np.unravel_index(np.argmax(mask), mask.shape)))


def _body_of(node: UOp) -> UOp:
    if node.op is Op.COMPOSITE:
        return composite.expand(node)
    result: UOp = node.src[0].arg.inlined(node.src[0].src)[node.arg]
    return result


class Rerun:
    """Every value of a graph. `nodes` is in program order, and `given` holds the inputs."""

    def __init__(
        self, nodes: Sequence[UOp], given: Mapping[UOp, Array], shape_of: Callable[[UOp], Shape]
    ) -> None:
        self._twins: dict[UOp, UOp] = {}
        self._values: dict[UOp, Array] = {}
        self._originals: dict[UOp, UOp] = {}  # for a part of a composite's body, the composite
        self._bodies: dict[UOp, UOp] = {}
        with Scope(recording=False), np.errstate(all="ignore"):
            for node in nodes:
                if node in given:
                    twin = UOp(Op.BUFFER, (), None, shape_of(node), node.dtype)
                    self._values[twin], self._originals[twin] = given[node], node
                else:
                    src = tuple(self._twins[source] for source in node.src)
                    twin = UOp(node.op, src, node.arg, shape_of(node), node.dtype)
                    self._compute(twin, node)
                self._twins[node] = twin

    def _compute(self, root: UOp, original: UOp) -> None:
        values = self._values
        for node in toposort([root], lambda node: node not in values):
            if node in values:
                continue
            self._originals[node] = original
            if node.op in (Op.CALL, Op.LOOP):
                values[node] = np.zeros(())
            elif node.op is Op.OUTPUT and (loop := node.src[0]).op is Op.LOOP:
                values[node] = run_loop(loop, [values[x] for x in loop.src], [node.arg])[node.arg]
            elif node.op is Op.TILE:
                found = run_tiles(node.arg[0], [values[x] for x in node.src], compute)
                values[node] = found[node.arg[1]]
            elif node.op in (Op.COMPOSITE, Op.OUTPUT):
                body = self._bodies[node] = _body_of(node)
                self._compute(body, original)
                values[node] = values[body]
            elif node.op in _COPIES:
                values[node] = values[node.src[0]]
            else:
                values[node] = compute(node, *(values[source] for source in node.src))

    def cause_of_nan(self, result: UOp) -> Cause | None:
        """None if there is no NaN here, where sums are more precise than on a device."""
        twin = self._twins[result]
        if not (is_nan := np.isnan(self._values[twin])).any():
            return None
        node, position = self._start(twin, first(is_nan), np.isnan)
        cause = self._cause(node, position)
        if infinite := self._operand(node, position, np.isinf):
            return cause._replace(infinity=self._cause(*self._start(*infinite, np.isinf)))
        return cause

    def _start(self, node: UOp, position: Position, test: Test) -> tuple[UOp, Position]:
        """The earliest element on the way to this one for which `test` holds too."""
        while found := self._operand(node, position, test):
            node, position = found
        return node, position

    def _operand(self, node: UOp, position: Position, test: Test) -> tuple[UOp, Position] | None:
        for source, is_read in self._reads(node, position):
            if source.dtype.is_float and (found := is_read & test(self._values[source])).any():
                return source, first(found)
        return None

    def _reads(self, node: UOp, position: Position) -> Iterator[tuple[UOp, Array]]:
        """Each operand, with a mask of the elements that go into the one at `position`."""
        if node.op in _MOVES or (node.op is Op.SCATTER and node.arg[1] is None):
            yield from self._moved(node, position)
            return
        if node.op is Op.OUTPUT and node not in self._bodies:  # of a loop, which may read anything
            yield from ((source, np.ones(source.shape, bool)) for source in node.src[0].src)
            return
        if node.op is Op.TILE:
            yield from ((source, np.ones(source.shape, bool)) for source in node.src)
            return
        sources = [self._bodies[node]] if node in self._bodies else node.src
        for number, source in enumerate(sources):
            is_read = np.zeros(source.shape, bool)
            is_read[_region(node, number, source.shape, position)] = True
            yield source, is_read

    def _moved(self, node: UOp, position: Position) -> Iterator[tuple[UOp, Array]]:
        """Number the operands' elements, and see which number the op moves to `position`."""
        starts = itertools.accumulate((source.size for source in node.src), initial=1)
        operands = [
            np.arange(start, start + source.size, dtype=np.float64).reshape(source.shape)
            if source.dtype.is_float
            else self._values[source]
            for source, start in zip(node.src, starts, strict=False)
        ]
        arg = (node.arg[0], 0) if node.op is Op.PAD else node.arg
        number = compute(UOp(node.op, (), arg, node.shape, FLOAT64), *operands)[position]
        return ((source, x == number) for source, x in zip(node.src, operands, strict=True))

    def _cause(self, node: UOp, position: Position) -> Cause:
        original, formula = self._originals[node], ""
        if node.op in ELEMENTWISE:
            operands = (np.broadcast_to(self._values[x], node.shape)[position] for x in node.src)
            formula = f"{_name(node)}({', '.join(map(str, operands))})"
        return Cause(original, _name(original), position, node.shape, formula)


def _region(node: UOp, number: int, shape: Shape, position: Position) -> tuple[Any, ...]:
    """The part of operand `number` that goes into the element at `position`, or a little more."""
    match node.op:
        case Op.CONTRACT:
            places = dict(zip(node.arg[2], position, strict=True))
            return tuple(places.get(label, slice(None)) for label in node.arg[number])
        case Op.FOLD:
            return position[: -len(node.arg)]
        case Op.REDUCE:
            whole = node.arg[1]
        case Op.SCAN:
            whole = node.arg[1:]
        case Op.SCATTER:
            whole = node.arg[:1] if number else ()
        case _:
            whole = ()
    aligned = zip(position[len(position) - len(shape) :], shape, strict=True)
    return tuple(
        slice(None) if axis in whole or size == 1 else place
        for axis, (place, size) in enumerate(aligned)
    )


def _name(node: UOp) -> str:
    match node.op:
        case Op.COMPOSITE | Op.TILE:
            return str(node.arg[0].name)
        case Op.REDUCE | Op.SCAN:
            combined = _COMBINED.get(node.arg[0], node.arg[0].name.lower())
            return f"running {combined}" if node.op is Op.SCAN else combined
        case Op.OUTPUT if node.src[0].op is Op.LOOP:
            return "a loop"
        case Op.CONTRACT:
            return "matmul or convolution"
    return node.op.name.lower()
