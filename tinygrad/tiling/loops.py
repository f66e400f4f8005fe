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
from tinygrad.tiling.ir import Loop, Place, Write, walk
from tinygrad.tiling.recorder import Recorder, Scope
from tinygrad.tiling.trace import current
from tinygrad.uop import build
from tinygrad.uop.loop import fixed_shape
from tinygrad.uop.node import next_serial


def loop(lengths: Sequence[Any], is_parallel: bool, bounds: Sequence[Any] = ()) -> Iterator[Any]:
    """A length of None is that of the axes that the loop indexes."""
    if 0 in lengths:
        return
    trace, frame = current(), sys._getframe(1)
    recorder = trace.recorder or trace.enter()
    ends = tuple(recorder.number(trace.node_of(x, INT64).cast(INT64)) for x in bounds)
    dims = tuple(recorder.new_block(n and fixed_shape((n,))[0]) for n in lengths)
    mark, serial, steps = recorder.mark(), next_serial(), []
    for _ in range(2):
        recorder.go_back(mark)
        recorder.scopes.append(scope := Scope(dims, is_parallel))
        axes = [Axis(scope, dim, None in lengths) for dim in dims]
        yield axes[0] if len(axes) == 1 else tuple(axes)
        if recorder.scopes.pop() is not scope:
            raise TraceError("a loop over blocks cannot be left by break")
        numbers = {k: repr(x) for k, x in frame.f_locals.items() if isinstance(x, int | float)}
        steps.append((scope.body, recorder.since(mark, serial), numbers))
    if steps[0] != steps[1]:
        raise TraceError(
            "the steps of this loop differ, since it rebinds a name or changes Python state. Make "
            "what it carries a block before the loop, and update that in place, with += or assign"
        )
    if recorder.lengths[dims[0]] is None:
        raise TraceError("a loop with a computed stop must index a tensor, which bounds it")
    recorder.go_back(mark, only_names=True)
    recorder.scopes[-1].body.append(Loop(dims, is_parallel, ends, tuple(scope.body)))
    if len(recorder.scopes) == 1:
        _keep_last_values(recorder)
        trace.finish(recorder)


def _keep_last_values(recorder: Recorder) -> None:
    """What an outermost loop carries becomes an output."""
    inner = (x for x, around in walk(recorder.scopes[0].body) if around)
    changed = {x.place for x in inner if isinstance(x, Write)}
    for block, place in recorder.variables.values():
        if block._scope is None and place in changed:
            if id(block) in recorder.operands:
                raise TraceError("a block that a loop carries cannot be indexed by a loop too")
            axes = tuple((recorder.dim_of(size), 0) for size in block.shape)
            output = Place(recorder.operand(block, build.full_like(block._node, 0)), False, axes)
            recorder.write(output, recorder.read(place, block.dtype))
