"""GGUF's block formats: from the bytes of rows to planes, and from planes to float32 values.

    Q8_0:  [scale, 32 codes] [scale, 32 codes] ...  ->  codes, scales  ->  (codes - zero) * scales

A plane holds one field of every block, with a row for each row of the matrix. A value is
`(code - zero) * scale * group_scale - minimum * group_minimum`, with the planes that there are.
All of this is lazy.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tinygrad.dtype import dtypes
from tinygrad.tensor import Tensor
from tinygrad.tensor.quantized import Coding

Planes = dict[str, Tensor]

_CURVE = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)  # of IQ4
_CURVED = Coding(4, 128, tuple(value + 128 for value in _CURVE))


@dataclass(frozen=True)
class BlockFormat:
    values: int  # in one block
    nbytes: int
    coding: Coding
    split: Callable[[Tensor], Planes]  # of bytes with shape (rows, blocks, nbytes)

    def planes(self, rows: Tensor) -> Planes:
        """Of bytes with shape (rows, bytes in a row). The codes have no sign."""
        planes = self.split(rows.unflatten(1, (-1, self.nbytes)))
        return {name: plane.flatten(1) for name, plane in planes.items()}

    def values_of(self, rows: Tensor) -> Tensor:
        planes = self.planes(rows)
        codes = planes["codes"]
        codes = Tensor(self.coding.table, codes.device)[codes] if self.coding.table else codes
        scales, *minimums = (spread(x, codes.shape[1]) for x in factors(planes))
        values = (codes.float() - self.coding.zero) * scales
        return values - minimums[0] if minimums else values


def spread(plane: Tensor, length: int) -> Tensor:
    """Along axis 1. The cast comes after the repeat: a repeated result would be given a buffer."""
    repeated = plane.unsqueeze(2).expand(-1, -1, length // plane.shape[1], *plane.shape[2:])
    return repeated.flatten(1, 2).float()


def factors(planes: Planes) -> list[Tensor]:
    """The scale of each group of codes, and its minimum if there is one."""
    if (both := planes.get("group_nibbles")) is not None:  # apart, Q2_K would be a fifth larger
        planes = planes | {"group_scales": both.int() & 15, "group_minimums": both.int() >> 4}
    found = []
    for name in filter(planes.__contains__, ("scales", "minimums")):
        own = planes.get(f"group_{name}")
        found.append(
            planes[name].float()
            if own is None
            else spread(planes[name], own.shape[1]) * own.float()
        )
    return found


def _half(blocks: Tensor, at: int) -> Tensor:
    return blocks[..., at : at + 2].bitcast(dtypes.float16)


def fields(packed: Tensor, bits: int, run: int) -> Tensor:
    """Each `run` bytes along the last axis give all their lowest `bits`, then the next, and on."""
    runs = packed.unflatten(-1, (-1, 1, run))
    shifts = Tensor.arange(0, 8, bits, device=packed.device).reshape(-1, 1)
    found: Tensor = (runs.expand(*runs.shape[:-2], 8 // bits, run).int() >> shifts) & (2**bits - 1)
    return found.flatten(-3)


def _q8_0(blocks: Tensor) -> Planes:
    return {"codes": blocks[..., 2:].int() ^ 128, "scales": _half(blocks, 0)}


def _of_32(blocks: Tensor, has_minimum: bool = False, has_fifth_bit: bool = False) -> Planes:
    """Their `m` is added, where the minimum of the K formats is subtracted."""
    codes = fields(blocks[..., -16:], 4, 16)
    codes = codes | fields(blocks[..., -20:-16], 1, 1) << 4 if has_fifth_bit else codes
    planes = {"codes": codes, "scales": _half(blocks, 0)}
    return planes | {"minimums": -_half(blocks, 2)} if has_minimum else planes


def _q2_k(blocks: Tensor) -> Planes:
    return {
        "codes": fields(blocks[..., 16:80], 2, 32),
        "scales": _half(blocks, 80),
        "minimums": _half(blocks, 82),
        "group_nibbles": blocks[..., :16],
    }


def _signed_six(low: Tensor, high: Tensor) -> Tensor:
    scales: Tensor = (low | high << 4) - 32
    return scales.cast(dtypes.int8)


def _q3_k(blocks: Tensor) -> Planes:
    return {
        "codes": fields(blocks[..., 32:96], 2, 32) | fields(blocks[..., :32], 1, 32) << 2,
        "scales": _half(blocks, 108),
        "group_scales": _signed_six(
            fields(blocks[..., 96:104], 4, 8), fields(blocks[..., 104:108], 2, 4)
        ),
    }


def _q4_k(blocks: Tensor, has_fifth_bit: bool = False) -> Planes:
    """Twelve bytes hold a scale and a minimum of 6 bits for each of the eight groups.

    The first four of each have a byte, whose top bits complete the nibbles of the last four.
    """
    scales, minimums, nibbles = blocks[..., 4:16].chunk(3, dim=2)

    def all_eight(own_bytes: Tensor, low_bits: Tensor) -> Tensor:
        eight: Tensor = (own_bytes & 63).cat(low_bits | own_bytes >> 6 << 4, dim=2)
        return eight

    codes = fields(blocks[..., -128:], 4, 32)
    return {
        "codes": codes | fields(blocks[..., 16:48], 1, 32) << 4 if has_fifth_bit else codes,
        "scales": _half(blocks, 0),
        "minimums": _half(blocks, 2),
        "group_scales": all_eight(scales, nibbles & 15),
        "group_minimums": all_eight(minimums, nibbles >> 4),
    }


def _q6_k(blocks: Tensor) -> Planes:
    return {
        "codes": fields(blocks[..., :128], 4, 64) | fields(blocks[..., 128:192], 2, 32) << 4,
        "group_scales": blocks[..., 192:208].bitcast(dtypes.int8),
        "scales": _half(blocks, 208),
    }


def _iq4_xs(blocks: Tensor) -> Planes:
    return {
        "codes": fields(blocks[..., 8:], 4, 16),
        "scales": _half(blocks, 0),
        "group_scales": _signed_six(fields(blocks[..., 4:8], 4, 1), fields(blocks[..., 2:4], 2, 1)),
    }


FORMATS = {
    "Q8_0": BlockFormat(32, 34, Coding(8, 128), _q8_0),
    "Q4_0": BlockFormat(32, 18, Coding(4, 8), _of_32),
    "Q4_1": BlockFormat(32, 20, Coding(4), partial(_of_32, has_minimum=True)),
    "Q5_0": BlockFormat(32, 22, Coding(5, 16), partial(_of_32, has_fifth_bit=True)),
    "Q5_1": BlockFormat(32, 24, Coding(5), partial(_of_32, has_minimum=True, has_fifth_bit=True)),
    "Q2_K": BlockFormat(256, 84, Coding(2), _q2_k),
    "Q3_K": BlockFormat(256, 110, Coding(3, 4), _q3_k),
    "Q4_K": BlockFormat(256, 144, Coding(4), _q4_k),
    "Q5_K": BlockFormat(256, 176, Coding(5), partial(_q4_k, has_fifth_bit=True)),
    "Q6_K": BlockFormat(256, 210, Coding(6, 32), _q6_k),
    "IQ4_NL": BlockFormat(32, 18, _CURVED, _of_32),
    "IQ4_XS": BlockFormat(256, 136, _CURVED, _iq4_xs),
}
