"""Classification losses. Each ends in a `reduction`: "mean", "sum" or "none"."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Self

from tinygrad.dtype import as_float, index_dtype, promote, widened
from tinygrad.errors import DTypeError, ShapeError
from tinygrad.lazy.indices import check_range
from tinygrad.tensor import arguments
from tinygrad.tensor.base import Base, Operand
from tinygrad.tensor.convert import choice, real
from tinygrad.tensor.elementwise import result_type
from tinygrad.uop import build, composite, elementary
from tinygrad.uop.node import UOp, scalar

# The loss of each element, and how much each counts towards a mean, if not all count as 1.
Terms = tuple[UOp, UOp | None]


def _total(x: UOp) -> UOp:
    return build.reshape(build.total(x, range(len(x.shape))), ())


class _Labels:
    """Class labels, checked against the scores that they pick from and laid out like those."""

    def __init__(self, op: str, labels: UOp, scores: UOp, axis: int, ignored: int | None) -> None:
        self.rows, classes = scores.shape[:axis] + scores.shape[axis + 1 :], scores.shape[axis]
        if labels.shape != self.rows:
            raise ShapeError(
                f"{op}: scores {scores.shape} need labels of shape {self.rows}, not {labels.shape}"
            )
        if not labels.dtype.is_int:
            raise DTypeError(f"{op}: class labels must be integers, not {labels.dtype}")
        if ignored is not None:
            ignored = arguments.integer(op, ignored, "ignore_index")
        check_range(op, labels, classes, are_labels=True, ignored=ignored)
        labels = build.reshape(labels, build.replaced(scores.shape, axis, 1))
        self.axis, self.labels = axis, labels.cast(promote(labels.dtype, index_dtype(classes)))
        self.is_counted = self.labels.eq(self.labels)
        if ignored is not None and self.labels.dtype.min <= ignored <= self.labels.dtype.max:
            self.is_counted = self.labels.ne(scalar(ignored, self.labels.dtype))

    def pick(self, x: UOp) -> UOp:
        """Comparing with every class costs no more than a softmax, and fuses with it."""
        is_picked = build.positions(x.shape, self.axis, self.labels.dtype).eq(self.labels)
        return build.total(is_picked.where(x, 0), [self.axis])

    def terms(self, each: UOp, weights: UOp | None = None) -> Terms:
        shares = self.is_counted.where(each.like(1) if weights is None else self.pick(weights), 0)
        return build.reshape(self.is_counted.where(each, 0), self.rows), shares


class Losses(Base):
    def _loss(self, op: str, reduction: str, formula: Callable[..., Terms], *others: UOp) -> Self:
        """Applies `formula` to this tensor and `others` in their common float, and reduces."""
        choice(op, reduction, "reduction", ("mean", "sum", "none"))
        x = self._value
        dtype = as_float(functools.reduce(promote, [result_type(x, y) for y in others], x.dtype))
        each, shares = formula(*(y.cast(widened(dtype)) for y in (x, *others)))
        if reduction == "none":
            return self._of(each.cast(dtype))
        total = _total(each)
        if reduction == "mean":
            total = total / (each.size if shares is None else _total(shares))
        return self._of(total.cast(dtype))

    def _per_element(self, op: str, operand: Operand, what: str) -> UOp:
        """It may not enlarge this tensor: (N, 1) against (N,) is a mistake, not N * N losses."""
        node = self._operand(op, operand, widened(as_float(self.dtype)))
        if arguments.common_shape(op, self._node, node) != self.shape:
            raise ShapeError(f"{op}: {what} has shape {node.shape}, not {self.shape}")
        return node

    def _classes(self, op: str, target: Operand, axis: int) -> tuple[UOp, int]:
        if not self.shape:
            raise ShapeError(f"{op}: the scores need an axis of classes, but have shape ()")
        labels = self._operand(op, target)
        arguments.same_device(op, self._node, labels)
        return labels, axis % self.ndim

    def _class_weights(self, op: str, weight: Operand | None, axis: int) -> list[UOp]:
        """None or one, laid out like the scores."""
        if weight is None:
            return []
        weights, classes = self._operand(op, weight), self.shape[axis]
        arguments.same_device(op, self._node, weights)
        if weights.shape != (classes,):
            raise ShapeError(f"{op}: weight has shape {weights.shape}, not {(classes,)}")
        return [build.reshape(weights, build.replaced((1,) * self.ndim, axis, classes))]

    def binary_crossentropy(self, Y: Operand, reduction: str = "mean") -> Self:
        """The cross-entropy of chances against targets `Y`. No logarithm counts as below -100.

        >>> Tensor([0.9, 0.2]).binary_crossentropy(Tensor([1, 0]), "none").numpy()
        array([0.1054, 0.2231], dtype=float32)
        """
        op = "binary_crossentropy"

        def formula(chance: UOp, target: UOp) -> Terms:
            return elementary.binary_crossentropy(chance, target), None

        return self._loss(op, reduction, formula, self._per_element(op, Y, "the target"))

    def binary_crossentropy_logits(
        self, Y: Operand, reduction: str = "mean", pos_weight: Operand | None = None
    ) -> Self:
        """The same for `sigmoid(self)`, precise for any logit. `pos_weight` scales the positives.

        >>> Tensor([2.0, -200.0]).binary_crossentropy_logits(Tensor([1, 1]), "none").numpy()
        array([  0.1269, 200.    ], dtype=float32)
        """
        op = "binary_crossentropy_logits"
        others = [self._per_element(op, Y, "the target")]
        if pos_weight is not None:
            others.append(self._per_element(op, pos_weight, "pos_weight"))

        def formula(x: UOp, target: UOp, weight: UOp | None = None) -> Terms:
            positive = target if weight is None else target * weight
            return positive * elementary.softplus(-x) + (1 - target) * elementary.softplus(x), None

        return self._loss(op, reduction, formula, *others)

    def _cross_entropy(
        self,
        op: str,
        target: Operand,
        axis: int,
        ignore_index: int | None,
        smoothing: float,
        reduction: str,
        weight: Operand | None = None,
    ) -> Self:
        smoothing = real(op, smoothing, "label_smoothing", least=0, most=1)
        given, axis = self._classes(op, target, axis)
        weights = self._class_weights(op, weight, axis)

        def smoothed(x: UOp, pick: Callable[[UOp], UOp], weights: Sequence[UOp]) -> UOp:
            surprise = functools.reduce(
                UOp.__mul__, weights, -composite.log_softmax(x, axes=(axis,))
            )
            if not smoothing:
                return pick(surprise)
            share = scalar(smoothing, x.dtype)
            return pick(surprise) * (1 - share) + build.mean(surprise, [axis]) * share

        def against_chances(x: UOp, chances: UOp, *weights: UOp) -> Terms:
            each = smoothed(x, lambda surprise: build.total(surprise * chances, [axis]), weights)
            return build.reshape(each, x.shape[:axis] + x.shape[axis + 1 :]), None

        def against_labels(x: UOp, *weights: UOp) -> Terms:
            return labels.terms(smoothed(x, labels.pick, weights), *weights)

        if op == "cross_entropy" and given.shape == self.shape:
            return self._loss(op, reduction, against_chances, given, *weights)
        labels = _Labels(op, given, self._node, axis, ignore_index)
        return self._loss(op, reduction, against_labels, *weights)

    def sparse_categorical_crossentropy(
        self,
        Y: Operand,
        ignore_index: int | None = -1,
        label_smoothing: float = 0.0,
        reduction: str = "mean",
    ) -> Self:
        """Cross-entropy of logits with classes on the last axis.

        >>> Tensor([[2.0, 0.0], [0.0, 0.0]]).sparse_categorical_crossentropy([0, 1]).numpy()
        array(0.41, dtype=float32)
        """
        return self._cross_entropy(
            "sparse_categorical_crossentropy", Y, -1, ignore_index, label_smoothing, reduction
        )

    def cross_entropy(
        self,
        Y: Operand,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        ignore_index: int | None = -100,
        *,
        weight: Operand | None = None,
    ) -> Self:
        """Cross-entropy of logits with classes on axis 1, against labels or probabilities.

        A `weight` for each class counts as in `nll_loss`.

        >>> Tensor([[2.0, 0.0], [0.0, 0.0]]).cross_entropy([0, -100]).numpy()
        array(0.1269, dtype=float32)
        """
        return self._cross_entropy(
            "cross_entropy", Y, 1, ignore_index, label_smoothing, reduction, weight
        )

    def nll_loss(
        self,
        Y: Operand,
        weight: Operand | None = None,
        ignore_index: int | None = None,
        reduction: str = "mean",
    ) -> Self:
        """Minus the log-probability of each label, with classes on axis 1.

        With a `weight` for each class, the mean is divided by the weights of the labels.

        >>> Tensor([[-1.0, -2.0], [-3.0, -4.0]]).nll_loss([0, 1]).item()
        2.5
        """
        op = "nll_loss"
        given, axis = self._classes(op, Y, 1)
        labels = _Labels(op, given, self._node, axis, ignore_index)

        def formula(x: UOp, *weights: UOp) -> Terms:
            each = functools.reduce(UOp.__mul__, map(labels.pick, weights), -labels.pick(x))
            return labels.terms(each, *weights)

        return self._loss(op, reduction, formula, *self._class_weights(op, weight, axis))
