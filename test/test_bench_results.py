"""The benchmark's choice of rows, its saved figures and what is made from them."""

import os
from dataclasses import replace
from pathlib import Path

import pytest

from extra.bench import export, options, quick, speed
from extra.bench.__main__ import has_every_peer
from extra.bench.engines import CPU, JAX, NUMPY, PEERS, TORCH_COMPILE
from extra.bench.limits import Limits
from extra.bench.report import Report
from extra.bench.results import Figure, Results
from extra.bench.rows import axes, catalogue, layers, matmul
from extra.bench.rows.base import Goal
from extra.bench.rows.language import DecodeAtBandwidth
from extra.bench.worker import Worker
from tinygrad import Context

LIMITS = Limits("cpu", 1e9, 1e9, cache_bytes=1000)
FIGURE = Figure("first", "kernels", "CPU", "jax", 1e-3, 2e-3, 2.0, 0.9, 5e-4, True)


@pytest.fixture
def results(tmp_path):
    results = Results(tmp_path / "results.json")
    results.limits, results.threads = LIMITS, 2
    return results


def names(*arguments):
    return [row.name for row in options.parse([*arguments, "--engines", "CPU"]).speed_rows]


def test_rows_are_chosen_by_group_and_by_parts_of_their_names():
    assert names("kernels") == [row.name for row in catalogue.KERNEL_ROWS]
    assert names("kernels", "-k", "37x50", "-k", "2048x32") == [
        "softmax 37x50257",
        "sort rows 2048x32",
    ]
    assert names("beam") and not set(names("beam")) & set(names())
    assert len(set(names())) == len(names())
    with pytest.raises(SystemExit):
        names("train", "-k", "softmax")


@pytest.mark.parametrize(
    "row",
    [
        matmul.BatchedMatmul(3, 5, 7, batch=2),
        matmul.TransposedMatmul(3, 5, 7),
        matmul.TransposedMatmul(3, 5, 7, left=True),
        matmul.MatVec(3, 5),
        matmul.MatVec(3, 5, vector_first=True),
        layers.CausalAttention(2, 3, 5, 4),
        layers.Softmax(3, 5),
        layers.LayerNormGelu(3, 5),
        layers.Embedding(7, 3, 5),
        axes.Sum(3, 5, axis=0),
        axes.Cumsum(3, 5),
        axes.Sort(3, 5),
    ],
    ids=lambda row: row.name,
)
def test_a_kernel_row_is_the_same_work_for_us_and_for_numpy(row):
    inputs = row.make_inputs()
    with Context(DEV="NUMPY"):
        ours, theirs = (row.prepare(engine, inputs).answer for engine in (CPU, NUMPY))
    assert speed.relative_error(ours, theirs) <= row.tolerance


def test_a_rival_with_one_turn_is_held_against_each_of_ours():
    turns = {CPU: [1.0, 2.0, 4.0], TORCH_COMPILE: [12.0]}
    assert Goal(CPU, 5, PEERS).judge(turns) == (TORCH_COMPILE, 6.0)


def test_the_geometric_mean_is_a_goal_beside_each_rows_own():
    report = Report(LIMITS)
    for size, theirs in ((2, 0.5), (3, 2.5)):
        report.speed(speed.Timing(matmul.Matmul(size, size, size), {CPU: [1.0], JAX: [theirs]}))
    report.summary()
    assert report.missed == [
        "matmul 2x2x2: CPU is 0.50x jax; goal 0.9x",
        "kernels: the geometric mean is 1.12x the fastest peer; goal 1.15x",
    ]


def test_decoding_is_judged_by_its_share_of_the_bandwidth():
    timing = speed.Timing(DecodeAtBandwidth("Q8_0"), {CPU: [4.0]}, work=(0, 2 * 10**9))
    (figure,) = Report(LIMITS).speed(timing)
    assert (figure.ratio, figure.is_met, figure.fits_in_cache) == (0.5, False, False)


def test_a_later_run_replaces_its_own_rows_and_keeps_the_others(results):
    second = replace(FIGURE, row="second")
    results.save("first", [FIGURE])
    results.save("second", [second])
    Results(results.path).save("first", [slower := replace(FIGURE, ratio=0.5)])
    assert Results(results.path).figures(["first", "second", "absent"]) == [slower, second]


def test_figures_are_not_mixed_between_machines_nor_saved_without_every_peer(results):
    assert results.is_from(replace(LIMITS, flops_per_second=2e9), 2)
    assert not results.is_from(LIMITS, 1) and not results.is_from(replace(LIMITS, cpu="other"), 2)
    assert has_every_peer(matmul.Matmul(1, 1, 1), [CPU, *PEERS])
    assert not has_every_peer(matmul.Matmul(1, 1, 1), [CPU, NUMPY])


@pytest.mark.parametrize("text", ["", "[]", '{"limits": {}}'])
def test_a_file_of_something_else_is_refused(results, text):
    results.path.write_text(text)
    with pytest.raises(ValueError, match="does not hold the benchmark's results"):
        Results(results.path)


def test_a_quick_run_checks_the_saved_answer_and_saves_nothing(results, capsys):
    row = axes.Sum(3, 5)
    right = row.make_inputs()[0].sum(1)
    with Worker(NUMPY) as worker:
        for answer, is_right in ((right, True), (right + 1, False)):
            results.save(row.name, [replace(FIGURE, row=row.name)], answer)
            before = results.path.read_text()
            assert quick.compare([row], worker, 1, results) == is_right
            output = capsys.readouterr().out
            assert quick.WARNING in output and ("x jax" if is_right else "DISAGREES") in output
            assert results.path.read_text() == before


@pytest.mark.skipif(not hasattr(os, "WSTOPPED"), reason="needs POSIX job control")
def test_a_paused_worker_is_stopped_until_its_next_call_and_its_empty_cache_goes_with_it():
    with Worker(NUMPY, empty_cache=True) as worker:
        process = worker.call(os.getpid)
        worker.pause()
        assert os.waitid(os.P_PID, process, os.WSTOPPED).si_code == os.CLD_STOPPED
        cache = Path(worker.call(os.getenv, "CACHE_DIR"))
        assert list(cache.iterdir()) == []
        worker.pause()
    assert not cache.exists()


def test_the_table_and_the_chart_show_the_chosen_rows_and_mark_a_loss(results, tmp_path):
    results.save("first", [FIGURE])
    results.save("second", [replace(FIGURE, row="second", ratio=0.5, limit=None)])
    results.save("unwanted", [replace(FIGURE, row="unwanted")])
    paths = export.write(results, ["first", "second"], tmp_path)
    table, chart = (path.read_text(encoding="utf-8") for path in paths)
    assert "| first | 1 ms | jax | 2 ms | 2.00 | 50% of 0.5 ms, in cache |" in table
    assert "| **0.50** |" in table and "geometric mean 1.00" in table
    assert "0.50x jax" in chart and "unwanted" not in table + chart
    with pytest.raises(ValueError, match="Run them first"):
        export.write(results, ["absent"], tmp_path)
