"""A scheduled graph as plain data, which is how the disk cache keeps it."""

from __future__ import annotations

from typing import Any, NamedTuple


class CallList(NamedTuple):
    # A kernel's cache key, or the fields of a runtime's `Jump`, and its arguments.
    calls: list[tuple[Any, tuple[tuple[int, Any], ...]]]
    arena_bytes: int
    in_place: dict[int, int]  # output -> the input whose buffer it takes over
    preparing: int = 0  # so many of the first calls only fill the kept block: see prepared.py
    kept_bytes: int = 0
    # Where sizes come at launch, a number may be the text of an expression in them. An argument in
    # the arena then names a temporary, which has its bytes, and its first and last call.
    temporaries: tuple[tuple[Any, int, int], ...] = ()
    conditions: tuple[str, ...] = ()
