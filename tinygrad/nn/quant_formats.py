"""GGUF's block formats: from the bytes of rows to planes, and from planes to float32 values.

    Q8_0:  [scale, 32 codes] [scale, 32 codes] ...  ->  codes, scales  ->  codes * scales

A plane holds one field of every block, densely, so that a kernel reads it with vector loads. The
first axis of each is the row. All of this is lazy.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tinygrad.dtype import dtypes
from tinygrad.tensor import Tensor

Planes = dict[str, Tensor]


@dataclass(frozen=True)
class BlockFormat:
    values: int  # in one block
    nbytes: int
    split: Callable[[Tensor], Planes]  # of bytes with shape (rows, blocks, nbytes)
    join: Callable[[Planes], Tensor]  # to shape (rows, columns)

    def planes(self, rows: Tensor) -> Planes:
        """Of bytes with shape (rows, bytes in a row)."""
        return self.split(rows.unflatten(1, (-1, self.nbytes)))


def _float16(pairs: Tensor) -> Tensor:
    return pairs.bitcast(dtypes.float16).float().flatten(1)


def _fields(runs: Tensor, bits: int) -> Tensor:
    """Each run of bytes along the last axis gives all its lowest `bits`, then the next, and on."""
    rows, span, count = runs.shape[0], runs.shape[-1], 8 // bits
    shifts = Tensor.arange(0, 8, bits, device=runs.device).reshape(count, 1)
    repeated = runs.flatten(1, -2).unsqueeze(2).expand(rows, -1, count, span)
    fields: Tensor = (repeated.int() >> shifts) & (2**bits - 1)
    return fields.flatten(1)


def _spread(scales: Tensor, times: int) -> Tensor:
    """The cast comes after the repeat: a repeated result would be given a buffer."""
    return scales.unsqueeze(2).expand(-1, -1, times).flatten(1).float()


def _split_q8_0(blocks: Tensor) -> Planes:
    codes = blocks[..., 2:].bitcast(dtypes.int8).flatten(1)
    return {"codes": codes, "scales": _float16(blocks[..., :2])}


def _join_q8_0(planes: Planes) -> Tensor:
    return planes["codes"].float() * _spread(planes["scales"], 32)


def _split_q4_0(blocks: Tensor) -> Planes:
    """Where it can, a row becomes one run: runs of 16 bytes leave a kernel no loop to unroll."""
    codes = blocks[..., 2:]
    if blocks.shape[1] % 2 == 0:
        first, second = _fields(codes, 4).chunk(2, dim=1)
        codes = (first | second << 4).cast(dtypes.uint8).unsqueeze(1)
    return {"codes": codes, "scales": _float16(blocks[..., :2])}


def _join_q4_0(planes: Planes) -> Tensor:
    return (_fields(planes["codes"], 4) - 8).float() * _spread(planes["scales"], 32)


def _split_q4_k(blocks: Tensor) -> Planes:
    """Twelve bytes hold a scale and a minimum of 6 bits for each of the eight groups.

    The first four of each have a byte, whose top bits complete the nibbles of the last four.
    """
    scales, minimums, nibbles = blocks[..., 4:16].chunk(3, dim=2)

    def all_eight(own_bytes: Tensor, low_bits: Tensor) -> Tensor:
        eight: Tensor = (own_bytes & 63).cat(low_bits | own_bytes >> 6 << 4, dim=2)
        return eight.flatten(1)

    return {
        "codes": blocks[..., -128:].unflatten(2, (4, 32)),
        "scales": _float16(blocks[..., :2]),
        "minimums": _float16(blocks[..., 2:4]),
        "group_scales": all_eight(scales, nibbles & 15),
        "group_minimums": all_eight(minimums, nibbles >> 4),
    }


def _split_q5_k(blocks: Tensor) -> Planes:
    return _split_q4_k(blocks) | {"high_bits": blocks[..., 16:48]}


def _join_q4_k_or_q5_k(planes: Planes) -> Tensor:
    codes = _fields(planes["codes"], 4)
    if "high_bits" in planes:
        codes = codes | _fields(planes["high_bits"], 1) << 4
    scales = _spread(planes["scales"], 256) * _spread(planes["group_scales"], 32)
    minimums = _spread(planes["minimums"], 256) * _spread(planes["group_minimums"], 32)
    return codes.float() * scales - minimums


def _split_q6_k(blocks: Tensor) -> Planes:
    return {
        "codes": blocks[..., :128].unflatten(2, (2, 64)),
        "high_bits": blocks[..., 128:192].unflatten(2, (2, 32)),
        "group_scales": blocks[..., 192:208].bitcast(dtypes.int8).flatten(1),
        "scales": _float16(blocks[..., 208:]),
    }


def _join_q6_k(planes: Planes) -> Tensor:
    codes = _fields(planes["codes"], 4) | _fields(planes["high_bits"], 2) << 4
    scales = _spread(planes["scales"], 256) * _spread(planes["group_scales"], 16)
    return (codes - 32).float() * scales


FORMATS = {
    "Q8_0": BlockFormat(32, 34, _split_q8_0, _join_q8_0),
    "Q4_0": BlockFormat(32, 18, _split_q4_0, _join_q4_0),
    "Q4_K": BlockFormat(256, 144, _split_q4_k, _join_q4_k_or_q5_k),
    "Q5_K": BlockFormat(256, 176, _split_q5_k, _join_q4_k_or_q5_k),
    "Q6_K": BlockFormat(256, 210, _split_q6_k, _join_q6_k),
}
