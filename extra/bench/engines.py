"""The engines: each is a library and a way of running it."""

from dataclasses import dataclass
from importlib.util import find_spec


@dataclass(frozen=True)
class Engine:
    name: str
    library: str
    device: str | None = None  # ours only
    compiled: bool = False  # PyTorch only

    @property
    def is_installed(self) -> bool:
        return find_spec(self.library) is not None


CPU = Engine("CPU", "tinygrad", device="CPU")
C = Engine("C", "tinygrad", device="C")
NUMPY = Engine("numpy", "numpy")
TORCH = Engine("torch", "torch")
TORCH_COMPILE = Engine("torch.compile", "torch", compiled=True)
JAX = Engine("jax", "jax")

PEERS = (NUMPY, TORCH, TORCH_COMPILE, JAX)
ENGINES = (CPU, C, *PEERS)
