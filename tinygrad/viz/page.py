"""A trace goes in; one HTML page that needs no server and no network comes out.

The trace is cut into parts: an overview, each program's graph and rewrites, and each kernel's code.
A part is JSON, gzipped, in base64. So no text of the user's can end its element, and the browser
unpacks only what the reader opens.
"""

from __future__ import annotations

import base64
import gzip
import hashlib
import json
import string
from collections.abc import Iterator, Mapping
from importlib import resources
from typing import Any

from tinygrad.viz.chrome import to_chrome
from tinygrad.viz.highlight import highlight
from tinygrad.viz.trace import Trace

STYLES = ("theme.css", "page.css", "time.css", "graph.css", "kernel.css")
SCRIPTS = (
    *("dom.js", "format.js", "data.js", "address.js", "surface.js"),
    *("table.js", "timeline.js", "plots.js", "time.js"),
    *("layout.js", "edges.js", "drawing.js", "graph.js"),
    *("listing.js", "kernel.js", "main.js"),
)
KERNEL_DETAILS = ("spec", "plan", "search", "trials", "ir", "source", "assembly")
TIME_DIGITS = 9  # nanoseconds: further digits are noise, which does not compress


def render(trace: Trace) -> str:
    style = "\n".join(map(_asset, STYLES))
    script = "\n".join(['"use strict";', *map(_asset, SCRIPTS)])
    policy = (
        "default-src 'none'; base-uri 'none'; form-action 'none'; "
        f"style-src '{_digest(style)}'; script-src '{_digest(script)}'"
    )
    parts = "\n".join(
        f'<script type="application/gzip" id="part-{name}">{_pack(part)}</script>'
        for name, part in _parts(trace)
    )
    template = string.Template(_asset("page.html"))
    return template.substitute(policy=policy, style=style, parts=parts, script=script)


def _parts(trace: Trace) -> Iterator[tuple[str, object]]:
    yield "overview", _overview(trace)
    yield "chrome", _chrome_outline(trace)
    for number, program in enumerate(trace["programs"]):
        yield f"nodes-{number}", program["nodes"]
        yield f"steps-{number}", [launch["steps"] for launch in program["launches"]]
    for number, kernel in enumerate(trace["kernels"]):
        yield f"kernel-{number}", _details(kernel)


def _overview(trace: Trace) -> dict[str, object]:
    kernels = [
        {key: value for key, value in kernel.items() if key not in KERNEL_DETAILS}
        for kernel in trace["kernels"]
    ]
    programs = [
        {
            **program,
            "nodes": len(program["nodes"]),
            "launches": [launch["kernel"] for launch in program["launches"]],
            "packs_for": [launch["packs_for"] for launch in program["launches"]],
        }
        for program in trace["programs"]
    ]
    events = [
        (kind, device, round(start, TIME_DIGITS), round(duration, TIME_DIGITS), subject)
        for kind, device, start, duration, subject in trace["events"]
    ]
    return {**trace, "kernels": kernels, "programs": programs, "events": events}


def _chrome_outline(trace: Trace) -> dict[str, object]:
    """Chrome's format with one event of each sort. The page fills in the rest, which it has."""
    examples = {(event[0], event[1], event[4]): event for event in trace["events"]}
    outline = to_chrome({**trace, "events": list(examples.values())})
    return {"sorts": list(examples), "outline": outline}


def _details(kernel: Mapping[str, Any]) -> dict[str, object]:
    details = {key: kernel[key] for key in KERNEL_DETAILS}
    languages = {"spec": "spec", "ir": "ir", "source": kernel["language"], "assembly": "assembly"}
    for key, language in languages.items():
        details[key] = highlight(kernel[key], language) if kernel[key] else None
    return details


def _pack(part: object) -> str:
    # JSON's escapes make it ASCII, which lets lone surrogates through too.
    text = json.dumps(part, separators=(",", ":"))
    return base64.b64encode(gzip.compress(text.encode("ascii"), 6, mtime=0)).decode("ascii")


def _asset(name: str) -> str:
    return (resources.files("tinygrad.viz") / "assets" / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode("ascii")
