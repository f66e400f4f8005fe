"""What C, OpenCL C and CUDA C have in common: statements, scalar expressions and literals.

Each value becomes a variable that is assigned once, except that a loop assigns the ones it carries.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod

from tinygrad.codegen.ir import Block, Code, Node
from tinygrad.dtype import BOOL, INT64, UINT32, DType, Number

OPERATORS = {
    Code.ADD: "+",
    Code.SUB: "-",
    Code.MUL: "*",
    Code.DIV: "/",
    Code.REM: "%",
    Code.AND: "&",
    Code.OR: "|",
    Code.XOR: "^",
    Code.SHL: "<<",
    Code.SHR: ">>",
    Code.LT: "<",
    Code.LE: "<=",
    Code.EQ: "==",
    Code.NE: "!=",
}
_STATEMENTS = frozenset(
    {Code.STORE, Code.SCATTER, Code.PREFETCH, Code.BARRIER, Code.ATOMIC_AND, Code.ATOMIC_OR}
)
_INTEGERS = {1: "char", 2: "short", 4: "int"}


def element_type(dtype: DType, long: str = "long long") -> str:
    if dtype.is_float:
        return "float" if dtype.itemsize == 4 else "double"
    if dtype is BOOL:
        return "int"
    return (
        f"{'signed' if dtype.kind == 'int' else 'unsigned'} {_INTEGERS.get(dtype.itemsize, long)}"
    )


class Printer(ABC):
    long_suffix = "LL"

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.names: dict[Node, str] = {}
        self._results: dict[Node, list[str]] = {}
        self._indent = "  "

    @abstractmethod
    def type(self, dtype: DType, lanes: int = 1) -> str: ...

    @abstractmethod
    def not_finite(self, number: float, dtype: DType) -> str:
        """NaN, or positive infinity."""

    def literal(self, number: Number, dtype: DType) -> str:
        if isinstance(number, float):
            plain = f"{abs(number)!r}{'f' if dtype.itemsize == 4 else ''}"
            size = plain if math.isfinite(number) else self.not_finite(abs(number), dtype)
            return f"(-{size})" if math.copysign(1, number) < 0 else size
        if dtype.kind == "uint" and dtype.itemsize >= 4:
            return f"{number}U{'' if dtype is UINT32 else self.long_suffix}"
        suffix = self.long_suffix if dtype is INT64 else ""
        if number >= 0:
            return f"{int(number)}{suffix}"
        # The smallest integer has no literal: its magnitude is out of range.
        return f"({number + 1}{suffix} - 1)" if number == dtype.min else f"({number}{suffix})"

    def line(self, text: str) -> None:
        self.lines.append(self._indent + text)

    def name(self, value: Node) -> str:
        return (
            self.names[value] if value in self.names else self.literal(value.attr[0], value.dtype)
        )

    def expression(self, value: Node, args: list[str]) -> str:
        """Dialects add to this what they spell in their own way."""
        match value.code:
            case Code.SELECT:
                return f"{args[0]} ? {args[1]} : {args[2]}"
            case Code.CONVERT:
                return f"({self.type(value.dtype)}){args[0]}"
            case Code.LOAD:
                return f"{value.attr.name}[{args[0]}]"
            case Code.STORE:
                return f"{value.attr.name}[{args[0]}] = {args[1]}"
        return f"{args[0]} {OPERATORS[value.code]} {args[1]}"

    def block(self, block: Block) -> None:
        for value in block.body:
            if value.code is Code.LOOP:
                self._loop(value)
            elif value.code is Code.IF:
                self._branch(value)
            elif value.code is Code.RESULT:
                self.names[value] = self._results[value.args[0]][value.attr]
            elif value.code is not Code.FREE_REGISTERS:
                text = self.expression(value, [self.name(arg) for arg in value.args])
                if value.code in _STATEMENTS:
                    self.line(f"{text};")
                else:
                    self.names[value] = self._variable(value, text)

    def _variable(self, like: Node, text: str | None) -> str:
        name = f"v{len(self.lines)}"
        self.line(f"{self.type(like.dtype, like.lanes)} {name}" + (f" = {text};" if text else ";"))
        return name

    def _nested(self, block: Block, variables: list[str]) -> None:
        self._indent += "  "
        self.block(block)
        # A result may be another of the carried values, so those are read before any is written.
        results = [
            self._variable(result, self.name(result))
            if result in block.params
            else self.name(result)
            for result in block.results
        ]
        for variable, result in zip(variables, results, strict=True):
            self.line(f"{variable} = {result};")
        self._indent = self._indent[:-2]

    def _loop(self, loop: Node) -> None:
        (start, stop, *firsts), (block,) = loop.args, loop.attr
        self._results[loop] = [self._variable(first, self.name(first)) for first in firsts]
        i = f"i{len(self.lines)}"
        self.names.update(zip(block.params, [i, *self._results[loop]], strict=True))
        declaration = f"{self.type(start.dtype)} {i} = {self.name(start)}"
        if block.unroll:
            self.line("#pragma unroll")
        self.line(f"for ({declaration}; {i} < {self.name(stop)}; {i}++) {{")
        self._nested(block, self._results[loop])
        self.line("}")

    def _branch(self, branch: Node) -> None:
        then, otherwise = branch.attr
        self._results[branch] = [self._variable(result, None) for result in then.results]
        self.line(f"if ({self.name(branch.args[0])}) {{")
        self._nested(then, self._results[branch])
        if otherwise.body or otherwise.results:
            self.line("} else {")
            self._nested(otherwise, self._results[branch])
        self.line("}")
