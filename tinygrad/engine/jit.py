"""TinyJit: trace a function once for each kind of call, and replay it as one native program."""

from __future__ import annotations

import functools
import sys
import warnings
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from operator import attrgetter
from typing import Any, Concatenate, Generic, ParamSpec, Self, SupportsIndex, TypeVar, overload

from tinygrad.config import settings
from tinygrad.engine import recapture, trees
from tinygrad.engine.calls import describe_call
from tinygrad.engine.capture import Recording
from tinygrad.engine.cell import Cell, tracer
from tinygrad.engine.guards import Guards, Reach
from tinygrad.engine.programs import COMPILING_SETTINGS
from tinygrad.engine.realize import lock
from tinygrad.engine.rebinding import Rebinder
from tinygrad.engine.replay import Capture, Place
from tinygrad.engine.streak import Streak
from tinygrad.engine.trace import Trace
from tinygrad.uop.symbol import Binding, Symbol

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")

MAX_KEYS = 32  # kinds of arguments that one function keeps captures for
MAX_VARIANTS = 4  # captures per kind: with and without gradients to add to, for example
MAX_DROPPED = 1024  # kinds of arguments for which DEBUG can still say where their capture went

_Variant = tuple[Guards, Capture, Rebinder | None]
# The settings that a trace or its program depends on.
_MODES = ("TRAINING", "recording", "DEV", "DEFAULT_FLOAT", *COMPILING_SETTINGS, "CHECK")
_modes = attrgetter(*_MODES)


class _Captures:
    """The captures of one function, least recently used first. A copy or pickle starts empty."""

    __slots__ = ("by_key", "dropped", "has_warned", "last_stored", "notes")

    def __init__(self) -> None:
        self.by_key: OrderedDict[Hashable, list[_Variant]] = OrderedDict()
        self.notes: dict[Hashable, recapture.Note] = {}  # under the same keys
        self.dropped: dict[int, str] = {}  # why the latest keys went, by their hashes
        self.has_warned = False
        self.last_stored = False  # whether the last trace stored or rebound a tensor

    def drop(self, key: Hashable, reason: str) -> None:
        del self.by_key[key], self.notes[key]
        self.dropped[hash(key)] = reason
        if len(self.dropped) > MAX_DROPPED:
            del self.dropped[next(iter(self.dropped))]

    def __reduce__(self) -> tuple[Any, ...]:
        return _Captures, ()


class TinyJit(Generic[P, R]):
    """Makes a function of tensors run as one compiled program, with the same results.

    The body runs only to be traced: when the arguments' shapes, dtypes or Python values, the
    training mode or the tensors that it reaches have changed. Writes to tensors, gradients and
    random draws are replayed on every call. Other Python side effects, such as printing or
    counting calls, are not. A body that stores a tensor somewhere is traced on every call, and
    no body can read a tensor's value.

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
        """The same function for a run of calls, such as one reply's tokens, with less to check.

        Writes to tensors are seen as ever. But an attribute or a global that is rebound during the
        run may go unnoticed until the next ordinary call.

        >>> double = TinyJit(lambda x: x * 2).streak()
        >>> [double(Tensor([n])).item() for n in range(4)]
        [0, 2, 4, 6]
        """
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _streak=Streak())
        return twin

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        current = settings()
        if not current.JIT or tracer.get() is not None:
            return self._function(*self._instance, *args, **kwargs)
        described, cells, bindings = describe_call(args, kwargs)
        search = current.BEAM and (current.BEAM, current.BEAM_SECONDS)
        key = (described, self._identity, _modes(current), search)
        by_key, streak = self._captures.by_key, self._streak
        with lock:
            stored: Sequence[tuple[Cell, Place]] = ()
            variants, checked = by_key.get(key, ()), None
            if streak and (found := streak.resume(variants, cells, bindings)):
                capture, inputs = found
            else:
                for guards, traced, rebinder in variants:
                    bound = traced if rebinder is None else rebinder.rebind(bindings, traced)
                    if bound and guards.hold() and (own := bound.sources.find(cells)) is not None:
                        capture, inputs, checked = bound, own, traced
                        if len(by_key) > 1:
                            by_key.move_to_end(key)
                        break
                else:
                    recording = self._trace(key, cells, bindings, args, kwargs)
                    capture, inputs, stored = recording.capture, recording.inputs, recording.stored
            if not (capture.sources.must_be_separate and capture.sources.are_entangled(inputs)):
                result: R = capture.replay(inputs, stored)
                if streak and checked:
                    streak.begin(variants, checked, rebinder, inputs, len(cells))
                return result
        return self._function(*self._instance, *args, **kwargs)

    def _trace(
        self,
        key: Hashable,
        cells: list[Cell],
        bindings: tuple[Binding, ...],
        args: Any,
        kwargs: Any,
    ) -> Recording:
        objects = (x for x in trees.leaves((args, kwargs)) if not isinstance(x, Cell | Symbol))
        reach = Reach(self._function, (*self._instance, *objects))
        modes = {name: getattr(settings(), name) for name in (*_MODES, "BEAM", "BEAM_SECONDS")}
        note = recapture.note_call(args, kwargs, modes)
        if settings().DEBUG and (self._captures.by_key or self._captures.dropped):
            recapture.report(self._function, self._reasons(key, note, reach, cells, bindings))

        changes_arguments = False

        def body(trace: Trace) -> R:
            nonlocal changes_arguments
            proxies = {id(cell): trace.new_input(cell, argument=n) for n, cell in enumerate(cells)}
            call = trees.Substitution((args, kwargs), proxies)
            reach.pin_symbols()
            result = self._function(*self._instance, *call.tree[0], **call.tree[1])
            changes_arguments = call.write_back()
            return result

        captures = self._captures
        # One call may store tensors to set up state. Two in a row are worth a look.
        is_suspect = key in captures.by_key and captures.last_stored and not captures.has_warned
        recording = Recording(body, bindings, collect_garbage=is_suspect)
        guards = reach.guards(recording.inputs[len(cells) :])
        is_repeatable = not (recording.stored or changes_arguments) and guards.links_hold()
        captures.last_stored = not is_repeatable
        if not is_repeatable:
            note.obstacle = recapture.obstacle(guards, reach, changes_arguments)
        if is_suspect and not is_repeatable:
            captures.has_warned = True
            warnings.warn(
                f"TinyJit: {getattr(self, '__name__', 'the function')} stores or rebinds a tensor, "
                "which a replay cannot do, so it is traced on every call. "
                "Return the tensor, or write to an existing one with assign",
                stacklevel=3,
            )
        variants = [v for v in captures.by_key.pop(key, []) if v[0].hold()][: MAX_VARIANTS - 1]
        rebinder = Rebinder(recording.capture) if bindings else None
        captures.by_key[key] = [(guards, recording.capture, rebinder)] * is_repeatable + variants
        captures.notes[key] = note
        if len(captures.by_key) > MAX_KEYS:
            reason = f"its capture was evicted: only the last {MAX_KEYS} kinds of call are kept"
            captures.drop(next(iter(captures.by_key)), reason)
        return recording

    def _reasons(
        self,
        key: Hashable,
        note: recapture.Note,
        reach: Reach,
        cells: list[Cell],
        bindings: tuple[Binding, ...],
    ) -> list[str]:
        """Why none of the captures serves a call."""
        captures = self._captures
        if key in captures.by_key:
            if obstacle := captures.notes[key].obstacle:
                return [obstacle]
            guards, capture, _ = captures.by_key[key][0]
            return recapture.failed_checks(guards, capture, reach, cells, bindings)
        if hash(key) in captures.dropped or not captures.by_key:
            return [captures.dropped.get(hash(key), "reset() was called")]
        names = recapture.parameters_of(self._function)[len(self._instance) :]
        newest_first = (captures.notes[other] for other in reversed(captures.by_key))
        return min((list(recapture.differences(old, note, names)) for old in newest_first), key=len)
