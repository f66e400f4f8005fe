"""ONNX's ops in terms of `Tensor`'s, one family to a file. `table.py` says how they are written."""

from tinygrad.nn.onnx.ops import (
    attention,
    control,
    detection,
    elementwise,
    indexing,
    microsoft,
    norms,
    products,
    quantized,
    random,
    recurrent,
    reductions,
    resampling,
    sequences,
    shapes,
    signals,
    windows,
)
from tinygrad.nn.onnx.ops.table import RULES

__all__ = [
    "RULES",
    "attention",
    "control",
    "detection",
    "elementwise",
    "indexing",
    "microsoft",
    "norms",
    "products",
    "quantized",
    "random",
    "recurrent",
    "reductions",
    "resampling",
    "sequences",
    "shapes",
    "signals",
    "windows",
]
