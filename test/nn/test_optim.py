"""Optimizers against PyTorch's, or where it has none against their papers' rules in NumPy."""

import copy
import math

import numpy as np
import pytest
import torch

from tinygrad import Tensor, nn
from tinygrad.nn.optim import LAMB, LARS, SGD, Adam, AdamW, Muon, OptimizerGroup, clip_grad_norm_

RNG = np.random.default_rng(0)
# A tall matrix, a stack of filters, and a bias whose norm starts at 0.
START = [RNG.standard_normal(shape, np.float32) for shape in [(5, 3), (2, 3, 2)]]
START.append(np.zeros(3, np.float32))
RATES = [0.1, 0.1, 0.05, 0.2, 0.1]
norm = np.linalg.norm


def loss_of(params):
    return sum(((w - 0.5).sin() * w + w).sum() for w in params)


def slope(w):
    return np.cos(w - 0.5) * w + np.sin(w - 0.5) + 1


def trained(make, wrap, start=START):
    params = [Tensor(w) for w in start]
    optimizer = make(params)

    @wrap
    @Tensor.train()
    def step():
        optimizer.zero_grad()
        loss_of(params).backward()
        optimizer.step()

    for optimizer.lr in RATES:
        step()
    return [w.numpy() for w in params]


def trained_by_torch(make, start=START):
    params = [torch.tensor(w, requires_grad=True) for w in start]
    optimizer = make(params)
    for optimizer.param_groups[0]["lr"] in RATES:
        optimizer.zero_grad()
        loss_of(params).backward()
        optimizer.step()
    return [w.detach().numpy() for w in params]


def assert_all_close(found, expected, atol=1e-5):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=atol)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.5, "weight_decay": 0.1}),
        ("SGD", {"momentum": 0.5, "nesterov": True}),
        ("Adam", {}),
        ("AdamW", {}),
    ],
    ids=str,
)
def test_steps_match_pytorchs(name, options, wrap):
    ours, theirs = getattr(nn.optim, name), getattr(torch.optim, name)
    expected = trained_by_torch(lambda params: theirs(params, **options))
    assert_all_close(trained(lambda params: ours(params, **options), wrap), expected)


@pytest.mark.parametrize(("kind", "options"), [(AdamW, {}), (LAMB, {"adam": True})])
def test_every_setting_of_adamw_matches_pytorchs(kind, options, wrap):
    expected = trained_by_torch(lambda params: torch.optim.AdamW(params, 1, (0.5, 0.9), 0.01, 0.1))
    found = trained(lambda params: kind(params, 1, 0.5, 0.9, 0.01, 0.1, **options), wrap)
    assert_all_close(found, expected)


def test_muon_matches_pytorchs_to_the_bfloat16_that_it_iterates_in(wrap):
    expected = trained_by_torch(torch.optim.Muon, START[:1])
    assert abs(expected[0] - START[0]).max() > 0.3
    assert_all_close(trained(Muon, wrap, START[:1]), expected, atol=0.02)


def lars(w, momentum=0.9, weight_decay=1e-4, nesterov=False, classic=True, tcoef=1e-3):
    velocity = 0.0
    for lr in RATES:
        grad = slope(w)
        local = tcoef * norm(w) / (norm(grad) + weight_decay * norm(w)) or 1
        step = local * (grad + weight_decay * w) * (lr if classic else 1)
        velocity = momentum * velocity + step
        w = w - (step + momentum * velocity if nesterov else velocity) * (1 if classic else lr)
    return w


def classic_sgd(w, **options):
    return lars(w, weight_decay=0, tcoef=0, **options)


def lamb(w, b1=0.9, b2=0.999, eps=1e-6, weight_decay=0.0):
    m, v = 0.0, 0.0
    for t, lr in enumerate(RATES, 1):
        m, v = b1 * m + (1 - b1) * slope(w), b2 * v + (1 - b2) * slope(w) ** 2
        step = m / (1 - b1**t) / (np.sqrt(v / (1 - b2**t)) + eps) + weight_decay * w
        w = w - lr * (norm(w) / norm(step) or 1) * step
    return w


def muon(w, momentum=0.95, weight_decay=0.1, ns_steps=5, nesterov=True):
    """The iteration is a polynomial of the singular values."""
    velocity = 0.0
    for lr in RATES:
        velocity = momentum * velocity + slope(w)
        matrix = (slope(w) + momentum * velocity if nesterov else velocity).reshape(len(w), -1)
        u, s, vt = np.linalg.svd(matrix / norm(matrix), full_matrices=False)
        for _ in range(ns_steps):
            s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
        scale = max(1, matrix.shape[0] / matrix.shape[1]) ** 0.5
        w = w * (1 - lr * weight_decay) - lr * scale * (u * s @ vt).reshape(w.shape)
    return w


@pytest.mark.parametrize(
    ("kind", "rule", "options"),
    [
        (SGD, classic_sgd, {"momentum": 0.5, "classic": True}),
        (LARS, lars, {}),
        (LARS, lars, {"weight_decay": 0.2, "nesterov": True, "classic": False, "tcoef": 0.3}),
        (LAMB, lamb, {}),
        (LAMB, lamb, {"b1": 0.5, "b2": 0.9, "eps": 0.01, "weight_decay": 0.1}),
        (Muon, muon, {}),
        (Muon, muon, {"momentum": 0.5, "weight_decay": 0, "ns_steps": 2, "nesterov": False}),
    ],
)
def test_steps_follow_the_published_rule(kind, rule, options, wrap):
    expected = [rule(w.astype(np.float64), **options) for w in START]
    assert_all_close(trained(lambda params: kind(params, **options), wrap), expected)


@pytest.mark.parametrize("kind", [LARS, LAMB, Muon])
def test_a_zero_gradient_makes_no_nan(kind):
    w = Tensor([[1.0, 2.0]])
    optimizer = kind([w], lr=1, weight_decay=0)
    w.grad = w.zeros_like()
    with Tensor.train():
        optimizer.step()
    assert w.tolist() == [[1, 2]]


def test_a_group_steps_each_of_its_optimizers(wrap):
    def group(params):
        return OptimizerGroup(Adam(params[:1]), OptimizerGroup(SGD(params[1:2]), SGD(params[2:])))

    expected = trained_by_torch(torch.optim.Adam)[:1] + trained_by_torch(torch.optim.SGD)[1:]
    assert_all_close(trained(group, wrap), expected)


def test_each_way_to_write_a_groups_rates_reaches_its_optimizers(wrap):
    group = OptimizerGroup(SGD([Tensor([1.0])], 1), SGD([Tensor([1.0], "NUMPY")], 2))

    def rates():
        return [optimizer.lr.item() for optimizer in group]

    halve = wrap(lambda: group.lr.assign(group.lr / 2).realize())
    halve(), halve()
    assert rates() == [0.25, 0.5]
    group.lr[1] = 4
    group.lr *= 2
    (group.lr + 1).assign(0)
    assert rates() == group.lr.tolist() == [0.5, 8]
    with pytest.raises(ValueError, match=r"one rate or 2, not shape \(3,\)"):
        group.lr = Tensor.ones(3)


@pytest.mark.parametrize(("limit", "order"), [(1.0, 2), (100.0, 2), (1.0, 1), (1.0, math.inf)])
def test_clipping_matches_pytorchs(limit, order, wrap):
    params = [Tensor(w, requires_grad=True) for w in START]
    twins = [torch.tensor(w, requires_grad=True) for w in START]

    @wrap
    def accumulate_and_clip():
        loss_of(params).backward()
        return clip_grad_norm_([*params, params[0], Tensor([1.0])], limit, order)

    for _ in range(3):
        loss_of(twins).backward()
        expected = torch.nn.utils.clip_grad_norm_(twins, limit, order).item()
        assert accumulate_and_clip().item() == pytest.approx(expected, rel=1e-5)
        assert_all_close([w.grad.numpy() for w in params], [w.grad for w in twins])


def test_clipping_no_gradients_gives_zero():
    assert clip_grad_norm_(Tensor([1.0]), 1.0).item() == 0


def test_frozen_unused_and_repeated_parameters():
    used, unused, frozen = Tensor([1.0]), Tensor([1.0]), Tensor([1.0], requires_grad=False)
    optimizer = SGD([used, used, unused, frozen], lr=0.25, weight_decay=1)
    assert [t.requires_grad for t in (used, unused, frozen)] == [True, True, False]
    with Tensor.train():
        (used * frozen).sum().backward()
        optimizer.step()
    assert [t.item() for t in (used, unused, frozen)] == [0.5, 1, 1]


def test_adam_counts_only_the_steps_that_a_parameter_takes_part_in(wrap):
    early, late = Tensor([1.0]), Tensor([1.0])
    optimizer = Adam([early, late], lr=0.125)

    @wrap
    @Tensor.train()
    def step(both):
        optimizer.zero_grad()
        (early + late if both else early).sum().backward()
        optimizer.step()

    for both in (False, False, True):
        step(both)
    assert [early.item(), late.item()] == pytest.approx([0.625, 0.875])


@pytest.mark.filterwarnings("error:TinyJit")  # storing the velocity once deserves no warning
def test_momentum_can_be_turned_on_later(wrap):
    w = Tensor([0.0])
    optimizer, w.grad = SGD([w], lr=1), Tensor([1.0])
    step = wrap(Tensor.train()(optimizer.step))
    for optimizer.momentum in (0, 0.5, 0.5, 0.5):
        step()
    assert w.item() == -(1 + 1 + 1.5 + 1.75)


def test_a_copy_of_an_optimizer_has_its_own_rate_and_parameters():
    original = SGD([Tensor([1.0])], lr=1)
    twin = copy.deepcopy(original)
    twin.lr, twin.params[0].grad = 0.5, Tensor([1.0])
    with Tensor.train():
        twin.step()
    assert [(o.lr.item(), o.params[0].item()) for o in (original, twin)] == [(1, 1), (0.5, 0.5)]


def test_a_step_outside_training_mode_raises():
    with pytest.raises(RuntimeError, match=r"Tensor\.train"):
        SGD([Tensor([1.0])]).step()


BAD_CALLS = {
    "Adam: lr": lambda w: Adam([w], lr=-1),
    "Adam: b1": lambda w: Adam([w], b1=1),
    "Adam: eps": lambda w: Adam([w], eps=math.nan),
    "Adam: b1 must be a number": lambda w: Adam([w], 1e-3, (0.9, 0.99)),
    "SGD: lr": lambda w: setattr(SGD([w]), "lr", math.nan),
    "SGD: expected tensors, got Linear": lambda w: SGD(nn.Linear(1, 1)),
    "SGD: .* got one tensor": lambda w: SGD(w),
    "SGD: there are no parameters": lambda w: SGD([w.is_param_(False)]),
    "SGD: .* different devices": lambda w: SGD([w, w.to("NUMPY:1")]),
    "LARS: tcoef": lambda w: LARS([w], tcoef=-1),
    "Muon: ns_steps": lambda w: Muon([w], ns_steps=1.5),
    "OptimizerGroup: expected optimizers, got list": lambda w: OptimizerGroup([SGD([w])]),
    "clip_grad_norm_: max_norm": lambda w: clip_grad_norm_([w], -1),
    "clip_grad_norm_: norm_type": lambda w: clip_grad_norm_([w], 1, 0),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_a_bad_argument_is_named(message):
    with pytest.raises((TypeError, ValueError), match=message):
        BAD_CALLS[message](Tensor([1.0]))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("RMSprop", {}),
        ("RMSprop", {"alpha": 0.8, "weight_decay": 0.1, "momentum": 0.5, "centered": True}),
        ("Adagrad", {}),
        ("Adagrad", {"weight_decay": 0.1, "initial_accumulator_value": 2.0}),
    ],
)
def test_adaptive_optimizers_match_pytorch(wrap, name, settings):
    found = trained(lambda params: getattr(nn.optim, name)(params, **settings), wrap)
    expected = trained_by_torch(lambda params: getattr(torch.optim, name)(params, **settings))
    assert_all_close(found, expected)


@pytest.mark.parametrize("kind", [AdamW, LARS])
def test_state_on_another_device_gives_the_same_steps(wrap, kind):
    def make(params):
        optimizer = kind(params, device="CPU:1", fused=True)
        state = nn.state.get_state_dict(optimizer)
        assert {x.device for key, x in state.items() if "params" not in key} == {optimizer.device}
        assert optimizer.device == "CPU:1" != params[0].device
        return optimizer

    assert_all_close(trained(make, wrap), trained(kind, wrap))
