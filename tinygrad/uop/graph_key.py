"""One walk turns a graph into a hashable key, and the buffers and scalars that it reads.

Two graphs with one key run as one program, so a cache hit only has to bind and launch.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from operator import countOf, itemgetter
from typing import Any, NamedTuple

from tinygrad.dtype import INT64
from tinygrad.uop import build
from tinygrad.uop.node import UOp, by_age, scalar
from tinygrad.uop.ops import BUFFER, PARAM, SCALAR
from tinygrad.uop.padding import pad_to_bounds
from tinygrad.uop.symbol import Binding, Size, Symbol
from tinygrad.uop.unpadded import is_padding_costly, sizes_for, unpadded


class GraphKey(NamedTuple):
    nodes: tuple[tuple[Any, ...], ...]  # (op, arg, shape, dtype, device, *the sources' positions)
    outputs: tuple[int, ...]
    donors: tuple[tuple[int, int], ...]  # (output, an input that it may overwrite)
    constant_inputs: tuple[int, ...] = ()  # they will probably be the same at the next run
    sizes: tuple[Binding, ...] = ()  # those that come at launch: see generalize.py
    unpadded: GraphKey | None = None  # the same work, with extents for its variables

    @property
    def inputs(self) -> int:
        return countOf(map(itemgetter(0), self.nodes), PARAM)

    @property
    def devices(self) -> set[str]:
        return set(map(itemgetter(4), self.nodes)) - {None}

    @property
    def results(self) -> list[tuple[str, int]]:
        """Each output's device and size in bytes."""
        outputs = (self.nodes[position][2:5] for position in self.outputs)
        return [(device, math.prod(shape) * dtype.itemsize) for shape, dtype, device in outputs]

    def graph(self) -> list[UOp]:
        """The outputs of a new graph of this key, with PARAM nodes for the inputs."""
        return self.all_nodes()[1]

    def all_nodes(self) -> tuple[list[UOp], list[UOp]]:
        """A new graph's nodes by position, and its outputs."""
        nodes: list[UOp] = []
        for op, arg, shape, dtype, device, *src in self.nodes:
            nodes.append(UOp(op, tuple(nodes[i] for i in src), arg, shape, dtype, device))
        return nodes, [nodes[i] for i in self.outputs]


def pending(roots: Sequence[UOp]) -> list[UOp]:
    """The buffers and scalars that `roots` read, and then in program order what has to be computed.

    The first come in the order in which they are found, so their ages are no part of a key.
    """
    found, seen = list(dict.fromkeys(roots)), set(roots)
    inputs, computed = [], []
    for node in found:  # it grows on the way
        if node.buffer is not None or node.op is SCALAR or node.op is BUFFER:
            inputs.append(node)
            continue
        computed.append(node)
        for source in node.src:
            if source not in seen:
                seen.add(source)
                found.append(source)
    computed.sort(key=by_age)
    return inputs + computed


def key_of(
    nodes: Sequence[UOp], outputs: Sequence[UOp], donors: Mapping[UOp, UOp]
) -> tuple[GraphKey, list[UOp]]:
    """Also gives the input nodes. `donors` maps outputs to the nodes that they replace."""
    if _has_variables(nodes):
        return _padded_key(nodes, outputs, donors)
    return _fixed_key(nodes, outputs, donors)


def _has_variables(nodes: Sequence[UOp]) -> bool:
    sizes = (size for node in nodes for size in node.shape if type(size) is not int)
    return Symbol.in_use and any(isinstance(size, Size) and size.is_padded for size in sizes)


def _fixed_key(
    nodes: Sequence[UOp], outputs: Sequence[UOp], donors: Mapping[UOp, UOp]
) -> tuple[GraphKey, list[UOp]]:
    positions: dict[UOp, int] = {}
    inputs: list[UOp] = []
    entries: list[tuple[Any, ...]] = []
    position_of = positions.get
    for position, node in enumerate(nodes):
        op = node.op
        positions[node] = position
        if node.buffer is not None or op is BUFFER or op is SCALAR:
            arg = (len(inputs), op is SCALAR)
            entries.append((PARAM, arg, node.shape, node.dtype, node.device))
            inputs.append(node)
        elif len(src := node.src) == 1:
            entries.append((op, node.arg, node.shape, node.dtype, node.device, positions[src[0]]))
        else:
            sources = map(position_of, src)
            entries.append((op, node.arg, node.shape, node.dtype, node.device, *sources))
    pairs = _donor_pairs(inputs, outputs, donors) if donors else ()
    return GraphKey(tuple(entries), tuple(map(positions.__getitem__, outputs)), pairs), inputs


def _donor_pairs(
    inputs: Sequence[UOp], outputs: Sequence[UOp], donors: Mapping[UOp, UOp]
) -> tuple[tuple[int, int], ...]:
    numbers = {node: number for number, node in enumerate(inputs)}
    return tuple(
        (position, numbers[old])
        for position, new in enumerate(outputs)
        if (old := donors.get(new)) in numbers
        and (old.dtype, old.device) == (new.dtype, new.device)
    )


def _padded_key(
    nodes: Sequence[UOp], outputs: Sequence[UOp], donors: Mapping[UOp, UOp]
) -> tuple[GraphKey, list[UOp]]:
    fixed, results = _padded(nodes, outputs)
    originals = {new: old for old, new in fixed.items() if new.op is BUFFER}

    def keyed(first: list[UOp], results: list[UOp]) -> tuple[GraphKey, list[UOp]]:
        olds = (fixed.get(donors.get(node)) for node in outputs)  # type: ignore[arg-type]
        pairs = {new: old for new, old in zip(results, olds, strict=True) if old}
        return _fixed_key(pending([*first, *results]), results, pairs)

    if not is_padding_costly(nodes):
        graph_key, inputs = keyed([], results)
    else:
        sizes = sizes_for(nodes)
        given = {x: fixed[x] for x in nodes if fixed[x].op is BUFFER or x.op is SCALAR}
        values = [scalar(Symbol({(variable,): 1}), INT64) for variable in sizes]
        graph_key, inputs = keyed([*values, *given.values()], results)
        other = keyed(inputs, unpadded(nodes, outputs, given))[0]
        graph_key = graph_key._replace(unpadded=other._replace(sizes=tuple(sizes.values())))
    return graph_key, [originals.get(node, node) for node in inputs]


def _padded(nodes: Sequence[UOp], outputs: Sequence[UOp]) -> tuple[dict[UOp, UOp], list[UOp]]:
    fixed = pad_to_bounds(nodes)
    # An output may have become a constant, which belongs to no device.
    return fixed, [build.on_device(fixed[node], node.device) for node in outputs]


def origins_in(nodes: Sequence[UOp], outputs: Sequence[UOp]) -> tuple[Any, ...]:
    """The `Origin`, or None, at each position of their key. Ask before they are realized."""
    if _has_variables(nodes):
        nodes = () if is_padding_costly(nodes) else pending(_padded(nodes, outputs)[1])
    return tuple([getattr(node, "origin", None) for node in nodes])
