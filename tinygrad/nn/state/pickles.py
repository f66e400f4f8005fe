"""A pickle goes in, and plain data comes out. Only what the caller lists can be named or called.

`pickle.Unpickler` with `find_class` would still set attributes on the listed objects, and allocate
whatever a length or a memo index asks for. So `pickletools` decodes the opcodes, and we run them.
"""

from __future__ import annotations

import contextlib
import pickletools
from collections.abc import Callable, Iterable, Mapping
from typing import IO, Any

from tinygrad.errors import FileFormatError
from tinygrad.nn.state.files import MAX_HEADER_BYTES, shown

MAX_STEPS = 5_000_000  # opcodes, and items that calls copy. A tensor takes about 40
_MAX_KEY_ITEMS = 32

_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT"),
    *("SHORT_BINUNICODE", "BINUNICODE", "SHORT_BINBYTES", "BINBYTES"),
}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_CONTAINERS = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}
_SCALARS = (str, bytes, int, float, type(None))


def key(value: Any) -> Any:
    """Hashing a deeply nested tuple would overflow the stack."""
    items = value if type(value) is tuple and len(value) <= _MAX_KEY_ITEMS else (value,)
    if not all(isinstance(item, _SCALARS) for item in items):
        raise FileFormatError("a key in it is not text, a number or a short tuple of those")
    return value


def with_items(target: dict[Any, Any], pairs: Iterable[Any]) -> dict[Any, Any]:
    for name, value in map(_pair, pairs):
        if key(name) in target:
            raise FileFormatError(f"the name {shown(name)} appears twice")
        target[name] = value
    return target


def _pair(item: Any) -> tuple[Any, Any]:
    first, second = item if isinstance(item, list | tuple) else ()
    return first, second


class _Machine:
    def __init__(self, allowed: Mapping[str, Any], persistent: Callable[[Any], Any]) -> None:
        self.allowed, self.persistent = allowed, persistent
        self.stack: list[Any] = []
        self.below_marks: list[list[Any]] = []
        self.memo: dict[int, Any] = {}
        self.steps = 0

    def run(self, opcode: str, argument: Any) -> None:
        self._spend(1)
        stack = self.stack
        match opcode:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _ if opcode in _LITERALS:
                stack.append(argument)
            case _ if opcode in _CONSTANTS:
                stack.append(_CONSTANTS[opcode])
            case _ if opcode in _CONTAINERS:
                stack.append(_CONTAINERS[opcode]())
            case "SHORT_BINSTRING" | "BINSTRING":  # Python 2's str, which pickletools calls Latin-1
                with contextlib.suppress(UnicodeDecodeError):
                    argument = argument.encode("latin-1").decode()
                stack.append(argument)
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                self.memo[len(self.memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(self.memo[argument])
            case "MARK":
                self.below_marks.append(stack)
                self.stack = []
            case "TUPLE":
                items = self._since_mark()
                self.stack.append(tuple(items))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._last(int(opcode[-1]))))
            case "APPEND" | "APPENDS":
                items = self._last(1) if opcode == "APPEND" else self._since_mark()
                self._top(list).extend(items)
            case "SETITEM" | "SETITEMS":
                items = self._last(2) if opcode == "SETITEM" else self._since_mark()
                with_items(self._top(dict), zip(items[::2], items[1::2], strict=True))
            case "ADDITEMS":
                items = self._since_mark()
                self._top(set).update(map(key, items))
            case "GLOBAL":
                stack.append(self._global(*argument.split(" ", 1)))
            case "STACK_GLOBAL":
                stack.append(self._global(*self._last(2)))
            case "REDUCE":
                stack.append(self._call(*self._last(2)))
            case "BINPERSID":
                stack.append(self.persistent(stack.pop()))
            case "BUILD":  # the attributes of an OrderedDict, which are dropped
                stack.pop()
                self._top(dict)
            case _:
                raise FileFormatError(f"its pickle has the unsupported opcode {opcode}")

    def _spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise FileFormatError(f"its pickle takes more than {MAX_STEPS} steps, the limit")

    def _last(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _since_mark(self) -> list[Any]:
        items, self.stack = self.stack, self.below_marks.pop()
        return items

    def _top(self, kind: type) -> Any:
        if type(self.stack[-1]) is not kind:
            raise TypeError(f"expected a {kind.__name__}")
        return self.stack[-1]

    def _global(self, module: str, name: str) -> Any:
        if (path := ".".join((module, name))) not in self.allowed:
            raise FileFormatError(
                f"its pickle names {shown(path)}, which is not allowed. "
                "Only dense tensors of our dtypes and plain data are loaded"
            )
        return self.allowed[path]

    def _call(self, function: Any, arguments: Any) -> Any:
        """All that is callable on the stack has come from `allowed`."""
        if type(arguments) is not tuple:
            raise TypeError("the arguments of a call are not a tuple")
        self._spend(len(arguments))
        self._spend(sum(len(x) for x in arguments if isinstance(x, str | list | tuple | dict)))
        return function(*arguments)


def unpickle(
    stream: IO[bytes], allowed: Mapping[str, Any], persistent: Callable[[Any], Any]
) -> Any:
    """Read one pickle. `allowed` maps `module.name` to what stands in for it."""
    machine, limit = _Machine(allowed, persistent), stream.tell() + MAX_HEADER_BYTES
    try:
        for opcode, argument, position in pickletools.genops(stream):
            if (position or 0) > limit:
                raise FileFormatError(f"its pickle is over {MAX_HEADER_BYTES} bytes, the limit")
            machine.run(opcode.name, argument)
        [result] = machine.stack
    except FileFormatError:
        raise
    except (ValueError, TypeError, LookupError) as error:
        raise FileFormatError(f"its pickle is cut short or damaged: {error!s:.200}") from None
    return result
