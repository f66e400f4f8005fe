"""A replay runs little Python, and the checks that make it cheap still see every change."""

import sys
from unittest import mock

import numpy as np
import pytest

from tinygrad import Tensor, TinyJit, Variable, nn, no_grad
from tinygrad.jit.sources import Sources


class Scale:
    def __init__(self):
        self.weight, self.power = Tensor([1.0], "CPU"), 1000


def python_calls(function):
    for _ in range(3):
        function()
    events, before = [], sys.getprofile()
    sys.setprofile(lambda frame, event, arg: events.append(event))
    try:
        function()
    finally:
        sys.setprofile(before)
    return events.count("call")


def test_a_replay_makes_few_python_calls():
    f, (a, b) = TinyJit(lambda a, b: a * b + a), (Tensor([n], "CPU") for n in (1.0, 2.0))
    assert python_calls(lambda: f(a, b).realize()) <= 30


def test_python_calls_do_not_grow_with_the_layers_of_a_model():
    def calls(count):
        layers, x = [Scale() for _ in range(count)], Tensor([1.0], "CPU")
        at = Variable("at", 0, 9).bind(3)
        f = TinyJit(lambda x, at: sum(x * layer.weight + at for layer in layers if at < 5))
        return python_calls(lambda: f(x, at))

    assert calls(2) == calls(20)


@pytest.mark.parametrize(
    "change",
    [
        lambda weight: weight.replace(Tensor([2], "CPU")),
        lambda weight: weight.to_("NUMPY"),
        lambda weight: weight.requires_grad_(),
        lambda weight: weight.assign(weight * Tensor([2.0], "CPU", requires_grad=True)),
    ],
    ids=["dtype", "device", "mark", "history"],
)
def test_a_captured_tensor_that_changes_after_many_replays_is_seen(change):
    weight = Tensor([1.0], "CPU")

    def body():
        return (weight * 2), bool(weight.requires_grad)

    f = TinyJit(body)
    for _ in range(3):
        f()
    change(weight)
    (got, got_mark), (wanted, wanted_mark) = f(), body()
    assert (got.device, got_mark) == (wanted.device, wanted_mark)
    np.testing.assert_array_equal(got.numpy(), wanted.numpy(), strict=True)


def test_an_equal_number_causes_no_new_trace(capsys):
    layer = Scale()
    f = TinyJit(lambda: (print("traced"), layer.weight * layer.power)[1])
    f()
    layer.power = int("1000")
    assert (f().item(), capsys.readouterr().out) == (1000, "traced\n")


def test_a_streak_finds_its_tensors_only_after_a_write(monkeypatch):
    layer, total = nn.Linear(3, 3, bias=False), Tensor.zeros(3).realize()
    jitted = TinyJit(no_grad()(lambda x: total.assign(total + layer(x)) * 1))
    step, x, wanted = jitted.streak(), Tensor.ones(3).realize(), np.zeros(3)
    find = mock.Mock(wraps=Sources.find)
    monkeypatch.setattr(Sources, "find", lambda self, cells: find(self, cells))
    for change in (lambda: layer.weight.mul_(2), lambda: total.zero_(), jitted.reset):
        kept, checks = [], []
        for _ in range(6):
            kept.append((step(x), wanted := wanted + layer.weight.numpy().sum(1)))
            checks.append(find.call_count)
        assert checks[-1] == checks[2]
        for result, value in kept:
            np.testing.assert_allclose(result.numpy(), value, atol=1e-5)
        change()
        wanted = total.numpy()


def test_a_streak_sees_what_is_rebound():
    weights, other = [Tensor([2]).realize()], Tensor([5]).realize()
    step, x = TinyJit(lambda x: x * weights[0]).streak(), Tensor([1]).realize()
    assert [step(x).item() for _ in range(4)] == [2] * 4
    weights[0] = other
    assert step(x).item() == 5
