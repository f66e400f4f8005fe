"""`gradient` and `backward` over cells: choose the targets, check the history, apply the rules."""

from __future__ import annotations

from collections.abc import Sequence

from tinygrad.config import Scope
from tinygrad.engine.cell import Cell, tracer
from tinygrad.engine.history import check_history, spend
from tinygrad.engine.layouts import laid_out_like
from tinygrad.errors import GradientError
from tinygrad.gradient import gradients, history
from tinygrad.interrupts import uninterrupted
from tinygrad.uop import build
from tinygrad.uop.node import UOp


def _differentiate(
    name: str, nodes: list[UOp], seed: UOp, targets: Sequence[UOp]
) -> dict[UOp, UOp]:
    check_history(name, nodes, targets)
    if (active := tracer.get()) is not None:
        active.gradients.append((set(nodes), set(targets)))
    found = gradients(nodes, seed, targets)
    # This also gives a device to a gradient that has been built from constants alone.
    return {target: laid_out_like(g, target) for target, g in found.items()}


def gradient(result: UOp, seed: UOp, targets: Sequence[UOp]) -> list[UOp]:
    """A target that `result` does not depend on gets zeros."""
    oldest = min(targets, key=lambda node: node.serial, default=result)
    nodes = history(result, stop=lambda node: node is oldest)
    found = _differentiate(
        "gradient",
        [n for n in nodes if n is not oldest or not n.lost or n is result],
        seed,
        targets,
    )
    return [found[target] if target in found else build.full_like(target, 0) for target in targets]


def backward(result: UOp, seed: UOp, retain_graph: bool, create_graph: bool) -> None:
    nodes = history(result, stop=lambda node: node.leaf)
    if lost := next((n.lost for n in nodes if n.lost and (n.marked or not result.marked)), None):
        raise GradientError(f"backward: cannot compute this gradient: {lost}")
    owners: dict[UOp, Cell] = {
        n: cell for n in nodes if n.owner and (cell := n.owner()) is not None
    }
    targets = [node for node in owners if node.leaf]
    if not any(node.leaf for node in nodes):
        targets = [
            n
            for n, c in owners.items()
            if n.dtype.is_float and c._requires_grad is None and c._unread is n
        ]
    scope = Scope(recording=create_graph)
    found = scope._run(_differentiate, "backward", nodes, seed, targets)
    scope._run(_accumulate, [(owners[node], g) for node, g in found.items()], create_graph)
    if not (retain_graph or create_graph):
        spend(nodes)


@uninterrupted
def _accumulate(gradients: Sequence[tuple[Cell, UOp]], create_graph: bool) -> None:
    for cell, found in gradients:
        if (old := cell._get_grad()) is None:
            cell._set_grad(cell._of(found.alias()))
        elif create_graph:
            cell._set_grad(cell._of(old._value + found))
        else:
            old._write(old._value + found)
