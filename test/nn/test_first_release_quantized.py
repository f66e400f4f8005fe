"""Quantised weights that the first release saved, in its layout, open with the same values."""

import copy
import runpy
from pathlib import Path
from types import SimpleNamespace

import gguf
import numpy as np
import pytest

from tinygrad import Context, Tensor
from tinygrad.errors import StateError
from tinygrad.nn.quantized import QuantizedWeight
from tinygrad.nn.state import load_checkpoint, load_state_dict, safe_load

FOLDER = Path(__file__).parent / "first_release"
run = SimpleNamespace(**runpy.run_path(FOLDER / "quantized.py"))


@pytest.fixture(autouse=True)
def on_numpy():
    with Context(DEV="NUMPY"):
        yield


def assert_values(weight, seed):
    blocks = run.blocks(weight.kind, weight.shape[1], seed)
    expected = gguf.dequantize(blocks, gguf.GGMLQuantizationType[weight.kind])
    np.testing.assert_array_equal(weight.dequantize().numpy(), expected)


def saved_weight(number):
    state, start = safe_load(FOLDER / "quantized.model"), f"{number}.weight."
    return {k.removeprefix(start): x for k, x in state.items() if k.startswith(start)}


@pytest.mark.parametrize("is_copy", [False, True])
def test_a_state_dict_gives_the_same_values(is_copy):
    model = run.parts(1)["model"]
    model = copy.deepcopy(model) if is_copy else model
    load_state_dict(model, safe_load(FOLDER / "quantized.model"))
    for layer in model:
        assert_values(layer.weight, 0)


def test_a_checkpoint_goes_on_as_the_run_would_have():
    resumed, unbroken = run.parts(1), run.parts(0)
    load_checkpoint(resumed, FOLDER / "quantized.ckpt")
    for parts in (resumed, unbroken, unbroken):
        run.step(**parts)
    for layer, expected in zip(resumed["model"], unbroken["model"], strict=True):
        assert_values(layer.weight, 0)
        np.testing.assert_allclose(layer.bias.numpy(), expected.bias.numpy(), rtol=1e-6)


def test_a_pickles_attributes_give_the_same_values():
    for number, (kind, columns) in enumerate(run.WIDTHS):
        planes = {k.removeprefix("planes."): x.to("NUMPY") for k, x in saved_weight(number).items()}
        weight = QuantizedWeight.__new__(QuantizedWeight)
        weight.__setstate__({"kind": kind, "shape": (3, columns), "planes": planes})
        assert_values(weight, 0)


@pytest.mark.parametrize(
    ("number", "kind", "columns"),
    [(0, "Q4_0", 64), (1, "Q8_0", 64), (1, "IQ4_NL", 64), (1, "Q5_0", 64), (1, "Q4_0", 96),
     (3, "Q2_K", 512), (4, "Q4_K", 512), (5, "Q3_K", 512), (5, "Q6_K", 256)],
)  # fmt: skip
def test_a_weight_of_another_type_or_shape_is_refused(number, kind, columns):
    weight = QuantizedWeight(Tensor(run.blocks(kind, columns, 1)), kind)
    with pytest.raises(StateError):
        load_state_dict(weight, saved_weight(number))
    assert_values(weight, 1)


def test_a_weight_with_more_rows_is_refused():
    weight = QuantizedWeight(Tensor(run.blocks("Q8_0", 64, 1)[:2]), "Q8_0")
    with pytest.raises(StateError):
        load_state_dict(weight, saved_weight(0))
