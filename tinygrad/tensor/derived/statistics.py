"""Order statistics, counts, and sums that skip NaN."""

from __future__ import annotations

import math
from typing import Any, Self

from tinygrad.dtype import DTypeLike, index_dtype, largest_finite
from tinygrad.errors import DTypeError
from tinygrad.lazy.cell import tracing
from tinygrad.lazy.refusals import refuse_where
from tinygrad.tensor.arguments import Axes, either_spelling, integer, many_axes, one_axis
from tinygrad.tensor.base import NUMBERS, Operand
from tinygrad.tensor.convert import choice, flag, real
from tinygrad.tensor.derived.basic import Basic, beside, in_common_float, operand, require
from tinygrad.uop import build
from tinygrad.uop.ops import Op

_INTERPOLATIONS = ("linear", "lower", "higher", "nearest", "midpoint")


def _rows(op: str, x: Any, dim: int | None, keepdim: bool) -> tuple[Any, list[int]]:
    """With the elements to reduce along the last axis, and the shape of the result."""
    axes = many_axes(op, None if dim is None else one_axis(op, dim, x.shape), x.shape)
    rows = x.reshape(x.numel()) if dim is None or not x.ndim else x.movedim(axes[0], -1)
    require(op, rows.shape[-1], "at least one element", x)
    is_kept = flag(op, keepdim, "keepdim")
    return rows, [1 if a in axes else n for a, n in enumerate(x.shape) if is_kept or a not in axes]


def _counts(x: Any, bins: Any, size: int, weights: Any) -> Any:
    """A bin that is out of range counts nowhere."""
    values = build.expand(weights._value, bins.shape)
    zeros = build.expand(values.like(0), (size,))
    return beside(x, build.scatter(zeros, bins._value, values, 0, Op.ADD))


class Statistics(Basic):
    @either_spelling
    def median(self, dim: int | None = None, keepdim: bool = False) -> Self:
        """The middle value, or the lower of two, along `dim` or of all. NaN if there is one.

        >>> Tensor([4, 1, 3, 2]).median().item()
        2
        """
        rows, shape = _rows("median", self, dim, keepdim)
        order, size = rows.argsort(-1), rows.shape[-1]
        picks = (order.narrow(-1, place, 1) for place in ((size - 1) // 2, size - 1))
        middle, last = (rows.gather(-1, index) for index in picks)
        found: Self = last.isnan().where(last, middle).reshape(shape)
        return found

    @either_spelling
    def quantile(
        self,
        q: Operand,
        dim: int | None = None,
        keepdim: bool = False,
        *,
        interpolation: str = "linear",
    ) -> Self:
        """The value that a share `q` lies below. A vector of shares gives a new first axis.

        Between two elements it takes one of: linear, lower, higher, nearest and midpoint.

        >>> Tensor([1.0, 2.0, 3.0, 5.0]).quantile(Tensor([0.5, 1.0])).tolist()
        [2.5, 5.0]
        """
        op, how = "quantile", choice("quantile", interpolation, "interpolation", _INTERPOLATIONS)
        dtype, (x,) = in_common_float(op, self)
        rows, shape = _rows(op, x, dim, keepdim)
        shares = operand(x, op, q, x.dtype).cast(x.dtype)
        require(op, shares.ndim <= 1, "a number or a vector for q", shares)
        if isinstance(q, NUMBERS):
            real(op, q, "q", least=0, most=1)
        else:
            is_bad = ~((shares >= 0) & (shares <= 1))
            refuse_where(is_bad._value, ValueError, f"{op}: q must be from 0 to 1")
        ordered, last = rows.sort(-1)[0], rows.shape[-1] - 1
        ranks = shares.reshape(shares.numel()) * last

        def at(rank: Any) -> Any:
            index = rank.cast(index_dtype(last)).clip(0, last)
            return ordered.gather(-1, index.expand(*rows.shape[:-1], len(rank)))

        if how in ("linear", "midpoint"):
            part = ranks - ranks.floor() if how == "linear" else 0.5
            values = at(ranks.floor()).lerp(at(ranks.ceil()), part)
        else:
            values = at({"lower": ranks.floor, "higher": ranks.ceil, "nearest": ranks.round}[how]())
        values = ordered[..., -1:].isnan().where(math.nan, values)
        found: Self = values.movedim(-1, 0).reshape([*shares.shape, *shape]).cast(dtype)
        return found

    def bincount(self, weights: Operand | None = None, minlength: int = 0) -> Self:
        """How often each of 0, 1, 2, ... occurs in a vector, or the sum of its `weights`.

        Under `TinyJit` or `vmap` the result has just `minlength` counts, and a larger value raises.

        >>> Tensor([1, 3, 1]).bincount().tolist()
        [0, 2, 0, 1]
        """
        op = "bincount"
        if not self.dtype.is_int:
            raise DTypeError(f"{op}: expected integers, not {self.dtype}")
        size = integer(op, minlength, "minlength")
        require(op, self.ndim == 1 and size >= 0, "a vector, and a minlength from 0 up", self)
        each = operand(self, op, 1, index_dtype(self.numel()))
        dtype = each.dtype
        if weights is not None:
            dtype, (each,) = in_common_float(op, operand(self, op, weights))
            require(op, each.shape == self.shape, "a weight for each element", self, each)
        if self.numel() and not (size and tracing.is_on):
            size = max(size, int(self.max()._item(op)) + 1)
        self._check_labels(op, size)
        found: Self = _counts(self, self, size, each).cast(dtype)
        return found

    def histc(self, bins: int = 100, min: float = 0, max: float = 0) -> Self:
        """How many elements lie in each of `bins` equal parts of a range: by default their own.

        >>> Tensor([1.0, 2.0, 1.0, 9.0]).histc(3, 0, 3).tolist()
        [0.0, 2.0, 1.0]
        """
        op, bins = "histc", integer("histc", bins, "bins")
        dtype, (x,) = in_common_float(op, self.detach().reshape(self.numel()))
        ends = real(op, min, "min"), real(op, max, "max")
        if bins < 1 or not -math.inf < ends[0] <= ends[1] < math.inf:
            raise ValueError(
                f"{op}: expected bins from 1 up and a finite range, not {bins}, {ends}"
            )
        low, high = (operand(x, op, end, x.dtype) for end in ends)
        if ends[0] == ends[1] and x.numel():
            low, high = x.min(), x.max()
            refuse_where(
                (~(high - low).isfinite())._value, ValueError, f"{op}: the range is not finite"
            )
        low, high = (low == high).where(low - 1, low), (low == high).where(high + 1, high)
        place = ((x - low) * bins / (high - low)).cast(index_dtype(bins)).minimum(bins - 1)
        place = ((x >= low) & (x <= high)).where(place, bins)
        found: Self = _counts(x, place, bins, operand(x, op, 1, index_dtype(x.numel()))).cast(dtype)
        return found

    @either_spelling
    def count_nonzero(self, dim: Axes = None) -> Self:
        """How many elements are not zero.

        >>> Tensor([[0, 1], [2, 3]]).count_nonzero(0).tolist()
        [1, 2]
        """
        return self.ne(0).sum(many_axes("count_nonzero", dim, self.shape))

    def nan_to_num(
        self, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
    ) -> Self:
        """With numbers for NaN and the infinities: by default 0, and the largest finite ones.

        >>> Tensor([float("nan"), float("inf"), 1.0]).nan_to_num(posinf=9).tolist()
        [0.0, 9.0, 1.0]
        """
        if not self.dtype.is_float:
            return self.clone()
        found, most = self, largest_finite(self.dtype)
        cases = (
            (self.isnan(), nan, 0),
            (self.eq(math.inf), posinf, most),
            (self.eq(-math.inf), neginf, -most),
        )
        for is_case, given, default in cases:
            value = real("nan_to_num", default if given is None else given, "a replacement")
            found = is_case.where(value, found)
        return found

    @either_spelling
    def nansum(
        self, dim: Axes = None, keepdim: bool = False, dtype: DTypeLike | None = None
    ) -> Self:
        """The sum of the elements that are not NaN.

        >>> Tensor([1.0, float("nan"), 2.0]).nansum().item()
        3.0
        """
        x = self.isnan().where(0, self) if self.dtype.is_float else self
        return x.sum(many_axes("nansum", dim, self.shape), keepdim, dtype)

    @either_spelling
    def nanmean(self, dim: Axes = None, keepdim: bool = False) -> Self:
        """The mean of the elements that are not NaN.

        >>> Tensor([1.0, float("nan"), 2.0]).nanmean().item()
        1.5
        """
        (dtype, (x,)), axes = (
            in_common_float("nanmean", self),
            many_axes("nanmean", dim, self.shape),
        )
        found: Self = (x.nansum(axes, keepdim) / (~x.isnan()).sum(axes, keepdim)).cast(dtype)
        return found

    def cov(
        self,
        *,
        correction: float = 1,
        fweights: Operand | None = None,
        aweights: Operand | None = None,
    ) -> Self:
        """The covariances of the rows. `fweights` count repeats, and `aweights` give importance.

        >>> Tensor([[0.0, 1.0, 2.0], [2.0, 1.0, 0.0]]).cov().tolist()
        [[1.0, -1.0], [-1.0, 1.0]]
        """
        dtype, (x,) = in_common_float("cov", self)
        require("cov", x.ndim <= 2, "a vector or a matrix", x)
        x = x if x.ndim == 2 else x.reshape(1, x.numel())
        ones = beside(x, build.expand(x._node.like(1), x.shape[1:]))
        repeats, shares = (
            ones if own is None else operand(x, "cov", own).cast(x.dtype)
            for own in (fweights, aweights)
        )
        is_fit = repeats.shape == shares.shape == ones.shape
        require("cov", is_fit, "a weight for each column", x, repeats, shares)
        total = (weights := repeats * shares).sum()
        for _ in range(2):  # the second pass takes away the rounding error of the first mean
            x = x - (x * weights).sum(1, keepdim=True) / total
        freedom = total - real("cov", correction, "correction") * (weights * shares).sum() / total
        found: Self = ((x * weights) @ x.T / freedom.maximum(0)).squeeze().cast(dtype)
        return found

    @either_spelling
    def diff(
        self,
        n: int = 1,
        dim: int = -1,
        prepend: Operand | None = None,
        append: Operand | None = None,
    ) -> Self:
        """The differences between neighbours, taken `n` times.

        >>> Tensor([1, 3, 7]).diff().tolist()
        [2, 4]
        """
        require(
            "diff", self.ndim and integer("diff", n, "n") >= 0, "an axis, and n from 0 up", self
        )
        axis, parts = one_axis("diff", dim, self.shape), (prepend, self, append)
        first, *others = (operand(self, "diff", part) for part in parts if part is not None)
        x = first.cat(*others, dim=axis) if others and n else self.clone()
        for _ in range(n):
            before, after = (
                x[(slice(None),) * axis + (own,)] for own in (slice(-1), slice(1, None))
            )
            x = after != before if x.dtype.kind == "bool" else after - before
        return x
