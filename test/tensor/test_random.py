"""The random stream: its published values, and the distributions drawn from it."""

import pickle

import numpy as np
import pytest

from tinygrad import Tensor, TinyJit

VECTORS = {
    "rand": (
        lambda: Tensor.rand(5).cat(Tensor.rand(5)),
        [0.3810, 0.0098, 0.1128, 0.1177, 0.5054, 0.8984, 0.9686, 0.5969, 0.9117, 0.9869],
    ),
    "randn": (lambda: Tensor.randn(2, 3), [1.9576, -0.1859, 1.6404, -0.7647, -0.8695, -0.4379]),
    "randint": (lambda: Tensor.randint(2, 3, low=5, high=10), [6, 5, 5, 5, 7, 6]),
    "randperm": (lambda: Tensor.randperm(6), [1, 2, 3, 5, 0, 4]),
    "uniform": (
        lambda: Tensor.uniform(2, 3, low=2, high=10),
        [5.0483, 2.0782, 2.9024, 2.9416, 6.0429, 4.9769],
    ),
    "scaled_uniform": (
        lambda: Tensor.scaled_uniform(2, 3),
        [-0.0971, -0.4003, -0.3161, -0.3121, 0.0044, -0.1044],
    ),
    "glorot_uniform": (
        lambda: Tensor.glorot_uniform(2, 3),
        [-0.2606, -1.0740, -0.8483, -0.8376, 0.0117, -0.2802],
    ),
    "kaiming_uniform": (
        lambda: Tensor.kaiming_uniform(2, 3),
        [-0.3364, -1.3865, -1.0951, -1.0813, 0.0152, -0.3617],
    ),
    "kaiming_normal": (
        lambda: Tensor.kaiming_normal(2, 3),
        [1.5983, -0.1518, 1.3393, -0.6243, -0.7099, -0.3575],
    ),
}


@pytest.fixture(autouse=True)
def seeded():
    Tensor.manual_seed(42)


@pytest.mark.parametrize("name", VECTORS)
def test_seed_42_gives_the_published_values(device, name):
    draw, expected = VECTORS[name]
    np.testing.assert_allclose(draw().numpy().ravel(), expected, rtol=0, atol=6e-5)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_rand_fills_the_unit_interval(dtype):
    values = Tensor.rand(10_001, dtype=dtype).numpy().astype(np.float64)
    assert 0 <= values.min() < 0.01 and 0.99 < values.max() < 1
    assert values.mean() == pytest.approx(0.5, abs=0.015)


def test_a_wide_randint_uses_its_low_and_high_bits():
    values = Tensor.randint(1000, high=2**40).numpy()
    assert values.min() >= 0 and 2**39 < values.max() < 2**40
    assert 400 < (values % 2).sum() < 600


def test_multinomial_follows_its_weights():
    weights = Tensor([1.0, 0.0, 3.0])
    counts = np.bincount(weights.multinomial(4000, replacement=True).numpy())
    assert counts[1] == 0 and counts[2] / 4000 == pytest.approx(0.75, abs=0.03)
    assert sorted(weights.multinomial(2).tolist()) == [0, 2]


def test_dropout_uses_one_mask_for_value_and_gradient_and_only_in_training(device):
    x = Tensor.ones(4000)
    with Tensor.train():
        y = x.dropout(0.75)
    assert set(y.tolist()) == {0, 4} and y.numpy().mean() == pytest.approx(1, abs=0.1)
    assert y.sum().gradient(x)[0].tolist() == y.tolist()
    assert set(x.dropout(0.75).tolist()) == {1}


def test_a_restored_state_repeats_the_draws():
    Tensor.rand(3)
    state, first = Tensor.get_rng_state(), Tensor.randn(4)
    Tensor.manual_seed(1)
    Tensor.set_rng_state(pickle.loads(pickle.dumps(state)))
    assert Tensor.randn(4).tolist() == first.tolist()


def test_the_state_holds_a_counter_of_64_bits():
    Tensor.set_rng_state(Tensor([5, 2**32 - 1, 7], dtype="uint32"))
    Tensor.rand(3)
    assert Tensor.get_rng_state().tolist() == [5, 2, 8]


def test_a_refused_call_leaves_the_stream_where_it_was():
    with pytest.raises(TypeError, match=r"^set_rng_state: "):
        Tensor.set_rng_state(Tensor([1, 2, 3]))
    with pytest.raises(TypeError, match=r"^randn: "):
        Tensor.randn(2, dtype="int32")
    assert Tensor.get_rng_state().tolist() == [42, 0, 0]


def test_a_jitted_function_cannot_read_the_state():
    with pytest.raises(RuntimeError, match=r"^get_rng_state: "):
        TinyJit(Tensor.get_rng_state)()


def test_many_samples_of_many_classes_never_hit_a_zero_weight(device):
    """Comparing each sample with each class would take 4e10 steps, and 40 GB on NUMPY."""
    weights = np.random.default_rng(0).random(200_000, np.float32)
    weights[::2] = 0
    drawn = Tensor(weights).multinomial(200_000, replacement=True).numpy()
    assert (drawn % 2 == 1).all()
    assert weights[drawn].mean() == pytest.approx(2 / 3, abs=0.005)


@pytest.mark.parametrize("count", [1, 3])
def test_multinomial_gives_a_position_whatever_the_weights(count):
    weights = Tensor([[0, 0, 0], [np.nan, -1, 1e-30], [np.inf, 1, 1]])
    drawn = weights.multinomial(count, replacement=True).numpy()
    assert ((drawn >= 0) & (drawn < 3)).all() and (drawn[1] == 2).all()
