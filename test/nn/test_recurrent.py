import numpy as np
import pytest
import torch
from torch.nn.utils import rnn

from tinygrad import Tensor, TinyJit, nn
from tinygrad.errors import DTypeError, ShapeError
from tinygrad.jit.trees import leaves

each_kind = pytest.mark.parametrize("kind", ["LSTM", "GRU"])


def pair(kind, *args, **options):
    torch.manual_seed(0)
    theirs, ours = (getattr(library, kind)(*args, **options) for library in (torch.nn, nn))
    state = {name: Tensor(x.numpy()) for name, x in theirs.state_dict().items()}
    assert list(nn.state.get_state_dict(ours)) == list(state)
    nn.state.load_state_dict(ours, state, verbose=False)
    return ours, theirs


def normal(*shape):
    return np.random.default_rng(len(shape)).standard_normal(shape, np.float32)


def assert_same(found, inputs, expected, their_inputs):
    found, expected = leaves(found), leaves(expected)
    found += sum(x.sin().sum() for x in found).gradient(*inputs)
    expected += torch.autograd.grad(sum(x.sin().sum() for x in expected), their_inputs)
    Tensor.realize(*found)
    for x, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(x.numpy(), wanted.detach(), rtol=1e-4, atol=1e-4, strict=True)


OPTIONS = {
    "plain": ((6, 3, 4), {}),
    "deep": ((3, 6, 4), {"num_layers": 2, "bidirectional": True, "batch_first": True}),
    "no batch": ((6, 4), {"bias": False, "batch_first": True}),
}


@each_kind
@pytest.mark.parametrize("case", OPTIONS)
@pytest.mark.sampled.with_args(lambda device, kind, case: device == "CPU" or case == "plain")
def test_outputs_states_and_gradients_match_pytorch(device, kind, case):
    shape, options = OPTIONS[case]
    ours, theirs = pair(kind, 4, 5, **options)
    state = normal(2, 4 if case == "deep" else 1, *[3] * (len(shape) - 2), 5)
    inputs = [Tensor(x) for x in (normal(*shape), state)]
    their_inputs = [torch.tensor(x.numpy(), requires_grad=True) for x in inputs]
    found, expected = (
        model(x, (h[0], h[1]) if kind == "LSTM" else h[0])
        for model, (x, h) in ((ours, inputs), (theirs, their_inputs))
    )
    inputs += nn.state.get_parameters(ours)
    assert_same(found, inputs, expected, [*their_inputs, *theirs.parameters()])


@each_kind
@pytest.mark.parametrize("wrap", [list, Tensor])
def test_lengths_act_as_a_packed_sequence_does_whatever_the_padding_holds(kind, wrap):
    ours, theirs = pair(kind, 4, 5, num_layers=2, bidirectional=True)
    x, lengths = normal(6, 3, 4), [2, 6, 1]
    x[2:, 0] = np.nan
    packed, state = theirs(rnn.pack_padded_sequence(torch.tensor(x), lengths, enforce_sorted=False))
    found, expected = (
        ours(Tensor(x), lengths=wrap(lengths)),
        (rnn.pad_packed_sequence(packed)[0], state),
    )
    assert_same(found, nn.state.get_parameters(ours), expected, list(theirs.parameters()))


def test_a_gru_cell_matches_pytorch():
    ours, theirs = pair("GRUCell", 4, 5)
    x, their_x = Tensor(normal(3, 4)), torch.tensor(normal(3, 4))
    found, expected = ours(x, ours(x)), theirs(their_x, theirs(their_x))
    assert_same(found, nn.state.get_parameters(ours), expected, list(theirs.parameters()))


@each_kind
def test_dropout_acts_between_layers_and_only_in_training(kind):
    ours, theirs = pair(kind, 4, 5, num_layers=2, dropout=0.5)
    x, expected = Tensor(normal(6, 3, 4)), theirs.eval()(torch.tensor(normal(6, 3, 4)))[0].detach()
    np.testing.assert_allclose(ours(x)[0].numpy(), expected, atol=1e-5)
    with Tensor.train():
        dropped = ours(x)[0].numpy()
    assert dropped.all() and not np.allclose(dropped, expected, atol=1e-3)


@each_kind
def test_a_jitted_step_trains_on_any_length(kind, compiles):
    model = getattr(nn, kind)(4, 5)
    optimizer = nn.optim.Adam(nn.state.get_parameters(model), 0.02)

    @TinyJit
    @Tensor.train()
    def step(x):
        optimizer.zero_grad()
        loss = (model(x)[0] - 0.5).square().mean().backward()
        optimizer.step()
        return loss

    first, *_ = [step(Tensor(normal(n, 3, 4))).item() for n in (20, 20, 20, 21, 22)]
    compiles.clear()
    *_, last = [step(Tensor(normal(n, 3, 4))).item() for n in range(23, 43)]
    assert last < first / 4 and not compiles


@each_kind
def test_no_steps_and_16_bit_weights(kind):
    model = getattr(nn, kind)(4, 5)
    expected = model(x := Tensor(normal(6, 3, 4)))[0].numpy()
    assert model(x[:0])[0].numpy().shape == (0, 3, 5)
    for weight in nn.state.get_parameters(model):
        weight.replace(weight.half())
    for given in (x, x.half()):
        found = model(given)[0]
        assert found.dtype is given.dtype
        np.testing.assert_allclose(found.numpy(), expected, atol=5e-3)


@pytest.mark.parametrize(
    ("error", "message", "shape", "options"),
    [
        (ShapeError, "does not end in 4", (6, 3, 5), {}),
        (ShapeError, "expected 3 axes", (4,), {}),
        (ShapeError, r"h and c of shape \(1, 3, 5\)", (6, 3, 4), {"hx": Tensor.ones(1, 3, 5)}),
        (ShapeError, "7 is more than the 6 steps", (6, 2, 4), {"lengths": [1, 7]}),
        (ShapeError, "at least 0", (6, 2, 4), {"lengths": [1, -1]}),
        (ShapeError, r"lengths has shape \(1,\)", (6, 2, 4), {"lengths": [1]}),
        (IndexError, "lengths.* 7 is out of range", (6, 2, 4), {"lengths": Tensor([1, 7])}),
        (DTypeError, "must be integers", (6, 2, 4), {"lengths": Tensor([1.0, 2.0])}),
    ],
)
def test_bad_input_is_named(error, message, shape, options):
    with pytest.raises(error, match=f"LSTM.*{message}"):
        nn.LSTM(4, 5)(Tensor.ones(shape), **options)
