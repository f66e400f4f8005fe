"""What DEBUG prints, to stderr. Each level adds to those below it.

1  the device, and why a TinyJit function is traced again (jit/recapture.py)
2  a line for each launch, and at the end the costliest kernels
3  each kernel's spec and plan      4  its source
5  each program's graph             6  each kernel's IR          7  its assembly
"""

from __future__ import annotations

import atexit
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from tinygrad.compiler.kernels import CompiledKernel, KernelInfo, searched
from tinygrad.config import Scope, settings
from tinygrad.events import Listeners
from tinygrad.jit.tinyjit import retraced
from tinygrad.observe.work import calls_of
from tinygrad.program.base import CompiledProgram, InterpretedProgram, Program, launched, running
from tinygrad.program.cache import found, recompiling
from tinygrad.program.counters import GlobalCounters
from tinygrad.program.sharded import collected
from tinygrad.runtime.interface import Compiler, Param
from tinygrad.support.terminal import colored, printable
from tinygrad.uop import blocks
from tinygrad.uop.graph_key import GraphKey

SUMMARY_ROWS = 10
NAME_WIDTH = 40  # a convolution's name fits, and a line stays near 100 columns
SLOW_SECONDS, QUICK_SECONDS = 1e-2, 1e-3  # a time is red above the one, and yellow above the other


@dataclass
class _Total:
    device: str
    record: KernelInfo
    first: int  # the number of its first line, since two kernels may have one name
    calls: int = 0
    seconds: float = 0.0
    flops: float = 0.0  # NaN where it is not known, as is `bytes`
    bytes: float = 0.0


_described: set[str] = set()
_graphs_shown: set[int] = set()  # hashes, so that no key is kept alive
_totals: dict[tuple[str, str], _Total] = {}  # since the last summary
_summarizers: list[object] = []  # the open `Context` that will print the next one, if any


# They hear every thread, so each looks at the level of the one that it is called on.
_from_1, _from_2 = Listeners(), Listeners()


def say(text: str) -> None:
    print(text, file=sys.stderr)


def _paint(text: str, colour: str | None) -> str:
    is_terminal = getattr(sys.stderr, "isatty", bool)()
    return colored(text, colour if is_terminal else None)


@_from_1.on(found)
def show_devices(program: Program) -> None:
    for runtime in program.runtimes if settings().DEBUG else ():
        if (line := f"device {runtime.name}: {runtime.describe()}") not in _described:
            _described.add(line)
            say(printable(line))


@_from_1.on(retraced)
def show_reason(function: object, reason: str) -> None:
    if settings().DEBUG:
        name = getattr(function, "__qualname__", type(function).__name__)
        say(printable(f"TinyJit {name}: traced again, since {reason}"))


@_from_1.on(recompiling)
def show_recompile(graph_key: GraphKey, reason: str) -> None:
    if settings().DEBUG:
        say(f"a graph of {len(graph_key.nodes)} nodes is compiled again, since {reason}")


@_from_1.on(searched)
def show_search(device: str, record: KernelInfo) -> None:
    from tqdm import tqdm  # which keeps the search's bar below the lines

    for plan, seconds, _, verdict in record.trials if settings().DEBUG >= 3 else ():
        time = "" if seconds is None else f"{seconds * 1e6:.1f} us"
        tqdm.write(f"BEAM {time:>13}  {plan}: {verdict}", sys.stderr)
    if settings().DEBUG:
        tqdm.write(f"BEAM {device} {record.name}: {record.search}", sys.stderr)


@_from_2.on(collected)
def show_collective(name: str, nbytes: int) -> None:
    if settings().DEBUG >= 2:
        say(f"{name} of {nbytes:,} bytes")


@_from_2.on(running)
def show_interpreted(program: Program, inputs: object, outputs: object) -> Iterator[None]:
    if isinstance(program, InterpretedProgram):
        show_graph(program.graph_key)
    yield


@_from_2.on(blocks.computing)
def show_blocks(names: Sequence[str]) -> None:
    if names and settings().DEBUG >= 2:
        say(_paint(printable(f"in {', '.join(map(str, names))}:"), "magenta"))


def show_graph(graph_key: GraphKey) -> None:
    if settings().DEBUG >= 5 and (key := hash(graph_key)) not in _graphs_shown:
        from tinygrad.uop.printer import format_graph

        _graphs_shown.add(key)
        with Scope(recording=False):
            _section("graph", format_graph(graph_key.graph()))


@_from_2.on(launched)
def show_kernels(program: CompiledProgram, inputs: Sequence[Param], times: Sequence[float]) -> None:
    if settings().DEBUG < 2:
        return
    GlobalCounters.time_sum_s += sum(times)
    show_graph(program.graph_key)
    _describe_kernels(program)
    device, calls = program.runtimes[0].name, calls_of(program)
    works, number = calls.work(calls.given(program, inputs)), GlobalCounters.kernel_count + 1
    for kernel, work, seconds in zip(program.kernels, works, times, strict=True):
        flops, moved = (math.nan, math.nan) if work.uncounted else (work.flops, work.bytes)
        total = _totals.setdefault((device, kernel.key), _Total(device, kernel.record, number))
        total.calls, total.seconds = total.calls + work.launches, total.seconds + seconds
        total.flops, total.bytes = total.flops + flops, total.bytes + moved
        colour = "red" if seconds > SLOW_SECONDS else "yellow" if seconds > QUICK_SECONDS else None
        time = _paint(f"{_figure(seconds * 1e6, 10)} us", colour)
        steps = f" in {work.launches} steps" * (work.launches != 1)
        say(
            f"{_label(device, number, kernel.record)} {time} {_rates(flops, moved, seconds)}{steps}"
        )
        number += work.launches


def show_summary() -> None:
    """The costliest kernels since the last summary."""
    totals = sorted(_totals.values(), key=lambda total: -total.seconds)
    _totals.clear()
    if not totals:
        return
    seconds, calls = sum(total.seconds for total in totals), sum(total.calls for total in totals)
    heading = f"costliest kernels, of {len(totals)} in {calls} launches and {seconds * 1e3:.3f} ms:"
    say(_paint(heading, "green"))
    for total in totals[:SUMMARY_ROWS]:
        say(
            f"{_label(total.device, total.first, total.record)} "
            f"{_figure(total.seconds * 1e3, 10, 3)} ms "
            f"{_rates(total.flops, total.bytes, total.seconds)} "
            f"{total.seconds / (seconds or 1):6.1%} {total.calls:7}x"
        )


def _describe_kernels(program: Program) -> None:
    """All that the level asks for about each kernel appears once, ahead of its first line."""
    level, compiler = settings().DEBUG, program.runtimes[0]
    new = [kernel for kernel in dict.fromkeys(program.kernels) if level not in kernel.shown]
    if not (new and isinstance(compiler, Compiler)):
        return
    listings: dict[str, str] = {}
    with Scope(**vars(program.settings)):  # those that it was compiled under
        target = compiler.target()
        if level >= 6:
            from tinygrad.observe.explain import kernel_ir

            listings = kernel_ir(program.scheduled_key, target, bool(settings().ROUND_ACTIVATIONS))
    for kernel in new:
        levels = set(range(level + 1)) - kernel.shown
        _describe_kernel(kernel, levels, listings, compiler, target)
        kernel.shown |= levels


def _describe_kernel(
    kernel: CompiledKernel,
    levels: set[int],
    listings: dict[str, str],
    compiler: Compiler,
    target: object,
) -> None:
    record = kernel.record
    if 3 in levels:
        search = f"\nBEAM: {record.search}" if record.search else ""
        _section(f"spec of {record.name}", f"{record.spec}\nplan: {record.plan}{search}")
    if 6 in levels:
        remark = ", under its default plan" if record.search else ""
        _section(f"kernel IR of {record.name}{remark}", listings[record.spec])
    if 4 in levels:
        _section(f"source of {record.name}", record.source)
    if 7 in levels:
        from tinygrad.observe.explain import assembly

        text = assembly(record.source, compiler.language, target)
        _section(f"assembly of {record.name}", text or "(the driver does not show it)")


def _section(title: str, text: str) -> None:
    say(f"{_paint(f'--- {title}', 'blue')}\n{text.rstrip()}")


def _label(device: str, number: int, record: KernelInfo) -> str:
    name = _paint(_clipped(record.name, NAME_WIDTH), "cyan")
    return f"{_clipped(device, 8)} {number % 10**7:7} {name}"


def _rates(flops: float, moved: float, seconds: float) -> str:
    per_nanosecond = 1e-9 / max(seconds, 1e-9)
    flops, moved = flops * per_nanosecond, moved * per_nanosecond
    return f"{_figure(flops, 8)} GFLOP/s {_figure(moved, 7)} GB/s"


def _clipped(text: str, width: int) -> str:
    """Exactly `width` characters. A longer text loses its middle."""
    head = (width - 2) // 2
    return text.ljust(width) if len(text) <= width else f"{text[:head]}..{text[head + 2 - width :]}"


def _figure(value: float, width: int, decimals: int = 1) -> str:
    """Exactly `width` characters, of which there must be at least 7."""
    text = "?".rjust(width) if math.isnan(value) else f"{value:{width}.{decimals}f}"
    return text if len(text) == width else f"{value:{width}.1e}"


@contextmanager
def listening(level: int, owner: object) -> Iterator[None]:
    """The outermost `Context` that times kernels ends with a summary."""
    is_outermost = level >= 2 > settings().DEBUG and not _summarizers
    if is_outermost:
        _summarizers.append(owner)
    try:
        with _from_1, _from_2 if level >= 2 else nullcontext():
            yield
    finally:
        if is_outermost:
            _summarizers.pop()
            show_summary()


atexit.register(show_summary)
