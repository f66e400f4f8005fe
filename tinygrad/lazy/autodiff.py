"""`gradient` and `backward` over cells: choose the targets, check the history, apply the rules."""

from __future__ import annotations

from collections.abc import Sequence

from tinygrad.config import Scope
from tinygrad.errors import GradientError
from tinygrad.gradient import gradients, history
from tinygrad.lazy.cell import Cell, tracing
from tinygrad.lazy.history import check_history, release_activations
from tinygrad.lazy.layouts import laid_out_like
from tinygrad.lazy.views import Step
from tinygrad.support.interrupts import uninterrupted
from tinygrad.uop import build
from tinygrad.uop.node import UOp, by_age


def _differentiate(
    name: str, nodes: list[UOp], seed: UOp, targets: Sequence[UOp]
) -> dict[UOp, UOp]:
    check_history(name, nodes, targets)
    found = gradients(nodes, {nodes[-1]: seed}, targets)
    # This also gives a device to a gradient that has been built from constants alone.
    return {target: laid_out_like(g, target) for target, g in found.items()}


def _ends_trace(nodes: Sequence[UOp], targets: Sequence[UOp]) -> bool:
    """If so, the history now goes on behind the inputs, and has to be walked again."""
    if (active := tracing.active) is not None:
        active.before_gradient(nodes, targets)
    return tracing.active is not active


def gradient(result: UOp, seed: UOp, cells: Sequence[Cell]) -> list[UOp]:
    """A target that `result` does not depend on gets zeros."""
    active = tracing.active
    targets, routes = _routes(result, [cell._traced() for cell in cells])
    oldest = min(targets, key=by_age, default=result)
    nodes = history(result, stop=lambda node: node is oldest)
    if tracing.active is not active or _ends_trace(nodes, targets):
        return gradient(result, seed, cells)
    nodes = [n for n in nodes if n is not oldest or not n.gradient_error or n is result]
    found = _differentiate("gradient", nodes, seed, targets)
    whole = (found[t] if t in found else build.full_like(t, 0) for t in targets)
    return [_through(steps, g) for steps, g in zip(routes, whole, strict=True)]


def _routes(result: UOp, cells: Sequence[Cell]) -> tuple[list[UOp], list[list[Step]]]:
    """A view that `result` was not computed from gets its part of the gradient of what it views."""
    targets, routes = [cell._unread for cell in cells], [list[Step]() for _ in cells]
    if views := [number for number, cell in enumerate(cells) if cell._parent is not None]:
        first = min(cells[number]._root._node.serial for number in views)
        used = set(history(result, stop=lambda node: node.serial <= first))
        for number in views:
            cell, steps = cells[number], []
            while (
                cell._node not in used
                and cell._parent is not None
                and not cell._node.stops_gradient
            ):
                steps.append(cell._step)
                cell = cell._parent
            if cell._node in used:
                targets[number], routes[number] = cell._node, steps[::-1]
    return targets, routes


def _through(steps: Sequence[Step], node: UOp) -> UOp:
    for step in steps:
        node = step.read(node)
    return node


def backward(result: UOp, seed: UOp, retain_graph: bool, create_graph: bool) -> None:
    nodes = history(result, stop=lambda node: node.leaf)
    if lost := next(
        (
            n.gradient_error
            for n in nodes
            if n.gradient_error and (n.needs_gradient or not result.needs_gradient)
        ),
        None,
    ):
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
    if _ends_trace(nodes, targets):
        return backward(result, seed, retain_graph, create_graph)
    scope = Scope(recording=create_graph)
    found = scope._run(_differentiate, "backward", nodes, seed, targets)
    scope._run(_accumulate, [(owners[node], g) for node, g in found.items()], create_graph)
    if not (retain_graph or create_graph):
        release_activations(nodes)


@uninterrupted
def _accumulate(gradients: Sequence[tuple[Cell, UOp]], create_graph: bool) -> None:
    for cell, found in gradients:
        if (old := cell._get_grad()) is None:
            cell._set_grad(cell._of(found.alias()))
        elif create_graph:
            cell._set_grad(cell._of(old._value + found))
        else:
            old._write(old._value + found)
