"""Walk a value's history from the end to the start, applying one derivative rule per node."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence

from tinygrad.config import Scope
from tinygrad.dtype import widened
from tinygrad.gradient.loops import loop_shares
from tinygrad.gradient.rules import rule_for
from tinygrad.uop import build, composite
from tinygrad.uop.attention import attention, attention_share
from tinygrad.uop.custom import Custom
from tinygrad.uop.node import UOp, by_age, deriving, toposort
from tinygrad.uop.ops import LOOP, OUTPUT
from tinygrad.uop.recompute import computed_again, inside, is_checkpoint
from tinygrad.uop.sparse import add_sparse, is_sparse

MAX_PADDED_PARTS = 8  # so many slices' gradients fuse into one kernel. More are added one by one


def history(root: UOp, stop: Callable[[UOp], bool] = lambda node: False) -> list[UOp]:
    """The nodes that a gradient of `root` can reach, in program order."""
    return toposort([root], lambda node: not (node.stops_gradient or stop(node)))


def gradients_from(seeds: Mapping[UOp, UOp], targets: Collection[UOp]) -> dict[UOp, UOp]:
    """Like `gradients`, where no target is computed from another, and none is very old."""
    wanted, oldest = set(targets), min(map(by_age, targets), default=0)
    nodes = toposort(seeds, lambda x: not (x.stops_gradient or x in wanted or x.serial < oldest))
    return gradients(nodes, seeds, targets)


def gradients(
    nodes: Sequence[UOp], seeds: Mapping[UOp, UOp], targets: Collection[UOp]
) -> dict[UOp, UOp]:
    """The cotangent of each target that a seeded node depends on. `nodes` is their history."""
    wanted = set(targets)
    on_path = set(wanted)
    for node in nodes:
        if not node.stops_gradient and not on_path.isdisjoint(node.src):
            on_path.add(node)

    cotangents, parts = dict(seeds), Counter[UOp]()
    of_loops: dict[UOp, dict[UOp, UOp]] = {}  # the cotangents of each one's outputs
    for node in reversed(nodes):
        is_reached = node in cotangents or node in of_loops
        if not is_reached or node.stops_gradient or on_path.isdisjoint(node.src):
            continue
        cotangent = cotangents[node] if node in wanted else cotangents.pop(node, node)
        if node.op is OUTPUT:
            of_loops.setdefault(node.src[0], {})[node] = cotangent
            continue
        with deriving.around(node, True):
            if node.op is LOOP:
                shares = loop_shares(node, of_loops.pop(node), on_path, gradients_from)
            elif is_checkpoint(node) and not wanted.isdisjoint(inside(node)):
                shares = [(node.src[0], cotangent)]  # a copy would not hold those targets
            else:
                shares = _shares(node, cotangent)
                if composite.composite_of(node) is attention and on_path.isdisjoint(node.src[3:]):
                    shares = _fusable(node, cotangent, shares)
            for source, share in shares:
                if source in on_path and source.dtype.is_float:
                    share = _sum_to(share, source)
                    if source.device and share.device not in (None, source.device):
                        share = build.copy(share, source.device)  # as for an unsharded operand
                    if (earlier := cotangents.get(source)) is None:
                        cotangents[source] = share
                    elif is_sparse(share) and _is_one_of_many(parts, source):
                        cotangents[source] = add_sparse(earlier, share)
                    else:
                        cotangents[source] = earlier + share
    return {node: cotangents[node] for node in targets if node in cotangents}


def _is_one_of_many(parts: Counter[UOp], whole: UOp) -> bool:
    parts[whole] += 1
    return parts[whole] >= MAX_PADDED_PARTS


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
    found = gradients_from({body: cotangent}, operands)
    return [(operand.src[0], share) for operand, share in found.items()]


def _fusable(y: UOp, g: UOp, shares: list[tuple[UOp, UOp]]) -> list[tuple[UOp, UOp]]:
    """Those of queries, keys and values. A bias's would need the scores, so then none is fused."""
    src, options = (*y.src[:3], g, *y.src[3:]), dict(y.arg[1])
    own = enumerate(shares[:3])
    return [(x, attention_share(share, *src, which=i, **options)) for i, (x, share) in own]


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
