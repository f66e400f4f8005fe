"""An optimizer's state holds weights by number, and must not undo those loaded by name."""

import pytest

from tinygrad import Tensor, nn
from tinygrad.errors import StateError
from tinygrad.nn.state import (
    get_parameters,
    get_state_dict,
    load_checkpoint,
    load_state_dict,
    save_checkpoint,
)

pytestmark = pytest.mark.filterwarnings("error")


def build(order="abc"):
    model = {name: nn.Linear(2, 2) for name in order}
    optimizer = nn.optim.Adam(get_parameters(model))
    return {"model": model, "optimizer": optimizer, "schedule": nn.optim.StepLR(optimizer, 2)}


def values(part):
    return {name: tensor.tolist() for name, tensor in get_state_dict(part).items()}


@pytest.fixture(params=["state", "checkpoint"])
def copy(request, tmp_path):
    def through_a_file(source, target, *names):
        source, target = ({name: parts[name] for name in names} for parts in (source, target))
        if request.param == "state":
            return load_state_dict(target, values(source))
        save_checkpoint(source, tmp_path / "file")
        load_checkpoint(target, tmp_path / "file")

    return through_a_file


@pytest.mark.parametrize("order", ["bac", "bca"])
@pytest.mark.parametrize("names", ["model optimizer", "model schedule", "optimizer model"])
def test_reordered_layers_are_an_error_that_changes_nothing(order, names, copy):
    saved, run, (first, second) = build(), build(order), names.split()
    before = values(run)
    with pytest.raises(StateError, match="are one tensor"):
        copy(saved, run, first, second)
    assert values(run) == before
    copy(saved, run, first)
    before = values(run)
    with pytest.raises(StateError, match="in another order"):
        copy(saved, run, second)
    assert values(run) == before


def test_a_new_optimizer_in_another_order_cannot_swap_a_live_models_weights(copy):
    saved = build()
    other = nn.optim.Adam(get_parameters([saved["model"][name] for name in "cba"]))
    with pytest.raises(StateError, match="in another order"):
        copy(saved, {"optimizer": other}, "optimizer")


@pytest.mark.parametrize("names", ["model optimizer", "optimizer model", "optimizer"])
def test_parts_that_were_saved_together_load_in_any_order(names, copy):
    saved, run = build(), build()
    for name in names.split():
        copy(saved, run, name)
    assert values(run) == values(saved)


def test_an_optimizer_from_another_step_cannot_undo_a_load(copy):
    best, last, run = build(), build(), build()
    copy(best, run, "model")
    with pytest.raises(StateError, match="would overwrite the weights that were just loaded"):
        copy(last, run, "optimizer")
    assert values(run["model"]) == values(best["model"])

    state = {k: x for k, x in values(last["optimizer"]).items() if not k.startswith("params.")}
    load_state_dict(run["optimizer"], state | {"lr": [0.5]}, strict=False)
    assert (values(run["model"]), run["optimizer"].lr.item()) == (values(best["model"]), 0.5)


def test_it_replaces_weights_that_have_trained_since(copy, wrap):
    saved, run = build(), build()

    @wrap
    @Tensor.train()
    def step():
        run["optimizer"].zero_grad()
        Tensor.ones(2).sequential(list(run["model"].values())).sum().backward()
        run["optimizer"].step()

    step(), step()
    copy(saved, run, "model")
    step()
    copy(saved, run, "optimizer")
    assert values(run["model"]) == values(saved["model"])


def test_it_replaces_a_runs_first_weights_and_says_so(copy):
    saved, run = build(), build()
    copy(build(), run, "model")
    run["optimizer"] = nn.optim.Adam(get_parameters(run["model"]))
    with pytest.warns(UserWarning, match="replace weights that were loaded earlier"):
        copy(saved, run, "optimizer")
    assert values(run["model"]) == values(saved["model"])
