"""A Python number that a dtype cannot hold is refused, unless that changes no result."""

import math
import operator

import numpy as np
import pytest

from tinygrad import Tensor

REFUSED = {
    "Tensor": lambda x: Tensor([[1, 300]], dtype="uint8"),
    "Tensor of a number": lambda x: Tensor(2**31, dtype="int32"),
    "Tensor of nan": lambda x: Tensor([1, math.nan], dtype="int64"),
    "Tensor of floats": lambda x: Tensor([0.5, 1e19], dtype="int64"),
    "fill_": lambda x: x.fill_(300),
    "assign": lambda x: x.assign(math.inf),
    "Tensor to assign": lambda x: x.assign([1, 300]),
    "setitem": lambda x: operator.setitem(x, 0, 300),
    "setitem by a mask": lambda x: operator.setitem(x, x > 0, 300),
    "Tensor to set items to": lambda x: operator.setitem(x, [0, 1], [1, 300]),
    "add_": lambda x: x.add_(300),
    "mul": lambda x: x * 256,
    "mul of int32": lambda x: x.int() * 10**10,
    "sub": lambda x: 300 - x,
    "floordiv": lambda x: 1000 // x,
    "bitwise_or": lambda x: x | 256,
    "maximum": lambda x: x.maximum(300),
    "clamp": lambda x: x.clamp(300, 400),
    "clamp from above": lambda x: x.clamp(max=-1),
    "arange": lambda x: Tensor.arange(257, dtype="uint8"),
    "arange from below": lambda x: Tensor.arange(-1, 2, dtype="uint8"),
    "arange of floats": lambda x: Tensor.arange(0, 200, 0.5, dtype="int8"),
    "arange of halves": lambda x: Tensor.arange(70_000, dtype="float16"),
    "linspace": lambda x: Tensor.linspace(0, 300, 4, dtype="uint8"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_number_beyond_the_dtype_is_refused_and_nothing_is_written(name):
    x = Tensor([1, 200], dtype="uint8")
    with pytest.raises(OverflowError, match=rf"^{name.split()[0]}: \w+ cannot hold "):
        REFUSED[name](x)
    assert x.tolist() == [1, 200]


ACCEPTED = {
    "divisor": (lambda x: x % 256 + x // 1000, [1, 200]),
    "slack bounds": (lambda x: x.clamp(-5, 300).minimum(999).maximum(-999), [1, 200]),
    "negative term": (lambda x: x + -1, [0, 199]),
    "mask": (lambda x: x & ~1 & 0xFFFF, [0, 200]),
    "sign bit": (lambda x: x.int() ^ 0x80000000, [1 - 2**31, 200 - 2**31]),
    "fraction": (lambda x: x.fill_(255.5), [255, 255]),
    "array, which is cast": (lambda x: Tensor(np.array([257]), dtype="uint8"), [1]),
    "large int among floats": (lambda x: Tensor([0.5, 2**63 - 1], dtype="int64"), [0, 2**63 - 1]),
    "float64 list": (lambda x: x.double().assign([0.1, 1e300]), [0.1, 1e300]),
    "whole range": (lambda x: Tensor.arange(254, 256, dtype="uint8"), [254, 255]),
    "empty range": (lambda x: Tensor.arange(300, 0, dtype="uint8"), []),
    "float steps": (lambda x: Tensor.arange(2**24, 2**24 + 2.0, dtype="int32"), [2**24, 2**24 + 1]),
}


@pytest.mark.parametrize("name", ACCEPTED)
def test_a_number_that_changes_no_result_is_taken(name):
    compute, expected = ACCEPTED[name]
    assert compute(Tensor([1, 200], dtype="uint8")).tolist() == expected
