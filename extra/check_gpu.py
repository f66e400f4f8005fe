"""Check this machine's GPUs: `python -m extra.check_gpu`, from the project's folder.

Each real GPU runs every test that takes a device. Then the benchmark runs on them, beside PyTorch
if that has CUDA. The steps share one time budget, and a step that outlasts its share is stopped.
"""

import argparse
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from extra.bench.worker import usable_cpus
from tinygrad.config import GPU_DEVICES
from tinygrad.errors import DeviceError
from tinygrad.runtime.registry import try_starting

ROOT = Path(__file__).parents[1]
BUDGET_SECONDS = 450  # with start-up and stopping, under 8 minutes
GRACE_SECONDS = 5  # for an interrupted step to print what it has
MAX_JOBS = 8  # each holds its own context on the GPU
BENCH_ROWS = ("gpu", "matmul 2048", "conv 3x3, 8x64", "train gpt", "train cnn")


@dataclass(frozen=True)
class Outcome:
    verdict: str  # "ok", "FAILED" or "OUT OF TIME"
    output: str


def find_devices(accept_software: bool) -> dict[str, bool]:
    """The devices to check, and whether each is real. A back end lists its best device first."""
    found = {}
    for name in GPU_DEVICES:
        runtime = try_starting(name)
        if isinstance(runtime, DeviceError):
            print(runtime)
        elif runtime.is_real_gpu or accept_software:
            print(f"device {name}: {runtime.describe()}")
            found[name] = runtime.is_real_gpu
        else:
            print(f"device {name}: left out: {runtime.describe()}")
    return found


def run_python(arguments: Sequence[str], seconds: float) -> Outcome:
    """The step has its own process group, so that its workers stop with it."""
    with subprocess.Popen(
        [sys.executable, "-u", *arguments],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            output, _ = process.communicate(timeout=max(0, seconds))
        except subprocess.TimeoutExpired:
            return Outcome("OUT OF TIME", _stop(process))
        except KeyboardInterrupt:
            _stop(process)
            raise
    return Outcome("FAILED" if process.returncode else "ok", output)


def _stop(process: "subprocess.Popen[str]") -> str:
    os.killpg(process.pid, signal.SIGINT)
    try:
        return process.communicate(timeout=GRACE_SECONDS)[0]
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        return process.communicate()[0]


def select_tests(listing: Iterable[str], device: str) -> list[str]:
    """The ids with `device` as a whole parameter. `pytest -k CL` would also take "clamp"."""
    return [line for line in listing if re.search(rf"^\S+::\w+\[(.*-)?{device}(-.*)?\]$", line)]


def run_tests(tests: Sequence[str], jobs: int, seconds: float) -> Outcome:
    if not tests:
        return Outcome("FAILED", "no test takes this device")
    parallel = ["-n", str(jobs)] if jobs > 1 and find_spec("xdist") else []
    return run_python(["-m", "pytest", "-q", "-rfEs", "--tb=short", *parallel, *tests], seconds)


def run_benchmark(devices: dict[str, bool], seconds: float) -> Outcome:
    """Software drivers get only the one row that is meant for them."""
    engines = [*devices, *(f"{name}.naive" for name in devices if name != "CUDA")]
    rows = BENCH_ROWS if all(devices.values()) else BENCH_ROWS[:1]
    reference = ["numpy", "torch"] if find_spec("torch") else ["numpy"]
    everyone = ",".join([*engines, "torch.cuda", *reference])
    return run_python(["-m", "extra.bench", *rows, "--rounds", "3", "--engines", everyone], seconds)


def _gist(output: str) -> str:
    """The line in which pytest or the benchmark sums up, else the last."""
    lines = output.strip().splitlines() or ["no output"]
    totals = [line for line in lines if re.match(r"\d+ (passed|failed|of \d+ measured)", line)]
    return (totals or lines)[-1]


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m extra.check_gpu", description=__doc__)
    add = parser.add_argument
    add("tests", nargs="*", help="files or folders of tests (default: all)")
    add("--software", action="store_true", help="also accept drivers that run on the CPU")
    add("--no-bench", action="store_true", help="run only the tests")
    add("--budget", type=float, default=BUDGET_SECONDS, help="in seconds (default: %(default)s)")
    add("--jobs", type=int, default=min(MAX_JOBS, len(usable_cpus())), help="test processes")
    return parser.parse_args(arguments)


def main(arguments: Sequence[str] | None = None) -> int:
    args = _parse(arguments)
    start = time.monotonic()

    def share(steps_left: int) -> float:
        return float(start + args.budget - time.monotonic()) / steps_left

    devices = find_devices(args.software)
    if not devices:
        hint = "" if args.software else " --software accepts drivers that run on the CPU."
        print(f"\nNo real GPU was found, so nothing was checked.{hint}")
        return 0

    steps = len(devices) + (not args.no_bench)
    listing = run_python(["-m", "pytest", "--collect-only", "-q", *args.tests], share(steps))
    if listing.verdict != "ok":
        print(f"\n{listing.output}\nListing the tests: {listing.verdict}")
        return 1

    outcomes: dict[str, Outcome] = {}
    for name, is_real in devices.items():
        title = f"tests on {name}" + ("" if is_real else " (software driver on a CPU)")
        tests = select_tests(listing.output.splitlines(), name)
        print(f"\n== {len(tests)} {title}", flush=True)
        outcomes[title] = run_tests(tests, args.jobs, share(steps - len(outcomes)))
        print(outcomes[title].output)
    if not args.no_bench:
        print("\n== benchmark", flush=True)
        outcomes["benchmark"] = run_benchmark(devices, share(1))
        print(outcomes["benchmark"].output)

    print(f"== summary, after {time.monotonic() - start:.0f} s")
    for title, outcome in outcomes.items():
        print(f"{title}: {outcome.verdict}: {_gist(outcome.output)}")
    return int(any(outcome.verdict != "ok" for outcome in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
