"""Print kernel IR as C, with the vector extensions that GCC and Clang share.

A vector of bools is a vector of int32 that holds -1 or 0. What the extensions lack (FMA, square
roots, masked access) is a small inline function: a builtin where the target has one, else a loop.
"""

from __future__ import annotations

import math

from tinygrad.codegen.ir import COMPARISONS, Code, Function, Memory, Node, Space
from tinygrad.codegen.natives import NATIVES
from tinygrad.codegen.render.c_family import OPERATORS, Printer, element_type
from tinygrad.codegen.render.c_helpers import SHUFFLE, helper_source, type_name, typedef
from tinygrad.dtype import BOOL, INT32, SIGNED, UNSIGNED, DType
from tinygrad.target import CpuTarget


def render_c(function: Function, target: CpuTarget) -> str:
    return _CPrinter(target).function(function)


class _CPrinter(Printer):
    def __init__(self, target: CpuTarget) -> None:
        super().__init__()
        self.target = target
        self.types: dict[str, None] = {}
        self.helpers: dict[str, str] = {}

    def function(self, function: Function) -> str:
        for memory in function.memories:
            self._declare(memory)
        self.block(function.block)
        header = (
            f"void {function.name}(void **args, long long begin, long long end, char *scratch) {{"
        )
        return "\n".join([*self.types, *self.helpers.values(), header, *self.lines, "}", ""])

    def _declare(self, memory: Memory) -> None:
        element = self._aliasing(memory.dtype)
        place = {
            Space.TABLE: f"{memory.name}_words",
            Space.ARGUMENT: f"args[{memory.place}]",
        }.get(memory.space, f"(scratch + {memory.place})")
        if memory.space is Space.TABLE:
            words = ", ".join(self.literal(word, memory.dtype) for word in memory.contents)
            self.line(f"static const {element} {place}[] = {{{words}}};")
        self.line(f"{element} *{memory.name} = ({element} *){place};")

    def _aliasing(self, dtype: DType) -> str:
        """A type through which any memory may be read, as scratch memory is."""
        self.types[typedef(own := INT32 if dtype is BOOL else dtype, 1)] = None
        return f"{own}x1"

    def type(self, dtype: DType, lanes: int = 1) -> str:
        if lanes > 1:
            self.types[typedef(INT32 if dtype is BOOL else dtype, lanes)] = None
        return type_name(dtype, lanes)

    def not_finite(self, number: float, dtype: DType) -> str:
        suffix = "f" if dtype.itemsize == 4 else ""
        return f'__builtin_nan{suffix}("")' if math.isnan(number) else f"__builtin_inf{suffix}()"

    def name(self, value: Node) -> str:
        if value not in self.names and value.lanes > 1:  # a constant
            numbers = [-int(n) for n in value.attr] if value.dtype is BOOL else value.attr
            lanes = ", ".join(self.literal(number, value.dtype) for number in numbers)
            self.names[value] = f"({self.type(value.dtype, value.lanes)}){{{lanes}}}"
        return super().name(value)

    def _convert(self, text: str, dtype: DType, lanes: int) -> str:
        return f"__builtin_convertvector({text}, {self.type(dtype, lanes)})"

    def _helper(self, kind: str, value: Node, *args: str, offset: DType = INT32) -> str:
        for dtype in (value.dtype, INT32, offset):
            self.type(dtype, value.lanes)
        name, source = helper_source(kind, value.dtype, value.lanes, offset, self.target)
        self.helpers[name] = source
        return f"{name}({', '.join(args)})"

    def expression(self, value: Node, args: list[str]) -> str:
        own = self.type(value.dtype, value.lanes)
        match value.code:
            case Code.BEGIN | Code.END:
                return value.code.name.lower()
            case Code.ARGUMENT:
                return f"*({self._aliasing(value.dtype)} *)(args + {value.attr})"
            case Code.ADD | Code.SUB | Code.MUL | Code.SHL if (
                value.lanes == 1 and value.dtype.is_int
            ):
                word = element_type(UNSIGNED[max(4, value.dtype.itemsize)])  # which wraps
                return f"({own})(({word}){args[0]} {OPERATORS[value.code]} ({word}){args[1]})"
            case Code.FMA | Code.SQRT:
                return self._helper(value.code.name.lower(), value, *args)
            case Code.EXTRACT if value.dtype is BOOL:  # a scalar holds 1, and not -1
                return f"-({args[0]})[{value.attr}]"
            case Code.EXTRACT:
                return f"({args[0]})[{value.attr}]"
            case Code.NATIVE:
                return self._native(value, own, args)
            case Code.PREFETCH:
                return f"__builtin_prefetch({value.attr.name} + {args[0]}, 0, {args[1]})"
            case Code.ANY:
                return self._helper("any", value.args[0], *args)
            case Code.BITCAST if value.lanes == 1:
                both = f"union {{ {element_type(value.args[0].dtype)} from; {own} to; }}"
                return f"(({both}){{{args[0]}}}).to"
        return (
            self._vector_expression(value, own, args)
            if value.lanes > 1
            else super().expression(value, args)
        )

    def _native(self, value: Node, own: str, args: list[str]) -> str:
        """As assembly, since the two compilers spell their builtins differently."""
        accumulates = len(args) == 3
        start, output = (f" = {args[0]}", "+v") if accumulates else ("", "=v")
        sources = args[accumulates:]
        operands = ", ".join(f"%{i}" for i in range(len(sources), -1, -1))
        inputs = ", ".join(f'"v"({source})' for source in sources)
        code = f'"{NATIVES[value.attr].mnemonic} {operands}" : "{output}"(r) : {inputs}'
        return f"({{ {own} r{start}; __asm__({code}); r; }})"

    def _vector_expression(self, value: Node, own: str, args: list[str]) -> str:
        integer = INT32 if value.dtype is BOOL else SIGNED[value.dtype.itemsize]
        match value.code:
            case Code.SELECT:
                test, yes, no = args
                mask = test if integer is INT32 else self._convert(test, integer, value.lanes)
                word = self.type(integer, value.lanes)
                return f"({own})((({word}){yes} & {mask}) | (({word}){no} & ~{mask}))"
            case Code.CONVERT:
                return self._convert(args[0], value.dtype, value.lanes)
            case Code.BITCAST:
                return f"({own}){args[0]}"
            case Code.SPLAT | Code.PACK:
                sign = "-" if value.dtype is BOOL else ""
                return f"{{{', '.join(sign + arg for arg in args * (value.lanes // len(args)))}}}"
            case Code.SHUFFLE:
                self.types[SHUFFLE] = None
                word, lanes = (
                    self.type(integer, value.args[0].lanes),
                    ", ".join(map(str, value.attr)),
                )
                return f"SHUFFLE({own}, {word}, {args[0]}, {args[1]}, {lanes})"
            case Code.LOAD | Code.STORE | Code.GATHER | Code.SCATTER:
                return self._access(value, own, *args)
        text = super().expression(value, args)
        return self._convert(text, BOOL, value.lanes) if value.code in COMPARISONS else text

    def _access(self, value: Node, own: str, index: str, *rest: str) -> str:
        address, kind = f"{value.attr.name} + {index}", value.code.name.lower()
        if value.code in (Code.GATHER, Code.SCATTER):
            return self._helper(kind, value, address, *rest, offset=value.args[1].dtype)
        if len(rest) == (1 if value.code is Code.LOAD else 2):
            return self._helper(kind, value, address, *rest)
        text = " = ".join([f"*({own} *)({address})", *rest])
        is_whole = value.dtype.is_float and 4 * value.lanes == self.target.vector_bytes > 16
        is_pinned = is_whole and value.code is Code.LOAD and value.dtype.itemsize == 4
        return self._helper("pin", value, text) if is_pinned else text
