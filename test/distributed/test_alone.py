"""Without a launcher, collectives are identities and need no MPI. Arguments are still checked."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from tinygrad import Tensor, TinyJit, Variable, dtypes, nn
from tinygrad import distributed as dist
from tinygrad.distributed import job
from tinygrad.distributed.job import threads_for
from tinygrad.errors import DistributedError, JitError, ShapeError

COLLECTIVES = [dist.all_reduce, dist.all_gather, dist.reduce_scatter, dist.broadcast]


def run_without_mpi4py(code, **variables):
    return subprocess.run(
        [sys.executable, "-c", f"import sys; sys.modules['mpi4py'] = None; {code}"],
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])} | variables,
        capture_output=True,
        text=True,
    )


def test_the_package_is_imported_on_first_use_and_needs_no_mpi4py():
    result = run_without_mpi4py(
        "import tinygrad; assert 'tinygrad.distributed' not in sys.modules; "
        "d = tinygrad.distributed; d.barrier(); print(d.rank(), d.world_size())"
    )
    assert result.stdout == "0 1\n", result.stderr


def test_a_lone_rank_needs_no_call_that_windows_lacks():
    result = run_without_mpi4py(
        "import os, signal; from tinygrad import Tensor, nn; "
        "del os.sched_yield, os.sched_getaffinity, os.register_at_fork, signal.SIGKILL; "
        "from tinygrad import distributed as d; d.link._give_way(); d.barrier(); "
        "print(d.all_reduce(Tensor([1], 'NUMPY')).tolist())"
    )
    assert result.stdout == "[1]\n", result.stderr


def test_under_a_launcher_a_missing_mpi4py_is_explained():
    result = run_without_mpi4py("import tinygrad.distributed", PMI_SIZE="2")
    assert result.returncode and 'pip install ".[mpi]"' in result.stderr.splitlines()[-1]


SRUN = {"SLURM_NTASKS": "4", "SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_ID": "0", "SLURM_PROCID": "0"}
TORCHRUN = {"WORLD_SIZE": "4", "RANK": "0"}


@pytest.fixture
def join(monkeypatch):
    """Joins a job under these variables alone, with an MPI library that finds no other rank."""
    lone = SimpleNamespace(COMM_WORLD=SimpleNamespace(size=1), get_vendor=lambda: ("MPICH", ()))
    monkeypatch.setattr(job, "_start_mpi", lambda: lone)

    def under(variables):
        with mock.patch.dict(os.environ, variables, clear=True):
            return job._join()

    return under


@pytest.mark.parametrize(
    ("variables", "phrase"),
    [
        (SRUN, "srun started 4 tasks, but MPI does not join them.*--mpi="),
        ({"SLURM_NTASKS": "4", "SLURM_PROCID": "3"}, "srun started 4 tasks"),
        (SRUN | {"PMIX_RANK": "0"}, "not that of MPICH.*--mpi="),
        (SRUN | {"PMI_SIZE": "4", "PMI_RANK": "0"}, "not that of MPICH.*--mpi="),
        ({"OMPI_COMM_WORLD_SIZE": "2"}, "started 2 processes.*not that of MPICH"),
        ({"PMIX_RANK": "1"}, "as rank 1"),
        (TORCHRUN, "torchrun started 4 processes.*mpiexec"),
        (TORCHRUN | {"PMI_SIZE": "1"}, "torchrun started 4"),
        ({"FLUX_JOB_SIZE": "3"}, "started 3 processes"),
        ({"HOROVOD_SIZE": "2"}, "started 2 processes"),
    ],
)
def test_processes_that_mpi_does_not_join_are_refused_unless_meant_so(join, variables, phrase):
    with pytest.raises(DistributedError, match=f"{phrase}.*JOIN_MPI=0"):
        join(variables)
    assert join(variables | {"JOIN_MPI": "0"}).size == 1


@pytest.mark.parametrize(
    "variables",
    [
        pytest.param({"SLURM_NTASKS": "4", "SLURM_PROCID": "0"}, id="a batch script"),
        pytest.param(SRUN | {"SLURM_STEP_ID": "4294967290"}, id="salloc's shell"),
        pytest.param(SRUN | {"SLURM_STEP_NUM_TASKS": "1"}, id="srun -n 1 in a larger job"),
        pytest.param(SRUN | {"PMI_SIZE": "1", "PMI_RANK": "0"}, id="mpiexec -n 1 under Slurm"),
        pytest.param({"PMIX_RANK": "0"}, id="one rank of PMIx"),
        pytest.param({"WORLD_SIZE": "4"}, id="a size that no launcher set"),
    ],
)
def test_a_process_that_is_alone_runs(join, variables):
    assert join(variables).size == 1


def test_plain_srun_is_refused_by_the_import_even_without_mpi4py():
    result = run_without_mpi4py("import tinygrad.distributed", **SRUN)
    assert result.returncode and "--mpi=" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("collective", COLLECTIVES)
def test_a_collective_gives_a_copy_that_gradients_flow_through(collective):
    x = Tensor([1.0, 2.0])
    assert collective(x).square().sum().gradient(x)[0].tolist() == [2, 4]
    assert (collective(x).add_(1).tolist(), x.tolist()) == ([2, 3], [1, 2])


def test_integers_have_a_float_mean_and_a_wide_sum_as_they_do_with_more_ranks():
    assert dist.all_reduce(Tensor([True])).dtype is dtypes.int64
    assert dist.all_reduce(Tensor([1]), "mean").dtype is dtypes.float32


class OwnStep(nn.optim.SGD):
    def step(self):
        pass


@pytest.mark.parametrize(
    ("call", "error", "phrase"),
    [
        (lambda x: dist.all_reduce([1]), TypeError, "all_reduce: expected a tensor"),
        (lambda x: dist.all_reduce(x, "avg"), ValueError, "unknown op 'avg'"),
        (lambda x: dist.all_reduce(x[: Variable("n", 1, 2).bind(2)]), ShapeError, "symbolic"),
        (lambda x: dist.broadcast(x, 1), ValueError, "a rank from 0 to 0"),
        (lambda x: dist.all_gather(x, 1), IndexError, "all_gather"),
        (lambda x: dist.all_gather(x, sizes=[3]), ShapeError, "do not fit"),
        (lambda x: dist.all_gather(x, sizes=[2, 2]), ShapeError, "one for each rank"),
        (lambda x: dist.reduce_scatter(x, sizes=[3]), ShapeError, "do not add up"),
        (lambda x: dist.reduce_scatter(x[0]), ShapeError, "no axis to cut"),
        (lambda x: dist.part((x, x)), TypeError, "each item"),
        (lambda x: dist.part(3), TypeError, "got int"),
        (lambda x: dist.data_parallel([x]), TypeError, "expected an optimizer"),
        (lambda x: dist.data_parallel(OwnStep([x]), shard_state=True), TypeError, "cannot shard"),
        (lambda x: TinyJit(lambda: dist.data_parallel(OwnStep([x])))(), JitError, "outside"),
    ],
)
def test_bad_arguments_are_refused(call, error, phrase):
    with pytest.raises(error, match=phrase):
        call(Tensor([1.0, 2.0]))


def test_threads_are_divided_only_among_the_ranks_that_share_the_cpus():
    left, right = set(range(8)), set(range(8, 16))
    assert threads_for(left, [left] * 3, None) == 2
    assert threads_for(left, [left, right], None) == 8
    assert threads_for(left, [left, left, right, right], None) == 4
    assert threads_for(left, [left, right], quota=6) == 3
    assert threads_for({0}, [{0}] * 4, None) == 1
