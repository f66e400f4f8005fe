"""A run that is saved and resumed goes on as if it had never stopped."""

from pathlib import Path

import numpy as np
import pytest

from tinygrad import Context, Tensor, dtypes, nn
from tinygrad.errors import FileFormatError, StateError
from tinygrad.nn.state import (
    get_parameters,
    get_state_dict,
    load_checkpoint,
    safe_load,
    safe_load_metadata,
    safe_save,
    save_checkpoint,
)

# Written by `Run(0)` after three steps. Never write it again: add a file for a new version.
VERSION_1 = Path(__file__).parent / "checkpoint_v1.safetensors"


class Run:
    """Has each kind of state: moments, momentum, a master copy, statistics and a schedule."""

    def __init__(self, seed, wrap=lambda step: step):
        Tensor.manual_seed(seed)
        first, norm, last = self.model = [nn.Linear(3, 4), nn.BatchNorm(4), nn.Linear(4, 1)]
        last.weight = last.weight.cast(dtypes.bfloat16)
        optimizer = nn.optim.OptimizerGroup(
            nn.optim.AdamW(get_parameters([norm, last]), lr=0.05),
            nn.optim.SGD(get_parameters(first), lr=0.1, momentum=0.9),
        )
        schedule = nn.optim.CosineAnnealingLR(optimizer, 10, warmup_steps=2)
        self.parts = {"model": self.model, "optimizer": optimizer, "schedule": schedule}

        @Tensor.train()
        def step():
            optimizer.zero_grad()
            x = Tensor.rand(8, 3)
            guess = last(norm(first(x).tanh()).dropout(0.25))
            loss = (guess - x.sum(1, keepdim=True)).square().mean().backward()
            optimizer.step()
            schedule.step()
            return loss

        self.step = wrap(step)

    def train(self, steps):
        return [self.step().item() for _ in range(steps)]

    def bits(self):
        tensors = get_state_dict(self.parts) | {"rng": Tensor.get_rng_state()}
        return {name: tensor.numpy().tobytes() for name, tensor in tensors.items()}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


@pytest.mark.slow
def test_a_resumed_run_repeats_bit_for_bit(path, wrap):
    unbroken = Run(0, wrap)
    expected = unbroken.train(7)[3:], unbroken.bits()

    stopped = Run(0, wrap)
    stopped.train(3)
    save_checkpoint(stopped.parts, path, {"step": 3})
    assert (stopped.train(4), stopped.bits()) == expected

    for run in (Run(1, wrap), stopped):  # a new one, and one whose step is already captured
        assert load_checkpoint(run.parts, path) == {"step": 3}
        assert (run.train(4), run.bits()) == expected


@Context(DEV="NUMPY")
def test_a_checkpoint_of_version_1_still_resumes():
    run = Run(1)
    assert load_checkpoint(run.parts, VERSION_1) == {"step": 3, "note": "é"}
    later_losses = [1.360067, 2.466891, 2.132388]  # of the run that wrote the file
    np.testing.assert_allclose(run.train(3), later_losses, rtol=1e-5)


def test_a_tensor_with_several_names_is_stored_once(path):
    layer = nn.Linear(2, 2)
    save_checkpoint({"model": layer, "optimizer": nn.optim.SGD(get_parameters(layer))}, path)
    assert list(safe_load(path)) == ["model.weight", "model.bias", "optimizer.lr", "__rng__"]


def test_plain_values_come_back(path):
    values = {"best": float("inf"), "data": np.random.default_rng(0).bit_generator.state}
    save_checkpoint({}, path, values | {"losses": (np.float32(0.5), None)})
    assert load_checkpoint({}, path) == values | {"losses": [0.5, None]}


@pytest.mark.parametrize(
    ("parts", "values", "message"),
    [
        (nn.Linear, None, "expected a dict"),
        ({"step": 3}, None, "step holds no tensor"),
        ({}, {"seen": {1: 2}}, r"values\['seen'\] is \{1: 2\}"),
        ({}, {"losses": [np.zeros(2)]}, r"values\['losses'\]\[0\]"),
    ],
)
def test_what_would_not_come_back_is_refused(path, parts, values, message):
    with pytest.raises((TypeError, ValueError), match=message):
        save_checkpoint(parts, path, values)
    assert not path.exists()


def test_a_run_that_does_not_fit_is_left_unchanged(path):
    x = Tensor([1.0])
    save_checkpoint(
        {"a": {name: x.clone() for name in ("ok", "long", "int", "spare", "p", "q")}}, path
    )
    Tensor.manual_seed(99)
    part = {"ok": Tensor([5.0]), "long": Tensor([1.0, 2.0]), "int": Tensor([1]), "new": x.clone()}
    with pytest.raises(StateError) as error:
        load_checkpoint({"a": part | {"p": x, "q": x}}, path)
    for phrase in ("lacks a.new", "a.long has shape", "not int32", "for a.spare", "saved as two"):
        assert phrase in str(error.value)
    assert (part["ok"].item(), Tensor.get_rng_state().tolist()) == (5, [99, 0, 0])


def test_a_part_that_is_left_out_warns(path):
    save_checkpoint({"model": Tensor([1]), "optimizer": [Tensor([2])]}, path)
    with pytest.warns(UserWarning, match="also holds optimizer") as caught:
        load_checkpoint({"model": (model := Tensor([0]))}, path)
    assert model.item() == 1 and caught[0].filename == __file__


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"checkpoint_version": "2"}, "version 2, and this release reads up to 1"),
        ({"checkpoint_version": "one"}, "not a version"),
        ({"values": "{"}, "values are missing or damaged"),
        ({"aliases": '{"a": "b"}'}, "cannot be another name"),
        (None, "is no checkpoint"),
    ],
)
def test_a_newer_or_damaged_checkpoint_is_refused(path, change, message):
    metadata = safe_load_metadata(VERSION_1)[2]["__metadata__"]
    safe_save(safe_load(VERSION_1), path, change and metadata | change)
    with pytest.raises(FileFormatError, match=message):
        load_checkpoint({}, path)
