"""Start ranks on this machine. A launch is slow, so each program in ranks/ makes many checks."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from checkers import missing

ROOT = Path(__file__).parents[2]
PROGRAMS = Path(__file__).parent / "ranks"


class Launcher:
    def __init__(self, mpiexec):
        self.mpiexec, self.started = mpiexec, []

    def start(self, ranks, program, *arguments, **variables):
        """With `ranks` of None, there is no mpiexec."""
        launcher = [self.mpiexec, "-n", str(ranks)] if ranks else []
        environment = {k: v for k, v in os.environ.items() if k != "THREADS"} | variables
        job = subprocess.Popen(
            [*launcher, sys.executable, PROGRAMS / program, *map(str, arguments)],
            env=environment | {"PYTHONPATH": str(ROOT)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.started.append(job)
        return job

    def run(self, *arguments, **variables):
        """The exit status and all the output. A job that hangs fails the test."""
        job = self.start(*arguments, **variables)
        output = job.communicate(timeout=240)[0]
        return job.returncode, output

    def check(self, ranks, program, *arguments):
        status, output = self.run(ranks, program, *arguments)
        assert status == 0, output
        defined = (PROGRAMS / program).read_text().count("\ndef check_")
        assert defined and output.count(f"passed {defined} checks") == ranks, output


@pytest.fixture
def launcher():
    beside_python = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    if not (find_spec("mpi4py") and (mpiexec := shutil.which("mpiexec", path=beside_python))):
        missing('mpi4py or mpiexec was not found. Run pip install ".[mpi]"')
    launcher = Launcher(mpiexec)
    yield launcher
    for job in launcher.started:
        job.terminate()  # mpiexec passes it on
        job.wait()
        job.stdout.close()
