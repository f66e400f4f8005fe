"""DEBUG=1 says why a TinyJit function is traced again."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

from tinygrad import Context, Tensor, TinyJit, Variable, no_grad
from tinygrad.jit import tinyjit as jit

RATE = 1


@pytest.fixture
def reasons(capsys):
    def since_last_asked():
        lines = capsys.readouterr().err.splitlines()
        return [line.partition("traced again, since ")[2] for line in lines if "TinyJit" in line]

    with Context(DEBUG=1, DEV="NUMPY"):
        yield since_last_asked


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        (lambda: Tensor([1, 2]), lambda: Tensor([1]), "y changed shape from (2,) to (1,)"),
        (lambda: Tensor(1), lambda: Tensor(1.0), "y changed dtype from int32 to float32"),
        (lambda: 0.5, lambda: 0.25, "y changed value from 0.5 to 0.25"),
        (lambda: 1, lambda: 1.0, "y changed type from int to float"),
        (
            lambda: {"a": [1, ""]},
            lambda: {"a": [1, "\a"]},
            r"y['a'][1] changed value from '' to '\x07'",
        ),
        (lambda: [1], lambda: [1, 2], "y changed length from 1 to 2"),
        (lambda: np.ones(1), lambda: np.zeros(1), "y is an array with other contents"),
        (
            lambda: Variable("n", 1, 4).bind(2),
            lambda: Variable("n", 1, 8).bind(2),
            "y changed value from n[=2] (n in 1..4) to n[=2] (n in 1..8)",
        ),
    ],
)
def test_the_argument_that_changed_is_named(reasons, before, after, reason):
    step = TinyJit(lambda x, y: x + 1)
    step(Tensor([1]), before()), step(Tensor([2]), before())
    assert reasons() == []
    step(Tensor([1]), after())
    (found,) = reasons()
    assert found.startswith(f"argument {reason}") and ";" not in found


def test_a_call_is_compared_with_the_nearest_earlier_one(reasons):
    step, x = TinyJit(lambda x, y, n: x + y), Tensor([1])
    step(x, Tensor([1]), 1), step(Tensor([1, 2]), x, 2), reasons()
    step(x, x, 1)
    assert reasons() == ["argument y is now the same tensor as argument x"]


def test_a_mode_is_named(reasons):
    step = TinyJit(lambda: Tensor.ones(1))
    step(), Tensor.train()(step)(), no_grad()(step)()
    assert reasons() == [
        "TRAINING changed from 0 to 1",
        "gradient recording (no_grad) changed from True to False",
    ]


def test_what_was_rebound_is_named_by_its_path(reasons, monkeypatch):
    class Model:
        def __init__(self):
            self.layers = [SimpleNamespace(weight=Tensor([1.0]))]

        @TinyJit
        def __call__(self):
            return self.layers[0].weight * RATE * float(scale[0])

    model, scale = Model(), np.ones(1)
    (layer,) = model.layers
    model()
    layer.weight = Tensor([2.0])
    model()
    monkeypatch.setattr(sys.modules[__name__], "RATE", 2), model()
    scale.fill(2), model()
    model.layers.append(None), model()
    layer.weight.requires_grad_(), model()
    assert reasons() == [
        "Model.layers[0].weight was rebound to another tensor",
        "global RATE changed from 1 to 2",
        "the contents of scale changed",
        "Model.layers changed length from 1 to 2",
        "Model.layers[0].weight changed requires_grad from None to True",
    ]


def test_a_gradient_to_add_to_is_named(reasons):
    weight = Tensor([1.0], requires_grad=True)
    step = TinyJit(lambda: weight.sum().backward())
    step(), step(), step()
    assert reasons() == ["weight now has a gradient"]


def test_the_condition_on_a_variable_is_named(reasons):
    step, n = TinyJit(lambda x, n: x + n if n > 3 else x - n), Variable("n", 1, 8)
    for value in (2, 3, 5):
        step(Tensor([1]), n.bind(value))
    assert reasons() == ["the body relied on n <= 3, and n went from 2 to 5"]


def test_a_body_that_stores_a_tensor_is_named(reasons):
    state = SimpleNamespace(h=Tensor([1]))

    @TinyJit
    def step():
        state.h = state.h * 2

    with pytest.warns(UserWarning, match="stores or rebinds"):
        step(), step()
    assert reasons() == ["the body stores a tensor in state.h"]


def test_an_eviction_and_a_reset_are_named(reasons, monkeypatch):
    monkeypatch.setattr(jit, "MAX_KEYS", 2)
    step = TinyJit(lambda n: Tensor.ones(n))
    step(1), step(2), step(3), reasons()
    step(1), step.reset(), step(1)
    assert reasons() == [
        "its capture was evicted: only the last 2 kinds of call are kept",
        "reset() was called",
    ]
