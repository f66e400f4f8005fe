"""Settings. They come from the environment, and `Context` overrides them for one thread."""

from __future__ import annotations

import functools
import inspect
import math
import os
from collections.abc import Callable, Generator, Mapping
from contextlib import AbstractContextManager, ExitStack
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar, overload

from tinygrad.errors import DeviceError, SettingError

P = ParamSpec("P")
T = TypeVar("T")

GPU_DEVICES = ("CUDA", "VULKAN", "CL")  # in the order in which AUTO tries them
HOST_DEVICES = ("CPU", "C", "NUMPY")
DEVICES = (*HOST_DEVICES, *GPU_DEVICES)
_DEVICE_ALIASES = {"LLVM": "CPU", "CPU:LLVM": "CPU", "CLANG": "C", "CPU:CLANG": "C"}
_DEVICE_ALIASES |= {"OPENCL": "CL", "VK": "VULKAN"}
TARGETS = ("native", "avx512", "avx2", "x86-64", "neon")
_FLOATS = {"half": "float16", "float": "float32", "double": "float64", "bfloat16": "bfloat16"}
_SWITCHES = {"true": 1, "on": 1, "yes": 1, "false": 0, "off": 0, "no": 0}


@functools.lru_cache(maxsize=256)
def canonical_device(name: str) -> str:
    """One spelling per device: "llvm:0" is "CPU", and "clang:1" is "C:1"."""
    text = name.strip().upper() if isinstance(name, str) else ""
    if text.startswith("DISK:") and text != "DISK:":
        return f"DISK:{name.lstrip()[5:]}"
    kind, _, index = text.rpartition(":")
    if not (index.isascii() and index.isdigit()):
        kind, index = text, "0"
    kind = _DEVICE_ALIASES.get(kind, kind)
    if kind not in DEVICES and text != "AUTO":
        choices = ", ".join([*DEVICES, "AUTO", "DISK:path"])
        raise DeviceError(f"unknown device {name!r}. Choose from: {choices}")
    return f"{kind}:{int(index)}" if int(index) else kind


def _default_device(text: str) -> str:
    if text.startswith("disk:"):
        raise ValueError("a file cannot be the default device")
    return canonical_device(text)


def _level(text: str) -> int:
    if text in _SWITCHES:
        return _SWITCHES[text]
    if not (text.isascii() and text.isdigit()):
        raise ValueError("expected a whole number from 0 up, or on or off")
    return int(text)


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise ValueError("expected a number of seconds from 0 up")
    return seconds


def _switch_or_path(text: str) -> int | str:
    if text.lstrip("-").isdigit():
        return int(bool(text.strip("-0")))
    return {"": 0, "none": 0, **_SWITCHES}.get(text.lower(), text)


def _float_name(text: str) -> str:
    name = _FLOATS.get(text, text)
    if name not in _FLOATS.values():
        raise ValueError(f"choose from: {', '.join(_FLOATS.values())}")
    return name


def _target_name(text: str) -> str:
    if text not in TARGETS:
        raise ValueError(f"choose from: {', '.join(TARGETS)}")
    return text


_PARSERS: dict[str, Callable[[str], object]] = {
    "DEV": _default_device,
    "DEBUG": _level,
    "CHECK": _level,
    "JIT": _level,
    "THREADS": _level,
    "TRAINING": _level,
    "CACHE": _level,
    "BEAM": _level,
    "BEAM_SECONDS": _seconds,
    "NOOPT": _level,
    "ROUND_ACTIVATIONS": _level,
    "WINO": _level,
    "VIZ": _switch_or_path,
    "DEFAULT_FLOAT": _float_name,
    "CPU_TARGET": _target_name,
}


def _parse(name: str, value: object) -> object:
    if name not in _PARSERS:
        raise SettingError(f"unknown setting {name}. Choose from: {', '.join(_PARSERS)}")
    try:
        text = str(value).strip()
        return _PARSERS[name](text if name == "VIZ" else text.lower())
    except ValueError as error:
        raise SettingError(f"{name}={value}: {error}") from None


class Settings:
    """The values in force. A thread sees the class's values until it overrides them."""

    __slots__ = ("__dict__", "open_scopes")
    open_scopes: tuple[tuple[Scope, dict[str, object]], ...]  # each with what it has replaced

    DEV = "CPU"
    DEBUG = 0
    CHECK = 0
    JIT = 1
    THREADS = 0  # 0 means every CPU that the process may use
    TRAINING = 0
    CACHE = 1
    BEAM = 0
    BEAM_SECONDS = 5.0  # for the search of one kernel
    NOOPT = 0
    ROUND_ACTIVATIONS = 0
    WINO = 1
    VIZ: int | str = 0  # or the path of the page
    DEFAULT_FLOAT = "float32"
    CPU_TARGET = "native"
    recording = True  # whether new values remember how to be differentiated
    stepping = False  # whether writes belong to a training step, which CHECK undoes as one
    is_for_many = False  # whether a derivative is being built for all of a batch, or for all steps

    def __init__(self, values: Mapping[str, object] = {}, open_scopes: Any = ()) -> None:
        vars(self).update(values)
        self.open_scopes = open_scopes

    def change(self, name: str, value: object) -> None:
        """Set a value for the whole process, and over any `Context` that is open here."""
        parsed = _parse(name, value)
        setattr(Settings, name, parsed)
        if name in vars(self):
            override(**{name: parsed})


_current: ContextVar[Settings] = ContextVar("settings", default=Settings())  # noqa: B039 - never mutated
settings = _current.get


def override(**values: object) -> None:
    """Change parsed values for this thread."""
    before = settings()
    _current.set(Settings(vars(before) | values, before.open_scopes))


def _close_scopes(depth: int) -> None:
    """Leave only so many open. What was set inside of them, but not by them, stays."""
    values, scopes = dict(vars(settings())), settings().open_scopes
    for scope, replaced in reversed(scopes[depth:]):
        for name in scope._values:
            del values[name]
        values.update(replaced)
    _current.set(Settings(values, scopes[:depth]))


class Scope:
    """Overrides parsed values inside a `with` block, a decorated function or a call to `_run`."""

    def __init__(self, **values: object) -> None:
        self._values = values

    def __enter__(self) -> None:
        before = settings()
        own = vars(before)
        entry = self, {name: own[name] for name in self._values if name in own}
        try:
            _current.set(Settings(own | self._values, (*before.open_scopes, entry)))
        except BaseException:  # Ctrl-C, and then no `__exit__` would follow
            _current.set(before)
            raise

    def __exit__(self, *exception: object) -> None:
        """It also closes any inner scope that Ctrl-C has left open."""
        before = None
        try:
            self._close(before := settings())
        except BaseException:
            self._close(before or settings())
            raise

    def _close(self, inside: Settings) -> None:
        for depth in reversed(range(len(inside.open_scopes))):
            if inside.open_scopes[depth][0] is self:
                return _close_scopes(depth)

    def _run(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Unlike `with`, this holds even if Ctrl-C comes just as `__exit__` is called."""
        depth = len(settings().open_scopes)
        try:
            with self:
                return function(*args, **kwargs)
        except BaseException:
            _close_scopes(depth)
            raise

    def __call__(self, function: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(function)
        def scoped(*args: P.args, **kwargs: P.kwargs) -> T:
            return self._run(function, *args, **kwargs)

        @functools.wraps(function)
        def scoped_generator(*args: P.args, **kwargs: P.kwargs) -> Any:
            return (yield from self._resumed_within(function(*args, **kwargs)))

        return scoped_generator if inspect.isgeneratorfunction(function) else scoped

    def _resumed_within(self, generator: Any) -> Generator[Any, Any, Any]:
        """The values hold while the generator runs, and not while its caller does."""
        resume, sent = generator.send, None
        while True:
            try:
                item = self._run(resume, sent)
            except StopIteration as end:
                return end.value
            try:
                resume, sent = generator.send, (yield item)
            except BaseException as error:
                resume, sent = generator.throw, error


# By setting, what else lasts for as long as a `Context` turns it on. Each takes the value and the
# `Context`. The package fills this in, since the layers that do the work lie above this one.
effects: dict[str, Callable[[Any, object], AbstractContextManager[None]]] = {}
_begun: ContextVar[tuple[ExitStack, ...]] = ContextVar("begun", default=())


class Context(Scope):
    """Overrides settings in a `with` block or a decorated function, for this thread.

    >>> with Context(DEV="NUMPY", DEFAULT_FLOAT="half"):
    ...     Tensor([1.0])
    <Tensor (1,) float16 on NUMPY>
    """

    def __init__(self, **values: object) -> None:
        super().__init__(**{name: _parse(name, value) for name, value in values.items()})

    def _begin_effects(self) -> ExitStack:
        with ExitStack() as stack:
            for name, effect in effects.items():
                if value := self._values.get(name):
                    stack.enter_context(effect(value, self))
            return stack.pop_all()

    def __enter__(self) -> None:
        _begun.set((*_begun.get(), self._begin_effects()))
        super().__enter__()

    def __exit__(self, *exception: Any) -> None:
        *outer, begun = _begun.get()
        _begun.set(tuple(outer))
        try:
            begun.__exit__(*exception)
        finally:
            super().__exit__()

    def _resumed_within(self, generator: Any) -> Generator[Any, Any, Any]:
        with self._begin_effects():  # once for the generator's life, and not for each item
            return (yield from super()._resumed_within(generator))


class no_grad(Scope):
    """Values made inside keep no history, so no gradient flows through them.

    It is a context manager, and as `@no_grad()` a decorator.

    >>> w = Tensor([1.0], requires_grad=True)
    >>> with no_grad():
    ...     print(bool((w * 2).requires_grad))
    False
    """

    def __init__(self) -> None:
        super().__init__(recording=False)


class set_grad_enabled:
    """Turns history on or off at once. Used in a `with`, it is undone at the end of the block.

    >>> with set_grad_enabled(False):
    ...     print(is_grad_enabled())
    False
    """

    def __init__(self, mode: bool) -> None:
        self._before = settings().recording
        override(recording=bool(mode))

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        override(recording=self._before)


def is_grad_enabled() -> bool:
    """Whether new values in this thread keep the history that a gradient needs.

    >>> is_grad_enabled()
    True
    """
    return settings().recording


@overload
def getenv(name: str) -> int: ...
@overload
def getenv(name: str, default: T) -> T: ...
def getenv(name: str, default: Any = 0) -> Any:
    """An environment variable, converted to the type of `default`.

    >>> getenv("A_VARIABLE_THAT_IS_NOT_SET", 0.5)
    0.5
    """
    text = os.environ.get(name, "")
    if default is None or isinstance(default, str):
        return os.environ.get(name, default)
    if not text.strip():
        return default
    try:
        if isinstance(default, int):
            word = text.strip().lower()
            return type(default)(_SWITCHES[word] if word in _SWITCHES else int(word))
        return type(default)(text)
    except ValueError:
        raise SettingError(f"{name}={text}: expected {type(default).__name__}") from None


for _name in _PARSERS:
    if os.environ.get(_name, "").strip():
        settings().change(_name, os.environ[_name])
