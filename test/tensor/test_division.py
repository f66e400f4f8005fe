"""Float remainders and floored quotients are exact, whatever the sizes of the operands."""

import numpy as np
import pytest

from tinygrad import Tensor

COUNT = 5000


def operands(dtype):
    """Any bits at all, ordinary numbers, subnormal divisors, and near multiples."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    a, b = np.frombuffer(rng.bytes(2 * COUNT * info.bits // 8), dtype).reshape(2, -1)
    c, d = (rng.standard_normal((2, COUNT)) * [[100], [1]]).astype(dtype)
    tiny = rng.integers(1, 99, COUNT).astype(dtype) * info.smallest_subnormal
    multiples = rng.integers(-99, 99, COUNT).astype(dtype) * d
    return np.concatenate([a, c, a, multiples]), np.concatenate([b, d, tiny, d])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_remainders_are_exact(device, dtype):
    a, b = operands(dtype)
    truncated, floored = Tensor(a).fmod(Tensor(b)), Tensor(a) % Tensor(b)
    truncated.realize(floored)
    with np.errstate(all="ignore"):
        expected = np.fmod(a, b)
        np.testing.assert_array_equal(floored.numpy(), a % b)
    np.testing.assert_array_equal(truncated.numpy(), expected)
    assert (np.signbit(truncated.numpy()) == np.signbit(a))[expected == 0].all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_floored_quotients_are_numpys(device, dtype):
    a, b = operands(dtype)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal((Tensor(a) // Tensor(b)).numpy(), a // b)


def test_a_quotient_by_a_number_is_no_product_with_its_inverse(device):
    x = Tensor([49.0, 98.0])
    assert (x // 49.0).tolist() == x.idiv(49.0).tolist() == (x / 49.0).tolist() == [1, 2]
