"""Print kernel IR as C, with the vector extensions that GCC and Clang share.

A vector of bools is a vector of int32 that holds -1 or 0. What the extensions lack (FMA, square
roots, masked access) is a small inline function: a builtin where the target has one, else a loop.
"""

from __future__ import annotations

import math

from tinygrad.codegen.ir import COMPARISONS, Block, Code, Function, Memory, Space, Value
from tinygrad.codegen.render.c_helpers import (
    SHUFFLE,
    element_type,
    helper_source,
    type_name,
    typedef,
)
from tinygrad.dtype import BOOL, INT32, SIGNED, UINT32, DType, Number
from tinygrad.target import CpuTarget

_OPERATORS = {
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


def render_c(function: Function, target: CpuTarget) -> str:
    return _Printer(target).function(function)


def _literal(number: Number, dtype: DType) -> str:
    if isinstance(number, float):
        suffix = "f" if dtype.itemsize == 4 else ""
        if math.isnan(number):
            return f'__builtin_nan{suffix}("")'
        size = f"__builtin_inf{suffix}()" if math.isinf(number) else f"{abs(number)!r}{suffix}"
        return f"(-{size})" if math.copysign(1, number) < 0 else size
    if dtype.itemsize < 8 and dtype is not UINT32 and abs(number) < 2**31:
        return str(int(number)) if number >= 0 else f"({int(number)})"
    if dtype is SIGNED[8] and abs(number) < 2**63:
        return f"{number}LL" if number >= 0 else f"({number}LL)"
    return f"({element_type(dtype)}){number % 2**64}ULL"


class _Printer:
    def __init__(self, target: CpuTarget) -> None:
        self.target = target
        self.lines: list[str] = []
        self.types: dict[str, None] = {}
        self.helpers: dict[str, str] = {}
        self.names: dict[Value, str] = {}
        self.results: dict[Value, list[str]] = {}
        self.indent = "  "

    def function(self, function: Function) -> str:
        for memory in function.memories:
            self._declare(memory)
        self._block(function.block)
        header = (
            f"void {function.name}(void **args, long long begin, long long end, char *scratch) {{"
        )
        return "\n".join([*self.types, *self.helpers.values(), header, *self.lines, "}", ""])

    def _declare(self, memory: Memory) -> None:
        element = element_type(memory.dtype)
        if memory.space is Space.TABLE:
            words = ", ".join(_literal(word, memory.dtype) for word in memory.contents)
            self._line(f"static {element} {memory.name}[] = {{{words}}};")
        else:
            place = (
                f"args[{memory.place}]"
                if memory.space is Space.ARGUMENT
                else f"(scratch + {memory.place})"
            )
            self._line(f"{element} *{memory.name} = ({element} *){place};")

    def _line(self, text: str) -> None:
        self.lines.append(self.indent + text)

    def _type(self, dtype: DType, lanes: int) -> str:
        if lanes > 1:
            self.types[typedef(INT32 if dtype is BOOL else dtype, lanes)] = None
        return type_name(dtype, lanes)

    def _variable(self, like: Value, text: str | None) -> str:
        name = f"v{len(self.lines)}"
        self._line(
            f"{self._type(like.dtype, like.lanes)} {name}" + (f" = {text};" if text else ";")
        )
        return name

    def _name(self, value: Value) -> str:
        if value not in self.names:  # a constant
            if value.lanes == 1:
                return _literal(value.attr[0], value.dtype)
            numbers = [-int(n) for n in value.attr] if value.dtype is BOOL else value.attr
            lanes = ", ".join(_literal(number, value.dtype) for number in numbers)
            self.names[value] = f"({self._type(value.dtype, value.lanes)}){{{lanes}}}"
        return self.names[value]

    def _convert(self, text: str, dtype: DType, lanes: int) -> str:
        return f"__builtin_convertvector({text}, {self._type(dtype, lanes)})"

    def _helper(self, kind: str, value: Value, *args: str, extra: DType = INT32) -> str:
        for dtype in (value.dtype, INT32, extra):
            self._type(dtype, value.lanes)
        name, source = helper_source(kind, value.dtype, value.lanes, extra, self.target)
        self.helpers[name] = source
        return f"{name}({', '.join(args)})"

    def _block(self, block: Block) -> None:
        for value in block.body:
            if value.code is Code.LOOP:
                self._loop(value)
            elif value.code is Code.IF:
                self._branch(value)
            elif value.code is Code.RESULT:
                self.names[value] = self.results[value.args[0]][value.attr]
            elif value.code in (Code.STORE, Code.SCATTER):
                self._line(f"{self._access(value)};")
            else:
                self.names[value] = self._variable(value, self._expression(value))

    def _expression(self, value: Value) -> str:
        own, args = self._type(value.dtype, value.lanes), [self._name(arg) for arg in value.args]
        if value.code in _OPERATORS:
            text = f"{args[0]} {_OPERATORS[value.code]} {args[1]}"
            is_mask = value.code in COMPARISONS and value.lanes > 1
            return self._convert(text, BOOL, value.lanes) if is_mask else text
        match value.code:
            case Code.BEGIN | Code.END:
                return value.code.name.lower()
            case Code.ARGUMENT:
                return f"*({own} *)(args + {value.attr})"
            case Code.SELECT:
                return self._select(value, *args)
            case Code.FMA | Code.SQRT:
                return self._helper(value.code.name.lower(), value, *args)
            case Code.CONVERT:
                return (
                    f"({own}){args[0]}"
                    if value.lanes == 1
                    else self._convert(args[0], value.dtype, value.lanes)
                )
            case Code.BITCAST:
                if value.lanes > 1:
                    return f"({own}){args[0]}"
                both = f"union {{ {element_type(value.args[0].dtype)} from; {own} to; }}"
                return f"(({both}){{{args[0]}}}).to"
            case Code.SPLAT | Code.PACK:
                sign = "-" if value.dtype is BOOL else ""
                return f"{{{', '.join(sign + arg for arg in args * (value.lanes // len(args)))}}}"
            case Code.EXTRACT:
                return f"({args[0]})[{value.attr}]"
            case Code.SHUFFLE:
                self.types[SHUFFLE] = None
                lanes = ", ".join(map(str, value.attr))
                word = self._type(
                    SIGNED[4 if value.dtype is BOOL else value.dtype.itemsize], value.args[0].lanes
                )
                return f"SHUFFLE({own}, {word}, {args[0]}, {args[1]}, {lanes})"
            case Code.ANY:
                return self._helper("any", value.args[0], *args)
        return self._access(value)

    def _select(self, value: Value, test: str, yes: str, no: str) -> str:
        if value.lanes == 1:
            return f"{test} ? {yes} : {no}"
        integer = INT32 if value.dtype is BOOL else SIGNED[value.dtype.itemsize]
        mask = test if integer is INT32 else self._convert(test, integer, value.lanes)
        word, own = self._type(integer, value.lanes), self._type(value.dtype, value.lanes)
        return f"({own})((({word}){yes} & {mask}) | (({word}){no} & ~{mask}))"

    def _access(self, value: Value) -> str:
        index, *rest = (self._name(arg) for arg in value.args)
        address, is_read = f"{value.attr.name} + {index}", value.code is Code.LOAD
        if value.code in (Code.GATHER, Code.SCATTER):
            return self._helper(
                value.code.name.lower(), value, address, *rest, extra=value.args[1].dtype
            )
        if len(rest) == (1 if is_read else 2):
            return self._helper(value.code.name.lower(), value, address, *rest)
        place = f"*({self._type(value.dtype, value.lanes)} *)({address})"
        return place if is_read else f"{place} = {rest[0]}"

    def _nested(self, block: Block, variables: list[str]) -> None:
        self.indent += "  "
        self._block(block)
        # A result may be another of the carried values, so those are read before any is written.
        results = [
            self._variable(result, self._name(result))
            if result in block.params
            else self._name(result)
            for result in block.results
        ]
        for variable, result in zip(variables, results, strict=True):
            self._line(f"{variable} = {result};")
        self.indent = self.indent[:-2]

    def _loop(self, loop: Value) -> None:
        (start, stop, *firsts), (block,) = loop.args, loop.attr
        self.results[loop] = [self._variable(first, self._name(first)) for first in firsts]
        counter = f"i{len(self.lines)}"
        self.names.update(zip(block.params, [counter, *self.results[loop]], strict=True))
        self._line(
            f"for (long long {counter} = {self._name(start)}; "
            f"{counter} < {self._name(stop)}; {counter}++) {{"
        )
        self._nested(block, self.results[loop])
        self._line("}")

    def _branch(self, branch: Value) -> None:
        then, otherwise = branch.attr
        self.results[branch] = [self._variable(result, None) for result in then.results]
        self._line(f"if ({self._name(branch.args[0])}) {{")
        self._nested(then, self.results[branch])
        if otherwise.body or otherwise.results:
            self._line("} else {")
            self._nested(otherwise, self.results[branch])
        self._line("}")
