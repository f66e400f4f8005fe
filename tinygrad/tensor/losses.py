"""Classification losses."""

from __future__ import annotations

import math
from typing import Self

from tinygrad.dtype import index_dtype, promote
from tinygrad.errors import DTypeError, ShapeError
from tinygrad.tensor import arguments
from tinygrad.tensor.base import Operand
from tinygrad.tensor.networks import Networks
from tinygrad.uop import build, composite
from tinygrad.uop.node import UOp, scalar


class Losses(Networks):
    def _cross_entropy(
        self,
        op: str,
        target: Operand,
        axis: int,
        ignore_index: int,
        smoothing: float,
        reduction: str,
    ) -> Self:
        if reduction not in ("mean", "sum", "none"):
            raise ValueError(f"{op}: unknown reduction {reduction!r}. Choose from: mean, sum, none")
        if not 0 <= smoothing <= 1:
            raise ValueError(f"{op}: label_smoothing must be from 0 to 1, not {smoothing}")
        axis, labels = self._axis(op, axis), self._operand(op, target)
        arguments.same_device(op, self._node, labels)
        classes, rows = self.shape[axis], self.shape[:axis] + self.shape[axis + 1 :]
        are_chances = labels.shape == self.shape and op == "cross_entropy"
        if not are_chances and labels.shape != rows:
            raise ShapeError(
                f"{op}: logits {self.shape} need labels of shape {rows}, not {labels.shape}"
            )
        if not (are_chances or labels.dtype.is_int):
            raise DTypeError(f"{op}: class labels must be integers, not {labels.dtype}")

        def loss(x: UOp) -> UOp:
            surprise = -composite.call("log_softmax", x, axes=(axis,))
            if are_chances:
                each, counted = build.total(surprise * labels.cast(x.dtype), [axis]), None
            else:
                # Comparing with every class costs no more than the softmax, and fuses with it.
                label = build.reshape(labels, build.replaced(x.shape, axis, 1))
                label = label.cast(promote(label.dtype, index_dtype(classes)))
                each = build.total(
                    build.positions(x.shape, axis, label.dtype).eq(label).where(surprise, 0), [axis]
                )
                each = each + ((label >= 0) & (label < classes)).where(x.like(0), math.nan)
                counted = label.ne(
                    scalar(arguments.integer(op, ignore_index, "ignore_index"), label.dtype)
                )
            if smoothing:
                share = scalar(smoothing, x.dtype)
                each = each * (1 - share) + build.mean(surprise, [axis]) * share
            each = each if counted is None else counted.where(each, 0)
            if reduction == "none":
                return build.reshape(each, rows)
            everything = range(len(x.shape))
            total = build.total(each, everything)
            if reduction == "mean":
                total = total / (
                    each.size if counted is None else build.total(counted.cast(x.dtype), everything)
                )
            return build.reshape(total, ())

        return self._in_float(loss)

    def sparse_categorical_crossentropy(
        self,
        Y: Operand,
        ignore_index: int = -1,
        label_smoothing: float = 0.0,
        reduction: str = "mean",
    ) -> Self:
        """Cross-entropy of logits with classes on the last axis. A label out of range gives NaN."""
        return self._cross_entropy(
            "sparse_categorical_crossentropy", Y, -1, ignore_index, label_smoothing, reduction
        )

    def cross_entropy(
        self,
        Y: Operand,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        ignore_index: int = -100,
    ) -> Self:
        """Cross-entropy of logits with classes on axis 1, against labels or probabilities."""
        return self._cross_entropy(
            "cross_entropy", Y, int(self.ndim > 1), ignore_index, label_smoothing, reduction
        )
