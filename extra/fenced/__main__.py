"""Check that CPU kernels stay within their buffers, and that NEON code gives the right results.

python -m extra.fenced CPU                      # guard pages, at every tail length
python -m extra.fenced C                        # AddressSanitizer as well
python -m extra.fenced CPU-neon --seeds 0:200   # under qemu-aarch64, and random graphs too
python -m extra.fenced CPU --turns 6 --seeds 0:40   # sizes at launch: each graph at several
"""

from __future__ import annotations

import argparse
import random
import sys
from collections.abc import Iterable, Iterator

from extra.fenced.cases import TAILS, cases
from extra.fenced.harness import Case, Harness
from extra.fenced.series import SERIES, fuzzed, series
from extra.fenced.toolchains import TOOLCHAINS
from extra.fuzz import Graph
from extra.fuzz_tiles import Kernel

SEEDS_PER_PROGRAM = 20


def _span(text: str) -> range:
    return range(*map(int, text.split(":")))


def _batches(tails: range, seeds: range) -> Iterator[list[Case]]:
    yield from map(cases, tails)
    for start in range(0, len(seeds), SEEDS_PER_PROGRAM):
        graphs = {seed: Graph(seed) for seed in seeds[start : start + SEEDS_PER_PROGRAM]}
        yield [Case(f"seed {n}", g.outputs, g.kind == "bits") for n, g in graphs.items()]
        yield [Case(f"tile kernel {seed}", Kernel(seed).outputs) for seed in graphs]


def _sized_batches(
    harness: Harness, seeds: range, turns: int
) -> Iterator[tuple[str, Iterable[Case]]]:
    yield from ((name, series(name, harness)) for name in SERIES)
    yield from ((f"seed {seed}", fuzzed(seed, turns)) for seed in seeds)


def _run_sized(harness: Harness, seeds: range, turns: int) -> int:
    total = 0
    for name, batch in _sized_batches(harness, seeds, turns):
        harness.linked.clear()
        total += len(faults := harness.faults(batch))
        summary = f"{len(faults)} faults in {name}, with {len(harness.linked)} runs of templates"
        print(*faults, summary, sep="\n", flush=True)
    return int(total > 0)


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m extra.fenced", description=__doc__.splitlines()[0]
    )
    parser.add_argument("toolchain", choices=TOOLCHAINS)
    parser.add_argument("--target", default="native", help="unless the toolchain is for NEON")
    parser.add_argument("--tails", type=_span, default=TAILS, metavar="FIRST:STOP")
    parser.add_argument("--seeds", type=_span, default=range(0), metavar="FIRST:STOP")
    parser.add_argument("--tuned", action="store_true", help="use plans that BEAM could choose")
    parser.add_argument("--turns", type=int, help="take sizes at launch; so many for each seed")
    options = parser.parse_args()
    walk, total = random.Random(0) if options.tuned else None, 0
    if options.turns:
        harness = Harness(TOOLCHAINS[options.toolchain], options.target, walk)
        return _run_sized(harness, options.seeds, options.turns)
    for batch in _batches(options.tails, options.seeds):
        harness = Harness(TOOLCHAINS[options.toolchain], options.target, walk)
        faults = harness.faults(batch)
        total += len(faults)
        summary = f"{len(faults)} faults in {len(harness.plans)} kernels, up to {batch[-1].name}"
        print(*faults, summary, sep="\n", flush=True)
    return int(total > 0)


if __name__ == "__main__":
    sys.exit(main())
