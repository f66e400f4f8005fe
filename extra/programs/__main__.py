"""Run many random programs on one device. Each failure is printed as a script."""

from __future__ import annotations

import argparse
import faulthandler
import itertools
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from extra.programs.search import PROGRAMS_PER_SEED, Search, StateSearch
from tinygrad import Device
from tinygrad.errors import DeviceError


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m extra.programs", description=__doc__)
    parser.add_argument("--device", default="CPU")
    parser.add_argument("--count", type=int, default=1000, help="how many distinct programs to run")
    parser.add_argument("--seed", type=int, default=0, help="the first seed, to resume a run")
    parser.add_argument(
        "--record", type=Path, help="a file that lists the programs run, so that no run repeats one"
    )
    parser.add_argument(
        "--state", action="store_true", help="run programs with Python state, jitted and not"
    )
    options = parser.parse_args(arguments)
    try:
        Device[options.device]
    except (DeviceError, ValueError) as error:
        parser.error(str(error))

    search = (StateSearch if options.state else Search)(options.device)
    failures, start = 0, time.monotonic()
    if options.record and options.record.exists():
        search.seen.update(options.record.read_text().split())
    earlier = len(search.seen)
    for seed in itertools.count(options.seed):
        before = set(search.seen)
        if (left := options.count - (len(before) - earlier)) <= 0:
            break
        if failure := search.run(seed, min(left, PROGRAMS_PER_SEED)):
            failures += 1
            print(failure)
        if options.record:
            with options.record.open("a") as record:
                record.writelines(f"{digest}\n" for digest in sorted(search.seen - before))
        print(
            f"{options.device}: {len(search.seen) - earlier} distinct programs, {failures} failed, "
            f"{search.summary()}{time.monotonic() - start:.0f} s. To go on: --seed {seed + 1}",
            flush=True,
        )
    return 1 if failures else 0


if __name__ == "__main__":
    faulthandler.enable()
    sys.exit(main())
