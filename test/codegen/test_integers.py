"""Integer operations that trap or are undefined in hardware have one defined result."""

import itertools

import numpy as np
import pytest

from tinygrad import Context, Tensor
from tinygrad.uop import build

INTEGERS = ["int8", "int32", "int64", "uint16", "uint64"]


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_division_and_shifts_are_defined_for_all_operands(any_target, dtype):
    info = np.iinfo(dtype)
    corners = {info.min, info.max, -7, -1, 0, 1, 3, info.bits - 1, info.bits, info.bits + 1}
    pairs = list(itertools.product(sorted(n for n in corners if n >= info.min), repeat=2))
    x, y = (Tensor(np.array(side, dtype)) for side in zip(*pairs, strict=True))
    results = [
        (x // y, lambda a, b: a // b if b else 0),
        (x % y, lambda a, b: a % b if b else 0),
        (x.idiv(y), lambda a, b: truncated(a, b) if b else 0),
        (x << y, lambda a, b: a << b if 0 <= b < info.bits else 0),
        (x >> y, lambda a, b: a >> (b if 0 <= b < info.bits else info.bits)),
        (x * y, lambda a, b: a * b),
    ]
    Tensor.realize(*(result for result, _ in results))
    for result, meaning in results:
        wrapped = [(meaning(a, b) - info.min) % (1 << info.bits) + info.min for a, b in pairs]
        assert result.tolist() == wrapped


def test_floats_out_of_range_convert_as_in_the_interpreter(any_target):
    sizes = np.array([0.9, 200.5, 7e4, 2**31, 2**32, 2**63, 1.5e19, 2**64, np.inf, np.nan], "f4")

    def convert():
        x = Tensor(np.concatenate([sizes, -sizes]))
        results = [x.cast(dtype) for dtype in INTEGERS]
        Tensor.realize(*results)
        return [result.tolist() for result in results]

    with Context(DEV="NUMPY"):
        wanted = convert()
    assert convert() == wanted


def test_a_kernel_reads_zero_for_an_index_out_of_range(any_target):
    index = Tensor(np.array([0, -1, 3, -4, 2**32, 2**32 + 1, 2**63 - 1, -(2**63)], np.int64))
    picks = build.gather(Tensor([1.0, 2.0, 3.0]).uop, index.uop, 0)
    assert Tensor.from_uop(picks).tolist() == [1, 3, 0, 0, 0, 0, 0, 0]
