"""Layers have PyTorch's weights, and compute their formulas."""

import numpy as np
import pytest

from tinygrad import Tensor, TinyJit, nn

X = np.random.default_rng(0).standard_normal((4, 3, 5), np.float32)


def assert_close(tensor, expected):
    np.testing.assert_allclose(tensor.numpy(), expected, rtol=1e-5, atol=1e-5)


def normalized(mean, variance):
    return (X - mean) / np.sqrt(variance + 1e-5)


@pytest.fixture(autouse=True)
def seeded():
    Tensor.manual_seed(0)


@pytest.mark.parametrize(
    ("make", "shape", "bound"),
    [
        (lambda: nn.Linear(25, 40), (40, 25), 1 / 5),
        (lambda: nn.Conv2d(8, 40, 3, groups=2), (40, 4, 3, 3), 1 / 6),
        (lambda: nn.Embedding(50, 46), (50, 46), 1 / 4),
    ],
)
def test_weights_start_unmarked_and_uniform(make, shape, bound):
    layer = make()
    assert layer.weight.shape == shape
    for weight in nn.state.get_parameters(layer):
        assert weight.requires_grad is None
        assert 0.8 * bound < abs(weight.numpy()).max() <= bound


def test_linear_acts_on_the_last_axis():
    layer = nn.Linear(5, 2)
    assert_close(layer(Tensor(X)), X @ layer.weight.numpy().T + layer.bias.numpy())


def test_same_padding_puts_the_odd_element_last():
    layer = nn.Conv1d(1, 1, 2, padding="same", bias=False)
    layer.weight.assign([[[1.0, 10.0]]])
    assert layer(Tensor([[[1, 2, 3]]], dtype="uint8")).tolist() == [[[21, 32, 3]]]


def test_an_embedding_adds_up_the_gradients_of_repeated_rows(device):
    layer, tokens = nn.Embedding(3, 2), np.array([[2, 0], [2, 2]], np.int32)
    rows = layer(Tensor(tokens))
    assert_close(rows, layer.weight.numpy()[tokens])
    assert rows.sum().gradient(layer.weight)[0].tolist() == [[1, 1], [0, 0], [3, 3]]


def test_layer_norm_covers_all_of_its_axes():
    layer = nn.LayerNorm((3, 5))
    layer.weight.assign(2)
    layer.bias.assign(1)
    expected = normalized(X.mean((1, 2), keepdims=True), X.var((1, 2), keepdims=True))
    assert_close(layer(Tensor(X)), 2 * expected + 1)


@pytest.mark.parametrize("wrap", [lambda f: f, TinyJit], ids=["plain", "jit"])
def test_batch_norm_tracks_in_training_and_uses_the_result_after(wrap):
    layer = nn.BatchNorm(3, momentum=0.5)
    call, batch = wrap(layer), {"axis": (0, 2), "keepdims": True}
    with Tensor.train():
        for _ in range(3):
            assert_close(call(Tensor(X)), normalized(X.mean(**batch), X.var(**batch)))
    mean, variance = X.mean(**batch) * 7 / 8, X.var(**batch, ddof=1) * 7 / 8 + 1 / 8
    assert_close(call(Tensor(X)), normalized(mean, variance))
    assert layer.num_batches_tracked.item() == 3
    assert layer.running_mean.requires_grad is False


@pytest.mark.parametrize("name", ["LayerNorm", "BatchNorm"])
def test_a_norm_of_the_wrong_size_names_the_shape(name):
    with pytest.raises(RuntimeError, match=rf"{name}: .*\(4, 3, 5\)"):
        getattr(nn, name)(7)(Tensor(X))
