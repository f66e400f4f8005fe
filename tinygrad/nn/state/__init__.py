"""A model's tensors by name, and the files that hold them."""

from tinygrad.nn.state.checkpoints import load_checkpoint, save_checkpoint
from tinygrad.nn.state.gguf import gguf_load
from tinygrad.nn.state.loading import load_state_dict
from tinygrad.nn.state.pytorch import torch_load
from tinygrad.nn.state.safe import safe_load, safe_load_metadata, safe_save
from tinygrad.nn.state.walk import get_parameters, get_state_dict

__all__ = [
    "get_parameters",
    "get_state_dict",
    "gguf_load",
    "load_checkpoint",
    "load_state_dict",
    "safe_load",
    "safe_load_metadata",
    "safe_save",
    "save_checkpoint",
    "torch_load",
]
