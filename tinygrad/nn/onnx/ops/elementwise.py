"""Arithmetic, logic, casts and activations."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from tinygrad.dtype import DType, dtypes
from tinygrad.nn.onnx.ops.table import MICROSOFT, Host, Like, Value, as_tensor, dtype_of, op
from tinygrad.tensor import Tensor


def _unary(name: str, method: Callable[..., Any], fold: Any = False) -> None:
    @op(name, folds=fold)
    def apply(x: Tensor) -> Any:
        return method(x) if name == "IsNaN" else method(x).cast(x.dtype)


def _binary(name: str, function: Callable[..., Any], folds: Any = True) -> None:
    @op(name, folds=folds)
    def apply(a: Tensor, b: Tensor) -> Any:
        return function(a, b)


def _variadic(name: str, function: Callable[..., Any], fold: Callable[..., Any]) -> None:
    @op(name, folds=lambda *arrays: functools.reduce(fold, arrays))
    def apply(first: Tensor, *others: Tensor) -> Any:
        return functools.reduce(function, others, first)


_SAME_NAME = """Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Expm1 HardSwish IsNaN Log Log1p
Mish Reciprocal Relu Round Sigmoid Sign Sin Sinh Softplus Softsign Tan Tanh"""
for _name in _SAME_NAME.split():
    _unary(_name, getattr(Tensor, _name.lower()))
for _name in ("Abs", "Ceil", "Floor", "Sqrt"):
    _unary(_name, getattr(Tensor, _name.lower()), getattr(np, _name.lower()))
_unary("Neg", operator.neg, np.negative)
_unary("Not", Tensor.logical_not, np.logical_not)
_unary("BitwiseNot", Tensor.bitwise_not)

_OPERATORS = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Equal": operator.eq,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "And": operator.and_,
    "Or": operator.or_,
    "Xor": operator.xor,
    "BitwiseAnd": operator.and_,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
}
for _name, _function in _OPERATORS.items():
    _binary(_name, _function)
_variadic("Max", Tensor.maximum, np.maximum)
_variadic("Min", Tensor.minimum, np.minimum)
_variadic("Sum", operator.add, operator.add)


def _host_div(a: Host, b: Host) -> Any:
    if not dtype_of(a).is_int:
        return a / b
    return np.where((a < 0) != (b < 0), -(-a // b), a // b) if a.dtype.kind != "u" else a // b


_binary("Div", lambda a, b: a.idiv(b) if a.dtype.is_int else a / b, _host_div)


@op("Mean")
def mean(first: Tensor, *others: Tensor) -> Tensor:
    return functools.reduce(operator.add, others, first) / (1 + len(others))


@op("Mod", folds=lambda a, b, fmod=0: np.fmod(a, b) if fmod else a % b)
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return a.fmod(b) if fmod else a % b


@op("Pow", folds=lambda x, y: np.asarray(x**y).astype(x.dtype))
def power(x: Tensor, y: Value) -> Tensor:
    """The usual exponents have kernels of their own, if they come as Python numbers."""
    if isinstance(y, np.ndarray) and y.size == 1 and y.ndim <= x.ndim and x.dtype.is_float:
        return x ** float(y.item())
    exponent = as_tensor(y)
    if x.dtype.is_float or exponent.dtype.is_int:
        return x.pow(exponent).cast(x.dtype)
    real = x.double().pow(exponent)  # which may fall just short of a whole number
    return real.round().isclose(real, 2**-48, 0).where(real.round(), real).cast(x.dtype)


@op("BitShift")
def bit_shift(x: Tensor, y: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    bits = 8 * x.dtype.itemsize
    is_within, amount = (y >= 0) & (y < bits), y & (bits - 1)
    if direction == "LEFT":
        return is_within.where(x << amount, 0)
    return is_within.where(x >> amount, x >> (bits - 1) >> 1)


@op("Where", folds=np.where)
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return condition.where(x, y)


@op("IsInf")
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return x.isinf(bool(detect_positive), bool(detect_negative))


@op("Clip", folds=lambda x, min=None, max=None: np.clip(x, min, max).astype(x.dtype))
def clip(x: Tensor, min: Tensor | None = None, max: Tensor | None = None) -> Tensor:
    if min is None and max is None:
        return x
    return x.clamp(*(None if end is None else end.reshape(()) for end in (min, max))).cast(x.dtype)


def _host_cast(x: Host, to: DType, **unused: object) -> Host:
    return x if x.dtype.hasobject and to is dtypes.int64 else x.astype(to.name)


@op("Cast", folds=_host_cast)
def cast(x: Tensor, *, to: DType, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """The other attributes bear only on 8-bit floats."""
    return x.cast(to)


@op("CastLike", folds=lambda x, like, **unused: _host_cast(x, dtype_of(like)))
def cast_like(x: Tensor, like: Like, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return x.cast(dtype_of(like))


@op("BitCast")
def bit_cast(x: Tensor, *, to: DType) -> Tensor:
    if to is dtypes.bool:
        return x.bitcast(dtypes.uint8) != 0
    return (x.cast(dtypes.uint8) if x.dtype is dtypes.bool else x).bitcast(to)


@op("Gelu", MICROSOFT + "Gelu")
def gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return x.gelu(approximate)


@op("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return x.leaky_relu(alpha)


@op("PRelu")
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return (x < 0).where(x * slope, x)


@op("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x.elu(alpha)


@op("Celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x.celu(alpha)


@op("Selu")
def selu(x: Tensor, *, alpha: float = 1.67326319, gamma: float = 1.05070102) -> Tensor:
    return x.selu(alpha, gamma)


@op("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return x.hardsigmoid(alpha, beta)


@op("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return (x > alpha).where(x, 0)


@op("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x.silu() if alpha == 1 else x * (x * alpha).sigmoid()
