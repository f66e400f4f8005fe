"""Swap the kernels of a program for the winners of their searches, which the caches may hold.

This runs while the program is compiled, before any tensor is touched. So Ctrl-C can end it and
propagate as usual: the winners so far are stored, and the tensors are still pending.
"""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tqdm import tqdm

from tinygrad.compiler.beam.contents import CannotSearch
from tinygrad.compiler.beam.scratch import Scratch
from tinygrad.compiler.beam.search import Generate, Search
from tinygrad.compiler.kernels import (
    CompiledKernel,
    find_kernel,
    keep_kernel,
    searched,
    stored_binary,
)
from tinygrad.config import settings
from tinygrad.runtime import diskcache
from tinygrad.runtime.interface import Compiler
from tinygrad.schedule.spec import Kernel
from tinygrad.support.interrupts import deliver, uninterrupted

Effort = tuple[int, float]  # the width of a search, and its budget
QUIET_SECONDS = 0.5  # a search that is over sooner shows no progress bar

# Winners that no program holds yet. Under CACHE=0 they would else be lost with an interrupt.
_unclaimed: dict[str, CompiledKernel] = {}


def tune(
    compiler: Compiler,
    target: Any,
    specs: Mapping[str, Kernel],
    defaults: Mapping[str, CompiledKernel],
    generate: Generate,
) -> dict[str, CompiledKernel]:
    """All three mappings go by the key of the default kernel, which a winner never replaces."""
    effort = settings().BEAM, settings().BEAM_SECONDS
    winners = {key: found for key in specs if (found := _find_winner(compiler, key, effort))}
    # The costliest first, so that an interrupted search has done what matters most.
    costs = {
        key: kernel.record.flops + kernel.record.bytes_moved for key, kernel in defaults.items()
    }
    waiting = sorted((key for key in specs if key not in winners), key=lambda key: -costs[key])
    if waiting:
        searches = (Search(compiler, target, specs[k], defaults[k], generate) for k in waiting)
        winners |= zip(waiting, _run_all(searches, len(waiting), effort), strict=True)
    for winner in winners.values():
        _unclaimed.pop(winner.key, None)
    return winners


def _run_all(searches: Iterable[Search], count: int, effort: Effort) -> list[CompiledKernel]:
    winners = []
    bar = tqdm(
        desc="BEAM",
        total=count,
        unit="kernel",
        leave=False,
        disable=None,
        delay=QUIET_SECONDS,
        miniters=0,
    )

    def after_step(search: Search) -> None:
        name, gain = search.default.kernel.record.name, 1 / search.best.cost
        bar.set_postfix_str(f"{name}: {len(search.trials)} plans, {gain:.2f}x", refresh=False)
        bar.update(0)
        deliver()

    def search_all() -> None:
        for search in searches:
            deliver()
            try:
                outcome = _run(search, effort, after_step)
            except KeyboardInterrupt:
                if search.best is not search.default:
                    _keep(search, effort, f"{_gain(search)}, until it was interrupted")
                raise
            winners.append(_keep(search, effort, outcome))
            bar.update()

    with bar:
        uninterrupted(search_all, is_patient=True)()
    return winners


def _run(search: Search, effort: Effort, after_step: Callable[[Search], None]) -> str:
    """Gives the outcome in words."""
    try:
        with contextlib.closing(Scratch(search.compiler, search.spec)) as scratch:
            for _ in search.steps(scratch, *effort):
                after_step(search)
    except CannotSearch as reason:
        return f"not searched: {reason}"
    except MemoryError as error:
        outcome = f"not searched, for lack of memory: {error}"
        warnings.warn(f"BEAM: {search.default.kernel.record.name} is {outcome}", stacklevel=1)
        return outcome
    return _gain(search)


def _gain(search: Search) -> str:
    before, cost, count = search.seconds * 1e6, search.best.cost, len(search.trials)
    if search.best is search.default:
        return f"{before:.1f} us, and the default is the best of {count} plans"
    return f"{before:.1f} us -> {before * cost:.1f} us, {1 / cost:.2f}x, the best of {count} plans"


def _find_winner(compiler: Compiler, key: str, effort: Effort) -> CompiledKernel | None:
    """That of any search at least as wide and as long. The disk cache lists a kernel's searches."""
    searches = [effort, *(diskcache.get(diskcache.make_key(key, "searches")) or ())]
    for width, seconds in searches:
        is_enough = width >= effort[0] and seconds >= effort[1]
        if is_enough and (found := find_kernel(compiler, diskcache.make_key(key, width, seconds))):
            return found
    return None


def _keep(search: Search, effort: Effort, outcome: str) -> CompiledKernel:
    compiler, key, best = search.compiler, search.default.kernel.key, search.best
    record = best.kernel.record._replace(search=outcome, trials=tuple(search.trials))
    winner = CompiledKernel(diskcache.make_key(key, *effort), record, best.kernel.code)
    keep_kernel(compiler, winner, best.binary or stored_binary(key))
    _unclaimed[winner.key] = winner
    listing = diskcache.make_key(key, "searches")
    diskcache.put(listing, sorted({effort, *(diskcache.get(listing) or ())}, reverse=True))
    searched.emit(compiler.name, record)
    return winner
