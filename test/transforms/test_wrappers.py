"""custom_gradient, checkpoint and function, and attention, which checkpoints its blocks."""

import numpy as np
import pytest
import torch

from tinygrad import Context, Tensor, TinyJit, checkpoint, custom_gradient, function, nn
from tinygrad.errors import GradientError, ShapeError
from tinygrad.schedule import make_schedule
from tinygrad.schedule.printer import format_kernel
from tinygrad.uop import attention
from tinygrad.uop.graph_key import key_of, pending


def schedule_of(*tensors):
    roots = [tensor.uop for tensor in tensors]
    graph_key, _ = key_of(pending(roots), roots, {})
    return make_schedule(graph_key.graph(), graph_key.inputs, {})


@custom_gradient(lambda grad, result, x, scale: grad * x * scale * 10)
def bent_square(x, scale):
    return x * x * scale


def test_a_custom_rule_replaces_the_gradient_to_any_order(device):
    x = Tensor([1.0, 2.0], requires_grad=True)
    y = bent_square(x, 3)
    (first,) = y.sum().gradient(x)
    assert (y.tolist(), first.tolist()) == ([3, 12], [30, 60])
    assert first.sum().gradient(x)[0].tolist() == [30, 30]
    y.sum().backward()
    assert x.grad.tolist() == [30, 60]


def test_a_rule_sees_the_values_of_its_call():
    x = Tensor([1.0, 2.0])
    h = x * 1
    y = bent_square(h, 1).realize()
    h += 100
    assert y.sum().gradient(x)[0].tolist() == [10, 20]


def test_two_rules_with_one_forward_graph_are_not_confused():
    x = Tensor([1.0])
    for factor in (2, 3):
        same = custom_gradient(lambda grad, result, a, b, f=factor: (grad * f, None))(Tensor.add)
        jitted = TinyJit(lambda a, same=same: same(a, a * 2).sum().gradient(a)[0])
        assert [jitted(x).item(), jitted(x).item()] == [factor, factor]


def test_a_wrong_rule_is_named():
    def double(x):
        return x * 2

    x = Tensor([1.0, 2.0])
    with pytest.raises(ShapeError, match="double"):
        custom_gradient(lambda g, y, x: g.sum())(double)(x).sum().gradient(x)
    with pytest.raises(GradientError, match="double: the rule gave 2 gradients, not 1"):
        custom_gradient(lambda g, y, x: (g, g))(double)(x).sum().gradient(x)


def deep_gradients(wrap, rows=4, width=8, blocks=3):
    Tensor.manual_seed(0)
    x = Tensor.randn(rows, width).realize()
    layers = [[nn.Linear(width, width) for _ in range(4)] for _ in range(blocks)]
    params = nn.state.get_parameters(layers)
    Tensor.realize(*params)

    def block(h, own):
        for layer in own:
            h = layer(h.layernorm()).gelu().dropout(0.25)
        return h

    with Tensor.train():
        for own in layers:
            x = x + wrap(block, x, own)
    return x.square().mean().gradient(*params)


def plain(body, *args):
    return body(*args)


@pytest.mark.slow
def test_a_checkpoint_changes_no_gradient(device):
    got, wanted = deep_gradients(checkpoint, blocks=2), deep_gradients(plain, blocks=2)
    Tensor.realize(*got, *wanted)
    for a, b in zip(got, wanted, strict=True):
        np.testing.assert_allclose(a.numpy(), b.numpy(), rtol=1e-5, atol=1e-6)


@pytest.mark.slow
def test_checkpoints_keep_one_block_of_activations_at_a_time():
    with_them, without = (
        schedule_of(*deep_gradients(wrap, 4096, 32, 8)).arena_bytes for wrap in (checkpoint, plain)
    )
    assert with_them < without / 3


def test_a_checkpoint_takes_trees_and_second_derivatives():
    x, held = Tensor([1.0, 2.0]), Tensor([5.0])
    out = checkpoint(lambda a: {"cube": a * a * a, "same": held, "count": 3}, x)
    (first,) = out["cube"].realize().sum().gradient(x)
    assert first.sum().gradient(x)[0].tolist() == [6, 12]
    assert out["same"] is held and out["count"] == 3


def test_function_names_its_block_under_debug(capsys):
    class Model:
        @function
        def __call__(self, x):
            return x * 2

    with Context(DEBUG=2):
        assert Model()(Tensor([1, 2])).tolist() == [2, 4]
        assert TinyJit(Model())(Tensor([3, 4])).tolist() == [6, 8]
        (Tensor([1, 2]) * 3).realize()
    assert capsys.readouterr().err.count("Model.__call__:") == 2


@pytest.mark.parametrize("kind", ["plain", "causal", "bias", "mask"])
@pytest.mark.slow
def test_attention_in_blocks_matches_pytorch(device, monkeypatch, kind):
    monkeypatch.setattr(attention, "BLOCK_SCORES", 1)
    monkeypatch.setattr(attention, "MIN_BLOCK_ROWS", 8)
    monkeypatch.setattr(attention, "CAUSAL_LENGTHS", 2)
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(s, np.float32) for s in ((2, 23, 4), (2, 26, 4), (2, 26, 5))]
    arrays += [rng.standard_normal((23, 26), np.float32)] * (kind == "bias")
    mask = [rng.random((2, 1, 26)) > 0.3] * (kind == "mask")
    ours, theirs = list(map(Tensor, arrays)), [torch.tensor(a, requires_grad=True) for a in arrays]
    options = {"is_causal": kind == "causal"}
    got = Tensor.scaled_dot_product_attention(*ours, *mask, **options)
    sdpa = torch.nn.functional.scaled_dot_product_attention
    wanted = sdpa(*theirs, *map(torch.tensor, mask), **options)
    results = [got, *got.square().sum().gradient(*ours)]
    Tensor.realize(*results)
    oracle = [wanted, *torch.autograd.grad(wanted.square().sum(), theirs)]
    for a, b in zip(results, oracle, strict=True):
        np.testing.assert_allclose(a.numpy(), b.detach().numpy(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("causal", [False, True])
def test_long_attention_never_holds_its_scores(causal):
    q, k, v = (Tensor(np.zeros((1, 8192, 64), np.float32)) for _ in range(3))
    y = q.scaled_dot_product_attention(k, v, is_causal=causal)
    schedule = schedule_of(y, *y.square().sum().gradient(q, k, v))
    assert schedule.arena_bytes < 8192 * 8192 * 4 / 3
    assert len(set(map(format_kernel, schedule.kernels))) < 80


def test_the_parts_of_a_long_cat_share_their_kernels(device):
    parts = [Tensor([float(i), -1.0]) for i in range(40)]
    joined = Tensor.cat(parts)
    grads = (joined * joined).sum().gradient(*parts)
    assert len({kernel.source for kernel in joined.schedule(*grads)}) <= 4
    joined.realize(*grads)
    assert joined.tolist()[-4:] == [38, -1, 39, -1] and grads[17].tolist() == [34, -2]


def test_a_gradient_by_a_tensor_inside_a_checkpoint():
    view = Tensor([1.0, 2.0]).reshape(2, 1)
    view += 1
    assert checkpoint(lambda a: (a * a).sum(), view).gradient(view)[0].tolist() == [[4], [6]]
    inner, outer, part = checkpoint(lambda x: (a := x * 2, b := a * a, b[:1]), Tensor([1.0, 2.0]))
    assert outer.sum().gradient(inner)[0].tolist() == [4, 8]
    part.zero_()
    assert outer.tolist() == [0, 16]


def test_a_rule_may_take_a_gradient_itself():
    cube = custom_gradient(lambda grad, y, x: (x**3).gradient(x, gradient=grad))(Tensor.clone)
    x = Tensor([3.0], requires_grad=True)
    cube(x).backward()
    assert (x.grad.item(), x.grad.requires_grad) == (27, None)
