"""Take a plan's steps: fold each on the host, or build it from tensor ops."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tinygrad.errors import JitError
from tinygrad.nn.onnx.ops.table import Value, as_tensor
from tinygrad.nn.onnx.planning import Plan, Stage, Step
from tinygrad.transforms.bodies import is_tracing


class Frozen(NamedTuple):
    """An array on its way into or out of a jitted stage, for which it is a Python value."""

    dtype: str
    shape: tuple[int, ...]
    data: bytes


def frozen(value: Value) -> Any:
    is_array = isinstance(value, np.ndarray)
    return Frozen(value.dtype.name, value.shape, value.tobytes()) if is_array else value


def thawed(value: Any) -> Value:
    is_array = type(value) is Frozen
    return np.frombuffer(value.data, value.dtype).reshape(value.shape) if is_array else value


class Run:
    """`replays` has a jitted function for each stage that is not to be built again."""

    def __init__(
        self,
        constants: Mapping[str, Value],
        weights: Mapping[str, Value],
        replays: Mapping[Stage, Callable[..., Sequence[Any]]] | None = None,
    ) -> None:
        self._constants, self._weights, self._replays = constants, weights, replays or {}

    def _value(self, name: str, values: Mapping[str, Value]) -> Value:
        for table in (values, self._constants, self._weights):
            if name in table:
                return table[name]
        return None

    def plan(self, plan: Plan, given: Mapping[str, Value]) -> list[Value]:
        values = dict(given)
        for stage in plan.stages:
            inputs = [values[name] for name in stage.inputs]
            if replay := self._replays.get(stage):
                outputs = list(map(thawed, replay(*map(frozen, inputs))))
            else:
                outputs = self.stage(stage, inputs)
            values.update(zip(stage.outputs, outputs, strict=True))
            for name in stage.spent:
                del values[name]
        return [self._value(name, values) for name in plan.outputs]

    def stage(self, stage: Stage, inputs: Sequence[Value]) -> list[Value]:
        values = dict(zip(stage.inputs, inputs, strict=True))
        for step in stage.steps:
            try:
                if step.rule.is_eager and step.is_eager and step.node.op != "Loop" and is_tracing():
                    raise JitError(
                        "OnnxRunner: a shape or a branch of this model depends on a computed "
                        "value, so it can be neither called in a traced function nor exported"
                    )
                with np.errstate(all="ignore"):
                    results = self._step(step, values)
                if len(results) < len(step.node.outputs):
                    raise ValueError(f"it has only {len(results)} outputs")
            except Exception as error:
                own = step.node
                error.add_note(f"in the ONNX node {own.name or own.outputs[0]!r} ({own.op})")
                raise
            values.update(zip(step.node.outputs, results, strict=False))
            values.pop("", None)
        return [values[name] for name in stage.outputs]

    def _step(self, step: Step, values: Mapping[str, Value]) -> Sequence[Value]:
        inputs, attributes = (
            [self._value(x, values) for x in step.node.inputs],
            step.node.attributes,
        )
        typed = list(zip(inputs, step.kinds, strict=True))
        if step.fold and _suit_the_host(step, typed):
            found = step.fold(*inputs, **attributes)
            return [
                x if x is None else np.asarray(x)
                for x in (found if type(found) is tuple else [found])
            ]
        for key, plan in step.plans.items():
            captured = {name: values[name] for name in plan.captured}
            attributes = attributes | {key: _Subgraph(self, plan, captured)}
        given = [as_tensor(x) if kind == "Tensor" else x for x, kind in typed]
        found = step.rule.function(*given, **attributes)
        return found if type(found) is tuple else [found]


def _suit_the_host(step: Step, inputs: Sequence[tuple[Value, str]]) -> bool:
    """NumPy would fix a symbol that is cast, or is to be the size of a result."""
    arrays = [(x, kind) for x, kind in inputs if x is not None and kind != "Like"]
    if any(type(x) is not np.ndarray for x, _ in arrays):
        return False
    fixed = (x for x, kind in arrays if kind == "Host" or step.node.op in ("Cast", "CastLike"))
    return step.is_needed or not any(x.dtype.hasobject for x in fixed)


@dataclass(eq=False)
class _Subgraph:
    run: Run
    plan: Plan
    captured: dict[str, Value]

    def __post_init__(self) -> None:
        self.outputs, self.is_traceable = len(self.plan.outputs), self.plan.is_traceable
        self.declared = self.plan.declared

    def __call__(self, *inputs: Value) -> list[Value]:
        if len(inputs) != len(self.plan.inputs):
            raise ValueError(
                f"its subgraph takes {len(self.plan.inputs)} inputs, not {len(inputs)}"
            )
        return self.run.plan(
            self.plan, self.captured | dict(zip(self.plan.inputs, inputs, strict=True))
        )
