"""Loop nests: cutting axes into blocks, and walking a block by points or by vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tinygrad.codegen.builder import Value, Values
from tinygrad.codegen.emitter import Count, Emitter
from tinygrad.codegen.ir import Code
from tinygrad.codegen.typical import typical_length
from tinygrad.errors import CompilerError
from tinygrad.schedule.spec import extent
from tinygrad.uop.extent import always, is_fixed
from tinygrad.uop.index import ZERO, Index, Var, unravel

Position = dict[Var, Index]
Piece = tuple[Index, Count]  # a vector's offset in its span, and how many of its lanes are used


def ceil_div(a: int, b: int) -> int:
    """A block that spans an axis is empty when that is, as the first part of a split sum may be."""
    if not always(1, b):
        b += 1 // (b + 1)  # so 0 becomes 1
    return (a + b - 1) // b


@dataclass(frozen=True)
class Span:
    """`size` points of an axis from `start`. The last span of an axis may be cut short."""

    axis: Var
    start: Index
    size: int

    @staticmethod
    def whole(axis: Var) -> Span:
        return Span(axis, ZERO, axis.extent)

    @property
    def is_ragged(self) -> bool:
        return self.axis.extent % self.size != 0

    def length(self, em: Emitter) -> Value:
        if not self.is_ragged:
            return em.builder.index(self.size)
        return (self.axis.extent - em.index(self.start)).min(self.size)

    def is_last(self, em: Emitter) -> Value:
        return em.index(self.start) >= self.axis.extent - self.size


@dataclass(frozen=True)
class Blocks:
    """Axes cut into numbered blocks, each of `sizes[i]` points along axis i."""

    axes: Sequence[Var]
    sizes: Sequence[int]

    @property
    def counts(self) -> list[int]:
        return [
            ceil_div(axis.extent, size) for axis, size in zip(self.axes, self.sizes, strict=True)
        ]

    @property
    def count(self) -> int:
        return extent(map(Var, self.counts))

    def spans(self, number: Index) -> list[Span]:
        places = unravel(number, self.counts)
        return [Span(a, p * n, n) for a, p, n in zip(self.axes, places, self.sizes, strict=True)]


def block_sizes(axes: Sequence[Var], points: int, multiple: int = 1) -> tuple[int, ...]:
    """Even blocks of about `points` points, in which the last axes stay whole.

    If the very last axis is cut, its blocks are a multiple of `multiple` long.
    """
    sizes: list[int] = []
    for axis in reversed(axes):
        size = ceil_div(axis.extent, ceil_div(axis.extent, max(points, 1)))
        sizes.append(min(axis.extent, ceil_div(size, multiple) * multiple))
        points, multiple = points // axis.extent, 1
    return tuple(reversed(sizes))


def fitted_block(
    axes: Sequence[Var], block: Sequence[int], steps: Sequence[int]
) -> tuple[int, ...]:
    """A block that was planned for typical sizes, made to suit any.

    An axis that was whole stays so, but for the first, which has to keep the threads busy. Along
    any other the block is a multiple of the step.
    """
    return tuple(
        size
        if is_fixed(axis.extent)
        else axis.extent
        if place and size >= typical_length(axis)
        else round_up(size, step)
        for place, (axis, size, step) in enumerate(zip(axes, block, steps, strict=True))
    )


def round_up(size: int, step: int) -> int:
    return ceil_div(size, step) * step


def even_parts(count: int) -> list[int]:
    """The sizes that cut `count` into near-equal parts, largest first and not too many."""
    parts = [
        *range(1, 9),
        10,
        12,
        16,
        *(m << shift for shift in range(3, count.bit_length()) for m in (3, 4)),
    ]
    return sorted({1, *(ceil_div(count, n) for n in parts)}, reverse=True)


def point_of(number: Index, axes: Sequence[Var]) -> Position:
    """The point of `axes` that has this number, counting in row-major order."""
    return dict(zip(axes, unravel(number, [axis.extent for axis in axes]), strict=True))


def clamped(em: Emitter, number: Index, count: int) -> Index:
    """What lies past the end reads what the last one does, so that reads need no branch."""
    return (
        number
        if always(number.high + 1, count)
        else em.bind(em.index(number).min(count - 1), count)
    )


def for_items(em: Emitter, count: int, body: Callable[[Index], object]) -> int:
    """The outermost loop, over this call's share of the work items. Gives their `count`."""
    b = em.builder
    begin, end = (b.pure(code, b.index_dtype, 1) for code in (Code.BEGIN, Code.END))
    repeat(em, end, count, body, begin)
    return count


def repeat(
    em: Emitter,
    stop: Value | int,
    most: int,
    body: Callable[[Index], object],
    start: Value | int = 0,
) -> None:
    """A loop that carries nothing. `most` bounds `stop`."""

    def step(counter: Value, _: Values) -> None:
        body(em.bind(counter, most))

    _loop(em, start, stop, most, step)


def _loop(
    em: Emitter,
    start: Value | int,
    stop: Value | int,
    most: int,
    step: Callable[[Value, Values], Values | None],
    carried: Values = (),
) -> Values:
    """With one step at most, nothing depends on the counter. The builder would move the loads out
    of such a loop, to run even when it does not, and so it is a branch."""
    b = em.builder
    if most != 1:
        return b.loop(start, stop, step, carried)
    first = b.index(start)
    return b.branch(first < stop, lambda: step(first, carried), lambda: carried)


def nest(
    em: Emitter,
    spans: Sequence[Span],
    body: Callable[[Position, Values], Values | None],
    carried: Values = (),
    position: Position | None = None,
    unroll_up_to: int = 1,
) -> Values:
    """One loop per span, the first outermost. `body` gets `position` and those of the spans."""
    known = position or {}
    if not spans:
        return body(known, carried) or ()
    span = spans[0]
    if len(spans) == 1 and is_fixed(span.size) and span.size <= unroll_up_to and not span.is_ragged:
        for i in range(span.size):
            carried = body(known | {span.axis: span.start + i}, carried) or ()
        return carried

    def step(counter: Value, values: Values) -> Values:
        here = span.start + em.bind(counter, span.size)
        return nest(em, spans[1:], body, values, known | {span.axis: here}, unroll_up_to)

    return em.builder.loop(0, span.length(em), step, carried)


def for_vectors(
    em: Emitter,
    span: Span,
    lanes: int,
    unroll: int,
    body: Callable[[list[Piece], Values], Values | None],
    carried: Values = (),
) -> Values:
    """Walk a span `unroll` vectors at a time. The rest of the axis gets a call of its own.

    A span is its whole axis, or a multiple of `lanes * unroll` long. A rest whose length comes at
    launch is taken a vector at a time, under a mask.
    """
    b, stride = em.builder, lanes * unroll
    if span.size % stride != 0 and span.size != span.axis.extent:
        raise CompilerError(
            f"a block of {span.size} points is no whole number of steps of {stride}"
        )

    def step(counter: Value, values: Values) -> Values | None:
        offset = em.bind(counter, span.size // stride) * stride
        return body([(offset + lanes * i, lanes) for i in range(unroll)], values)

    steps = span.length(em) / stride if span.is_ragged else span.size // stride
    results = _loop(em, 0, steps, span.size // stride, step, carried)
    if (left := span.axis.extent % stride) == 0:
        return results
    if not is_fixed(left):
        length, most = span.length(em), ceil_div(span.size, lanes)

        def last_step(vector: Value, values: Values) -> Values | None:
            count = lanes if span.axis.extent % lanes == 0 else (length - vector * lanes).min(lanes)
            return body([(em.bind(vector, most) * lanes, count)], values)

        stop = (length + (lanes - 1)) / lanes
        return _loop(
            em, b.index(steps) * unroll, stop, 1 if unroll == 1 else most, last_step, results
        )
    done = (span.axis.extent - 1) % span.size + 1 - left
    pieces: list[Piece] = [
        (Index(const=done + i), min(lanes, left - i)) for i in range(0, left, lanes)
    ]
    return b.branch(span.is_last(em), lambda: body(pieces, results), lambda: results)
