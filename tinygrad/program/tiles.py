"""The meaning of a tile program on device NUMPY: one block at a time, and one op at a time."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tinygrad.dtype import storage, widened
from tinygrad.tiling.ir import Define, Leaf, Loop, Place, Program, Statement, Write
from tinygrad.uop.node import UOp

Array: TypeAlias = np.ndarray[Any, Any]

BLOCK = 29  # unlike any plan's, so that a kernel that depends on its blocks' size shows it


def run_tiles(
    program: Program, src: Sequence[Array], compute: Callable[..., Array]
) -> dict[int, Array]:
    """Gives each output. `compute` gives a node's value from those of its sources."""
    arrays, lengths = list(src[: len(program.ranks)]), list(map(len, src[len(program.ranks) :]))
    for number in program.outputs:
        arrays[number] = np.array(arrays[number])
    blocks = [range(length) for length in lengths]
    values: dict[int, Array] = {}
    variables: dict[int, Array] = {}

    def index(place: Place) -> Any:
        axes = ((None if dim is None else blocks[dim], n) for dim, n in place.axes)
        return (*(n if own is None else slice(own.start + n, own.stop + n) for own, n in axes), ...)

    def node(x: Define, *sources: UOp) -> UOp:
        shape = tuple(1 if dim is None else len(blocks[dim]) for dim in x.dims)
        op: Any = x.op
        return UOp(op, sources, x.arg, shape, x.dtype)

    def value(x: Define) -> Any:
        match x.op:
            case Leaf.READ if x.arg.is_variable:
                return variables[x.arg.array]
            case Leaf.READ:
                return arrays[x.arg.array][index(x.arg)].copy()
            case Leaf.INDEX:
                return blocks[x.dims[0] or 0]
            case Leaf.BEGIN | Leaf.SIZE:
                return blocks[x.arg].start if x.op is Leaf.BEGIN else len(blocks[x.arg])
        own = node(x, *(node(program.values[n]) for n in x.src))
        return compute(own, *map(values.__getitem__, x.src))

    def run(body: Sequence[Statement]) -> None:
        for x in body:
            if isinstance(x, Define):
                values[x.number] = np.asarray(value(x), storage(widened(x.dtype)))
            elif isinstance(x, Write) and x.place.is_variable:
                variables[x.place.array] = values[x.value]
            elif isinstance(x, Write):
                arrays[x.place.array][index(x.place)] = values[x.value]
            else:
                for own in itertools.product(*(steps(x, dim) for dim in x.dims)):
                    for dim, block in zip(x.dims, own, strict=True):
                        blocks[dim] = block
                    run(x.body)

    def steps(loop: Loop, dim: int) -> list[range]:
        whole = range(lengths[dim])
        whole = (
            whole[slice(*(max(0, int(values[n])) for n in loop.bounds))] if loop.bounds else whole
        )
        return [whole[i : i + BLOCK] for i in range(0, len(whole), BLOCK)]

    run(program.body)
    return {number: arrays[number] for number in program.outputs}
