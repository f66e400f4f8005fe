"""The environment goes in, and what it says of the launcher that started this process comes out.

Processes that were started together but that MPI does not join would each train alone, as rank 0,
and write the same files. That is an error.
"""

from __future__ import annotations

import os
from typing import NamedTuple

from tinygrad.errors import DistributedError

# MPICH, Intel MPI, Open MPI, MVAPICH, Slurm and Cray set some of these. PMIx has no size.
_MPI_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE")
_MPI_RANKS = ("PMIX_RANK", "PMI_RANK", "PMI_ID", "PALS_RANKID", "ALPS_APP_PE")
_SLURM_BATCH_STEPS = 0xFFFFFFF0  # from here up, a step is a job's script or its interactive shell
_USE_MPIEXEC = "Start them with mpiexec"
_USE_SRUN = (
    "Start them with mpiexec, or give srun the option that suits your MPI library, such as "
    "--mpi=pmix or --mpi=pmi2 (see srun --mpi=list)"
)


class LauncherInfo(NamedTuple):
    """Several processes that were started together."""

    started: str
    cure: str

    def not_joined(self, why: str) -> DistributedError:
        return DistributedError(
            f"{self.started}, but {why}, so each would run alone. {self.cure}. "
            "If they are meant to be independent, set JOIN_MPI=0"
        )


def _number(*names: str) -> int:
    """That of the first variable that holds one, else 0."""
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal()), 0)


def _is_set(*names: str) -> bool:
    return any(name in os.environ for name in names)


def offers_mpi() -> bool:
    """Whether there may be other ranks, and a way for MPI to find them."""
    size = _number(*_MPI_SIZES)
    return size > 1 if size else _is_set(*_MPI_RANKS)


def _slurm_tasks() -> int:
    """A batch script is one process, though its SLURM_NTASKS counts the tasks of the whole job."""
    step = "SLURM_STEP_ID", "SLURM_STEPID"
    is_task = _is_set(*step, "SLURM_STEP_NUM_TASKS") or _number("SLURM_PROCID") > 0
    if not is_task or _number(*step) >= _SLURM_BATCH_STEPS:
        return 0
    return _number("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS", "SLURM_NPROCS")


def several() -> LauncherInfo | None:
    """None if nothing says that this process is one of several."""
    if _is_set("RANK", "LOCAL_RANK") and (size := _number("WORLD_SIZE")) > 1:
        return LauncherInfo(f"a launcher like torchrun started {size} processes", _USE_MPIEXEC)
    if (ranks := _number(*_MPI_SIZES)) == 1:
        return None  # mpiexec may have used the scheduler to start helpers of its own
    if (size := _slurm_tasks()) > 1:
        return LauncherInfo(f"srun started {size} tasks", _USE_SRUN)
    if (size := ranks or _number("FLUX_JOB_SIZE", "JSM_NAMESPACE_SIZE", "HOROVOD_SIZE")) > 1:
        return LauncherInfo(f"the launcher started {size} processes", _USE_MPIEXEC)
    if rank := _number(*_MPI_RANKS, "PBS_VNODENUM"):
        return LauncherInfo(f"the launcher started this process as rank {rank}", _USE_MPIEXEC)
    return None
