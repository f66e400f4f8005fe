"""From the ledger to the trace's memory: its course, and what was live at the peak."""

from __future__ import annotations

from collections.abc import Iterator

from tinygrad.observe import temporaries
from tinygrad.observe.recorder.buffers import type_name
from tinygrad.observe.recorder.ledger import HOST, Block
from tinygrad.observe.recorder.log import Log
from tinygrad.observe.recorder.sites import Site
from tinygrad.runtime.gpu import GpuRuntime
from tinygrad.runtime.interface import ARENA_USE
from tinygrad.uop.symbol import largest
from tinygrad.viz.details import MAX_NODES, as_compiled
from tinygrad.viz.lines import Lines
from tinygrad.viz.trace import DIGITS, Live, Memory, Peak

MAX_LIVE = 500  # buffers listed at the peak; the rest are summed


def over_time(log: Log, devices: dict[str, int], lines: Lines) -> Memory:
    ledger = log.memory
    samples = [
        (round(time - log.began, DIGITS), devices[device], nbytes)
        for time, device, nbytes in ledger.samples
        if device in devices
    ]
    when = round(max(ledger.peak_time - log.began, 0), DIGITS)
    live = at_peak(log, devices, lines, opens_arena=False)
    return Memory(samples=samples, peak=Peak(time=when, bytes=ledger.peak_bytes, live=live))


def at_peak(log: Log, devices: dict[str, int], lines: Lines, opens_arena: bool) -> list[Live]:
    """Opening an arena takes a while, since its program is scheduled again."""
    blocks = log.memory.live_at_peak()
    if opens_arena:
        blocks = [part for block in blocks for part in _parts(block, log)]
    blocks = sorted((block for block in blocks if block.nbytes), key=lambda block: -block.nbytes)
    live = [_live(block, devices, lines) for block in blocks[:MAX_LIVE]]
    for device in dict.fromkeys(block.device for block in blocks[MAX_LIVE:]):
        sizes = [block.nbytes for block in blocks[MAX_LIVE:] if block.device == device]
        label = f"{len(sizes):,} smaller buffers"
        live.append(Live(bytes=sum(sizes), device=devices[device], label=label, line=None))
    return live


def _parts(block: Block, log: Log) -> Iterator[Block]:
    """An arena stands for the temporaries of the run that needed the most of it."""
    needs = (
        need
        for need, (site, _) in log.arenas.items()
        if need[0] <= block.nbytes and _memory_of(site) == block.device
    )
    need = max(needs, default=None) if block.label == ARENA_USE else None
    if need is None or len(log.arenas[need][0].graph_key.nodes) > MAX_NODES:
        yield block
        return
    site, sizes = log.arenas[need]
    with as_compiled(site) as arguments:
        found = temporaries.fullest(*arguments, sizes)
    for nbytes, dtype, shape, role, position in found:
        where = f"a temporary of {site.jit}" if site.jit else "a temporary"
        label = f"{type_name(dtype, shape)}, {where}" + f": {role}" * bool(role)
        yield Block(
            nbytes, block.device, label, None if position is None else site.origin_at(position)
        )
    gaps = need[0] - sum(temporary.nbytes for temporary in found)
    yield Block(gaps, block.device, "gaps between the temporaries", None)
    yield Block(
        block.nbytes - need[0], block.device, "room for an earlier program's temporaries", None
    )


def _memory_of(site: Site) -> str:
    return site.runtime.name if isinstance(site.runtime, GpuRuntime) else HOST


def _live(block: Block, devices: dict[str, int], lines: Lines) -> Live:
    label, origin = block.label, block.origin
    if not isinstance(label, str):
        site, output = label
        position = site.graph_key.outputs[output]
        shape, dtype = site.graph_key.nodes[position][2:4]
        label = type_name(dtype, largest(shape)) + (f", from {site.jit}" if site.jit else "")
        origin = site.origin_at(position) or origin
    line = lines.user(origin)
    return Live(bytes=block.nbytes, device=devices[block.device], label=label, line=line)
