"""Plans: every tuning choice for a CPU kernel, as plain values. No plan changes what is computed.

Axes are named by their position in `kernel.axes`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias


@dataclass(frozen=True)
class LoopPlan:
    """For every kernel that has no plan of its own below."""

    order: tuple[int, ...]  # the outer axes, outermost first
    block: tuple[int, ...]  # the size of one work item along each of them
    across: int | None  # the axis that runs across the lanes: the last of `order`, or an inner one
    lanes: int
    unroll: int  # vectors per step, each with accumulators of its own
    jam: tuple[int, ...] = ()  # with lanes along a row: rows taken together, per axis of `order`
    prefetch: int = 0  # with lanes along a row: how many bytes ahead it asks for its stream
    bypasses: bool = False  # whether that stream is kept out of the larger caches
    is_turned: bool = False  # whether what runs along the last but one of `order` is transposed


Packing: TypeAlias = Literal["direct", "copy", "transpose"]


@dataclass(frozen=True)
class TilePlan:
    """C[m, n] += A[m, k] * B[k, n] on a register tile of `rows` by `vectors` vectors.

    Elements of A are broadcast and rows of B are loaded as vectors. Outer axes that are neither
    rows nor the column axis are a batch.
    """

    wide_factor: int  # which factor of the product is B
    row_axes: tuple[int, ...]
    column_axis: int
    lanes: int
    rows: int
    vectors: int
    tiles: int  # a work item is this many tiles down
    panels: int  # and this many across
    depth: tuple[int, ...]  # the size of a cache block along each inner axis
    pack_a: int  # how many tiles of A are packed at a time; 0 reads A in place
    pack_b: Packing
    is_turned: bool = False  # whether the sums are transposed for the epilogue: see epilogue.py
    prefetch: bool = False  # whether the tiles ask for the next block of B as they multiply


@dataclass(frozen=True)
class WinogradPlan:
    """A register tile has `rows` patches of 2x2 outputs, by `vectors` vectors of features."""

    column_axis: int
    lanes: int
    rows: int
    vectors: int
    tiles: int  # in a work item
    depth: int  # channels in a cache block: all of them, or a multiple of `lanes`


@dataclass(frozen=True)
class DepthwisePlan:
    """A work item is one vector of channels, and a band of rows of the output."""

    lanes: int
    band: int  # all the rows, or so many that their outputs are a multiple of `lanes`
    tile: int  # outputs in registers


@dataclass(frozen=True)
class AttentionPlan:
    """A work item is `vectors` vectors of queries. A register tile has `rows` keys or columns."""

    across: int | None  # the axis of the queries, unless each has keys of its own
    lanes: int
    vectors: int
    rows: int
    keys: int  # in one block of the online softmax


@dataclass(frozen=True)
class StripPlan:
    """A kernel that crosses a block of its last outer axis at each inner step."""

    order: tuple[int, ...]  # as in a LoopPlan
    block: tuple[int, ...]
    lanes: int
    band: int = 1  # the steps that a reduction takes in one crossing


@dataclass(frozen=True)
class SortPlan:
    """A work item orders all of each row, only what may be among the top, or one of two halves."""

    block: tuple[int, ...]  # the size of one work item along each outer axis
    lanes: int
    choice: Literal["all", "top", "halves"]
    sample: int  # how many keys the bound of a choice is found from; a multiple of `lanes`
    most_ranked: int  # up to this many keys are compared in pairs, and more are sorted by digits
    digit_bits: int


@dataclass(frozen=True)
class DecodingPlan:
    """Attention for a few queries. A work item is all those that share their keys."""

    across: int | None
    lanes: int
    vectors: int  # of a key or a value, at a time
    keys: int  # in one block of the online softmax: a multiple of `lanes`


Plan: TypeAlias = (
    LoopPlan
    | TilePlan
    | WinogradPlan
    | DepthwisePlan
    | AttentionPlan
    | DecodingPlan
    | StripPlan
    | SortPlan
)
