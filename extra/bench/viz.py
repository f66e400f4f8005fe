"""What recording for the viewer costs: in the time of a steady training step, and in the page."""

import importlib.util
import shutil
import tempfile
import time
from pathlib import Path

from extra.bench.engines import Engine
from extra.bench.rows.catalogue import EXAMPLE_ROWS, SMALL_MLP
from extra.bench.rows.decode import MODEL, load_ours
from extra.bench.rows.networks import TrainMLP
from extra.bench.rows.training import Step, TrainingInputs, TrainingRow
from extra.bench.worker import Worker

MAX_SLOWDOWN = 1.3
MAX_PAGE_BYTES = 20_000_000
MAX_OPENING_SECONDS = 3
TOKENS = 100
TURN_SECONDS = 0.5

# The last is so small that most of its step is Python, which is the worst case.
_STEPS = (*EXAMPLE_ROWS, SMALL_MLP, TrainMLP(64, (128, 128, 10)))
STEP_ROWS = {f"viz {row.name}": row for row in _STEPS}
PAGE_ROW = f"viz page for {TOKENS} tokens of {MODEL.rpartition('/')[2]}"
NAMES = (*STEP_ROWS, PAGE_ROW)


def step_times(row: TrainingRow, engine: Engine, rounds: int) -> list[tuple[float, float]]:
    """For each round, the seconds of a step without and with recording."""
    with Worker(engine) as worker:
        return worker.call(_step_times, row, engine, row.make_inputs(), rounds)


def _step_times(
    row: TrainingRow, engine: Engine, inputs: TrainingInputs, rounds: int
) -> list[tuple[float, float]]:
    from tinygrad.observe.recorder import runs
    from tinygrad.observe.recorder.log import Log

    step, turns = row.make_step(engine, inputs), []
    for _ in range(rounds):
        plain = _mean_seconds(step)
        runs.attach(log := Log())
        turns.append((plain, _mean_seconds(step)))
        runs.detach(log)
    return turns


def _mean_seconds(step: Step) -> float:
    """A median would miss the recorder's work in batches."""
    for _ in range(3):
        step()
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < TURN_SECONDS:
        step()
        calls += 1
    return elapsed / calls


def page(engine: Engine) -> tuple[int, float, float | None]:
    """Its bytes, and the seconds that writing it and opening it took."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "page.html")
        with Worker(engine) as worker:
            writing = worker.call(_write_page, path)
        return path.stat().st_size, writing, _opening_seconds(path)


def _write_page(path: Path) -> float:
    from tinygrad import Context

    with Context(VIZ=path):
        load_ours("float32")[1](TOKENS)
        generated = time.perf_counter()
    return time.perf_counter() - generated


def _opening_seconds(path: Path) -> float | None:
    """Until the slowest view is drawn, each in a new tab. None without Chromium and Playwright."""
    if not ((chromium := shutil.which("chromium")) and importlib.util.find_spec("playwright")):
        return None
    from playwright.sync_api import sync_playwright

    times = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        for view, sign in (("time", "#kernels"), ("graph", "#details h2"), ("kernel", "#stage")):
            tab, start = browser.new_page(), time.perf_counter()
            tab.goto(f"{path.as_uri()}#view={view}")
            tab.wait_for_selector(sign)
            tab.evaluate("new Promise(requestAnimationFrame)")
            times.append(time.perf_counter() - start)
            tab.close()
    return max(times)
