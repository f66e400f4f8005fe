"""Images whose channels lie innermost: group norm and depthwise filters change no value."""

import numpy as np
import pytest

from tinygrad import Context, Tensor, nn


def group_norm(x, w):
    return nn.GroupNorm(4, 16)(x.conv2d(w, padding=1)).silu()


def depthwise(x, w):
    x = x.conv2d(w, padding=1)
    with Tensor.train():
        return nn.BatchNorm(16)(x.conv2d(w[:, :1], groups=16, stride=2, padding=1)).tanh()


def with_gradients(layers):
    rng = np.random.default_rng(0)
    x, w = (Tensor(rng.standard_normal(shape, "f")) for shape in ((3, 16, 40, 40), (16, 16, 3, 3)))
    y = layers(x, w)
    return [y, *(y * y.flip(-1)).sum().gradient(x, w)]


@pytest.mark.parametrize("layers", [group_norm, depthwise])
def test_values_and_gradients_are_the_interpreters(cpu_device, layers):
    Tensor.realize(*(found := with_gradients(layers)))
    with Context(DEV="NUMPY"):
        for a, b in zip(found, with_gradients(layers), strict=True):
            wanted = b.numpy()
            np.testing.assert_allclose(a.numpy(), wanted, atol=2e-5 * abs(wanted).max())


def test_no_kernel_over_an_image_has_a_groups_few_channels_innermost():
    with Context(DEV="CPU"):
        first, *rest = with_gradients(group_norm)
        names = [kernel.name for kernel in first.schedule(*rest)]
    assert not [name for name in names if "40" in name and name.endswith("x4")]
