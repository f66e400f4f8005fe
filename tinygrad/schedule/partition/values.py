"""A value as pieces on the devices of a mesh, and the collectives that change its layout.

    partial -> whole: all-reduce        partial -> split: reduce-scatter
    split   -> whole: all-gather        split   -> split: all-to-all
    whole   -> split: each device looks at its own part, and nothing is sent

A collective is only slices, copies and sums, so it fuses with the work on either side.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tinygrad.dtype import UNSIGNED
from tinygrad.mesh import Layout, Mesh, Split, even_bounds
from tinygrad.uop import build
from tinygrad.uop.node import Shape, UOp
from tinygrad.uop.ops import Op

# From this size, each device reduces one part for all, which sends 2 / N as much in two steps.
MIN_SCATTERED_BYTES = 1 << 16


class Collective(NamedTuple):
    name: str
    nbytes: int


@dataclass(eq=False)
class Sharded:
    mesh: Mesh
    shape: Shape
    pieces: Sequence[UOp]
    layout: Layout = None
    combiner: Op | None = None  # if set, the value is partial: all the pieces, combined by it
    made_by: Collective | None = None
    others: dict[tuple[Mesh, Layout], Sharded] = field(default_factory=dict)  # of the same value

    @property
    def nbytes(self) -> int:
        return sum(piece.nbytes for piece in (self.pieces if self.layout else self.pieces[:1]))

    def on(self, device: str) -> UOp:
        """All of the value, on any one device."""
        return self._part(device, 0, None)

    def laid_out(self, layout: Layout, mesh: Mesh | None = None) -> Sharded:
        mesh = mesh or self.mesh
        if (mesh, layout, None) == (self.mesh, self.layout, self.combiner):
            return self
        if (mesh, layout) not in self.others:
            self.others[mesh, layout] = self._moved(layout, mesh)
        return self.others[mesh, layout]

    def _moved(self, layout: Layout, mesh: Mesh) -> Sharded:
        if whole := self.others.get((mesh, None)):
            return whole.laid_out(layout)
        is_large = len(mesh.devices) > 2 and self.nbytes >= MIN_SCATTERED_BYTES
        if layout is not None:
            places = zip(mesh.devices, layout.ranges, strict=True)
            pieces = [self._part(device, layout.axis, span) for device, span in places]
        elif self.combiner and is_large:
            size = self.pieces[0].size
            flat = [build.reshape(piece, (size,)) for piece in self.pieces]
            parts = Sharded(self.mesh, (size,), flat, None, self.combiner)._moved(
                Split(0, even_bounds(size, len(mesh.devices))), mesh
            )
            pieces = [build.reshape(parts.on(device), self.shape) for device in mesh.devices]
        else:
            pieces = list(map(self.on, mesh.devices))
        return Sharded(mesh, self.shape, pieces, layout, made_by=self._collective(layout))

    def _collective(self, layout: Layout) -> Collective | None:
        if self.combiner:
            return Collective("reduce-scatter" if layout else "all-reduce", self.nbytes)
        if self.layout:
            return Collective("all-to-all" if layout else "all-gather", self.nbytes)
        return None

    def _part(self, device: str, axis: int, span: tuple[int, int] | None) -> UOp:
        if span and span[0] == span[1]:
            return nothing(build.replaced(self.shape, axis, 0), self.pieces[0], device)
        if self.combiner:  # in one order on all devices, so that they agree to the last bit
            terms = [_fetch(piece, device, axis, span) for piece in self.pieces]
            return functools.reduce(functools.partial(combine, self.combiner), terms)
        if self.layout is None:
            nearest = self.mesh.devices.index(device) if device in self.mesh.devices else 0
            return _fetch(self.pieces[nearest], device, axis, span)
        parts = []
        for piece, (start, stop) in zip(self.pieces, self.layout.ranges, strict=True):
            own = span
            if span and axis == self.layout.axis:
                low, high = (min(max(end, start), stop) - start for end in span)
                own = (low, high)
            parts.append(_fetch(piece, device, axis, own))
        parts = [part for part in parts if part.size]
        return parts[0] if len(parts) == 1 else build.concat(parts, self.layout.axis)


def replicated(x: UOp, mesh: Mesh) -> Sharded:
    """`x` is on one device, or on none."""
    return Sharded(mesh, x.shape, [_fetch(x, device, 0, None) for device in mesh.devices])


def _fetch(x: UOp, device: str, axis: int, span: tuple[int, int] | None) -> UOp:
    """Only what is wanted is sent."""
    while x.op is Op.COPY and x.device == device and span:
        x = x.src[0]
    if span:
        x = build.narrow(x, axis, span[0], span[1] - span[0])
    if x.size == 0:
        return nothing(x.shape, x, device)
    return x if x.device in (None, device) else build.copy(x, device)


def nothing(shape: Shape, like: UOp, device: str) -> UOp:
    """A piece with no elements, which depends on no other."""
    return UOp(Op.EXPAND, (like.like(0),), None, shape, like.dtype, device)


def combine(combiner: Op, a: UOp, b: UOp) -> UOp:
    """OR merges floats bit for bit, where all but one are +0. A sum would lose a -0."""
    if combiner is Op.OR and a.dtype.is_float:
        bits = UNSIGNED[a.dtype.itemsize]
        return (a.bitcast(bits) | b.bitcast(bits)).bitcast(a.dtype)
    return a.apply(combiner, b)
