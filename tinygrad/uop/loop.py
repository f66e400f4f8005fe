"""Loops in the graph.

    for t in range(n):                 l = LOOP(first, xs, w; body)        of shape (n,)
        c = step(c, xs[t], w)    ->    c = OUTPUT(l; the last value of carry 0)
        ys[t] = c                      ys = OUTPUT(l; the stack of the body's node 3)

The operands are the first carries, the arrays that give each step a row, and what the body reads
from outside. An output can stack any node of the body, so a gradient asks the same loop for what it
needs, and the scheduler drops the rest. A loop of shape () runs while carry 0 is true.

Transforms work on a `Loop`, whose body is plain graph over formals. `opened` gives one for a node,
and `close` makes a node of it again.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tinygrad.config import Scope
from tinygrad.dtype import FLOAT32
from tinygrad.errors import DeviceError
from tinygrad.mesh import Mesh
from tinygrad.uop import build
from tinygrad.uop.formal import dependents, formal, formal_like, stopped_like
from tinygrad.uop.graph_key import GraphKey, key_of
from tinygrad.uop.node import Shape, UOp, by_age, toposort
from tinygrad.uop.ops import Op
from tinygrad.uop.recompute import is_checkpoint
from tinygrad.uop.symbol import Size

_RECORDING = Scope(recording=True)


class Iteration(NamedTuple):
    """The `arg` of a LOOP. The body's inputs are the operands, and its outputs the next carries."""

    body: GraphKey
    carries: int
    arrays: int
    reverse: bool
    is_checkpointed: bool  # a gradient is to keep only the carries


class Result(NamedTuple):
    """The `arg` of a loop's OUTPUT."""

    position: int  # in the body
    is_stack: bool  # or else it is the value of that carry after the last step


class LoopNode(UOp):
    """It also has its body as nodes, which know what no key does: how gradients pass them."""

    __slots__ = ("body",)
    body: Sequence[UOp]

    def with_sources(self, src: Iterable[UOp]) -> UOp:
        twin = LoopNode(self.op, tuple(src), self.arg, self.shape, self.dtype, self.device)
        twin.body = self.body
        return twin


@dataclass
class Loop:
    """Any node of the body may be a key of `arrays`. It is then read, and no longer computed."""

    length: int | None
    reverse: bool = False
    is_checkpointed: bool = False
    firsts: dict[UOp, UOp] = field(default_factory=dict)  # by the formal of each carry
    nexts: dict[UOp, UOp] = field(default_factory=dict)
    arrays: dict[UOp, UOp] = field(default_factory=dict)

    def emptied(self) -> Loop:
        return Loop(self.length, self.reverse, self.is_checkpointed)

    def carry(self, first: UOp) -> UOp:
        """A new formal. The caller says what its next value is."""
        self.firsts[own := formal_like(first)] = first
        return own

    def varying(self, roots: Iterable[UOp]) -> list[UOp]:
        return dependents(roots, self.firsts.keys() | self.arrays.keys())

    def behind(self, roots: Iterable[UOp], by_gradient: bool = False) -> set[UOp]:
        """The varying nodes that `roots` depend on, in this step or through the carries."""
        stack, found = list(roots), set[UOp]()
        varying = set(self.varying([*stack, *self.nexts.values()]))
        while stack:
            if (node := stack.pop()) in varying and node not in found:
                found.add(node)
                if node in self.nexts:
                    stack.append(self.nexts[node])
                elif node not in self.arrays and not (by_gradient and node.stops_gradient):
                    stack += node.src
        return found

    def close(self, stacked: Collection[UOp] = (), absorbed: Collection[Op] = ()) -> Closed:
        """What does not vary is computed once, ahead of the loop, unless its op is `absorbed`."""
        roots = [*self.nexts.values(), *stacked]
        varying = set(self.varying(roots))
        arrays = {x: array for x, array in self.arrays.items() if x in varying}
        operands = self.firsts | arrays

        def is_inside(node: UOp) -> bool:
            return node not in operands and (node in varying or node.op in absorbed)

        inside = sorted(filter(is_inside, toposort(roots, is_inside)), key=by_age)
        for x in (*(source for node in inside for source in node.src), *roots):
            if not is_inside(x):
                operands.setdefault(x, x)
        device = _one_device([*operands, *operands.values(), *inside])
        body = _RECORDING._run(_copied, operands, inside, device)
        nexts = [body[self.nexts[x]] for x in self.firsts]
        key, _ = key_of(list(body.values()), nexts, {})
        arg = Iteration(key, len(nexts), len(arrays), self.reverse, self.is_checkpointed)
        steps = () if self.length is None else (self.length,)
        src = tuple([build.reshape(x, fixed_shape(x.shape)) for x in operands.values()])
        node = LoopNode(Op.LOOP, src, arg, fixed_shape(steps), FLOAT32, device)
        node.body, positions = list(body.values()), {x: n for n, x in enumerate(body)}

        def result(x: UOp, is_stack: bool) -> UOp:
            own = output(node, Result(positions[x], is_stack))
            return build.reshape(own, steps * is_stack + x.shape)

        return Closed(
            {x: result(x, False) for x in self.firsts}, {x: result(x, True) for x in stacked}
        )


class Closed(NamedTuple):
    lasts: dict[UOp, UOp]  # by the formal of each carry
    stacks: dict[UOp, UOp]

    def of(self, node: UOp, is_stack: bool) -> UOp:
        return (self.stacks if is_stack else self.lasts)[node]


def output(loop: UOp, result: Result) -> UOp:
    _, _, shape, dtype, *_ = loop.arg.body.nodes[result.position]
    return UOp(Op.OUTPUT, (loop,), result, loop.shape * result.is_stack + shape, dtype)


def outputs_by_loop(nodes: Iterable[UOp]) -> dict[UOp, list[UOp]]:
    found: dict[UOp, list[UOp]] = {}
    for node in nodes:
        if node.op is Op.OUTPUT and node.src[0].op is Op.LOOP:
            found.setdefault(node.src[0], []).append(node)
    return found


@_RECORDING
def opened(node: UOp) -> tuple[Loop, list[UOp]]:
    """Also gives the nodes of a new copy of the body, by position. It captures through aliases."""
    own: Iteration = node.arg
    body = node.body if isinstance(node, LoopNode) else own.body.all_nodes()[0]
    count = own.carries + own.arrays
    new = {x: formal(x.shape, x.dtype, node.device) for x in body[:count]}
    for x, operand in zip(body[count:], node.src[count:], strict=False):
        new[x] = build.on_device(operand, node.device)
    for x in body[len(node.src) :]:
        new[x] = stopped_like(x.with_sources(map(new.__getitem__, x.src)), x)
    values = list(new.values())
    operands = list(zip(values, node.src[:count], strict=False))
    loop = Loop(node.shape[0] if node.shape else None, own.reverse, own.is_checkpointed)
    loop.firsts, loop.arrays = dict(operands[: own.carries]), dict(operands[own.carries :])
    loop.nexts = dict(zip(loop.firsts, map(values.__getitem__, own.body.outputs), strict=True))
    return loop, values


def _copied(inputs: Iterable[UOp], inside: Sequence[UOp], device: str | None) -> dict[UOp, UOp]:
    """The loop itself decides what is computed again, and how values lie across a mesh."""
    new = {x: UOp(Op.BUFFER, (), None, fixed_shape(x.shape), x.dtype, device) for x in inputs}
    for x in inside:
        src = [new[source] for source in x.src]
        is_hint = x.op in (Op.SHARD, Op.COPY) or is_checkpoint(x)
        new[x] = copy = stopped_like(src[0].alias() if is_hint else x.with_sources(src), x)
        copy.shape, copy.device = fixed_shape(x.shape), device
    return new


def fixed_shape(shape: Shape) -> Shape:
    """A body is compiled for the present values of the variables in its shapes."""
    return tuple([int(n) if isinstance(n, Size) and n.is_padded else n for n in shape])


def _one_device(nodes: Sequence[UOp]) -> str | None:
    """An unsharded operand joins a mesh."""
    devices = sorted({node.device for node in nodes if node.device})
    chosen = [device for device in devices if isinstance(device, Mesh)] or devices
    if len(chosen) > 1:
        raise DeviceError(f"a loop runs on one device, but this one uses {' and '.join(chosen)}")
    return chosen[0] if chosen else None
