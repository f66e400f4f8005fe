"""`OnnxRunner`: check a call's inputs, and choose between replaying the graph and building it.

TinyJit follows the code in this file, and takes the rest of the package to keep no state.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tinygrad.config import Context, is_grad_enabled
from tinygrad.device import Device
from tinygrad.jit.tinyjit import TinyJit
from tinygrad.nn.onnx.inputs import checked_inputs, has_symbols, tensors_in
from tinygrad.nn.onnx.loading import Model, converted
from tinygrad.nn.onnx.planning import Stage
from tinygrad.tensor import Tensor
from tinygrad.transforms.bodies import is_tracing
from tinygrad.transforms.replayed import with_history


class _Replay:
    _not_in_state_dict = True

    def __init__(self, model: Model, stage: Stage, weights: dict[str, Tensor]) -> None:
        self.model, self.stage, self.weights = model, stage, weights

    @TinyJit
    def run(self, *inputs: Any) -> list[Any]:
        return self.model.trace(self.stage, dict(self.weights), inputs)


class OnnxRunner:
    """A model from an ONNX file, on the default device. All that it cannot do is listed at once.

    `graph_inputs` and `graph_outputs` map names to shapes and dtypes, and `weights` to tensors.
    `get_parameters` finds those, so it trains like any other model.

    >>> import onnx.parser
    >>> text = '''<ir_version: 10, opset_import: ["" : 21]>
    ... scale (float[n, 2] x) => (float[n, 2] y) <float[2] w = {10, 100}> { y = Mul(x, w) }'''
    >>> onnx.save(onnx.parser.parse_model(text), "scale.onnx")
    >>> runner = nn.onnx.OnnxRunner("scale.onnx")
    >>> runner.graph_inputs["x"].shape, list(runner.weights)
    (('n', 2), ['w'])
    >>> runner({"x": [[1, 2]]})["y"].tolist()
    [[10.0, 200.0]]
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        own = Path(path).expanduser()
        self._start(Model(own, converted(own)))

    def _start(self, model: Model) -> None:
        self._model, self._device = model, Device.DEFAULT
        self.graph_inputs, self.graph_outputs = dict(model.inputs), dict(model.outputs)
        self.weights: dict[str, Tensor] = vars(model).pop("first_weights")
        self._replays: dict[Stage, _Replay] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_replays": {}}

    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Tensors or arrays by name give tensors by name, in the order of the graph's outputs.

        >>> import onnx.parser
        >>> text = '<opset_import: ["" : 21]> twice (int64 n) => (int64 m) { m = Add(n, n) }'
        >>> onnx.save(onnx.parser.parse_model(text), "twice.onnx")
        >>> nn.onnx.OnnxRunner("twice.onnx")({"n": 21})["m"].item()
        42
        """
        with Context(DEV=self._device):
            given, weights = checked_inputs(self._model.inputs, inputs), dict(self.weights)
            if is_tracing() or has_symbols(given):
                results = self._model.run(given, weights)
            else:
                results = self._outside_of_traces(given, weights)
        return dict(zip(self._model.outputs, results, strict=True))

    def _outside_of_traces(self, given: list[Any], weights: dict[str, Tensor]) -> list[Any]:
        """A gradient is built at once if a tensor is marked, and else only if it is asked for."""
        if not is_grad_enabled():
            return self._replayed(given)
        model, device, names = self._model, self._device, list(weights)
        sources = [*weights.values(), *tensors_in(given)]
        if any(x.requires_grad for x in sources) or any(isinstance(x, list) for x in given):
            return model.run(given, weights)
        are_given = [x is not None for x in given]

        def again(tensors: list[Tensor]) -> list[Tensor]:
            own, rest = dict(zip(names, tensors, strict=False)), iter(tensors[len(names) :])
            with Context(DEV=device):
                return tensors_in(
                    model.run([next(rest) if is_given else None for is_given in are_given], own)
                )

        results: list[Any] = []

        def replay() -> list[Tensor]:
            results.extend(self._replayed(given))
            return tensors_in(results)

        with_history(replay, sources, again)
        return results

    def _replayed(self, given: list[Any]) -> list[Any]:
        if not any(replay.weights is self.weights for replay in self._replays.values()):
            self._replays = {x: _Replay(self._model, x, self.weights) for x in self._model.stages()}
        replays = {stage: replay.run for stage, replay in self._replays.items()}
        return self._model.run(given, self.weights, replays)
