"""The tiled matrix product on each GPU driver, against one thread per output on the same driver."""

from extra.bench.engines import CL, CL_NAIVE, GPU_ENGINES, NUMPY, VULKAN, VULKAN_NAIVE, Engine
from extra.bench.rows.base import CUDA_KEEPS_UP, Goal
from extra.bench.rows.matmul import Matmul


class GpuMatmul(Matmul):
    default_engines = (*GPU_ENGINES, NUMPY)  # NumPy's answer is the reference
    goals = (Goal(CL, 3, (CL_NAIVE,)), Goal(VULKAN, 3, (VULKAN_NAIVE,)), CUDA_KEEPS_UP)

    @property
    def name(self) -> str:
        return f"gpu {super().name}"

    def runs_on(self, engine: Engine) -> bool:
        return engine in self.default_engines
