"""Run the chosen rows and print their figures."""

import sys
from contextlib import ExitStack

from extra.bench import cost, drivers, limits, memory, options, speed
from extra.bench.engines import GPU_ENGINES, Engine
from extra.bench.report import Report
from extra.bench.rows import scalars
from extra.bench.worker import Worker, level_the_field


def measure_costs(chosen: options.Options, engine: Engine, report: Report) -> None:
    for label, decode in chosen.decode_memory_rows.items():
        with report.section(f"{label} on {engine.name}") as name:
            report.decode_memory(name, *memory.decoding(decode, engine))
    for row in chosen.scaling_rows:
        with report.section(f"{row.name} on {engine.name}") as name:
            report.growth(name, row.limit, cost.growth(row, engine, chosen.size, chosen.rounds))
    for attention in chosen.attention_rows:
        with report.section(f"{attention.name} on {engine.name}") as name:
            report.attention(name, cost.peak(attention, engine, cost.TOKENS))
    if chosen.counts_compiles:
        with report.section(f"{scalars.NAME} on {engine.name}") as name, Worker(engine) as worker:
            report.compiles(name, worker.call(scalars.count_all))


def main() -> int:
    chosen = options.parse()
    level_the_field(chosen.threads)
    report = Report(limits.measure(chosen.threads))
    report.heading(chosen.threads, chosen.rounds)

    with ExitStack() as stack:
        workers = {engine: stack.enter_context(Worker(engine)) for engine in chosen.engines}
        for engine in filter(workers.__contains__, GPU_ENGINES):
            driver = workers[engine].call(drivers.start, engine)
            if isinstance(driver, str):
                report.skip(engine, driver)
                workers.pop(engine).close()
            else:
                report.driver(engine, driver)
        for row in chosen.speed_rows:
            ready = [workers[engine] for engine in chosen.engines_for(row) if engine in workers]
            if ready:
                report.speed(speed.measure(row, ready, chosen.rounds))

    for name, training in chosen.memory_rows.items():
        if memory.STATUS.exists() and chosen.memory_engines:
            footprints = memory.measure(training, chosen.memory_engines, chosen.steps)
            report.memory(name, chosen.steps, footprints)
        else:
            print(f"\n{name}\n  not measured: it needs Linux, and the engine CPU or torch")

    for engine in chosen.cost_engines:
        measure_costs(chosen, engine, report)

    report.summary()
    return 1 if report.unsound else 0


if __name__ == "__main__":
    sys.exit(main())
