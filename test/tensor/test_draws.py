"""Each outcome of a draw has its chance, however many there are and however narrow the dtype."""

import math

import numpy as np
import pytest

from tinygrad import Context, Tensor, TinyJit, nn
from tinygrad.tensor import draws

FLOATS = ["float16", "bfloat16", "float32", "float64"]


@pytest.fixture(autouse=True)
def seeded():
    Tensor.manual_seed(42)


@pytest.fixture
def stream_gives(monkeypatch):
    """Puts words that are too rare to wait for in the stream. Other keys give what they do."""
    honest = draws.rng.random_words

    def rig(words):
        def rigged(key, layer, count, device):
            given = np.resize(np.array(words, np.uint32), count)
            return honest(key, layer, count, device) if layer else Tensor(given, device).uop

        monkeypatch.setattr(draws.rng, "random_words", rigged)

    return rig


def dropped(count, p):
    with Tensor.train():
        return Tensor.ones(count).dropout(p) == 0


DRAWS = {
    "half rand": (lambda: Tensor.rand(9, dtype="half"), 5),
    "bfloat16 uniform": (lambda: Tensor.uniform(10, dtype="bfloat16"), 5),
    "float64 randn": (lambda: Tensor.randn(10, dtype="float64").float(), 20),
    "randint": (lambda: Tensor.randint(10, high=2**16), 10),
    "wide randint": (lambda: Tensor.randint(10, low=-(2**63), high=2**62), 20),
    "randperm": (lambda: Tensor.randperm(10), 10),
    "with replacement": (lambda: Tensor.arange(10).multinomial(7, True), 7),
    "without replacement": (lambda: Tensor.arange(10).multinomial(7), 10),
    "dropout": (lambda: dropped(10, 1e-9), 10),
}


@pytest.mark.parametrize("name", DRAWS)
def test_extra_bits_take_no_place_in_the_stream_and_are_the_same_everywhere(device, name):
    draw, words = DRAWS[name]
    with Context(DEV="NUMPY"):
        expected = [draw().tolist() for _ in range(2)]
    assert Tensor.get_rng_state().tolist() == [42, 2 * words, 0]
    Tensor.manual_seed(42)
    jitted = TinyJit(draw)
    assert [jitted().tolist() for _ in range(2)] == expected


def test_half_of_the_neighbours_in_a_long_permutation_rise():
    order = Tensor.randperm(4_000_000).numpy()
    assert (np.diff(order) > 0).mean() == pytest.approx(0.5, abs=0.001)


@pytest.mark.parametrize(
    "draw", [Tensor.randperm, lambda n: Tensor.ones(n).multinomial(n)], ids=["randperm", "race"]
)
def test_equal_words_do_not_leave_an_order_as_it_was(device, stream_gives, draw):
    stream_gives([2**31])
    order = draw(5000).numpy()
    assert sorted(order) == list(range(5000))
    assert (np.diff(order) > 0).mean() == pytest.approx(0.5, abs=0.03)


def test_each_of_ten_million_equal_weights_can_be_drawn():
    count = 10**7
    drawn = Tensor.full(count, 0.1).multinomial(count // 5, replacement=True).numpy()
    seen = np.bincount(drawn, minlength=count) > 0
    assert seen.reshape(4, -1).mean(1) == pytest.approx([1 - math.exp(-0.2)] * 4, abs=0.001)


def test_small_weights_behind_a_large_one_keep_their_chances(device, stream_gives):
    stream_gives([2**32 - 1])  # the last 2.3e-10 of the whole, which is 233 of the small weights
    drawn = Tensor([1] + [1e-12] * 1000).multinomial(5000, replacement=True).numpy()
    assert set(drawn) == set(range(768, 1001))


def test_weights_whose_sum_overflows_are_drawn_evenly():
    drawn = Tensor([3e38] * 4).multinomial(4000, replacement=True).numpy()
    assert np.bincount(drawn) == pytest.approx([1000] * 4, abs=100)


def test_a_word_of_zero_does_not_win_the_race_for_a_tiny_weight(device, stream_gives):
    stream_gives([0, 2**31, 2**30])
    assert Tensor([1e-30, 1, 1]).multinomial(2).tolist() == [2, 1]


def test_a_small_range_is_cut_at_its_exact_borders(device, stream_gives):
    stream_gives([2**32 // 3])  # which has the border between 0 and 1 a third of the way through
    assert Tensor.randint(9000, high=3).numpy().mean() == pytest.approx(2 / 3, abs=0.02)


@pytest.mark.parametrize("count", [3 * 2**62, 2**65 // 3, 2**64 - 1])
def test_a_range_near_64_bits_is_even(device, count):
    low = -(2**63)
    values = (Tensor.randint(30_000, low=low, high=low + count).numpy().astype(float) - low) / count
    assert np.histogram(values, 6, (0, 1))[0] == pytest.approx([5000] * 6, abs=250)


@pytest.mark.parametrize(
    ("word", "p", "share"),
    [
        (0, 2**-34, 0.25),
        (0, 1e-30, 0),
        (9, 1e-9, 0),
        (2**32 - 1, 1 - 2**-34, 0.75),
        (2**32 - 1, 1, 1),
    ],
)
def test_dropout_keeps_to_a_chance_near_0_or_1(device, stream_gives, word, p, share):
    stream_gives([word])
    assert dropped(10_000, p).numpy().mean() == pytest.approx(share, abs=0.02)


def test_a_normal_draw_has_long_tails_and_no_lump_at_zero(device, stream_gives):
    sizes = np.array([2**32 - 1, 2**32 - 300, 2**32 - 2**20, 0, 300, 2**20])
    stream_gives([0] * 6 + list(sizes))
    expected = np.sqrt(-2 * np.log1p(-(sizes + 2.0**-10) / 2**32))
    np.testing.assert_allclose(Tensor.randn(6).numpy(), expected, rtol=1e-6)


def test_a_float64_normal_draw_refines_the_float32_one(device):
    single = Tensor.randn(1000).numpy()
    Tensor.manual_seed(42)
    double = Tensor.normal(1000, mean=1e9, dtype="float64").numpy() - 1e9
    np.testing.assert_allclose(double, single, atol=3.5e-5)  # what 2^-23 moves a draw of 3.7 by
    values = Tensor.randn(1000, dtype="float64").numpy()
    assert (values != values.astype(np.float32)).all()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("low", "high"), [(2, 3), (0, 1), (-0.3, 0.3), (-101, -100)])
def test_the_extreme_words_stay_within_the_bounds(device, stream_gives, dtype, low, high):
    stream_gives([0, 0, 2**32 - 1, 2**32 - 1])
    values = Tensor.uniform(400, low=low, high=high, dtype=dtype).tolist()
    assert low <= min(values) < max(values) < high


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.slow
def test_narrow_draws_are_unbiased(device, dtype):
    for low, draw in [
        (0, Tensor.rand),
        (2, lambda n, dtype: Tensor.uniform(n, low=2, high=3, dtype=dtype)),
    ]:
        values = draw(4_000_000, dtype=dtype).numpy().astype(float) - low
        assert values.max() < 1 and values.mean() == pytest.approx(0.5, abs=4e-4)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Linear(1000, 1000).weight,
        lambda: nn.Conv2d(100, 1000, 3).weight,
        lambda: nn.Embedding(1000, 1000).weight,
        lambda: Tensor.kaiming_uniform(1000, 1000),
        lambda: Tensor.kaiming_normal(1000, 1000),
    ],
)
def test_new_bfloat16_weights_are_unbiased_and_use_the_whole_type(make):
    with Context(DEFAULT_FLOAT="bfloat16"):
        weights = make().numpy().astype(float)
    assert len(np.unique(weights)) > 2000 and abs(weights.mean()) < 0.003 * weights.std()


@pytest.mark.parametrize(
    "draw",
    [
        lambda: Tensor.randint(3, high=1000, dtype="bfloat16"),
        lambda: Tensor.randint(3, high=2**24 + 2, dtype="float32"),
        lambda: Tensor.randperm(3000, dtype="float16"),
        lambda: Tensor.randperm(3, dtype="bool"),
        lambda: Tensor.uniform(3, high=1e5, dtype="float16"),
        lambda: Tensor.uniform(3, low=-3e38, high=3e38),
        lambda: Tensor.uniform(3, high=math.inf),
        lambda: Tensor.uniform(3, low=1001, high=1002, dtype="bfloat16"),
    ],
)
def test_a_range_that_the_dtype_cannot_hold_is_refused(draw):
    with pytest.raises(OverflowError, match=r"^(randint|randperm|uniform): \w+ (cannot|has no)"):
        draw()
    assert Tensor.get_rng_state().tolist() == [42, 0, 0]
