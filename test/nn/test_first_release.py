"""The first release's files open, though the walk now finds tensors that they lack."""

import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
from safetensors.numpy import save_file

from tinygrad import Context, nn
from tinygrad.errors import StateError
from tinygrad.nn.state import (
    get_parameters,
    get_state_dict,
    load_checkpoint,
    load_state_dict,
    safe_load,
    safe_save,
    save_checkpoint,
)

FOLDER = Path(__file__).parent / "first_release"
runs = SimpleNamespace(**runpy.run_path(FOLDER / "runs.py"))
EXPECTED = json.loads((FOLDER / "expected.json").read_text())

pytestmark = pytest.mark.filterwarnings("ignore:.*did not save")


@pytest.fixture(autouse=True)
def on_numpy():
    with Context(DEV="NUMPY"):
        yield


def load(run, name, parts):
    for part in parts:
        if part == "ckpt":
            both = {"model": run.model, "schedule": run.schedule}
            load_checkpoint(both, FOLDER / f"{name}.ckpt")
        else:
            load_state_dict(run.parts[part], safe_load(FOLDER / f"{name}.{part}"))


@pytest.mark.parametrize("name", EXPECTED)
@pytest.mark.parametrize("parts", ["ckpt", "model optimizer", "optimizer model", "optimizer"])
def test_each_tensor_finds_its_place_and_the_others_are_left(name, parts):
    run = runs.Run(getattr(runs, name), 1)
    before = runs.by_weight(run)
    load(run, name, parts.split())
    assert runs.by_weight(run) == before | EXPECTED[name]
    ours = get_state_dict(run.model)
    for key, saved in safe_load(FOLDER / f"{name}.model").items():
        assert ours[key].tolist() == saved.tolist(), key


def test_the_weights_that_were_never_saved_are_named_and_then_train():
    run = runs.Run(runs.joined, 1)
    with pytest.warns(UserWarning, match=r"did not save model\.0\.queue\.0\.weight"):
        load(run, "joined", ["ckpt"])
    before = run.model[0].queue[0].weight.tolist()
    run.step()
    assert run.model[0].queue[0].weight.tolist() != before
    assert runs.by_weight(run)["0 0 weight corrections"] == pytest.approx([0.1, 0.001])


def test_a_frozen_weight_trains_from_its_first_step_whenever_it_is_unfrozen():
    def never_frozen(a, b):
        a.queue.clear(), b.queue.clear()
        return nn.optim.Adam(get_parameters([a, b]), lr=0.1)

    results = []
    for make in (runs.frozen, never_frozen):
        load(run := runs.Run(make, 1), "frozen", ["ckpt"])
        layer = run.model[0].first
        layer.weight.requires_grad = layer.bias.requires_grad = True
        before = layer.weight.numpy()
        run.step()
        assert abs(layer.weight.numpy() - before) == pytest.approx(0.05, rel=1e-3)
        results.append({name: x.tolist() for name, x in get_state_dict(run.model).items()})
    assert results[0] == results[1]


def test_an_old_file_that_lacks_what_its_release_found_is_refused():
    run = runs.Run(runs.walked, 1)
    state = safe_load(FOLDER / "walked.model")
    del state["0.first.bias"]
    with pytest.raises(StateError, match=r"lacks 0\.first\.bias$"):
        load_state_dict(run.model, state)
    larger = nn.optim.Adam([*get_parameters(run.model), nn.Linear(2, 2).weight])
    with pytest.raises(StateError, match="lacks"):
        load_state_dict(larger, safe_load(FOLDER / "walked.optimizer"))


@pytest.mark.parametrize("part", ["model", "optimizer"])
def test_a_new_file_that_lacks_the_same_tensors_is_refused(part, tmp_path):
    run, path = runs.Run(runs.walked, 1), tmp_path / "new"
    safe_save(old := safe_load(FOLDER / f"walked.{part}"), path)
    for state in (safe_load(path), {name: x.numpy() for name, x in old.items()}):
        with pytest.raises(StateError, match="lacks"):
            load_state_dict(run.parts[part], state)
    save_file({name: x.numpy() for name, x in old.items()}, path)  # another library's
    with pytest.raises(StateError, match="lacks"):
        load_state_dict(run.parts[part], safe_load(path))
    save_checkpoint({part: old}, path)
    with pytest.raises(StateError, match="lacks"):
        load_checkpoint({part: run.parts[part]}, path)
