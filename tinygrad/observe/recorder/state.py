"""What the recorder's listeners share: the open logs, and what is in progress."""

from __future__ import annotations

import threading

from tinygrad.config import settings
from tinygrad.events import Listeners
from tinygrad.jit.replay import BoundProgram
from tinygrad.observe.recorder.log import Event, Log

listeners = Listeners()
logs: list[Log] = []


class _Now(threading.local):
    launch: BoundProgram | None = None  # the replay in progress
    jit = ""  # the name of its function
    is_busy = False  # an event is in progress, and what it does on the way is no event itself
    is_copying = False  # within one device


now = _Now()


def is_paused() -> bool:
    """Whether this thread has turned VIZ off. One that never set it is recorded."""
    return vars(settings()).get("VIZ") == 0


def note(event: Event) -> None:
    for log in logs:
        log.add(event)
