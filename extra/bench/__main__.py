"""Run the chosen rows and print their figures."""

import sys
from contextlib import ExitStack

from extra.bench import limits, memory, options, speed
from extra.bench.report import Report
from extra.bench.worker import Worker, level_the_field


def main() -> int:
    chosen = options.parse()
    level_the_field(chosen.threads)
    report = Report(limits.measure(chosen.threads))
    report.heading(chosen.threads, chosen.rounds)

    with ExitStack() as stack:
        workers = [stack.enter_context(Worker(engine)) for engine in chosen.engines]
        for row in chosen.speed_rows:
            report.speed(speed.measure(row, workers, chosen.rounds))

    for name, training in chosen.memory_rows.items():
        if memory.STATUS.exists() and chosen.memory_engines:
            footprints = memory.measure(training, chosen.memory_engines, chosen.steps)
            report.memory(name, chosen.steps, footprints)
        else:
            print(f"\n{name}\n  not measured: it needs Linux, and the engine CPU or torch")

    report.summary()
    return 1 if report.unsound else 0


if __name__ == "__main__":
    sys.exit(main())
