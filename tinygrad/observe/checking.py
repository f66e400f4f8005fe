"""The doors to the package `check`, which keep it from being imported while CHECK is off."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tinygrad import config
from tinygrad.config import settings
from tinygrad.program.base import Program
from tinygrad.uop.node import UOp


def no_nan(x: UOp) -> UOp:
    """An operand whose NaN would not show in the result of the op that takes it."""
    if not (settings().CHECK and x.dtype.is_float):
        return x
    from tinygrad.observe.check.watched import Watched

    return Watched(x)


def checked(
    program: Program, inputs: Sequence[UOp], nodes: Sequence[UOp], results: Sequence[UOp]
) -> tuple[Program, list[UOp]]:
    """The program with checks around it, and the inputs that it then takes."""
    from tinygrad.observe.check.program import CheckedProgram

    wrapped = CheckedProgram(program, inputs, nodes, results)
    return wrapped, wrapped.inputs


def note_write(old: UOp, new: UOp) -> None:
    from tinygrad.observe.check import undo

    undo.note_write(old, new)


@contextmanager
def _noting_lines(level: int, owner: object) -> Iterator[None]:
    from tinygrad.uop import origins

    origins.start()
    try:
        yield
    finally:
        origins.stop()


config.effects["CHECK"] = _noting_lines
if config.Settings.CHECK:  # from the environment, and so for the life of the process
    from tinygrad.uop.origins import start

    start()
