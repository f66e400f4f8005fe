"""The command line: which rows to run, on which engines, and for how long."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from extra.bench import cost, scaling, sizes, store, viz
from extra.bench.engines import CPU, ENGINES, GPU_ENGINES, TORCH, C, Engine
from extra.bench.memory import EARLY_STEP, LATE_STEP, Stepped
from extra.bench.rows import scalars
from extra.bench.rows.base import Row
from extra.bench.rows.catalogue import (
    DECODE_ROWS,
    EXAMPLE_ROWS,
    SPEED_ROWS,
    TRAINING_ROWS,
    WHOLE_RUNS,
)
from extra.bench.rows.conv import Conv
from extra.bench.rows.costs import ATTENTION_ROWS, SCALING_ROWS, Attention, Scaling
from extra.bench.rows.decode import Decode
from extra.bench.rows.imported import IMPORTED_ROWS
from extra.bench.rows.matmul import Matmul
from extra.bench.rows.quantised import DECODING_ROWS
from extra.bench.rows.steps import STEP_ROWS
from extra.bench.rows.training import TrainingRow
from extra.bench.rows.workloads import Workload
from extra.bench.worker import usable_cpus

# The basic groups, which the name "table" chooses all at once.
TABLE_GROUPS = ("kernels", "train", "peak", "models", "decode", "prefill", "overhead", "first")
GROUPS: tuple[str, ...] = (
    *TABLE_GROUPS,
    "sizes",
    "loops",
    "steps",
    "tiles",
    "ops",
    "onnx",
    "export",
    "gguf",
)
GROUPS += ("memory", "cost", "viz", "scaling", "gpu", "beam")
PEAK_ROWS: dict[str, Stepped] = {row.name.replace("train", "peak", 1): row for row in TRAINING_ROWS}
PEAK_ROWS |= {f"peak {row.name}": row for row in STEP_ROWS}
PEAK_ROWS |= {f"peak {row.name}": row for row in IMPORTED_ROWS}
PEAK_ROWS |= {f"peak {row.name}": row for row in DECODING_ROWS}


@dataclass(frozen=True)
class Options:
    speed_rows: list[Row]
    peak_rows: dict[str, Stepped]
    memory_rows: dict[str, TrainingRow]
    decode_memory_rows: dict[str, Decode]
    scaling_rows: list[Scaling]
    attention_rows: list[Attention]
    counts_compiles: bool
    size_rows: list[str]  # those of the group "sizes" that are not speed rows
    viz_rows: list[str]
    rank_rows: list[str]  # of the group "scaling"
    named_engines: list[Engine] | None
    threads: int
    rounds: int | None  # None leaves it to each row
    steps: int
    size: int
    results: Path
    quick: bool
    debug: int | None
    profile: Path | None
    export: Path | None

    def engines_for(self, row: Row) -> list[Engine]:
        return list(filter(row.runs_on, self.named_engines or row.default_engines))

    @property
    def is_empty(self) -> bool:
        of_memory = self.peak_rows or self.memory_rows or self.decode_memory_rows
        of_cost = self.scaling_rows or self.attention_rows or self.counts_compiles or self.size_rows
        return not (self.speed_rows or of_memory or of_cost or self.viz_rows or self.rank_rows)

    @property
    def memory_engines(self) -> list[Engine]:
        return [engine for engine in self.named_engines or ENGINES if engine in (CPU, TORCH)]

    def peak_engines(self, row: Stepped) -> list[Engine]:
        return self.engines_for(row) if row.group in ("onnx", "gguf") else self.memory_engines

    @property
    def cost_engines(self) -> list[Engine]:
        return [engine for engine in self.named_engines or [CPU] if engine in (CPU, C)]

    @property
    def engines(self) -> list[Engine]:
        """Those that some chosen row needs."""
        used = {engine for row in self.speed_rows for engine in self.engines_for(row)}
        used.update(self.memory_engines if self.memory_rows or self.peak_rows else ())
        return [engine for engine in ENGINES if engine in used]


def parse(arguments: Sequence[str] | None = None) -> Options:
    memory_rows = {row.name.replace("train", "memory", 1): row for row in EXAMPLE_ROWS}
    decode_memory_rows = {f"decode memory {row.dtype}": row for row in DECODE_ROWS}
    names = [row.name for row in SPEED_ROWS] + [*PEAK_ROWS, *memory_rows, *decode_memory_rows]
    names += [row.name for row in SCALING_ROWS] + [row.name for row in ATTENTION_ROWS]
    names += [scalars.NAME, *sizes.NAMES, *viz.NAMES, *scaling.ROWS]
    parser = _parser(names)
    args = parser.parse_args(arguments)

    for start in args.rows:
        if start not in (*GROUPS, "table") and not any(name.startswith(start) for name in names):
            parser.error(f"no row starts with {start!r}; --help lists the rows")
    if not 1 <= args.threads <= len(usable_cpus()):
        parser.error(f"--threads must be from 1 to {len(usable_cpus())}")
    if (args.rounds is not None and args.rounds < 1) or args.steps <= EARLY_STEP:
        parser.error(f"--rounds must be at least 1, and --steps above {EARLY_STEP}")
    if args.run_steps is not None and args.run_steps < 1:
        parser.error("--run-steps must be at least 1")
    if args.size < cost.MIN_SIZE:
        parser.error(f"--size must be at least {cost.MIN_SIZE}")

    is_only_ours = args.quick or args.debug is not None or args.profile
    if is_only_ours and [engine.library for engine in args.engines or [CPU]] != ["tinygrad"]:
        parser.error("--quick, --debug and --profile run one engine, which must be ours")
    starts = tuple(args.rows)
    if not starts and not args.shaped:
        left_out = "scaling" if args.export else "beam"
        starts = ("table",) if is_only_ours else tuple(set(GROUPS) - {left_out})

    def wants(name: str, group: str) -> bool:
        is_in_table = "table" in starts and group in TABLE_GROUPS
        is_named = is_in_table or group in starts or name.startswith(starts)
        return is_named and (not args.parts or any(part in name for part in args.parts))

    def shortened(row: Row) -> Row:
        if args.run_steps and isinstance(row, Workload) and row in WHOLE_RUNS:
            return replace(row, steps=args.run_steps)
        return row

    chosen = Options(
        [shortened(row) for row in SPEED_ROWS if wants(row.name, row.group)] + args.shaped,
        {
            name: row
            for name, row in PEAK_ROWS.items()
            if wants(name, row.group if row.group in ("onnx", "gguf") else "peak")
        },
        {name: row for name, row in memory_rows.items() if wants(name, "memory")},
        {name: row for name, row in decode_memory_rows.items() if wants(name, "memory")},
        [row for row in SCALING_ROWS if wants(row.name, "cost")],
        [row for row in ATTENTION_ROWS if wants(row.name, "cost")],
        wants(scalars.NAME, "cost"),
        [name for name in sizes.NAMES if wants(name, "sizes")],
        [name for name in viz.NAMES if wants(name, "viz")],
        [name for name in scaling.ROWS if wants(name, "scaling")],
        args.engines or ([CPU] if is_only_ours else None),
        args.threads,
        args.rounds,
        args.steps,
        args.size,
        args.results or store.folder() / "results.json",
        args.quick,
        args.debug,
        args.profile,
        args.export,
    )
    if chosen.is_empty:
        parser.error("no row is both among those named and matched by -k; --help lists the rows")
    if args.export and chosen.rank_rows and not replace(chosen, rank_rows=[]).is_empty:
        parser.error("export scaling on its own, since it is measured anew")
    for engine in () if args.export else chosen.engines:
        if engine not in GPU_ENGINES and not engine.is_installed:
            parser.error(f"{engine.library} is not installed. Run `make bench`, or use --engines")
    return chosen


def _parser(names: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m extra.bench",
        description="Compare with NumPy, PyTorch, JAX, ONNX Runtime and llama.cpp.\n"
        "Exits with 1 if an engine fails or disagrees; a missed goal is only reported.",
        epilog="rows:\n  " + "\n  ".join(names),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add(
        "rows",
        nargs="*",
        help=f"groups ({', '.join(GROUPS)}), 'table' for the first {len(TABLE_GROUPS)} of them, "
        "or how row names start: matmul, 'train gpt'. By default, all but beam",
    )
    add("-k", dest="parts", action="append", metavar="TEXT", help="only rows with TEXT in the name")
    modes = parser.add_mutually_exclusive_group().add_argument
    modes("--quick", action="store_true", help="time only us, against the peers' saved times")
    modes("--debug", type=int, metavar="LEVEL", help="run ours once under DEBUG=LEVEL, such as 2")
    modes("--profile", type=Path, metavar="FILE", help="run ours under cProfile, and save that")
    export = "write the saved results' table and chart; for scaling, measure and write its tables"
    modes("--export", type=Path, metavar="FOLDER", help=export)
    add("--results", type=Path, metavar="FILE", help="the JSON file (default: in the user's cache)")
    for flag, kind, form, meaning in (
        ("--matmul", _row_from_sizes(Matmul), "MxKxN", "an (M, K) by (K, N) product"),
        ("--conv", _row_from_sizes(Conv), "NxCxHxWxOUT[xKERNEL[xSTRIDE]]", "a convolution"),
    ):
        add(flag, type=kind, metavar=form, help=f"run {meaning}", dest="shaped", action="append")
    everyone = ",".join(engine.name for engine in ENGINES)
    usual = "By default, GPU engines run only the gpu rows"
    add("--engines", type=_engines, help=f"some of {everyone}. {usual}")
    add("--threads", type=int, default=len(usable_cpus()), help="default: %(default)s")
    add("--rounds", type=int, help="turns for each engine (default: 9, fewer for long rows)")
    add("--steps", type=int, default=LATE_STEP, help="in memory rows (default: %(default)s)")
    add("--run-steps", type=int, metavar="N", help="in whole runs (default: 10 s of PyTorch)")
    add("--size", type=int, default=cost.SIZE, help="in cost rows (default: %(default)s elements)")
    parser.set_defaults(shaped=[])
    return parser


def _row_from_sizes(row_type: Callable[..., Row]) -> Callable[[str], Row]:
    # argparse reports a TypeError or ValueError as "invalid <function's name> value".
    def shape(text: str) -> Row:
        sizes = [int(size) for size in text.split("x")]
        if min(sizes) < 1:
            raise argparse.ArgumentTypeError(f"the sizes in {text} must be at least 1")
        return row_type(*sizes)

    return shape


def _engines(text: str) -> list[Engine]:
    known = {engine.name: engine for engine in ENGINES}
    for name in text.split(","):
        if name not in known:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(known)}")
    return [known[name] for name in dict.fromkeys(text.split(","))]
