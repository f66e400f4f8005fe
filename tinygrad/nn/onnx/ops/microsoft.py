"""The fused ops that ONNX Runtime's optimiser leaves in a model. The quantised ones are apart."""

from __future__ import annotations

from typing import Any, Literal

from tinygrad.dtype import dtypes
from tinygrad.nn.onnx.ops.attention import attend, join_heads, rotated, split_heads, summed, visible
from tinygrad.nn.onnx.ops.norms import layer_norm, rms_norm
from tinygrad.nn.onnx.ops.products import scaled
from tinygrad.nn.onnx.ops.table import MICROSOFT, Host, Ints, along, op
from tinygrad.tensor import Tensor


def _plus(x: Tensor, other: Tensor | None) -> Tensor:
    return x if other is None else x + other


@op(MICROSOFT + "BiasGelu")
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return (x + bias).gelu("none")


@op(MICROSOFT + "FastGelu")
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return _plus(x, bias).gelu("tanh")


@op(MICROSOFT + "QuickGelu")
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return x * scaled(x, alpha).sigmoid()


@op(MICROSOFT + "FusedMatMul")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    a, b = a.movedim(0, -2) if transBatchA else a, b.movedim(0, -2) if transBatchB else b
    return scaled(
        (a.mT if transA and a.ndim > 1 else a) @ (b.mT if transB and b.ndim > 1 else b), alpha
    )


@op(MICROSOFT + "SkipLayerNormalization", outputs=4)
def skip_layer_norm(
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    outputs: int,
) -> tuple[Tensor, ...]:
    total = _plus(x, bias) + skip
    return *layer_norm(total, scale, shift, epsilon=epsilon, outputs=outputs), total


@op(MICROSOFT + "SkipSimplifiedLayerNormalization", outputs=4)
def skip_rms_norm(
    x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor, ...]:
    total = _plus(x, bias) + skip
    inverse = (total.float().square().mean(-1, keepdim=True) + epsilon).rsqrt()
    return rms_norm(total, scale, epsilon=epsilon), inverse.zeros_like(), inverse, total


@op(MICROSOFT + "EmbedLayerNormalization", outputs=3)
def embed_layer_norm(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    scale: Tensor,
    shift: Tensor,
    mask: Tensor | None = None,
    places: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Tensor, ...]:
    total = words[ids] + positions[Tensor.arange(ids.shape[1]) if places is None else places]
    if segments is not None and segment_ids is not None:
        total = total + segments[segment_ids]
    lengths = Tensor.zeros(ids.shape[0]) if mask is None else (mask == 1).sum(1)
    return *layer_norm(total, scale, shift, epsilon=epsilon), lengths.int(), total


def _padding(mask: Tensor | None, batch: int, keys: int, filler: float) -> Tensor | None:
    """From ones and zeros, from lengths, or from the ends and then the starts."""
    if mask is None:
        return None
    if mask.ndim > 1:
        is_seen = (mask != 0).reshape(batch, 1, -1, mask.shape[-1])
    elif len(mask) in (batch, 2 * batch):
        is_seen = Tensor.arange(keys) < along(mask[:batch], 0, 4)
        if len(mask) > batch:
            is_seen = is_seen & (Tensor.arange(keys) >= along(mask[batch:], 0, 4))
    else:
        raise NotImplementedError(f"attention cannot take a mask of shape {mask.shape}")
    return is_seen.where(0.0, filler)


@op(MICROSOFT + "MultiHeadAttention", outputs=3)
def multi_head_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    added: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    if bias is not None:  # keys and values that are split into heads have theirs already
        parts = bias.split([q.shape[2], q.shape[2], len(bias) - 2 * q.shape[2]])
        q, k, v = (x + own if x.ndim == 3 else x for x, own in zip((q, k, v), parts, strict=True))
    q, k, v = (split_heads(x, num_heads) for x in (q, k, v))
    if unidirectional and q.shape[2] != k.shape[2]:
        raise NotImplementedError("unidirectional attention needs as many new keys as queries")
    before, near = 0, None
    if past_key is not None and past_value is not None:
        k, v, before = past_key.cat(k, dim=2), past_value.cat(v, dim=2), past_key.shape[2]
    if unidirectional and past_key is not None:
        near = visible(Tensor.arange(q.shape[2]).unsqueeze(1) + before, k.shape[2], after=0)
    terms = summed(q, _padding(mask, q.shape[0], k.shape[2], mask_filter_value), added, near)
    y = attend(q, k, v, terms, scale or None, is_causal=bool(unidirectional) and near is None)
    return join_heads(y), k, v


@op(MICROSOFT + "Attention", outputs=2)
def projected_attention(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    added: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: Literal[0] = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: Literal[0] = 0,
    qkv_hidden_sizes: Ints = (),
    scale: float = 0.0,
    unidirectional: int = 0,
    outputs: int,
) -> tuple[Tensor, ...]:
    q, k, v = x.linear(weight, bias).split(list(qkv_hidden_sizes) or weight.shape[1] // 3, 2)
    pasts = (None, None) if past is None else past.unbind()
    options: dict[str, Any] = {"mask_filter_value": mask_filter_value, "scale": scale}
    y, k, v = multi_head_attention(
        q,
        k,
        v,
        None,
        mask,
        added,
        *pasts,
        num_heads=num_heads,
        unidirectional=unidirectional,
        **options,
    )
    return (y,) if outputs == 1 else (y, Tensor.stack(k, v))


@op(MICROSOFT + "RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    places: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: Literal[0] = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: Literal[1] = 1,
) -> Tensor:
    heads = split_heads(x, num_heads or x.shape[-1] // (2 * cos.shape[1]))
    if places.ndim < 2:  # where the first one lies
        places = Tensor.arange(heads.shape[2]).unsqueeze(0) + places
    pairs = rotary_embedding_dim // 2 or cos.shape[1]
    y = rotated(heads, cos[places][..., :pairs], sin[places][..., :pairs], bool(interleaved))
    return y if x.ndim == 4 else join_heads(y)


@op(MICROSOFT + "GroupQueryAttention", outputs=3)
def group_query_attention(
    q: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_places: Tensor,
    total: Host,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    position_ids: Tensor | None = None,
    added: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    softcap: float = 0.0,
    smooth_softmax: Literal[-1, 0] = -1,
    qk_output: Literal[0] = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Each text's new keys go after its own past. A first prompt is padded on the right."""
    if k is None or v is None:
        counts = [num_heads, kv_num_heads, kv_num_heads]
        q, k, v = split_heads(q, sum(counts)).split(counts, 1)
    q, k, v = split_heads(q, num_heads), split_heads(k, kv_num_heads), split_heads(v, kv_num_heads)
    count, last_places = q.shape[2], last_places.reshape(-1, 1)
    is_first = count == total.item()
    places = Tensor.arange(count, dtype=dtypes.int32) + (last_places + 1 - count) * (not is_first)
    if do_rotary and cos is not None and sin is not None:
        at = places if position_ids is None else position_ids
        at = at.flatten()[0] + places if is_first and position_ids is not None else at
        q, k = (rotated(x, cos[at], sin[at], bool(rotary_interleaved)) for x in (q, k))
    places, keys = (
        places[:, None, :, None],
        max(total.item(), 0 if past_key is None else past_key.shape[2]),
    )

    def stored(past: Tensor | None, new: Tensor) -> Tensor:
        if past is None or is_first:
            return new.pad_to(None, None, keys, None)
        return past.pad_to(None, None, keys, None).scatter(2, places.expand(new.shape), new)

    k, v = stored(past_key, k), stored(past_value, v)
    near = visible(places, keys, max(-1, local_window_size - 1), 0 if causal else -1)
    filled = Tensor.arange(keys) <= along(last_places, 0, 4)
    added = None if added is None else added.pad((0, keys - added.shape[-1]))
    return join_heads(attend(q, k, v, summed(q, near, filled, added), scale or None, softcap)), k, v
