"""The benchmark's bookkeeping. Nothing here depends on how fast anything is."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from extra.bench import cost, options, sizes, speed
from extra.bench.engines import (
    CL,
    CL_NAIVE,
    CPU,
    CPU_ENGINES,
    CPU_STEADY,
    CUDA,
    JAX,
    NUMPY,
    PEERS,
    TORCH,
    C,
)
from extra.bench.limits import Limits
from extra.bench.memory import Footprint
from extra.bench.report import Report
from extra.bench.rows.base import Goal
from extra.bench.rows.catalogue import SIZE_ROWS
from extra.bench.rows.conv import Conv
from extra.bench.rows.costs import ATTENTION_ROWS, SCALING_ROWS
from extra.bench.rows.gpu import GpuMatmul
from extra.bench.rows.matmul import Matmul
from extra.bench.rows.unsteady import AtLaunch
from extra.bench.rows.workloads import Policy
from extra.bench.worker import Worker
from tinygrad import Context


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


@pytest.mark.slow
def test_a_row_runs_and_agrees_with_numpy_and_a_missing_driver_is_skipped(tmp_path):
    arguments = ["--matmul", "37x41x43", "--engines", "CPU,numpy,CUDA"]
    output = run_bench(*arguments, "--results", tmp_path / "results.json", CUDA_VISIBLE_DEVICES="")
    assert "x numpy; goal 0.9x" in output
    assert "CUDA: skipped: device CUDA: " in output


@pytest.mark.slow
def test_the_baseline_has_one_thread_per_output_and_the_same_answer(opencl, monkeypatch, capfd):
    monkeypatch.setenv("DEBUG", "3")
    row = GpuMatmul(64, 48, 80)
    with Worker(CL) as tiled, Worker(CL_NAIVE) as naive:
        inputs = row.make_inputs()
        for worker, plan in ((tiled, "TilePlan("), (naive, "RowPlan(rows=256, team=1,")):
            answer = worker.call(speed._prepare, row, worker.engine, inputs)
            np.testing.assert_allclose(answer, inputs[0] @ inputs[1], atol=1e-4)
            assert f"plan: {plan}" in capfd.readouterr().err


def test_cost_rows_are_chosen_by_name_and_run_by_default():
    everything, chosen = options.parse(["--engines", "C,CL"]), options.parse(["cost gather"])
    assert everything.scaling_rows and everything.attention_rows and everything.counts_compiles
    assert everything.cost_engines == [C]
    assert [row.name for row in chosen.scaling_rows] == ["cost gather", "cost gather gradient"]
    assert not (chosen.speed_rows or chosen.attention_rows or chosen.counts_compiles)


@pytest.mark.parametrize("row", [*SCALING_ROWS, *ATTENTION_ROWS], ids=lambda row: row.name)
def test_each_cost_row_gives_values(row):
    with Context(DEV="NUMPY"):
        for result in row.prepare(cost.MIN_SIZE)():
            assert np.isfinite(result.numpy()).all() and result.numpy().any()


@pytest.mark.slow
def test_peak_memory_counts_the_result_and_not_the_inputs():
    gather = options.parse(["cost gather"]).scaling_rows[0]
    assert 4_000_000 <= cost.peak(gather, CPU, 1_000_000) < 8_000_000


def test_growth_beyond_the_limit_is_missed_and_a_wrong_answer_is_not_judged():
    report = Report(Limits("cpu", 1, 1))
    report.growth("slow", 15, cost.Growth((1, 10), [(1.0, 16.0)], (4, 40), error=0))
    report.growth("wrong", 15, cost.Growth((1, 10), [(1.0, 10.0)], (4, 40), error=np.nan))
    report.attention("half", 2 * cost.TOKENS**2)
    with report.section("broken"):
        raise MemoryError
    assert [line.split(":")[0] for line in report.missed] == ["slow", "half"]
    assert (report.met, report.unsound) == (1, ["wrong", "broken"])


def test_decoding_is_chosen_by_name_and_its_memory_is_judged_against_the_weights():
    chosen, report = options.parse(["decode", "--engines", "CPU"]), Report(Limits("cpu", 1, 1))
    *whole, bfloat16, quantised = chosen.speed_rows
    assert [row.dtype for row in whole] == ["float32", "bfloat16"]
    assert [bfloat16.kind, quantised.kind] == ["bfloat16", "Q8_0"]
    assert list(chosen.decode_memory_rows.values()) == whole
    report.decode_memory("lean", 1_599_000_000, 10**9)
    report.decode_memory("heavy", 1_601_000_000, 10**9)
    assert [line.split(":")[0] for line in report.missed] == ["heavy"]


def test_the_rows_about_sizes_are_one_group_and_its_runs_can_be_shortened():
    chosen = options.parse(["sizes", "--run-steps", "7", "--engines", "CPU"])
    assert [row.steps for row in chosen.speed_rows[:4]] == [7] * 4
    assert chosen.speed_rows[4:] == list(SIZE_ROWS[4:])
    assert chosen.size_rows == list(sizes.NAMES)


@pytest.mark.slow
def test_a_whole_run_is_the_same_work_for_us_and_for_pytorch():
    row = Policy(3)
    inputs = row.make_inputs()
    with Context(DEV="NUMPY"):
        ours, theirs = (row.prepare(engine, inputs).run() for engine in (CPU, TORCH))
    assert len(ours) == 3 and speed.relative_error(ours, theirs) <= row.tolerance


@pytest.mark.slow
def test_a_kernel_row_fails_unless_its_sizes_come_at_launch():
    changing, constant = (AtLaunch(Matmul(20, 5, 7), names) for names in (("m",), ()))
    with Worker(CPU) as worker:
        a, b = (inputs := changing.make_inputs())[-1]
        for engine in (CPU, CPU_STEADY):
            answer = worker.call(speed._prepare, changing, engine, inputs)
            np.testing.assert_allclose(answer, a @ b, atol=1e-5)
        with pytest.raises(RuntimeError, match="did not come at launch"):
            worker.call(speed._prepare, constant, CPU, constant.make_inputs())


def test_a_compile_for_a_new_size_and_a_cache_that_keeps_growing_are_missed():
    report, flat, losses = Report(Limits("cpu", 1, 1)), Footprint(100, 100, 100), np.ones(3)
    level = sizes.Usage(flat, flat, 0, losses)
    report.new_sizes("quick", [(1.2, 1.0)], compiles=0)
    report.new_sizes("compiled", [(1.2, 1.0)], compiles=1)
    report.new_sizes("slow", [(1.4, 1.0)], compiles=0)
    report.many_sizes("level", level, level)
    report.many_sizes("growing", sizes.Usage(flat, Footprint(100, 200, 200), 9, losses), level)
    report.many_sizes("wrong", sizes.Usage(flat, flat, 0, 2 * losses), level)
    assert [line.split(":")[0] for line in report.missed] == ["compiled", "slow", "growing"]
    assert report.unsound == ["wrong"]
