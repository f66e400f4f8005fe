"""Schedules against PyTorch's, and the state from which training resumes."""

import pickle

import numpy as np
import pytest
import torch
from torch.optim import lr_scheduler

from tinygrad import Tensor, TinyJit, nn
from tinygrad.nn import optim
from tinygrad.nn.state import get_parameters, get_state_dict, load_state_dict

STEPS = 12


def warm_cosine(optimizer):
    parts = [
        lr_scheduler.LinearLR(optimizer, 1 / 3, total_iters=2),
        lr_scheduler.CosineAnnealingLR(optimizer, 9),
    ]
    return lr_scheduler.SequentialLR(optimizer, parts, [3])


def warm_steps(optimizer):
    parts = [lr_scheduler.LinearLR(optimizer, 1 / 3, 1, 2), lr_scheduler.StepLR(optimizer, 5)]
    return lr_scheduler.ChainedScheduler(parts)


def one_cycle(*arguments, **options):
    return (
        lambda o: optim.OneCycleLR(o, *arguments, **options),
        lambda o: lr_scheduler.OneCycleLR(o, *arguments, cycle_momentum=False, **options),
    )


PAIRS = {
    "warm-up": (lambda o: optim.WarmupLR(o, 5), lambda o: lr_scheduler.LinearLR(o, 0.2, 1, 4)),
    "step": (lambda o: optim.StepLR(o, 3, 0.5), lambda o: lr_scheduler.StepLR(o, 3, 0.5)),
    "warm step": (lambda o: optim.StepLR(o, 5, warmup_steps=3), warm_steps),
    "cosine": (
        lambda o: optim.CosineAnnealingLR(o, STEPS, 0.01),
        lambda o: lr_scheduler.CosineAnnealingLR(o, STEPS, 0.01),
    ),
    "warm cosine": (lambda o: optim.CosineAnnealingLR(o, STEPS, warmup_steps=3), warm_cosine),
    "one cycle": one_cycle(2.0, STEPS),
    "two peaks": one_cycle([2.0, 3.0], STEPS, pct_start=0.5, div_factor=4, final_div_factor=10),
    "no rise": one_cycle(2.0, STEPS, pct_start=0.0),
}


@pytest.mark.parametrize("name", PAIRS)
def test_rates_match_pytorchs_and_each_step_uses_its_own(name, wrap):
    weights, (ours, theirs) = [Tensor([0.0]), Tensor([0.0])], PAIRS[name]
    group = optim.OptimizerGroup(optim.SGD(weights[:1], 0.5), optim.SGD(weights[1:], 0.1))
    twin = torch.optim.SGD([{"params": [torch.zeros(1)], "lr": lr} for lr in (0.5, 0.1)])
    schedule, twin_schedule, total = ours(group), theirs(twin), np.zeros(2)

    @wrap
    @Tensor.train()
    def step():
        group.zero_grad()
        (weights[0] + weights[1]).sum().backward()
        group.step()
        schedule.step()

    for _ in range(STEPS):
        np.testing.assert_allclose(group.lr.numpy(), twin_schedule.get_last_lr(), rtol=1e-5)
        total += twin_schedule.get_last_lr()
        step(), twin.step(), twin_schedule.step()
    np.testing.assert_allclose([w.item() for w in weights], -total, rtol=1e-5)


@pytest.mark.parametrize(("name", "last"), [("cosine", 0.01), ("one cycle", 8e-6)])
def test_the_last_rate_stays(name, last):
    schedule = PAIRS[name][0](optim.SGD([Tensor([0.0])], 0.5))
    schedule.steps.assign(STEPS + 5)
    schedule.step()
    assert schedule.optimizer.lr.item() == pytest.approx(last, rel=1e-5)


class Run:
    def __init__(self, seed, kind=optim.AdamW, dtype="float32", wrap=TinyJit, name="warm cosine"):
        Tensor.manual_seed(seed)
        self.layer = nn.Linear(3, 2)
        self.layer.weight.replace(self.layer.weight.cast(dtype))
        self.schedule = PAIRS[name][0](kind(get_parameters(self.layer), lr=0.01 * (seed + 1)))
        self.step = wrap(self.step)

    @Tensor.train()
    def step(self):
        optimizer = self.schedule.optimizer
        optimizer.zero_grad()
        (self.layer(Tensor.eye(3)) - 1).square().sum().backward()
        optim.clip_grad_norm_(optimizer.params, 1.0)
        optimizer.step()
        self.schedule.step()

    def after(self, steps):
        for _ in range(steps):
            self.step()
        return {name: t.tolist() for name, t in get_state_dict(self.schedule).items()}


@pytest.mark.parametrize("name", ["warm step", "warm cosine", "one cycle"])
def test_later_steps_compile_nothing(name, wrap, keys_asked_for):
    run = Run(0, wrap=wrap, name=name)
    run.after(3)
    compiled = set(keys_asked_for)
    assert run.after(STEPS)["steps"] == 3 + STEPS
    assert compiled and keys_asked_for == compiled


@pytest.mark.parametrize("kind", [optim.AdamW, optim.LARS])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_training_resumes_bit_for_bit_from_a_schedules_state(kind, dtype):
    first, second = Run(0, kind, dtype), Run(1, kind, dtype)
    first.after(4), second.after(2)
    load_state_dict(second.schedule, pickle.loads(pickle.dumps(get_state_dict(first.schedule))))
    assert second.after(4) == first.after(4)


def test_the_stored_names_never_change():
    half, count = Tensor([1.0], dtype="half"), Tensor([0])
    group = optim.OptimizerGroup(optim.Adam([half, count]), optim.Muon([Tensor([1.0])]))
    assert set(get_state_dict(optim.StepLR(group, 2))) == {
        *("steps", "base_lr"),
        *(f"optimizer.optimizers.0.{name}.0" for name in ("params", "buffers", "master", "m", "v")),
        *("optimizer.optimizers.0.lr", "optimizer.optimizers.0.corrections"),
        *(f"optimizer.optimizers.1.{name}" for name in ("params.0", "lr", "velocity.0")),
    }


def test_a_model_that_holds_its_schedule_gains_no_parameters():
    run = Run(0, dtype="half")
    assert len(optim.SGD(get_parameters(run)).params) == 2


BAD_CALLS = {
    "WarmupLR: expected an optimizer, got list": lambda o: optim.WarmupLR(o.params, 2),
    "WarmupLR: warmup_steps must be an int": lambda o: optim.WarmupLR(o, 0.1),
    "StepLR: step_size must be at least 1": lambda o: optim.StepLR(o, 0),
    "T_max must be at least 6": lambda o: optim.CosineAnnealingLR(o, 5, warmup_steps=5),
    "OneCycleLR: pct_start": lambda o: optim.OneCycleLR(o, 1, 10, pct_start=30),
    "OneCycleLR: div_factor": lambda o: optim.OneCycleLR(o, 1, 10, div_factor=0),
    "OneCycleLR: max_lr has 2 rates": lambda o: optim.OneCycleLR(o, [1, 2], 10),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_a_bad_argument_is_named_and_leaves_the_rate(message):
    optimizer = optim.SGD([Tensor([1.0])], 0.5)
    with pytest.raises((TypeError, ValueError), match=message):
        BAD_CALLS[message](optimizer)
    assert optimizer.lr.item() == 0.5


def test_a_schedule_that_a_newer_one_has_replaced_cannot_step():
    group = optim.OptimizerGroup(inner := optim.SGD([Tensor([1.0])], lr=1))
    older, newer = optim.StepLR(group, 1, 0.5), optim.StepLR(inner, 1, 0.25)
    with pytest.raises(RuntimeError, match="schedules do not combine"):
        older.step()
    newer.step()
    assert inner.lr.item() == 0.25


@pytest.mark.parametrize(
    "settings",
    [
        {"patience": 1, "threshold": 0.05},
        {"mode": "max", "patience": 0, "cooldown": 2, "min_lr": 0.2},
        {"patience": 2, "threshold": 0.3, "threshold_mode": "abs"},
    ],
)
def test_a_plateau_cuts_the_rate_as_in_pytorch(wrap, settings):
    ours, theirs = nn.optim.SGD([Tensor([1.0])], 1), torch.optim.SGD([torch.ones(1)], 1)
    schedule = nn.optim.ReduceLROnPlateau(ours, factor=0.5, **settings)
    oracle = torch.optim.lr_scheduler.ReduceLROnPlateau(theirs, factor=0.5, **settings)
    step = wrap(schedule.step)
    for metric in [5, 4, 3.9, 3.95, 4.2, 3, np.nan, 3.1, 6, 2.9, 2.95, 2.8, 2.9, 3, 3]:
        step(Tensor(float(metric)))
        oracle.step(metric)
        assert ours.lr.item() == pytest.approx(theirs.param_groups[0]["lr"])
    assert ours.lr.item() < 0.5


def test_python_functions_of_the_count_set_each_rate_and_are_never_replayed():
    group = nn.optim.OptimizerGroup(*(nn.optim.SGD([Tensor([1.0])], lr) for lr in (1, 2)))
    schedule = nn.optim.LambdaLR(group, [lambda n: 0.5**n, lambda n: 1 if n < 2 else 0.25])
    for expected in ([1, 2], [0.5, 2], [0.25, 0.5]):
        assert group.lr.tolist() == expected
        schedule.step()
    with pytest.raises(RuntimeError, match=r"LambdaLR\.step: cannot read"):
        TinyJit(schedule.step)()
