"""Write outputs over inputs that nothing needs afterwards.

That is safe when every other reader of the input runs first, and the writer reads each element
only where it writes it. Kernels are reordered to make it so where their dependencies allow. The
copy that opens a partial write then has nothing to do, and is dropped.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tinygrad.schedule.spec import Anchor, Kernel, Kind, Slot


def donate(
    kernels: Sequence[Kernel], donors: Mapping[int, int]
) -> tuple[list[Kernel], dict[int, int]]:
    """`donors` maps output parameters to input parameters. Also gives the pairs that were taken."""
    if not donors:
        return list(kernels), {}
    readers: dict[int | None, set[int]] = defaultdict(set)
    first_writer: dict[int | None, int] = {}
    for place, kernel in enumerate(kernels):
        for slot, _ in kernel.loads:
            readers[slot.param].add(place)
        for store in kernel.stores:
            first_writer.setdefault(store.slot.param, place)

    safe = {
        output: donor
        for output, donor in donors.items()
        if output in first_writer and _reads_in_step(kernels[first_writer[output]], output, donor)
    }
    wishes = {
        (reader, first_writer[output])
        for output, donor in safe.items()
        for reader in readers[donor] - {first_writer[output]}
    }
    order = _reorder(kernels, wishes)
    turn = {place: number for number, place in enumerate(order)}
    taken = {
        output: donor
        for output, donor in safe.items()
        if all(turn[reader] <= turn[first_writer[output]] for reader in readers[donor])
    }
    kept = (_without_self_copies(kernels[place], taken) for place in order)
    return [kernel for kernel in kept if kernel.stores], taken


def _reads_in_step(kernel: Kernel, output: int, donor: int) -> bool:
    reads = {index for slot, index in kernel.loads if slot.param == donor}
    writes = {store.index for store in kernel.stores if store.slot.param == output}
    if not reads:
        return True
    # Each element must be read before it is written: in a single pass, or in the epilogue.
    in_order = kernel.anchor is Anchor.MAP or (
        kernel.anchor in (Anchor.REDUCE, Anchor.CONTRACT)
        and not any(map(kernel.is_per_element, kernel.stores))
    )
    return in_order and reads == writes and len(reads) == 1


def _reorder(kernels: Sequence[Kernel], wishes: set[tuple[int, int]]) -> list[int]:
    """Program order, changed only so that as many (before, after) wishes as possible come true."""
    needs: list[set[int]] = [set() for _ in kernels]
    last_writer: dict[Slot, int] = {}
    for place, kernel in enumerate(kernels):
        needs[place] = {last_writer[s] for s, _ in kernel.accesses if s in last_writer}
        last_writer.update((store.slot, place) for store in kernel.stores)
    for before, after in wishes:
        needs[after].add(before)
    followers: dict[int, list[int]] = defaultdict(list)
    for place, earlier in enumerate(needs):
        for before in earlier:
            followers[before].append(place)

    ready = [place for place, earlier in enumerate(needs) if not earlier]
    order: dict[int, None] = {}
    oldest = 0
    while len(order) < len(kernels):
        while oldest in order:
            oldest += 1
        # When nothing is ready, only wishes can hold back the oldest kernel. It gives them up.
        place = heapq.heappop(ready) if ready else oldest
        order[place] = None
        for follower in followers[place]:
            needs[follower].discard(place)
            if not needs[follower] and follower not in order:
                heapq.heappush(ready, follower)
    return list(order)


def _without_self_copies(kernel: Kernel, taken: Mapping[int, int]) -> Kernel:
    stores = tuple(
        store
        for store in kernel.stores
        if not (
            kernel.anchor is Anchor.MAP
            and store.value.kind is Kind.LOAD
            and (store.slot.param, store.value.arg.param) in taken.items()
            and store.value.index == store.index
        )
    )
    return kernel if len(stores) == len(kernel.stores) else replace(kernel, stores=stores)
