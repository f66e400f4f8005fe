"""A parameter trains while it is marked, whatever it was when the optimizer was built."""

import numpy as np
import pytest
import torch

from tinygrad import GlobalCounters, Tensor, TinyJit, nn
from tinygrad.errors import StateError
from tinygrad.nn import optim
from tinygrad.nn.state import (
    get_parameters,
    get_state_dict,
    load_checkpoint,
    load_state_dict,
    save_checkpoint,
)

START = np.random.default_rng(0).standard_normal((3, 2, 2), np.float32)
PLAN = ["010", "010", "110", "110", "111", "101", "001", "111", "111"]  # who trains on each step
KINDS = {
    "SGD": lambda params: optim.SGD(params, 0.1, momentum=0.9, weight_decay=0.1),
    "AdamW": lambda params: optim.AdamW(params, 0.1),
    "LAMB": lambda params: optim.LAMB(params, 0.1),
    "LARS": lambda params: optim.LARS(params, 0.1, tcoef=0.5),
    "Muon": lambda params: optim.Muon(params, 0.1),
    "group": lambda params: optim.OptimizerGroup(optim.AdamW(params, 0.1)),
}

pytestmark = pytest.mark.filterwarnings("error")


def loss_of(params):
    return sum(((w - 0.5).sin() * w + w).sum() for w in params)


def mark(params, marks):
    for w, mode in zip(params, marks, strict=True):
        w.requires_grad_(mode == "1")


class Run:
    def __init__(self, kind="AdamW", wrap=lambda f: f, built_with="010", dtype="float32"):
        params = self.params = [Tensor(w, dtype=dtype) for w in START]
        mark(params, built_with)
        optimizer = self.optimizer = KINDS[kind](params)
        schedule = optim.StepLR(optimizer, 3, 0.5)
        self.parts = {"model": params, "optimizer": optimizer, "schedule": schedule}

        @wrap
        @Tensor.train()
        def step():
            optimizer.zero_grad()
            loss_of(params).backward()
            optim.clip_grad_norm_(optimizer.params, 1.0)
            optimizer.step()
            schedule.step()

        self.step = step

    def train(self, plan):
        for marks in plan:
            mark(self.params, marks)
            self.step()
        return np.stack([w.numpy() for w in self.params])


@pytest.mark.parametrize("kind", ["SGD", "AdamW", "group"])
def test_freezing_and_unfreezing_match_pytorch(kind, wrap):
    params = [torch.tensor(w) for w in START]
    is_sgd = kind == "SGD"
    optimizer = (
        torch.optim.SGD(params, 0.1, 0.9, 0, 0.1) if is_sgd else torch.optim.AdamW(params, 0.1)
    )
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.5)
    for marks in PLAN:
        mark(params, marks)
        optimizer.zero_grad()
        loss_of(params).backward()
        torch.nn.utils.clip_grad_norm_(params, 1.0)
        optimizer.step()
        schedule.step()
    np.testing.assert_allclose(Run(kind, wrap).train(PLAN), [w.detach() for w in params], atol=1e-5)


@pytest.mark.parametrize("kind", ["LAMB", "LARS", "Muon"])
def test_it_does_not_matter_what_was_frozen_at_the_start(kind):
    late, early = (Run(kind, built_with=marks).train(PLAN[1:4]) for marks in ("010", "111"))
    np.testing.assert_allclose(late, early, atol=1e-5)
    assert abs(late[0] - START[0]).max() > 0.01 and (late[2] == START[2]).all()


def test_an_unfrozen_half_gets_a_master_copy(wrap):
    w = Tensor([1.0], dtype="bfloat16", requires_grad=False)
    optimizer = optim.SGD([Tensor([0.0]), w], lr=2**-10)
    w.requires_grad_().grad = Tensor([1.0])
    step = wrap(Tensor.train()(optimizer.step))
    for _ in range(4):  # each step alone would round away
        step()
    assert w.item() == 1 - 2**-8


@pytest.mark.parametrize("was_frozen", [False, True])
def test_a_gradient_from_before_freezing_is_not_applied_or_kept(was_frozen, wrap):
    w = Tensor([1.0], requires_grad=not was_frozen)
    optimizer = optim.SGD([Tensor([0.0]), w], lr=1)
    w.requires_grad_().sum().backward()
    w.requires_grad = False
    wrap(Tensor.train()(optimizer.step))()
    wrap(optimizer.zero_grad)()
    assert (w.item(), w.grad) == (1, None)


def test_unfreezing_a_whole_model_does_not_train_its_running_statistics(wrap):
    norm = nn.BatchNorm(1)
    optimizer = optim.AdamW(get_parameters(norm), lr=0.5, weight_decay=0)
    mark(get_parameters(norm), "11111")

    @wrap
    def step(is_training):
        with Tensor.train(is_training):
            norm(Tensor([[1.0], [3.0]])).sum().backward()
        with Tensor.train():
            optimizer.step()

    step(True), step(False)
    found = [x.item() for x in (norm.bias, norm.running_mean, norm.running_var)]
    assert found == pytest.approx([-0.9826, 0.2, 1.1], rel=1e-3)


def test_a_step_replays_again_after_unfreezing(capsys):
    run = Run(wrap=lambda step: TinyJit(lambda: (print("traced"), step())[1]))
    run.train(["010", "111", "111", "111"])
    assert capsys.readouterr().out
    run.train(["111"] * 3)
    assert not capsys.readouterr().out


@pytest.mark.parametrize("is_frozen_first", [False, True])
def test_a_frozen_parameter_takes_no_memory_until_it_trains(is_frozen_first, wrap):
    small, large = Tensor([1.0]), Tensor(np.ones(100_000, np.float32)).realize()
    large.requires_grad = not is_frozen_first
    optimizer = optim.Adam([small, large])

    @wrap
    @Tensor.train()
    def step():
        (small * large[0]).sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    before = GlobalCounters.mem_used
    for large.requires_grad, copies in ((False, 0), (True, 2)):
        step()
        assert round((GlobalCounters.mem_used - before) / large.nbytes()) <= copies


def test_state_gains_names_and_none_moves():
    run = Run()
    before = get_state_dict(run.optimizer)
    run.train(["011"])
    after = get_state_dict(run.optimizer)
    assert all(after[name] is tensor for name, tensor in before.items())
    assert after.keys() - before.keys() == {f"unfrozen.1.{x}" for x in ("m", "v", "corrections")}
    assert (len(run.optimizer.params), len(run.optimizer.buffers)) == (2, 1)


@pytest.mark.parametrize(("kind", "dtype"), [("group", "float32"), ("SGD", "bfloat16")])
@pytest.mark.parametrize("stop", [1, 4])
def test_a_run_resumes_whatever_is_frozen_when_it_is_rebuilt(kind, dtype, stop, tmp_path):
    first = Run(kind, dtype=dtype)
    first.train(PLAN[:stop])
    save_checkpoint(first.parts, tmp_path / "run")
    state = {name: x.numpy() for name, x in get_state_dict(first.parts).items()}
    expected = first.train(PLAN[stop:6])
    for run in (first, *(Run(kind, built_with=m, dtype=dtype) for m in ("010", "111", "101"))):
        load_checkpoint(run.parts, tmp_path / "run")
        np.testing.assert_allclose(run.train(PLAN[stop:6]), expected, atol=1e-6)
    for run in (first, Run(kind, dtype=dtype)):
        load_state_dict(run.parts, state)
        np.testing.assert_array_equal(run.train(PLAN[stop:6]), expected)


def test_half_of_an_unfrozen_tensors_state_is_refused():
    first, second = Run(), Run()
    first.train(["111"])
    state = get_state_dict(first.optimizer)
    del state["unfrozen.0.v"]
    with pytest.raises(StateError, match=r"lacks unfrozen\.0\.v$"):
        load_state_dict(second.optimizer, state)
    assert not second.optimizer.unfrozen
