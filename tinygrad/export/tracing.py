"""Trace a function as TinyJit does, and say what each parameter and output of its graph is."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tinygrad.dtype import DType
from tinygrad.errors import JitError
from tinygrad.jit import trees
from tinygrad.jit.attempt import Attempt
from tinygrad.jit.replay import Capture
from tinygrad.jit.trace import check_inputs_by_kernel
from tinygrad.lazy.cell import realize_cells, tracing
from tinygrad.lazy.realize import buffer_of, realize
from tinygrad.mesh import Mesh
from tinygrad.program.sizes import History
from tinygrad.runtime.interface import Buffer
from tinygrad.tensor import Tensor
from tinygrad.uop.graph_key import GraphKey
from tinygrad.uop.node import Shape
from tinygrad.uop.ops import Op
from tinygrad.uop.symbol import Binding, Condition, bindings_in

MAX_TRIED = 4096  # values of a variable


@dataclass(frozen=True)
class Port:
    """A tensor that the caller passes or gets, and its parameter or output if it is used."""

    shape: Shape
    dtype: DType
    position: int | None


@dataclass(frozen=True)
class Traced:
    key: GraphKey
    capture: Capture
    inputs: list[Port | Binding]
    outputs: list[Port]
    contents: dict[int, Buffer]  # of the weights, constants and state, by parameter
    writes: dict[int, int]  # the output that is a parameter's next value -> that parameter

    @property
    def variables(self) -> list[Binding]:
        return [x for x in self.inputs if isinstance(x, Binding)]


def _refusal(deed: str, cure: str) -> JitError:
    return JitError(f"export_c: the function {deed}. {cure}")


def _example(value: Any) -> Any:
    """Each is a tensor of its own, or two examples that are one tensor would be one input."""
    return Tensor(value) if isinstance(value, Tensor | np.ndarray) else value


def _results(result: Any) -> list[Tensor]:
    found = [x for x in trees.leaves(result) if x is not None]
    for x in found:
        if not isinstance(x, Tensor):
            raise _refusal(f"returns a {type(x).__name__}", "Return tensors")
    return [x.clone() for x in found]


def trace(function: Callable[..., Any], example_inputs: Any) -> Traced:
    """The caller holds the lock."""
    if tracing.is_on:
        raise JitError("export_c: it cannot be called inside a traced function")
    given = example_inputs if isinstance(example_inputs, list | tuple) else [example_inputs]
    args = tuple(trees.map_leaves(given, _example))

    def body(*arguments: Any) -> list[Tensor]:
        check_inputs_by_kernel()
        return _results(function(*arguments))

    for is_last in (False, True):
        attempt = Attempt(body, (), args, {}, True, History())
        if (obstacle := attempt.obstacle) is None:
            break
        attempt.finish()  # it has changed Python state, so the tensors must keep step with that
        if is_last or not obstacle.is_change:  # else this may have been a first call's setting up
            where = f" at {obstacle.line}" * bool(obstacle.line)
            raise _refusal(f"cannot be replayed, since{where} it {obstacle.cause}", obstacle.cure)
    return _described(attempt, trees.leaves(args))


def _described(attempt: Attempt, leaves: list[Any]) -> Traced:
    builder = attempt.builder
    key, capture, cells = builder.graph_key, builder.capture, builder.inputs
    _check(key, capture, count := sum(isinstance(x, Tensor) for x in leaves))
    position_of = {number: position for position, number in capture.launch.reads.items()}
    inputs: list[Port | Binding] = []
    numbers = iter(range(count))
    for leaf in leaves:
        if isinstance(leaf, Tensor):
            inputs.append(Port(leaf.shape, leaf.dtype, position_of.get(next(numbers))))
        inputs += bindings_in(leaf)
    variables_first = [x if isinstance(x, Binding) else n for n, x in enumerate(inputs)]
    once = dict.fromkeys([*variables_first, *capture.bindings])
    inputs = [x if isinstance(x, Binding) else inputs[x] for x in once]

    held = {position_of[n]: cells[n] for n in position_of if n >= count}
    realize_cells([cell for cell in held.values() if cell._parent is None])
    realize(nodes := [cell._value for cell in held.values()])
    contents = {p: x for p, x in enumerate(capture.launch.params) if isinstance(x, Buffer)}
    contents |= zip(held, map(buffer_of, nodes), strict=True)

    nexts = dict(capture.effects.writes)
    grads = dict(capture.effects.grads)
    for number, own in enumerate(capture.sources.all):
        if own.grad_of is not None and (place := grads.get(own.grad_of)) and not place.is_input:
            nexts[number] = place.position
    writes = {output: position_of[n] for n, output in nexts.items() if n in position_of}
    results = [capture.outputs[place.position] for place in capture.effects.result]
    places = zip(results, capture.effects.result, strict=True)
    outputs = [Port(own.shape, own.dtype, place.position) for own, place in places]
    return Traced(key, capture, inputs, outputs, contents, writes)


def _check(key: GraphKey, capture: Capture, arguments: int) -> None:
    calls = [node[1] for node in key.nodes if node[0] is Op.EXCHANGE]
    is_spread = len(key.devices) > 1 or any(isinstance(x, Mesh) for x in key.devices)
    if is_spread or not all(getattr(call, "is_local", False) for call in calls):
        raise _refusal("uses several devices or processes", "Move its tensors to one")
    if capture.shared is not None:
        raise _refusal("uses a tensor in a file or in shared memory", "Give it a clone")
    if any(number < arguments for number, _ in capture.effects.writes):
        raise _refusal("writes to an argument", "State has to be a tensor that it closes over")
    grads = dict(capture.effects.grads)
    for number, own in enumerate(capture.sources.all):
        if number in grads and own.had_grad not in (None, grads[number] is not None):
            raise _refusal("adds to gradients that a first call lacks", "Call zero_grad in it")
    for condition in capture.conditions:
        if len(found := bindings_in(condition.difference)) == 1 and found[0] in capture.bindings:
            _check_range(found[0], condition)


def _check_range(variable: Binding, condition: Condition) -> None:
    """`run` checks every condition too, but would refuse values that the header allows."""
    low, high = variable.low, variable.high
    values = {*range(low, high, 1 + (high - low) // MAX_TRIED), high, variable.value}
    good = sorted(n for n in values if condition.holds({variable: variable._replace(value=n)}))
    name = repr(variable.name)
    if good == [variable.value] and low < high:
        raise _refusal(f"uses the size {name} as a plain int", "Give it one value, and not a range")
    if len(good) < len(values):
        raise _refusal(
            f"holds only for values of {name} from {good[0]} to {good[-1]}, or some of them, "
            f"though its range is {low} to {high}",
            "Narrow the range",
        )
