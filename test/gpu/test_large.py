"""Sizes at which drivers go wrong, some of them silently.

lavapipe ends a thread's loops after 65,535 turns, and binds at most 32 buffers of 128 MiB.
"""

import numpy as np
import pytest

from tinygrad import Context, GlobalCounters, Tensor

LONG = 3_000_000


def whole(*shape, seed=0):
    """Mostly positive, so that a lost term shows, and small, so that float32 sums are exact."""
    return np.random.default_rng(seed).integers(0, 3, shape).astype(np.float32)


def test_a_sum_of_three_million(gpu_device):
    assert Tensor(a := whole(LONG)).sum().item() == a.sum(dtype=np.float64)


def test_a_dot_product_of_three_million(gpu_device):
    a, b = whole(LONG), whole(LONG, seed=1)
    assert Tensor(a).dot(Tensor(b)).item() == (a * b).sum(dtype=np.float64)


def test_a_running_sum_of_three_million(gpu_device):
    a = whole(LONG)
    np.testing.assert_array_equal(Tensor(a).cumsum().numpy(), a.cumsum(dtype=np.float64))


@pytest.mark.parametrize(("rows", "terms", "columns"), [(5, 70_001, 7), (4, 1_100_000, 4)])
def test_a_contraction_of_more_terms_than_a_thread_may_loop(gpu_device, rows, terms, columns):
    a, b = whole(rows, terms), whole(terms, columns, seed=1)
    np.testing.assert_array_equal((Tensor(a) @ Tensor(b)).numpy(), a.astype(np.float64) @ b)


def test_a_chain_of_reductions_that_one_thread_could_not_loop_through(vulkan):
    a = np.random.default_rng(0).integers(0, 9, (2, 32768), np.int32)

    def chain(x):
        top = x[:, :1]
        for _ in range(70):  # 1,024 turns each, if they were all fused
            top = (x ^ top).max(1, keepdim=True) + 1
        return top.tolist()

    with Context(NOOPT=1):
        assert chain(Tensor(a, vulkan)) == chain(Tensor(a, "NUMPY"))


def test_a_product_large_enough_for_the_widest_register_tiles(gpu_device):
    a, b = whole(730, 19), whole(19, 741, seed=1)
    np.testing.assert_array_equal((Tensor(a) @ Tensor(b)).numpy(), a @ b)


def test_a_scatter_of_more_indices_than_a_thread_may_loop(gpu_device):
    keys = np.random.default_rng(0).integers(0, 3, 70_001).astype(np.int32)
    table = Tensor(whole(4))
    (counts,) = table[Tensor(keys)].sum().gradient(table)
    np.testing.assert_array_equal(counts.numpy(), np.bincount(keys, minlength=4))


def test_a_long_sort_is_stable(gpu_device):
    a = whole(70_001)
    np.testing.assert_array_equal(Tensor(a).argsort().numpy(), a.argsort(kind="stable"))


def test_an_expression_of_a_hundred_inputs(gpu_device):
    arrays = whole(100, 37)
    parts = [Tensor(array) for array in arrays]
    before = GlobalCounters.kernel_count
    np.testing.assert_array_equal(sum(parts[1:], parts[0]).numpy(), arrays.sum(0))
    assert GlobalCounters.kernel_count - before <= 5


@pytest.mark.slow
def test_a_tensor_of_300_mib(gpu_device):
    a = np.arange(300 << 18, dtype=np.int32)
    result = (Tensor(a) + 1).realize()
    assert result.max().item() == a.size
    a += 1
    assert np.array_equal(result.numpy(), a)
