"""Give the results of a replay a history, which is built only if a gradient asks for it.

    results  <-  slices of one flat value  <-  a rule that runs the function again  <-  its inputs

The flat value is never computed, since the results keep their buffers.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial, reduce

from tinygrad.config import Scope
from tinygrad.dtype import promote
from tinygrad.lazy import history
from tinygrad.lazy.realize import buffer_node
from tinygrad.lazy.rng import stream
from tinygrad.tensor import Tensor
from tinygrad.uop import build
from tinygrad.uop.custom import Custom
from tinygrad.uop.node import UOp

Function = Callable[[list[Tensor]], list[Tensor]]


def _flat(nodes: Sequence[UOp]) -> UOp:
    dtype = reduce(promote, (node.dtype for node in nodes))
    return build.concat([build.reshape(node.cast(dtype), (node.size,)) for node in nodes], 0)


def with_history(
    replay: Callable[[], list[Tensor]], inputs: Sequence[Tensor], function: Function
) -> None:
    """`replay` gives new tensors with the values of `function(inputs)`. They get the history."""
    sources, state = [x._value for x in inputs], stream.state
    results = replay()
    chosen = [n for n, x in enumerate(results) if x.dtype.is_float and x.numel()]
    if not chosen or any(results[n]._value.buffer is None for n in chosen):
        return  # it was no replay, so they have a history
    olds = [results[n]._value for n in chosen]
    values = [buffer_node(x.buffer, x.shape, x.dtype, x.device) for x in olds]
    whole = Custom(partial(_shares, function, chosen, state), _flat(values).detach(), *sources)
    starts, nodes = itertools.accumulate((x.size for x in olds), initial=0), []
    for number, old, start in zip(chosen, olds, starts, strict=False):
        part = build.reshape(build.narrow(whole, 0, start, old.size), old.shape)
        nodes.append(node := part.cast(old.dtype).alias())
        node.buffer, old.buffer.is_shared = old.buffer, True
        results[number]._hold(node)
    history.trim_history(nodes, nodes, sources)


def _shares(
    function: Function, chosen: Sequence[int], state: tuple[int, int], g: UOp, y: UOp, *sources: UOp
) -> list[UOp | None]:
    """With the random draws that the replay had."""
    present, stream.state = stream.state, state
    try:
        with Scope(recording=True):
            inputs = [Tensor._of(node.alias()) for node in sources]
            results = function(inputs)
            floats = [x for x in inputs if x.dtype.is_float]
            total = Tensor._of(_flat([results[number]._value for number in chosen]))
            seed = Tensor._of(g if g.device else build.on_device(g, y.device))
            shares = iter(total.gradient(*floats, gradient=seed))
    finally:
        stream.state = present
    return [next(shares)._value.alias() if x.dtype.is_float else None for x in inputs]
