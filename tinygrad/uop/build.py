"""Constructors for the nodes that are not elementwise. Each works out the shape of its result.

Arguments are trusted: `Tensor` checks what users pass, and `verify` checks what we pass.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from tinygrad.dtype import INT64, DType, Number, index_dtype, to_bits
from tinygrad.uop.extent import Extent, typical
from tinygrad.uop.node import Shape, UOp, const, scalar
from tinygrad.uop.ops import Op
from tinygrad.uop.symbol import Symbol, bounds, is_symbolic

Start: TypeAlias = int | UOp  # a node makes the offset a launch argument
Region: TypeAlias = Sequence[tuple[Start, int]]  # (start, step) per axis
Steps: TypeAlias = tuple[tuple[int, int, int], ...]  # (stride, dilation, before) per windowed axis
Labels: TypeAlias = tuple[int, ...]

MAX_COMPILED_OFFSETS = 8  # a few parts are a layer's structure, and fuse better with fixed offsets


def replaced(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def identity(combiner: Op, dtype: DType) -> Number:
    """The value that a combiner leaves every other value unchanged with."""
    return {Op.ADD: 0, Op.MUL: 1, Op.MIN: dtype.max}.get(combiner, dtype.min)


def iota(size: int, dtype: DType, device: str | None = None) -> UOp:
    return UOp(Op.IOTA, (), None, (size,), dtype, device)


def immediate(value: int, dtype: DType) -> UOp:
    return UOp(Op.IMMEDIATE, (), to_bits(value, dtype), (), dtype)


def starts_of(sizes: Sequence[int]) -> list[Start]:
    """Where each part of a concatenation starts. Many parts of one shape then share a kernel."""
    *starts, total = itertools.accumulate(sizes, initial=0)
    if len(sizes) <= MAX_COMPILED_OFFSETS or is_symbolic(sizes):
        return list(starts)
    return [immediate(start, index_dtype(total)) for start in starts]


def positions(shape: Shape, axis: int, dtype: DType | None = None) -> UOp:
    """Each element's position along `axis`, ready to broadcast to `shape`."""
    line = iota(shape[axis], dtype or index_dtype(shape[axis]))
    return reshape(line, replaced((1,) * len(shape), axis, shape[axis]))


def full_like(x: UOp, value: Number) -> UOp:
    return UOp(Op.EXPAND, (const(value, x.dtype),), None, x.shape, x.dtype, x.device)


def on_device(x: UOp, device: str | None) -> UOp:
    """Constants and positions belong to no device until they are put on one."""
    return UOp(Op.ALIAS, (x,), None, x.shape, x.dtype, device)


def copy(x: UOp, device: str | None) -> UOp:
    if x.device is None:
        return on_device(x, device)
    source = x.alias() if x.op is Op.SCALAR else x  # a launch argument has no buffer to copy
    return UOp(Op.COPY, (source,), None, x.shape, x.dtype, device)


def contiguous(x: UOp) -> UOp:
    return UOp(Op.CONTIGUOUS, (x,), None, x.shape, x.dtype)


def reshape(x: UOp, shape: Shape) -> UOp:
    return x if shape == x.shape else UOp(Op.RESHAPE, (x,), None, shape, x.dtype)


def expand(x: UOp, shape: Shape) -> UOp:
    return x if shape == x.shape else UOp(Op.EXPAND, (x,), None, shape, x.dtype)


def each_repeated(x: UOp, axis: int, count: int) -> UOp:
    """[a, b] -> [a, a, b, b] along `axis`."""
    before, after = x.shape[: axis + 1], x.shape[axis + 1 :]
    copies = expand(reshape(x, (*before, 1, *after)), (*before, count, *after))
    return reshape(copies, replaced(x.shape, axis, x.shape[axis] * count))


def permute(x: UOp, order: Sequence[int]) -> UOp:
    if all(axis == place for place, axis in enumerate(order)):
        return x
    return UOp(Op.PERMUTE, (x,), tuple(order), tuple(x.shape[axis] for axis in order), x.dtype)


def flip(x: UOp, axes: Iterable[int]) -> UOp:
    chosen = tuple(sorted(axis for axis in axes if x.shape[axis] not in (0, 1)))
    return UOp(Op.FLIP, (x,), chosen, x.shape, x.dtype) if chosen else x


def _offset(start: Any) -> Any:
    is_variable = isinstance(start, Symbol) and start.is_padded
    return scalar(start, index_dtype(start.high)) if is_variable else start


def _split_region(region: Region) -> tuple[tuple[tuple[int | None, int], ...], list[UOp]]:
    region = [
        (_offset(start), step if isinstance(step, Extent) else int(step)) for start, step in region
    ]
    static = tuple((None if isinstance(start, UOp) else start, step) for start, step in region)
    return static, [start for start, _ in region if isinstance(start, UOp)]


def region_of(node: UOp) -> Region:
    """The region of a SLICE, PAD or UPDATE, with its offset operands back in their places."""
    offsets = iter(node.src[2 if node.op is Op.UPDATE else 1 :])
    static = node.arg[0] if node.op is Op.PAD else node.arg
    return [(next(offsets) if start is None else start, step) for start, step in static]


def take(x: UOp, region: Region, shape: Shape, keep: bool = False) -> UOp:
    """result[i] = x[start + i * step]

    With `keep` there is a node even if it has nothing to do, as there would be at other sizes.
    """
    if shape == x.shape and not keep:
        return x
    static, offsets = _split_region(region)
    return UOp(Op.SLICE, (x, *offsets), static, shape, x.dtype)


def narrow(x: UOp, axis: int, start: Start, size: int) -> UOp:
    region = [(start if a == axis else 0, 1) for a in range(len(x.shape))]
    return take(x, region, replaced(x.shape, axis, size))


def place(x: UOp, region: Region, shape: Shape, fill: Number = 0, keep: bool = False) -> UOp:
    """result[start + i * step] = x[i], and `fill` elsewhere."""
    if shape == x.shape and not keep:
        return x
    static, offsets = _split_region(region)
    return UOp(Op.PAD, (x, *offsets), (static, to_bits(fill, x.dtype)), shape, x.dtype)


def pad(x: UOp, amounts: Sequence[tuple[int, int]], fill: Number = 0, keep: bool = False) -> UOp:
    """Pad the trailing axes by (before, after) each. A negative amount crops."""
    amounts = [(0, 0)] * (len(x.shape) - len(amounts)) + list(amounts)
    sides = list(zip(x.shape, amounts, strict=True))
    kept = tuple(_positive(n - _positive(-lo) - _positive(-hi)) for n, (lo, hi) in sides)
    x = take(x, [(n - _positive(n - _positive(-lo)), 1) for n, (lo, _) in sides], kept)
    shape = tuple(n + lo + hi for n, (lo, hi) in sides)
    return place(x, [(_positive(lo), 1) for lo, _ in amounts], shape, fill, keep)


def _positive(amount: int) -> int:
    """max(amount, 0), by tests that a symbol's bounds can settle even where they touch 0."""
    if bounds(amount)[1] <= 0:
        return 0
    return amount if amount >= 0 else 0


def update(base: UOp, region: Region, part: UOp) -> UOp:
    """`base` with `part` written where `take(base, region, part.shape)` would read."""
    if part.shape == base.shape:
        return part
    static, offsets = _split_region(region)
    return UOp(Op.UPDATE, (base, part, *offsets), static, base.shape, base.dtype)


def window(x: UOp, counts: Shape, kernel: Shape, steps: Steps) -> UOp:
    """result[..., o, k] = x[..., o * stride + k * dilation - before], and 0 outside of `x`."""
    shape = (*x.shape[: len(x.shape) - len(kernel)], *counts, *kernel)
    return UOp(Op.WINDOW, (x,), steps, shape, x.dtype)


def window_sizes(shape: Shape, steps: Steps) -> tuple[Shape, Shape]:
    """The counts and the kernel in the shape of a window node."""
    return shape[-2 * len(steps) : -len(steps)], shape[-len(steps) :]


def fold(windows: UOp, steps: Steps, shape: Shape) -> UOp:
    return UOp(Op.FOLD, (windows,), steps, shape, windows.dtype)


def concat(parts: Sequence[UOp], axis: int) -> UOp:
    shape = replaced(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    return UOp(Op.CONCAT, tuple(parts), axis, shape, parts[0].dtype)


def gather(data: UOp, index: UOp, axis: int) -> UOp:
    """result[..., i, ...] = data[..., index[..., i, ...], ...], or 0 where that is out of range."""
    src = (data, _signed(index, data.shape[axis]))
    return UOp(Op.GATHER, src, axis, index.shape, data.dtype)


def scatter(base: UOp, index: UOp, values: UOp, axis: int, combiner: Op | None) -> UOp:
    """The inverse of `gather`. Values combine with the base, or replace it in index order."""
    src = (base, _signed(index, base.shape[axis]), values)
    return UOp(Op.SCATTER, src, (axis, combiner), base.shape, base.dtype)


def _signed(index: UOp, size: int) -> UOp:
    """In a type that holds `size`, which a negative index is added to."""
    least = index_dtype(bounds(size)[1])
    wide_enough = index.dtype.kind == "int" and index.dtype.itemsize >= least.itemsize
    return index if wide_enough else index.cast(INT64)


def reduce(x: UOp, combiner: Op, axes: Iterable[int]) -> UOp:
    chosen = tuple(sorted(axis for axis in axes if x.shape[axis] != 1))
    if not chosen:
        return x
    shape = tuple(1 if axis in chosen else size for axis, size in enumerate(x.shape))
    return UOp(Op.REDUCE, (x,), (combiner, chosen), shape, x.dtype)


def total(x: UOp, axes: Iterable[int]) -> UOp:
    return reduce(x, Op.ADD, axes)


def mean(x: UOp, axes: Sequence[int]) -> UOp:
    return total(x, axes) / math.prod(x.shape[axis] for axis in axes)


def scan(x: UOp, combiner: Op, axis: int) -> UOp:
    return UOp(Op.SCAN, (x,), (combiner, axis), x.shape, x.dtype)


def argsort(x: UOp, axis: int, descending: bool, count: int) -> UOp:
    """The positions of the first `count` elements in a stable sort, where NaN is largest."""
    shape = replaced(x.shape, axis, count)
    return UOp(Op.ARGSORT, (x,), (axis, descending), shape, index_dtype(x.shape[axis]))


def contract(a: UOp, b: UOp, a_labels: Labels, b_labels: Labels, labels: Labels) -> UOp:
    """The sum of products over the labels that the result lacks. No label occurs just once."""
    sizes = dict(zip(a_labels + b_labels, a.shape + b.shape, strict=True))
    shape = tuple(sizes[label] for label in labels)
    return UOp(Op.CONTRACT, (a, b), (a_labels, b_labels, labels), shape, a.dtype)


def product_sizes(node: UOp) -> tuple[int, int, int]:
    """The typical rows, columns and terms of a CONTRACT, seen as a batch of matrix products."""
    a_labels, b_labels, labels = node.arg
    sizes = dict(zip(a_labels + b_labels, node.src[0].shape + node.src[1].shape, strict=True))

    def size_without(absent: Labels) -> int:
        return math.prod(typical(size) for label, size in sizes.items() if label not in absent)

    return size_without(b_labels), size_without(a_labels), size_without(labels)


def matmul(a: UOp, b: UOp) -> UOp:
    """The matrix product over the last two axes of operands of equal rank; the rest broadcast."""
    rank = len(a.shape)
    m, n, k = rank - 2, rank - 1, rank
    a_batch = [i for i in range(m) if a.shape[i] != 1 or b.shape[i] == 1]
    b_batch = [i for i in range(m) if b.shape[i] != 1]
    a = reshape(a, (*(a.shape[i] for i in a_batch), *a.shape[m:]))
    b = reshape(b, (*(b.shape[i] for i in b_batch), *b.shape[m:]))
    return contract(a, b, (*a_batch, m, k), (*b_batch, k, n), tuple(range(rank)))
