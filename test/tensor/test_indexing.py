"""Reading and writing with `[]`, against NumPy."""

import numpy as np
import pytest
from numpy import s_

from tinygrad import Tensor

ARRAY = np.arange(60, dtype=np.float32).reshape(3, 4, 5)
KEYS = [
    *(s_[-1], s_[1, 2, 3], s_[..., ::-2], s_[None, 1:, None, -9:9:3], s_[2:1], s_[()]),
    *(s_[[2, -3]], s_[:, [[0], [3]], [1, 4]], s_[[0, 2], :, [1, 3]], s_[::-1, [1, 0], 2], s_[[]]),
    *(s_[[1, 0], None, [2, 3]], s_[:, np.array([True, False, True, True])], ARRAY % 7 == 0),
]


@pytest.mark.parametrize("key", KEYS, ids=range(len(KEYS)))
def test_reads_match_numpy(key):
    np.testing.assert_array_equal(Tensor(ARRAY)[key].numpy(), ARRAY[key], strict=True)


@pytest.mark.parametrize("key", KEYS, ids=range(len(KEYS)))
def test_writes_match_numpy(key):
    x, expected = Tensor(ARRAY), ARRAY.copy()
    x[key] = expected[key] = -1 - ARRAY[key]
    np.testing.assert_array_equal(x.numpy(), expected)


def test_tensor_indices_wrap_once_and_read_zero_beyond(device):
    assert Tensor([1.0, 2.0, 3.0])[Tensor([-1, -3, -4, 3, 2**31 - 1])].tolist() == [3, 1, 0, 0, 0]


def test_an_index_out_of_range_on_one_axis_does_not_spill_into_the_next(device):
    assert Tensor([[1, 2], [3, 4]])[Tensor([0, 1]), Tensor([2, -3])].tolist() == [0, 0]


def test_the_last_duplicate_wins_and_writes_out_of_range_vanish(device):
    x = Tensor.zeros(3)
    x[Tensor([0, 0, 3, -4, -1])] = Tensor([1.0, 2.0, 3.0, 4.0, 5.0])
    assert x.tolist() == [2, 0, 5]


def test_only_the_winning_duplicate_gets_a_gradient(device):
    x, values = Tensor.zeros(2), Tensor([1.0, 2.0])
    x[Tensor([0, 0])] = values
    assert x.sum().gradient(values)[0].tolist() == [0, 1]


def test_narrow_index_types_reach_long_axes(device):
    assert Tensor.arange(300)[Tensor([-1, 127], dtype="int8")].tolist() == [299, 127]


@pytest.mark.parametrize("key", [3, -4, s_[0, 4], s_[0, 0, 0, 0], 1.5, [0.5], [0, 3]], ids=str)
def test_a_bad_python_index_raises(key):
    with pytest.raises(IndexError, match="index"):
        Tensor(ARRAY)[key]


def test_one_hot_counts_the_classes():
    assert Tensor([2, 0]).one_hot().tolist() == [[0, 0, 1], [1, 0, 0]]
