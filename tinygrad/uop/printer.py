"""A graph as text, one node a line."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from tinygrad.uop.node import UOp, toposort
from tinygrad.uop.ops import Op


def format_graph(roots: Sequence[UOp]) -> str:
    names: dict[UOp, str] = {}
    body = format_part(toposort(roots), names)
    return f"{body}\nreturn {', '.join(names[root] for root in roots)}"


def format_part(nodes: Sequence[UOp], names: dict[UOp, str], inputs: Collection[UOp] = ()) -> str:
    """Nodes in order, with new ones added to `names`. Of `inputs`, only the type is shown."""
    lines = []
    for node in nodes:
        line = f"{names.setdefault(node, f'%{len(names)}')}: {node.dtype}{list(node.shape)}"
        if not node.src or (node not in inputs and all(source in names for source in node.src)):
            operands = filter(None, [*map(names.get, node.src), format_argument(node)])
            line += f" = {node.op.name.lower()}({', '.join(operands)})"
        lines.append(line)
    return "\n".join(lines)


def format_argument(node: UOp) -> str:
    is_number = node.op in (Op.CONST, Op.SCALAR, Op.IMMEDIATE) and isinstance(node.arg, int)
    arg: Any = node.value if is_number else node.arg
    if node.op in (Op.REDUCE, Op.SCAN):
        return f"{node.arg[0].name.lower()}, {node.arg[1]}"
    if node.op is Op.LOOP:
        return f"{arg.carries} carried, {arg.arrays} cut, a body of {len(arg.body.nodes)} nodes"
    return "" if arg is None else str(arg)
