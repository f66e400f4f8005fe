"""The tiled matrix product on each GPU driver, against one thread per output on the same driver."""

from typing import ClassVar

from extra.bench.engines import (
    CL,
    CL_NAIVE,
    CUDA,
    GPU_ENGINES,
    NUMPY,
    TORCH_CUDA,
    VULKAN,
    VULKAN_NAIVE,
    Engine,
)
from extra.bench.rows.base import CUDA_KEEPS_UP, Goal
from extra.bench.rows.matmul import Matmul


class GpuMatmul(Matmul):
    group = "gpu"
    # NumPy's answer is the reference.
    default_engines: ClassVar[tuple[Engine, ...]] = (*GPU_ENGINES, NUMPY)
    goals: ClassVar[tuple[Goal, ...]] = (
        Goal(CL, 3, (CL_NAIVE,)),
        Goal(VULKAN, 3, (VULKAN_NAIVE,)),
        CUDA_KEEPS_UP,
    )

    @property
    def name(self) -> str:
        return f"gpu {super().name}"

    def runs_on(self, engine: Engine) -> bool:
        return engine in self.default_engines


class HalfMatmul(GpuMatmul):
    """On tensor cores, where the device has them."""

    dtype, tolerance = "float16", 2e-3  # results are rounded to 11 bits
    default_engines = (CUDA, TORCH_CUDA)
    goals = (CUDA_KEEPS_UP,)

    @property
    def name(self) -> str:
        return f"{super().name}, float16"

    def flops_and_bytes(self) -> tuple[int, int]:
        flops, nbytes = super().flops_and_bytes()
        return flops, nbytes // 2
