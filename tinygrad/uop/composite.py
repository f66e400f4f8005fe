"""Ops that stay whole until scheduling, so that each can have a stable gradient of its own.

A composite's body is written in plain graph ops, and takes its place once gradients are done.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tinygrad.dtype import DType, index_dtype
from tinygrad.uop import build
from tinygrad.uop.moments import Moments
from tinygrad.uop.node import Shape, UOp, broadcast
from tinygrad.uop.ops import COMPOSITE, Op
from tinygrad.uop.symbol import bounds

Axes = tuple[int, ...]

GELU_LINEAR = 2 * math.sqrt(2 / math.pi)
GELU_CUBIC = GELU_LINEAR * 0.044715


class Composite:
    """Decorates a body. Calling the result builds a node, whose `arg` is it and the parameters."""

    def __init__(self, body: Callable[..., UOp]) -> None:
        self.body, self.name = body, body.__name__

    def __repr__(self) -> str:
        return self.name  # which is part of a key on disk, so no two may share one

    def __call__(self, *src: UOp, shape: Shape | None = None, **parameters: Any) -> UOp:
        """It has the dtype of the first operand and, by default, its shape too."""
        arg = (self, tuple(parameters.items()))
        return UOp(COMPOSITE, src, arg, src[0].shape if shape is None else shape, src[0].dtype)


class Elementwise(Composite):
    """Its operands broadcast."""

    def __call__(self, *src: UOp, shape: Shape | None = None, **parameters: Any) -> UOp:
        return UOp(COMPOSITE, src, (self, tuple(parameters.items())), broadcast(src), src[0].dtype)


class PassThrough(Composite):
    """It has the value of its first operand. The others serve its gradient alone."""


def composite_of(node: UOp) -> Composite | None:
    return node.arg[0] if node.op is COMPOSITE else None


def expand(node: UOp) -> UOp:
    own: Composite = node.arg[0]
    return own.body(*node.src, **dict(node.arg[1]))


@Elementwise
def relu(x: UOp) -> UOp:
    return x.apply(Op.MAX, 0)


@Composite
def overwritten(old: UOp, new: UOp) -> UOp:
    """The new value, whose gradient goes to the old one."""
    return new


@Elementwise
def sigmoid(x: UOp) -> UOp:
    return 1 / (1 + (-x).exp())


def gelu_gate(x: UOp) -> UOp:
    """(1 + tanh(u)) / 2 is sigmoid(2u), which costs less and does not cancel for negative x."""
    return sigmoid(x * (x * x * GELU_CUBIC + GELU_LINEAR))


@Elementwise
def gelu(x: UOp) -> UOp:
    return x * gelu_gate(x)


@Composite
def softmax(x: UOp, axes: Axes, zero_if_masked: bool = False) -> UOp:
    """A row that is all -inf gives NaN, or zeros with `zero_if_masked`."""
    top = build.reduce(x, Op.MAX, axes)
    if zero_if_masked:
        top = top.eq(-math.inf).where(0, top)
    powers = (x - top).exp()
    total = build.total(powers, axes)
    return powers * (total.eq(0).where(0, 1 / total) if zero_if_masked else 1 / total)


@Composite
def log_softmax(x: UOp, axes: Axes) -> UOp:
    shifted = x - build.reduce(x, Op.MAX, axes)
    return shifted - build.total(shifted.exp(), axes).log()


@Composite
def normalize(x: UOp, eps: UOp, axes: Axes) -> UOp:
    """Zero mean and unit variance over `axes`: the heart of layer norm and batch norm."""
    moments = Moments(x, axes)
    return moments.centred() * moments.inverse_deviation(eps)


def flat_positions(shape: Shape, axes: Axes, dtype: DType) -> UOp:
    """Each element's row-major position among `axes`, ready to broadcast to `shape`."""
    kept = tuple(size if axis in axes else 1 for axis, size in enumerate(shape))
    return build.reshape(build.iota(math.prod(kept), dtype), kept)


def position_of_best(x: UOp, combiner: Op, axes: Axes) -> UOp:
    """The first position of the largest or smallest element. A NaN beats every number."""
    count = math.prod(x.shape[axis] for axis in axes)
    dtype, last = index_dtype(count), max(0, bounds(count)[1] - 1)
    is_best = x.eq(build.reduce(x, combiner, axes)) | x.ne(x)
    return build.reduce(is_best.where(flat_positions(x.shape, axes, dtype), last), Op.MIN, axes)


def latest_best(x: UOp, running: UOp, axis: int) -> UOp:
    """Where each element of a running maximum or minimum comes from: the last of equal ones."""
    is_best = x.eq(running) | x.ne(x)
    return build.scan(is_best.where(build.positions(x.shape, axis), 0), Op.MAX, axis)


@Composite
def first_max(x: UOp, axes: Axes) -> UOp:
    """A maximum whose gradient goes to the first of several equal elements, as in max pooling."""
    return build.reduce(x, Op.MAX, axes)
