"""Optimizers, gradient clipping and learning-rate schedules.

All state is in tensors, so a step works inside `TinyJit` and outside, and compiles only once. The
names that `get_state_dict` gives those tensors are a stored format: do not rename the attributes.
"""

from tinygrad.nn.optim.adam import LAMB, Adam, AdamW
from tinygrad.nn.optim.base import Optimizer
from tinygrad.nn.optim.clipping import clip_grad_norm_
from tinygrad.nn.optim.group import OptimizerGroup
from tinygrad.nn.optim.momentum import LARS, SGD, Muon
from tinygrad.nn.optim.schedules import CosineAnnealingLR, LRSchedule, OneCycleLR, StepLR, WarmupLR

__all__ = [
    "LAMB",
    "LARS",
    "SGD",
    "Adam",
    "AdamW",
    "CosineAnnealingLR",
    "LRSchedule",
    "Muon",
    "OneCycleLR",
    "Optimizer",
    "OptimizerGroup",
    "StepLR",
    "WarmupLR",
    "clip_grad_norm_",
]
