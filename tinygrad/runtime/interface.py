"""What the engine asks of a device."""

from __future__ import annotations

import functools
import itertools
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from tinygrad.events import Event, Span

Bytes: TypeAlias = np.ndarray[Any, np.dtype[np.uint8]]

F = TypeVar("F", bound=Callable[..., Any])

next_version = itertools.count(1).__next__


class Usage:
    """Not an attribute of `Buffer`: each write to a class makes Python forget its lookups in it."""

    def __init__(self) -> None:
        self.nbytes = 0


in_use = Usage()  # by the buffers of all devices


allocated = Event[[Any, int]]()  # a buffer or an arena, and its bytes
freed = Event[[Any]]()
put_to_use = Event[[Any, str]]()  # for other than a tensor, in words
copying = Span[[Any, str, Any]]()  # a buffer, which way in words, and any other party


def copies(how: str) -> Callable[[F], F]:
    """Has a method of a buffer emit `copying`."""

    def decorate(method: F) -> F:
        @functools.wraps(method)
        def copy(buffer: Buffer, *other: Any) -> Any:
            if not copying:
                return method(buffer, *other)
            with copying.around(buffer, how, other[0] if other else None):
                return method(buffer, *other)

        return cast(F, copy)

    return decorate


ARENA_USE = "the arena, which holds every program's temporaries"


class Buffer(ABC):
    """Memory on a device. It goes back to its pool when the last reference is dropped."""

    __slots__ = ("is_shared", "nbytes", "version")

    is_external = False  # whether others can reach it too: see external.py
    nbytes: int
    is_shared: bool  # several values lie in it, so it is never written again
    version: int  # equal versions mean equal contents: it is new after each write

    @abstractmethod
    def read(self) -> Bytes:
        """A snapshot of the contents."""

    @abstractmethod
    def write(self, data: np.ndarray[Any, Any]) -> None:
        """Fill with the elements of `data`, in row-major order."""

    @abstractmethod
    def copy(self) -> Buffer: ...

    @copies("between devices")
    def copy_to(self, target: Buffer) -> None:
        """`target` has the same size, and may be on any device."""
        target.write(self.read())


class UnstableBuffer(Buffer):
    """Memory that others can change at any time, so it never has the same version twice."""

    __slots__ = ()
    is_external = True

    @property
    def version(self) -> int:  # type: ignore[override]
        return next_version()


Param: TypeAlias = Buffer | int  # an int holds the bits of a scalar
ARENA = -1
IMMEDIATE = -2  # an argument whose offset is its value
REGISTER = -3  # the first of those that jumps set. The others follow downwards


class Jump(NamedTuple):
    """Stands in a call in place of a kernel, and stores its arguments in registers.

    An "enter" then skips its loop if the first is zero, and a "repeat" goes back unless it is.
    """

    kind: str  # or "set"
    is_while: bool  # what counts is then the byte that the first register points at
    first: int  # register


def jump_targets(calls: Sequence[Call]) -> dict[int, int]:
    """By the number of each call that may jump, that of the call to go on with."""
    targets, entered = {}, []
    for number, call in enumerate(calls):
        if isinstance(call.kernel, Jump) and call.kernel.kind == "enter":
            entered.append(number)
        elif isinstance(call.kernel, Jump) and call.kernel.kind == "repeat":
            start = entered.pop()
            targets[start], targets[number] = number + 1, start + 1
    return targets


class Call(NamedTuple):
    """One launch. Each argument is a parameter of the program, or ARENA, and a byte offset."""

    kernel: Any  # what `Compiler.load` gave
    items: int  # work items on a CPU, workgroups on a GPU
    threads: int  # that share the items on a CPU, in each workgroup on a GPU
    args: tuple[tuple[int, int], ...]


class Source(NamedTuple):
    name: str
    text: str
    words: bytes = b""  # for a language that is handed over in binary


class Executable(ABC):
    """A list of calls, ready to be run again and again."""

    launches: Sequence[int] = ()  # with loops: how often the last timed run launched each kernel

    @abstractmethod
    def reserve(self) -> None:
        """Get the arena now, so that running out of memory comes before anything is written."""

    @abstractmethod
    def run(self, params: Sequence[Param]) -> None: ...

    @abstractmethod
    def run_timed(self, params: Sequence[Param]) -> list[float]:
        """Also gives the seconds that each kernel took, in all its launches."""

    def calls_begun(self) -> int:
        """After a run that failed: at most so many calls have written anything."""
        return sys.maxsize


class Runtime(ABC):
    is_real_gpu = False
    is_twin = False  # a logical device on hardware that a lower index has too

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def allocate(self, nbytes: int) -> Buffer: ...

    def allocate_zeros(self, nbytes: int) -> Buffer | None:
        """Zeros that take no memory until they are written, if the device has such a thing."""
        return None

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for all the work that has been launched."""


class Compiler(Runtime):
    """A runtime that runs generated code."""

    language: str

    @abstractmethod
    def target(self) -> Any:
        """What to generate code for, under the settings in force."""

    @abstractmethod
    def version(self) -> str:
        """Changes whenever the same source might compile to another binary."""

    @abstractmethod
    def compile(self, sources: Iterable[Source], target: Any) -> list[bytes]:
        """Kernels that were compiled together may get one and the same binary.

        Each source may be generated only as it is asked for, so compiling can start meanwhile.
        """

    @abstractmethod
    def load(self, binary: bytes, name: str) -> Any:
        """The code stays loaded for as long as the result is alive."""

    @abstractmethod
    def link(self, calls: Sequence[Call], params: int, arena_bytes: int) -> Executable: ...

    @abstractmethod
    def link_loops(self, calls: Sequence[Call], params: int, arena_bytes: int) -> Executable:
        """`link`, where some of the calls are jumps."""
