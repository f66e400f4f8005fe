"""Second and third derivatives at zeros, corners and extremes, where differences cannot judge."""

import numpy as np
import pytest
import table_elementwise
import torch
import torch.nn.functional as F

from tinygrad import Context, Tensor

EDGES = [1e-30, 1e-8, 0.5, 1, 3, 10, 50, 100, 1e4, 1e10]
NOT_DIFFERENTIABLE = ("isnan", "isinf", "isfinite", "logical_not")
FUNCTIONS = [entry for entry in table_elementwise.FUNCTIONS if entry.op not in NOT_DIFFERENTIABLE]
# Their second derivative jumps at 0. We give the one from the left, and PyTorch the other.
JUMP_AT_ZERO = ("elu", "celu", "selu")
LOGITS = [0, 0, 1, -200, 200]

# name: (ours, PyTorch's, the point)
COUPLED = {
    "prod": (Tensor.prod, lambda x: x[0] * x[1] * x[2] * x[3] * x[4], [0, 2, 0, 3, 0]),
    "cumprod": (
        Tensor.cumprod,
        lambda x: x[0] * (1 + x[1] * (1 + x[2] * (1 + x[3] * (1 + x[4])))),
        [2, 0, 3, 0, 0],
    ),
    "logcumsumexp": (
        Tensor.logcumsumexp,
        lambda x: sum(x[: n + 1].logsumexp(0) for n in range(5)),
        [-200, 0, 0, 1, 200],
    ),
    "logaddexp": (lambda x: x.logaddexp(0), lambda x: -F.logsigmoid(-x), LOGITS),
    "binary_crossentropy_logits": (
        lambda x: x.binary_crossentropy_logits(0.25, "sum"),
        lambda x: -0.25 * F.logsigmoid(x) - 0.75 * F.logsigmoid(-x),
        LOGITS,
    ),
    "pow": (lambda x: x**0 + x**4 + 0 ** x.exp(), lambda x: x * x * x * x, [0, 0, 1, -2, 3]),
}


def derivatives(y, x, gradient):
    """The first three. Each differentiates a sum of the last, weighted to tell elements apart."""
    found = []
    for _ in range(3):
        y = gradient(y.sum(), x)
        found.append(y)
        y = y * type(x)([1.0 + place / 8 for place in range(len(x))])
    return found


def our_gradient(y, x):
    return y.gradient(x)[0]


def their_gradient(y, x):
    if not y.requires_grad:
        return torch.zeros_like(x)
    return torch.autograd.grad(y, x, create_graph=True, materialize_grads=True)[0]


def compare(ours, oracle, point):
    x, their_x = Tensor(point, dtype="float32"), torch.tensor(point).float().requires_grad_()
    found = derivatives(ours(x), x, our_gradient)
    Tensor.realize(*found)
    expected = derivatives(oracle(their_x), their_x, their_gradient)
    for order, (values, wanted) in enumerate(zip(found, expected, strict=True), 1):
        is_finite = wanted.isfinite().numpy()
        assert is_finite.any()
        np.testing.assert_allclose(
            values.numpy()[is_finite],
            wanted.numpy(force=True)[is_finite],
            rtol=1e-4,
            atol=2e-5,
            err_msg=f"order {order}",
        )


@pytest.mark.parametrize("entry", FUNCTIONS, ids=lambda entry: entry.name)
def test_a_function_has_pytorchs_derivatives_wherever_those_are_finite(entry):
    ours = entry.ours or getattr(Tensor, entry.op)
    oracle = entry.oracle or getattr(torch.Tensor, entry.op)
    zero = [] if entry.op in JUMP_AT_ZERO else [0]
    with Context(DEV="NUMPY"):
        compare(ours, oracle, [*zero, *EDGES, *(-edge for edge in EDGES)])


@pytest.mark.parametrize("name", COUPLED)
@pytest.mark.parametrize("on", ["CPU", "NUMPY"])
def test_zeros_and_extremes_spoil_no_order(on, name):
    with Context(DEV=on):
        compare(*COUPLED[name])
