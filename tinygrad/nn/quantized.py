"""Matrices that stay quantised in memory, and layers over them.

A lazy float tensor that a model held would be computed and kept by `TinyJit`. So these hold only
packed planes, and each call builds the expression that unpacks them inside its kernel.
"""

from __future__ import annotations

from tinygrad.config import no_grad
from tinygrad.dtype import dtypes
from tinygrad.errors import DTypeError, ShapeError
from tinygrad.nn import checks
from tinygrad.nn.quant_formats import FORMATS
from tinygrad.tensor import Tensor


class QuantizedWeight:
    """A constant matrix in one of GGUF's formats: Q8_0, Q4_0, Q4_K, Q5_K or Q6_K.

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
        with no_grad():
            self.planes = {
                name: plane.contiguous().requires_grad_(False)
                for name, plane in form.planes(blocks).items()
            }
            Tensor.realize(*self.planes.values())

    def dequantize(self) -> Tensor:
        """The whole matrix, as a lazy expression. Use it and let it go.

        >>> blocks = Tensor(np.float16(0.5).tobytes() + bytes(range(32))).reshape(1, 34)
        >>> QuantizedWeight(blocks, "Q8_0").dequantize()[0, :3].tolist()
        [0.0, 0.5, 1.0]
        """
        return FORMATS[self.kind].join(self.planes)

    def __getitem__(self, rows: Tensor) -> Tensor:
        """Only these rows are read and unpacked."""
        chosen = {name: x._indexed("Embedding", rows.flatten()) for name, x in self.planes.items()}
        return FORMATS[self.kind].join(chosen).reshape(*rows.shape, self.shape[1])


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
        return x.linear(self.weight.dequantize().transpose(), self.bias)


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
