"""NaN, infinity, extreme arguments, ties, empty tensors and integer traps."""

from math import inf, nan

import numpy as np
import pytest

from tinygrad import Tensor, dtypes


def gradient_of(formula, values, order=1):
    y = formula(x := Tensor(values))
    for _ in range(order):
        (y,) = y.sum().gradient(x)
    return y


def attend_to_nothing(x):
    return x.scaled_dot_product_attention(x, x, Tensor([[False, False], [True, False]]))


FLOATS = {
    "inf * 0": (lambda: Tensor([inf, 2]) * 0, [nan, 0]),
    "factors are not merged": (lambda: Tensor([1e30]) * 1e-30 * 1e-30, [1e-30]),
    "relu of nan": (lambda: Tensor([nan]).relu(), [nan]),
    "max of nan": (lambda: Tensor([1, nan]).max(), nan),
    "maximum of nan": (lambda: Tensor([1, nan]).maximum(Tensor([nan, 1])), [nan, nan]),
    "sort of nan": (lambda: Tensor([2, nan, 1]).sort()[0], [1, 2, nan]),
    "logsumexp of -inf": (lambda: Tensor([-inf, -inf]).logsumexp(), -inf),
    "softmax of large values": (lambda: Tensor([1e4, 1e4, -inf]).softmax(), [0.5, 0.5, 0]),
    "masked query": (lambda: attend_to_nothing(Tensor([[1.0], [2.0]])), [[0], [1]]),
    "masked query's gradient": (lambda: gradient_of(attend_to_nothing, [[1.0], [2.0]]), [[1], [0]]),
    "tanh": (lambda: Tensor([1e-8, -inf, 100]).tanh(), [1e-8, -1, 1]),
    "cos": (lambda: Tensor([1e7, inf]).cos(), [np.cos(1e7), nan]),
    "log": (lambda: Tensor([0, -1, inf]).log(), [-inf, nan, inf]),
    "empty sum": (lambda: Tensor.zeros(2, 0).sum(1), [0, 0]),
    "empty mean": (lambda: Tensor.zeros(0).mean(), nan),
    "empty product": (lambda: Tensor.ones(1, 0) @ Tensor.ones(0, 2), [[0, 0]]),
    "padding label": (lambda: Tensor.zeros(2, 3).cross_entropy(Tensor([1, -100])), np.log(3)),
    "uint8 label": (
        lambda: Tensor.zeros(1, 200).cross_entropy(Tensor([156], dtype="uint8")),
        np.log(200),
    ),
    "tied max": (lambda: gradient_of(Tensor.max, [1.0, 3.0, 3.0]), [0, 0.5, 0.5]),
    "tied pool": (lambda: gradient_of(Tensor.max_pool2d, [[1.0, 1.0]] * 2), [[1, 0], [0, 0]]),
    "kinks": (lambda: gradient_of(lambda x: x.relu() + x.abs(), [0.0]), [0]),
    "prod with a zero": (lambda: gradient_of(Tensor.prod, [2.0, 0.0, 3.0]), [0, 6, 0]),
    "powers of zero": (lambda: gradient_of(lambda x: x**0 + x**4, [0.0]), [0]),
    "std of equal values": (lambda: gradient_of(Tensor.std, [2.0, 2.0]), [0, 0]),
}
INTEGERS = {
    "division by zero": (lambda: (Tensor([7]) // Tensor([0])).cat(Tensor([7]) % 0), [0, 0]),
    "overflowing division": (lambda: Tensor([-(2**31)]) // Tensor([-1]), [-(2**31)]),
    "floor": (lambda: Tensor([-7, 7]) // Tensor([2, -2]), [-4, -4]),
    "modulo": (lambda: Tensor([-7, 7]) % Tensor([2, -2]), [1, -1]),
    "truncation": (lambda: Tensor([-7, 7]).idiv(2), [-3, 3]),
    "wrapping": (lambda: Tensor([2**31 - 1]) + 1, [-(2**31)]),
    "wide": (lambda: Tensor([2**40]) + 1, [2**40 + 1]),
    "power": (lambda: Tensor([3, 2, -1]) ** Tensor([5, -1, -3]), [243, 0, -1]),
    "bits": (lambda: (~Tensor([5, -8]) ^ 1 | 2) >> 1 << 2, [-12, 12]),
    "bounds after a cast": (
        lambda: Tensor.arange(250, 260).cast(dtypes.uint8) < 4,
        [False] * 6 + [True] * 4,
    ),
    "comparison by value": (lambda: Tensor([255], dtype="uint8") != -1, [True]),
    "uint64 against signed": (
        lambda: Tensor.stack(
            [
                getattr(Tensor([2**63, 2**64 - 1, 5, 5]), name)([1, -1, 5, 6])
                for name in ("gt", "le", "eq")
            ]
        ),
        [[1, 1, 0, 0], [0, 0, 1, 1], [0, 0, 1, 0]],
    ),
    "comparison with a fraction": (lambda: Tensor([1, 2]) > 1.5, [False, True]),
    "first argmax": (lambda: Tensor([[1, 3, 3], [1, nan, nan]]).argmax(1), [1, 1]),
    "stable argsort": (lambda: Tensor([1, 2, 1, 2]).argsort(descending=True), [1, 3, 0, 2]),
    "any and all": (lambda: Tensor.stack(Tensor([0, 2]).any(), Tensor([0, 2]).all()), [1, 0]),
    "byte sum": (lambda: Tensor([200, 200], dtype="uint8").sum(), 400),
    "half sum": (lambda: Tensor(np.ones(4096, np.float16)).sum(), 4096),
}


@pytest.mark.parametrize("name", FLOATS)
def test_float_edge_cases(device, name):
    compute, expected = FLOATS[name]
    np.testing.assert_allclose(compute().numpy(), expected, rtol=1e-6)


@pytest.mark.parametrize("name", INTEGERS)
def test_exact_edge_cases(device, name):
    compute, expected = INTEGERS[name]
    assert compute().tolist() == expected


@pytest.mark.parametrize(("name", "at"), [("gelu", -10.0), ("tanh", -50.0), ("sigmoid", -100.0)])
def test_second_derivatives_vanish_in_the_tails(device, name, at):
    assert abs(gradient_of(getattr(Tensor, name), [at], order=2).item()) < 1e-12


def test_error_does_not_grow_with_the_length_of_a_sum(compiled_device):
    assert Tensor.ones(100_000_007).sum().item() == pytest.approx(100_000_007, rel=1e-6)


def test_a_long_sum_of_inexact_terms_stays_within_a_millionth(compiled_device):
    assert Tensor(np.full(3_000_001, 0.1, np.float32)).mean().item() == pytest.approx(0.1, rel=1e-6)


def test_overlapping_pools_send_gradients_to_their_maxima(device):
    x = Tensor(np.arange(240, dtype=np.float32).reshape(2, 3, 8, 5))
    expected = np.zeros(x.shape)
    expected[:, :, 3:, 1::3] = 1
    y = x.max_pool2d((4, 2), stride=(1, 3))
    (found,) = y.gradient(x, gradient=Tensor(np.ones(y.shape, np.float32)))
    y.realize(found)
    np.testing.assert_array_equal(found.numpy(), expected)


def test_bounds_beyond_an_integer_dtype_do_not_wrap():
    x = Tensor([200], dtype="uint8")
    assert (x.clamp(0, 300).item(), x.maximum(-1).item()) == (200, 200)


def test_a_number_beyond_an_integer_dtype_acts_by_its_value():
    x = Tensor([5, -5])
    assert ((x % 2**32).tolist()[0], (x // 2**32).tolist()) == (5, [0, -1])
