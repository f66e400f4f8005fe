"""Group small tensors, so that one collective carries many of them."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence

from tinygrad.distributed.collectives import Topic
from tinygrad.tensor import Tensor

# From here up, copying a tensor into a bucket costs more than the latency of its own collective.
MIN_ALONE_BYTES = 1 << 19
MAX_BUCKET_BYTES = 16 << 20  # bounds the scratch memory of a collective
_MAX_NAMED = 12


def buckets_of(tensors: Mapping[int, Tensor]) -> list[list[int]]:
    """The keys of each bucket. It has one dtype and one device."""
    buckets: list[list[int]] = []
    filling: dict[object, tuple[list[int], int]] = {}
    for number, tensor in tensors.items():
        if tensor.nbytes() >= MIN_ALONE_BYTES:
            buckets.append([number])
            continue
        kind = tensor.dtype, tensor.device
        if kind not in filling or filling[kind][1] + tensor.nbytes() > MAX_BUCKET_BYTES:
            filling[kind] = [], 0
            buckets.append(filling[kind][0])
        bucket, filled = filling[kind]
        bucket.append(number)
        filling[kind] = bucket, filled + tensor.nbytes()
    return buckets


def topic_of(what: str, bucket: Sequence[int], params: Sequence[Tensor]) -> Topic:
    """Buckets of one size may still hold different parameters."""
    named = ", ".join(map(str, bucket[:_MAX_NAMED])) + ", ..." * (len(bucket) > _MAX_NAMED)
    layout = zlib.crc32(repr([(n, params[n].shape, params[n].dtype.name) for n in bucket]).encode())
    return Topic(
        f"with the {what} of parameters {named} (layout {layout:08x})",
        "Every rank must step, and inside TinyJit the same parameters must get a gradient on each",
    )
