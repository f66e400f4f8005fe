"""float16 and bfloat16 parameters train with float32 state, and lose no small step."""

import numpy as np
import pytest

from tinygrad import Context, Tensor, TinyJit, dtypes, nn
from tinygrad.nn import optim
from tinygrad.nn.state import get_parameters, get_state_dict, load_state_dict

halves = pytest.mark.parametrize("dtype", [dtypes.float16, dtypes.bfloat16], ids=str)
TINY = 2.0**-13  # under half the gap below 1, in either type


def descent(optimizer, wrap):
    """A step on a gradient of 1."""

    @wrap
    @Tensor.train()
    def step():
        optimizer.zero_grad()
        optimizer.params[0].sum().backward()
        optimizer.step()

    return step


@halves
def test_steps_too_small_for_the_type_add_up(device, dtype):
    w = Tensor([1.0, 1.0], dtype=dtype)
    step = descent(optim.SGD([w], lr=TINY), TinyJit)
    for _ in range(32):
        step()
    assert (w.dtype, w.tolist()) == (dtype, [1 - 32 * TINY] * 2)


@halves
@pytest.mark.parametrize("kind", [optim.Adam, optim.LAMB, optim.LARS, optim.Muon])
def test_a_half_parameter_follows_its_float32_twin(kind, dtype, wrap):
    half, single = (Tensor([[1.0, -2.0]], dtype=d) for d in (dtype, dtypes.float32))
    optimizers = [kind([w], lr=TINY) for w in (half, single)]
    for step in [descent(optimizer, wrap) for optimizer in optimizers] * 4:
        step()
    np.testing.assert_allclose(optimizers[0].master[0].numpy(), single.numpy(), rtol=2e-7)
    state = get_state_dict(optimizers[0])
    assert [name for name in state if state[name].dtype is not dtypes.float32] == ["params.0"]


WRITES = {
    "assign": lambda w: w.assign([4.0, 1.0]),
    "setitem": lambda w: w.__setitem__(0, 4),
    "replace": lambda w: w.replace(Tensor([4.0, 1.0], dtype=w.dtype)),
    "load": lambda w: load_state_dict([w], {"0": [4.0, 1.0]}),
}


@pytest.mark.parametrize("write", WRITES)
def test_the_master_copy_notices_the_elements_that_were_written(write, wrap):
    w = Tensor([1.0, 1.0], dtype="half")
    step = descent(optimizer := optim.SGD([w], lr=TINY), wrap)
    step()
    WRITES[write](w)
    step()
    assert optimizer.master[0].tolist() == [4 - TINY, 1 - 2 * TINY]


def test_a_parameter_may_become_half_after_its_optimizer_is_made(wrap):
    w = Tensor([1.0])
    step = descent(optim.SGD([w], lr=TINY), wrap)
    w.replace(w.half())
    for _ in range(8):
        step()
    assert (w.dtype, w.item()) == (dtypes.float16, 1 - 8 * TINY)


def test_adam_survives_a_gradient_whose_square_is_no_float16():
    w = Tensor([1.0], dtype="half")
    optimizer = optim.Adam([w], lr=0.25)
    with Tensor.train():
        (w * 1e-4).sum().backward()
        optimizer.step()
    assert w.numpy().dtype == np.float16 and w.item() == 0.75


def test_clipping_survives_a_norm_that_is_no_float16():
    w = Tensor.ones(4, dtype="half")
    w.grad = Tensor.full(4, 60_000, dtype="half")
    assert optim.clip_grad_norm_([w], 1.0).item() == 120_000
    assert (w.grad.dtype, w.grad.tolist()) == (dtypes.float16, [0.5] * 4)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [("BatchNorm", [2]), ("LayerNorm", [2]), ("RMSNorm", [2]), ("GroupNorm", [1, 2])],
)
def test_a_float32_norm_keeps_a_half_input_half_and_its_square_finite(name, sizes):
    x = Tensor([[3e4, -3e4], [-3e4, 3e4]], dtype="half")
    with Tensor.train():
        y = getattr(nn, name)(*sizes)(x)
    assert (y.dtype, y.tolist()) == (dtypes.float16, [[1, -1], [-1, 1]])


@halves
def test_a_model_that_is_made_in_half_learns(dtype):
    Tensor.manual_seed(0)
    with Context(DEFAULT_FLOAT=dtype):
        model = [nn.Linear(4, 16), nn.BatchNorm(16), Tensor.relu, nn.Linear(16, 1)]
        x = Tensor.randn(32, 4).realize()
    optimizer = optim.Adam(get_parameters(model), lr=0.03)
    assert {param.dtype for param in optimizer.params} == {dtype}
    assert model[1].running_var.dtype is dtypes.float32

    @TinyJit
    @Tensor.train()
    def step():
        optimizer.zero_grad()
        loss = (x.sequential(model) - x[:, :1] * x[:, 1:2]).square().mean().backward()
        return loss.realize(*optimizer.schedule_step())

    first, *_, last = (step() for _ in range(80))
    assert last.dtype is dtype
    assert last.item() < first.item() / 20
