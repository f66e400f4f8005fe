"""The benchmark's bookkeeping. Nothing here depends on how fast anything is."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from extra.bench import options, speed
from extra.bench.engines import CPU, JAX, NUMPY, PEERS, C
from extra.bench.rows.base import Goal
from extra.bench.rows.conv import Conv
from extra.bench.rows.matmul import Matmul


def test_a_goal_is_judged_against_the_fastest_rival_that_ran():
    goal = Goal(CPU, 0.85, PEERS)
    assert goal.judge({CPU: 4.0, C: 0.5, NUMPY: 3.0, JAX: 2.0}) == (JAX, 0.5)
    assert goal.judge({CPU: 4.0, C: 0.5}) is None


@pytest.mark.parametrize("wrong", [[1.0, 2.01], [1.0, np.nan], [[1.0, 2.0]]])
def test_a_wrong_answer_earns_no_time(wrong):
    right = np.array([1.0, 2.0])
    errors = speed.compare({CPU: np.array(wrong), C: right, NUMPY: right})
    timing = speed.Timing(Matmul(1, 1, 2), {CPU: [1.0], C: [2.0], NUMPY: [3.0]}, errors)
    assert timing.seconds == {C: 2.0, NUMPY: 3.0}
    assert not timing.is_sound


def test_shapes_on_the_command_line_replace_the_default_rows():
    chosen = options.parse(["--matmul", "3x5x7", "--conv", "1x2x9x9x4x5x2", "--engines", "CPU"])
    assert chosen.speed_rows == [Matmul(3, 5, 7), Conv(1, 2, 9, 9, 4, kernel=5, stride=2)]
    assert chosen.memory_rows == {}


def test_a_row_runs_and_agrees_with_numpy():
    arguments = ["--matmul", "37x41x43", "--engines", "CPU,numpy", "--rounds", "1"]
    result = subprocess.run(
        [sys.executable, "-m", "extra.bench", *arguments],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "x numpy; goal 0.85x" in result.stdout
