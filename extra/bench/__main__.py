"""Run the chosen rows and print their figures."""

import sys
from contextlib import ExitStack

from extra.bench import (
    cost,
    drivers,
    export,
    limits,
    memory,
    options,
    quick,
    scaling,
    sizes,
    speed,
    viz,
)
from extra.bench.engines import CPU, GPU_ENGINES, TORCH, Engine
from extra.bench.report import Report
from extra.bench.results import Results
from extra.bench.rows import scalars
from extra.bench.rows.base import Row
from extra.bench.worker import Worker, level_the_field


def measure_costs(chosen: options.Options, engine: Engine, report: Report) -> None:
    for label, decode in chosen.decode_memory_rows.items():
        with report.section(f"{label} on {engine.name}") as name:
            report.decode_memory(name, *memory.decoding(decode, engine))
    for row in chosen.scaling_rows:
        with report.section(f"{row.name} on {engine.name}") as name:
            rounds = chosen.rounds or Row.rounds
            report.growth(name, row.limit, cost.growth(row, engine, chosen.size, rounds))
    for attention in chosen.attention_rows:
        with report.section(f"{attention.name} on {engine.name}") as name:
            report.attention(name, cost.peak(attention, engine, cost.TOKENS))
    if chosen.counts_compiles:
        with report.section(f"{scalars.NAME} on {engine.name}") as name, Worker(engine) as worker:
            report.compiles(name, worker.call(scalars.count_all))
    for label in chosen.size_rows:
        with report.section(f"{label} on {engine.name}") as name:
            if label in sizes.NEW_SIZE_ROWS:
                report.new_sizes(name, *sizes.new_sizes(*sizes.NEW_SIZE_ROWS[label], engine))
            else:
                report.many_sizes(name, sizes.usage(engine), sizes.usage(TORCH))
    for label in chosen.viz_rows:
        with report.section(f"{label} on {engine.name}") as name:
            if step := viz.STEP_ROWS.get(label):
                report.recording(name, viz.step_times(step, engine, chosen.rounds or Row.rounds))
            else:
                report.page(name, *viz.page(engine))


def measure_ranks(chosen: options.Options, report: Report) -> None:
    measured = {}
    for label in chosen.rank_rows:
        with report.section(label) as name:
            if reason := scaling.obstacle():
                print(f"  not measured: {reason}")
                continue
            measured[name] = scaling.measure(name, chosen.rounds or Row.rounds)
            report.ranks(name, measured[name])
    if chosen.export and measured and not report.unsound:
        with report.section(str(page := chosen.export / "scaling.md")):
            scaling.write_tables(page, measured, report.limits.cpu)


def has_every_peer(row: Row, engines: list[Engine]) -> bool:
    """A ratio to only some of the peers would flatter us, so it is not saved."""
    peers = [
        engine for engine in row.default_engines if engine.library != "tinygrad" or engine.steady
    ]
    return all(engine in engines for engine in [CPU, *filter(row.runs_on, peers)])


def measure_speeds(chosen: options.Options, report: Report, results: Results | None) -> None:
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
            if not ready:
                continue
            try:
                timing = speed.measure(row, ready, chosen.rounds or row.rounds)
            except Exception as error:  # its inputs could not be made, say for want of a download
                timing = speed.Timing(row, failures={worker.engine: error for worker in ready})
            figures = report.speed(timing)
            if results and has_every_peer(row, chosen.engines_for(row)):
                answer = None if timing.failures else timing.answer  # it may then be our own
                results.save(row.name, figures if timing.is_sound else [], answer)


def measure_memory(chosen: options.Options, report: Report, results: Results | None) -> None:
    if not (memory.STATUS.exists() and chosen.memory_engines):
        for name in (*chosen.peak_rows, *chosen.memory_rows):
            print(f"\n{name}\n  not measured: it needs Linux, and the engine CPU or torch")
        return
    for name, row in chosen.peak_rows.items():
        with report.section(name):
            figures = report.peak(name, memory.peaks(row, chosen.peak_engines(row)))
            if results and figures:
                results.save(name, figures)
    for name, training in chosen.memory_rows.items():
        footprints = memory.measure(training, chosen.memory_engines, chosen.steps)
        report.memory(name, chosen.steps, footprints)


def run_only_ours(chosen: options.Options, saved: Results) -> int:
    rows = [row for row in chosen.speed_rows if chosen.engines_for(row)]
    if not rows:
        sys.exit("--quick, --debug and --profile need a row that is timed, on the chosen engine")
    if chosen.profile:
        quick.profile(rows, chosen.engines_for(rows[0])[0], chosen.profile)
        return 0
    with Worker(chosen.engines_for(rows[0])[0]) as worker:
        if chosen.debug is not None:
            quick.show_kernels(rows, worker, chosen.debug)
            return 0
        if saved.limits and saved.threads != chosen.threads:
            sys.exit(f"{saved.path} is for {saved.threads} threads. Name another with --results")
        return 0 if quick.compare(rows, worker, chosen.rounds, saved) else 1


def main() -> int:
    chosen = options.parse()
    try:
        saved = Results(chosen.results)
        if chosen.export and not chosen.rank_rows:
            names = [*(row.name for row in chosen.speed_rows), *chosen.peak_rows]
            print(*export.write(saved, names, chosen.export), sep="\n")
            if absent := [name for name in names if not saved.rows.get(name)]:
                print("no saved figure:", *absent, sep="\n  ")
            return 0
    except (ValueError, OSError) as error:
        sys.exit(str(error))
    level_the_field(chosen.threads)
    if chosen.quick or chosen.debug is not None or chosen.profile:
        return run_only_ours(chosen, saved)

    report = Report(limits.measure(chosen.threads))
    report.heading(chosen.threads)
    results = saved if saved.is_from(report.limits, chosen.threads) else None
    if results:
        results.limits, results.threads = report.limits, chosen.threads
        print(f"rows that run with all their peers are saved in {saved.path}")
    else:
        print(f"not saved: {saved.path} is for another CPU or number of threads; see --results")

    measure_speeds(chosen, report, results)
    measure_memory(chosen, report, results)
    for engine in chosen.cost_engines:
        measure_costs(chosen, engine, report)
    measure_ranks(chosen, report)

    report.summary()
    return 1 if report.unsound else 0


if __name__ == "__main__":
    sys.exit(main())
