"""Fold views into index maps, so that no view costs a kernel.

load(x).reshape(4, 6).permute(1, 0)[i, j]   ->   x[6 * j + i]
"""

from __future__ import annotations

from collections.abc import Sequence

from tinygrad.uop import build
from tinygrad.uop.extent import present
from tinygrad.uop.index import ZERO, Index, dot, row_major, unravel
from tinygrad.uop.node import Shape, UOp
from tinygrad.uop.ops import Op

Point = tuple[Index, ...]
Bound = tuple[Index, int]  # the condition 0 <= index < size
Region = Sequence[tuple[Index, int]]  # (start, step) per axis


def source_point(view: UOp, point: Point, region: Region) -> tuple[Point, list[Bound]]:
    """Where a view's element lies in its source, and the conditions under which it does."""
    shape = view.src[0].shape
    match view.op:
        case Op.RESHAPE:
            return _reshape(point, view.shape, shape), []
        case Op.EXPAND | Op.REREAD:
            return broadcast_point(point, shape), []
        case Op.PERMUTE:
            return tuple(point[axis] for axis in build.inverse(view.arg)), []
        case Op.FLIP:
            flipped = (i * -1 + (shape[a] - 1) if a in view.arg else i for a, i in enumerate(point))
            return tuple(flipped), []
        case Op.SLICE:
            return slice_point(point, region), []
        case Op.PAD:
            return _pad(point, region, shape)
        case Op.WINDOW:
            return _window(point, view.arg), []
    return _taps(point, view.arg, shape)


def broadcast_point(point: Point, shape: Shape) -> Point:
    own = point[len(point) - len(shape) :]
    return tuple(ZERO if size == 1 else index for index, size in zip(own, shape, strict=True))


def slice_point(point: Point, region: Region) -> Point:
    return tuple(start + i * step for i, (start, step) in zip(point, region, strict=True))


def _reshape(point: Point, shape: Shape, source: Shape) -> Point:
    """Runs of axes with equal products map on their own, so untouched axes need no division."""
    result: list[Index] = []
    own = [(index, size) for index, size in zip(point, shape, strict=True) if size != 1]
    taken = 0
    while len(result) < len(source):
        first, sizes = taken, [source[len(result)]]
        have, want = 1, sizes[0]
        while have != want:
            has_more = len(result) + len(sizes) < len(source)
            if taken < len(own) and (present(have) <= present(want) or not has_more):
                have, taken = have * own[taken][1], taken + 1
            elif has_more:
                sizes.append(source[len(result) + len(sizes)])
                want *= sizes[-1]
            else:  # extents that are equal, though their expressions do not show it
                break
        run = own[first:taken]
        flat = dot([index for index, _ in run], row_major([size for _, size in run]))
        result += unravel(flat, sizes)
    return tuple(result)


def _pad(point: Point, region: Region, shape: Shape) -> tuple[Point, list[Bound]]:
    source, bounds = [], []
    for index, (start, step), size in zip(point, region, shape, strict=True):
        offset = index - start
        source.append(offset // step)
        bounds += [(offset, size * step), (offset % step, 1)]
    return tuple(source), bounds


def _window(point: Point, steps: build.Steps) -> Point:
    count = len(steps)
    moved = zip(point[-2 * count : -count], point[-count:], steps, strict=True)
    return (
        *point[: -2 * count],
        *(o * stride + k * dilation for o, k, (stride, dilation, _) in moved),
    )


def _taps(point: Point, steps: build.Steps, shape: Shape) -> tuple[Point, list[Bound]]:
    count = len(steps)
    places, taps, bounds = [], [], []
    for index, turn, (stride, dilation, before) in zip(
        point[-2 * count : -count], point[-count:], steps, strict=True
    ):
        padded = index + before
        if dilation == 1:  # only every stride-th tap can reach this element
            places.append(padded // stride - turn)
            taps.append(padded % stride + turn * stride)
        else:
            places.append((padded - turn * dilation) // stride)
            taps.append(turn)
            bounds.append(((padded - turn * dilation) % stride, 1))
    bounds += zip(places + taps, shape[-2 * count :], strict=True)
    return (*point[: -2 * count], *places, *taps), bounds
