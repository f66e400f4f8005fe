"""3x3 convolutions over many channels take Winograd's algorithm, which must not show."""

import numpy as np
import pytest
import torch

from tinygrad import Tensor
from tinygrad.engine.realize import plan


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
