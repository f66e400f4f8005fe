"""Keep attention whole, for a device that has a kernel for it.

    attention(q, k, v, causal)   ->   attend(q, k, v, visible = query's position + 1)

Elsewhere, and where the plain ops serve better, the composite is left to become its body.
"""

from __future__ import annotations

from collections.abc import Sequence

from tinygrad.dtype import index_dtype
from tinygrad.uop import build
from tinygrad.uop.attention import Attention, attention_of_prefixes, is_blocked
from tinygrad.uop.composite import composite_of
from tinygrad.uop.node import UOp, const, toposort
from tinygrad.uop.ops import Op
from tinygrad.uop.rewrite import Rules, rewrite

MAX_WIDTH = 2048  # of a head: a block of queries and one of results must fit in scratch memory


def keep_attention_whole(outputs: Sequence[UOp]) -> list[UOp]:
    nodes = toposort(outputs)
    found = [n for n in nodes if isinstance(composite_of(n), Attention)]
    if not found:
        return list(outputs)
    # A gradient reads the queries too, and would rather have the weights than compute them again.
    others = {source for node in set(nodes).difference(found) for source in node.src}
    is_trained = any(node.src[0] in others for node in found)
    rules = Rules()

    @rules.on(Op.COMPOSITE)
    def as_one_op(node: UOp, *src: UOp) -> UOp | None:
        """Attention stays whole, for a kernel with an online softmax."""
        if not isinstance(node.arg[0], Attention) or not all(x.size for x in src):
            return None
        (q, k, v, *bias), options = src, dict(node.arg[1])
        has_lengths = node.arg[0] is attention_of_prefixes
        pays = not is_trained or is_blocked(q.shape, k.shape)
        widths = q.shape[-1], v.shape[-1]
        if not (has_lengths or pays) or max(map(int, widths)) > MAX_WIDTH:
            return None
        dtype = index_dtype(q.shape[-2] + k.shape[-2])
        query = build.positions((q.shape[-2], 1), 0, dtype)
        visible = const(k.shape[-2], dtype)
        if has_lengths:
            queries, keys, *bias = bias
            visible = (query < queries.cast(dtype)).where(keys.cast(dtype), 0)
        if options["causal"]:
            visible = visible.apply(Op.MIN, query + 1)
        return UOp(Op.ATTEND, (q, k, v, visible, *bias), options["scale"], node.shape, node.dtype)

    return rewrite(outputs, rules)
