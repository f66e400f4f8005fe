"""Sizes and conditions in C. Variables are numbered, so that no name gets into the code."""

from __future__ import annotations

import ast
import operator
from collections.abc import Sequence
from typing import Any

from tinygrad.dtype import BOOL, DType
from tinygrad.errors import JitError
from tinygrad.uop.symbol import Atom, Binding, Condition, Symbol

_TESTS: dict[Any, str] = {operator.lt: "<", operator.le: "<=", operator.gt: ">", operator.ge: ">="}
_TESTS |= {operator.eq: "=="}
_SIGNS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.USub: "-", ast.Not: "!", ast.Eq: "=="}
_SIGNS |= {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}


def literal(number: int) -> str:
    """As a signed word."""
    signed = (number + 2**63) % 2**64 - 2**63
    return "INT64_MIN" if signed == -(2**63) else str(signed)


def of_symbol(x: Symbol | int, variables: Sequence[Binding]) -> str:
    """A variable that is no argument keeps its value."""

    def atom(own: Atom) -> str:
        if isinstance(own, Binding):
            return f"v[{variables.index(own)}]" if own in variables else literal(own.value)
        top, bottom = of_symbol(own.top, variables), of_symbol(own.bottom, variables)
        return f"tg_{'mod' if own.is_remainder else 'div'}({top}, tg_max(1, {bottom}))"

    if not isinstance(x, Symbol):
        return literal(x)
    products = ([literal(c)] * (c != 1 or not a) + list(map(atom, a)) for a, c in x.terms.items())
    return f"({' + '.join(map(' * '.join, products))})"


def of_condition(condition: Condition, variables: Sequence[Binding]) -> str:
    test = f"({of_symbol(condition.difference, variables)} {_TESTS[condition.test]} 0)"
    return test if condition.outcome else f"!{test}"


def bits_of(x: Symbol, dtype: DType, variables: Sequence[Binding]) -> str:
    """As a kernel takes a number of this type."""
    text = of_symbol(x, variables)
    if dtype.is_half:
        raise JitError(f"export_c: a Variable cannot be a number of type {dtype}. Use float32")
    if dtype.is_float:
        return f"tg_{dtype}_bits({text})"
    return f"{text} != 0" if dtype is BOOL else text


def of_extent(text: str | int) -> str:
    """From what a call list holds, in which `s0` is the program's first parameter."""
    return _printed(ast.parse(text, mode="eval").body) if isinstance(text, str) else literal(text)


def _printed(node: ast.expr) -> str:
    match node:
        case ast.Constant(int(number)):
            return literal(number)
        case ast.Name(name):
            return f"p[{int(name[1:])}]"
        case ast.UnaryOp(sign, x):
            return f"({_SIGNS[type(sign)]}{_printed(x)})"
        case ast.BinOp(a, ast.FloorDiv() | ast.Mod() as sign, b):
            return (
                f"tg_{'mod' if isinstance(sign, ast.Mod) else 'div'}({_printed(a)}, {_printed(b)})"
            )
        case ast.BinOp(a, sign, b) | ast.Compare(a, [sign], [b]):
            return f"({_printed(a)} {_SIGNS[type(sign)]} {_printed(b)})"
        case ast.Call(ast.Name("max" | "min" as name), [a, b]):
            return f"tg_{name}({_printed(a)}, {_printed(b)})"
    raise AssertionError(ast.dump(node))
