"""How many kernels the standard patterns take."""

import numpy as np
import pytest

from tinygrad import Context, GlobalCounters, Tensor, nn

# The kernels, and a function of two 32x32 matrices and a row.
PATTERNS = {
    "elementwise chain": (1, lambda x, w, b: ((x + w) * b).exp().relu() - 1),
    "chain of views": (1, lambda x, w, b: x.T.reshape(8, 128)[1::2].flip(1).pad((1, 2)) + 1),
    "matmul, bias, relu": (1, lambda x, w, b: (x @ w + b).relu()),
    "matmul, bias, gelu, residual": (1, lambda x, w, b: (x @ w.T + b).gelu() + x),
    "product written by hand": (1, lambda x, w, b: (x[:, :, None] * w[None]).sum(1)),
    "two layers": (2, lambda x, w, b: (x @ w + b).relu() @ w),
    "softmax": (1, lambda x, w, b: x.softmax(-1)),
    "log_softmax of columns": (1, lambda x, w, b: x.log_softmax(0)),
    "layernorm, scale, shift": (1, lambda x, w, b: x.layernorm() * b + b),
    "variance": (1, lambda x, w, b: x.var(1)),
    "map, sum, map": (1, lambda x, w, b: (x - w).square().sum(1).sqrt()),
}


def normal(*shape):
    return Tensor(np.random.default_rng(shape).standard_normal(shape, np.float32))


def kernels_for(work):
    before = GlobalCounters.kernel_count
    work()
    return GlobalCounters.kernel_count - before


@pytest.mark.parametrize("name", PATTERNS)
def test_a_standard_pattern_fuses(compiled_device, name):
    count, function = PATTERNS[name]
    with Context(DEV="NUMPY"):
        wanted = function(normal(32, 32), normal(1024).reshape(32, 32), normal(32)).numpy()
    result = function(normal(32, 32), normal(1024).reshape(32, 32), normal(32))
    assert kernels_for(result.realize) == count
    np.testing.assert_allclose(result.numpy(), wanted, rtol=1e-4, atol=1e-4)


def test_siblings_over_one_domain_share_a_kernel(compiled_device):
    x = normal(100)
    assert kernels_for(lambda: Tensor.realize(x + 1, x * 2, x.exp())) == 1


def test_reshaping_a_realized_tensor_needs_no_kernel(compiled_device):
    assert kernels_for(normal(4, 6).reshape(3, 8).realize) == 0


def test_adam_takes_one_kernel_per_parameter_and_one_for_its_step_counts(compiled_device):
    params = [normal(*shape).requires_grad_() for shape in [(8, 9), (9,), (9, 5), (5,)]]
    optimizer = nn.optim.Adam(params)
    for _ in range(2):
        for param in params:
            param.grad = normal(*param.shape)
        with Tensor.train():
            count = kernels_for(optimizer.step)
    assert count == len(params) + 1


def test_compressed_weights_are_unpacked_inside_a_product(cpu_target):
    rng = np.random.default_rng(0)
    x, q = rng.integers(-3, 4, (19, 288)), rng.integers(-8, 8, (301, 9, 32), np.int8)
    scales = rng.integers(1, 3, (301, 9, 1)).astype(np.float32)
    whole = (q * scales).reshape(301, 288)
    quantised = (Tensor(q) * Tensor(scales)).reshape(301, 288)
    for weight in (quantised, Tensor(whole, dtype="bfloat16")):
        product = Tensor(x, dtype="float32") @ weight.T
        assert len(product.schedule()) == 1
        np.testing.assert_array_equal(product.numpy(), x @ whole.T)
