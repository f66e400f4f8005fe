"""Check what the code generators rely on in a kernel spec."""

from __future__ import annotations

from tinygrad.errors import CompilerError
from tinygrad.schedule.spec import TRUE, Anchor, Kernel, axes_in


def verify_kernel(kernel: Kernel) -> None:
    if kernel.anchor not in (Anchor.LOOP, Anchor.TILE) and (problem := _find_problem(kernel)):
        raise CompilerError(f"malformed {kernel.anchor.name.lower()} kernel: {problem}")


def _find_problem(kernel: Kernel) -> str | None:
    if any(not axes_in(index) <= set(kernel.axes) for index in kernel.indices):
        return "an index uses an axis of another kernel"
    if kernel.anchor is Anchor.MAP and (kernel.inner or kernel.reductions):
        return "a map reduces"
    if kernel.anchor is Anchor.CONTRACT and (len(kernel.reductions), kernel.passes) != (1, 1):
        return "a contraction needs exactly one sum"
    if {store.slot for store in kernel.stores} & {slot for slot, _ in kernel.loads}:
        return "it reads a buffer that it writes"
    shared = {axis for axis in kernel.outer if axis.extent != 1}
    for store in kernel.stores:
        if store.value.dtype is not store.slot.dtype:
            return f"it stores {store.value.dtype} in a buffer of {store.slot.dtype}"
        if store.valid is TRUE and (store.index.low < 0 or store.index.high >= store.slot.size):
            return "a store may fall outside of its buffer"
        if kernel.anchor is not Anchor.SCATTER and not axes_in(store.index) >= shared:
            return "two threads may store to one place"
    return None
