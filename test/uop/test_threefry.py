"""Threefry gives the same words for every kind of integer, and on every device."""

import numpy as np

from tinygrad import Context, Tensor
from tinygrad.uop.threefry import threefry


def wrap(word):
    return word & 0xFFFFFFFF


def test_zeros_give_the_known_answer():
    assert threefry(0, 0, 0, 0, wrap) == (0x6B200159, 0x99BA4EFE)


def test_arrays_agree_with_python_integers():
    words = np.random.default_rng(0).integers(0, 1 << 32, (4, 20), np.uint32)
    wanted = [threefry(*column, wrap) for column in words.T.tolist()]
    np.testing.assert_array_equal(np.transpose(threefry(*words)), wanted)


def test_kernels_draw_the_same_numbers_as_the_interpreter(cpu_target):
    def draw():
        Tensor.manual_seed(7)
        return Tensor.rand(101).numpy()

    with Context(DEV="NUMPY"):
        wanted = draw()
    np.testing.assert_array_equal(draw(), wanted)
