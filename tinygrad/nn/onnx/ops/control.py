"""Branches and loops. A subgraph comes as a function of its inputs.

A loop is compiled once, by `scan` or `while_loop`, where the plan has found that its body reads no
value. Otherwise Python takes it step by step.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from tinygrad.dtype import dtypes
from tinygrad.errors import ShapeError
from tinygrad.nn.onnx.graph import ValueInfo
from tinygrad.nn.onnx.ops.table import Host, Ints, Value, as_tensor, op
from tinygrad.tensor import Tensor
from tinygrad.transforms.bodies import is_tracing
from tinygrad.transforms.loops import own_scan, while_loop


class Subgraph(Protocol):
    outputs: int
    declared: list[ValueInfo]
    is_traceable: bool  # it reads no value

    def __call__(self, *inputs: Value) -> list[Value]: ...


@op("If", outputs=None)
def branch(condition: Host, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Value, ...]:
    return tuple((then_branch if condition.item() else else_branch)())


def _stacked(steps: Sequence[Sequence[Value]], declared: Sequence[ValueInfo]) -> list[Tensor]:
    if not steps:  # there is none to take a shape from
        shapes = ([0, *(n if type(n) is int else 0 for n in x.shape or ())] for x in declared)
        return [
            Tensor.zeros(shape, dtype=x.dtype) for shape, x in zip(shapes, declared, strict=True)
        ]
    return [Tensor.stack(*map(as_tensor, column)) for column in zip(*steps, strict=True)]


def _scanned(
    body: Subgraph, step: Any, carries: list[Value], rows: list[Tensor], skipped: int = 0
) -> list[Value]:
    """`step(carries, row)` gives the next carries, and then what is to be stacked."""
    count = len(carries)

    def traced(own: list[Value], row: list[Tensor]) -> tuple[list[Value], list[Value]]:
        results = list(map(as_tensor, step(own, row)))
        return results[:count], results[count:]

    if body.is_traceable and all(isinstance(x, Tensor) for x in carries):
        try:
            return [*itertools.chain(*own_scan("Scan", traced, carries, rows, False))]
        except ShapeError:  # a carry changes its shape. Any other cause is met again below
            pass
    steps = []
    for row in zip(*(x.unbind() for x in rows), strict=True):
        carries, stacked = traced(carries, list(row))
        steps.append(stacked)
    return [*carries, *_stacked(steps, body.declared[skipped + count :])]


@op("Scan", outputs=None)
def scan(
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> tuple[Value, ...]:
    count = len(inputs) - num_scan_inputs
    given = itertools.zip_longest(inputs[count:], scan_input_axes, scan_input_directions)
    rows = [
        (x.flip(axis or 0) if is_back else x).movedim(axis or 0, 0) for x, axis, is_back in given
    ]
    results = _scanned(body, lambda own, row: body(*own, *row), list(inputs[:count]), rows)
    made = itertools.zip_longest(results[count:], scan_output_axes, scan_output_directions)
    stacks = ((y.flip(0) if is_back else y).movedim(0, axis or 0) for y, axis, is_back in made)
    return *results[:count], *stacks


@op("fused.For", outputs=None)
def counted_loop(count: Host, *carries: Tensor, body: Subgraph) -> tuple[Value, ...]:
    numbers, goes_on = (
        Tensor.arange(max(0, count.item()), dtype=dtypes.int64),
        as_tensor(np.array(True)),
    )
    results = _scanned(
        body, lambda own, row: body(*row, goes_on, *own)[1:], list(carries), [numbers], skipped=1
    )
    return tuple(results)


@op("Loop", outputs=None, is_eager=True)
def loop(
    most: Tensor | None, goes_on: Tensor | None, *carries: Tensor, body: Subgraph
) -> tuple[Value, ...]:
    """As in ONNX Runtime, the body's condition counts even if there is none at the start."""
    own, count = list(carries), len(carries)
    flag = as_tensor(np.array(True)) if goes_on is None else goes_on
    if is_tracing() and body.is_traceable and body.outputs == count + 1:
        return _while(most, flag, own, body)
    steps = []
    for number in itertools.count() if most is None else range(most.item()):
        if not flag.item():
            break
        flag, *results = map(as_tensor, body(as_tensor(np.array(number, np.int64)), flag, *own))
        own = results[:count]
        steps.append(results[count:])
    return *own, *_stacked(steps, body.declared[1 + count :])


def _while(
    most: Tensor | None, flag: Tensor, carries: list[Tensor], body: Subgraph
) -> tuple[Value, ...]:
    def goes_on(state: list[Tensor]) -> Tensor:
        return state[1].reshape(()) & (True if most is None else state[0] < most.reshape(()))

    def step(state: list[Tensor]) -> list[Tensor]:
        own, *rest = map(as_tensor, body(*state))
        return [state[0] + 1, own.reshape(flag.shape), *rest]

    return tuple(
        while_loop(goes_on, step, [Tensor.zeros((), dtype=dtypes.int64), flag, *carries])[2:]
    )
