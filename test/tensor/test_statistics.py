"""Variances and norms: exact on constant data, and accurate beside a large mean or an outlier."""

from math import inf, nan

import numpy as np
import pytest

from tinygrad import Tensor, Variable, nn

CONSTANTS = [3.3, 1234.56, -0.1, 1e-20, 1e30, -3e38]


def rows_of_constants(length, dtype="float32"):
    return np.repeat(np.array(CONSTANTS, dtype)[:, None], length, 1)


def normalized(x):
    x = x.astype(np.longdouble)
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


@pytest.mark.parametrize(
    ("dtype", "length", "axis"),
    [("float32", 768, 1), ("float32", 501, 0), ("float32", 70_001, 1), ("float64", 768, 1)],
)
def test_constant_data_has_no_spread(device, dtype, length, axis):
    rows = rows_of_constants(length, dtype)
    x = Tensor(rows if axis else rows.T)
    (deviation, mean), normal = x.std_mean(axis), x.layernorm(axis)
    deviation.realize(mean, normal)
    assert not deviation.numpy().any() and not normal.numpy().any()
    np.testing.assert_array_equal(mean.numpy(), rows[:, 0])


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.GroupNorm(2, 6),
        lambda: nn.InstanceNorm(6),
        lambda: nn.BatchNorm(6),
        lambda: nn.LayerNorm2d(6),
    ],
    ids=["group", "instance", "batch", "layer"],
)
def test_a_flat_image_normalises_to_zero(device, make):
    flat = Tensor(np.full((3, 6, 37, 41), 1122.33, np.float32)) * 1.1
    with Tensor.train():
        assert not make()(flat).numpy().any()


def test_the_running_statistics_of_a_flat_image_are_exact(device):
    layer, flat = nn.BatchNorm(2, momentum=None), Tensor(np.full((3, 2, 999), 1234.56, np.float32))
    with Tensor.train():
        layer(flat)
    assert layer.running_var.tolist() == [0, 0] and not layer(flat).numpy().any()


def test_constant_data_has_no_spread_when_sharded_or_of_symbolic_size():
    x = Tensor(rows_of_constants(777))
    part = x.cat(x * 0, dim=1)[:, : Variable("n", 2, 1000).bind(700)]
    for y in (x.shard(("CPU", "CPU:1"), 1), part):
        assert not y.var(1).numpy().any() and not y.layernorm().numpy().any()


def test_a_large_mean_costs_no_accuracy(device):
    x = np.random.default_rng(0).standard_normal((3, 3000)).astype(np.float32)
    x += np.float32([[1e6], [-1e7], [1e4]])
    np.testing.assert_allclose(Tensor(x).var(1).numpy(), x.astype(float).var(1, ddof=1), rtol=2e-6)
    np.testing.assert_allclose(Tensor(x).layernorm().numpy(), normalized(x), rtol=2e-6, atol=1e-7)


def test_an_outlier_in_first_place_leaves_the_others_their_digits(device):
    """Gaps to the first element would have steps of 64. The tolerance is a plain sum's."""
    x = np.random.default_rng(0).standard_normal((3, 3000)).astype(np.float32) * 100
    x[:, 0] = 1e9, -1e9, 1e6
    np.testing.assert_allclose(Tensor(x).layernorm().numpy(), normalized(x), rtol=2e-5, atol=1e-7)


def test_the_gradient_of_a_variance_is_accurate_beside_a_large_mean(device):
    values = (np.random.default_rng(0).standard_normal(1001) + 1e6).astype(np.float32)
    x, exact = Tensor(values), values.astype(float)
    found = x.var().gradient(x)[0].numpy()
    np.testing.assert_allclose(found, (exact - exact.mean()) / 500, rtol=2e-6, atol=1e-9)


def test_one_step_in_the_last_place_is_seen(device):
    x = np.full(768, 1234.56, np.float32)
    x[5] = np.nextafter(x[5], np.float32(inf))
    assert Tensor(x).var().item() == pytest.approx(x.astype(float).var(ddof=1), rel=1e-3, abs=0)


def test_what_is_not_finite_stays_so(device):
    variance, mean = Tensor([[inf, 1], [1, -inf], [nan, 1], [inf, inf], [3e38, 1e37]]).var_mean(1)
    np.testing.assert_array_equal(variance.numpy(), [nan, nan, nan, nan, inf])
    np.testing.assert_allclose(mean.numpy(), [inf, -inf, nan, inf, 1.55e38], rtol=1e-6)


@pytest.mark.parametrize("start", [10**9, -(10**9), 2**62, 2**63 + 1])
def test_large_integers_keep_their_differences(device, start):
    x = Tensor([start, start + 2, start + 4])
    assert x.var().item() == 4
    np.testing.assert_allclose(x.layernorm().numpy(), normalized(np.array([0, 2, 4])), rtol=1e-6)


def test_the_correction_takes_no_kernel_of_its_own():
    x = Tensor.rand(64, 768, device="CPU").realize()
    assert len((x + x * 2).layernorm().schedule()) == len(x.flip(1).var(1).schedule()) == 1
    assert len(x[:, 5:100].layernorm().schedule()) <= 2
