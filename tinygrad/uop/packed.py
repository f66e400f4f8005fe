"""A product with a matrix of packed codes, as quantised weights are kept.

    weight[row, 32 * block + j] = scale * (code - zero) - minimum

`words` is (panel, block, word, PANEL): the rows of a panel lie side by side, so that a vector of
words needs no shuffle. The BLOCK codes of a block are one stream of bits, lowest first. `scales`
and `minimums` are (panel, block, group, PANEL), for one or two groups of codes in a block.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from tinygrad.dtype import FLOAT32, INT32, UINT32
from tinygrad.uop import build
from tinygrad.uop.composite import Composite
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import Op

PANEL = BLOCK = WORD_BITS = 32


class Coding(NamedTuple):
    """With a `table`, a code of 4 bits first stands for one of its 16 bytes."""

    bits: int
    zero: int = 0
    table: tuple[int, ...] = ()


def _codes(words: UOp, coding: Coding) -> UOp:
    """(panel, block, BLOCK, PANEL)"""
    shape = build.replaced(words.shape, 2, BLOCK)
    first = build.positions(shape, 2, UINT32) * coding.bits
    shift = first.apply(Op.AND, WORD_BITS - 1)

    def word(number: UOp) -> UOp:
        return build.gather(words, build.expand(number.cast(INT32), shape), 2)

    codes = word(first.apply(Op.SHR, 5)).apply(Op.SHR, shift)
    if WORD_BITS % coding.bits:  # a code may go on in the next word
        rest = (
            word(first.apply(Op.SHR, 5) + 1).apply(Op.SHL, 1).apply(Op.SHL, WORD_BITS - 1 - shift)
        )
        codes = codes.apply(Op.OR, rest)
    codes = codes.apply(Op.AND, 2**coding.bits - 1)
    if not coding.table:
        return codes
    quarters = [int.from_bytes(coding.table[i : i + 4], "little") for i in range(0, 16, 4)]
    low, high = (
        (codes < k + 4).where(codes.like(quarters[k // 4]), quarters[k // 4 + 1]) for k in (0, 8)
    )
    place = codes.apply(Op.AND, 3) * 8
    return (codes < 8).where(low, high).apply(Op.SHR, place).apply(Op.AND, 255)


def unpacked(words: UOp, scales: UOp, *minimums: UOp, coding: Coding) -> UOp:
    """(panel, column, PANEL)"""

    def spread(x: UOp) -> UOp:
        return build.each_repeated(x, 2, BLOCK // x.shape[2])

    values = (_codes(words, coding).cast(FLOAT32) - coding.zero) * spread(scales)
    values = values - spread(minimums[0]) if minimums else values
    return build.reshape(values, (words.shape[0], words.shape[1] * BLOCK, words.shape[3]))


@Composite
def packed_product(x: UOp, *weight: UOp, coding: Coding) -> UOp:
    """x @ weight.T in float32, with a column for each row of each panel."""
    matrix = unpacked(*weight, coding=coding)
    rows = build.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))
    product = build.contract(rows, matrix, (0, 3), (1, 3, 2), (0, 1, 2))
    return build.reshape(product, (*x.shape[:-1], matrix.shape[0] * PANEL))
