"""Say why a TinyJit function is traced again, for DEBUG=1.

    TinyJit step: traced again, since argument x changed shape from (32, 10) to (16, 10)

Each trace leaves a `Note` of its call. A new kind of call is compared with the nearest note. For a
known kind, the checks of its newest capture are made again, one by one, to find those that fail.
"""

from __future__ import annotations

import inspect
import operator
import re
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tinygrad.jit import trees
from tinygrad.jit.guards.guard import MISSING, Aspect, Guard, Guards
from tinygrad.jit.obstacle import Obstacle
from tinygrad.jit.replay import Capture
from tinygrad.jit.sources import signature
from tinygrad.lazy.cell import Cell
from tinygrad.uop.symbol import Binding, Symbol, bindings_in, form_of

MAX_REASONS = 4

_SIGNATURE = ("shape", "dtype", "device", "requires_grad", "dependence on a marked tensor", "home")
_MODE_NAMES = {"recording": "gradient recording (no_grad)"}
_SIGNS: dict[object, tuple[str, str]] = {  # if the test failed, and if it passed
    operator.eq: ("!=", "=="),
    operator.lt: (">=", "<"),
    operator.le: (">", "<="),
    operator.gt: ("<=", ">"),
    operator.ge: ("<", ">="),
}


class _Fact(NamedTuple):
    key: object  # to compare
    shown: object


@dataclass
class Note:
    arguments: dict[tuple[Any, ...], dict[str, _Fact]]  # by their path from the call
    modes: Mapping[str, object]
    obstacle: Obstacle | None = None
    names: Mapping[int, str] = field(default_factory=dict)  # of the tensors that it reached, by id
    traces: int = 1  # of this kind of call


def note_call(args: Sequence[Any], kwargs: Mapping[str, Any], modes: Mapping[str, object]) -> Note:
    note = Note({}, modes)
    firsts: dict[int, tuple[Any, ...]] = {}  # where each tensor is first passed
    stack: list[tuple[tuple[Any, ...], Any]] = [
        ((name,), value) for name, value in reversed([*enumerate(args), *kwargs.items()])
    ]
    while stack:
        path, value = stack.pop()
        facts = note.arguments[path] = {"type": _Fact(type(value), type(value).__name__)}
        if isinstance(value, Cell):
            for name, part in zip(_SIGNATURE, signature(value), strict=True):
                facts[name] = _Fact(part, part)
            shape = value._node.shape
            facts["shape"] = _Fact([_form(size) for size in shape], shape)
            first = firsts.setdefault(id(value), path)
            facts["identity"] = _Fact(None if first == path else first, None)
        elif not trees.is_described(value):
            facts["value"] = _Fact(trees.describe(value, _form), _brief(value))
        elif (children := trees.children_of(value)) is not None:
            facts["length"] = _Fact(len(children), len(children))
            stack += [((*path, name), child) for name, child in reversed(children)]
        elif isinstance(value, np.ndarray):
            facts["shape"] = _Fact(value.shape, value.shape)
            facts["dtype"] = _Fact(value.dtype, value.dtype)
            facts["contents"] = _Fact(hash(value.tobytes()), None)
        else:
            facts["value"] = _Fact(trees.describe(value, _form), _brief(value))
    return note


def _form(size: Any) -> Any:
    return form_of(size, lambda binding: 0)


def _brief(value: object) -> str:
    """It calls no `__repr__` of a user's, which could do anything."""
    if value is MISSING:
        return "nothing"
    if isinstance(value, Cell):
        return f"a tensor of shape {value._node.shape}"
    if isinstance(value, Symbol):
        ranges = (f"{b.name} in {b.low}..{b.high}" for b in bindings_in(value))
        return f"{value!r} ({', '.join(ranges)})"
    if type(value) is int and value.bit_length() > 256:
        return f"an int of {value.bit_length()} bits"
    if type(value) is tuple:
        return f"({', '.join([*map(_brief, value[:6]), *['...'] * (len(value) > 6)])})"
    if isinstance(value, (*trees.PLAIN, slice)):
        return reprlib.repr(value)
    return f"<{type(value).__name__} at {id(value):#x}>"


def in_brief(reasons: Sequence[str]) -> str:
    reasons = list(dict.fromkeys(reasons))
    text = "; ".join(reasons[:MAX_REASONS]) or "the call differs from all earlier ones"
    if len(reasons) > MAX_REASONS:
        text += f"; and {len(reasons) - MAX_REASONS} more"
    return text


def parameters_of(function: Callable[..., Any]) -> list[str]:
    """The names of the positional ones."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _argument(path: tuple[Any, ...], names: Sequence[str]) -> str:
    top, *steps = path
    name = names[top] if isinstance(top, int) and top < len(names) else top
    return f"argument {name}" + "".join(f"[{_brief(step)}]" for step in steps)


def differences(old: Note, new: Note, names: Sequence[str]) -> Iterator[str]:
    for mode, before in old.modes.items():
        if (now := new.modes[mode]) != before:
            yield f"{_MODE_NAMES.get(mode, mode)} changed from {before} to {now}"
    for path in {**old.arguments, **new.arguments}:
        name = _argument(path, names)
        if path in old.arguments and path in new.arguments:
            yield from _changes(name, old.arguments[path], new.arguments[path], names)
        elif len(path) == 1 or isinstance(path[-1], str):  # else a length or a type tells
            how = " by keyword" if len(path) == 1 and isinstance(path[0], str) else ""
            yield f"{name} is {'now' if path in new.arguments else 'no longer'} passed{how}"


def _changes(
    name: str, old: dict[str, _Fact], new: dict[str, _Fact], names: Sequence[str]
) -> Iterator[str]:
    for what, before in old.items():
        if (now := new.get(what)) is None:
            yield f"{name} changed size"
            return
        if before.key == now.key:
            continue
        if what == "identity":
            twin: Any = now.key or before.key
            state = "now" if now.key else "no longer"
            yield f"{name} is {state} the same tensor as {_argument(twin, names)}"
        elif what == "contents":
            yield f"{name} is an array with other contents (pass a Tensor instead)"
        else:
            yield f"{name} changed {what} from {before.shown} to {now.shown}"
        if what in ("type", "requires_grad"):  # the facts after it follow from it
            return


def failed_checks(
    guards: Guards,
    capture: Capture,
    names: Mapping[int, str],
    cells: Sequence[Cell],
    bindings: Sequence[Binding],
) -> list[str]:
    """Why a capture of the right kind does not serve this call."""
    reasons = [*_failed_conditions(capture, bindings), *map(_difference, guards.broken())]
    if not guards.suit(cells):
        reasons.append("an argument is now, or no longer, a tensor that the body finds by name")
    return reasons or list(_changed_tensors(capture, cells, names))


def obstacle(changed: Sequence[Guard]) -> Obstacle:
    """For the guards that the body itself has broken."""
    for guard in changed:
        before = guard.expected if type(guard.expected) is tuple else [guard.expected]
        held = set(map(id, before))
        for name, now in _now(guard):
            if any(isinstance(x, Cell) and id(x) not in held for x in now):
                cure = (
                    "A replay never stores or rebinds a tensor: return it, "
                    "or write to an existing one with assign"
                )
                return Obstacle(f"stores a tensor in {name}", cure, guard.line, is_change=True)
    guard = changed[0]
    cure = "Change it outside the function, or keep it in a tensor and write to that with assign"
    return Obstacle(f"changes {_now(guard)[0][0]}", cure, guard.line, is_change=True)


def _now(guard: Guard) -> list[tuple[str, Sequence[object]]]:
    """The places that a broken guard covers, each with the objects that are now there."""
    if guard.aspect is Aspect.ABSENCE:
        absent, entries = guard.operands
        return [(f"{guard.name}.{key}", [entries[key]]) for key in entries if key in absent]
    now = guard.now()
    return [(guard.name, now if type(now) is tuple else [now])]


def _failed_conditions(capture: Capture, bindings: Sequence[Binding]) -> Iterator[str]:
    swaps = dict(zip(capture.bindings, bindings, strict=True))
    for condition in capture.conditions:
        if not condition.holds(swaps):
            constant = condition.difference.terms.get((), 0)
            left = re.sub(r"\[=-?\d+\]", "", repr(condition.difference - constant))
            sign = _SIGNS[condition.test][condition.outcome]
            changes = [
                f"{old.name} went from {old.value} to {swaps[old].value}"
                for old in bindings_in(condition.difference)
                if swaps.get(old, old) != old
            ]
            yield f"the body relied on {left} {sign} {-constant}, and {' and '.join(changes)}"


def _difference(guard: Guard) -> str:
    name, before, now = guard.name, guard.expected, guard.now()
    match guard.aspect:
        case Aspect.ABSENCE:
            return f"{_now(guard)[0][0]} has been added"
        case Aspect.LENGTH:
            return f"{name} changed length from {before} to {now}"
        case Aspect.CONTENTS:
            return f"the contents of {name} changed"
    if isinstance(now, Cell) and isinstance(before, Cell):
        return f"{name} was rebound to another tensor"
    return f"{name} changed from {_brief(before)} to {_brief(now)}"


def _changed_tensors(
    capture: Capture, arguments: Sequence[Cell], names: Mapping[int, str]
) -> Iterator[str]:
    found: list[tuple[str, Cell | None]] = []
    for number, source in enumerate(capture.sources.all):
        if source.grad_of is not None:
            name, owner = found[source.grad_of]
            name, cell = f"the gradient of {name}", None if owner is None else owner._grad
        elif source.captured is None:
            name, cell = f"tensor argument {number}", arguments[number]
        elif (cell := source.captured()) is None:
            yield (name := "a tensor that the body used") + " no longer exists"
        else:
            name = names.get(id(cell)) or _brief(cell)
        found.append((name, cell))
        if cell is None:
            continue
        if source.had_grad is (cell._grad is None):
            yield f"{name} {'no longer' if source.had_grad else 'now'} has a gradient"
        if source.captured or source.grad_of is not None:
            for what, before, now in zip(
                _SIGNATURE, source.signature, signature(cell), strict=True
            ):
                if before != now:
                    yield f"{name} changed {what} from {before} to {now}"
                    break
