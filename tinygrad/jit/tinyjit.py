"""TinyJit: trace a function once for each kind of call, and replay it as one native program."""

from __future__ import annotations

import functools
import sys
import warnings
from collections import OrderedDict
from collections.abc import Callable, Hashable
from time import perf_counter
from typing import (
    Any,
    Concatenate,
    Generic,
    NamedTuple,
    ParamSpec,
    Self,
    SupportsIndex,
    TypeVar,
    overload,
)

from tinygrad.config import settings
from tinygrad.events import Event, Span
from tinygrad.jit import recapture, results, trees
from tinygrad.jit.attempt import MODES, Attempt, modes_of
from tinygrad.jit.calls import describe_call
from tinygrad.jit.guards.guard import Guards
from tinygrad.jit.obstacle import Obstacle
from tinygrad.jit.rebinding import Rebinder
from tinygrad.jit.replay import Capture
from tinygrad.jit.streak import Streak
from tinygrad.jit.trace import abandoned
from tinygrad.lazy.cell import Cell, tracing
from tinygrad.lazy.realize import lock
from tinygrad.program.sizes import History
from tinygrad.uop.symbol import Binding

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")

MAX_KEYS = 32  # kinds of arguments that one function keeps captures for
MAX_VARIANTS = 4  # captures per kind: with and without gradients to add to, for example
MAX_DROPPED = 1024  # kinds of arguments for which DEBUG can still say where their capture went

# Watching makes a trace slower. After so many in a row, only every few are watched.
MAX_WATCHED_MISSES, WATCHED_EVERY = 32, 16
# Where sizes keep changing, a kind of call is watched only once it has come this often.
FEW_KINDS, WATCHED_CALL = 4, 4


# Each begins with the function that is jitted.
retraced = Event[[Any, str]]()  # and why
traced = Event[[Any, float, Capture | None]]()  # and when that began
replaying = Span[[Any, Capture | None]]()


class _Variant(NamedTuple):
    guards: Guards
    capture: Capture
    rebinder: Rebinder | None
    is_complete: bool  # see `results.Pattern`


class _Captures:
    """The captures of one function, least recently used first. A copy or pickle starts empty."""

    def __init__(self) -> None:
        self.by_key: OrderedDict[Hashable, list[_Variant]] = OrderedDict()
        self.notes: dict[Hashable, recapture.Note] = {}  # under the same keys
        self.dropped: dict[int, str] = {}  # why the latest keys went, by their hashes
        self.is_stuck = self.has_warned = False
        self.last_obstacle: Obstacle | None = None  # of the last trace that was watched
        self.misses = 0  # traces since the last replay of an earlier one
        self.sizes = History()
        self.last_guards: Guards | None = None  # of the capture that served the last call

    def should_watch(self, traces: int) -> bool:
        """For the trace with this number, among those of one kind of call."""
        if self.last_obstacle is not None and self.last_obstacle.uses_threads:
            return True
        if self.sizes.is_changing and len(self.by_key) >= FEW_KINDS and traces <= WATCHED_CALL:
            return traces == WATCHED_CALL
        return self.misses < MAX_WATCHED_MISSES or not self.misses % WATCHED_EVERY

    def note_obstacle(self, obstacle: Obstacle | None, key: Hashable) -> None:
        """The first call of each kind may set up state, so only a repeat is worth a warning."""
        before, self.last_obstacle = self.last_obstacle, obstacle
        if obstacle is not None and obstacle.is_change:
            before = self.notes[key].obstacle if key in self.notes else None
        self.is_stuck = bool(obstacle and obstacle.cure and before and obstacle.repeats(before))

    def drop(self, key: Hashable, reason: str) -> None:
        del self.by_key[key], self.notes[key]
        self.dropped[hash(key)] = reason
        if len(self.dropped) > MAX_DROPPED:
            del self.dropped[next(iter(self.dropped))]

    def __reduce__(self) -> tuple[Any, ...]:
        return _Captures, ()


class TinyJit(Generic[P, R]):
    """Makes a function of tensors run as one compiled program, with the same results.

    The body runs only to be traced: when the arguments' shapes, dtypes or Python values have
    changed, or a mode, or anything else that it read. Writes to tensors, gradients and random draws
    are replayed on every call, but printing and logging are not. A body that changes Python state,
    or uses a clock or Python's random numbers, is traced on every call, with one warning. No body
    can read a tensor's value.

    >>> double = TinyJit(lambda x: x * 2)
    >>> [double(Tensor([i])).item() for i in range(3)]
    [0, 2, 4]
    """

    _streak: Streak | None = None

    def __init__(self, function: Callable[P, R]) -> None:
        if not callable(function):
            raise TypeError(f"TinyJit: expected a function, got {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self._function: Callable[..., R] = function
        self._captures = _Captures()
        self._instance: tuple[object, ...] = ()
        self._identity: trees.Identity | None = None  # of the instance

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: TinyJit[Concatenate[Any, Q], R], instance: object, owner: type | None = None
    ) -> TinyJit[Q, R]: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """As a method, it keeps its captures in the instance, so that they go when that does."""
        if instance is None or self._instance:
            return self
        bound = object.__new__(TinyJit)
        vars(bound).update(vars(self), _instance=(instance,), _identity=trees.Identity(instance))
        vars(bound)["__self__"] = instance
        if isinstance(state := getattr(instance, "__dict__", None), dict):
            name = f"_captures of {getattr(self, '__qualname__', id(self))}"
            bound._captures = state.get(name) or state.setdefault(name, _Captures())
        return bound

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """One that decorates a module's function is pickled by name, as a function is."""
        name = getattr(self, "__qualname__", "")
        is_global = getattr(sys.modules.get(self.__module__), name, None) is self
        return name if is_global else super().__reduce_ex__(protocol)

    def reset(self) -> None:
        """Drop every capture, so that the next call traces again.

        >>> noisy = TinyJit(lambda: print("traced"))
        >>> noisy(), noisy(), noisy.reset(), noisy()
        traced
        traced
        (None, None, None, None)
        """
        with lock:
            for key in list(self._captures.by_key):
                self._captures.drop(key, "reset() was called")

    def streak(self) -> Callable[P, R]:
        """The same function for a run of calls, such as one reply's tokens, with less to do.

        It keeps the buffers of the tensors that it captures at hand, until any tensor is written.

        >>> double = TinyJit(lambda x: x * 2).streak()
        >>> [double(Tensor([n])).item() for n in range(4)]
        [0, 2, 4, 6]
        """
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _streak=Streak())
        return twin

    @property
    def _last_trace(self) -> object:
        """The same object for as long as all that the body reads is the same. None if unknown."""
        return self._captures.last_guards if settings().JIT else None

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        current = settings()
        if not current.JIT or tracing.active is not None or tracing.body is not None or abandoned:
            return self._function(*self._instance, *args, **kwargs)
        described, cells, bindings = describe_call(args, kwargs)
        search = current.BEAM and (current.BEAM, current.BEAM_SECONDS)
        key = (described, self._identity, modes_of(current), search)
        captures, streak = self._captures, self._streak
        with lock:
            variants, checked = captures.by_key.get(key, ()), None
            if streak and (found := streak.resume(variants, cells, bindings)):
                (capture, inputs), is_complete = found, True
            else:
                for guards, checked, rebinder, is_complete in variants:  # noqa: B007
                    bound = checked if rebinder is None else rebinder.rebind(bindings, checked)
                    if (
                        bound
                        and guards.hold(cells)
                        and (own := bound.sources.find(cells)) is not None
                    ):
                        capture, inputs, captures.last_guards = bound, own, guards
                        if captures.misses:
                            captures.misses, captures.sizes.is_repeated = 0, True
                        if len(captures.by_key) > 1:
                            captures.by_key.move_to_end(key)
                        break
                else:
                    attempt = self._trace(key, cells, bindings, args, kwargs)
                    with replaying.around(self._function, attempt.capture):
                        result: R = attempt.finish()
                    self._warn_once(attempt.obstacle)
                    return result
            if not (capture.sources.must_be_separate and capture.sources.are_entangled(inputs)):
                if replaying:
                    with replaying.around(self._function, capture):
                        result = capture.replay(inputs)
                else:  # an empty `with` would cost a thirtieth of a replay
                    result = capture.replay(inputs)
                if not is_complete:
                    result = results.complete(result, (args, kwargs))
                elif streak and checked:
                    streak.begin(variants, guards, checked, rebinder, inputs, len(cells))
                return result
        return self._function(*self._instance, *args, **kwargs)

    def _trace(
        self,
        key: Hashable,
        cells: list[Cell],
        bindings: tuple[Binding, ...],
        args: Any,
        kwargs: Any,
    ) -> Attempt:
        captures = self._captures
        captures.sizes.name = getattr(self, "__qualname__", "")
        modes = {name: getattr(settings(), name) for name in (*MODES, "BEAM", "BEAM_SECONDS")}
        note = recapture.note_call(args, kwargs, modes)
        if retraced and (captures.by_key or captures.dropped):
            reasons = self._reasons(key, note, cells, bindings)
            retraced.emit(self._function, recapture.in_brief(reasons))
        variants = [v for v in captures.by_key.get(key, ()) if v.guards.are_intact()]
        note.traces = captures.notes[key].traces + 1 if key in captures.notes else 1
        is_watched, captures.misses = captures.should_watch(note.traces), captures.misses + 1
        start, capture = perf_counter(), None
        try:
            attempt = Attempt(
                self._function, self._instance, args, kwargs, is_watched, captures.sizes
            )
            capture = attempt.capture
        finally:
            traced.emit(self._function, start, capture)

        if attempt.guards is not None and capture is not None:
            rebinder = Rebinder(capture) if bindings else None
            variants.insert(0, _Variant(attempt.guards, capture, rebinder, attempt.is_complete))
        captures.last_guards = attempt.guards
        note.names, note.obstacle = attempt.names, attempt.obstacle
        if is_watched:
            captures.note_obstacle(attempt.obstacle, key)
        captures.by_key.pop(key, None)
        captures.by_key[key], captures.notes[key] = variants[:MAX_VARIANTS], note
        if len(captures.by_key) > MAX_KEYS:
            reason = f"its capture was evicted: only the last {MAX_KEYS} kinds of call are kept"
            captures.drop(next(iter(captures.by_key)), reason)
        return attempt

    def _warn_once(self, obstacle: Obstacle | None) -> None:
        if obstacle is not None and self._captures.is_stuck and not self._captures.has_warned:
            self._captures.has_warned = True
            warnings.warn(
                f"TinyJit: {getattr(self, '__name__', 'the function')} is traced on every call, "
                f"since at {obstacle.line} it {obstacle.cause}. {obstacle.cure}",
                stacklevel=3,
            )

    def _reasons(
        self, key: Hashable, note: recapture.Note, cells: list[Cell], bindings: tuple[Binding, ...]
    ) -> list[str]:
        """Why none of the captures serves a call."""
        captures = self._captures
        if key in captures.by_key:
            last = captures.notes[key]
            if last.obstacle or not captures.by_key[key]:
                return [f"the body {last.obstacle.cause}"] if last.obstacle else []
            guards, capture, *_ = captures.by_key[key][0]
            return recapture.failed_checks(guards, capture, last.names, cells, bindings)
        if hash(key) in captures.dropped or not captures.by_key:
            return [captures.dropped.get(hash(key), "reset() was called")]
        names = recapture.parameters_of(self._function)[len(self._instance) :]
        newest_first = (captures.notes[other] for other in reversed(captures.by_key))
        return min((list(recapture.differences(old, note, names)) for old in newest_first), key=len)
