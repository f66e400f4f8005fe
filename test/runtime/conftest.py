"""Runs a script in a new interpreter, for tests of what a process does from its start."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import tinygrad


@pytest.fixture
def run_script():
    def run(source, **environment):
        done = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(source)],
            cwd=Path(tinygrad.__file__).parents[1],
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    return run
