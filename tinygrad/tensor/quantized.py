"""Tensors of packed codes, for `nn.quantized`. `uop/packed.py` has their layout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tinygrad.tensor import arguments
from tinygrad.tensor.base import T
from tinygrad.uop import packed
from tinygrad.uop.packed import BLOCK, PANEL, WORD_BITS, Coding

__all__ = ["BLOCK", "PANEL", "Coding", "packed_product", "unpacked", "words_of"]


def words_of(codes: Any, bits: int) -> Any:
    """From (..., BLOCK, rows) to (..., word, rows)."""
    words = [0] * bits
    for number, code in enumerate(codes.unbind(-2)):
        word, shift = divmod(number * bits, WORD_BITS)
        words[word] |= code.cast("uint32") << shift
        if shift + bits > WORD_BITS:
            words[word + 1] |= code.cast("uint32") >> WORD_BITS - shift
    return type(codes).stack(*words, dim=-2)


def unpacked(weight: Sequence[T], coding: Coding) -> T:
    """Of the words, the scales and any minimums."""
    return weight[0]._of(packed.unpacked(*(x._value for x in weight), coding=coding))


def packed_product(x: T, weight: Sequence[T], coding: Coding) -> T:
    nodes = [own._value for own in (x, *weight)]
    arguments.same_device("linear", *nodes)
    shape = (*x.shape[:-1], weight[0].shape[0] * PANEL)
    return x._of(packed.packed_product(*nodes, shape=shape, coding=coding))
