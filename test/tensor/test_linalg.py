"""QR and the SVD on hard matrices, and the order in which einsum multiplies."""

import numpy as np
import pytest
import torch

from tinygrad import Context, Tensor, TinyJit
from tinygrad.compiler import driver as compiler
from tinygrad.uop.graph_key import pending
from tinygrad.uop.ops import Op


def hard_matrices(size, dtype):
    rng, place = np.random.default_rng(0), np.arange(size)
    left, right = np.linalg.qr(rng.standard_normal((2, size, size)))[0]
    spectra = [np.logspace(0, -15, size), 1 + 1e-3 * rng.random(size), 1 + place % 2, place % 2]
    ones, noise = np.ones((size, size)), rng.standard_normal((size, size))
    others = [ones, 0 * ones, np.triu(ones), np.eye(size), noise, noise * 1e25, noise * 1e-25]
    return np.stack([*(left * values @ right for values in spectra), *others]).astype(dtype)


def assert_close(found, expected, scale):
    """Within a few roundings for each column, relative to `scale`."""
    bound = 4 * found.shape[-1] * np.finfo(found.dtype).eps
    assert (abs(found - expected) <= bound * scale).all()


def assert_orthonormal_columns(q):
    assert_close(q.swapaxes(1, 2) @ q, np.eye(q.shape[2]), 1)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.slow
def test_hard_matrices_are_factored_to_rounding(dtype):
    a = hard_matrices(20, dtype)[..., :19]
    values = np.linalg.svd(a.astype(np.float64))[1][:, None]
    q, r, u, s, vh = (x.numpy() for x in (*Tensor(a).qr("complete"), *Tensor(a).svd()))
    for basis in (q, u, vh):
        assert_orthonormal_columns(basis)
    assert (np.tril(r, -1) == 0).all()
    assert (np.diff(s) <= 0).all()
    assert_close(q @ r, a, values[..., :1])
    assert_close(u[..., :19] * s[:, None] @ vh, a, values[..., :1])
    assert_close(s[:, None], values, values[..., :1])


def test_a_nan_spoils_only_its_own_matrix():
    s = Tensor([[[1, np.nan], [0, 1]], [[3, 0], [0, -4]]]).svd()[1]
    np.testing.assert_array_equal(s.numpy(), [[np.nan, np.nan], [4, 3]])


def test_an_empty_matrix_has_a_full_basis():
    assert [x.tolist() for x in Tensor.ones(2, 0).svd()] == [[[1, 0], [0, 1]], [], []]


def test_repeated_singular_values_have_a_gradient_where_it_is_defined():
    x = Tensor.eye(3, 2) * 2
    u, s, vh = x.svd(full_matrices=False)
    np.testing.assert_allclose(s.sum().gradient(x)[0], np.eye(3, 2), atol=1e-6)
    nearest_rotation = u @ vh
    expected = [[0, 0.25], [-0.25, 0], [0, 0]]
    np.testing.assert_allclose(nearest_rotation[0, 1].gradient(x)[0], expected, atol=1e-6)


@pytest.mark.parametrize(("name", "reduced"), [("qr", "reduced"), ("svd", False)])
def test_third_derivatives_match_pytorch(name, reduced):
    array = np.random.default_rng(0).standard_normal((4, 3))
    theirs = torch.tensor(array, requires_grad=True)
    expected = sum((part**4).sum() for part in getattr(torch.linalg, name)(theirs, reduced))
    with Context(DEV="NUMPY"):
        ours = Tensor(array)
        found = sum((part**4).sum() for part in getattr(ours, name)(reduced))
        for _ in range(3):
            found = found.gradient(ours)[0].sin().sum()
            expected = torch.autograd.grad(expected, theirs, create_graph=True)[0].sin().sum()
        np.testing.assert_allclose(found.item(), expected.item(), rtol=1e-7)


@pytest.mark.slow
def test_factors_and_their_gradients_are_the_same_under_the_jit():
    def step(x):
        q, r = x.qr()
        s = x.svd()[1]
        return q, s, (r.sum() + s[0]).gradient(x)[0]

    jitted = TinyJit(step)
    for seed in range(2):
        array = np.random.default_rng(seed).standard_normal((10, 9), np.float32)
        for found, expected in zip(jitted(Tensor(array)), step(Tensor(array)), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.slow
def test_the_steps_of_an_svd_share_their_kernels(monkeypatch):
    generated, generate = [], compiler.generate
    monkeypatch.setattr(compiler, "generate", lambda *a: generated.append(a) or generate(*a))
    with Context(DEV="CPU", CACHE=0):
        Tensor.realize(*Tensor.rand(64, 64).svd())
    assert 0 < len(generated) < 60


def test_einsum_takes_the_cheap_order():
    matrix, vector = Tensor.ones(8, 8).realize(), Tensor.ones(8).realize()
    result = Tensor.einsum("ij,jk,kl,l", matrix, matrix, matrix, vector)
    products = [node.shape for node in pending([result.uop]) if node.op is Op.CONTRACT]
    assert products == [(8,)] * 3
