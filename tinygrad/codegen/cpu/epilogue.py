"""Finish sums that were made with channels across the lanes, for a result that has them apart.

    sums[place][channel]   ->   transpose   ->   result[channel][place] = f(sums)

The places may span several axes, as those of an image do, if together they are one run of memory.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tinygrad.codegen.builder import Value, Values
from tinygrad.codegen.cpu.lanes import transpose
from tinygrad.codegen.emitter import Emitter, Site
from tinygrad.codegen.loops import Piece, Position, Span, ceil_div, for_vectors, repeat
from tinygrad.dtype import widened
from tinygrad.schedule.spec import Access, Expr, Kernel, Kind, walk
from tinygrad.uop.index import ZERO, Index, Var, row_major


def _after_sum(kernel: Kernel) -> list[Expr]:
    """What is computed for the stores after the kernel's one reduction."""
    return walk((s.value for s in kernel.stores), lambda expr: expr not in kernel.reductions)


def epilogue_indices(kernel: Kernel) -> list[Index]:
    return [s.index for s in kernel.stores] + [e.index for e in _after_sum(kernel) if e.has_index]


def epilogue_accesses(kernel: Kernel) -> list[Access]:
    loads = [(e.arg, e.index) for e in _after_sum(kernel) if e.kind is Kind.LOAD]
    return kernel.accesses[: len(kernel.stores)] + loads


def is_one_run(kernel: Kernel, axes: Sequence[Var]) -> bool:
    """Whether the epilogue can take the axes as a single one, along which it writes in order."""
    steps = row_major([axis.extent for axis in axes])

    def is_flat(index: Index) -> bool:
        unit = index.stride(axes[-1])
        return unit is not None and [index.stride(x) for x in axes] == [unit * n for n in steps]

    is_dense = all(store.index.stride(axes[-1]) == 1 for store in kernel.stores)
    return is_dense and all(
        index.is_affine and is_flat(index) for index in epilogue_indices(kernel)
    )


def transposed_epilogue(
    em: Emitter,
    sums: Callable[[Index, Index], Value],
    position: Position,
    axes: Sequence[Var],
    places: Span,
    channels: Span,
    lanes: int,
) -> None:
    """`places` counts along all of `axes`. `sums` may be asked for a few beyond the last."""
    b, (total,) = em.builder, em.kernel.reductions
    length = ceil_div(places.size, lanes) * lanes
    transposed = b.scratch(widened(total.dtype), lanes * length)

    def group(number: Index) -> None:
        first = number * lanes

        def square(i: Index) -> None:
            vectors = transpose([sums(i * lanes + place, first) for place in range(lanes)])
            for channel, vector in enumerate(vectors):
                b.store(transposed, em.index(i * lanes + channel * length), vector)

        def line(channel: Index) -> None:
            here = (
                position
                | dict.fromkeys(axes, ZERO)
                | {channels.axis: channels.start + first + channel}
            )

            def vector(pieces: list[Piece], _: Values) -> None:
                ((offset, count),) = pieces
                known = {total: b.load(transposed, em.index(channel * length + offset), lanes)}
                site = Site(
                    em, here | {axes[-1]: places.start + offset}, axes[-1], lanes, count, known
                )
                site.store(em.kernel.stores)

            for_vectors(em, places, lanes, 1, vector)

        repeat(em, (places.length(em) + (lanes - 1)) / lanes, length // lanes, square)
        repeat(em, (channels.length(em) - em.index(first)).min(lanes), lanes, line)

    repeat(em, (channels.length(em) + (lanes - 1)) / lanes, ceil_div(channels.size, lanes), group)
