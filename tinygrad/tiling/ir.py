"""The tile IR: loops over blocks, whose sizes a plan chooses.

    parallel d0, d1:
      var0[d0, d1] = %1
      sequential d2:
        %2: float32[d0, d2] = read(in1[d0, d2])
        %4: float32[d0, d1] = contract(%2, %3)
        ...

A *dim* is the block of one loop, or an axis that is taken whole. Values are graph ops on blocks.
A program holds no sizes: the node that runs it has the operands, and then one more for each dim,
which has that dim's length. So one program serves all shapes.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple, TypeAlias

from tinygrad.dtype import DType
from tinygrad.uop.ops import Op

MAX_BLOCK = 4096  # no plan makes a loop's block longer

Dims: TypeAlias = tuple[int | None, ...]  # None is an axis of size 1


class Leaf(Enum):
    """The values that have no operands, and what each holds in `arg`."""

    READ = auto()  # a Place, as it is at this point of the program
    INDEX = auto()  # nothing: the positions in the block, counted from the start of the axis
    BEGIN = auto()  # a dim: where its block starts
    SIZE = auto()  # a dim: how long its block is


class Place(NamedTuple):
    """A block of an operand, or a variable, which is a block that loops carry."""

    array: int
    is_variable: bool
    axes: tuple[tuple[int | None, int], ...]  # for each of the array's: its dim, and an offset

    @property
    def dims(self) -> tuple[int, ...]:
        return tuple(dim for dim, _ in self.axes if dim is not None)

    def __repr__(self) -> str:
        axes = (f"{n}" if d is None else f"d{d}" + f" + {n}" * bool(n) for d, n in self.axes)
        return f"{'var' if self.is_variable else 'in'}{self.array}[{', '.join(axes)}]"


class Define(NamedTuple):
    number: int
    op: Op | Leaf
    arg: Any
    dims: Dims
    dtype: DType
    src: tuple[int, ...] = ()


class Write(NamedTuple):
    place: Place
    value: int  # which has just the dims of the place


class Loop(NamedTuple):
    dims: tuple[int, ...]
    is_parallel: bool
    bounds: tuple[int, ...]  # if any, the values of its start and stop. They are clamped to the dim
    body: tuple[Statement, ...]


Statement: TypeAlias = Define | Write | Loop


class Program:
    """`outputs` are the operands that it writes, each with whether it needs their old elements."""

    def __init__(
        self, name: str, body: Sequence[Statement], ranks: Sequence[int], outputs: dict[int, bool]
    ) -> None:
        self.name, self.body, self.ranks, self.outputs = name, tuple(body), tuple(ranks), outputs
        self.values = {x.number: x for x, _ in walk(body) if isinstance(x, Define)}
        self.text = "\n".join([f"{name} of ranks {ranks}, writing {outputs}:", *_lines(body, "  ")])
        self._digest = hashlib.sha256(self.text.encode()).hexdigest()[:16]

    def __repr__(self) -> str:
        return f"<{self.name} {self._digest}>"

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self.text == other.text

    @property
    def shared_dims(self) -> tuple[int, ...]:
        """Those of an outermost parallel loop, whose blocks the threads share out."""
        outermost = (x for x in self.body if isinstance(x, Loop))
        return next((loop.dims for loop in outermost if loop.is_parallel), ())

    @property
    def reread(self) -> list[int]:
        """The inputs of which some loop reads the same block at each step."""
        found = (
            place.array
            for x, around in walk(self.body)
            if (place := place_of(x)) and place.dims and not place.is_variable
            if any(dim not in place.dims for loop in around for dim in loop.dims)
        )
        return [number for number in dict.fromkeys(found) if number not in self.outputs]


def walk(
    body: Sequence[Statement], around: tuple[Loop, ...] = ()
) -> Iterator[tuple[Statement, tuple[Loop, ...]]]:
    """In program order, each with the loops around it."""
    for statement in body:
        yield statement, around
        if isinstance(statement, Loop):
            yield from walk(statement.body, (*around, statement))


def kept(dims: Sequence[int | None]) -> tuple[int, ...]:
    return tuple(dim for dim in dims if dim is not None)


def place_of(statement: Statement) -> Place | None:
    if isinstance(statement, Define):
        return statement.arg if statement.op is Leaf.READ else None
    return statement.place if isinstance(statement, Write) else None


def _lines(body: Sequence[Statement], indent: str) -> Iterator[str]:
    for x in body:
        if isinstance(x, Write):
            yield f"{indent}{x.place} = %{x.value}"
        elif isinstance(x, Define):
            dims = ", ".join("1" if dim is None else f"d{dim}" for dim in x.dims)
            arg = f"{x.arg[0].name.lower()}, {x.arg[1]}" if x.op is Op.REDUCE else x.arg
            operands = ", ".join([*(f"%{n}" for n in x.src), *[str(arg)] * (arg is not None)])
            yield f"{indent}%{x.number}: {x.dtype}[{dims}] = {x.op.name.lower()}({operands})"
        else:
            kind, own = "parallel" if x.is_parallel else "sequential", (f"d{d}" for d in x.dims)
            bounds = " from %{} to %{}".format(*x.bounds) if x.bounds else ""
            yield f"{indent}{kind} {', '.join(own)}{bounds}:"
            yield from _lines(x.body, indent + "  ")
