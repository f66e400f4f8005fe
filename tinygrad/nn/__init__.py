"""Layers, optimizers and model state. A model is any Python object that holds tensors."""

from tinygrad.nn import datasets, optim, state
from tinygrad.nn.layers import Conv1d, Conv2d, Embedding, Linear
from tinygrad.nn.norms import BatchNorm, BatchNorm2d, BatchNorm3d, LayerNorm

__all__ = [
    "BatchNorm",
    "BatchNorm2d",
    "BatchNorm3d",
    "Conv1d",
    "Conv2d",
    "Embedding",
    "LayerNorm",
    "Linear",
    "datasets",
    "optim",
    "state",
]
