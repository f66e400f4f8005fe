"""Give a graph with variables extents for sizes, so that its work follows their true values.

    sum(exp(x[:n]))   ->   sum(exp(x[:s0]))        where padding.py would compute all of exp(x)

Inputs and outputs stay laid out for their largest shapes, so either graph can serve a run.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from tinygrad.uop import build
from tinygrad.uop.attention import Attention
from tinygrad.uop.composite import composite_of
from tinygrad.uop.extent import size_named
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import SOURCES, VIEWS, Op
from tinygrad.uop.symbol import Atom, Binding, Symbol, bindings_in, is_symbolic, largest

MIN_PADDED = 1 << 16  # elements: fewer cost less than linking a program for each value

_FREE = VIEWS | SOURCES | {Op.ALIAS}


def is_padding_costly(nodes: Sequence[UOp]) -> bool:
    """Attention skips its padding by itself, so decoding a token computes next to none."""
    computed = (node for node in nodes if node.buffer is None and node.op not in _FREE)
    touched = (
        x
        for node in computed
        for x in (node, *(() if isinstance(composite_of(node), Attention) else node.src))
    )
    return sum(math.prod(largest(x.shape)) for x in touched if is_symbolic(x.shape)) >= MIN_PADDED


def sizes_for(nodes: Sequence[UOp]) -> dict[Binding, Binding]:
    """By variable. Each is compiled for the middle of its range, whatever its first value is."""
    lengths: list[Any] = [size for node in nodes for size in node.shape if isinstance(size, Symbol)]
    sizes: dict[Binding, Binding] = {}
    for x in dict.fromkeys(binding for size in lengths for binding in bindings_in(size)):
        is_factor = any(all(x in atoms for atoms in size.terms) for size in lengths)
        low = x.low or min(x.high, int(is_factor))  # an empty tensor is left to the padded graph
        sizes[x] = Binding(f"s{len(sizes)}", low, x.high, (low + x.high + 1) // 2)
    return sizes


def unpadded(nodes: Sequence[UOp], outputs: Sequence[UOp], given: Mapping[UOp, UOp]) -> list[UOp]:
    """New outputs. `given` has a node of fixed shape for each buffer and scalar among `nodes`."""
    sizes, new = sizes_for(nodes), dict[UOp, UOp]()

    def atom(x: Atom) -> Any:
        if isinstance(x, Binding):
            return size_named(*sizes[x])
        return (
            extent(x.top) % extent(x.bottom)
            if x.is_remainder
            else extent(x.top) // extent(x.bottom)
        )

    def extent(x: Any) -> Any:
        if not isinstance(x, Symbol):
            return x
        return sum(math.prod(map(atom, atoms), start=c) for atoms, c in x.terms.items())

    for node in nodes:
        shape = tuple(map(extent, node.shape))
        if node in given:
            new[node] = build.take(given[node], [(0, 1)] * len(shape), shape)
        else:
            src = tuple(new[source] for source in node.src)
            new[node] = UOp(node.op, src, node.arg, shape, node.dtype, node.device)
    return [_laid_out(new[node], largest(node.shape)) for node in outputs]


def _laid_out(x: UOp, shape: tuple[int, ...]) -> UOp:
    """With no fill, so that what lies beyond it is not written."""
    arg = (((0, 1),) * len(shape), None)
    return x if x.shape == shape else UOp(Op.PAD, (x,), arg, shape, x.dtype)
