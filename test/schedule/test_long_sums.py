"""Rounding error does not grow with the length of a sum.

One float32 accumulator that adds 0.1 a million times is off by about 1%.
"""

import numpy as np
import pytest

from tinygrad import Tensor

TENTH = float(np.float32(0.1))
MILLION = 1_000_003


def tenths(*shape):
    return Tensor(np.full(shape, TENTH, np.float32))


@pytest.mark.parametrize(
    ("shape", "axis"), [((4 * MILLION,), 0), ((3, MILLION), 1), ((MILLION, 3), 0), ((50021, 64), 0)]
)
def test_a_long_sum_stays_accurate(compiled_device, shape, axis):
    np.testing.assert_allclose(tenths(*shape).sum(axis).numpy(), shape[axis] * TENTH, rtol=2e-5)


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (1, 4), (4, 4)])
def test_a_long_product_stays_accurate(compiled_device, rows, columns):
    result = tenths(rows, MILLION) @ tenths(MILLION, columns)
    np.testing.assert_allclose(result.numpy(), MILLION * TENTH**2, rtol=2e-5)


@pytest.mark.parametrize(("shape", "axis"), [((2, MILLION), 1), ((MILLION, 2), 0)])
def test_a_long_softmax_sums_to_one(compiled_device, shape, axis):
    scores = np.random.default_rng(0).integers(0, 2, shape).astype(np.float32)
    result = Tensor(scores).softmax(axis).numpy()
    np.testing.assert_allclose(result.sum(axis, np.float64), 1, rtol=2e-5)


def test_a_long_running_sum_stays_accurate(compiled_device):
    wanted = np.arange(1, MILLION + 1) * TENTH
    np.testing.assert_allclose(tenths(MILLION).cumsum().numpy(), wanted, rtol=2e-5)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_floats_are_summed_in_a_wider_type(compiled_device, dtype):
    assert Tensor(np.ones(8192, np.float32), dtype=dtype).sum().item() == 8192
