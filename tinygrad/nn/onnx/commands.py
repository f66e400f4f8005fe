"""What `python -m tinygrad onnx` and `export` do with a model's file."""

from __future__ import annotations

import statistics
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tinygrad.config import no_grad
from tinygrad.device import Device
from tinygrad.dtype import dtypes
from tinygrad.export import export_c
from tinygrad.nn.onnx.graph import ValueInfo
from tinygrad.nn.onnx.loading import Model, converted, listed
from tinygrad.nn.onnx.runner import OnnxRunner
from tinygrad.support.terminal import printable
from tinygrad.tensor import Tensor
from tinygrad.variable import Variable

Sizes = Mapping[str, tuple[int, int]]  # the least and the most, by name

TIMED_SECONDS, MIN_CALLS = 1.0, 3


def _size_names(name: str, info: ValueInfo) -> list[str | int]:
    """One that the model leaves without a name is called after its input and axis."""
    return [
        f"{name}.{axis}" if size is None else size for axis, size in enumerate(info.shape or ())
    ]


def _open_sizes(inputs: Mapping[str, ValueInfo], given: Sizes) -> list[str]:
    sizes = (size for name, info in inputs.items() for size in _size_names(name, info))
    names = list(dict.fromkeys(size for size in sizes if isinstance(size, str)))
    if unknown := [name for name in given if name not in names]:
        raise ValueError(
            f"the model has no size {unknown[0]!r}. It has: {', '.join(names) or 'none'}"
        )
    return names


def _examples(inputs: Mapping[str, ValueInfo], sizes: Mapping[str, Any]) -> dict[str, Tensor]:
    """Ones, which are a valid index, mask or scale in nearly every model."""
    examples = {}
    for name, info in inputs.items():
        if info.is_sequence or info.shape is None:
            raise ValueError(f"the input {name!r} is {info}, so no example of it can be made")
        shape = [sizes[size] if isinstance(size, str) else size for size in _size_names(name, info)]
        examples[name] = (
            Tensor.ones(shape, dtype=info.dtype or dtypes.float32).contiguous().realize()
        )
    return examples


def _show(side: str, values: Mapping[str, ValueInfo]) -> None:
    for number, (name, info) in enumerate(values.items()):
        print(printable(f"{side}[{number}]  {name}: {info}"))


def describe(path: Path, sizes: Sizes) -> int:
    found = converted(path)
    _show("inputs", found.inputs)
    _show("outputs", found.outputs)
    for line in listed(found.problems):
        print(printable(f"unsupported: {line}"))
    if found.problems:
        return 1
    runner = OnnxRunner.__new__(OnnxRunner)
    runner._start(Model(path, found))
    nbytes = sum(weight.nbytes() for weight in runner.weights.values())
    print(f"{len(runner.weights):,} weights of {nbytes / 2**20:,.1f} MiB. Every op is supported")
    chosen = {name: sizes.get(name, (1, 1))[1] for name in _open_sizes(found.inputs, sizes)}
    if chosen:
        print(printable("with " + ", ".join(f"--size {name}={n}" for name, n in chosen.items())))
    inputs, times = _examples(found.inputs, chosen), list[float]()
    with no_grad():
        while len(times) <= MIN_CALLS or sum(times[1:]) < TIMED_SECONDS:
            start = time.perf_counter()
            runner(inputs)
            Device[Device.DEFAULT].synchronize()
            times.append(time.perf_counter() - start)
    later = 1e3 * statistics.median(times[1:])
    print(
        f"on {Device.DEFAULT}, the first call takes {times[0]:.2f} s and later ones {later:.3g} ms"
    )
    return 0


def export(path: Path, folder: Path, sizes: Sizes, name: str, target: str) -> int:
    runner = OnnxRunner(path)
    if missing := [size for size in _open_sizes(runner.graph_inputs, sizes) if size not in sizes]:
        options = " ".join(f"--size {size}=N" for size in missing)
        raise ValueError(f"the model leaves sizes open. Add {options}, or LEAST:MOST in place of N")
    ranges = {size: ends for size, ends in sizes.items() if ends[0] != ends[1]}
    variables = {size: Variable(size, *ends).bind(ends[1]) for size, ends in ranges.items()}
    inputs = _examples(runner.graph_inputs, {size: n for size, (n, _) in sizes.items()} | variables)
    with no_grad():
        export_c(
            lambda given, *_: runner(given), [inputs, *variables.values()], folder, name, target
        )
    _show("inputs", runner.graph_inputs)
    for number, (size, (low, high)) in enumerate(ranges.items(), len(inputs)):
        print(printable(f"inputs[{number}]  {size}: an int64_t from {low} to {high}"))
    _show("outputs", runner.graph_outputs)
    print(f"wrote {name}.c, {name}.h and {name}.weights in {folder}")
    return 0
