"""The scaling benchmark's arithmetic, and the page that it writes."""

from pathlib import Path

import pytest

from extra.bench import options, scaling

RATES = {
    scaling.ALONE: [200.0],
    scaling.PARALLEL: [160.0],
    scaling.SHARDED: [100],
    scaling.DDP: [80],
}
FIGURES = scaling.Figures(RATES, {}, 2, 4_000_000, {1: 4 << 20, 2: 2 << 20, 4: 1 << 20})


def test_the_estimate_adds_sending_and_waiting_to_the_measured_step():
    step = 0.0125 + 7e6 / 1e9 + 2 * (3 + 14) * 1e-5
    assert FIGURES.estimate(8, 1e9, 1e-5) == pytest.approx(0.01 / step)


def test_the_tables_replace_the_last_ones_and_nothing_else(tmp_path):
    text = (Path(__file__).parents[2] / "docs" / "scaling.md").read_text("utf-8")
    (page := tmp_path / "scaling.md").write_text(text, "utf-8")
    for name in ("old model", "new model"):
        scaling.write_tables(page, {f"scaling {name}": FIGURES}, "a CPU")
    written = page.read_text("utf-8")
    assert "| new model | 10 | 12.5 | 20 | 25 | 80% | 2.00x |" in written
    assert "old model" not in written
    assert written.partition(scaling.BEGIN)[0] == text.partition(scaling.BEGIN)[0]
    assert written.partition(scaling.END)[2] == text.partition(scaling.END)[2]


def test_the_group_is_chosen_by_name_and_is_no_part_of_the_table():
    assert options.parse(["scaling"]).rank_rows == list(scaling.ROWS)
    assert options.parse(["--export", "docs"]).rank_rows == []
