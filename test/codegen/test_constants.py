"""Folding constants keeps the width of a vector and the sign of a zero."""

import numpy as np

from tinygrad import Tensor
from tinygrad.codegen.builder import Builder
from tinygrad.dtype import BOOL, INT32


def test_a_select_on_a_constant_vector_is_a_vector():
    b = Builder(has_fma=True)
    assert b.select(b.const(True, BOOL, 8), b.const(1, INT32), 0).lanes == 8


def test_a_constant_truth_value_fills_the_whole_output(cpu_target):
    for rows in (3, 64):
        assert Tensor(np.zeros((rows, 0), np.uint8)).all(1).tolist() == [True] * rows


def test_adding_padding_makes_a_negative_zero_positive(device):
    zeros = Tensor([-0.0, -0.0])
    assert not np.signbit((zeros.pad((0, 2)) + zeros.pad((2, 0))).numpy()).any()
