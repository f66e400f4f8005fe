"""TinyJit keeps packed weights and folded constants, and must see every change to their sources."""

import copy

import numpy as np
import pytest

from tinygrad import GlobalCounters, Tensor, TinyJit, Variable, nn
from tinygrad.program import prepared
from tinygrad.schedule import pack


class Layer:
    def __init__(self):
        self.linear, self.norm = nn.Linear(24, 64), nn.BatchNorm(64)

    def __call__(self, x):
        return self.norm(self.linear(x)).relu()


def kernels_in(call):
    before = GlobalCounters.kernel_count
    call()
    return GlobalCounters.kernel_count - before


def check(jitted, plain, *args):
    np.testing.assert_allclose(jitted(*args).numpy(), plain(*args).numpy(), atol=1e-5)


def test_a_layer_with_batch_norm_replays_as_one_kernel(cpu_device):
    jitted, x = TinyJit(Layer()), Tensor.randn(8, 24).realize()
    assert kernels_in(lambda: jitted(x)) > 1
    assert kernels_in(lambda: jitted(x)) == 1


def train(layer):
    optimizer = nn.optim.SGD([layer.linear.weight], lr=0.5)
    with Tensor.train():
        layer(Tensor.randn(8, 24)).sum().backward()
        optimizer.step()


def write_in_another_jit(layer):
    double = TinyJit(lambda: layer.linear.weight.mul_(2))
    double(), double()


CHANGES = {
    "assign": lambda layer: layer.linear.weight.assign(Tensor.randn(64, 24)),
    "one row": lambda layer: layer.linear.weight[3].fill_(2),
    "statistics": lambda layer: layer.norm.running_var.mul_(9),
    "a step": train,
    "another jit": write_in_another_jit,
    "load": lambda layer: nn.state.load_state_dict(
        layer, nn.state.get_state_dict(Layer()), verbose=False
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_the_weights_is_seen(change):
    layer, x = Layer(), Tensor.randn(8, 24).realize()
    jitted = TinyJit(layer)
    for _ in range(3):
        check(jitted, layer, x)
        check(jitted, layer, x)
        CHANGES[change](layer)


def test_a_change_to_shared_memory_is_seen():
    array, x = np.ones((24, 64), np.float32), Tensor.randn(8, 24).realize()
    weights = Tensor.from_blob(array.ctypes.data, array.shape)
    jitted = TinyJit(lambda x: x @ weights)
    for _ in range(3):
        np.testing.assert_allclose(jitted(x).numpy(), x.numpy() @ array, atol=1e-4)
        array += 1


def test_what_depends_on_a_variable_or_on_chance_is_not_kept():
    table, x = Tensor.arange(64.0).realize(), Tensor.ones(4, 8).realize()
    start = Variable("start", 0, 56)
    shifted = TinyJit(lambda x, at: x * table[at : at + 8].exp().log().contiguous())
    noisy = TinyJit(lambda x: x * Tensor.rand(8).contiguous())
    for at in (1, 5, 9):
        np.testing.assert_allclose(shifted(x, start.bind(at)).numpy()[0], np.arange(8) + at, 1e-6)
    assert len({noisy(x).numpy().tobytes() for _ in range(3)}) == 3


def test_work_on_captured_tensors_alone_is_done_at_every_call():
    a, b = Tensor.randn(32, 32).realize(), Tensor.randn(32, 32).realize()
    jitted = TinyJit(lambda: (a @ b).sum())
    assert kernels_in(jitted) == kernels_in(jitted) == 2


def test_programs_give_up_their_copies_beyond_the_budget(monkeypatch):
    monkeypatch.setattr(prepared, "MAX_KEPT_BYTES", 10_000)
    layers, x = [Layer() for _ in range(3)], Tensor.randn(8, 24).realize()
    jitted = [TinyJit(layer) for layer in layers]
    for _ in range(2):
        for function, layer in zip(jitted, layers, strict=True):
            check(function, layer, x)
            assert len(prepared._keepers) == 1


def test_a_large_model_keeps_no_copies(monkeypatch):
    monkeypatch.setattr(pack, "MAX_CONSTANT_BYTES", 1000)
    x, filters = Tensor.ones(1, 17, 10, 10).realize(), Tensor.ones(18, 17, 3, 3).realize()
    jitted, before = TinyJit(lambda x: x.conv2d(filters)), GlobalCounters.mem_used
    assert jitted(x).numpy().min() == 17 * 9
    assert GlobalCounters.mem_used - before < filters.nbytes()


def test_a_used_streak_can_be_copied():
    step, x = TinyJit(Layer()).streak(), Tensor.randn(8, 24).realize()
    results = [step(x) for _ in range(3)]
    np.testing.assert_array_equal(copy.deepcopy(step)(x).numpy(), results[-1].numpy())
