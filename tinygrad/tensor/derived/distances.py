"""Losses for regression, for distributions and for sequences. Each ends in a `reduction`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Self

from tinygrad.dtype import INT32
from tinygrad.errors import DTypeError
from tinygrad.lazy.refusals import refuse_where
from tinygrad.tensor.arguments import integer
from tinygrad.tensor.base import Operand
from tinygrad.tensor.convert import choice, flag, real
from tinygrad.tensor.derived.basic import Basic, beside, in_common_float, operand, places, require
from tinygrad.uop import build, special
from tinygrad.uop.formal import formal_for_rows
from tinygrad.uop.loop import Loop
from tinygrad.uop.node import UOp, scalar
from tinygrad.uop.ops import Op

NEVER = -1e30  # the logarithm of no chance. With -inf, a gradient would be NaN


def _paths(emitted: UOp, may_skip: UOp, is_running: UOp) -> UOp:
    """The log-chance of being at each place of the labels, with blanks between, after the steps."""
    steps, batch, size = emitted.shape
    is_start = build.expand(build.positions((batch, size), 1).eq(0), (batch, size))
    loop = Loop(int(steps))
    loop.arrays = {formal_for_rows(x): x for x in (emitted, is_running)}
    own, runs = loop.arrays
    now = loop.carry(build.on_device(is_start.where(0, emitted.like(NEVER)), emitted.device))
    near, far = (build.narrow(build.pad(now, [(n, 0)], NEVER), 1, 0, size) for n in (1, 2))
    far = may_skip.where(far, NEVER)
    top = now.apply(Op.MAX, near).apply(Op.MAX, far).detach()
    arriving = top + ((now - top).exp() + (near - top).exp() + (far - top).exp()).log()
    loop.nexts[now] = runs.where((arriving + own).apply(Op.MAX, NEVER), now)
    return loop.close().lasts[now]


class Distances(Basic):
    def _by_gaps(
        self, op: str, target: Operand, reduction: str, each: Callable[[UOp], UOp]
    ) -> Self:
        wanted = self._per_element(op, target, "the target")
        return self._loss(op, reduction, lambda x, y: (each(x - y), None), wanted)

    def mse_loss(self, target: Operand, reduction: str = "mean") -> Self:
        """The squared difference from `target`.

        >>> Tensor([1.0, 4.0]).mse_loss(Tensor([0.0, 1.0])).item()
        5.0
        """
        return self._by_gaps("mse_loss", target, reduction, lambda gap: gap * gap)

    def l1_loss(self, target: Operand, reduction: str = "mean") -> Self:
        """The size of the difference from `target`.

        >>> Tensor([1.0, 4.0]).l1_loss(Tensor([0.0, 1.0])).item()
        2.0
        """
        return self._by_gaps("l1_loss", target, reduction, lambda gap: gap.apply(Op.ABS))

    def smooth_l1_loss(self, target: Operand, reduction: str = "mean", beta: float = 1.0) -> Self:
        """`l1_loss`, rounded off to a parabola within `beta` of the target.

        >>> Tensor([0.5, 4.0]).smooth_l1_loss(Tensor([0.0, 1.0]), "none").tolist()
        [0.125, 2.5]
        """
        beta = real("smooth_l1_loss", beta, "beta", least=0)

        def each(gap: UOp) -> UOp:
            size, reach = gap.apply(Op.ABS), scalar(beta, gap.dtype)
            near = (is_near := size < reach).where(gap, 0)
            return is_near.where(near * near / (2 * reach), size - reach / 2) if beta else size

        return self._by_gaps("smooth_l1_loss", target, reduction, each)

    def kl_div(self, target: Operand, reduction: str = "mean", log_target: bool = False) -> Self:
        """The divergence of these log-chances from `target`. "batchmean" averages over axis 0.

        >>> round(Tensor([[0.5, 0.5]]).log().kl_div(Tensor([[1.0, 0.0]]), "batchmean").item(), 4)
        0.6931
        """
        op, is_log = "kl_div", flag("kl_div", log_target, "log_target")
        choice(op, reduction, "reduction", ("mean", "batchmean", "sum", "none"))
        count = self.shape[0] if reduction == "batchmean" and self.ndim else 1

        def each(x: UOp, y: UOp) -> tuple[UOp, None]:
            return (y.exp() * (y - x) if is_log else special.xlogy(y, y) - y * x) / count, None

        wanted = self._per_element(op, target, "the target")
        return self._loss(op, reduction.replace("batchmean", "sum"), each, wanted)

    def ctc_loss(
        self,
        targets: Operand,
        input_lengths: Operand,
        target_lengths: Operand,
        blank: int = 0,
        reduction: str = "mean",
        zero_infinity: bool = False,
    ) -> Self:
        """Minus the log-chance of all alignments of `targets` (Graves et al., 2006).

        This holds log-chances, in shape (steps, batch, classes). `targets` has a padded row for
        each sequence, or is all of them in one vector. "mean" divides each loss by its length.

        >>> round(Tensor([[[0.5, 0.5]]] * 2).log().ctc_loss([[1]], [2], [1]).item(), 4)
        0.2877
        """
        op = "ctc_loss"
        choice(op, reduction, "reduction", ("mean", "sum", "none"))
        dtype, (x,) = in_common_float(op, self)
        require(op, x.ndim in (2, 3), "the shape (steps, batch, classes)", x)
        x = x if self.ndim == 3 else x.unsqueeze(1)
        (steps, batch, classes), blank = x.shape, integer(op, blank, "blank")
        require(op, 0 <= blank < classes, f"more than {blank} classes, for the blank", x)
        given: Any = [operand(x, op, own) for own in (targets, input_lengths, target_lengths)]
        if not all(own.dtype.is_int or not own.numel() for own in given):
            raise DTypeError(f"{op}: the targets and the lengths must be integers")
        is_fit = all(own.numel() == batch for own in given[1:]) and given[0].ndim in (1, 2)
        is_fit = is_fit and given[0].shape[:-1] in ((), (batch,))
        require(op, is_fit, "targets and two lengths for each sequence", x, *given)
        ends, lengths = (own.cast(INT32).reshape(batch, 1) for own in given[1:])
        labels, is_bad = _padded_labels(given[0].cast(INT32), lengths, steps)
        is_bad = is_bad | (ends < 0) | (ends > steps) | (lengths < 0)
        refuse_where(is_bad._value, ValueError, f"{op}: a length is negative or too long")
        labels = (places(x, labels.shape[1]) < lengths).where(labels, blank)
        labels._check_labels(op, classes)

        spread = labels.unsqueeze(2).pad((1, 0), value=blank).flatten(1).pad((0, 1), value=blank)
        may_skip = (spread != blank) & (spread != spread.pad((2, 0), value=blank)[:, :-2])
        emitted = build.gather(x._value, spread.expand(steps, *spread.shape)._value, 2)
        is_running = places(x, steps).reshape(steps, 1, 1) < ends
        last = beside(x, _paths(emitted, may_skip._value, is_running._value))
        left = 2 * lengths - places(x, last.shape[1])
        total = ((left == 0) | (left == 1)).where(last, NEVER).logsumexp(1)
        is_impossible = (total <= NEVER / 2) | (2 * lengths >= last.shape[1]).squeeze(1)
        each = is_impossible.where(
            0 if flag(op, zero_infinity, "zero_infinity") else math.inf, -total
        )
        if reduction == "mean":
            each = (each / lengths.squeeze(1).maximum(1)).mean()
        found: Self = (each.sum() if reduction == "sum" or self.ndim == 2 else each).cast(dtype)
        return found


def _padded_labels(targets: Any, lengths: Any, steps: int) -> tuple[Any, Any]:
    """A row for each sequence, no longer than a path, and which lengths exceed the targets."""
    if targets.ndim == 2:
        return targets, lengths > targets.shape[1]
    ends = lengths.cumsum(0).cast(INT32)
    index = ends - lengths + places(targets, min(len(targets), steps))
    labels = build.gather(targets._value, index.reshape(index.numel())._value, 0)
    return beside(targets, labels).reshape(index.shape), ends > len(targets)
