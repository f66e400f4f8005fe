"""The spec of a tile kernel: its program, and an expression for each operand's elements.

    out[a0, a1] = tile(in0[a2, a3], 2 * in1[a4])

Each operand has axes of its own, so views and cheap ops fuse into the kernel's reads. The kernel's
outer and inner axes are the program's dims.
"""

from __future__ import annotations

import itertools
import math

from tinygrad.schedule.spec import Expr, Kernel
from tinygrad.tiling.ir import Define, Loop, Program, place_of, walk
from tinygrad.uop.ops import ELEMENTWISE, Op


class TileParts:
    def __init__(self, kernel: Kernel) -> None:
        self.program: Program = kernel.stores[0].value.arg[0]
        self.operands = kernel.stores[0].value.src
        self.stores = {store.value.arg[1]: store for store in kernel.stores}
        self.lengths = [axis.extent for axis in kernel.outer + kernel.inner]
        given = iter(kernel.operand_axes)
        self.axes = [tuple(itertools.islice(given, rank)) for rank in self.program.ranks]
        self._loops = [x for x, _ in walk(self.program.body) if isinstance(x, Loop)]
        self.looped = {dim for loop in self._loops for dim in loop.dims}
        self.bounded = {dim for loop in self._loops if loop.bounds for dim in loop.dims}

    @property
    def stops(self) -> list[Expr]:
        """The operands that decide where a loop stops, and not where it starts."""
        ends = (map(self._read_by, loop.bounds) for loop in self._loops if loop.bounds)
        return [self.operands[number] for start, stop in ends for number in stop - start]

    def _read_by(self, value: int) -> set[int]:
        """The operands that it is computed from."""
        reached = {value}
        for x in reversed(self.program.values.values()):
            if x.number in reached:
                reached.update(x.src)
        places = (place_of(self.program.values[number]) for number in reached)
        return {place.array for place in places if place and not place.is_variable}

    @property
    def flops(self) -> int:
        """As if every loop ran over its whole length."""
        total, values = 0, self.program.values
        for x in values.values():
            weight = 2 if x.op is Op.CONTRACT else x.op in ELEMENTWISE or x.op is Op.REDUCE
            total += weight and weight * math.prod(map(self.lengths.__getitem__, self._dims(x)))
        return total

    def _dims(self, x: Define) -> list[int]:
        own = self.program.values[x.src[0]].dims
        if x.op is Op.CONTRACT:
            own = (*x.dims, *(d for n, d in zip(x.arg[0], own, strict=True) if n not in x.arg[2]))
        return [dim for dim in (x.dims if x.op in ELEMENTWISE else own) if dim is not None]
