"""Optimizers against their update rules written in NumPy."""

import numpy as np
import pytest

from tinygrad import Tensor, TinyJit
from tinygrad.nn.optim import SGD, Adam, AdamW

START = np.array([1.0, -2.0, 0.5], np.float32)
RATES = [0.1, 0.1, 0.05, 0.2, 0.1]


def sgd(momentum=0.0, weight_decay=0.0, nesterov=False, classic=False):
    w, velocity = START.astype(np.float64), 0.0
    for lr in RATES:
        grad = (3 * w**2 + weight_decay * w) * (lr if classic else 1)
        velocity = momentum * velocity + grad
        w = w - (grad + momentum * velocity if nesterov else velocity) * (1 if classic else lr)
    return w


def adam(b1=0.9, b2=0.999, eps=1e-8, weight_decay=0.0):
    w, m, v = START.astype(np.float64), 0.0, 0.0
    for t, lr in enumerate(RATES, 1):
        grad = 3 * w**2
        m, v = b1 * m + (1 - b1) * grad, b2 * v + (1 - b2) * grad**2
        w = w - lr * (m / (1 - b1**t) / (np.sqrt(v / (1 - b2**t)) + eps) + weight_decay * w)
    return w


@pytest.mark.parametrize("wrap", [lambda f: f, TinyJit], ids=["plain", "jit"])
@pytest.mark.parametrize(
    ("kind", "rule", "options"),
    [
        (SGD, sgd, {}),
        (SGD, sgd, {"momentum": 0.5, "weight_decay": 0.1}),
        (SGD, sgd, {"momentum": 0.5, "nesterov": True}),
        (SGD, sgd, {"momentum": 0.5, "classic": True}),
        (Adam, adam, {}),
        (AdamW, adam, {"b1": 0.5, "b2": 0.9, "eps": 0.01, "weight_decay": 0.1}),
    ],
)
def test_steps_follow_the_update_rule(kind, rule, options, wrap):
    w = Tensor(START)
    optimizer = kind([w], **options)

    @wrap
    @Tensor.train()
    def step():
        optimizer.zero_grad()
        (w**3).sum().backward()
        optimizer.step()

    for optimizer.lr in RATES:
        step()
    np.testing.assert_allclose(w.numpy(), rule(**options), rtol=1e-5)


def test_frozen_unused_and_repeated_parameters():
    used, unused, frozen = Tensor([1.0]), Tensor([1.0]), Tensor([1.0], requires_grad=False)
    optimizer = SGD([used, used, unused, frozen], lr=0.25, weight_decay=1)
    assert [t.requires_grad for t in (used, unused, frozen)] == [True, True, False]
    with Tensor.train():
        (used * frozen).sum().backward()
        optimizer.step()
    assert [t.item() for t in (used, unused, frozen)] == [0.5, 1, 1]


def test_a_half_parameter_stays_half_and_survives_a_tiny_gradient():
    w = Tensor([1.0], dtype="half")
    optimizer = Adam([w], lr=0.25)
    with Tensor.train():
        (w * 1e-4).sum().backward()
        optimizer.step()
    assert w.numpy().dtype == np.float16 and w.item() == 0.75


def test_a_step_outside_training_mode_raises():
    with pytest.raises(RuntimeError, match=r"Tensor\.train"):
        SGD([Tensor([1.0])]).step()


@pytest.mark.parametrize("options", [{"lr": -1}, {"b1": 1}, {"eps": float("nan")}], ids=str)
def test_a_bad_hyperparameter_is_named(options):
    with pytest.raises(ValueError, match=f"Adam: {next(iter(options))}"):
        Adam([Tensor([1.0])], **options)
