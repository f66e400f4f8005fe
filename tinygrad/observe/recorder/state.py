"""What the hooks share: the table of swaps, the open logs, and what is in progress."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, TypeAlias

from tinygrad.config import settings
from tinygrad.jit.replay import Launch
from tinygrad.observe.recorder.log import Event, Log

Function: TypeAlias = Callable[..., Any]
Hook: TypeAlias = Callable[[Function], Function]

swaps: list[tuple[Any, str, Hook]] = []  # a later one wraps an earlier one of the same name
logs: list[Log] = []


class _Now(threading.local):
    launch: Launch | None = None  # the replay in progress
    is_busy = False  # an event is in progress, and what it does on the way is no event itself


now = _Now()


def hook(owner: Any, name: str) -> Callable[[Hook], Hook]:
    """Have a function of a class or a module replaced while anything records."""

    def register(make: Hook) -> Hook:
        swaps.append((owner, name, make))
        return make

    return register


def is_paused() -> bool:
    """Whether this thread has turned VIZ off. One that never set it is recorded."""
    return vars(settings()).get("VIZ") == 0


def note(event: Event) -> None:
    for log in logs:
        log.add(event)
