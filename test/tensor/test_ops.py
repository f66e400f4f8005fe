"""One table of ops: each is checked for its values, and for its gradient against differences."""

import math

import numpy as np
import pytest

from tinygrad import Context, Tensor, dtypes


def softmax(a, axis=-1):
    return np.exp(a) / np.exp(a).sum(axis, keepdims=True)


def normalize(a, axis):
    return (a - a.mean(axis, keepdims=True)) / np.sqrt(a.var(axis, keepdims=True) + 1e-5)


def windows(a, kernel, stride=1, dilation=1, padding=0, fill=0.0):
    a = np.pad(a, [(0, 0), (0, 0), *[(padding, padding)] * 2], constant_values=fill)
    span = [dilation * (k - 1) + 1 for k in kernel]
    spread = np.lib.stride_tricks.sliding_window_view(a, span, (2, 3))
    return spread[:, :, ::stride, ::stride, ::dilation, ::dilation]


def convolve(a, w, groups=1, **options):
    pairs = zip(np.split(a, groups, 1), np.split(w, groups), strict=True)
    parts = [
        np.einsum("nchwij,ocij->nohw", windows(x, f.shape[2:], **options), f) for x, f in pairs
    ]
    return np.concatenate(parts, 1)


def attend(q, k, v, bias=0.0):
    return softmax(q @ k.swapaxes(-1, -2) / math.sqrt(q.shape[-1]) + bias) @ v


def same(formula, *shapes):
    return formula, formula, *shapes


erf = np.vectorize(math.erf)
M, IMAGE = (3, 5), (2, 4, 6, 5)
HEADS = (2, 4, 3, 5)
MASK = np.array([[1, 0, 1], [0, 1, 0], [1, 1, 0]], bool)
LABELS = np.array([4, 0, 2], np.int32)
STRIDED = {"stride": 2, "dilation": 2, "padding": 1, "groups": 2}

# name: (ours, NumPy's, the shapes of the operands)
OPS = {
    "arithmetic": same(lambda a, b: (a + b) * (1 - a) / (b * b + 1) - (-b), M, (5,)),
    "pow": same(lambda a, b: abs(a) ** b + 2**a + a**3 + abs(a) ** -0.5, M, (3, 1)),
    "maximum": (Tensor.maximum, np.maximum, M, (5,)),
    "minimum": (Tensor.minimum, np.minimum, M, (5,)),
    "clamp": (lambda x: x.clamp(-0.5, 0.7), lambda a: a.clip(-0.5, 0.7), M),
    "where": (lambda x, y: (x > 0).where(x, y), lambda a, b: np.where(a > 0, a, b), M, (5,)),
    "masked_fill": (lambda x: x.masked_fill(MASK, 2), lambda a: np.where(MASK, 2, a), (3, 3)),
    **{
        name: (getattr(Tensor, name), getattr(np, name), M)
        for name in ("exp", "sin", "cos", "tanh", "square", "reciprocal", "floor", "ceil")
    },
    "log": (lambda x: x.abs().log(), lambda a: np.log(abs(a)), M),
    "sqrt": (lambda x: x.abs().sqrt(), lambda a: abs(a) ** 0.5, M),
    "rsqrt": (lambda x: x.abs().rsqrt(), lambda a: abs(a) ** -0.5, M),
    "erf": (Tensor.erf, erf, M),
    "relu": (Tensor.relu, lambda a: np.maximum(a, 0), M),
    "leaky_relu": (Tensor.leaky_relu, lambda a: np.maximum(a, 0.01 * a), M),
    "sigmoid": (Tensor.sigmoid, lambda a: 1 / (1 + np.exp(-a)), M),
    "silu": (Tensor.silu, lambda a: a / (1 + np.exp(-a)), M),
    "gelu": (
        Tensor.gelu,
        lambda a: a / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (a + 0.044715 * a**3))),
        M,
    ),
    "exact gelu": (lambda x: x.gelu("none"), lambda a: a / 2 * (1 + erf(a / math.sqrt(2))), M),
    "sum": same(lambda a: a.sum(axis=(0, -1), keepdims=True), HEADS),
    "prod": same(lambda a: a.prod(axis=1), M),
    "max": same(lambda a: a.max(axis=0), M),
    "min": same(lambda a: a.min(), M),
    "mean": same(lambda a: a.mean(axis=-1), M),
    "var": (lambda x: x.var(dim=1), lambda a: a.var(1, ddof=1), M),
    "std": (lambda x: x.std(correction=0), np.std, M),
    "logsumexp": (lambda x: x.logsumexp(1), lambda a: np.log(np.exp(a).sum(1)), M),
    "softmax": (Tensor.softmax, softmax, M),
    "log_softmax": (lambda x: x.log_softmax(0), lambda a: np.log(softmax(a, 0)), M),
    "cumsum": same(lambda a: a.cumsum(1), M),
    "sort": (lambda x: x.sort()[0], np.sort, M),
    "topk": (lambda x: x.topk(2, dim=0)[0], lambda a: np.sort(a, 0)[:0:-1], M),
    "views": same(lambda a: a.T.reshape(5, 3)[::-2, None, 1:], M),
    "expand": (lambda x: x.expand(2, -1, 5), lambda a: np.broadcast_to(a, (2, *M)), (3, 1)),
    "repeat": (lambda x: x.repeat(2, 1, 2), lambda a: np.tile(a, (2, 1, 2)), M),
    "pad": (
        lambda x: x.pad((2, -1, 0, 1), value=3),
        lambda a: np.pad(a[:, :-1], ((0, 1), (2, 0)), constant_values=3),
        M,
    ),
    "cat": (lambda x, y: x.cat(y, x, dim=1), lambda a, b: np.hstack([a, b, a]), M, (3, 2)),
    "stack": (lambda *x: Tensor.stack(x, dim=-1), lambda *a: np.stack(a, -1), M, M),
    "split": (lambda x: x.split(2, 1)[0] * x.split(2, 1)[2], lambda a: a[:, :2] * a[:, 4:], M),
    "triu": (lambda x: x.triu(1), lambda a: np.triu(a, 1), M),
    "tril": (lambda x: x.tril(-1), lambda a: np.tril(a, -1), M),
    "repeated picks": same(lambda a: a[[2, 0, 2], 1:], M),
    "gather": (
        lambda x: x.gather(1, Tensor(LABELS[:, None])),
        lambda a: a[range(3), LABELS][:, None],
        M,
    ),
    "matmul": same(lambda a, b: a @ b, (2, 1, 3, 5), (4, 5, 2)),
    "vector products": same(lambda a, b: (a @ b) @ a, M, (5,)),
    "linear": (Tensor.linear, lambda a, w, b: a @ w + b, M, (5, 2), (2,)),
    "conv2d": (
        lambda x, w, b: x.conv2d(w, b, padding=1),
        lambda a, w, b: convolve(a, w, padding=1) + b[:, None, None],
        *(IMAGE, (3, 4, 3, 3), (3,)),
    ),
    "strided conv2d": (
        lambda x, w: x.conv2d(w, **STRIDED),
        lambda a, w: convolve(a, w, **STRIDED),
        *(IMAGE, (6, 2, 3, 2)),
    ),
    "max_pool2d": (
        lambda x: x.max_pool2d(3, 2, padding=1),
        lambda a: windows(a, (3, 3), 2, padding=1, fill=-np.inf).max((4, 5)),
        IMAGE,
    ),
    "avg_pool2d": (
        lambda x: x.avg_pool2d(3, 2, padding=1, count_include_pad=False),
        lambda a: np.nanmean(windows(a, (3, 3), 2, padding=1, fill=np.nan), (4, 5)),
        IMAGE,
    ),
    "layernorm": (Tensor.layernorm, lambda a: normalize(a, -1), M),
    "batchnorm": (Tensor.batchnorm, lambda a, w, b, m, s: (a - m) * s * w + b, M, *[(5,)] * 4),
    "causal attention": (
        lambda *x: Tensor.scaled_dot_product_attention(*x, is_causal=True),
        lambda *a: attend(*a, np.where(np.tri(3), 0, -np.inf)),
        *[HEADS] * 3,
    ),
    "masked attention with shared heads": (
        lambda *x: Tensor.scaled_dot_product_attention(*x, MASK, enable_gqa=True),
        lambda q, k, v: attend(q, k.repeat(2, 1), v.repeat(2, 1), np.where(MASK, 0, -np.inf)),
        *(HEADS, (2, 2, 3, 5), (2, 2, 3, 2)),
    ),
    "biased attention": (Tensor.scaled_dot_product_attention, attend, *[HEADS] * 3, (3, 3)),
    "cross_entropy": (
        lambda x: x.cross_entropy(LABELS, label_smoothing=0.2),
        lambda a: -(np.log(softmax(a)) * (np.eye(5)[LABELS] * 0.8 + 0.04)).sum(1).mean(),
        M,
    ),
    "cross_entropy of chances": (
        lambda x, y: x.cross_entropy(y.softmax(), "sum"),
        lambda a, b: -(np.log(softmax(a)) * softmax(b)).sum(),
        *(M, M),
    ),
    "sparse_categorical_crossentropy": (
        lambda x: x.sparse_categorical_crossentropy(LABELS, ignore_index=0, reduction="none"),
        lambda a: -np.log(softmax(a))[range(3), LABELS] * (LABELS != 0),
        M,
    ),
}


def sample(name):
    """The op, its reference, float64 operands that float32 holds exactly, and output weights."""
    ours, reference, *shapes = OPS[name]
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, np.float32).astype(np.float64) for shape in shapes]
    return ours, reference, arrays, rng.standard_normal(np.shape(reference(*arrays)))


def differences(function, arrays, step=1e-6):
    """The gradient of a scalar function with respect to each array, by central differences."""
    gradients = [np.zeros_like(array) for array in arrays]
    for array, gradient in zip(arrays, gradients, strict=True):
        for index in np.ndindex(array.shape):
            middle = array[index]
            for sign in (1, -1):
                array[index] = middle + sign * step
                gradient[index] += sign * function(*arrays) / (2 * step)
            array[index] = middle
    return gradients


def check_value_and_gradient(name, dtype, tolerance):
    ours, reference, arrays, weights = sample(name)
    tensors = [Tensor(array, dtype=dtype) for array in arrays]
    result = ours(*tensors)
    gradients = result.gradient(*tensors, gradient=Tensor(weights, dtype=dtype))
    result.realize(*gradients)
    expected = [
        reference(*arrays),
        *differences(lambda *a: (reference(*a) * weights).sum(), arrays),
    ]
    for found, wanted in zip([result, *gradients], expected, strict=True):
        assert (found.shape, found.dtype) == (np.shape(wanted), dtype)
        np.testing.assert_allclose(found.numpy(), wanted, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", OPS)
def test_float32_values_and_gradients_match_numpy(device, name):
    check_value_and_gradient(name, dtypes.float32, 2e-5)


@pytest.mark.parametrize("name", OPS)
def test_float64_values_and_gradients_match_numpy(name):
    check_value_and_gradient(name, dtypes.float64, 2e-7)


@pytest.mark.parametrize("name", OPS)
def test_second_derivatives_match_differences_of_the_first(name):
    ours, _, arrays, weights = sample(name)
    directions = [np.cos(np.arange(a.size)).reshape(a.shape) for a in arrays]

    def gradients_at(distance):
        tensors = [Tensor(a + distance * d) for a, d in zip(arrays, directions, strict=True)]
        return tensors, (ours(*tensors).square() * weights).sum().gradient(*tensors)

    with Context(DEV="NUMPY"):
        tensors, first = gradients_at(0)
        second = sum((g * d).sum() for g, d in zip(first, directions, strict=True))
        ahead, behind = gradients_at(1e-6)[1], gradients_at(-1e-6)[1]
        for found, a, b in zip(second.gradient(*tensors), ahead, behind, strict=True):
            expected = (a.numpy() - b.numpy()) / 2e-6
            np.testing.assert_allclose(found.numpy(), expected, rtol=1e-5, atol=1e-5)
