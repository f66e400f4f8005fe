"""Moving tensors between devices: values, gradients, and replay."""

import numpy as np
import pytest
from kernel_set import FLOATS, INTEGERS

from tinygrad import Tensor, TinyJit, nn
from tinygrad.errors import DeviceError


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS, *FLOATS])
@pytest.mark.parametrize("shape", [(), (0, 3), (3, 5)])
def test_a_round_trip_keeps_the_value(gpu_device, dtype, shape):
    x = Tensor(np.random.default_rng(0).integers(0, 99, shape), "CPU", dtype)
    there = x.to(gpu_device).realize()
    back = there.cpu()
    assert (there.device, there.on_gpu, back.device, back.on_gpu) == (
        gpu_device,
        True,
        "CPU",
        False,
    )
    for moved in (there, back):
        np.testing.assert_array_equal(moved.numpy(), x.numpy(), strict=True)


def test_views_and_constants_can_be_copied(gpu_device):
    assert Tensor([[1, 2], [3, 4]]).T[::-1].cpu().tolist() == [[2, 4], [1, 3]]
    assert (Tensor.ones(2, device="CPU").to(gpu_device) + Tensor([1.0, 2.0])).tolist() == [2, 3]
    assert (Tensor.arange(3).cpu() * 2).to(gpu_device).tolist() == [0, 2, 4]


def test_a_copy_does_not_see_later_writes(gpu_device):
    x = Tensor([1.0, 2.0], "CPU")
    y = x.to(gpu_device)
    x.assign(x * 10).realize()
    y[0] = 5
    assert (x.tolist(), y.tolist()) == ([10, 20], [5, 2])


def test_gpu_picks_a_device_and_leaves_a_tensor_that_is_on_one(gpu_device):
    x = Tensor([1.0])
    assert x.gpu() is x and x.to(gpu_device.lower()) is x
    moved = Tensor([2.0], "CPU").gpu()
    assert moved.on_gpu and moved.tolist() == [2]


def test_one_gpu_device_copies_to_another(opencl, vulkan):
    x = Tensor([1.0, 2.0], opencl, requires_grad=True)
    (x * 2).to(vulkan).square().sum().backward()
    assert (x.grad.device, x.grad.tolist()) == (opencl, [8, 16])


def test_gradients_come_back_across_copies(gpu_device):
    x, w = Tensor([1.0, 2.0], "CPU", requires_grad=True), Tensor([3.0, 4.0], requires_grad=True)
    ((x.to(gpu_device) * w).cpu() * x).sum().backward()
    assert (x.grad.device, x.grad.tolist()) == ("CPU", [6, 16])
    assert (w.grad.device, w.grad.tolist()) == (gpu_device, [1, 4])


def test_moving_in_place_takes_the_gradient_along_and_keeps_a_leaf(gpu_device):
    x = Tensor([1.0, 2.0], "CPU", requires_grad=True)
    x.square().sum().backward()
    assert x.to_(gpu_device) is x
    x.square().sum().backward()
    assert (x.device, x.grad.device, x.grad.tolist()) == (gpu_device, gpu_device, [4, 8])


def test_copies_replay(gpu_device):
    total = Tensor([0.0, 0.0])

    @TinyJit
    def step(x):
        total.assign(total + (x + 1).to(gpu_device))
        return total.cpu() * x

    results = [step(Tensor([n, 1.0], "CPU")) for n in (1.0, 2.0, 3.0, 4.0)]
    assert [result.tolist() for result in results] == [[2, 2], [10, 4], [27, 6], [56, 8]]
    assert total.tolist() == [14, 8]


def test_a_model_split_over_two_devices_trains_under_jit(gpu_device):
    def losses(other):
        first = Tensor([[0.5, -1.0], [2.0, 1.0]], "CPU", requires_grad=True)
        second = Tensor([1.0, -0.5], other, requires_grad=True)
        optimizers = [nn.optim.SGD([weight], lr=0.01, momentum=0.5) for weight in (first, second)]

        @TinyJit
        @Tensor.train()
        def step(x):
            for optimizer in optimizers:
                optimizer.zero_grad()
            loss = ((x @ first).to(other) * second).square().sum()
            loss.backward()
            for optimizer in optimizers:
                optimizer.step()
            return loss

        return [step(Tensor([1.0, 2.0], "CPU")).item() for _ in range(5)]

    found = losses(gpu_device)
    np.testing.assert_allclose(found, losses("CPU"), rtol=1e-5)
    assert found[-1] < found[0] / 2


@pytest.mark.parametrize(
    "combine",
    [Tensor.add, Tensor.matmul, Tensor.cat, Tensor.assign, lambda a, b: (a > 0).where(a, b)],
)
def test_operands_on_two_devices_are_refused_by_name(gpu_device, combine):
    here, there = Tensor([1.0, 2.0]), Tensor([3.0, 4.0], "CPU")
    with pytest.raises(DeviceError, match=f"{gpu_device}.*CPU|CPU.*{gpu_device}"):
        combine(here, there)
    assert (here + there.to(gpu_device)).tolist() == [4, 6]
