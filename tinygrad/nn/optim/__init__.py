"""Optimizers, gradient clipping and learning-rate schedules.

All state is in tensors, so a step works inside `TinyJit` and outside, and compiles only once. The
names that `get_state_dict` gives those tensors are a stored format: do not rename the attributes.
"""

from tinygrad.nn.optim.adam import LAMB, Adam, AdamW
from tinygrad.nn.optim.adaptive import Adagrad, RMSprop
from tinygrad.nn.optim.base import Optimizer
from tinygrad.nn.optim.clipping import clip_grad_norm_
from tinygrad.nn.optim.group import OptimizerGroup
from tinygrad.nn.optim.lbfgs import LBFGS
from tinygrad.nn.optim.momentum import LARS, SGD, Muon
from tinygrad.nn.optim.schedules import (
    CosineAnnealingLR,
    LambdaLR,
    LRSchedule,
    OneCycleLR,
    ReduceLROnPlateau,
    StepLR,
    WarmupLR,
)

__all__ = [
    "LAMB",
    "LARS",
    "LBFGS",
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "CosineAnnealingLR",
    "LRSchedule",
    "LambdaLR",
    "Muon",
    "OneCycleLR",
    "Optimizer",
    "OptimizerGroup",
    "RMSprop",
    "ReduceLROnPlateau",
    "StepLR",
    "WarmupLR",
    "clip_grad_norm_",
]
