"""A Python number that an op takes is a launch argument, so a new one compiles nothing."""

import pytest

from tinygrad import Tensor
from tinygrad.uop.graph_key import key_of, pending

USES = {
    **{
        name: getattr(Tensor, name)
        for name in (
            *("mod", "fmod", "idiv", "pow", "copysign", "logaddexp", "clamp", "isclose"),
            *("leaky_relu", "elu", "celu", "selu", "hardsigmoid", "hardtanh", "softplus"),
            *("binary_crossentropy", "full_like"),
        )
    },
    "floordiv": lambda x, n: n // x,
    "lerp": lambda x, n: x.lerp(n, n),
    "rtol": lambda x, n: x.allclose(1, rtol=n, atol=n),
    "correction": lambda x, n: x.std(correction=n),
    "pos_weight": lambda x, n: x.binary_crossentropy_logits(x, pos_weight=n),
    "label_smoothing": lambda x, n: x.cross_entropy([0], label_smoothing=n),
    "ignore_index": lambda x, n: x.nll_loss([0], ignore_index=round(10 * n)),
    "linspace": lambda x, n: x * Tensor.linspace(n, 3 * n, 2),
    "normal": lambda x, n: x * Tensor.normal(2, mean=n, std=n),
}


def graph_key(use, number):
    """What programs are cached by, for the result and its gradient."""
    y = use(x := Tensor([[0.25, 0.5]]), number)
    results = [y, *(y.sum().gradient(x) if y.dtype.is_float else ())]
    nodes = [result.uop for result in results]
    return key_of(pending(nodes), nodes, {})[0]


@pytest.mark.parametrize("name", USES)
def test_a_new_number_gives_the_same_program(name):
    assert graph_key(USES[name], 0.3) == graph_key(USES[name], 0.7)
