"""The gradient of many slices of one tensor costs what they touch."""

import numpy as np
import pytest
import torch

from tinygrad import GlobalCounters, Tensor

PARTS = {
    "unbind": lambda a: a.unbind(1),
    "index": lambda a: [a[:, t] for t in range(a.shape[1])],
    "overlapping": lambda a: [a[1:, t : t + 5 : 2, :3] for t in range(a.shape[1] - 4)],
    "gathered": lambda a: [a[:, [t, 0]] for t in range(a.shape[1])],
}
each_way = pytest.mark.parametrize("parts", PARTS.values(), ids=PARTS)


def loss_of(parts):
    return sum((x * (n % 3 + 1)).sin().sum() for n, x in enumerate(parts))


@each_way
def test_it_matches_pytorch_to_the_second_order(parts):
    array = np.random.default_rng(0).standard_normal((3, 20, 4), np.float32)
    a, theirs = Tensor(array), torch.tensor(array, requires_grad=True)
    (first,) = loss_of(parts(a)).gradient(a)
    (expected,) = torch.autograd.grad(loss_of(parts(theirs)), theirs, create_graph=True)
    np.testing.assert_allclose(first.numpy(), expected.detach(), rtol=1e-4, atol=1e-4)
    (expected,) = torch.autograd.grad(expected.square().sum(), theirs)
    np.testing.assert_allclose(first.square().sum().gradient(a)[0].numpy(), expected, 1e-3, 1e-3)


@each_way
def test_four_times_the_slices_do_about_four_times_the_work(parts):
    def work(steps):
        a = Tensor(np.ones((8, steps, 16), "f"))
        (gradient,) = loss_of(parts(a)).gradient(a)
        GlobalCounters.reset()
        gradient.realize()
        return GlobalCounters.global_ops, GlobalCounters.global_mem

    assert all(large < 5 * small for small, large in zip(work(40), work(160), strict=True))
