"""Give attention and its gradient their fused kernels.

    attention(q, k, v)   ->   the tile kernel, or for a few queries on a CPU, attend(q, k, v)

Where the plain ops serve better, the composite is left to become its body.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tinygrad.dtype import index_dtype
from tinygrad.target import Limits
from tinygrad.tiling.attention import FusedAttention
from tinygrad.uop import build
from tinygrad.uop.attention import (
    Attention,
    Masking,
    attention_of_prefixes,
    attention_share,
    is_blocked,
)
from tinygrad.uop.composite import composite_of
from tinygrad.uop.extent import at_most, is_fixed, typical
from tinygrad.uop.node import UOp, const, toposort
from tinygrad.uop.ops import Op
from tinygrad.uop.rewrite import Rules, rewrite

WANTED_ITEMS, MIN_ITEMS = 16, 4  # of a gradient in one pass, to keep a CPU's threads busy
MIN_PART = 512  # keys, which repay clearing and adding a gradient of the queries


def fuse_attention(outputs: Sequence[UOp], limits: Limits) -> list[UOp]:
    nodes = toposort(outputs)
    found = [n for n in nodes if isinstance(composite_of(n), Attention)]
    shares = [n for n in nodes if composite_of(n) is attention_share]
    if not (found or shares):
        return list(outputs)
    # A gradient in plain ops reads the queries too, and would rather have the weights.
    read = {source for node in set(nodes).difference(found) for source in node.src}
    has_plain_gradient = not shares and any(node.src[0] in read for node in found)
    trained = {node.src[1].shape for node in shares}
    rules, gradients = Rules(), dict[tuple[object, ...], list[UOp]]()

    @rules.on(Op.COMPOSITE)
    def fuse_forward(node: UOp, *src: UOp) -> UOp | None:
        """Attention is one kernel, with an online softmax."""
        if not isinstance(node.arg[0], Attention):
            return None
        (q, k, v, *terms), options = src, dict(node.arg[1])
        count = 2 * (node.arg[0] is attention_of_prefixes)
        lengths, terms = terms[:count], terms[count:]
        is_optional = has_plain_gradient and not lengths and not is_blocked(q.shape, k.shape)
        if is_optional or not _suits(src, limits):
            return None
        if q.shape not in trained and _is_decoding(q, v, options["masking"], limits):
            visible = _visible(q, k, lengths, options["masking"])
            own = (q, k, v, visible, *terms)
            return UOp(Op.ATTEND, own, options["scale"], node.shape, node.dtype)
        return FusedAttention(node.shape, (q, k, v), terms, lengths, **options).forward()[0]

    @rules.on(Op.COMPOSITE)
    def fuse_gradient(node: UOp, *src: UOp) -> UOp | None:
        """The gradient of attention computes the weights again, a block at a time."""
        if node.arg[0] is not attention_share or not _suits(src[1:], limits):
            return None
        (_, *qkv, g), terms, options = src[:5], src[5:], dict(node.arg[1])
        which = options.pop("which")
        if (key := (*src[1:], *options.values())) not in gradients:
            fused = FusedAttention(g.shape, qkv, terms, (), **options)
            gradients[key] = fused.gradients(g, _parts(g, qkv[1]) if limits.vector_bytes else 0)
        shared = (axis for axis, size in enumerate(node.shape) if size == 1)
        return build.total(gradients[key][which], shared)

    return rewrite(outputs, rules)


def _parts(g: UOp, k: UOp) -> int:
    """See `FusedAttention.gradients`."""
    batch, keys = typical(math.prod(g.shape[:-2])), k.shape[-2]
    most = min(WANTED_ITEMS // batch, keys // MIN_PART) if is_fixed(keys) and keys < 2**31 else 1
    parts = next((n for n in range(most, 1, -1) if keys % n == 0), 1)
    return parts * (batch * parts >= MIN_ITEMS)


def _suits(src: Sequence[UOp], limits: Limits) -> bool:
    """A GPU's products are far better tuned than its tile kernels, so there they save memory."""
    q, k, v = src[:3]
    return (
        all(x.size for x in src)
        and all(at_most(x.shape[-1] * x.dtype.itemsize, limits.head_bytes) for x in (q, v))
        and (bool(limits.vector_bytes) or is_blocked(q.shape, k.shape))
        and all(not limits.attended or at_most(x.shape[-2], limits.attended) for x in (q, k))
    )


def _is_decoding(q: UOp, v: UOp, masking: Masking, limits: Limits) -> bool:
    """Whether the queries are too few to lie across the lanes: see codegen/cpu/decoding.py."""
    sizes, half = (*q.shape[-2:], v.shape[-1]), limits.vector_bytes // q.dtype.itemsize // 2
    is_plain = masking == Masking(masking.is_causal)
    return is_plain and is_fixed(*sizes) and sizes[0] <= half <= min(sizes[1:])


def _visible(q: UOp, k: UOp, lengths: Sequence[UOp], masking: Masking) -> UOp:
    """How many keys each query sees."""
    dtype = index_dtype(q.shape[-2] + k.shape[-2])
    query, visible = build.positions((q.shape[-2], 1), 0, dtype), const(k.shape[-2], dtype)
    if lengths:
        visible = (query < lengths[0].cast(dtype)).where(lengths[1].cast(dtype), 0)
    return visible.apply(Op.MIN, query + 1) if masking.is_causal else visible
