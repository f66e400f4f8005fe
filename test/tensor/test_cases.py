"""Small inputs that tensor libraries get wrong, on every device.

Those about one value are in test_edge_values.py, and those about the order of reads and writes in
test/lazy and test/gradient.
"""

import copy

import numpy as np
import pytest

from tinygrad import Context, Tensor, TinyJit, dtypes, nn


class Model:
    """Predicts `weight * x`, and is trained to make that small."""

    def __init__(self, weight):
        self.weight = Tensor([weight])
        self.optimizer = nn.optim.SGD([self.weight], lr=0.5)

    def train(self, x):
        with Tensor.train():
            self.optimizer.zero_grad()
            loss = (self.weight * x).sum().backward()
            self.optimizer.step()
        return loss

    jitted = TinyJit(train)


def test_snapshots_keep_the_weights_from_before_a_step(device):
    model = Model(3.0)
    best, twin = model.weight.detach().clone(), copy.deepcopy(model)
    model.train(Tensor([2.0]))
    assert [w.item() for w in (model.weight, best, twin.weight)] == [2, 3, 3]


def test_the_losses_of_thirty_jitted_steps_stay_separate(device):
    model = Model(30.0)
    losses = [model.jitted(Tensor([2.0])) for _ in range(30)]
    assert [loss.item() for loss in losses] == list(range(60, 0, -2))


def test_a_jitted_function_follows_its_numbers_its_batch_size_and_the_mode(device):
    scaled = TinyJit(lambda x, k: x * (k if Tensor.training else -k))
    with Tensor.train():
        assert [scaled(Tensor([1.0, 2.0]), k).tolist() for k in (2, 3, 4, 5)] == [
            [2, 4],
            [3, 6],
            [4, 8],
            [5, 10],
        ]
        assert scaled(Tensor([3.0]), 5).tolist() == [15]
    assert scaled(Tensor([1.0, 2.0]), 5).tolist() == [-5, -10]


def test_a_jitted_step_sees_loaded_weights_a_new_rate_and_its_own_instance(device):
    first, second, x = Model(10.0), Model(20.0), Tensor([2.0])
    assert [first.jitted(x).item() for _ in range(3)] == [20, 18, 16]
    nn.state.load_state_dict(first, {"weight": Tensor([100.0])}, strict=False, verbose=False)
    assert [first.jitted(x).item(), second.jitted(x).item()] == [200, 40]
    first.optimizer.lr = 0
    assert [model.jitted(x).item() for model in (first, second) * 2] == [198, 38, 198, 36]


def test_a_floor_division_is_not_a_product_with_the_reciprocal(device):
    assert (Tensor([49.0, 98.0]) // 49.0).tolist() == [1, 2]


def test_asinh_of_a_large_negative_number_does_not_cancel(device):
    assert Tensor([-1e4]).asinh().item() == pytest.approx(np.arcsinh(-1e4), rel=1e-6)


def test_the_interpreter_sums_a_hundred_million_ones():
    with Context(DEV="NUMPY"):
        assert Tensor.ones(100_000_007).sum().item() == pytest.approx(100_000_007, rel=1e-6)


@pytest.mark.slow
def test_an_argmax_beyond_32_bits_is_exact(compiled_device):
    """The interpreter would need 16 GiB for the positions alone."""
    position = (Tensor.arange(2**31 + 20) == 2**31 + 15).argmax()
    assert (position.dtype, position.item()) == (dtypes.int64, 2**31 + 15)


def test_numpy_takes_a_tensor_and_leaves_arithmetic_to_it(device):
    t = Tensor([1.0, 2.0])
    np.testing.assert_array_equal(np.asarray(t), np.array([1, 2], np.float32), strict=True)
    for result in (np.float32(2) * t, t + np.array([1, 2], np.float32)):
        assert isinstance(result, Tensor) and result.tolist() == [2, 4]
