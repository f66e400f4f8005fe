"""Each allocation and release goes to the ledgers, and each copy to the logs.

Files and memory that NumPy or others own are not counted.
"""

from __future__ import annotations

import gc
from collections.abc import Iterator, Sequence
from time import perf_counter
from typing import Any

from tinygrad.observe.recorder.ledger import HOST, Block, Ledger
from tinygrad.observe.recorder.sites import Site
from tinygrad.observe.recorder.state import is_paused, listeners, logs, note, now
from tinygrad.program import prepared
from tinygrad.runtime.gpu import GpuBuffer
from tinygrad.runtime.interface import ARENA_USE, Buffer, allocated, copying, freed, put_to_use
from tinygrad.runtime.memory import HostBuffer
from tinygrad.runtime.workspace import Workspace, workspaces
from tinygrad.uop import origins
from tinygrad.uop.node import UOp
from tinygrad.uop.symbol import largest

UNNAMED = "a buffer"
EARLIER = "from before the recording"


def type_name(dtype: Any, shape: Sequence[int | str]) -> str:
    return f"{dtype.name}[{', '.join(map(str, shape))}]"


def take_stock(ledger: Ledger) -> None:
    """Enter what exists already. Nothing keeps a list of buffers, but the collector knows them."""
    labels = {id(kept.buffer): prepared.KEPT_USE for kept in prepared._keepers}
    found: list[Any] = []
    for thing in gc.get_referrers(UOp, HostBuffer, GpuBuffer):  # an instance refers to its class
        if (kind := type(thing)) is UOp and getattr(thing, "buffer", None) is not None:
            described = type_name(thing.dtype, largest(thing.shape))
            labels[id(thing.buffer)] = f"{described}, {EARLIER}"
        elif (kind is HostBuffer or kind is GpuBuffer) and hasattr(thing, "nbytes"):
            found.append(thing)
    for buffer in found:
        is_arena = type(buffer) is GpuBuffer and buffer is buffer.runtime._arena
        label = ARENA_USE if is_arena else labels.get(id(buffer), f"{UNNAMED}, {EARLIER}")
        ledger.add(id(buffer), Block(buffer.nbytes, _device(buffer), label, None))
    for space in workspaces.values():
        ledger.add(id(space), Block(space.nbytes, HOST, ARENA_USE, None))
    ledger.samples = list({sample[1]: sample for sample in ledger.samples}.values())


def label_outputs(site: Site, outputs: Sequence[Buffer]) -> None:
    for log in logs:
        live = log.memory.live
        for j in site.fresh:
            if (block := live.get(id(outputs[j]))) is not None:
                block.label = site, j


@listeners.on(put_to_use)
def _label(buffer: object, label: str) -> None:
    for log in logs:
        if (block := log.memory.live.get(id(buffer))) is not None and block.label is UNNAMED:
            block.label = label


def _device(buffer: Any) -> str:
    return buffer.runtime.name if type(buffer) is GpuBuffer else HOST


@listeners.on(allocated)
def _note_allocation(holder: object, nbytes: int) -> None:
    is_arena = isinstance(holder, Workspace)  # which all threads share
    if is_arena or not is_paused():
        origin = None if is_arena or now.launch else origins.here()  # a replay's come later
        label = "a copy of a tensor whose old value is still needed" if now.is_copying else UNNAMED
        for log in logs:
            log.memory.add(id(holder), Block(nbytes, _device(holder), label, origin))


@listeners.on(freed)
def _note_release(holder: object) -> None:
    for log in logs:
        log.memory.remove(id(holder))


@listeners.on(copying)
def _note_copy(buffer: Buffer, how: str, other: Any) -> Iterator[None]:
    if now.is_busy or is_paused():
        yield
        return
    now.is_busy, now.is_copying, start = True, other is None, perf_counter()
    try:
        yield
    finally:
        now.is_busy = now.is_copying = False
    end, device = perf_counter(), _device(buffer)
    if isinstance(other, Buffer):
        device = device or _device(other)
        _label(other, "a copy from a file or another device")
    elif other is not None:
        _label(buffer, type_name(other.dtype, other.shape))
    note(("copy", device, start, end, f"{buffer.nbytes:,} bytes {how}", ()))
