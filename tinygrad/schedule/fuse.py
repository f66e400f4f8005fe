"""Merge kernels that work on the same elements, and drop the buffers between them.

    t[i, j] = sum(a[i, k] * b[k, j]);  y[n] = relu(t[n])   ->   y[i, j] = relu(sum(...))

Kernels are taken in program order. Each tries to join the last kernel that it depends on, or a
later one that reads what it reads. It only ever moves up past kernels that it does not depend
on, so no merge can make a cycle, and the pass takes linear time.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tinygrad.schedule.axes import normalize, runs_along_rows
from tinygrad.schedule.layout import MIN_VECTOR_AXIS
from tinygrad.schedule.spec import Anchor, Expr, Kernel, Kind, Slot, axes_in, extent
from tinygrad.schedule.split import is_long, longest_unsplit
from tinygrad.schedule.stencil import find_stencil
from tinygrad.target import Limits
from tinygrad.uop.extent import always, typical
from tinygrad.uop.index import Div, Index, Mod, Var

# Larger kernels compile slowly, spill registers and outrun the hardware's prefetchers.
MAX_EXPRESSIONS = 320
MAX_BUFFERS = 24
MIN_FILTERS = 4096  # elements
MAX_SIBLINGS = 3  # how many earlier readers of a buffer a kernel tries to join
_HOSTS = {
    Anchor.MAP: (Anchor.MAP, Anchor.REDUCE, Anchor.CONTRACT),
    Anchor.REDUCE: (Anchor.MAP, Anchor.REDUCE),
}


def fuse(kernels: Sequence[Kernel], limits: Limits) -> list[Kernel]:
    groups: list[Kernel] = []
    writers: dict[Slot, list[int]] = defaultdict(list)
    readers: dict[Slot, list[int]] = defaultdict(list)
    for kernel in kernels:
        read = dict.fromkeys(slot for slot, _ in kernel.loads)
        latest = max((place for slot in read for place in writers[slot]), default=-1)
        # A buffer that is written in parts is complete only after the kernel of its last part.
        after = [slot for slot in read if len(writers[slot]) > 1]
        after += [store.slot for store in kernel.stores if store.slot.is_rewritten]
        floor = max([latest, *(max(writers[slot], default=-1) + 1 for slot in after)])
        floor = len(groups) if kernel.is_pinned else floor
        siblings = {place for slot in read for place in readers[slot][-MAX_SIBLINGS:]}
        if _opens_partial_write(kernel):  # alone, it can be dropped if its input is written over
            siblings, read = set(), {}
        for place in sorted(p for p in siblings | {latest} if p >= max(floor, 0)):
            merged = _merge(groups[place], kernel)
            if isinstance(merged, Kernel) and _fits(groups[place], kernel, limits):
                groups[place] = merged
                break
        else:
            place = len(groups)
            groups.append(kernel)
        for slot in read:
            readers[slot].append(place)
        for store in kernel.stores:
            writers[store.slot].append(place)
    return _drop_dead_stores(groups)


def _opens_partial_write(kernel: Kernel) -> bool:
    slot, value = kernel.stores[0].slot, kernel.stores[0].value
    is_copy = value.kind is Kind.LOAD and value.index == kernel.stores[0].index
    return is_copy and slot.is_rewritten and None not in (slot.param, value.arg.param)


def _fits(host: Kernel, guest: Kernel, limits: Limits) -> bool:
    return len({*host.arguments, *guest.arguments}) <= limits.arguments


def why_apart(producer: Kernel, reader: Kernel) -> str:
    refusal = _merge(producer, reader)
    return refusal if isinstance(refusal, str) else "other work that it needs has to run between"


def _merge(host: Kernel, guest: Kernel) -> Kernel | str:
    """The two as one kernel, or why they cannot be."""
    if host.anchor not in _HOSTS.get(guest.anchor, ()):
        return f"{guest.anchor.name.lower()} kernels cannot join {host.anchor.name.lower()} kernels"
    if len(host.exprs) + len(guest.exprs) > MAX_EXPRESSIONS:
        return f"together they would have over {MAX_EXPRESSIONS} expressions"
    if len({slot for slot, _ in host.loads + guest.loads}) + len(host.stores) >= MAX_BUFFERS:
        return f"together they would use {MAX_BUFFERS} buffers or more"
    refusal = "it does not read each element once, at the place where that is computed"
    for new_host, new_guest in _on_common_axes(host, guest):
        values = {(store.slot, store.index): store.value for store in new_host.stores}
        written = {store.slot for store in host.stores}
        if any(access[0] in written and access not in values for access in new_guest.loads):
            continue

        def forward(expr: Expr, values: dict[tuple[Slot, Index], Expr] = values) -> Expr:
            return values.get((expr.arg, expr.index), expr) if expr.kind is Kind.LOAD else expr

        stores = new_host.stores + new_guest.rewritten({}, forward).stores
        merged = normalize(replace(new_host, stores=stores))
        if not (refusal := _inefficiency(merged)):
            is_reader = any(slot in written for slot, _ in guest.loads)
            return merged.derived_from(
                "fuse", "join_producer" if is_reader else "join_sibling", host, guest
            )
    return refusal


def _on_common_axes(host: Kernel, guest: Kernel) -> Iterator[tuple[Kernel, Kernel]]:
    """The two kernels over the same axes, lined up by an access to a buffer that both make."""
    shared = host.accesses[: len(host.stores)] if host.anchor is Anchor.CONTRACT else host.accesses
    swap = host.anchor is Anchor.MAP and guest.anchor is Anchor.REDUCE
    fixed, moving = (guest, host) if swap else (host, guest)
    tried = []
    for slot, host_index in shared:
        for guest_index in (index for other, index in guest.loads if other is slot):
            indices = (guest_index, host_index) if swap else (host_index, guest_index)
            values = _line_up(fixed, moving, *indices)
            if values is not None and values not in tried:
                tried.append(values)
                new = moving.rewritten(
                    values, anchor=fixed.anchor, outer=fixed.outer, inner=fixed.inner
                )
                yield (new, guest) if swap else (host, new)
    if not tried and (twin := _over_same_loops(host, guest)):
        yield host, twin


def _over_same_loops(host: Kernel, guest: Kernel) -> Kernel | None:
    """It walks a buffer just as the host does: a reduction through a view of any kind, or a map
    over another part, such as the next gate of an LSTM."""
    extents = [
        [[axis.extent for axis in axes] for axes in (k.outer, k.inner)] for k in (host, guest)
    ]
    if host.anchor is not guest.anchor or extents[0] != extents[1]:
        return None
    values = dict(zip(guest.axes, map(Index.of, host.axes), strict=True))
    twin = guest.rewritten(values, outer=host.outer, inner=host.inner)
    if host.anchor is Anchor.REDUCE:
        shared = set(host.loads).intersection(twin.loads)
        return twin if any(axes_in(index) for _, index in shared) else None
    walks = [
        {(slot, index - index.const) for slot, index in x.loads if _visits_all(x, index)}
        for x in (host, twin)
    ]
    return twin if walks[0] & walks[1] else None


def _visits_all(kernel: Kernel, index: Index) -> bool:
    return len(kernel.outer) > 1 and index.is_affine and len(index.terms) == len(kernel.outer)


def _line_up(fixed: Kernel, moving: Kernel, target: Index, index: Index) -> dict[Var, Index] | None:
    """Values for the moving kernel's axes that turn `index` into `target`, one point to one."""
    covered = axes_in(target)
    if covered not in (set(fixed.outer), set(fixed.axes)) or extent(covered) != extent(moving.axes):
        return None
    if not (_is_one_to_one(target) and _is_one_to_one(index)) or axes_in(index) != set(moving.axes):
        return None
    offset = target - index.const
    values = {axis: offset // index.terms[axis] % axis.extent for axis in moving.axes}
    if index.substitute(values) != target:
        return None
    for axes, home in ((moving.outer, fixed.outer), (moving.inner, fixed.inner)):
        if moving.inner and not all(axes_in(values[axis]) <= set(home) for axis in axes):
            return None
    return values


def _is_one_to_one(index: Index) -> bool:
    reach = 0
    for axis, stride in sorted(index.terms.items(), key=lambda term: typical(term[1])):
        if not isinstance(axis, Var) or not always(reach + 1, stride):
            return False
        reach += stride * axis.high
    return True


def _inefficiency(kernel: Kernel) -> str:
    if any(isinstance(atom, Div | Mod) for store in kernel.stores for atom in store.index.terms):
        return "a merged kernel would have to divide to find where it stores"
    if stencil := find_stencil(kernel):
        features = kernel.depends[stencil.filters] - kernel.depends[stencil.image]
        if not all(any(s.index.stride(axis) == 1 for axis in features) for s in kernel.stores):
            return "a Winograd convolution stores its channels innermost"
    if kernel.anchor is Anchor.CONTRACT and len(kernel.stores) > 1 and _stores_by_taps(kernel):
        return "a product stores a filter element by element, which would slow all else"
    if kernel.passes > 1 and is_long(kernel, longest_unsplit(runs_along_rows(kernel))):
        return "a reduction that feeds a second pass cannot be split, and this one is long"
    return ""


def _stores_by_taps(kernel: Kernel) -> bool:
    """As an update of a filter does, whose innermost axis is too short for the lanes."""
    innermost = (x for x in kernel.outer for store in kernel.stores if store.index.stride(x) == 1)
    is_short = any(typical(axis.extent) < MIN_VECTOR_AXIS for axis in innermost)
    return is_short and len(kernel.outer) > 2 and typical(extent(kernel.outer)) >= MIN_FILTERS


def _drop_dead_stores(kernels: Sequence[Kernel]) -> list[Kernel]:
    needed: set[Slot] = set()
    kept = []
    for kernel in reversed(kernels):
        stores = tuple(s for s in kernel.stores if s.slot.param is not None or s.slot in needed)
        if not stores:
            continue
        if kernel.anchor is Anchor.TILE:  # it may read any of its outputs
            needed.update(store.slot for store in kernel.stores)
        elif len(stores) < len(kernel.stores) and kernel.anchor is not Anchor.LOOP:
            leaner = normalize(_without_idle_anchor(replace(kernel, stores=stores)))
            kernel = leaner.derived_from("fuse", "drop_dead_stores", kernel)
        needed.update(slot for slot, _ in kernel.loads)
        kept.append(kernel)
    return kept[::-1]


def _without_idle_anchor(kernel: Kernel) -> Kernel:
    """A contraction whose sum turns out to be unused is a map."""
    if kernel.anchor is Anchor.CONTRACT and not kernel.reductions:
        return replace(kernel, anchor=Anchor.MAP, inner=())
    return kernel
