"""Finding a model's tensors, and loading values into them."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import save_model

from tinygrad import Tensor, nn
from tinygrad.nn.state import get_parameters, get_state_dict, load_state_dict, safe_load


@pytest.fixture
def model():
    return SimpleNamespace(a=Tensor([1.0, 2.0]), b=Tensor(3.0))


def test_the_walk_names_nested_tensors_and_survives_cycles():
    layer = nn.Linear(1, 1, bias=False)
    model = SimpleNamespace(blocks=[layer, (Tensor([1]),)], heads={"tied": layer})
    model.me = model
    assert list(get_state_dict(model)) == ["blocks.0.weight", "blocks.1.0", "heads.tied.weight"]
    assert len(get_parameters(model)) == 2


def test_loading_keeps_each_tensor_with_its_device_and_mark(model):
    a = model.a.requires_grad_()
    device = a.device
    load_state_dict(model, {"a": Tensor([5.0, 6.0], device="NUMPY:1"), "b": np.array([7.0])})
    assert model.a is a and a.device == device and a.requires_grad
    assert (a.tolist(), model.b.tolist()) == ([5, 6], 7)


def test_a_loaded_model_does_not_alias_its_source(model):
    source = {"a": Tensor([5.0, 6.0]), "b": Tensor(7.0)}
    load_state_dict(model, source)
    model.a.add_(1).realize()
    assert source["a"].tolist() == [5, 6]


def test_a_missing_key_is_an_error_only_if_strict(model):
    with pytest.raises(KeyError, match="lacks a"):
        load_state_dict(model, {"b": Tensor(9.0)})
    load_state_dict(model, {"b": Tensor(9.0)}, strict=False)
    assert (model.a.tolist(), model.b.item()) == ([1, 2], 9)


def test_an_extra_key_warns(model):
    with pytest.warns(UserWarning, match="spare"):
        load_state_dict(model, {**get_state_dict(model), "spare": Tensor(0)})


def test_a_wrong_shape_is_named_and_nothing_is_written(model):
    with pytest.raises(RuntimeError, match=r"b has shape \(2,\)"):
        load_state_dict(model, {"a": Tensor.zeros(2), "b": Tensor.zeros(2)})
    assert model.a.tolist() == [1, 2]


def test_missing_and_misshapen_keys_are_listed_together(model):
    model.c, model.d = Tensor([1.0]), Tensor([1.0])
    with pytest.raises(KeyError, match=r"lacks a, c; b has shape \(2,\), not \(\)$"):
        load_state_dict(model, {"d": [5.0], "b": np.zeros(2)})
    assert model.d.tolist() == [1]


def test_a_value_that_is_no_number_stops_the_load_before_any_write(model):
    with pytest.raises(TypeError, match="text"):
        load_state_dict(model, {"a": [5.0, 6.0], "b": np.array("seven")})
    assert model.a.tolist() == [1, 2]


def test_a_model_can_swap_its_own_tensors():
    pair = [Tensor([1.0]), Tensor([2.0])]
    load_state_dict(pair, {"0": pair[1], "1": pair[0]})
    assert [x.item() for x in pair] == [2, 1]


@pytest.mark.parametrize("kind", [list, np.array, Tensor])
def test_tied_weights_take_equal_values_and_refuse_different_ones(kind):
    tied = Tensor([1.0, 2.0])
    model = {"own": Tensor([3.0]), "a": tied, "b": tied}
    with pytest.raises(KeyError, match="a and b are one tensor, but their values differ"):
        load_state_dict(model, {"own": [0.0], "a": kind([5.0, 6.0]), "b": kind([5.0, 7.0])})
    assert (model["own"].tolist(), tied.tolist()) == ([3], [1, 2])
    load_state_dict(model, {"own": [0.0], "a": kind([5.0, np.nan]), "b": kind([5.0, np.nan])})
    np.testing.assert_array_equal(tied.numpy(), [5, np.nan])


def test_one_value_for_tied_weights_is_not_compared_with_itself(monkeypatch):
    monkeypatch.setattr("tinygrad.nn.state.loading.differ", lambda *_: pytest.fail("compared"))
    tied = Tensor([1.0])
    load_state_dict([tied, tied], dict.fromkeys("01", Tensor([2.0])))
    assert tied.item() == 2


def test_tied_weights_load_from_a_file_that_stores_them_once(tmp_path):
    theirs = torch.nn.ModuleDict({"embed": torch.nn.Embedding(3, 2), "head": torch.nn.Linear(2, 3)})
    theirs.head.weight = theirs.embed.weight
    save_model(theirs, tmp_path / "tied")
    state, model = (
        safe_load(tmp_path / "tied"),
        {"embed": nn.Embedding(3, 2), "head": nn.Linear(2, 3)},
    )
    with pytest.raises(KeyError, match="lacks"):
        load_state_dict(model, state)
    model["head"].weight = model["embed"].weight
    load_state_dict(model, state)
    assert model["head"].weight.tolist() == theirs.head.weight.tolist()


def test_weights_that_are_tied_by_a_view_need_one_value_and_refuse_two():
    base = Tensor([[1.0, 2.0]])
    model = {"base": base, "turned": base.T, "first": base[0, :1]}
    load_state_dict(model, {"turned": [[3.0], [4.0]]})
    with pytest.raises(KeyError, match="lacks base, turned"):
        load_state_dict(model, {"first": [5.0]})
    with pytest.raises(KeyError, match="view one tensor, but their values differ"):
        load_state_dict(model, {"base": [[5.0, 6.0]], "turned": [[5.0], [7.0]]})
    assert base.tolist() == [[3, 4]]
    load_state_dict(model, {"base": [[5.0, 6.0]], "turned": [[5.0], [6.0]], "first": [5.0]})
    assert base.tolist() == [[5, 6]]


@pytest.mark.parametrize(
    ("saved", "built"),
    [
        (lambda: nn.Linear(1, 1), lambda: nn.Linear(1, 1, bias=False)),
        (lambda: [nn.Linear(1, 1), nn.Linear(1, 1)], lambda: [nn.Linear(1, 1)]),
        (lambda: {"norm": nn.LayerNorm(1)}, lambda: {"norm": nn.RMSNorm(1)}),
    ],
)
def test_a_weight_with_no_place_in_its_layer_is_an_error_if_strict(saved, built):
    with pytest.raises(KeyError, match=r"there is no place for .*bias"):
        load_state_dict(built(), get_state_dict(saved()))
    with pytest.warns(UserWarning, match=r"the model has no .*bias"):
        load_state_dict(built(), get_state_dict(saved()), strict=False)


@pytest.mark.parametrize("value", [[0.5], [np.nan], np.array([2**40])], ids=str)
def test_an_integer_tensor_refuses_what_it_cannot_hold(value):
    model = [Tensor([1])]
    with pytest.raises(KeyError, match="cannot hold"):
        load_state_dict(model, {"0": value})
    load_state_dict(model, {"0": np.array([3.0])})
    assert model[0].item() == 3


def test_a_load_that_fails_half_way_says_so(model, monkeypatch):
    def fail(*_):
        raise OSError("bad disk")

    monkeypatch.setattr("tinygrad.nn.state.loading._copy_for", fail)
    with pytest.raises(OSError, match="some tensors have been loaded"):
        load_state_dict(model, get_state_dict(model))
