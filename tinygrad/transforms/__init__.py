"""Functions of functions: loops, batching, derivatives, and wrappers that change a gradient."""

from tinygrad.transforms.derivatives import hessian, jacobian, jvp
from tinygrad.transforms.loops import scan, while_loop
from tinygrad.transforms.mapping import vmap
from tinygrad.transforms.wrappers import checkpoint, custom_gradient, function

__all__ = [
    "checkpoint",
    "custom_gradient",
    "function",
    "hessian",
    "jacobian",
    "jvp",
    "scan",
    "vmap",
    "while_loop",
]
