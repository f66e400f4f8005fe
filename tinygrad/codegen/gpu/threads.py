"""Where a thread stands in a launch, and loops in which the threads of a group take turns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tinygrad.codegen.builder import Value
from tinygrad.codegen.emitter import Emitter
from tinygrad.codegen.ir import Code
from tinygrad.codegen.loops import clamped
from tinygrad.dtype import BOOL, INT32
from tinygrad.uop.extent import always
from tinygrad.uop.index import Index


@dataclass(frozen=True)
class Grid:
    """How to run a kernel, and the code of one workgroup, given its number and the thread's."""

    groups: int
    group_size: int
    body: Callable[[Index, Index], object]
    rounds: int = 1  # it is launched this often, with the round's number as an extra argument


def builtin(em: Emitter, code: Code) -> Value:
    return em.builder.pure(code, INT32, 1).to(em.builder.index_dtype)


def below(em: Emitter, number: Index, count: int) -> Value:
    return (
        em.builder.const(True, BOOL) if always(number.high + 1, count) else em.index(number) < count
    )


def if_below(em: Emitter, number: Index, count: int, body: Callable[[Index], object]) -> None:
    def inside() -> None:
        body(clamped(em, number, count))

    em.builder.branch(below(em, number, count), inside)
