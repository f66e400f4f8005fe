"""The trace: all that a page shows, as plain JSON data.

Times are seconds since recording began. One part refers to another by its index in a list.
"""

from __future__ import annotations

from typing import TypeAlias, TypedDict

from tinygrad.compiler.kernels import Trial

DIGITS = 7  # of a time: a tenth of a microsecond

# Kind, device, start, duration, and what it was: for "kernel" a kernel, for "replay" and "run" a
# program or None, and for "compile", "trace", "copy" and "mark" a label.
Event: TypeAlias = tuple[str, int, float, float, int | str | None]

Step = TypedDict(
    "Step", {"pass": str, "rule": str, "subject": str, "about": str, "before": str, "after": str}
)


class Device(TypedDict):
    name: str
    description: str
    peak_flops: float | None  # both are measured when the page is written: see peaks.py
    peak_bytes_per_second: float | None


class Line(TypedDict):
    file: str
    line: int
    function: str
    text: str
    is_gradient: bool  # the work is the gradient of what this line computes
    is_library: bool  # the line is in `nn` or `models`, and the user's own comes before it


class Kernel(TypedDict):
    name: str
    key: str  # for links: the same in every run that has this kernel
    device: int
    calls: int
    seconds: float  # of all calls
    flops: float  # of the mean call, as is `bytes`
    bytes: float
    uncounted: str  # why those two are not known, and are 0
    sizes: dict[str, tuple[int, int]]  # the least and the most of each in `Work.sizes`
    lines: list[int]
    blocks: list[str]  # the names of its tile function, and of @function blocks
    program: int | None
    launch: int | None
    spec: str
    plan: str
    search: str
    trials: list[Trial]
    ir: str | None
    language: str
    source: str
    assembly: str | None


class Node(TypedDict):
    op: str
    arg: str
    shape: list[int | str]
    dtype: str
    src: list[int]
    line: int | None
    library_line: int | None
    launches: list[int]  # that compute it
    cut: str | None  # why its value goes to memory


class Launch(TypedDict):
    kernel: int | None  # none if it had no work at the sizes of this run
    packs_for: int | None  # the launch whose weights it copies
    steps: list[Step]  # empty if an earlier launch of the same kernel has them


class Program(TypedDict):
    name: str
    device: int
    runs: int
    seconds: float
    is_jit: bool
    nodes: list[Node]
    launches: list[Launch]


class Live(TypedDict):
    bytes: int
    device: int
    label: str
    line: int | None


class Peak(TypedDict):
    time: float
    bytes: int
    live: list[Live]


class Memory(TypedDict):
    samples: list[tuple[float, int, int]]  # time, device, bytes
    peak: Peak


class Trace(TypedDict):
    title: str
    seconds: float
    ended: str  # "normally", "interrupted", or an exception in one line
    devices: list[Device]
    lines: list[Line]
    kernels: list[Kernel]
    programs: list[Program]
    events: list[Event]
    gap: tuple[float, float] | None  # the stretch whose events were dropped
    memory: Memory
    dropped: list[str]  # what the bounds left out, in sentences
