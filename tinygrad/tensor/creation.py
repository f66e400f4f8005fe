"""Tensors made from a shape: constants and ranges."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack

from tinygrad import dtype as types
from tinygrad.config import Scope
from tinygrad.device import Device
from tinygrad.dtype import FLOAT32, FLOAT64, DType, DTypeLike, Number, dtype_of, dtypes
from tinygrad.errors import RangeError, ShapeError
from tinygrad.lazy.cell import tracing
from tinygrad.lazy.realize import Blank, untouched
from tinygrad.mesh import DeviceLike
from tinygrad.tensor.arguments import Sizes, integer, new_shape
from tinygrad.tensor.base import Base, T
from tinygrad.tensor.convert import known_dtype, real, representable
from tinygrad.tensor.devices import in_own_layout
from tinygrad.uop import build
from tinygrad.uop.node import UOp, scalar
from tinygrad.uop.symbol import bounds


def _require_within(op: str, ends: Iterable[Number], dtype: DType) -> None:
    """The ends of a range must not wrap, or turn infinite."""
    for end in ends:
        if dtype.is_float:
            fits = not math.isinf(types.from_bits(types.to_bits(end, dtype), dtype))
        else:
            fits = dtype.min - 1 < end < dtype.max + 1
        if not fits:
            raise RangeError(f"{op}: {dtype} cannot hold {end}")


class Options(TypedDict, total=False):
    """What every factory takes."""

    device: DeviceLike | None
    dtype: DTypeLike | None
    requires_grad: bool | None


def make(
    cls: type[T], op: str, options: Options, default: DType, formula: Callable[[DType, str], UOp]
) -> T:
    """A new tensor has no history, however it is computed."""
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"{op}: unknown keyword {min(unknown)!r}")
    given = options.get("dtype")
    dtype = default if given is None else known_dtype(op, given)
    device = Device._name(options.get("device"))

    def made() -> Any:
        host = "CPU" if device.startswith("DISK:") else device
        node = build.on_device(formula(dtype, host).cast(dtype), host)
        if op == "empty" and host == device and tracing.active is None:
            node = untouched(node.shape, dtype, device) or node
        if host != device and op == "empty":  # the file keeps what it holds
            return cls._in_file(Path(device[5:]), node.shape, dtype)
        return cls._placed(node, device)

    tensor: T = Scope(recording=False)._run(made)
    return tensor._marked(options.get("requires_grad"))


def options_like(tensor: Base, options: Options) -> Options:
    return {
        **options,
        "device": options.get("device") or tensor._home_device,
        "dtype": options.get("dtype") or tensor.dtype,
    }


class Creation(Base):
    @property
    def _is_blank(self) -> bool:
        """Whether it came from `empty` as zeros, which take no memory until they are written."""
        return isinstance(self._node.arg, Blank)

    def _filled_like(self, op: str, value: Number, options: Options) -> Self:
        filled = self._filled(op, (self.shape,), value, options_like(self, options))
        return in_own_layout(self, filled)

    @classmethod
    def _filled(cls, op: str, shape: tuple[Sizes, ...], value: Number, options: Options) -> Self:
        sizes, value = new_shape(op, shape), real(op, value, "the value")
        default = dtypes.default_float if options.get("dtype") else dtype_of(value)

        def formula(dtype: DType, device: str) -> UOp:
            return build.expand(scalar(representable(op, value, dtype), dtype), sizes)

        return make(cls, op, options, default, formula)

    @classmethod
    def full(
        cls, shape: Sizes, fill_value: Number, buffer: bool = True, **options: Unpack[Options]
    ) -> Self:
        """A tensor of one value. Every factory also takes `device`, `dtype` and `requires_grad`.

        >>> Tensor.full((2, 2), 7).tolist()
        [[7, 7], [7, 7]]
        """
        return cls._filled("full", (shape,), fill_value, options)

    @classmethod
    def zeros(cls, *shape: Sizes, **options: Unpack[Options]) -> Self:
        """A tensor of zeros. The shape is a tuple or separate sizes.

        >>> Tensor.zeros(1, 2).tolist()
        [[0.0, 0.0]]
        """
        return cls._filled("zeros", shape, 0.0, options)

    @classmethod
    def ones(cls, *shape: Sizes, **options: Unpack[Options]) -> Self:
        """A tensor of ones.

        >>> Tensor.ones(3, dtype="int32").tolist()
        [1, 1, 1]
        """
        return cls._filled("ones", shape, 1.0, options)

    @classmethod
    def empty(cls, *shape: Sizes, **options: Unpack[Options]) -> Self:
        """A tensor whose contents are not specified. On `DISK:path` they are those of the file.

        On a CPU, the parts that are never written take no memory.

        >>> Tensor.empty(2, 3).shape
        (2, 3)
        """
        return cls._filled("empty", shape, 0.0, options)

    def full_like(self, fill_value: Number, **options: Unpack[Options]) -> Self:
        """`full` with this tensor's shape, and by default its dtype and device.

        >>> Tensor([1, 2]).full_like(7).tolist()
        [7, 7]
        """
        return self._filled_like("full_like", fill_value, options)

    def zeros_like(self, **options: Unpack[Options]) -> Self:
        """`zeros` with this tensor's shape, and by default its dtype and device.

        >>> Tensor([1, 2]).zeros_like().tolist()
        [0, 0]
        """
        return self._filled_like("zeros_like", 0, options)

    def ones_like(self, **options: Unpack[Options]) -> Self:
        """`ones` with this tensor's shape, and by default its dtype and device.

        >>> Tensor([5.0, 6.0]).ones_like().tolist()
        [1.0, 1.0]
        """
        return self._filled_like("ones_like", 1, options)

    def empty_like(self, **options: Unpack[Options]) -> Self:
        """`empty` with this tensor's shape, and by default its dtype and device.

        >>> Tensor([1, 2]).empty_like().shape
        (2,)
        """
        return self._filled_like("empty_like", 0, options)

    @classmethod
    def arange(
        cls, start: Number, stop: Number | None = None, step: Number = 1, **options: Unpack[Options]
    ) -> Self:
        """From `start` up to but not including `stop`. With one number, from 0 up to that.

        >>> Tensor.arange(3).tolist(), Tensor.arange(1, 0, -0.5).tolist()
        ([0, 1, 2], [1.0, 0.5])
        """
        start, stop = (0, start) if stop is None else (start, stop)
        start, stop, step = (real("arange", x, "each argument") for x in (start, stop, step))
        floats = [number for number in (start, stop, step) if isinstance(number, float)]
        if step == 0 or not all(map(math.isfinite, floats)):
            raise ShapeError(f"arange: cannot go from {start} to {stop} in steps of {step}")
        steps: Any = math.ceil((stop - start) / step) if floats else -((start - stop) // step)
        (count,) = new_shape("arange", [steps if steps >= 0 else 0])
        default = dtypes.default_float
        first: Any = start
        ends = (*bounds(first), *bounds(first + step * (count - 1) if count != 0 else first))
        if not floats:
            default = functools.reduce(types.promote, map(dtype_of, ends))

        def formula(dtype: DType, device: str) -> UOp:
            _require_within("arange", ends if count != 0 else (), dtype)
            is_wide = dtype.itemsize == 8 or (dtype.is_int and max(map(abs, ends)) > 2**24)
            working = default if not floats else FLOAT64 if is_wide else FLOAT32
            line = build.iota(count, working)
            return (line if step == 1 else line * scalar(step, working)) + scalar(start, working)

        return make(cls, "arange", options, default, formula)

    @classmethod
    def linspace(cls, start: Number, stop: Number, steps: int, **options: Unpack[Options]) -> Self:
        """`steps` evenly spaced numbers from `start` to `stop`, both included.

        >>> Tensor.linspace(0, 1, 5).tolist()
        [0.0, 0.25, 0.5, 0.75, 1.0]
        """
        start, stop = real("linspace", start, "start"), real("linspace", stop, "stop")
        (count,) = new_shape("linspace", [integer("linspace", steps, "steps")])

        def formula(dtype: DType, device: str) -> UOp:
            _require_within("linspace", (start, stop)[: min(2, bounds(count)[1])], dtype)
            # Each half counts from its own end, so both ends are exact.
            working = types.widened(dtype) if dtype.is_float else FLOAT64
            step = scalar((stop - start) / max(1, count - 1), working)
            place = build.iota(count, types.index_dtype(count))
            rising = scalar(start, working) + place.cast(working) * step
            falling = scalar(stop, working) - (count - 1 - place).cast(working) * step
            return (place < max(1, count // 2)).where(rising, falling)

        return make(cls, "linspace", options, dtypes.default_float, formula)

    @classmethod
    def eye(cls, n: int, m: int | None = None, **options: Unpack[Options]) -> Self:
        """A matrix of `n` rows and `m` columns, with ones on its diagonal.

        >>> Tensor.eye(2, 3).tolist()
        [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]
        """
        shape = new_shape("eye", (n, n if m is None else m))
        row, column = (
            build.positions(shape, axis, types.index_dtype(sum(shape))) for axis in (0, 1)
        )
        return make(cls, "eye", options, dtypes.default_float, lambda dtype, device: row.eq(column))
