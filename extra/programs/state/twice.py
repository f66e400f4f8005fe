"""Run a program plainly and under TinyJit, and print it as a script that checks itself.

A program needs no imports. It calls `see` on what is to be compared, and its step prints `MARK`,
which is how a replay is told from a run of the body: TinyJit need not repeat printed output.
"""

from __future__ import annotations

import contextlib
import contextvars
import io
import os
import re
import sys
import types
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, is_dataclass
from typing import Any
from unittest import mock

import numpy as np

import tinygrad
from extra.programs.compare import describe
from tinygrad import Context, Tensor
from tinygrad.errors import JitError

MARK = "the body runs"
REFUSABLE = "# may be refused"  # on a line for which a JitError is as good as the right result
WARM_UP_CALLS = 3  # gradients that accumulate, for one, are traced without and then with a `.grad`
MODULES = {name: name for name in sys.stdlib_module_names}
MODULES |= {"np": "numpy as np", "concurrent": "concurrent.futures"}


def show(value: Any) -> str:
    """A value as text that is the same in every run. This uses an iterator up."""
    match value:
        case Tensor():
            return show(value.numpy())
        case np.ndarray() if value.dtype != object:
            return f"{value.dtype}{(value + 0).tolist()}"  # a zero's sign is not compared
        case str() | bytes() | bytearray() | int() | float() | np.generic() | None:
            return repr(value)
        case set():
            return f"{{{', '.join(sorted(map(show, value)))}}}"
        case Mapping():
            return f"{{{', '.join(f'{show(k)}: {show(v)}' for k, v in value.items())}}}"
        case list() | tuple() | deque() | Iterator():
            return f"{type(value).__name__}({', '.join(map(show, value))})"
        case _ if isinstance(value, types.SimpleNamespace) or is_dataclass(value):
            return type(value).__name__ + show(getattr(value, "__dict__", None))
    return type(value).__name__


def module(name: str, source: str) -> types.ModuleType:
    """Another module of the program, which `import` will find."""
    made = sys.modules[name] = types.ModuleType(name)
    made.__file__ = f"{name}.py"
    exec(compile(source, made.__file__, "exec"), vars(made))
    return made


def expect(*values: Any, shown: str) -> None:
    found = ", ".join(map(show, values))
    assert found == shown, f"{found}, but without TinyJit {shown}"


def runs_again(step: Callable[..., Any], *arguments: Any) -> bool:
    """Whether the body still runs after several equal calls."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        for _ in range(WARM_UP_CALLS + 1):
            start = printed.tell()
            step(*arguments)
    return MARK in printed.getvalue()[start:]


def must_replay(step: Callable[..., Any], *arguments: Any) -> None:
    assert not runs_again(step, *arguments), "a repeatable step is not replayed"


def imports(program: str) -> str:
    owners = set(re.findall(r"(?<![.\w'])(\w+)\.", program))
    ours = sorted({"Tensor", *re.findall(r"\w+", program)} & {*tinygrad.__all__})
    lines = [f"import {MODULES[name]}" for name in sorted(owners & MODULES.keys())]
    return "\n".join([*lines, f"from tinygrad import {', '.join(ours)}"])


@dataclass
class Run:
    seen: list[str] = field(default_factory=list)
    body_ran: list[bool] = field(default_factory=list)  # since the `see` before
    error: Exception | None = None


def run(program: str, device: str, is_plain: bool) -> Run:
    """Leaves no modules, settings, context variables or environment behind for the next run."""
    result, printed = Run(), io.StringIO()

    def see(*values: Any) -> None:
        result.seen.append(", ".join(map(show, values)))
        result.body_ran.append(MARK in printed.getvalue())
        printed.seek(0)
        printed.truncate()

    def own_module(name: str, source: str) -> types.ModuleType:
        stack.callback(sys.modules.pop, name, None)
        return module(name, source)

    with contextlib.ExitStack() as stack:
        stack.enter_context(Context(DEV=device))
        stack.enter_context(contextlib.redirect_stdout(printed))
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        if "environ" in program:
            stack.enter_context(mock.patch.dict(os.environ))
        names = vars(own_module("program", imports(program)))
        stack.callback(names.clear)  # its functions and the namespace refer to each other
        names.update(see=see, module=own_module, must_replay=must_replay)
        if is_plain:
            names.update(TinyJit=lambda function: function, must_replay=runs_again)
        Tensor.manual_seed(0)
        try:
            contextvars.copy_context().run(exec, compile(program, "program.py", "exec"), names)
        except Exception as error:
            result.error = error
    return result


@dataclass
class Outcome:
    fault: str | None  # how TinyJit departs from plain execution
    calls: int
    replays: int
    is_refused: bool


def compare(program: str, device: str) -> Outcome:
    """Raises if the program is not valid."""
    plain = run(program, device, is_plain=True)
    if plain.error:
        plain.error.add_note(f"in this program, without TinyJit:\n{program}")
        raise plain.error
    jitted = run(program, device, is_plain=False)
    is_refused = isinstance(jitted.error, JitError) and REFUSABLE in program
    fault = describe(jitted.error) if jitted.error and not is_refused else None
    for got, want in zip(jitted.seen, plain.seen, strict=False):
        if got != want:
            fault = f"wrong value: {got}, but without TinyJit {want}"
            break
    calls = [ran for ran, is_call in zip(jitted.body_ran, plain.body_ran, strict=False) if is_call]
    return Outcome(fault, len(calls), calls.count(False), is_refused)


def script(program: str, device: str) -> str:
    """The program on its own, with each `see` turned into a check of the right value."""
    wanted = iter(run(program, device, is_plain=True).seen)
    checked = re.sub(r"\bsee\((.*)\)", lambda m: f"expect({m[1]}, shown={next(wanted)!r})", program)
    start = f"Device.DEFAULT = {device!r}\nTensor.manual_seed(0)\n{checked}\n"
    return f"{imports(start)}\nfrom {__name__} import expect, module, must_replay\n\n{start}"
