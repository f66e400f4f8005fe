"""Residuals of factorisations and transforms at sizes that take several panels or passes."""

import numpy as np
import pytest

from tinygrad import Tensor, TinyJit, vmap
from tinygrad.errors import LinAlgError

SIZE = 101  # several panels of each size, with spare rows
each_float = pytest.mark.parametrize("dtype", ["float32", "float64"])


def matrices(dtype, rank=SIZE, is_symmetric=False):
    """Two of norm 1, whose singular values fall to 1e-4 in float32 and to 1e-11 in float64."""
    u, v = np.linalg.qr(np.random.default_rng(0).standard_normal((2, 2, SIZE, SIZE)))[0]
    values = np.logspace(0, -4 if dtype == "float32" else -11, SIZE) * (np.arange(SIZE) < rank)
    return ((u * values) @ (u if is_symmetric else v).swapaxes(1, 2)).astype(dtype)


def transposed(x):
    return x.swapaxes(-1, -2)


def doubles(*tensors):
    return [x.numpy().astype(np.float64) for x in tensors]


def assert_small(residual, dtype, scale=1):
    assert abs(residual).max() <= 50 * np.finfo(dtype).eps * scale


@each_float
def test_cholesky_and_solves_have_small_residuals_on_ill_conditioned_matrices(dtype):
    a, definite = matrices(dtype), matrices(dtype, is_symmetric=True)
    b = np.random.default_rng(1).standard_normal((SIZE, 3)).astype(dtype)
    lower, x, inverse = doubles(Tensor(definite).cholesky(), Tensor(a).solve(b), Tensor(a).inv())
    assert (lower == np.tril(lower)).all()
    assert_small(lower @ transposed(lower) - definite, dtype)
    assert_small(a @ x - b, dtype, abs(x).max())
    assert_small(a @ inverse - np.eye(SIZE), dtype, abs(inverse).max())
    sign, size = doubles(*Tensor(a).slogdet())
    expected = np.linalg.slogdet(a.astype(np.float64))
    np.testing.assert_array_equal(sign, expected[0])
    np.testing.assert_allclose(size, expected[1], rtol=1e-5)


@each_float
@pytest.mark.parametrize("rank", [SIZE, 20, 0])
def test_orthogonal_factors_have_small_residuals_at_any_rank(dtype, rank):
    a, symmetric = matrices(dtype, rank), matrices(dtype, rank, is_symmetric=True)
    (q, r), (u, s, vh) = doubles(*Tensor(a).qr()), doubles(*Tensor(a).svd())
    values, vectors = doubles(*Tensor(symmetric).eigh())
    assert_small(q @ r - a, dtype)
    assert_small((u * s[:, None]) @ vh - a, dtype)
    assert_small(symmetric @ vectors - vectors * values[:, None], dtype)
    assert (np.diff(values) >= 0).all()
    for basis in (q, u, vh, vectors):
        assert_small(transposed(basis) @ basis - np.eye(SIZE), dtype)


@each_float
def test_least_squares_of_a_deficient_matrix_finds_its_rank_and_the_shortest_solution(dtype):
    a, b = matrices(dtype, 5), np.ones((2, SIZE, 1), dtype)
    found = Tensor(a).lstsq(b)
    assert found.rank.tolist() == [5, 5]
    expected = np.linalg.pinv(a.astype(np.float64), 1e-5) @ b
    assert_small(found.solution.numpy() - expected, dtype, 10 * abs(expected).max())


@each_float
@pytest.mark.parametrize("op", [Tensor.inv, Tensor.cholesky])
@pytest.mark.parametrize("wrap", [lambda f: f, TinyJit, vmap], ids=["plain", "jit", "vmap"])
def test_one_singular_matrix_in_a_batch_raises(dtype, op, wrap):
    good, run = matrices(dtype, is_symmetric=True), wrap(lambda a: op(a))
    for _ in range(2):
        assert np.isfinite(run(Tensor(good)).numpy()).all()
    bad = np.stack([good[0], matrices(dtype, 20, is_symmetric=True)[1]])
    with pytest.raises(LinAlgError, match=f"{op.__name__}: a matrix is (singular|not positive)"):
        run(Tensor(bad)).numpy()


@each_float
def test_a_singular_matrix_raises_even_where_its_last_pivot_is_rounding_noise(dtype):
    for rows in np.random.default_rng(0).integers(-9, 10, (40, 10, 10)):
        rows[-1] = rows[0] + rows[1]
        for op, a in ((Tensor.inv, rows), (Tensor.cholesky, rows @ rows.T)):
            with pytest.raises(LinAlgError):
                op(Tensor(a.astype(dtype)))


def test_the_scale_of_rows_and_columns_does_not_make_a_matrix_singular():
    rng = np.random.default_rng(0)
    a, scales = rng.standard_normal((10, 10)), np.logspace(-8, 8, 10)
    found = Tensor(np.float32([a * scales, a.T * scales[:, None]])).inv().numpy()
    for inverse in (found[0], found[1].T):
        np.testing.assert_allclose(inverse * scales[:, None], np.linalg.inv(a), atol=1e-3)


def test_the_gradient_of_a_singular_determinant_is_its_cofactors():
    a = Tensor([[1.0, 2.0], [2.0, 4.0]])
    np.testing.assert_allclose(a.det().gradient(a)[0].numpy(), [[4, -2], [-2, 1]], rtol=1e-6)


@each_float
@pytest.mark.parametrize("length", [400, 2048, 2 * 251, 1009])
def test_fourier_transforms_of_smooth_and_prime_lengths(dtype, length):
    x = np.random.default_rng(0).standard_normal((2, length)).astype(dtype)
    spectrum = Tensor(x).rfft().realize()
    assert_small(spectrum.numpy() @ [1, 1j] - np.fft.rfft(x.astype(np.float64)), dtype, length**0.5)
    assert_small(spectrum.irfft(length).numpy() - x, dtype)
