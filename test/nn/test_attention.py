"""Attention layers against PyTorch's, whose state dicts they load."""

import numpy as np
import pytest
import torch

from tinygrad import Tensor, nn

RNG = np.random.default_rng(0)
PADDING = np.arange(5) >= np.array([[5], [3]])
FUTURE = np.triu(np.ones((5, 5), bool), 1)


def noise(*shape):
    return RNG.standard_normal(shape, np.float32)


def check(name, settings, inputs, options):
    theirs, ours = (getattr(library, name)(8, 2, **settings) for library in (torch.nn, nn))
    for weight in theirs.parameters():
        weight.data = torch.tensor(noise(*weight.shape) / 3)
    state = {key: x.numpy() for key, x in theirs.state_dict().items()}
    assert nn.state.get_state_dict(ours).keys() == state.keys()
    nn.state.load_state_dict(ours, state, verbose=False)

    def call(layer, make):
        named = {key: make(x) if isinstance(x, np.ndarray) else x for key, x in options.items()}
        result = layer(*map(make, inputs), **named)
        return [x for x in (result if isinstance(result, tuple) else [result]) if x is not None]

    found, expected = call(ours, Tensor), call(theirs.eval(), torch.tensor)
    weights = nn.state.get_state_dict(ours)
    found += found[0].sin().sum().gradient(*(weights[key] for key in state))
    expected += torch.autograd.grad(expected[0].sin().sum(), list(theirs.parameters()))
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a.numpy(), b.detach().numpy(), atol=2e-5, rtol=2e-5, strict=True)


@pytest.mark.parametrize(
    ("settings", "shapes", "options"),
    [
        (
            {},
            [(5, 2, 8)] * 3,
            {"key_padding_mask": PADDING, "attn_mask": FUTURE, "is_causal": True},
        ),
        (
            {"kdim": 3, "vdim": 6, "batch_first": True, "bias": False},
            [(2, 4, 8), (2, 5, 3), (2, 5, 6)],
            {"attn_mask": noise(4, 4, 5), "average_attn_weights": False},
        ),
        ({"dropout": 0.5}, [(5, 8)] * 3, {"key_padding_mask": PADDING[1], "need_weights": False}),
    ],
)
def test_attention_matches_pytorch(settings, shapes, options):
    check("MultiheadAttention", settings, [noise(*shape) for shape in shapes], options)


@pytest.mark.parametrize(
    ("settings", "shape", "options"),
    [
        ({}, (5, 2, 8), {"src_mask": FUTURE}),
        (
            {"activation": "gelu", "batch_first": True, "norm_first": True, "bias": False},
            (2, 5, 8),
            {"src_key_padding_mask": PADDING},
        ),
    ],
)
def test_an_encoder_layer_matches_pytorch(settings, shape, options):
    check("TransformerEncoderLayer", settings | {"dim_feedforward": 12}, [noise(*shape)], options)


def test_the_weights_that_training_gives_are_those_that_made_the_output():
    layer, x = nn.MultiheadAttention(4, 1, dropout=0.5), Tensor(noise(6, 4))
    with Tensor.train():
        y, weights = layer(x, x, x)
    assert (weights == 0).any()
    expected = layer.out_proj(weights @ x @ layer.in_proj_weight[8:].T)
    np.testing.assert_allclose(y.numpy(), expected.numpy(), atol=1e-5)


def test_what_does_not_fit_is_refused():
    layer, x = nn.MultiheadAttention(8, 2), Tensor.ones(5, 2, 8)
    for problem, call in {
        "do not divide": lambda: nn.MultiheadAttention(8, 3),
        "a value for each key": lambda: layer(x, x, x[:4]),
        r"\(5, 2\), not \(2, 5\)": lambda: layer(x, x, x, Tensor(PADDING.T)),
        "bool or float": lambda: layer(x, x, x, Tensor(PADDING).int()),
    }.items():
        with pytest.raises(RuntimeError, match=problem):
            call()
