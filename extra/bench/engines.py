"""The engines: each is a library and a way of running it."""

from dataclasses import dataclass
from importlib.util import find_spec


@dataclass(frozen=True)
class Engine:
    name: str
    library: str
    device: str | None = None  # as that library spells it
    compiled: bool = False  # PyTorch only
    naive: bool = False  # ours only: one thread for each output of a matrix product

    @property
    def is_installed(self) -> bool:
        return find_spec(self.library) is not None


CPU = Engine("CPU", "tinygrad", device="CPU")
C = Engine("C", "tinygrad", device="C")
NUMPY = Engine("numpy", "numpy")
TORCH = Engine("torch", "torch")
TORCH_COMPILE = Engine("torch.compile", "torch", compiled=True)
JAX = Engine("jax", "jax")

CL = Engine("CL", "tinygrad", device="CL")
CL_NAIVE = Engine("CL.naive", "tinygrad", device="CL", naive=True)
VULKAN = Engine("VULKAN", "tinygrad", device="VULKAN")
VULKAN_NAIVE = Engine("VULKAN.naive", "tinygrad", device="VULKAN", naive=True)
CUDA = Engine("CUDA", "tinygrad", device="CUDA")
TORCH_CUDA = Engine("torch.cuda", "torch", device="cuda")

PEERS = (NUMPY, TORCH, TORCH_COMPILE, JAX)
CPU_ENGINES = (CPU, C, *PEERS)
GPU_ENGINES = (CL, CL_NAIVE, VULKAN, VULKAN_NAIVE, CUDA, TORCH_CUDA)
ENGINES = (*CPU_ENGINES, *GPU_ENGINES)
