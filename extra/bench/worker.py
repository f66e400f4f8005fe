"""An engine's own process, so that no two libraries share a thread pool or a heap."""

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import ParamSpec, Self, TypeVar

from extra.bench.engines import TORCH_CUDA, Engine

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

THREAD_VARIABLES = ("THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# With these set, OpenBLAS skips its own detection and may run kernels made for an older CPU.
HANDICAPS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def usable_cpus() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def level_the_field(threads: int) -> None:
    """Give every process started from now on the same threads, on the same CPUs."""
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(threads)), JAX_PLATFORMS="cpu")
    for name in HANDICAPS:
        os.environ.pop(name, None)
    if hasattr(os, "sched_setaffinity"):  # JAX sizes its pool from this alone
        os.sched_setaffinity(0, usable_cpus()[:threads])


def _set_up(engine: Engine) -> None:
    if engine.library == "tinygrad" and engine.device:
        os.environ["DEV"] = engine.device
    if engine.naive:
        _plan_one_thread_per_output()
    if engine == TORCH_CUDA:
        # cuDNN would otherwise round float32 operands to 10 bits, and fail the comparison.
        os.environ["NVIDIA_TF32_OVERRIDE"] = "0"


def _plan_one_thread_per_output() -> None:
    from tinygrad.codegen.gpu import driver
    from tinygrad.codegen.gpu.plan import RowPlan
    from tinygrad.config import settings

    settings().change("CACHE", 0)  # a kernel's key on disk does not cover its plan
    driver.default_plan = lambda kernel, target: RowPlan(rows=256, team=1, team_is_adjacent=False)


class Worker:
    """Runs functions in one engine's process, which starts on use and again after a crash."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._pool: ProcessPoolExecutor | None = None

    def call(
        self,
        function: Callable[Arguments, Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        if self._pool is None:
            spawn = multiprocessing.get_context("spawn")
            self._pool = ProcessPoolExecutor(1, spawn, _set_up, (self.engine,))
        try:
            return self._pool.submit(function, *args, **kwargs).result()
        except BrokenProcessPool:
            self.close()
            raise

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown()
            self._pool = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
