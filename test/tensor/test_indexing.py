"""Reading and writing with `[]`, against NumPy and PyTorch, and what they leave undefined."""

import itertools
import random

import numpy as np
import pytest
import torch
from numpy import s_

from tinygrad import Context, Tensor, TinyJit
from tinygrad.errors import JitError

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


def test_tensor_indices_wrap_once(device):
    assert Tensor([1.0, 2.0, 3.0])[Tensor([-1, -3, 2])].tolist() == [3, 1, 3]


def test_an_index_out_of_range_on_one_axis_does_not_spill_into_the_next(device):
    with pytest.raises(IndexError, match="index 2"):
        Tensor([[1, 2], [3, 4]])[Tensor([0, 1]), Tensor([2, 0])].tolist()


def test_the_last_duplicate_wins(device):
    x = Tensor.zeros(3)
    x[Tensor([0, 0, 2, -1, -1])] = Tensor([1.0, 2.0, 3.0, 4.0, 5.0])
    assert x.tolist() == [2, 0, 5]


def test_only_the_winning_duplicate_gets_a_gradient(device):
    x, values = Tensor.zeros(2), Tensor([1.0, 2.0])
    x[Tensor([0, 0])] = values
    assert x.sum().gradient(values)[0].tolist() == [0, 1]


def test_narrow_index_types_reach_long_axes(device):
    assert Tensor.arange(300)[Tensor([-1, 127], dtype="int8")].tolist() == [299, 127]


BAD_KEYS = [
    *(3, -4, s_[0, 4], s_[0, 0, 0, 0], s_[..., 0, ...], 1.5, "a", [0.5], [0, 3], [[0], [0, 1]]),
    *([0.5, None], [True, False], s_[[0, 1], [0, 1, 2]], np.array([2**64 - 1], np.uint64)),
]


@pytest.mark.parametrize("key", BAD_KEYS, ids=str)
def test_a_bad_python_index_raises(key):
    with pytest.raises(IndexError, match=r"^index: "):
        Tensor(ARRAY)[key]


def test_one_hot_counts_the_classes():
    assert Tensor([2, 0]).one_hot().tolist() == [[0, 0, 1], [1, 0, 0]]


def test_a_huge_unsigned_index_is_out_of_range():
    with pytest.raises(IndexError):
        Tensor([1, 2])[Tensor([2**64 - 1, 1], dtype="uint64")].tolist()


def test_every_slice_matches_python():
    bounds = [None, *range(-6, 7)]
    with Context(DEV="NUMPY"):
        for size in (0, 1, 4):
            x, expected = Tensor.arange(size).realize(), list(range(size))
            for key in itertools.product(bounds, bounds, [None, 2, 5, -1, -3]):
                assert x[slice(*key)].tolist() == expected[slice(*key)], (size, key)


def random_key(rng, shape):
    """Index arrays have 1 or 2 elements and masks 2 that are true, so that all broadcast."""
    key, axis = [], 0
    while axis < len(shape) and rng.random() < 0.85:
        size, kind = shape[axis], rng.randrange(9)
        some = rng.sample(range(-size, 0), 2)
        covered = shape[axis : axis + rng.choice([1, 2])]
        mask = np.zeros(covered, bool)
        mask.flat[rng.sample(range(mask.size), 2)] = True
        part = slice(rng.randrange(size), None, rng.choice([1, 2]))
        arrays = [np.array(some), np.array(some)[:, None], np.array(some[0]), mask]
        key.append([None, True, some[0], some, part, *arrays][kind])
        axis += 0 if kind < 2 else mask.ndim if kind == 8 else 1
    return [*key, ...]


def test_random_keys_read_and_write_as_in_pytorch():
    rng = random.Random(0)
    array = np.arange(72, dtype=np.float32).reshape(3, 2, 4, 3)
    for _ in range(200):
        key = random_key(rng, array.shape)
        with Context(DEV="NUMPY"):
            ours = tuple(Tensor(k) if isinstance(k, np.ndarray) else k for k in key)
            theirs = tuple(torch.tensor(k) if isinstance(k, np.ndarray) else k for k in key)
            x, expected = Tensor(array), torch.tensor(array)
            np.testing.assert_array_equal(x[ours], expected[theirs], str(key), strict=True)
            x[ours], expected[theirs] = -1 - x[ours], -1 - expected[theirs]
            np.testing.assert_array_equal(x, expected, str(key))


def test_masks_that_need_no_count_work_under_the_jit(device):
    @TinyJit
    def step(x, value):
        found = x.masked_select(x > 2, size=3, fill_value=-1), (x > 2).nonzero(size=2, fill_value=9)
        x[x > 2] = value
        x[x[:, 0] < 2] = 0
        return *found, x[:, [False, True]]

    for shift in (0, 1, 2, 1):
        array = np.array([[0, 1], [2, 3]], np.int32) + shift
        x = Tensor(array)
        selected, places, column = step(x, Tensor(7 + shift))
        assert selected.tolist() == [*array[array > 2], -1, -1][:3]
        assert places.tolist() == [*np.argwhere(array > 2).tolist(), [9, 9]][:2]
        array[array > 2] = 7 + shift
        array[array[:, 0] < 2] = 0
        assert (x.tolist(), column.tolist()) == (array.tolist(), array[:, 1:].tolist())


def test_a_shape_that_depends_on_a_mask_raises_under_the_jit():
    with pytest.raises(JitError, match=r"^masked_select: "):
        TinyJit(lambda x: x.masked_select(x > 0))(Tensor([1]))


@pytest.mark.parametrize("reduce", ["sum", "prod", "mean", "amax", "amin"])
def test_a_reducing_scatter_wraps_once(reduce):
    x, values = Tensor([1.0, 2.0]), Tensor([3.0, 4.0, 5.0])
    result = x.scatter_reduce(0, Tensor([-1]), values, reduce, include_self=False)
    gradients = result.sum().gradient(x, values)
    assert [t.tolist() for t in (result, *gradients)] == [[1, 3], [1, 0], [1, 0, 0]]


def test_a_scattered_product_has_its_second_derivative_at_two_zeros():
    values = Tensor([0.0, 0.0, 5.0])
    result = Tensor([2.0]).scatter_reduce(0, Tensor([0, 0, 0]), values, "prod")
    assert result.sum().gradient(values)[0][0].gradient(values)[0].tolist() == [0, 10, 0]


def test_halves_are_scattered_in_float32():
    total = Tensor.zeros(1, dtype="float16").scatter_add(0, Tensor.zeros(3000, dtype="int32"), 1)
    assert total.tolist() == [3000]
