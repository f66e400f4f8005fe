"""Walk a value's history from the end to the start, applying one derivative rule per node."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from tinygrad.config import Scope
from tinygrad.dtype import widened
from tinygrad.gradient.custom import Custom
from tinygrad.gradient.rules import rule_for
from tinygrad.uop import build, composite
from tinygrad.uop.node import UOp, deriving, toposort
from tinygrad.uop.recompute import computed_again, inside, is_checkpoint


def history(root: UOp, stop: Callable[[UOp], bool] = lambda node: False) -> list[UOp]:
    """The nodes that a gradient of `root` can reach, in program order."""
    return toposort([root], lambda node: not (node.stops_gradient or stop(node)))


def gradients(nodes: Sequence[UOp], seed: UOp, targets: Collection[UOp]) -> dict[UOp, UOp]:
    """The cotangent of each target that the last of `nodes`, a history, depends on."""
    wanted = set(targets)
    on_path = set(wanted)
    for node in nodes:
        if not node.stops_gradient and not on_path.isdisjoint(node.src):
            on_path.add(node)

    cotangents = {nodes[-1]: seed}
    for node in reversed(nodes):
        if node not in cotangents or node.stops_gradient or on_path.isdisjoint(node.src):
            continue
        cotangent = cotangents[node] if node in wanted else cotangents.pop(node)
        # A copy of a checkpoint would not hold the targets inside it, so it is not made then.
        is_opened = is_checkpoint(node) and not wanted.isdisjoint(inside(node))
        with deriving.around(node, True):
            shares = [(node.src[0], cotangent)] if is_opened else _shares(node, cotangent)
            for source, share in shares:
                if source in on_path and source.dtype.is_float:
                    share = _sum_to(share, source)
                    if source.device and share.device not in (None, source.device):
                        share = build.copy(share, source.device)  # as for an unsharded operand
                    earlier = cotangents.get(source)
                    cotangents[source] = share if earlier is None else earlier + share
    return {node: cotangents[node] for node in targets if node in cotangents}


def _shares(node: UOp, cotangent: UOp) -> list[tuple[UOp, UOp]]:
    if isinstance(node, Custom):
        return _given(node.src[1:], node.rule(cotangent, node, *node.src[1:]))
    if (rule := rule_for(node)) is not None:
        return _given(node.src, rule(cotangent, node, *node.src))
    # A composite without a rule of its own is differentiated through its body. The operands get
    # new identities there, since one of them may be another, or be computed from another.
    with Scope(recording=True):
        if is_checkpoint(node):
            body, fresh = computed_again(node.src[0], node.src[1:])
            operands = list(fresh.values())
        else:
            operands = [source.alias() for source in node.src]
            body = composite.expand(node.with_sources(operands))
    found = gradients(history(body, stop=set(operands).__contains__), cotangent, operands)
    return [(operand.src[0], share) for operand, share in found.items()]


def _given(sources: Sequence[UOp], shares: Sequence[UOp | None]) -> list[tuple[UOp, UOp]]:
    return [(x, share) for x, share in zip(sources, shares, strict=False) if share is not None]


def _sum_to(share: UOp, source: UOp) -> UOp:
    """Undo broadcasting: add up the copies of each element of `source`."""
    if share.shape == source.shape:
        return share
    padded = (1,) * (len(share.shape) - len(source.shape)) + source.shape
    axes = [axis for axis, size in enumerate(padded) if size == 1]
    total = build.total(share.cast(widened(share.dtype)), axes)
    return build.reshape(total.cast(share.dtype), source.shape)
