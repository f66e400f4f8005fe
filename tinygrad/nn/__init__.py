"""Layers, optimizers and model state. A model is any Python object that holds tensors."""

import importlib as _importlib
from typing import TYPE_CHECKING as _TYPE_CHECKING

from tinygrad.nn import datasets, optim, state
from tinygrad.nn.attention import MultiheadAttention, TransformerEncoderLayer
from tinygrad.nn.convolutions import Conv1d, Conv2d, ConvTranspose1d, ConvTranspose2d
from tinygrad.nn.layers import Embedding, Linear
from tinygrad.nn.norms import (
    BatchNorm,
    BatchNorm2d,
    BatchNorm3d,
    GroupNorm,
    InstanceNorm,
    LayerNorm,
    LayerNorm2d,
    RMSNorm,
)
from tinygrad.nn.recurrent import GRU, LSTM, GRUCell, LSTMCell

__all__ = [
    "GRU",
    "LSTM",
    "BatchNorm",
    "BatchNorm2d",
    "BatchNorm3d",
    "Conv1d",
    "Conv2d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "Embedding",
    "GRUCell",
    "GroupNorm",
    "InstanceNorm",
    "LSTMCell",
    "LayerNorm",
    "LayerNorm2d",
    "Linear",
    "MultiheadAttention",
    "RMSNorm",
    "TransformerEncoderLayer",
    "datasets",
    "onnx",
    "optim",
    "state",
]

if _TYPE_CHECKING:
    from tinygrad.nn import onnx
else:

    def __getattr__(name: str) -> object:
        if name == "onnx":  # not every program needs it
            return _importlib.import_module("tinygrad.nn.onnx")
        raise AttributeError(f"module 'tinygrad.nn' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
