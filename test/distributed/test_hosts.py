"""Jobs across three hosts, over TCP, with MPICH and with the system's Open MPI."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from checkers import missing

from test.distributed.hosts import NAMES, Hosts
from tinygrad import nn

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
LINKS = Path(__file__).parent / "ranks" / "links.py"
SECONDS = 3  # for LINK_SECONDS
PATIENCE_SECONDS = 90  # a job that hangs fails the test. TCP itself would give up far later
ENVIRONMENT = {"PYTHONPATH": str(ROOT), "DEV": "NUMPY", "OPENBLAS_NUM_THREADS": "1"}
STEPS = 3
# The example, but it saves after each step, and can then wait for the cut.
GPT = """
import os, time
from examples import train_gpt as gpt
gpt.SAVE_EVERY, save = 1, gpt.distributed.save_checkpoint
def save_and_wait(*arguments):
    save(*arguments)
    if folder := os.environ.get("WAIT_FOR_CUT"):
        os.write(1, b"ready\\n")
        while "cut2" not in os.listdir(folder):
            time.sleep(0.05)
gpt.distributed.save_checkpoint = save_and_wait
gpt.main()
"""


def wait_until(is_done, describe):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not is_done():
        assert time.monotonic() < deadline, describe()
        time.sleep(0.1)


class Job:
    def __init__(self, mpi, hosts, *program, **variables):
        variables = ENVIRONMENT | {"LINK_SECONDS": SECONDS} | variables
        names = ",".join(NAMES)
        if mpi == "mpich":
            words = [Path(sys.executable).with_name("mpiexec.hydra"), "-hosts", names]
            words += ["-launcher", "ssh", "-launcher-exec", hosts.ssh]
        else:
            words = ["mpiexec.openmpi", "--allow-run-as-root", "--bind-to", "none", "--host", names]
            words += ["--mca", "plm_rsh_agent", hosts.ssh, "--mca", "plm_rsh_no_tree_spawn", 1]
            variables["MPI4PY_LIBMPI"] = "libmpi.so.40"
        words += ["-n", 3, "env", *(f"{name}={value}" for name, value in variables.items())]
        line = shlex.join(map(str, ["exec", *words, sys.executable, *program]))
        self._hosts, self._log = hosts, hosts.folder / "log"
        with self._log.open("w") as log:
            self._launcher = subprocess.Popen(
                hosts.command(0, line), stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def output(self):
        return self._log.read_text(errors="replace")

    def cut_when_ready(self):
        wait_until(lambda: "ready" in self.output() or self._launcher.poll(), self.output)
        assert self._launcher.poll() is None, self.output()
        self._hosts.cut(2)
        return self

    def end(self):
        """The launcher's status and output, once every process on every host has ended."""
        wait_until(lambda: self._launcher.poll() is not None, self.output)
        wait_until(lambda: not self._hosts.left(), self._hosts.left)
        return self._launcher.returncode, self.output()


@contextlib.contextmanager
def three_hosts():
    # The path is short, since sockets go under it.
    with tempfile.TemporaryDirectory(prefix="tg") as folder, Hosts(folder).running() as hosts:
        yield hosts


@pytest.fixture(scope="module", params=["mpich", "openmpi"])
def mpi(request):
    if not (sys.platform == "linux" and shutil.which("ip")):
        missing("network namespaces need Linux and `ip`. On Debian, install iproute2")
    if not (find_spec("mpi4py") and Path(sys.executable).with_name("mpiexec.hydra").exists()):
        missing('mpi4py or MPICH was not found. Run pip install ".[mpi]"')
    if request.param == "openmpi" and not shutil.which("mpiexec.openmpi"):
        missing("Open MPI was not found. On Debian, install openmpi-bin")
    try:
        with three_hosts():
            return request.param
    except subprocess.CalledProcessError as error:
        missing(f"cannot make network namespaces, which takes root: {error.stderr.strip()}")


def training(checkpoint):
    (text := checkpoint.with_name("text")).write_text("the cat sat on the mat, and ate it.\n" * 20)
    return ["-c", GPT, text, "--checkpoint", checkpoint, "--steps", str(STEPS), "--sample", "0"]


@pytest.fixture(scope="module")
def trained_alone(tmp_path_factory):
    path = tmp_path_factory.mktemp("alone") / "run"
    subprocess.run([sys.executable, *training(path)], env=os.environ | ENVIRONMENT, check=True)
    return nn.state.safe_load(path)


def test_a_cut_ends_the_example_and_it_resumes_to_the_weights_of_one_process(
    mpi, trained_alone, tmp_path
):
    program = training(path := tmp_path / "run")
    with three_hosts() as hosts:
        job = Job(mpi, hosts, *program, WAIT_FOR_CUT=hosts.folder)
        wait_until(lambda: job.output().count("ready") == 3, job.output)
        saved = path.read_bytes()
        status, output = job.cut_when_ready().end()
    assert status != 0, output
    assert f"heard nothing from rank 2 for {SECONDS} s (LINK_SECONDS) in all_reduce" in output
    assert path.read_bytes() == saved

    with three_hosts() as hosts:
        status, output = Job(mpi, hosts, *program, "--resume").end()
        traffic = [count for host in range(3) for count in hosts.traffic(host)]
    assert status == 0, output
    parameters = int(re.search(r"([\d,]+) parameters", output)[1].replace(",", ""))
    # In each step, a rank sends and receives two thirds of the float32 gradients twice.
    assert min(traffic) > (STEPS - 1) * 2 * (2 / 3) * 4 * parameters
    ours = nn.state.safe_load(path)
    assert list(ours) == list(trained_alone)
    for name in (name for name in ours if name.startswith(("model.", "optimizer.m."))):
        actual, right = ours[name].numpy(), trained_alone[name].numpy()
        if name.endswith("qkv.bias"):  # that of the keys has no gradient, so Adam follows rounding
            actual, right = (bias.reshape(3, -1)[::2] for bias in (actual, right))
        np.testing.assert_allclose(actual, right, atol=2e-5, err_msg=name)  # a step is about 1e-3


def run_all(run, cases):
    """They mostly wait, so they run at once."""
    with ThreadPoolExecutor(len(cases)) as pool:
        return dict(zip(cases, pool.map(run, cases), strict=True))


def test_a_cut_ends_the_job_wherever_the_ranks_are(mpi):
    limit = f"for {SECONDS} s (LINK_SECONDS)"
    phrases = {
        "start": f"waited for {SECONDS} s (JOIN_SECONDS)",
        "collective": f"heard nothing from rank 2 {limit} in all_reduce (max) of float32 (3,)",
        "busy": f"heard nothing from rank 2 {limit} after barrier",
        "abort": f"heard nothing from rank 2 {limit} at the end of the program",
        "finalize": f"waited {limit} in MPI_Finalize",
    }

    def run(case):
        variables = {"JOIN_SECONDS": SECONDS} if case == "start" else {}
        with three_hosts() as hosts:
            return Job(mpi, hosts, LINKS, case, hosts.folder, **variables).cut_when_ready().end()

    for case, (status, output) in run_all(run, phrases).items():
        assert status != 0 and phrases[case] in output, f"{case}: {output}"


def test_ranks_are_on_separate_hosts_and_a_slow_one_is_waited_for(mpi):
    def run(case):
        with three_hosts() as hosts:
            return Job(mpi, hosts, LINKS, case).end()

    results = run_all(run, ["slow", "own_finalize"])
    assert results["own_finalize"] == (0, "")
    status, output = results["slow"]
    assert status == 0, output
    assert sorted(output.splitlines()) == [f"host{n} has rank {n}, local rank 0" for n in range(3)]
