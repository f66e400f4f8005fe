"""One step from a tensor to a view of it: how to read through it, and how to write back."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Protocol

from tinygrad.dtype import BOOL, index_dtype
from tinygrad.mesh import Mesh
from tinygrad.uop import build
from tinygrad.uop.node import Shape, UOp, scalar
from tinygrad.uop.symbol import is_symbolic


class Step(Protocol):
    def read(self, base: UOp) -> UOp: ...

    def write(self, base: UOp, value: UOp) -> UOp:
        """`base` as it is once the view holds `value`."""


@dataclass(frozen=True)
class Reshape:
    shape: Shape

    def read(self, base: UOp) -> UOp:
        return build.reshape(base, self.shape)

    def write(self, base: UOp, value: UOp) -> UOp:
        return build.reshape(value, base.shape)


@dataclass(frozen=True)
class Expand:
    shape: Shape

    def read(self, base: UOp) -> UOp:
        return build.expand(base, self.shape)

    def write(self, base: UOp, value: UOp) -> UOp:
        if value.size > base.size:
            raise RuntimeError(
                f"cannot write through a view that expands {base.shape} to {self.shape}, "
                "since its elements repeat. Call clone() first"
            )
        return build.reshape(value, base.shape) if value.size else base


@dataclass(frozen=True)
class Permute:
    order: tuple[int, ...]

    def read(self, base: UOp) -> UOp:
        return build.permute(base, self.order)

    def write(self, base: UOp, value: UOp) -> UOp:
        return build.permute(value, build.inverse(self.order))


@dataclass(frozen=True)
class Flip:
    axes: tuple[int, ...]

    def read(self, base: UOp) -> UOp:
        return build.flip(base, self.axes)

    def write(self, base: UOp, value: UOp) -> UOp:
        return build.flip(value, self.axes)


def is_plain(x: UOp, shape: Shape) -> bool:
    """Whether a needless slice or padding of `x` to `shape` would cost nothing."""
    return type(x.device) is not Mesh and not is_symbolic((*x.shape, *shape))


@dataclass(frozen=True)
class Slice:
    """Offsets that a user chose are passed at launch, so a moving slice compiles once."""

    region: tuple[tuple[int, int], ...]  # (start, step) per axis
    shape: Shape
    at_launch: bool
    # The axes that were given bounds. They are sliced even if whole, as at other sizes.
    bounded: tuple[int, ...] = field(default=(), compare=False)

    def _kept(self, base: UOp) -> tuple[int, ...]:
        return self.bounded if self.bounded and is_plain(base, self.shape) else ()

    def _region(self, base: UOp) -> build.Region:
        region: list[tuple[build.Start, int]] = []
        kept = self._kept(base)
        for (start, step), part, whole in zip(self.region, self.shape, base.shape, strict=True):
            is_prefix = start == 0 and is_symbolic([part])  # which then needs no room to spare
            is_cut = part != whole or len(region) in kept
            can_move = self.at_launch and part != 0 and is_cut and not is_prefix
            region.append((scalar(start, index_dtype(whole)) if can_move else start, step))
        return region

    def read(self, base: UOp) -> UOp:
        return build.take(base, self._region(base), self.shape, keep=bool(self._kept(base)))

    def write(self, base: UOp, value: UOp) -> UOp:
        return build.update(base, self._region(base), value)


@dataclass(frozen=True, eq=False)
class Pick:
    """What an index picks along an axis. Only shared memory, which must know that, has such views.

    A bool index is a mask, and only for writing: the view keeps its shape, and the rest is spared.
    """

    op: str
    index: UOp
    axis: int

    def read(self, base: UOp) -> UOp:
        return base if self.index.dtype is BOOL else build.gather(base, self.index, self.axis)

    def write(self, base: UOp, value: UOp) -> UOp:
        if self.index.dtype is BOOL:
            return self.index.where(value, base)
        return build.scatter(base, self.index, value, self.axis, None)


@dataclass(frozen=True)
class Detach:
    """The same elements, with no gradient. Views made under `no_grad` start with this step."""

    def read(self, base: UOp) -> UOp:
        return base.detach()

    def write(self, base: UOp, value: UOp) -> UOp:
        return value
