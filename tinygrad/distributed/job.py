"""This process's place in the job: its rank, its link to the others, and its threads."""

from __future__ import annotations

import importlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tinygrad.config import Settings, getenv
from tinygrad.distributed import faults, launchers
from tinygrad.distributed.heartbeat import Heartbeat
from tinygrad.distributed.link import Link
from tinygrad.distributed.watchdog import Watchdog
from tinygrad.errors import DistributedError, SettingError
from tinygrad.support.system.linux import cpu_quota

# A rank's children inherit the launcher's variables, and must not join in its place.
_PARENT_VARIABLE = "TINYGRAD_PARENT_RANK"
JOIN_SECONDS = 120.0  # long enough for many hosts to start Python from one shared disk
# Long enough for a switch to restart. Open MPI's daemons may give up by themselves from 180 s on
# (9 keepalive probes, 20 s apart), and their message says less.
LINK_SECONDS = 150.0


@dataclass
class _Job:
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    link: Link | None = None


def rank() -> int:
    """This process's number in the job, from 0.

    >>> from tinygrad import distributed
    >>> distributed.rank()
    0
    """
    return _job.rank


def world_size() -> int:
    """The number of processes in the job. It is 1 without a launcher.

    >>> from tinygrad import distributed
    >>> distributed.world_size()
    1
    """
    return _job.size


def link() -> Link:
    if _job.link is None or _job.link.process != os.getpid():
        raise DistributedError(
            f"this process is a child of rank {_job.rank}, so it cannot take part in a collective"
        )
    return _job.link


def local_rank() -> int:
    """This process's number among the ranks of its host, by which it can choose a GPU.

    >>> from tinygrad import distributed
    >>> f"CUDA:{distributed.local_rank()}"
    'CUDA:0'
    """
    return _job.local_rank


def threads_for(own: set[int], on_host: Sequence[set[int]], quota: int | None) -> int:
    """A rank's share of the CPUs that it may use. `on_host` has those of every rank, its own too.

    A launcher may have bound the ranks to different CPUs, which then are not divided again.
    """
    share = len(own) // sum(not own.isdisjoint(cpus) for cpus in on_host)
    return max(1, min(share, quota // len(on_host)) if quota else share)


def _share_threads(own: set[int], on_host: Sequence[set[int]]) -> None:
    if len(on_host) > 1 and not Settings.THREADS and not os.environ.get("THREADS", "").strip():
        Settings.THREADS = threads_for(own, on_host, cpu_quota())


def _allowed_cpus() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return set(os.sched_getaffinity(0))
    return set(range(os.cpu_count() or 1))


def _seconds(name: str, default: float) -> float:
    if not (seconds := getenv(name, default)) >= 0:
        raise SettingError(f"{name}={os.environ[name]}: expected a number of seconds from 0 up")
    return seconds


def _start_mpi() -> Any:
    try:
        return importlib.import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:  # the second if it finds no MPI library
        raise DistributedError(
            f"an MPI launcher started this process, but mpi4py cannot be loaded: {error}. "
            'Install the extra: pip install ".[mpi]"'
        ) from None


def _join() -> _Job:
    if parent := os.environ.get(_PARENT_VARIABLE):
        number, size, local = map(int, parent.split())
        return _Job(number, size, local)
    if not getenv("JOIN_MPI", 1):
        return _Job()
    launch = launchers.several()
    if not launchers.offers_mpi():
        if launch:
            raise launch.not_joined("MPI does not join them")
        return _Job()
    seconds = _seconds("JOIN_SECONDS", JOIN_SECONDS)
    link_seconds = _seconds("LINK_SECONDS", LINK_SECONDS)
    # MPICH's launcher overlooks a rank that fails before it joins, so the wait needs an end.
    watchdog = Watchdog()
    late = f"a rank waited for {seconds:g} s (JOIN_SECONDS) for the others to join"
    watchdog.limit(seconds, f"{late}, which ends the job")
    try:
        return _join_mpi(launch, watchdog, link_seconds)
    except BaseException:
        watchdog.dismiss()
        raise


def _join_mpi(launch: launchers.LauncherInfo | None, watchdog: Watchdog, seconds: float) -> _Job:
    mpi = _start_mpi()
    if (size := mpi.COMM_WORLD.size) == 1:
        if launch:
            vendor = mpi.get_vendor()[0]
            raise launch.not_joined(f"the launcher is not that of {vendor}, which mpi4py loads")
        watchdog.dismiss()
        return _Job()
    joined = Link(mpi)
    own = _allowed_cpus()
    host = mpi.COMM_WORLD.Split_type(mpi.COMM_TYPE_SHARED, joined.rank)
    _share_threads(own, host.allgather(own))
    job = _Job(joined.rank, size, host.rank, joined)
    far = sorted(set(range(size)) - set(host.allgather(joined.rank)))
    host.Free()
    seconds = mpi.COMM_WORLD.bcast(seconds)  # a launcher may not pass it on to other hosts
    heartbeat = Heartbeat(mpi, far, seconds) if far and seconds else None
    if heartbeat:
        watchdog.limit(0)
    else:
        watchdog.dismiss()
    faults.watch(mpi, joined, watchdog, heartbeat)
    os.environ[_PARENT_VARIABLE] = f"{job.rank} {job.size} {job.local_rank}"
    return job


_job = _join()
