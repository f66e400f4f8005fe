"""From the recorder's log to a trace."""

from __future__ import annotations

import contextlib
import hashlib
import shlex
import sys
from collections.abc import Iterator

from tinygrad.config import HOST_DEVICES, settings
from tinygrad.observe.recorder.ledger import HOST
from tinygrad.observe.recorder.log import KernelTotal, Log
from tinygrad.observe.recorder.sites import Site
from tinygrad.observe.spec_text import read_spec
from tinygrad.runtime.registry import try_starting
from tinygrad.viz import memory, peaks
from tinygrad.viz.details import Details
from tinygrad.viz.lines import Lines
from tinygrad.viz.trace import DIGITS, Device, Event, Kernel, Trace


def assemble(log: Log, until: float, ended: str) -> Trace:
    """`until` is when the log was closed. Ctrl-C cuts the slow parts short, and keeps the rest."""
    devices, lines = _device_numbers(log), Lines(log.edited_script)
    kernels = _kernels(log, devices)
    trace = Trace(
        title=shlex.join(["python", *sys.orig_argv[1:]])[:500],
        seconds=until - log.began,
        ended=ended,
        devices=[_device(name) for name in devices if name != HOST],
        lines=lines.table,
        kernels=list(kernels.values()),
        programs=[],
        events=[],
        gap=(gap := _gap(log, until)),
        memory=memory.over_time(log, devices, lines),
        dropped=list(_dropped(log, gap)),
    )
    details = Details(log, trace, kernels, lines)
    try:
        details.add()
        with details.attempt("What the arena held"):
            trace["memory"]["peak"]["live"] = memory.at_peak(log, devices, lines, opens_arena=True)
        for number, device in enumerate(trace["devices"]):
            if any(kernel["device"] == number for kernel in trace["kernels"]):
                with contextlib.suppress(Exception):  # out of memory, say: the peaks stay None
                    measured = peaks.measure(device["name"])
                    device["peak_flops"], device["peak_bytes_per_second"] = measured
    except (Exception, KeyboardInterrupt) as error:
        trace["dropped"].append(f"Explaining the kernels was cut short by {error!r}.")
    numbers = {name: number for number, name in enumerate(kernels)}
    trace["events"] = sorted(_events(log, devices, numbers, details.programs), key=lambda e: e[2])
    return trace


def _device_numbers(log: Log) -> dict[str, int]:
    """The host's memory and copies go to the first device that lives on the host."""
    names = [site.runtime.name for site in log.sites if site] + [name for name, _ in log.kernels]
    names += [event[1] for event in (*log.first, *log.last)]
    names += [device for _, device, nbytes in log.memory.samples if nbytes]
    on_host = [n for n in (*names, settings().DEV) if n.partition(":")[0] in HOST_DEVICES]
    host = on_host[0] if on_host else "CPU"
    distinct = list(dict.fromkeys(name or host for name in names)) or [host]
    numbers = {name: number for number, name in enumerate(distinct)}
    return numbers | ({HOST: numbers[host]} if host in numbers else {})


def _device(name: str) -> Device:
    runtime = None if name == "AUTO" else try_starting(name)
    description = "" if runtime is None or isinstance(runtime, Exception) else runtime.describe()
    return Device(name=name, description=description, peak_flops=None, peak_bytes_per_second=None)


def _kernels(log: Log, devices: dict[str, int]) -> dict[tuple[str, str], Kernel]:
    """Costliest first. One that packed weights before the recording began has no calls."""
    for site in filter(None, log.sites):
        for key, record in site.kernels:
            log.records.setdefault((site.runtime.name, key), (record, site.runtime))
    totals = {name: log.kernels.get(name, KernelTotal()) for name in log.records}
    kernels = {}
    for name in sorted(totals, key=lambda name: -totals[name].seconds):
        (record, runtime), total = log.records[name], totals[name]
        function = read_spec(record.spec, record.plan).name
        per_call = 0 if total.uncounted else 1 / (total.count or 1)
        kernels[name] = Kernel(
            name=record.name,
            key=f"{record.name}-{_digest(runtime.name, record.spec, record.plan)}",
            device=devices[runtime.name],
            calls=total.count,
            seconds=total.seconds,
            flops=round(total.flops * per_call, 3),
            bytes=round(total.bytes * per_call, 3),
            uncounted=total.uncounted,
            sizes=total.sizes,
            lines=[],
            blocks=[function] if function else [],
            program=None,
            launch=None,
            spec=record.spec,
            plan=record.plan,
            search=record.search,
            trials=list(record.trials),
            ir=None,
            language=getattr(runtime, "language", ""),
            source="",
            assembly=None,
        )
    return kernels


def _digest(*texts: str) -> str:
    return hashlib.sha256(repr(texts).encode()).hexdigest()[:8]


def _events(
    log: Log,
    devices: dict[str, int],
    kernels: dict[tuple[str, str], int],
    programs: dict[Site, int],
) -> Iterator[Event]:
    def event(kind: str, device: str, start: float, end: float, ref: int | str | None) -> Event:
        start, end = (round(time - log.began, DIGITS) for time in (start, end))
        return kind, devices[device], start, round(end - start, DIGITS), ref

    clocks: dict[str, float] = {}  # when each device's last kernel ended
    for kind, device, start, end, subject, timed in (*log.first, *log.last):
        ref = programs.get(subject) if isinstance(subject, Site) else subject
        yield event(kind, device, start, end, ref)
        for calls, _, finished, times in timed:  # a device gives durations: they go back to back
            clock = max(start, finished - sum(times), clocks.get(device, start))
            for (key, _), seconds in zip(calls.kernels, times, strict=True):
                yield event("kernel", device, clock, clock + seconds, kernels[device, key])
                clock = clocks[device] = clock + seconds


def _gap(log: Log, until: float) -> tuple[float, float] | None:
    if not log.dropped:
        return None
    return log.first[-1][3] - log.began, (log.last[0][2] if log.last else until) - log.began


def _dropped(log: Log, gap: tuple[float, float] | None) -> Iterator[str]:
    if gap:
        start, end = gap
        yield (
            f"The timeline leaves out {log.dropped:,} events, from {start:.3f} s to {end:.3f} s. "
            "The kernels' totals include them."
        )
    if None in log.sites:
        yield (
            f"{log.sites[None].count:,} runs have no graph and no lines, since there were too many "
            "different ones. The kernels' totals include them."
        )
    if log.edited_script:
        yield (
            f"The text of {log.edited_script}, which was edited between its start and that of the "
            "recording. The numbers of its lines are those from before."
        )
    if log.memory.is_thinned:
        yield "The memory curve keeps the highest and the last value of each stretch of time."
    if any(site and site.is_from_earlier for site in log.sites):
        yield (
            "A jitted function was captured before the recording began, so its kernels show the "
            "line that called it. Call its reset() first to see the lines inside."
        )
