"""Their own arguments and compositions. `test/ops` checks them for each op."""

import numpy as np
import pytest
import torch

from tinygrad import (
    Tensor,
    TinyJit,
    checkpoint,
    custom_gradient,
    hessian,
    jacobian,
    jvp,
    nn,
    no_grad,
    vmap,
)
from tinygrad.batching import batch
from tinygrad.lazy.realize import to_array
from tinygrad.uop import build
from tinygrad.uop.formal import formal_for_rows


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def assert_close(found, expected):
    np.testing.assert_allclose(
        found.numpy(), np.asarray(expected), rtol=1e-4, atol=1e-4, strict=True
    )


def test_axes_follow_the_trees_of_arguments_and_results(device):
    def f(pair, scale, *, shift):
        return {"sum": pair["a"] + pair["b"] * scale + shift, "same": (pair["b"], None)}

    a, b = normal(3, 4), normal(3)
    mapped = vmap(f, ({"a": -1, "b": None}, None), {"sum": 1, "same": None})
    found = mapped({"a": Tensor(a), "b": Tensor(b)}, 2, shift=Tensor(1.0))
    assert_close(found["sum"], a + b[:, None] * 2 + 1)
    assert_close(found["same"][0], b)


@pytest.mark.parametrize("size", [0, 1, 3])
def test_a_result_that_is_the_same_for_all_is_repeated(size):
    ones, doubled = vmap(lambda x: (Tensor.ones(2), x @ x))(Tensor(normal(size, 5)))
    assert_close(ones, np.ones((size, 2), "f"))
    assert_close(doubled, (normal(size, 5) ** 2).sum(1))


def test_nested_maps_make_an_outer_product():
    a, b = Tensor(normal(3)), Tensor(normal(4))
    assert_close(vmap(lambda x: vmap(lambda y: x * y)(b))(a), np.outer(normal(3), normal(4)))


def test_each_element_draws_its_own_numbers(device):
    rows = vmap(lambda x: x + Tensor.randn(3))(Tensor.zeros(500, 3)).numpy()
    assert len(np.unique(rows)) > 1490 and abs(rows.std() - 1) < 0.1


@pytest.mark.parametrize("wrap", [lambda f: f, TinyJit], ids=["plain", "jit"])
@pytest.mark.parametrize("is_sharded", [False, True])
def test_per_sample_gradients_of_layers(wrap, is_sharded):
    conv, head = nn.Conv2d(2, 3, 3), nn.Linear(12, 4)
    parameters = nn.state.get_parameters([conv, head])

    def gradients(image, label):
        logits = checkpoint(lambda: head(conv(image[None]).relu().max_pool2d(2).flatten(1)))
        return logits.cross_entropy(label[None]).gradient(*parameters)

    run = wrap(vmap(gradients))
    for size in (4, 4, 4, 5):
        given = Tensor(normal(size, 2, 6, 6)), Tensor(np.arange(size, dtype="i") % 4)
        found = run(*(x.shard(("CPU", "CPU:1"), 0) if is_sharded else x for x in given))
        rows = zip(*map(gradients, *given), strict=True)
        for x, expected in zip(found, rows, strict=True):
            assert_close(x, Tensor.stack(*expected).numpy())


@custom_gradient(lambda grad, result, x, w: (grad * w.flip(0), grad * x.sum()))
def scaled(x, w):
    return x * w


def test_a_custom_rule_serves_a_batch_and_forward_mode():
    xs, w = Tensor(normal(3, 2)), Tensor([2.0, 5.0])
    of_xs, of_w = vmap(lambda x: scaled(x, w))(xs).sum().gradient(xs, w)
    assert of_xs.tolist() == [[5, 2]] * 3
    assert_close(of_w, np.full(2, normal(3, 2).sum()))
    assert jvp(lambda x: scaled(x, w), (xs[0],), (Tensor([1.0, 3.0]),))[1].tolist() == [5, 6]


def test_regions_may_start_elsewhere_for_each_element():
    starts, x, part = Tensor([0, 2, 1]).uop, Tensor([1, 2, 3, 4]).uop, Tensor([8, 9]).uop
    region = [(start := formal_for_rows(starts), 1)]
    roots = (
        build.take(x, region, (2,)),
        build.place(part, region, (4,), 7),
        build.update(x, region, part),
    )
    found = batch(roots, {start: starts}, 3)
    assert [to_array(found[root]).tolist() for root in roots] == [
        [[1, 2], [3, 4], [2, 3]],
        [[8, 9, 7, 7], [7, 7, 8, 9], [7, 8, 9, 7]],
        [[8, 9, 3, 4], [1, 2, 8, 9], [1, 8, 9, 4]],
    ]


def network(x, w):
    return (x @ w).tanh().softmax(-1).cumsum(0) * x.max()


@pytest.mark.parametrize("width", [2, 7], ids=["reverse", "forward"])
def test_jacobians_and_hessians_match_pytorch(device, width):
    x, w = normal(2, 3), normal(3, width)
    given, theirs = (Tensor(x), Tensor(w)), (torch.tensor(x), torch.tensor(w))

    def loss(x, w):
        return network(x, w).square().sum()

    assert_close(jacobian(network)(*given), torch.func.jacrev(network)(*theirs))
    assert_close(hessian(loss)(*given), torch.func.jacrev(torch.func.jacrev(loss))(*theirs))


def test_derivatives_compose():
    xs, cube = Tensor([[1.0, 2.0], [3.0, 4.0]]), lambda x: (x**3).sum()
    assert_close(vmap(hessian(cube))(xs), np.float32([[[6, 0], [0, 12]], [[18, 0], [0, 24]]]))
    assert_close(jacobian(cube)(xs).sum().gradient(xs)[0], xs.numpy() * 6)
    assert_close(jacobian(vmap(cube))(xs).sum(0), xs.numpy() ** 2 * 3)
    along = jvp(lambda x: jvp(cube, (x,), (x,))[1], (xs,), (xs.ones_like(),))[1]
    assert along.item() == 9 * 30


def test_only_the_argument_is_differentiated_and_not_its_other_uses():
    x = Tensor([2.0])
    assert jvp(lambda a: a * x, (x,), (Tensor([1.0]),))[1].item() == 2
    assert jacobian(lambda a: a * x)(x).item() == 2
    assert jacobian(lambda a: x * 1)(x).item() == 0


def test_under_no_grad_the_derivatives_are_right_and_have_no_history():
    x = Tensor([3.0], requires_grad=True)
    with no_grad():
        found = [*jvp(Tensor.square, (x,), (x,)), hessian(Tensor.square)(x)]
    assert [y.item() for y in found] == [9, 18, 2] and not any(y.requires_grad for y in found)


def test_the_function_of_a_derivative_may_read_values():
    assert jacobian(lambda x: x * x if x.item() > 0 else -x)(Tensor(3.0)).item() == 6
