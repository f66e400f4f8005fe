"""A call of a subgraph has the values of its body, however its outputs are read."""

import pytest

from tinygrad import Context, Tensor, no_grad
from tinygrad.errors import CheckError
from tinygrad.tensor.calls import as_call
from tinygrad.uop.ops import Op


@as_call
def both(x, y, scale):
    return [x * scale + y, (x - 1).sqrt().sum(), y]


@no_grad()
def test_outputs_can_be_read_in_any_order_and_fuse_with_their_readers(device):
    x, y = Tensor([2.0, 5.0]), Tensor([1.0, 1.0])
    for scale in (2, 2.5, 2):
        first, second, third = both(x, y, scale)
        assert first.uop.op is Op.OUTPUT and first.uop.src == second.uop.src
        assert device == "NUMPY" or len((first + 1).schedule()) == 1
        assert (second.item(), third.tolist()) == (3, [1, 1])
        assert both(first, first, 1)[0].tolist() == [4 * scale + 2, 10 * scale + 2]


def test_a_gradient_passes_through_a_formula():
    x = Tensor([2.0, 5.0])
    assert both(x, x, 3)[0].sum().gradient(x)[0].tolist() == [4, 4]


@no_grad()
def test_check_finds_a_nan_in_a_call_from_before_it_was_on():
    root = both(Tensor([0.0]), Tensor([0.0]), 1)[1]
    with Context(CHECK=1), pytest.raises(CheckError, match="NaN"):
        root.item()
