"""Attention's tile kernels, forward and backward, against PyTorch."""

import numpy as np
import pytest
import torch

from tinygrad import Context, Tensor, jvp, vmap
from tinygrad.schedule import attention

CASES = {
    "causal": ((2, 2, 101, 20), 2, 101, {"is_causal": True}),
    "two passes": ((1, 1, 70, 8), 1, 130, {}),
    "grouped": ((1, 6, 33, 16), 2, 50, {"enable_gqa": True, "is_causal": True}),
    "sliding": ((2, 2, 150, 8), 2, 150, {"is_causal": True, "window": 17}),
    "two-sided window": ((1, 2, 60, 8), 2, 40, {"window": 9}),
    "keys in parts": ((1, 2, 1030, 4), 2, 1026, {"is_causal": True, "window": 600}),
    "one query": ((2, 2, 1, 16), 2, 40, {}),
}


@pytest.fixture(autouse=True)
def fused_at_any_length(monkeypatch):
    monkeypatch.setattr(attention, "is_blocked", lambda *_: True)
    with Context(CACHE=0):
        yield


def operands(shape, heads, keys):
    rng, shared = np.random.default_rng(0), (shape[0], heads, keys, shape[-1])
    return [rng.standard_normal(own, "f") for own in (shape, shared, shared, shape)]


def ours(arrays, mask=None, **options):
    *qkv, g = map(Tensor, arrays)
    y = Tensor.scaled_dot_product_attention(*qkv, None if mask is None else Tensor(mask), **options)
    return [y, *y.gradient(*qkv, gradient=g)]


def assert_as_in_torch(found, arrays, bias, **options):
    *qkv, g = (torch.tensor(x, requires_grad=True) for x in arrays)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        y = torch.nn.functional.scaled_dot_product_attention(*qkv, torch.tensor(bias), **options)
    Tensor.realize(*found)
    for a, b in zip(found, [y, *torch.autograd.grad(y, qkv, g)], strict=True):
        np.testing.assert_allclose(a.numpy(), b.detach().numpy(), rtol=1e-4, atol=2e-5)


def check(shape, heads, keys, options):
    arrays, queries = operands(shape, heads, keys), shape[-2]
    mask = np.random.default_rng(1).random((shape[0], 1, queries, keys)) < 0.8
    mask[0, 0, -1] = False
    ahead = np.arange(keys) - np.arange(queries)[:, None]
    is_seen = mask & (abs(ahead) < options.get("window", 10_000))
    is_seen &= (ahead <= 0) | (not options.get("is_causal"))
    found = ours(arrays, mask, **options)
    assert_as_in_torch(found, arrays, is_seen, enable_gqa=options.get("enable_gqa", False))


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name):
    check(*CASES[name])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["grouped", "sliding"])
def test_values_and_gradients_on_every_target(any_target, name):
    check(*CASES[name])


def test_the_gradient_is_a_few_kernels_and_none_is_a_product(compiled_device):
    first, *rest = ours(operands((2, 2, 64, 8), 2, 64), is_causal=True)
    kinds = [str(kernel) for kernel in first.schedule(*rest)]
    assert len(kinds) <= 4 and not any("contract_" in kind for kind in kinds)


def test_new_lengths_compile_nothing(compiles):
    for turn, n in enumerate((40, 50, 61, 33, 47, 80)):
        before = len(compiles)
        check((2, 2, n, 8), 2, n + 3, {"is_causal": True})
        assert turn < 3 or len(compiles) == before


def test_a_huge_bias_on_a_whole_row_keeps_its_weights():
    arrays, bias = operands((2, 2, 40, 8), 2, 40), np.zeros((40, 40), "f")
    bias[3] = -1e9
    assert_as_in_torch(ours(arrays, bias), arrays, bias)


def test_a_bias_gets_its_gradient():
    q, bias = Tensor(operands((2, 2, 20, 8), 2, 20)[0]), Tensor.randn(20, 20)
    plain = (q @ q.transpose(-1, -2) / 8**0.5 + bias).softmax(-1) @ q
    pair = (
        y.sin().sum().gradient(q, bias) for y in (q.scaled_dot_product_attention(q, q, bias), plain)
    )
    for found, wanted in zip(*pair, strict=True):
        np.testing.assert_allclose(found.numpy(), wanted.numpy(), atol=1e-4)


@pytest.mark.slow
@Tensor.train()
def test_dropout_drops_the_same_weights_in_both_passes(device):
    q, k, _, g = map(Tensor, operands((2, 2, 48, 48), 2, 48))
    v = Tensor.eye(48).expand(2, 2, 48, 48).contiguous()
    dropped = q.scaled_dot_product_attention(k, v, dropout_p=0.25)
    Tensor.realize(dropped, *(found := dropped.gradient(q, k, v, gradient=g)))
    is_kept = dropped.numpy() > 0
    assert abs(is_kept.mean() - 0.75) < 0.02 and abs(is_kept.mean(-2).std() - 0.0625) < 0.015
    plain = Tensor(is_kept).where((q @ k.transpose(-1, -2) / 48**0.5).softmax(-1) / 0.75, 0) @ v
    for a, b in zip([dropped, *found], [plain, *plain.gradient(q, k, v, gradient=g)], strict=True):
        np.testing.assert_allclose(a.numpy(), b.numpy(), atol=1e-5)


def test_its_gradient_can_be_transformed():
    def slope(attend):
        return lambda q: attend(q).sin().sum().gradient(q)[0]

    fused = slope(lambda q: q.scaled_dot_product_attention(q, q))
    plain = slope(lambda q: (q @ q.transpose(-1, -2) / 8**0.5).softmax(-1) @ q)
    q = Tensor(operands((2, 2, 20, 8), 2, 20)[0])
    for use in (
        lambda f: f(q).square().sum().gradient(q)[0],
        lambda f: vmap(f)(q),
        lambda f: jvp(f, (q,), (q,))[1],
        lambda f: f(q.shard(("CPU", "CPU:1"), 0)),
    ):
        np.testing.assert_allclose(use(fused).numpy(), use(plain).numpy(), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("window", [0, -1, 1.5])
def test_a_window_is_a_positive_integer(window):
    with pytest.raises((TypeError, ValueError), match="window"):
        Tensor.scaled_dot_product_attention(*Tensor.ones(3, 2, 2), window=window)
