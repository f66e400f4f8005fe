"""The kernel IR's verifier and printer."""

import pytest

from tinygrad.codegen.builder import Builder
from tinygrad.codegen.ir import Code, Memory, Space
from tinygrad.codegen.printer import format_function
from tinygrad.codegen.verify import verify_function
from tinygrad.dtype import FLOAT16, FLOAT32, FLOAT64
from tinygrad.errors import CompilerError


def running_sum():
    b = Builder(has_fma=True)
    source = b.declare(Memory(Space.ARGUMENT, 0, FLOAT32, is_written=False))
    out = b.declare(Memory(Space.ARGUMENT, 1, FLOAT32, is_written=True))
    start = [b.const(0.0, FLOAT32, 4)]
    (total,) = b.loop(0, 8, lambda i, carried: [carried[0] + b.load(source, i, 4)], start)
    b.store(out, b.index(0), total)
    return b, total


def find(block, code):
    return next(value for value in block.body if value.code is code)


def test_a_sound_function_prints_its_nesting():
    function = running_sum()[0].finish("total")
    verify_function(function)
    lines = format_function(function).splitlines()
    assert lines == [
        "total(argument0: float32, argument1: float32):",
        "  %0 = loop(0, 8, 0.0)",
        "    block(%1, %2):",
        "      %3: float32x4 = load(argument0, %1)",
        "      %4: float32x4 = add(%2, %3)",
        "      yield %4",
        "  %5: float32x4 = result(0, %0)",
        "  %6: float32x4 = store(argument1, 0, %5)",
    ]


def test_a_value_may_not_leave_its_loop():
    function = running_sum()[0].finish("total")
    store, (body,) = find(function.block, Code.STORE), find(function.block, Code.LOOP).attr
    store.args = (store.args[0], body.results[0])
    with pytest.raises(CompilerError, match="outside of the block"):
        verify_function(function)


def test_an_input_may_not_be_written():
    function = running_sum()[0].finish("total")
    find(function.block, Code.STORE).attr = function.memories[0]
    with pytest.raises(CompilerError, match="STORE"):
        verify_function(function)


@pytest.mark.parametrize(
    ("code", "dtype", "lanes", "count"),
    [
        (Code.ADD, FLOAT64, 4, 2),
        (Code.MUL, FLOAT32, 8, 2),
        (Code.LT, FLOAT32, 4, 2),
        (Code.SELECT, FLOAT32, 4, 3),
        (Code.BITCAST, FLOAT64, 4, 1),
        (Code.CONVERT, FLOAT16, 4, 1),
    ],
)
def test_operand_types_must_fit(code, dtype, lanes, count):
    b, total = running_sum()
    b.pure(code, dtype, lanes, *[total] * count)
    with pytest.raises(CompilerError, match=f"total: {code.name} of"):
        verify_function(b.finish("total"))
