"""How layers start, their formulas, and what they say of bad input."""

import numpy as np
import pytest

from tinygrad import Tensor, nn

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
        (lambda: nn.ConvTranspose1d(30, 50, 1, groups=2), (30, 25, 1), 1 / 5),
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


@pytest.mark.parametrize("padding_idx", [1, -2])
def test_an_embeddings_padding_row_starts_at_zero_and_gets_no_gradient(device, padding_idx):
    layer = nn.Embedding(3, 2, padding_idx)
    assert layer.weight.any(axis=1).tolist() == [True, False, True]
    layer.weight = Tensor([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])
    rows = layer(Tensor([1, 2, -2, -1]))
    assert rows.tolist() == [[3, 4], [5, 6], [3, 4], [5, 6]]
    assert rows.sum().gradient(layer.weight)[0].tolist() == [[0, 0], [0, 0], [2, 2]]


def test_the_padding_row_is_in_the_table_and_narrow_indices_do_not_wrap_to_it():
    layer = nn.Embedding(300, 1, padding_idx=257)
    assert layer(Tensor([1], dtype="uint8")).sum().gradient(layer.weight)[0][1].item() == 1
    for row in (300, -301):
        with pytest.raises(ValueError, match="padding_idx must be"):
            nn.Embedding(300, 1, row)


def test_layer_norm_covers_all_of_its_axes():
    layer = nn.LayerNorm((3, 5))
    layer.weight.assign(2)
    layer.bias.assign(1)
    expected = normalized(X.mean((1, 2), keepdims=True), X.var((1, 2), keepdims=True))
    assert_close(layer(Tensor(X)), 2 * expected + 1)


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


def test_each_weight_of_an_lstm_cell_starts_by_its_own_fan():
    largest = [abs(t.numpy()).max() for t in nn.state.get_parameters(nn.LSTMCell(4, 25))]
    np.testing.assert_allclose(largest, [1 / 2, 1 / 5, 1 / 2, 1 / 5], rtol=0.1)


def test_weights_are_drawn_before_biases():
    layer = nn.Linear(4, 3)
    Tensor.manual_seed(0)
    assert_close(layer.weight, Tensor.uniform(3, 4, low=-0.5, high=0.5).numpy())
    assert_close(layer.bias, Tensor.uniform(3, low=-0.5, high=0.5).numpy())


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        *((name, [7]) for name in ("LayerNorm", "BatchNorm", "RMSNorm", "InstanceNorm")),
        ("LayerNorm2d", [3]),
        ("GroupNorm", [2, 6]),
        ("LSTMCell", [7, 2]),
    ],
)
def test_an_input_of_the_wrong_shape_is_named(name, sizes):
    with pytest.raises(RuntimeError, match=rf"{name}: .*\(4, 3, 5\)"):
        getattr(nn, name)(*sizes)(Tensor(X))


BAD_CALLS = {
    "Linear: in_features must be an int": lambda: nn.Linear(2.5, 3),
    "Embedding: vocab_size must be at least 0": lambda: nn.Embedding(-1, 3),
    "Embedding: expected integer indices": lambda: nn.Embedding(2, 3)(Tensor([0.0])),
    "Conv2d: 2 groups do not divide 3": lambda: nn.Conv2d(3, 4, 1, groups=2),
    "Conv2d: kernel_size must be at least 1": lambda: nn.Conv2d(3, 4, (3, 0)),
    "Conv2d: unknown padding 'full'": lambda: nn.Conv2d(3, 4, 3, padding="full"),
    "Conv2d: .* needs a stride of 1": lambda: nn.Conv2d(3, 4, 3, 2, "same"),
    "Conv1d: stride .* does not fit": lambda: nn.Conv1d(3, 4, 3, (1, 2)),
    "ConvTranspose2d: padding must be": lambda: nn.ConvTranspose2d(3, 4, 3, 1, "same"),
    "GroupNorm: 2 groups do not divide 3": lambda: nn.GroupNorm(2, 3),
    "RMSNorm: eps must be at least 0": lambda: nn.RMSNorm(2, eps=-1),
    "LSTMCell: expected h and c": lambda: nn.LSTMCell(5, 2)(Tensor(X[0]), [Tensor.ones(1, 2)] * 2),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_a_bad_argument_is_named(message):
    with pytest.raises((TypeError, ValueError), match=message):
        BAD_CALLS[message]()
