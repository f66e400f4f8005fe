"""Record a `for` loop over blocks.

Python runs its body twice. The second run must record what the first did, which shows that one
trace stands for all steps, and that nothing is carried but by an update in place.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from typing import Any

from tinygrad.dtype import INT64
from tinygrad.errors import TraceError
from tinygrad.tiling.blocks import Axis
from tinygrad.tiling.builder import ProgramBuilder, Scope
from tinygrad.tiling.ir import Loop, Place, Write, walk
from tinygrad.tiling.trace import current
from tinygrad.uop import build
from tinygrad.uop.loop import fixed_shape
from tinygrad.uop.node import next_serial


def loop(lengths: Sequence[Any], is_parallel: bool, bounds: Sequence[Any] = ()) -> Iterator[Any]:
    """A length of None is that of the axes that the loop indexes."""
    if 0 in lengths:
        return
    trace, frame = current(), sys._getframe(1)
    builder = trace.builder or trace.enter()
    ends = tuple(builder.number(trace.node_of(x, INT64).cast(INT64)) for x in bounds)
    dims = tuple(builder.new_block(n and fixed_shape((n,))[0]) for n in lengths)
    mark, serial, steps = builder.mark(), next_serial(), []
    for _ in range(2):
        builder.go_back(mark)
        builder.scopes.append(scope := Scope(dims, is_parallel))
        axes = [Axis(scope, dim, None in lengths) for dim in dims]
        yield axes[0] if len(axes) == 1 else tuple(axes)
        if builder.scopes.pop() is not scope:
            raise TraceError("a loop over blocks cannot be left by break")
        numbers = {k: repr(x) for k, x in frame.f_locals.items() if isinstance(x, int | float)}
        steps.append((scope.body, builder.since(mark, serial), numbers))
    if steps[0] != steps[1]:
        raise TraceError(
            "the steps of this loop differ, since it rebinds a name or changes Python state. Make "
            "what it carries a block before the loop, and update that in place, with += or assign"
        )
    if builder.lengths[dims[0]] is None:
        raise TraceError("a loop with a computed stop must index a tensor, which bounds it")
    builder.go_back(mark, only_names=True)
    builder.scopes[-1].body.append(Loop(dims, is_parallel, ends, tuple(scope.body)))
    if len(builder.scopes) == 1:
        _keep_last_values(builder)
        trace.finish(builder)


def _keep_last_values(builder: ProgramBuilder) -> None:
    """What an outermost loop carries becomes an output."""
    inner = (x for x, around in walk(builder.scopes[0].body) if around)
    changed = {x.place for x in inner if isinstance(x, Write)}
    for block, place in builder.variables.values():
        if block._scope is None and place in changed:
            if id(block) in builder.operands:
                raise TraceError("a block that a loop carries cannot be indexed by a loop too")
            axes = tuple((builder.dim_of(size), 0) for size in block.shape)
            output = Place(builder.operand(block, build.full_like(block._node, 0)), False, axes)
            builder.write(output, builder.read(place, block.dtype))
