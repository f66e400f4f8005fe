"""The benchmark's bookkeeping. Nothing here depends on how fast anything is."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from extra.bench import options, speed
from extra.bench.engines import CL, CL_NAIVE, CPU, CPU_ENGINES, CUDA, JAX, NUMPY, PEERS, C
from extra.bench.rows.base import Goal
from extra.bench.rows.conv import Conv
from extra.bench.rows.gpu import GpuMatmul
from extra.bench.rows.matmul import Matmul
from extra.bench.worker import Worker


def test_a_goal_is_judged_against_the_fastest_rival_that_ran():
    goal = Goal(CPU, 0.85, PEERS)
    assert goal.judge({CPU: [4.0], C: [0.5], NUMPY: [3.0], JAX: [2.0]}) == (JAX, 0.5)
    assert goal.judge({CPU: [4.0], C: [0.5]}) is None


def test_a_ratio_is_the_median_of_each_rounds_ratio():
    turns = {CPU: [1.0, 2.0, 2.0], NUMPY: [3.0, 3.0, 6.0]}
    assert Goal(CPU, 1, PEERS).judge(turns) == (NUMPY, 3.0)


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


def test_gpu_engines_run_other_rows_only_when_named_and_baselines_never_do():
    row = Matmul(3, 5, 7)
    usual, named = options.parse(["gpu"]), options.parse(["--engines", "CUDA,CL,CL.naive"])
    assert usual.engines_for(row) == list(CPU_ENGINES)
    assert named.engines_for(row) == [CUDA, CL]
    assert named.engines_for(usual.speed_rows[0]) == [CUDA, CL, CL_NAIVE]


def run_bench(*arguments, **environment):
    result = subprocess.run(
        [sys.executable, "-m", "extra.bench", "--rounds", "1", *arguments],
        cwd=Path(__file__).parents[1],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_a_row_runs_and_agrees_with_numpy_and_a_missing_driver_is_skipped():
    arguments = ["--matmul", "37x41x43", "--engines", "CPU,numpy,CUDA"]
    output = run_bench(*arguments, CUDA_VISIBLE_DEVICES="")
    assert "x numpy; goal 0.85x" in output
    assert "CUDA: skipped: device CUDA: " in output


def test_the_baseline_has_one_thread_per_output_and_the_same_answer(opencl, monkeypatch, capfd):
    monkeypatch.setenv("DEBUG", "3")
    row = GpuMatmul(64, 48, 80)
    with Worker(CL) as tiled, Worker(CL_NAIVE) as naive:
        inputs = row.make_inputs()
        for worker, plan in ((tiled, "TilePlan("), (naive, "RowPlan(rows=256, team=1,")):
            answer = worker.call(speed._prepare, row, worker.engine, inputs)
            np.testing.assert_allclose(answer, inputs[0] @ inputs[1], atol=1e-4)
            assert f"plan: {plan}" in capfd.readouterr().err
