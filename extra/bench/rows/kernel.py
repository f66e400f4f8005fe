"""Rows that are one function of arrays, and how each library best runs such a function."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from extra.bench.engines import CPU, PEERS, Engine
from extra.bench.rows.base import CUDA_KEEPS_UP, Array, Goal, Prepared, Row

Function = Callable[..., Any]
Shape = tuple[int, ...]

KEEPS_UP = Goal(CPU, 0.9, PEERS)


def spell(shape: Shape) -> str:
    return "x".join(map(str, shape))


class KernelRow(Row):
    group = "kernels"
    libraries: ClassVar[tuple[str, ...]] = ("tinygrad", "numpy", "torch", "jax")
    goals: ClassVar[tuple[Goal, ...]] = (KEEPS_UP, CUDA_KEEPS_UP)
    dtype = "float32"
    tolerance = 1e-4  # float32 sums of thousands of terms, taken in any order

    @abstractmethod
    def shapes(self) -> list[Shape]:
        """The shape of each argument."""

    @abstractmethod
    def function(self, library: str) -> Function:
        """The work, written for that library's arrays. It gives one array, or a tuple of them."""

    def make_inputs(self) -> list[Array]:
        rng = np.random.default_rng(0)
        return [
            rng.standard_normal(shape, np.float32).astype(self.dtype) for shape in self.shapes()
        ]

    def prepare(self, engine: Engine, inputs: list[Array]) -> Prepared:
        return _PREPARERS[engine.library](engine, self.function(engine.library), inputs)


def _answer(result: Any, read: Callable[[Any], Array] = np.asarray) -> Array:
    return np.stack(list(map(read, result))) if isinstance(result, tuple) else read(result)


def run_on_tinygrad(
    engine: Engine, function: Function, inputs: list[Array], earlier: Sequence[list[Array]] = ()
) -> Prepared:
    """The function is first called with each of the `earlier` inputs."""
    from tinygrad import Device, Tensor, TinyJit

    tensors = [Tensor(array).realize() for array in inputs]
    device = Device[Device.DEFAULT]
    jitted = TinyJit(function)
    for arrays in earlier:
        _answer(jitted(*(Tensor(array).realize() for array in arrays)), Tensor.numpy)

    def run() -> Any:
        result = jitted(*tensors)
        if isinstance(result, tuple):
            Tensor.realize(*result)
        else:
            result.realize()
        device.synchronize()
        return result

    # The answer must come from a replay, since replays are what is timed.
    run()
    run()
    return Prepared(run, _answer(run(), Tensor.numpy))


def _on_numpy(engine: Engine, function: Function, inputs: list[Array]) -> Prepared:
    return Prepared(lambda: function(*inputs), _answer(function(*inputs)))


def _on_torch(engine: Engine, function: Function, inputs: list[Array]) -> Prepared:
    import torch

    tensors = [torch.tensor(array, device=engine.device) for array in inputs]
    if engine.compiled:
        torch.compiler.reset()  # past a few shapes of one function, it falls back to eager
        function = torch.compile(function, dynamic=False)

    def run() -> Any:
        result = function(*tensors)
        if engine.device:
            torch.cuda.synchronize()
        return result

    return Prepared(run, _answer(run(), lambda tensor: tensor.cpu().numpy()))


def _on_jax(engine: Engine, function: Function, inputs: list[Array]) -> Prepared:
    import jax

    arrays = [jax.device_put(array) for array in inputs]
    jitted = jax.jit(function)
    first = jitted(*arrays)
    if isinstance(first, tuple):
        return Prepared(lambda: jax.block_until_ready(jitted(*arrays)), _answer(first))
    # The method costs less than the function, which walks a tree.
    return Prepared(lambda: jitted(*arrays).block_until_ready(), _answer(first))


_PREPARERS: dict[str, Callable[..., Prepared]] = {
    "tinygrad": run_on_tinygrad,
    "numpy": _on_numpy,
    "torch": _on_torch,
    "jax": _on_jax,
}
