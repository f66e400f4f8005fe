"""Each layer trains as PyTorch's does: outputs, gradients, weights and running statistics."""

import numpy as np
import pytest
import torch

from tinygrad import Tensor, nn
from tinygrad.nn.state import get_parameters, get_state_dict, load_state_dict


class ChannelNorm(torch.nn.LayerNorm):
    def forward(self, x):
        return super().forward(x.movedim(1, -1)).movedim(-1, 1)


def case(name, arguments, shape, twin=None, **options):
    """The layer and PyTorch's take the same arguments, and an input of `shape`."""
    label = "-".join([name, *options])
    twin = twin or getattr(torch.nn, name)
    return pytest.param(getattr(nn, name), twin, arguments, options, shape, id=label)


CASES = [
    case("Linear", (5, 3), (2, 4, 5)),
    case("Embedding", (6, 3), (2, 5)),
    case("LSTMCell", (3, 4), (2, 3)),
    case("LSTMCell", (3, 4), (3,), bias=False),
    case("Conv1d", (2, 3, 3), (2, 2, 8), padding="same", dilation=2),
    case("Conv2d", (4, 6, (3, 2)), (2, 4, 6, 5), stride=(2, 1), padding=(1, 0), groups=2),
    case("ConvTranspose1d", (2, 3, 3), (2, 2, 4), dilation=2, bias=False),
    case("ConvTranspose2d", (4, 6, 3, 2, 1), (2, 4, 3, 3), output_padding=(1, 0), groups=2),
    case("BatchNorm2d", (3,), (4, 3, 2, 2)),
    case("BatchNorm3d", (3,), (4, 3, 1, 2, 2), momentum=None),
    case("BatchNorm", (3,), (6, 3), torch.nn.BatchNorm1d, track_running_stats=False),
    case("LayerNorm", ((3, 4),), (2, 3, 4), eps=0.1),
    case("LayerNorm2d", (3,), (2, 3, 2, 2), ChannelNorm),
    case("GroupNorm", (2, 6), (2, 6, 3)),
    case("InstanceNorm", (3,), (2, 3, 2, 3), torch.nn.InstanceNorm2d, affine=True),
    case("RMSNorm", (5,), (3, 5), eps=0.1),
]
WITHOUT_WEIGHTS = [
    case("BatchNorm2d", (3,), (4, 3, 2, 2), affine=False),
    case("LayerNorm", (4,), (3, 4), elementwise_affine=False),
    case("GroupNorm", (2, 6), (2, 6), affine=False),
    case("InstanceNorm", (3,), (2, 3, 4), torch.nn.InstanceNorm1d, affine=False),
    case("RMSNorm", (5,), (3, 5), elementwise_affine=False),
]
each = "kind", "twin_kind", "arguments", "options", "shape"


def assert_close(tensor, expected):
    expected = expected.detach().numpy()
    np.testing.assert_allclose(tensor.numpy(), expected, rtol=1e-4, atol=2e-5, strict=True)


def forward(layer, x):
    """A recurrent cell takes two steps, so that it is given a state once."""
    if not isinstance(layer, nn.LSTMCell | torch.nn.LSTMCell):
        return layer(x)
    h, c = layer(x, layer(x))
    return h + 2 * c


@pytest.mark.parametrize(each, CASES)
def test_a_layer_trains_and_then_evaluates_alike(kind, twin_kind, arguments, options, shape, wrap):
    torch.manual_seed(0)
    layer, twin = kind(*arguments, **options), twin_kind(*arguments, **options)
    for weight in twin.parameters():
        torch.nn.init.uniform_(weight, -1, 1)
    assert list(get_state_dict(layer)) == list(twin.state_dict())
    load_state_dict(layer, {name: value.numpy() for name, value in twin.state_dict().items()})
    optimizer = nn.optim.SGD(get_parameters(layer), lr=0.05)
    twin_optimizer = torch.optim.SGD(twin.parameters(), lr=0.05)
    has_slope = kind is not nn.Embedding

    def batch():
        return torch.randn(shape, requires_grad=True) if has_slope else torch.randint(6, shape)

    @wrap
    @Tensor.train()
    def step(x, seed):
        optimizer.zero_grad()
        y = forward(layer, x)
        slopes = y.gradient(x, gradient=seed) if has_slope else []
        y.backward(seed).realize(*slopes, *optimizer.schedule_step())
        return y, slopes

    for _ in range(3):
        twin_optimizer.zero_grad()
        expected = forward(twin, x := batch())
        expected.backward(seed := torch.randn(expected.shape))
        twin_optimizer.step()
        y, slopes = step(Tensor(x.detach().numpy()), Tensor(seed.numpy()))
        assert_close(y, expected)
        for slope in slopes:
            assert_close(slope, x.grad)
    for name, tensor in get_state_dict(layer).items():
        assert_close(tensor, twin.state_dict()[name])
    assert_close(wrap(forward)(layer, Tensor(x.detach().numpy())), forward(twin.eval(), x))


@pytest.mark.parametrize(each, WITHOUT_WEIGHTS)
def test_a_norm_without_weights_computes_alike(kind, twin_kind, arguments, options, shape):
    layer, twin = kind(*arguments, **options), twin_kind(*arguments, **options)
    assert list(get_state_dict(layer)) == list(twin.state_dict())
    x = torch.randn(shape, generator=torch.manual_seed(0))
    with Tensor.train():
        assert_close(layer(Tensor(x.numpy())), twin(x))


@pytest.mark.parametrize(each, CASES)
def test_a_half_layer_gives_halves_near_its_float_results(
    kind, twin_kind, arguments, options, shape
):
    Tensor.manual_seed(0)
    layer = kind(*arguments, **options)
    is_table = kind is nn.Embedding
    x = Tensor.randint(shape, high=6) if is_table else Tensor.randn(shape)
    expected = forward(layer, x).numpy()
    for tensor in get_parameters(layer):
        if tensor.is_floating_point():
            tensor.replace(tensor.half())
    y = forward(layer, x if is_table else x.half()).numpy()
    assert y.dtype == np.float16
    np.testing.assert_allclose(y, expected, atol=5e-3)  # a few of float16's 1e-3, at sizes up to 3
