"""Who gets a gradient, and how writes, reads and modes bear on it."""

import threading

import pytest

from tinygrad import Tensor, TinyJit, is_grad_enabled, no_grad, set_grad_enabled


def marked(*values):
    return Tensor(list(values), requires_grad=True)


def test_the_mark_is_none_true_or_false_and_spreads_to_float_results():
    x = marked(1.0)
    assert Tensor([1.0]).requires_grad is None
    assert Tensor([1.0]).is_param_(False).requires_grad is False
    assert (x * 2).requires_grad is True and x.half().requires_grad is True
    assert not any(t.requires_grad for t in (x.detach(), x.int(), x > 0, x.argmax()))


@pytest.mark.parametrize("mark", [None, True])
def test_realizing_does_not_change_a_gradient(device, mark):
    x = Tensor([1.0, 2.0], requires_grad=mark)
    h = (x * 3).realize()
    assert (h * x).sum().realize().gradient(x)[0].tolist() == [6, 12]


@pytest.mark.parametrize("realized", [False, True])
def test_backward_adds_up_and_can_be_repeated(realized):
    x = marked(1.0, 2.0)
    loss = ((x * x).realize() * x).sum() if realized else (x * x * x).sum()
    assert loss.backward() is loss
    assert x.grad.tolist() == [3, 12]
    loss.backward()
    assert x.grad.tolist() == [6, 24]


def test_backward_reaches_only_marked_leaves_if_there_are_any():
    x, other = marked(1.0), Tensor([3.0])
    middle = x * other
    middle.sum().backward()
    assert x.grad.tolist() == [3] and other.grad is None and middle.grad is None


def test_backward_reaches_unmarked_tensors_if_none_is_marked():
    x, frozen = Tensor([1.0]), Tensor([3.0], requires_grad=False)
    (x * frozen).sum().backward()
    assert x.grad.tolist() == [3] and frozen.grad is None


def test_two_leaves_do_not_share_a_grad():
    a, b = marked(1.0), marked(2.0)
    (a + b).sum().backward()
    a.grad.mul_(5).realize()
    assert (a.grad.tolist(), b.grad.tolist()) == ([5], [1])


def test_equal_constants_get_gradients_of_their_own():
    a, b = Tensor.ones(2), Tensor.ones(2)
    assert [g.tolist() for g in (a * 2 + b * 3).sum().gradient(a, b)] == [[2, 2], [3, 3]]


def test_gradient_takes_a_seed_an_intermediate_and_an_unrelated_target():
    x, unrelated = Tensor([1.0, 2.0]), Tensor([5.0])
    h = x * 3
    found = (h * h).gradient(x, h, unrelated, gradient=Tensor([1.0, 10.0]))
    assert [g.tolist() for g in found] == [[18, 360], [6, 120], [0]]


def test_gradients_of_any_order():
    x = Tensor(2.0)
    y, found = x * x * x * x, []
    for _ in range(5):
        (y,) = y.gradient(x)
        found.append(y.item())
    assert found == [32, 48, 48, 24, 0]


def test_create_graph_makes_the_grad_differentiable():
    x = marked(2.0)
    (x * x * x).sum().backward(create_graph=True)
    assert x.grad.sum().gradient(x)[0].tolist() == [12]


def test_a_write_to_a_marked_leaf_starts_a_new_leaf():
    w = marked(4.0)
    for _ in range(2):
        w.grad = None
        (w * w).sum().backward()
        w -= 0.25 * w.grad
    assert w.tolist() == [1] and w.requires_grad is True


@pytest.mark.parametrize("realize_loss", [False, True])
@pytest.mark.parametrize("realize_write", [False, True])
def test_a_gradient_through_the_old_value_of_a_leaf_raises(realize_loss, realize_write):
    w = marked(4.0)
    loss = (w * w).sum().realize() if realize_loss else (w * w).sum()
    w -= 1
    if realize_write:
        w.realize()
    with pytest.raises(RuntimeError, match="written"):
        loss.backward()
    with pytest.raises(RuntimeError, match="written"):
        loss.gradient(w)
    assert loss.item() == 16


@pytest.mark.parametrize("realize_loss", [False, True])
def test_other_overwritten_values_stay_alive_for_history(device, realize_loss):
    w, data = marked(1.0, 1.0), Tensor([2.0, 3.0])
    loss = (w * data).sum().realize() if realize_loss else (w * data).sum()
    data.mul_(10).realize()
    loss.backward()
    assert w.grad.tolist() == [2, 3]


def test_gradients_follow_writes_to_intermediates():
    x = marked(1.0, 2.0, 3.0)
    h = (x * 2).realize()
    h[0] = 0
    h[1:] *= x[:2]
    h.realize().sum().backward()
    assert x.grad.tolist() == [4, 8, 4]


def test_writing_a_marked_value_into_a_buffer_passes_the_gradient():
    x, buffer = marked(1.0, 2.0), Tensor.zeros(3)
    buffer[1:] = x * x
    buffer.sum().backward()
    assert x.grad.tolist() == [2, 4]


@pytest.mark.parametrize("through_detach", [False, True])
def test_an_unrecorded_write_to_part_of_a_result_keeps_the_history_of_the_rest(through_detach):
    x = marked(1.0, 2.0)
    h = x * 3
    if through_detach:
        h.detach()[0] = 0
    else:
        with no_grad():
            h[0] = 0
    assert h.sum().gradient(x)[0].tolist()[1] == 3


def test_a_view_made_before_its_base_was_marked_passes_the_gradient():
    w = Tensor([1.0, 2.0])
    view = w[1:]
    w.requires_grad = True
    (view * 3).sum().backward()
    assert w.grad.tolist() == [0, 3]


def test_a_computed_tensor_becomes_a_leaf_when_marked():
    source = Tensor([1.0])
    w = (source * 2).requires_grad_()
    (w * w).sum().backward()
    assert w.grad.tolist() == [4] and source.grad is None


def test_no_grad_works_as_a_block_a_decorator_and_a_flag():
    x = marked(1.0)
    with no_grad():
        assert Tensor.no_grad and not is_grad_enabled()
        constant = x * 2
        with set_grad_enabled(True):
            assert (x * 2).requires_grad
    assert not no_grad()(lambda: x * 2)().requires_grad
    assert (constant * x).sum().gradient(x)[0].tolist() == [2]


def test_modes_are_per_thread():
    seen = []
    with Tensor.train(), no_grad():
        thread = threading.Thread(target=lambda: seen.append((Tensor.training, Tensor.no_grad)))
        thread.start()
        thread.join()
        assert Tensor.training and Tensor.no_grad
    assert seen == [(False, False)]


@pytest.mark.parametrize("wrap", [lambda f: f, TinyJit], ids=["plain", "jit"])
@pytest.mark.parametrize(
    ("view", "expected"),
    [(lambda x: x[0], [2, 4]), (lambda x: x.T, [[2], [4]]), (lambda x: x[0].flip(0)[:1], [4])],
)
def test_a_view_that_is_made_afresh_gets_its_gradient(wrap, view, expected):
    f = wrap(lambda x: view(x).square().sum().gradient(view(x))[0])
    assert f(Tensor([[1.0, 2.0]])).tolist() == expected
