"""Mistakes that would otherwise pass in silence, or fail far from their cause."""

import numpy as np
import pytest

from tinygrad import Tensor, nn


def test_an_optimizer_refuses_a_tensor_that_would_get_no_gradient():
    with pytest.raises(ValueError, match="SGD: a parameter is computed from a marked"):
        nn.optim.SGD([Tensor.ones(1, requires_grad=True) / 2])


@pytest.mark.parametrize(
    "layer", [nn.Linear(2, 2), nn.Conv2d(2, 2, 1), nn.Embedding(2, 2), nn.BatchNorm(2)]
)
def test_a_layer_names_an_input_that_is_no_tensor(layer):
    with pytest.raises(TypeError, match=f"{type(layer).__name__}: expected a tensor, got ndarray"):
        layer(np.ones((2, 2)))
