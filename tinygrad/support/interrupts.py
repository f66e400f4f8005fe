"""Let Ctrl-C wait a moment, so that an update that is nearly done ends whole instead of lost."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # the `signal` wrappers take longer than a launch
import _thread
import functools
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

GRACE_SECONDS = 0.6

P = ParamSpec("P")
T = TypeVar("T")


class _Deferral:
    handler: Callable[[int, Any], object] | None = None  # the program's own, while ours stands in
    waiting: object = None  # stands for a Ctrl-C that has come and has not been delivered
    is_patient = False


_now = _Deferral()


def uninterrupted(function: Callable[P, T], is_patient: bool = False) -> Callable[P, T]:
    """Ctrl-C takes effect when `function` returns or calls `deliver`, or if it is repeated.

    Unless `is_patient`, it also does after the grace period.
    """

    @functools.wraps(function)
    def shielded(*args: P.args, **kwargs: P.kwargs) -> T:
        if _now.handler or not _is_main() or not callable(own := _signal.getsignal(_signal.SIGINT)):
            return function(*args, **kwargs)
        try:
            _now.handler, _now.is_patient = own, is_patient
            _signal.signal(_signal.SIGINT, _hold_back)
            return function(*args, **kwargs)
        finally:
            waiting, _now.waiting, _now.handler = _now.waiting, None, None
            _signal.signal(_signal.SIGINT, own)
            if waiting:
                own(_signal.SIGINT, None)

    return shielded


def _is_main() -> bool:
    return _thread.get_ident() == threading.main_thread().ident


def _hold_back(number: int, frame: Any) -> None:
    if _now.handler is None:  # it came as the handlers were being swapped back
        _again_soon()
    elif _now.waiting:
        deliver()
    else:
        _now.waiting = waiting = object()
        if not _now.is_patient:
            _thread.start_new_thread(_repeat, (GRACE_SECONDS, lambda: _now.waiting is waiting))


def deliver() -> None:
    """End the grace period, if a Ctrl-C is waiting."""
    if _now.waiting and _now.handler and _is_main():
        _now.waiting = None
        _now.handler(_signal.SIGINT, None)


def _repeat(seconds: float, is_due: Callable[[], bool]) -> None:
    time.sleep(seconds)
    if is_due():
        _thread.interrupt_main()


def _again_soon() -> None:
    _thread.start_new_thread(_repeat, (0.001, lambda: True))


def _keep_interrupts(earlier: Callable[[Any], object], unraisable: Any) -> None:
    """Python drops an exception in a finalizer, and our buffers' finalizers run all the time."""
    package = str(getattr(unraisable.object, "__module__", "")).partition(".")[0]
    if unraisable.exc_type is KeyboardInterrupt and package in ("tinygrad", "llvmlite", "weakref"):
        _again_soon()
    else:
        earlier(unraisable)


@functools.cache
def keep_from_finalizers() -> None:
    """Called as the first device starts, so that the import changes nothing."""
    sys.unraisablehook = functools.partial(_keep_interrupts, sys.unraisablehook)
