"""safetensors files, against the `safetensors` package."""

import json
import os
import subprocess
import sys

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from tinygrad import GlobalCounters, Tensor, nn
from tinygrad.errors import FileFormatError
from tinygrad.nn.state import (
    get_state_dict,
    load_state_dict,
    safe_load,
    safe_load_metadata,
    safe_save,
)

DTYPES = ["bool", "float16", "bfloat16", "float32", "float64"]
DTYPES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.safetensors"


def samples():
    values = torch.tensor([[0.0, 1.5, 3.25], [100.0, 0.0, 7.0], [1.0, 2.0, 127.0]])
    named = {name: values.to(getattr(torch, name)) for name in DTYPES}
    return named | {"scalar": torch.tensor(-2.5), "empty": torch.zeros(0, 3), "é\n": values + 1}


def described(tensors):
    return {
        name: (str(x.dtype).removeprefix("torch."), tuple(x.shape), x.tolist())
        for name, x in tensors.items()
    }


def test_we_read_what_the_package_writes(path):
    save_file(samples(), path, {"note": "é"})
    before = GlobalCounters.mem_used
    loaded = safe_load(path)
    assert GlobalCounters.mem_used <= before
    assert all(x.device == f"DISK:{path}" for x in loaded.values())
    assert described(loaded) == described(samples())
    data, start, header = safe_load_metadata(path)
    assert header["__metadata__"] == {"note": "é"}
    assert json.loads(data.numpy()[8:start].tobytes()) == header


def test_the_package_reads_what_we_write(path, device):
    safe_save({name: Tensor(x, device) for name, x in samples().items()}, path, {"note": "é"})
    assert described(load_file(path)) == described(samples())
    assert list(safe_load(path)) == list(samples())
    with safe_open(path, "pt") as file:
        assert file.metadata() == {"note": "é"}


def test_every_bfloat16_keeps_its_bits(path):
    bits = torch.arange(-(2**15), 2**15).to(torch.int16)
    save_file({"x": bits.view(torch.bfloat16)}, path)
    safe_save(safe_load(path), path)
    assert torch.equal(load_file(path)["x"].view(torch.int16), bits)


def test_a_view_is_saved_as_its_values(path):
    safe_save({"x": Tensor([[1, 2], [3, 4]], "NUMPY").T}, path)
    assert load_file(path)["x"].tolist() == [[1, 3], [2, 4]]


@pytest.mark.parametrize("wrap", [Tensor, lambda path: Tensor(path.read_bytes(), "NUMPY")])
def test_a_tensor_of_bytes_serves_as_the_file(path, wrap):
    save_file(samples(), path)
    assert described(safe_load(wrap(path))) == described(samples())


def test_a_part_of_a_file_serves_as_the_file(path):
    safe_save({"x": Tensor([1.0, 2.0])}, path)
    path.write_bytes(b"abc" + path.read_bytes())
    assert safe_load(Tensor(path)[3:])["x"].tolist() == [1, 2]


def test_an_unpadded_header_is_read_as_the_package_reads_it(path):
    header = b'{"x":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}}'
    assert len(header) % 4
    values = torch.tensor([1.5, 2.0]).numpy().tobytes()
    path.write_bytes(len(header).to_bytes(8, "little") + header + values)
    assert (safe_load(path)["x"] * 2).tolist() == [3, 4]


def test_a_write_to_a_loaded_tensor_leaves_the_file_alone(path):
    safe_save({"x": Tensor([1.0, 2.0])}, path)
    x = safe_load(path)["x"]
    x += 1
    assert (x.tolist(), safe_load(path)["x"].tolist()) == ([2, 3], [1, 2])


@pytest.mark.posix
def test_saving_over_the_source_keeps_the_old_tensors_and_the_mode(path):
    safe_save({"x": Tensor([1.0, 2.0]), "y": Tensor([3.0])}, path)
    path.chmod(0o640)
    old = safe_load(path)
    safe_save({"y": old["x"], "x": old["y"]}, path)
    assert [old["x"].tolist(), safe_load(path)["x"].tolist()] == [[1, 2], [3]]
    assert path.stat().st_mode & 0o777 == 0o640
    assert os.listdir(path.parent) == [path.name]


def test_a_killed_save_leaves_the_old_file_whole(path):
    safe_save({"x": Tensor([1.0])}, path)
    before = path.read_bytes()
    program = """
import os, sys
from tinygrad import Tensor, nn
class Fatal(Tensor):
    def numpy(self):
        os.kill(os.getpid(), 9)
nn.state.safe_save({"a": Tensor(bytes(100_000)), "b": Fatal(b"1")}, sys.argv[1])
"""
    assert subprocess.run([sys.executable, "-c", program, path]).returncode in (-9, 9)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("tensors", "metadata", "message"),
    [
        (nn.Linear, None, "get_state_dict"),
        ({"x": [1]}, None, "'x': list"),
        ({}, {"epoch": 3}, "only text"),
    ],
)
def test_a_save_of_something_else_is_refused_and_loses_nothing(path, tensors, metadata, message):
    path.write_bytes(b"old")
    with pytest.raises(TypeError, match=message):
        safe_save(tensors, path, metadata)
    assert path.read_bytes() == b"old"


def test_loading_a_model_computes_nothing_and_keeps_one_copy(path, device):
    def model():
        return [nn.Linear(64, 64) for _ in range(4)]

    values = {name: torch.rand(x.shape) for name, x in get_state_dict(model()).items()}
    save_file(values, path)
    layers = model()
    for tensor in get_state_dict(layers).values():
        tensor.to_(device)
    GlobalCounters.reset()
    before = GlobalCounters.mem_used
    load_state_dict(layers, state := safe_load(path))
    assert GlobalCounters.kernel_count == 0
    assert GlobalCounters.mem_used - before <= sum(x.nbytes() for x in state.values())
    assert described(get_state_dict(layers)) == described(values)


def sharded(folder, places):
    safe_save({"a": Tensor([1]), "b": Tensor([2])}, folder / "one.safetensors")
    safe_save({"c": Tensor([3])}, folder / "two.safetensors")
    safe_save({"a": Tensor([4]), "c": Tensor([5])}, folder / "again.safetensors")
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {n: f"{x}.safetensors" for n, x in places.items()}}))
    return index


def test_an_index_gathers_its_shards(tmp_path):
    loaded = safe_load(str(sharded(tmp_path, {"a": "one", "c": "two", "b": "one"})))
    assert [(name, x.item()) for name, x in loaded.items()] == [("a", 1), ("c", 3), ("b", 2)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"c": "three"}, "'three.safetensors' is missing"),
        ({"c": "t\0"}, "is missing"),
        ({"d": "two"}, r"lacks \['d'\]"),
        ({"c": "again"}, r"holds \['a'\]"),
        ({"c": "../two"}, "outside the index's folder"),
        ({"c": "..\\two"}, "outside the index's folder"),
        ({"c": "{outside}/two"}, "outside the index's folder"),
    ],
)
def test_an_index_must_agree_with_its_folder(tmp_path, change, message):
    safe_save({"c": Tensor([3])}, tmp_path / "two.safetensors")
    change = {name: place.format(outside=tmp_path) for name, place in change.items()}
    index = sharded(tmp_path / "model", {"a": "one", "b": "one", "c": "two"} | change)
    with pytest.raises(FileFormatError, match=message):
        safe_load(index)
