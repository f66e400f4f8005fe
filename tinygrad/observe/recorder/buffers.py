"""The hooks on buffers: each allocation and release goes to the ledgers, and each copy to the logs.

Files and memory that NumPy or others own are not counted.
"""

from __future__ import annotations

import gc
from collections.abc import Sequence
from time import perf_counter
from typing import Any

from tinygrad.observe.recorder.ledger import HOST, Block, Ledger
from tinygrad.observe.recorder.sites import Site
from tinygrad.observe.recorder.state import Function, Hook, hook, is_paused, logs, note, now
from tinygrad.program import prepared
from tinygrad.runtime import cpu
from tinygrad.runtime.files import Deferred
from tinygrad.runtime.gpu import GpuBuffer
from tinygrad.runtime.interface import Buffer
from tinygrad.runtime.memory import HostBuffer
from tinygrad.runtime.workspace import Workspace, workspaces
from tinygrad.uop import origins
from tinygrad.uop.node import UOp
from tinygrad.uop.symbol import largest

UNNAMED = "a buffer"
EARLIER = "from before the recording"
ARENA = "the arena, which holds every program's temporaries"
KEPT = "weights that a jitted function keeps packed"


def type_name(dtype: Any, shape: Sequence[int]) -> str:
    return f"{dtype.name}[{', '.join(map(str, shape))}]"


def take_stock(ledger: Ledger) -> None:
    """Enter what exists already. Nothing keeps a list of buffers, but the collector knows them."""
    labels = {id(program._kept): KEPT for program in prepared._keepers}
    found: list[Any] = []
    for thing in gc.get_referrers(UOp, HostBuffer, GpuBuffer):  # an instance refers to its class
        if (kind := type(thing)) is UOp and getattr(thing, "buffer", None) is not None:
            described = type_name(thing.dtype, largest(thing.shape))
            labels[id(thing.buffer)] = f"{described}, {EARLIER}"
        elif (kind is HostBuffer or kind is GpuBuffer) and hasattr(thing, "nbytes"):
            found.append(thing)
    for buffer in found:
        is_arena = type(buffer) is GpuBuffer and buffer is buffer.runtime._arena
        label = ARENA if is_arena else labels.get(id(buffer), f"{UNNAMED}, {EARLIER}")
        ledger.add(id(buffer), Block(buffer.nbytes, _device(buffer), label, None))
    for space in workspaces.values():
        ledger.add(id(space), Block(space.nbytes, HOST, ARENA, None))
    ledger.samples = list({sample[1]: sample for sample in ledger.samples}.values())


def label_outputs(site: Site, outputs: Sequence[Buffer]) -> None:
    for log in logs:
        live = log.memory.live
        for j in site.fresh:
            if (block := live.get(id(outputs[j]))) is not None:
                block.label = site, j


def _label(buffer: object, label: str) -> None:
    for log in logs:
        if (block := log.memory.live.get(id(buffer))) is not None and block.label is UNNAMED:
            block.label = label


def _device(buffer: Any) -> str:
    return buffer.runtime.name if type(buffer) is GpuBuffer else HOST


@hook(HostBuffer, "__init__")
@hook(GpuBuffer, "__init__")
def _noting_allocation(plain: Function) -> Function:
    def allocate(buffer: Buffer, *args: Any) -> None:
        plain(buffer, *args)
        if not is_paused():
            origin = None if now.launch else origins.here()  # a replay's outputs get theirs later
            for log in logs:
                log.memory.add(id(buffer), Block(buffer.nbytes, _device(buffer), UNNAMED, origin))

    return allocate


@hook(HostBuffer, "__del__")
@hook(GpuBuffer, "__del__")
def _noting_release(plain: Function) -> Function:
    def release(buffer: Buffer) -> None:
        for log in logs:
            log.memory.remove(id(buffer))
        plain(buffer)

    return release


@hook(Workspace, "resize")
def _noting_arena(plain: Function) -> Function:
    def resize(arena: object, nbytes: int) -> None:
        for log in logs:
            log.memory.remove(id(arena))
        plain(arena, nbytes)
        for log in logs:
            log.memory.add(id(arena), Block(nbytes, HOST, ARENA, None))

    return resize


@hook(GpuBuffer, "leave_uncounted")
def _labelling_arena(plain: Function) -> Function:
    def leave_uncounted(buffer: Buffer) -> None:
        plain(buffer)
        _label(buffer, ARENA)

    return leave_uncounted


@hook(cpu.HostRuntime, "allocate_zeros")
def _labelling_zeros(plain: Function) -> Function:
    def allocate_zeros(runtime: object, nbytes: int) -> Any:
        _label(buffer := plain(runtime, nbytes), "zeros, which take memory as they are written")
        return buffer

    return allocate_zeros


@hook(prepared.PreparedProgram, "reserve")
def _labelling_kept(plain: Function) -> Function:
    def reserve(program: prepared.PreparedProgram) -> None:
        plain(program)
        _label(program._kept, KEPT)

    return reserve


def _noting_copy(how: str) -> Hook:
    def make(plain: Function) -> Function:
        def copy(buffer: Buffer, *args: Any) -> Any:
            if now.is_busy or is_paused():
                return plain(buffer, *args)
            now.is_busy, start = True, perf_counter()
            try:
                result = plain(buffer, *args)
            finally:
                now.is_busy = False
            end, device = perf_counter(), _device(buffer)
            if args and isinstance(args[0], Buffer):
                device = device or _device(args[0])
                _label(args[0], "a copy from a file or another device")
            elif args:
                _label(buffer, type_name(args[0].dtype, args[0].shape))
            elif isinstance(result, Buffer):
                _label(result, "a copy of a tensor whose old value is still needed")
            note(("copy", device, start, end, f"{buffer.nbytes:,} bytes {how}", ()))
            return result

        return copy

    return make


for _kind in (HostBuffer, GpuBuffer):
    hook(_kind, "read")(_noting_copy("out to Python"))
    hook(_kind, "write")(_noting_copy("in from Python"))
    hook(_kind, "copy")(_noting_copy("within the device"))
for _owner in (Buffer, HostBuffer):
    hook(_owner, "copy_to")(_noting_copy("between devices"))
for _name in ("read", "copy_to"):
    hook(Deferred, _name)(_noting_copy("from a file"))
