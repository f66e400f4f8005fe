"""What a failed check says: the op, the value and its position, and then the line."""

from __future__ import annotations

from collections.abc import Collection

from tinygrad.observe.check.blame import Cause, Position
from tinygrad.support.terminal import printable
from tinygrad.uop.node import Shape, UOp
from tinygrad.uop.ops import Op
from tinygrad.uop.origins import origin_of


def nan(cause: Cause, reader: UOp, inputs: Collection[UOp]) -> str:
    """`reader` is the first node that uses the value."""
    text = _made("a NaN", cause, inputs)
    if cause.node in inputs and cause.node.op is not Op.SCALAR:
        text += f"\nIt is read by\n{_lines(reader)}"
    if cause.infinity:
        text += "\n" + _made("the infinity", cause.infinity, inputs)
    return text


def nan_on_device(result: UOp, position: Position, shape: Shape) -> str:
    return (
        f"a result holds a NaN{_place(position, shape)} on {result.device}, but not on NUMPY, "
        f"which sums in float64: probably a sum overflowed\n{_lines(result)}"
    )


def nan_after_exchange(position: Position, shape: Shape) -> str:
    return (
        f"a result holds a NaN{_place(position, shape)} that may come from another rank. "
        "Run with JIT=0 to find the op that made it"
    )


def _made(what: str, cause: Cause, inputs: Collection[UOp]) -> str:
    node, place = cause.node, _place(cause.position, cause.shape)
    if node.op in (Op.CONST, Op.SCALAR, Op.PAD):
        return f"{what} was given as a number\n{_lines(node)}"
    if node in inputs:
        text = f"a {node.dtype.name} input already holds {what}{place}"
        return f"{text}. It comes from\n{_lines(node)}" if origin_of(node) else text
    formula = f": {cause.formula} in {node.dtype.name}" if cause.formula else ""
    return f"{cause.op} made {what}{place}{formula}\n{_lines(node)}"


def _place(position: Position, shape: Shape) -> str:
    return f" at {list(position)} of shape {shape}" if shape else ""


def _lines(node: UOp) -> str:
    if (origin := origin_of(node)) is None:
        return "  (a line that ran while CHECK was off)"
    return "\n".join(map(printable, str(origin).split("\n")))
