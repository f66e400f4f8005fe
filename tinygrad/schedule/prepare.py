"""Set apart the kernels that only prepare weights, so that they run when the weights change.

    scale = gamma / sqrt(variance + eps);  y = conv(x, pack(w)) * scale
    ->   prepare: scale, pack(w)           run: y

Only copies and small maps are set apart. Real work on constant inputs is done again at every run.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tinygrad.schedule.spec import Anchor, Kernel, Kind, Slot, extent
from tinygrad.uop.extent import typical

MAX_SMALL = 1 << 13  # elements, such as one for each channel


def small_maps_first(kernels: Sequence[Kernel]) -> list[Kernel]:
    """Move small maps of the inputs to the front, such as a batch norm's scale.

    Between a product and its epilogue, such a map would keep the two from being fused.
    """
    early, late = _divide(kernels, None)
    return early + late


def set_apart(
    kernels: Sequence[Kernel], constant_inputs: Collection[int]
) -> tuple[list[Kernel], list[Kernel]]:
    """The kernels that prepare, and the rest."""
    return _divide(kernels, constant_inputs) if constant_inputs else ([], list(kernels))


def _divide(
    kernels: Sequence[Kernel], constant_inputs: Collection[int] | None
) -> tuple[list[Kernel], list[Kernel]]:
    """The kernels that can run ahead, and the rest. With None, every input counts as constant."""
    writers: dict[Slot, int] = {}
    for store in (store for kernel in kernels for store in kernel.stores):
        writers[store.slot] = writers.get(store.slot, 0) + 1
    read_by_products = {s for k in kernels if k.anchor is Anchor.CONTRACT for s, _ in k.loads}
    ready: set[Slot] = set()

    def is_ready(slot: Slot) -> bool:
        if slot.param is None:
            return slot in ready or isinstance(slot.immediate, int)
        return slot not in writers and (constant_inputs is None or slot.param in constant_inputs)

    early, late = [], []
    for kernel in kernels:
        written = {store.slot for store in kernel.stores}
        is_copy = all(store.value.kind is Kind.LOAD for store in kernel.stores)
        is_packing = constant_inputs is not None and is_copy and written <= read_by_products
        if (
            kernel.anchor is Anchor.MAP
            and (is_packing or typical(extent(kernel.outer)) <= MAX_SMALL)
            and not (constant_inputs and kernel.sizes)
            and not kernel.is_pinned
            and all(slot.is_temporary and writers[slot] == 1 for slot in written)
            and all(is_ready(slot) for slot in kernel.slots if slot not in written)
        ):
            early.append(kernel)
            ready |= written
        else:
            late.append(kernel)
    return early, late
