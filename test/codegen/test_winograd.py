"""3x3 convolutions over many channels take Winograd's algorithm, which must not show."""

import numpy as np
import pytest
import torch

from tinygrad import Context, Tensor, TinyJit
from tinygrad.lazy.realize import plan


def convolved(x, w, **options):
    result = Tensor(x).conv2d(Tensor(w), **options)
    assert any("WinogradPlan" in record.plan for record in plan([result.uop])[0])
    return result.numpy()


def exact(x, w, **options):
    return torch.conv2d(torch.tensor(x).double(), torch.tensor(w).double(), **options).numpy()


@pytest.mark.parametrize(
    ("image", "filters", "options"),
    [
        ((1, 64, 12, 12), (128, 64), {"padding": 1}),
        ((3, 34, 6, 11), (38, 17), {"groups": 2}),
        ((2, 16, 5, 4), (16, 16), {"padding": 2}),
    ],
)
def test_its_error_is_that_of_rounding(cpu_device, image, filters, options):
    rng = np.random.default_rng(0)
    x, w = (rng.standard_normal(shape, np.float32) for shape in (image, (*filters, 3, 3)))
    error = np.abs(convolved(x, w, **options) - exact(x, w, **options))
    largest_taps = np.broadcast_to(np.abs(w).max((2, 3), keepdims=True), w.shape)  # they mix
    assert (error <= 2.0**-22 * exact(np.abs(x), largest_taps, **options)).all()


@pytest.mark.parametrize("special", [np.inf, np.nan, 3e38])
def test_a_special_value_reaches_only_the_outputs_that_see_it(cpu_device, special):
    x, w = np.zeros((1, 16, 9, 9), np.float32), np.ones((16, 16, 3, 3), np.float32)
    x[0, 3, 4, 3], x[0, 3, 0, 8] = special, -special
    wanted = exact(x, w, padding=1).astype(np.float32)
    np.testing.assert_allclose(convolved(x, w, padding=1), wanted, rtol=1e-6)


def sparse_image(rng, shape):
    """Non-negative, with lone pixels and regions of zeros."""
    return (rng.random(shape) * (rng.random(shape[2:]) < 0.2)).astype(np.float32)


def causal_mask(features, channels, groups=1, sees_itself=False):
    """PixelCNN's masks A and B. At the centre, a group of channels sees the groups before it."""
    mask = np.zeros((features, channels, 3, 3), np.float32)
    mask[..., 0, :] = mask[..., 1, 0] = 1
    outs, ins = (np.arange(n) * groups // n for n in (features, channels))
    mask[..., 1, 1] = outs[:, None] + sees_itself > ins
    return mask


def only(index, mask):
    """The mask for some of the filters, and ones for the others."""
    result = np.ones_like(mask)
    result[index] = mask[index]
    return result


# Several blocks of channels and panels of features, the last of each cut short, and odd sides.
IMAGE, FILTERS = (2, 139, 7, 9), (35, 139, 3, 3)
CAUSAL = causal_mask(*FILTERS[:2])
MASKS = {
    "type A": CAUSAL,
    "type B, in groups": causal_mask(*FILTERS[:2], groups=3, sees_itself=True),
    "last feature": only(np.s_[-1], CAUSAL),
    "every fifth channel": only(np.s_[:, 3::5], CAUSAL),
    "just under half of the channels": only(np.s_[:, np.arange(139) % 9 < 4], CAUSAL),
    "one tap": only(np.s_[17, 138, 2, 1], CAUSAL),
    "pruned taps": np.random.default_rng(1).random(FILTERS) < 0.5,
    "pruned filters": np.broadcast_to(
        np.random.default_rng(1).random((35, 139, 1, 1)) < 0.5, FILTERS
    ),
}


def test_the_identity_filter_copies_its_input(cpu_device):
    x, w = sparse_image(np.random.default_rng(0), (1, 16, 12, 12)), np.zeros((16, 16, 3, 3))
    w[..., 1, 1] = np.eye(16)
    np.testing.assert_array_equal(convolved(x, w.astype(np.float32), padding=1), x)


@pytest.mark.parametrize("mask", MASKS)
def test_masked_filters_sum_every_other_tap_once(cpu_target, mask):
    rng = np.random.default_rng(0)
    x, w = (rng.integers(1, 9, shape).astype(np.float32) for shape in (IMAGE, FILTERS))
    w *= MASKS[mask]
    np.testing.assert_array_equal(convolved(x, w, padding=1), exact(x, w, padding=1))


@pytest.mark.parametrize("mask", MASKS)
def test_a_pixel_under_zero_taps_changes_no_bit(cpu_device, mask):
    rng = np.random.default_rng(0)
    x, w = (rng.standard_normal(shape, np.float32) for shape in (IMAGE, FILTERS))
    w *= MASKS[mask]
    change = np.zeros_like(x)
    change[0, 138, 3, 4] = change[1, 138, 4, 3] = change[0, 3, 6, 8] = change[1, 138, 1, 7] = 1e9
    unseen = exact(change, np.abs(w), padding=1) == 0
    assert (unseen & (exact(change, np.ones_like(w), padding=1) > 0)).any()
    before, after = (convolved(image, w, padding=1) for image in (x, x + change))
    np.testing.assert_array_equal(after[unseen], before[unseen])


@pytest.mark.parametrize("scale", [0, 1e-30, 1e-7, 1e-4])
def test_zero_and_small_taps_keep_a_positive_sum_accurate(cpu_device, scale):
    rng = np.random.default_rng(0)
    x = sparse_image(rng, IMAGE)
    w = (rng.uniform(0.5, 1, FILTERS) * np.maximum(CAUSAL, scale)).astype(np.float32)
    np.testing.assert_allclose(convolved(x, w, padding=1), exact(x, w, padding=1), rtol=1e-5)


def test_one_tiny_tap_among_dense_filters_keeps_its_value(cpu_device):
    x, w = np.zeros(IMAGE, np.float32), np.random.default_rng(0).uniform(0.5, 1, FILTERS)
    x[0, 5, 3, 4], w[20, 5, 0, 1] = 0.7, 1e-9
    got = convolved(x, w.astype(np.float32), padding=1)
    np.testing.assert_allclose(got, exact(x, w, padding=1), rtol=1e-5)


def test_small_taps_in_many_channels_do_not_add_up_to_a_negative_sum(cpu_device):
    rng = np.random.default_rng(0)
    x, w = np.zeros((1, 128, 16, 16), np.float32), np.zeros((32, 128, 3, 3), np.float32)
    w[:] = rng.uniform(0.5, 1, (32, 1, 3, 3))
    x[0, :120, ::3, ::3], w[:, :120, 0, 0] = rng.random((6, 6)), 4e-6
    np.testing.assert_allclose(convolved(x, w, padding=1), exact(x, w, padding=1), rtol=1e-5)


def test_subnormal_pixels_give_no_negative_sum(cpu_device):
    rng = np.random.default_rng(0)
    x = sparse_image(rng, IMAGE) * np.float32(1e-44) * (rng.random(IMAGE) < 0.02)
    assert convolved(x, rng.uniform(0.01, 1, FILTERS).astype(np.float32), padding=1).min() == 0


@pytest.mark.parametrize("special", [np.inf, np.nan])
@pytest.mark.parametrize("mask", ["type A", "every fifth channel"])
def test_a_special_value_under_a_zero_tap_is_nan_as_in_a_plain_sum(cpu_device, mask, special):
    x, w = np.ones(IMAGE, np.float32), MASKS[mask]
    x[0, 3, 4, 3] = special
    with Context(DEV="NUMPY"), np.errstate(invalid="ignore"):
        wanted = Tensor(x).conv2d(Tensor(w), padding=1).numpy()
    np.testing.assert_array_equal(convolved(x, w, padding=1), wanted)


def test_dense_filters_and_a_stray_zero_keep_the_fast_path(cpu_device):
    """A direct sum of one pixel is one rounded product. Winograd's often differs from that."""
    x, w = (
        np.zeros(IMAGE, np.float32),
        np.random.default_rng(0).standard_normal(FILTERS, np.float32),
    )
    x[0, 6, 3, 4] = x[1, 5, 3, 4] = 0.7
    w[0, 5, 0, 0] = 0
    differs = convolved(x, w, padding=1) != exact(x, w, padding=1).astype(np.float32)
    assert differs[0, 0].any() and not differs[1, 0].any()


def test_groups_have_masks_of_their_own(cpu_device):
    rng = np.random.default_rng(0)
    x, w = sparse_image(rng, (3, 34, 6, 11)), rng.uniform(0.5, 1, (38, 17, 3, 3)).astype(np.float32)
    w[19:] *= causal_mask(19, 17)
    np.testing.assert_allclose(convolved(x, w, groups=2), exact(x, w, groups=2), rtol=1e-5)


def test_no_gradient_reaches_a_later_pixel(cpu_device):
    rng = np.random.default_rng(0)
    x, w = (Tensor(rng.standard_normal(s, np.float32)) for s in ((1, 16, 8, 8), (16, 16, 3, 3)))
    seed = np.zeros(x.shape, np.float32)
    seed[0, :, 3, 4] = rng.standard_normal(16)
    (gradient,) = (
        (x.conv2d(w * Tensor(causal_mask(16, 16)), padding=1) * Tensor(seed)).sum().gradient(x)
    )
    assert any("WinogradPlan" in record.plan for record in plan([gradient.uop])[0])
    reached = np.argwhere(gradient.numpy().any((0, 1)))
    assert reached.tolist() == [[2, 3], [2, 4], [2, 5], [3, 3]]


def test_a_replay_sees_zeros_that_are_written_later(cpu_device):
    rng = np.random.default_rng(0)
    x, dense = sparse_image(rng, IMAGE), rng.uniform(0.5, 1, FILTERS).astype(np.float32)
    w = Tensor(dense).realize()
    step = TinyJit(lambda image: image.conv2d(w, padding=1).sqrt())
    for values in (dense, dense, dense * CAUSAL, dense):
        w.assign(Tensor(values)).realize()
        wanted = np.sqrt(exact(x, values, padding=1))
        np.testing.assert_allclose(step(Tensor(x)).numpy(), wanted, rtol=1e-5)


def test_masked_results_do_not_depend_on_the_thread_count(cpu_device):
    rng = np.random.default_rng(0)
    x, w = (rng.standard_normal(shape, np.float32) for shape in (IMAGE, FILTERS))
    w *= rng.random(FILTERS) < 0.998
    results = []
    for threads in (1, 3):
        with Context(THREADS=threads):
            results.append(convolved(x, w, padding=1))
    np.testing.assert_array_equal(*results)
