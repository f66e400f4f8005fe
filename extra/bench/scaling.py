"""Data-parallel training over MPI on this machine: throughput, traffic and the optimizer's memory.

python -m extra.bench scaling                    # prints the figures and the goals
python -m extra.bench scaling --export docs      # also writes the tables of docs/scaling.md
"""

import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from extra.bench import store
from extra.bench.rows.catalogue import SMALL_MLP
from extra.bench.rows.examples import TrainCNN, TrainGPT
from extra.bench.rows.training import TrainingRow
from extra.bench.worker import THREAD_VARIABLES, usable_cpus

ROWS = {row.name.replace("train", "scaling", 1): row for row in (SMALL_MLP, TrainCNN(), TrainGPT())}
ALONE, PARALLEL, SHARDED, DDP = "independent", "data-parallel", "sharded state", "PyTorch DDP"
RANKS, MEMORY_RANKS = 2, (1, 2, 4)
SHARE_OF_ALONE = 0.85
MEMORY_SLACK = 1.02  # for the rounding of shards, and the step counts that every rank keeps

HOSTS = (8, 64)
NETWORKS = {"10 Gbit/s, 25 µs": (10e9 / 8, 25e-6), "100 Gbit/s, 2 µs": (100e9 / 8, 2e-6)}
BEGIN, END = "<!-- measured -->", "<!-- end of measured -->"
MIB = 1 << 20


@dataclass(frozen=True)
class Figures:
    rates: dict[str, list[float]]  # in each round, the steps per second of all ranks together
    losses: dict[str, list[float]]  # rank 0's first
    collectives: int  # in one step
    nbytes: int
    state_bytes: dict[int, int]  # by the number of ranks

    def seconds(self, way: str) -> float:
        """Of one step on one rank."""
        return RANKS / statistics.median(self.rates[way])

    def ratio(self, way: str, other: str) -> float:
        pairs = zip(self.rates[way], self.rates[other], strict=True)
        return statistics.median(ours / theirs for ours, theirs in pairs)

    def agrees(self) -> bool:
        right, tolerance = self.losses[DDP], TrainingRow.tolerance
        return all(
            np.allclose(self.losses[way], right, tolerance, 0) for way in (PARALLEL, SHARDED)
        )

    def estimate(self, hosts: int, bytes_per_second: float, latency: float) -> float:
        """The share of linear scaling. docs/scaling.md explains the terms."""
        sending = 2 * (hosts - 1) / hosts * self.nbytes / bytes_per_second
        waiting = self.collectives * (math.ceil(math.log2(hosts)) + 2 * (hosts - 1)) * latency
        local = max(self.seconds(PARALLEL), self.seconds(ALONE))
        return self.seconds(ALONE) / (local + sending + waiting)


def _mpiexec() -> str | None:
    folders = [str(Path(sys.executable).parent), os.environ.get("PATH", "")]
    return shutil.which("mpiexec", path=os.pathsep.join(folders))


def obstacle() -> str | None:
    if not (_mpiexec() and find_spec("mpi4py") and find_spec("torch")):
        return "it needs mpiexec, mpi4py and PyTorch, which `make bench` installs"
    return f"it needs {RANKS} CPUs" if len(usable_cpus()) < RANKS else None


def _launch(ranks: int, task: str, name: str, rounds: int) -> Any:
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    variables = dict.fromkeys(THREAD_VARIABLES, "1") | {
        "GLOO_SOCKET_IFNAME": loopback,
        "DEV": "CPU",
    }
    with tempfile.TemporaryDirectory() as folder:
        program = [
            sys.executable,
            "-m",
            "extra.bench.scaling_rank",
            task,
            name,
            str(rounds),
            folder,
        ]
        job = subprocess.run(
            [str(_mpiexec()), "-n", str(ranks), *program],
            cwd=Path(__file__).parents[2],
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
        )
        if job.returncode:
            raise RuntimeError(f"mpiexec ended with status {job.returncode}")
        return json.loads(Path(folder, "result.json").read_text())


def measure(name: str, rounds: int) -> Figures:
    state = {ranks: _launch(ranks, "memory", name, rounds) for ranks in MEMORY_RANKS}
    return Figures(**_launch(RANKS, "speed", name, rounds), state_bytes=state)


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def tables(measured: Mapping[str, Figures], cpu: str) -> str:
    rows = [(name.removeprefix("scaling "), figures) for name, figures in measured.items()]
    ways = (ALONE, PARALLEL, SHARDED, DDP)
    speed = _table(
        ["Model", *(f"{way}, ms" for way in ways), "of independent", "over DDP"],
        (
            [
                name,
                *(f"{1e3 * f.seconds(way):.3g}" for way in ways),
                f"{f.ratio(PARALLEL, ALONE):.0%}",
                f"{f.ratio(PARALLEL, DDP):.2f}x",
            ]
            for name, f in rows
        ),
    )
    memory = _table(
        ["Model", "Gradients, MiB", "Collectives"]
        + [f"State on {n} rank{'s' * (n > 1)}, MiB" for n in MEMORY_RANKS],
        (
            [name, f"{f.nbytes / MIB:.2f}", str(f.collectives)]
            + [f"{f.state_bytes[n] / MIB:.2f}" for n in MEMORY_RANKS]
            for name, f in rows
        ),
    )
    estimate = _table(
        ["Model", "Network", *(f"{hosts} hosts (estimate)" for hosts in HOSTS)],
        (
            [name, network, *(f"{f.estimate(hosts, *link):.0%}" for hosts in HOSTS)]
            for name, f in rows
            for network, link in NETWORKS.items()
        ),
    )
    return "\n\n".join(
        [
            "## Measured on one host",
            f"The time of a step with {RANKS} ranks of one thread, on {cpu}:",
            speed,
            "What a step averages, and what AdamW holds on each rank with `shard_state=True`:",
            memory,
            "## An estimate for many hosts",
            "The share of linear scaling. These figures are worked out, and **were not measured**.",
            estimate,
        ]
    )


def write_tables(page: Path, measured: Mapping[str, Figures], cpu: str) -> None:
    """Replace what lies between the page's markers. A new page holds only the tables."""
    text = page.read_text("utf-8") if page.exists() else f"{BEGIN}\n{END}\n"
    if BEGIN not in text or END not in text.partition(BEGIN)[2]:
        raise ValueError(f"{page} lacks the lines {BEGIN} and {END}, between which the tables go")
    before, after = text.partition(BEGIN)[0], text.rpartition(END)[2]
    text = f"{before}{BEGIN}\n\n{tables(measured, cpu)}\n\n{END}{after}"
    store.write_whole(page, lambda path: path.write_text(text, "utf-8"))
