"""Both examples' models train on each GPU device, and their losses track those on CPU."""

import functools

import numpy as np
import pytest

from examples import mnist, train_gpt
from tinygrad import Context, Tensor, nn

STEPS = 5  # enough for a capture and several replays


def cnn(rng):
    batch = rng.integers(256, size=(4, 1, 28, 28), dtype=np.uint8), np.int32([3, 1, 4, 9])
    return mnist.CNN(), mnist.make_train_step, batch


def gpt(rng):
    tokens = rng.integers(20, size=(2, train_gpt.CONTEXT + 1), dtype=np.int32)
    return train_gpt.GPT(20), train_gpt.make_train_step, (tokens[:, :-1], tokens[:, 1:])


@functools.cache
def losses(example, device):
    with Context(DEV=device):
        Tensor.manual_seed(0)
        model, make_train_step, batch = example(np.random.default_rng(0))
        parameters = nn.state.get_parameters(model)
        Tensor.realize(*parameters)
        assert {parameter.device for parameter in parameters} == {device}
        step = make_train_step(model, nn.optim.AdamW(parameters, lr=1e-4))
        return [step(*map(Tensor, batch)).item() for _ in range(STEPS)]


@pytest.mark.parametrize("example", [cnn, gpt])
@pytest.mark.slow
def test_losses_track_those_on_cpu(gpu_device, example):
    found = losses(example, gpu_device)
    np.testing.assert_allclose(found, losses(example, "CPU"), rtol=1e-3)
    assert found[-1] < 0.95 * found[0]
