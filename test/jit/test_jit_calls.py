"""A jitted function gives what the plain one gives, whatever it is called with."""

import pytest

from tinygrad import Context, Tensor, TinyJit, no_grad
from tinygrad.errors import JitError


def test_results_survive_later_calls(device):
    double = TinyJit(lambda x: x * 2)
    results = [double(Tensor([float(n)])) for n in range(30)]
    assert [r.item() for r in results] == list(range(0, 60, 2))


def test_the_body_runs_again_only_after_reset_or_without_jit(capsys):
    @TinyJit
    def double(x):
        print("ran")
        return x * 2

    assert [double(Tensor([n])).item() for n in range(4)] == [0, 2, 4, 6]
    assert capsys.readouterr().out == "ran\n"
    double.reset()
    double(Tensor([1]))
    with Context(JIT=0):
        double(Tensor([1]))
    assert capsys.readouterr().out == "ran\n" * 2


def test_python_arguments_shapes_and_dtypes_may_change():
    scale = TinyJit(lambda x, k: x * k)
    assert [scale(Tensor([1]), k).item() for k in (2, 3, 4, 5, 2)] == [2, 3, 4, 5, 2]
    assert scale(Tensor([1, 2]), 2).tolist() == [2, 4]
    assert scale(Tensor([1.5]), k=2).tolist() == [3]
    assert scale(Tensor([1]), 2.0).dtype.is_float


def test_modes_may_change():
    drop = TinyJit(lambda x: x.dropout(1.0) + 1)
    x = Tensor([1.0], requires_grad=True)
    for training in (True, False, True, False):
        with Tensor.train(training):
            assert drop(x).item() == (1 if training else 2)
    with no_grad():
        assert not drop(x).requires_grad


def test_containers_go_in_and_out():
    swap = TinyJit(lambda batch: {"pair": (batch["b"][0] + 1, [batch["a"]]), "count": 2})
    for n in range(3):
        result = swap({"a": Tensor([n]), "b": [Tensor([-n])]})
        first, (second,) = result["pair"]
        assert (first.item(), second.item(), result["count"]) == (1 - n, n, 2)


def test_moving_slices_may_be_arguments(device):
    data, total = Tensor([1.0, 2.0, 3.0, 4.0]), TinyJit(lambda x: x.sum())
    assert [total(data[n : n + 2]).item() for n in range(3)] == [3, 5, 7]


def test_arguments_may_alias_each_other():
    @TinyJit
    def bump(a, b):
        a += 1
        return b * 1

    x, y = Tensor([1.0]), Tensor([10.0])
    assert [bump(x, other).item() for other in (y, y, x, x[:], y)] == [10, 10, 4, 5, 10]


def test_a_result_can_be_fed_back_and_written():
    advance, constant = TinyJit(lambda x: x + 1), TinyJit(lambda: Tensor([5.0]))
    states = [Tensor([0.0])]
    for _ in range(4):
        states.append(advance(states[-1]))
        assert constant().add_(1).item() == 6
    assert [x.item() for x in states] == [0, 1, 2, 3, 4]


def test_random_numbers_advance_as_without_jit(device):
    def draws(function):
        Tensor.manual_seed(3)
        return [(function().tolist(), Tensor.rand(4).tolist()) for _ in range(3)]

    assert draws(TinyJit(lambda: Tensor.rand(4))) == draws(lambda: Tensor.rand(4))


def test_jitted_functions_nest():
    inner = TinyJit(lambda x: (x * 2).realize())
    outer = TinyJit(lambda x: inner(inner(x)) + 1)
    assert [(outer(Tensor([n])).item(), inner(Tensor([n])).item()) for n in range(3)] == [
        (4 * n + 1, 2 * n) for n in range(3)
    ]


@pytest.mark.parametrize("read", [Tensor.item, Tensor.numpy, bool, lambda x: x[x > 0]])
def test_reading_a_value_in_the_body_raises(read):
    with pytest.raises(JitError, match="inside a TinyJit"):
        TinyJit(read)(Tensor([1.0]))


@pytest.mark.parametrize("mark", [None, True])
def test_a_gradient_through_a_replayed_result_raises(mark):
    square, x = TinyJit(lambda x: (x * x).sum()), Tensor([1.0], requires_grad=mark)
    for _ in range(3):
        with pytest.raises(RuntimeError, match="TinyJit"):
            square(x).backward()
        with pytest.raises(RuntimeError, match="TinyJit"):
            square(x).gradient(x)


def test_a_replayed_result_can_be_data_for_another_gradient():
    features, w = TinyJit(lambda x: x * 2), Tensor([1.0], requires_grad=True)
    (features(Tensor([3.0])) * w).sum().backward()
    assert w.grad.tolist() == [6]
