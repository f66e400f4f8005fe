"""A call of a subgraph has the values of its body, however its outputs are read."""

import numpy as np
import pytest

from tinygrad import Context, Tensor, TinyJit, nn, no_grad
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


@as_call
def scaled_and_total(x, scale, unused):
    return [x * scale, x.sum(0).exp(), (x + 1).T]


@no_grad()
def test_a_small_body_with_many_uses_stays_a_call(compiled_device, keys_asked_for):
    def results():
        rows = Tensor(np.linspace(-1, 1, 40 * 6, dtype=np.float32).reshape(40, 3, 2))
        made = []
        for i in range(40):
            x = (rows[i].T, rows[i].T.contiguous(), Tensor.ones(2, 3), *made[-1:])[i % 4]
            scale = Tensor(2.0) if i % 5 else x.max()
            first, total, _ = scaled_and_total(x, scale, x)
            made += total + 1, first
        Tensor.realize(*made)
        return [x.numpy() for x in made]

    got = results()
    assert any(node[0] is Op.CALL for key in keys_asked_for for node in key.nodes)
    with Context(DEV="NUMPY"):
        for ours, wanted in zip(got, results(), strict=True):
            np.testing.assert_allclose(ours, wanted, rtol=1e-5)


@pytest.mark.parametrize("wrap", [lambda step: step, TinyJit])
@Tensor.train()
def test_adamw_over_many_small_tensors_moves_each_as_it_would_alone(compiled_device, wrap):
    def trained(count):
        weights = [Tensor(np.full((2, 3), i + 1, np.float32)) for i in range(count)]
        optimizer = nn.optim.AdamW(weights, lr=0.1)

        @wrap
        def step():
            optimizer.zero_grad()
            sum(w.T.square().sum() for w in weights).backward()
            optimizer.step()

        for _ in range(3):
            step()
        return [w.tolist() for w in weights]

    assert trained(40)[:3] == trained(3)
