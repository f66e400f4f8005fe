"""A node that calls a subgraph, and has several outputs.

    a, b = f(x, y)   ->   c = CALL(x, y; f);  a = OUTPUT(c; 0);  b = OUTPUT(c; 1)

A body that is used again and again, such as an optimizer's update, is built once. Each use then
costs a few nodes to build, to key and to look up. Calls are inlined before anything is scheduled,
so they fuse with their neighbours as plain ops do. Only a small body with very many uses stays
a call, and is scheduled once for all of them.
"""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any
from weakref import WeakValueDictionary

from tinygrad.dtype import FLOAT32
from tinygrad.uop.graph_key import GraphKey, key_of, pending
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import CALL, OUTPUT, PARAM

MIN_USES = 32
MAX_SMALL_BYTES = 1 << 16  # of a result. Fusing it with a neighbour would save a few microseconds

_subgraphs: WeakValueDictionary[GraphKey, Subgraph] = WeakValueDictionary()


class Subgraph:
    """The body of a call. It is equal only to itself, so a key that holds it is quick to hash."""

    def __init__(self, key: GraphKey) -> None:
        self.key, self._results = key, [key.nodes[position][2:5] for position in key.outputs]
        self.is_small = all(0 < nbytes <= MAX_SMALL_BYTES for _, nbytes in key.results)
        self._by_value = [arg[1] for op, arg, *_ in key.nodes if op is PARAM]
        self._name = hashlib.sha256(repr(key).encode()).hexdigest()[:16]

    def __repr__(self) -> str:
        return f"<subgraph {self._name}>"

    def call(self, operands: Sequence[UOp]) -> list[UOp]:
        """The call itself has no value. It is a float, so that gradients pass through it."""
        src = (UOp(CALL, tuple(operands), self, (), FLOAT32),)
        return [UOp(OUTPUT, src, number, *kind) for number, kind in enumerate(self._results)]

    def takes(self, operands: Sequence[UOp]) -> bool:
        """Whether it gets a scalar at launch wherever it was built for one."""
        pairs = zip(self._by_value, operands, strict=True)
        return all(x.op is PARAM and x.arg[1] for by_value, x in pairs if by_value)

    def inlined(self, operands: Sequence[UOp]) -> list[UOp]:
        return _inlined(self.key, operands)


def subgraph_of(outputs: Sequence[UOp]) -> tuple[Subgraph, list[UOp]]:
    """Also gives the buffers and scalars that it reads, in the order of its operands."""
    key, inputs = key_of(pending(outputs), outputs, {})
    return _subgraphs.setdefault(key, Subgraph(key)), inputs


def without_calls(key: GraphKey, but_repeated: bool = False) -> GraphKey:
    """The same inputs and outputs, with each call replaced by its body."""
    uses = Counter(node[1] for node in key.nodes if node[0] is CALL)
    if not uses:
        return key
    kept = {body for body, n in uses.items() if but_repeated and n >= MIN_USES and body.is_small}
    params = [UOp(PARAM, (), *node[1:5]) for node in key.nodes if node[0] is PARAM]
    outputs = _inlined(key, params, kept)
    flat, _ = key_of(pending([*params, *outputs]), outputs, {})  # unused inputs keep their places
    return key._replace(nodes=flat.nodes, outputs=flat.outputs)


def _inlined(key: GraphKey, operands: Sequence[UOp], kept: Collection[Subgraph] = ()) -> list[UOp]:
    values: list[Any] = []
    for op, arg, shape, dtype, device, *positions in key.nodes:
        src = tuple([values[position] for position in positions])
        if op is PARAM:
            values.append(operands[arg[0]])
        elif op is CALL and not (arg in kept and arg.takes(src)):
            values.append(arg.inlined(src))
        elif op is OUTPUT and isinstance(src[0], list):
            values.append(src[0][arg].alias())
        else:
            values.append(UOp(op, src, arg, shape, dtype, device))
    return [values[position] for position in key.outputs]
