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
    beam: int = 0  # ours only: the width of the search for plans
    steady: bool = False  # ours only: under TinyJit, and compiled for the sizes at hand
    exported: bool = False  # ours only: in a C program of its own

    @property
    def is_installed(self) -> bool:
        return find_spec(self.library) is not None


CPU = Engine("CPU", "tinygrad", device="CPU")
C = Engine("C", "tinygrad", device="C")
NUMPY = Engine("numpy", "numpy")
TORCH = Engine("torch", "torch")
TORCH_COMPILE = Engine("torch.compile", "torch", compiled=True)
JAX = Engine("jax", "jax")
ONNX = Engine("onnxruntime", "onnxruntime")
LLAMA_CPP = Engine("llama.cpp", "llama_cpp")
CPU_BEAM = Engine("CPU.beam", "tinygrad", device="CPU", beam=2)
EXPORTED = Engine("export_c", "tinygrad", device="CPU", exported=True)
CPU_STEADY = Engine("CPU.steady", "tinygrad", device="CPU", steady=True)

CL = Engine("CL", "tinygrad", device="CL")
CL_NAIVE = Engine("CL.naive", "tinygrad", device="CL", naive=True)
CL_BEAM = Engine("CL.beam", "tinygrad", device="CL", beam=2)
VULKAN = Engine("VULKAN", "tinygrad", device="VULKAN")
VULKAN_NAIVE = Engine("VULKAN.naive", "tinygrad", device="VULKAN", naive=True)
CUDA = Engine("CUDA", "tinygrad", device="CUDA")
TORCH_CUDA = Engine("torch.cuda", "torch", device="cuda")

PEERS = (NUMPY, TORCH, TORCH_COMPILE, JAX)
CPU_ENGINES = (CPU, C, *PEERS)
GPU_ENGINES = (CL, CL_NAIVE, CL_BEAM, VULKAN, VULKAN_NAIVE, CUDA, TORCH_CUDA)
ENGINES = (*CPU_ENGINES, ONNX, LLAMA_CPP, EXPORTED, CPU_BEAM, CPU_STEADY, *GPU_ENGINES)
