"""Reductions, running totals, softmax and losses."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from tinygrad.dtype import dtypes
from tinygrad.nn.onnx.ops.norms import widened
from tinygrad.nn.onnx.ops.table import Host, along, axis_of, ints, op
from tinygrad.tensor import Tensor

Reducer = Callable[[Any, tuple[int, ...], bool], Any]


def _reduction(name: str, reduce: Reducer, on_host: Any = None) -> None:
    def chosen(x: Any, axes: Host | None, is_noop: int) -> tuple[int, ...]:
        given = () if axes is None else tuple(axis_of(axis, x.ndim) for axis in ints(axes))
        return given or (() if is_noop else tuple(range(x.ndim)))

    def fold(x: Host, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Host:
        result = on_host(x, chosen(x, axes, noop_with_empty_axes), keepdims=bool(keepdims))
        return np.asarray(result, x.dtype)

    @op(name, folds=bool(on_host) and fold)
    def apply(
        x: Tensor, axes: Host | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Any:
        if own := chosen(x, axes, noop_with_empty_axes):
            return reduce(x, own, bool(keepdims)).cast(x.dtype)
        return reduce(x.unsqueeze(0), (0,), False).cast(x.dtype)


def _or_else(reduce: Reducer, empty: Callable[[Any], Any]) -> Reducer:
    """For a reduction that `Tensor` refuses over no elements."""

    def apply(x: Tensor, axes: tuple[int, ...], keepdim: bool) -> Any:
        if any(x.shape[axis] == 0 for axis in axes):
            return Tensor.full(x.sum(axes, keepdim).shape, empty(x.dtype), dtype=x.dtype)
        return reduce(x, axes, keepdim)

    return apply


def _real(x: Tensor) -> Tensor:
    return x.double() if x.dtype.is_int else x


_reduction("ReduceSum", Tensor.sum, np.sum)
_reduction("ReduceProd", Tensor.prod, np.prod)
_reduction("ReduceMax", _or_else(Tensor.max, lambda dtype: dtype.min))
_reduction("ReduceMin", _or_else(Tensor.min, lambda dtype: dtype.max))
_reduction("ReduceMean", lambda x, *how: _real(x).mean(*how))
_reduction("ReduceL1", lambda x, *how: x.abs().sum(*how))
_reduction("ReduceL2", lambda x, *how: _real(x).norm(2, *how))
_reduction("ReduceSumSquare", lambda x, *how: x.square().sum(*how))
_reduction("ReduceLogSum", lambda x, *how: _real(x).sum(*how).log())
_reduction(
    "ReduceLogSumExp", _or_else(lambda x, *how: _real(x).logsumexp(*how), lambda _: -math.inf)
)


def _position(name: str, find: Callable[..., Tensor]) -> None:
    @op(name)
    def apply(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        if select_last_index:
            return x.shape[axis] - 1 - find(x.flip(axis), axis, bool(keepdims)).long()
        return find(x, axis, bool(keepdims)).long()


_position("ArgMax", Tensor.argmax)
_position("ArgMin", Tensor.argmin)


def _running(name: str, scan: Callable[..., Tensor], identity: int) -> None:
    @op(name)
    def apply(x: Tensor, axis: Host, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        own = axis_of(axis.item(), x.ndim)
        y = x.flip(own) if reverse else x
        if exclusive and x.shape[own]:
            y = y.pad([(1, -1) if a == own else None for a in range(x.ndim)], value=identity)
        y = scan(y, own).cast(x.dtype)
        return y.flip(own) if reverse else y


_running("CumSum", Tensor.cumsum, 0)
_running("CumProd", Tensor.cumprod, 1)


@op("LogCumSumExp")
def log_cum_sum_exp(x: Tensor, *, axis: int = 0) -> Tensor:
    return x.logcumsumexp(axis)


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    """The largest term's 1 is left out of the sum, so that a logarithm near 0 keeps its digits."""
    if not x.numel():
        return x
    shifted = widened(x) - x.max(axis, keepdim=True).detach()
    tops = (shifted == 0).cast(shifted.dtype)
    rest = (shifted.exp() - tops).sum(axis, keepdim=True) + (tops.sum(axis, keepdim=True) - 1)
    return (shifted - rest.log1p()).cast(x.dtype)


def _hardmax(x: Tensor, axis: int) -> Tensor:
    places = along(Tensor.arange(x.shape[axis], dtype=dtypes.int64), axis, x.ndim)
    return (places == x.argmax(axis, keepdim=True)).cast(x.dtype)


def _over_rows(name: str, function: Callable[[Tensor, int], Tensor]) -> None:
    @op(name)
    def apply(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
        """Before opset 13, a row is all the axes from `axis` on."""
        if opset >= 13:
            return function(x, -1 if axis is None else axis)
        return function(x.flatten(1 if axis is None else axis), -1).reshape(x.shape)


_over_rows("Softmax", Tensor.softmax)
_over_rows("LogSoftmax", _log_softmax)
_over_rows("Hardmax", _hardmax)


@op("NegativeLogLikelihoodLoss")
def negative_log_likelihood(
    x: Tensor,
    labels: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: Literal["none", "sum", "mean"] = "mean",
) -> Tensor:
    return x.nll_loss(labels, weight, ignore_index, reduction)


@op("SoftmaxCrossEntropyLoss", outputs=2)
def softmax_cross_entropy(
    x: Tensor,
    labels: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: Literal["none", "sum", "mean"] = "mean",
) -> tuple[Tensor, Tensor]:
    logs = _log_softmax(x, 1)
    return logs.nll_loss(labels, weight, ignore_index, reduction), logs
