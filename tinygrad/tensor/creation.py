"""Tensors made from a shape: constants and ranges."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Self, TypedDict, Unpack

from tinygrad import dtype as types
from tinygrad.config import Scope
from tinygrad.device import Device
from tinygrad.dtype import FLOAT32, DType, DTypeLike, Number, dtype_of, dtypes, to_dtype
from tinygrad.errors import ShapeError
from tinygrad.tensor.arguments import Sizes, new_shape
from tinygrad.tensor.base import NUMBERS
from tinygrad.tensor.indexing import Indexing
from tinygrad.uop import build
from tinygrad.uop.node import UOp, scalar


class Options(TypedDict, total=False):
    """What every factory takes."""

    device: str | None
    dtype: DTypeLike | None
    requires_grad: bool | None


def _numbers(op: str, *values: Number) -> list[Number]:
    for value in values:
        if not isinstance(value, NUMBERS):
            raise TypeError(f"{op}: expected a number, got {value!r}")
    return [value.item() if hasattr(value, "item") else value for value in values]


class Creation(Indexing):
    @classmethod
    def _make(
        cls, op: str, options: Options, default: DType, formula: Callable[[DType, str], UOp]
    ) -> Self:
        """A new tensor has no history, however it is computed."""
        if unknown := options.keys() - Options.__optional_keys__:
            raise TypeError(f"{op}: unknown keyword {min(unknown)!r}")
        given = options.get("dtype")
        dtype, device = (
            default if given is None else to_dtype(given),
            Device.canonicalize(options.get("device")),
        )
        with Scope(recording=False):
            tensor = cls._of(build.on_device(formula(dtype, device).cast(dtype), device))
        return tensor.requires_grad_(options.get("requires_grad"))

    def _like(self, options: Options) -> Options:
        return {
            **options,
            "device": options.get("device") or self.device,
            "dtype": options.get("dtype") or self.dtype,
        }

    @classmethod
    def _filled(cls, op: str, shape: tuple[Sizes, ...], value: Number, options: Options) -> Self:
        sizes, (value,) = new_shape(op, shape), _numbers(op, value)
        default = dtypes.default_float if options.get("dtype") else dtype_of(value)
        return cls._make(
            op, options, default, lambda dtype, _: build.expand(scalar(value, dtype), sizes)
        )

    @classmethod
    def full(
        cls, shape: Sizes, fill_value: Number, buffer: bool = True, **options: Unpack[Options]
    ) -> Self:
        return cls._filled("full", (shape,), fill_value, options)

    @classmethod
    def zeros(cls, *shape: Sizes, **options: Unpack[Options]) -> Self:
        return cls._filled("zeros", shape, 0.0, options)

    @classmethod
    def ones(cls, *shape: Sizes, **options: Unpack[Options]) -> Self:
        return cls._filled("ones", shape, 1.0, options)

    @classmethod
    def empty(cls, *shape: Sizes, **options: Unpack[Options]) -> Self:
        """A tensor whose contents are not specified."""
        return cls._filled("empty", shape, 0.0, options)

    def full_like(self, fill_value: Number, **options: Unpack[Options]) -> Self:
        return self._filled("full_like", (self.shape,), fill_value, self._like(options))

    def zeros_like(self, **options: Unpack[Options]) -> Self:
        return self.full_like(0, **options)

    def ones_like(self, **options: Unpack[Options]) -> Self:
        return self.full_like(1, **options)

    def empty_like(self, **options: Unpack[Options]) -> Self:
        return self.full_like(0, **options)

    @classmethod
    def arange(
        cls, start: Number, stop: Number | None = None, step: Number = 1, **options: Unpack[Options]
    ) -> Self:
        """From `start` up to but not including `stop`. With one number, from 0 up to that."""
        start, stop, step = _numbers(
            "arange", *((0, start) if stop is None else (start, stop)), step
        )
        if step == 0 or not all(map(math.isfinite, (start, stop, step))):
            raise ShapeError(f"arange: cannot go from {start} to {stop} in steps of {step}")
        is_float = any(isinstance(number, float) for number in (start, stop, step))
        count = math.ceil((stop - start) / step) if is_float else -((start - stop) // step)
        (count,) = new_shape("arange", [max(0, int(count))])
        last = start + step * max(0, count - 1)
        default = (
            dtypes.default_float
            if is_float
            else types.promote(dtype_of(int(start)), dtype_of(int(last)))
        )

        def formula(dtype: DType, device: str) -> UOp:
            working = default if not is_float else types.FLOAT64 if dtype.itemsize == 8 else FLOAT32
            line = build.iota(count, working)
            return (line if step == 1 else line * scalar(step, working)) + scalar(start, working)

        return cls._make("arange", options, default, formula)

    @classmethod
    def eye(cls, n: int, m: int | None = None, **options: Unpack[Options]) -> Self:
        shape = new_shape("eye", (n, n if m is None else m))
        row, column = (
            build.positions(shape, axis, types.index_dtype(max(shape))) for axis in (0, 1)
        )
        return cls._make("eye", options, dtypes.default_float, lambda dtype, device: row.eq(column))
