"""Matrices that stay quantised in memory, and layers over them.

A lazy float tensor that a model held would be computed and kept by `TinyJit`. So these hold only
packed planes, and each call builds the expression that unpacks them inside its kernel.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from tinygrad.config import no_grad
from tinygrad.dtype import dtypes
from tinygrad.errors import DTypeError, ShapeError
from tinygrad.helpers import round_up
from tinygrad.jit.tinyjit import TinyJit
from tinygrad.nn import checks
from tinygrad.nn.quant_formats import FORMATS, Planes, factors, fields
from tinygrad.nn.state import first_release
from tinygrad.tensor import Tensor
from tinygrad.tensor.quantized import BLOCK, PANEL, packed_product, unpacked, words_of

MAX_REPACKED_BYTES = 2 << 20  # at once: larger parts leave more of the heap in use


class QuantizedWeight:
    """A constant matrix in one of GGUF's formats, such as Q8_0, Q4_K or IQ4_XS.

    `blocks` is uint8, with the bytes of one row in each row. The values are float32.

    >>> blocks = Tensor(np.float16(0.5).tobytes() + bytes(range(32))).reshape(1, 34)
    >>> QuantizedWeight(blocks, "Q8_0").shape
    (1, 32)
    """

    def __init__(self, blocks: Tensor, kind: str) -> None:
        checks.tensor(self, blocks)
        if kind not in FORMATS:
            raise ValueError(f"QuantizedWeight: {kind!r} is none of {', '.join(FORMATS)}")
        self.kind, form = kind, FORMATS[kind]
        if blocks.dtype != dtypes.uint8:
            raise DTypeError(f"QuantizedWeight: expected uint8, got {blocks.dtype}")
        if blocks.ndim != 2 or not blocks.numel() or blocks.shape[1] % form.nbytes:
            raise ShapeError(
                f"QuantizedWeight: shape {blocks.shape} is not rows of {form.nbytes}-byte blocks"
            )
        self.shape = (blocks.shape[0], blocks.shape[1] // form.nbytes * form.values)
        self.planes = _marked(_in_panels(blocks, kind), self.shape[0])
        self.__setstate__({})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        upgrade = partial(_from_first_release, self.kind, self.shape)
        if first_release.is_old_codes(self.planes["codes"]):
            with no_grad():
                self.planes = {k: x.requires_grad_(False) for k, x in upgrade(self.planes).items()}
                Tensor.realize(*self.planes.values())
        first_release.note_quantized(self.planes, upgrade)
        self._names = tuple(self.planes)

    def _panels(self) -> Planes:
        """Read by name: `TinyJit` checks a dict that was read whole much more slowly."""
        planes = {name: self.planes[name] for name in self._names}
        if extra := self.shape[0] % PANEL:
            planes["scales"] = planes["scales"][:-extra].reshape(len(planes["codes"]), -1, PANEL)
        return planes

    def _operands(self, planes: Planes) -> list[Tensor]:
        """The words, the scales and any minimums."""
        return [
            planes["codes"],
            *(x.unflatten(1, (self.shape[1] // BLOCK, -1)) for x in factors(planes)),
        ]

    def dequantize(self) -> Tensor:
        """The whole matrix, as a lazy expression. Use it and let it go.

        >>> blocks = Tensor(np.float16(0.5).tobytes() + bytes(range(32))).reshape(1, 34)
        >>> QuantizedWeight(blocks, "Q8_0").dequantize()[0, :3].tolist()
        [0.0, 0.5, 1.0]
        """
        panels = unpacked(self._operands(self._panels()), FORMATS[self.kind].coding)
        return panels.transpose(1, 2).flatten(0, 1)[: self.shape[0]]

    def _multiply(self, x: Tensor) -> Tensor:
        """x @ self.T"""
        if x.dtype is dtypes.float64 or x.shape[-1:] != (self.shape[1],):
            return x.linear(self.dequantize().T)
        y = packed_product(x.float(), self._operands(self._panels()), FORMATS[self.kind].coding)
        return y if y.shape[-1] == self.shape[0] else y[..., : self.shape[0]]

    def __getitem__(self, rows: Tensor) -> Tensor:
        """Only these rows are read and unpacked."""
        numbers = Tensor.arange(self.shape[0], device=rows.device)._indexed(
            "Embedding", rows.flatten()
        )
        panels, lanes = numbers // PANEL, numbers % PANEL
        chosen = {name: x[panels, ..., lanes].unsqueeze(-1) for name, x in self._panels().items()}
        return unpacked(self._operands(chosen), FORMATS[self.kind].coding).reshape(
            *rows.shape, self.shape[1]
        )


def _marked(planes: Planes, rows: int) -> Planes:
    """The scales' length tells how full the last panel is, so another matrix's state is refused."""
    if not rows % PANEL:
        return planes
    with no_grad():
        scales = planes["scales"].flatten().pad((0, rows % PANEL)).contiguous().realize()
    return planes | {"scales": scales.requires_grad_(False)}


def _panels_of(planes: Planes, kind: str) -> Planes:
    """From planes with a row for each of the matrix's."""
    planes = planes | {"codes": planes["codes"].cast(dtypes.uint8).contiguous()}
    rows = round_up(len(planes["codes"]), PANEL)
    panels = {
        k: x.pad_to(rows, None).unflatten(0, (-1, PANEL)).transpose(1, 2) for k, x in planes.items()
    }
    panels["codes"] = words_of(panels["codes"].unflatten(1, (-1, BLOCK)), FORMATS[kind].coding.bits)
    names = [name for name in panels if name != "codes"]
    # Optimizers number a model's tensors, so these formats keep the count and order of their files.
    if place := {"Q5_K": 4, "Q6_K": 0}.get(kind, -1) + 1:
        names.insert(place - 1, "high_bits")
        panels["high_bits"] = panels["scales"][:, :0]
    if FORMATS[kind].coding.table:  # or the state of IQ4_NL would pass for that of Q4_0
        names.append("curved")
        panels["curved"] = panels["scales"][:, :0]
    return {name: panels[name].contiguous() for name in ("codes", *names)}


_repack = TinyJit(lambda blocks, kind: _panels_of(FORMATS[kind].planes(blocks), kind))


@no_grad()
def _in_panels(blocks: Tensor, kind: str) -> Planes:
    """A large matrix goes by parts, since each code takes a byte on the way."""
    step = max(1, MAX_REPACKED_BYTES // blocks.shape[1] // PANEL) * PANEL
    planes = _repack(blocks[:step], kind)
    if len(blocks) > step:
        first, count = planes, round_up(len(blocks), PANEL) // PANEL
        planes = {
            name: Tensor.empty(count, *part.shape[1:], dtype=part.dtype, device=part.device)
            for name, part in first.items()
        }
        for start in range(0, len(blocks), step):
            parts = _repack(blocks[start : start + step], kind) if start else first
            for name, part in parts.items():
                planes[name][start // PANEL :][: len(part)] = part
                planes[name].realize()
    return {name: plane.requires_grad_(False) for name, plane in planes.items()}


def _from_first_release(kind: str, shape: tuple[int, int], old: Planes) -> Planes:
    """Its planes had a row for each of the matrix's, and the codes much as a file has them."""
    codes, rows = old["codes"], shape[0]
    in_a_byte = {"Q8_0": 1, "Q4_0": 2, "Q4_K": 2, "Q5_K": 2, "Q6_K": 2}.get(kind, 0)
    if codes.numel() * in_a_byte != rows * shape[1] or {x.shape[:1] for x in old.values()} != {
        (rows,)
    }:
        raise ShapeError(f"QuantizedWeight: these are not the planes of {kind} with shape {shape}")
    if kind == "Q8_0":
        codes = codes.int() + 128
    else:
        codes = fields(codes.reshape(rows, -1), 4, codes.shape[-1])
    if (high := old.get("high_bits")) is not None:
        codes = codes | fields(high.reshape(rows, -1), 1 if kind == "Q5_K" else 2, 32) << 4
    others = {k: x.half() if x.dtype.is_float else x for k, x in old.items() if k != "high_bits"}
    return _marked(_panels_of(others | {"codes": codes}, kind), rows)


class QuantizedLinear:
    """`Linear` with a `QuantizedWeight`. Gradients reach the input and the bias.

    >>> blocks = Tensor(np.float16(0.5).tobytes() + bytes(range(32))).reshape(1, 34)
    >>> QuantizedLinear(QuantizedWeight(blocks, "Q8_0"))(Tensor.ones(32)).tolist()
    [248.0]
    """

    def __init__(self, weight: QuantizedWeight, bias: Tensor | None = None) -> None:
        self.out_features, self.in_features = weight.shape
        self.weight, self.bias = weight, bias

    def __call__(self, x: Tensor) -> Tensor:
        checks.tensor(self, x)
        y = self.weight._multiply(x)
        return y if self.bias is None else y + self.bias


class QuantizedEmbedding:
    """`Embedding` with a `QuantizedWeight`.

    >>> blocks = Tensor(np.float16(0.5).tobytes() + bytes(range(32))).reshape(1, 34)
    >>> QuantizedEmbedding(QuantizedWeight(blocks, "Q8_0"))(Tensor([0, 0])).shape
    (2, 32)
    """

    def __init__(self, weight: QuantizedWeight) -> None:
        self.vocab_size, self.embed_size = weight.shape
        self.weight = weight

    def __call__(self, idx: Tensor) -> Tensor:
        checks.tensor(self, idx)
        if not idx.dtype.is_int:
            raise DTypeError(f"QuantizedEmbedding: expected integer indices, got {idx.dtype}")
        return self.weight[idx]
