"""A graph as text, one node a line."""

from __future__ import annotations

from collections.abc import Sequence

from tinygrad.uop.node import UOp, toposort
from tinygrad.uop.ops import Op


def format_graph(roots: Sequence[UOp]) -> str:
    names: dict[UOp, str] = {}
    lines = []
    for node in toposort(roots):
        names[node] = f"%{len(names)}"
        arg = node.value if node.op in (Op.CONST, Op.SCALAR, Op.IMMEDIATE) else node.arg
        operands = [names[source] for source in node.src] + [str(arg)] * (arg is not None)
        call = f"{node.op.name.lower()}({', '.join(operands)})"
        lines.append(f"{names[node]}: {node.dtype}{list(node.shape)} = {call}")
    return "\n".join([*lines, f"return {', '.join(names[root] for root in roots)}"])
