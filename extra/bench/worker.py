"""An engine's own process, so that no two libraries share a thread pool or a heap."""

import multiprocessing
import os
import signal
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from typing import ParamSpec, Self, TypeVar

from extra.bench import store
from extra.bench.engines import TORCH_CUDA, Engine

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

THREAD_VARIABLES = ("THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# With these set, OpenBLAS skips its own detection and may run kernels made for an older CPU.
HANDICAPS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
# Ours, and torch.compile's, which keeps its precompiled headers among the temporary files.
CACHE_VARIABLES = ("CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR")


def usable_cpus() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def level_the_field(threads: int) -> None:
    """Give every process started from now on the same threads, on the same CPUs."""
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(threads)), JAX_PLATFORMS="cpu")
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(store.folder() / "inductor"))
    for name in HANDICAPS:
        os.environ.pop(name, None)
    if hasattr(os, "sched_setaffinity"):  # JAX sizes its pool from this alone
        os.sched_setaffinity(0, usable_cpus()[:threads])


def _set_up(engine: Engine, empty_cache: str | None) -> None:
    if empty_cache:
        os.environ.update(dict.fromkeys(CACHE_VARIABLES, empty_cache))
        os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
        tempfile.tempdir = empty_cache
    if engine.beam:
        os.environ["BEAM"] = str(engine.beam)
    if engine.library == "tinygrad" and engine.device:
        os.environ["DEV"] = engine.device
    if engine.naive:
        _plan_one_thread_per_output()
    if engine == TORCH_CUDA:
        # cuDNN would otherwise round float32 operands to 10 bits, and fail the comparison.
        os.environ["NVIDIA_TF32_OVERRIDE"] = "0"


def _plan_one_thread_per_output() -> None:
    from tinygrad.codegen.gpu import driver
    from tinygrad.codegen.gpu.rows import RowPlan
    from tinygrad.config import settings

    settings().change("CACHE", 0)  # a kernel's key on disk does not cover its plan
    driver.default_plan = lambda kernel, target: RowPlan(rows=256, team=1, team_is_adjacent=False)


class Worker:
    """Runs functions in one engine's process, which starts on use and again after a crash."""

    def __init__(self, engine: Engine, empty_cache: bool = False) -> None:
        self.engine = engine
        self._wants_empty_cache = empty_cache or engine.beam > 0
        self._cache: tempfile.TemporaryDirectory[str] | None = None
        self._process_id: int | None = None
        self._pool: ProcessPoolExecutor | None = None

    def call(
        self,
        function: Callable[Arguments, Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        self.resume()
        try:
            return (self._pool or self._start()).submit(function, *args, **kwargs).result()
        except BrokenProcessPool:
            self._process_id = None
            self.close()
            raise

    def pause(self) -> None:
        """Stop the process until its next call, so that its idle threads cannot spin."""
        self._signal("SIGSTOP")

    def resume(self) -> None:
        self._signal("SIGCONT")

    def close(self) -> None:
        self.resume()
        if self._pool is not None:
            self._pool.shutdown()
        if self._cache is not None:
            self._cache.cleanup()
        self._pool = self._cache = self._process_id = None

    def _start(self) -> ProcessPoolExecutor:
        if self._wants_empty_cache:
            self._cache = tempfile.TemporaryDirectory(prefix="bench-", ignore_cleanup_errors=True)
        settings = (self.engine, self._cache.name if self._cache else None)
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _set_up, settings)
        self._process_id = self._pool.submit(os.getpid).result()
        return self._pool

    def _signal(self, name: str) -> None:
        if self._process_id is not None and hasattr(signal, name):
            with suppress(ProcessLookupError):  # it crashed, which the next call reports
                os.kill(self._process_id, getattr(signal, name))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
