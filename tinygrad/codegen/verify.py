"""Check kernel IR: each value is defined before its uses, and operand types fit."""

from __future__ import annotations

from tinygrad.codegen.ir import COMPARISONS, Block, Code, Function, Node
from tinygrad.dtype import BOOL, DType
from tinygrad.errors import CompilerError

_SAME_TYPE = frozenset(
    {Code.ADD, Code.SUB, Code.MUL, Code.DIV, Code.REM, Code.FMA, Code.SQRT}
    | {Code.AND, Code.OR, Code.XOR, Code.SHL, Code.SHR}
)


def verify_function(function: Function) -> None:
    _verify_block(function.name, function.block, set())


def _verify_block(name: str, block: Block, defined: set[Node]) -> None:
    def check_defined(values: list[Node] | tuple[Node, ...]) -> None:
        if any(v.code is not Code.CONST and v not in defined for v in values):
            raise CompilerError(f"{name}: a value is used outside of the block that defines it")

    defined.update(block.params)
    for value in block.body:
        check_defined(value.args)
        if value.code in (Code.LOOP, Code.IF):
            for inner in value.attr:
                _verify_block(name, inner, defined)
        if not _types_fit(value):
            raise CompilerError(f"{name}: {value.code.name} of {_types(value.args)}")
        defined.add(value)
    check_defined(block.results)
    defined.difference_update(block.params, block.body)


def _types(values: list[Node] | tuple[Node, ...]) -> list[tuple[DType, int]]:
    return [(value.dtype, value.lanes) for value in values]


def _types_fit(value: Node) -> bool:
    own, types = (value.dtype, value.lanes), _types(value.args)
    if value.dtype.is_half:
        return False
    if value.code in _SAME_TYPE:
        return all(t == own for t in types)
    if value.code in COMPARISONS:
        return types[0] == types[1] and value.dtype is BOOL
    match value.code:
        case Code.SELECT:
            return types == [(BOOL, value.lanes), own, own]
        case Code.BITCAST:
            return types[0][0].itemsize == value.dtype.itemsize
        case Code.STORE | Code.SCATTER:
            is_even = all(lanes == value.lanes for _, lanes in types[1:])
            return bool(is_even and value.attr.is_written and value.attr.dtype is value.dtype)
        case Code.LOOP:
            return types[2:] == _types(value.attr[0].results)
        case Code.IF:
            return types == [(BOOL, 1)] and _types(value.attr[0].results) == _types(
                value.attr[1].results
            )
    return True
