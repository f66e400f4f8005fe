"""A trace in Chrome's trace event format, which Perfetto opens. Each device is a process."""

from __future__ import annotations

from typing import Any

from tinygrad.viz.trace import Event, Trace

_TRACKS = ("programs", "kernels", "compiler", "copies", "marks")
_TRACK_OF = {"run": 0, "replay": 0, "kernel": 1, "trace": 2, "compile": 2, "copy": 3, "mark": 4}


def to_chrome(trace: Trace) -> dict[str, Any]:
    events: list[dict[str, Any]] = []
    for pid, device in enumerate(trace["devices"], 1):
        events.append(_naming("process_name", pid, 0, device["name"]))
        events += [_naming("thread_name", pid, tid, name) for tid, name in enumerate(_TRACKS, 1)]
    events += [_slice(trace, event) for event in trace["events"]]
    events += [
        {"ph": "C", "name": "memory", "pid": device + 1, "ts": _us(time), "args": {"bytes": nbytes}}
        for time, device, nbytes in trace["memory"]["samples"]
    ]
    about = {"command": trace["title"], "ended": trace["ended"], "dropped": trace["dropped"]}
    return {"traceEvents": events, "displayTimeUnit": "ms", "otherData": about}


def _us(seconds: float) -> float:
    """In eighths, whose sums are exact: Perfetto drops a slice that overlaps its neighbour."""
    return round(seconds * 8e6) / 8


def _naming(what: str, pid: int, tid: int, name: str) -> dict[str, Any]:
    return {"ph": "M", "name": what, "pid": pid, "tid": tid, "args": {"name": name}}


def _slice(trace: Trace, event: Event) -> dict[str, Any]:
    kind, device, start, seconds, ref = event
    name, args = kind if ref is None else f"{kind}: {ref}", {}
    if isinstance(ref, int) and kind == "kernel":
        kernel = trace["kernels"][ref]
        lines = [trace["lines"][number] for number in kernel["lines"][:3]]
        places = ", ".join(f"{line['file']}:{line['line']}" for line in lines)
        name = kernel["name"]
        args = {"lines": places}
        if kernel["seconds"] and not kernel["uncounted"]:  # a slice may be many steps of a loop
            scale = 1e-9 * kernel["calls"] / kernel["seconds"]
            args["mean GFLOP/s"] = f"{kernel['flops'] * scale:.3g}"
            args["mean GB/s"] = f"{kernel['bytes'] * scale:.3g}"
    elif isinstance(ref, int):
        name = f"{kind}: {trace['programs'][ref]['name']}"
    place = {"pid": device + 1, "tid": _TRACK_OF[kind] + 1}
    span = {"ts": _us(start), "dur": _us(start + seconds) - _us(start)}
    return {"ph": "X", "name": name, "cat": kind, **place, **span, "args": args}
