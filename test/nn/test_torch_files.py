"""What `torch.save` writes, against what PyTorch holds."""

import collections
import json
import pickle
import random
import subprocess
import sys

import pytest
import torch

from tinygrad import GlobalCounters, Tensor, dtypes, nn
from tinygrad.errors import FileFormatError
from tinygrad.nn.state import load_state_dict, torch_load

DTYPES = ["bool", "float16", "bfloat16", "float32", "float64"]
DTYPES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


@pytest.fixture(params=[True, False], ids=["zip", "legacy"])
def save(request, tmp_path):
    def saved(value, name="weights.pt", **options):
        torch.save(value, tmp_path / name, _use_new_zipfile_serialization=request.param, **options)
        return tmp_path / name

    return saved


def plain(value):
    if isinstance(value, Tensor | torch.Tensor):
        return str(value.dtype).removeprefix("torch."), tuple(value.shape), value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return type(value)(map(plain, value)) if isinstance(value, list | tuple) else value


def test_every_dtype_loads(save):
    values = torch.tensor([[0.0, 1.5, 3.25], [100.0, 0.0, 127.0]])
    tensors = {name: values.to(getattr(torch, name)) for name in DTYPES}
    assert plain(torch_load(save(tensors))) == plain(tensors)


def test_views_of_shared_storages_load_with_their_values(save):
    grid = torch.arange(24.0).reshape(2, 3, 4)
    tagged = torch.ones(2)
    tagged.note = "an attribute"
    tensors = {
        "every other": torch.arange(1, 9)[::2],
        "whole": grid,
        "offset": grid[1],
        "column": grid[0, :, 2],
        "permuted": grid.permute(2, 0, 1),
        "block": grid[:, 1:, 1:3].transpose(0, 2),
        "expanded": grid[1, :, :1].expand(2, 3, 5),
        "expanded scalar": grid[1, 1, 1].expand(2, 2),
        "overlapping": grid.flatten().unfold(0, 5, 2),
        "diagonal": grid[1].diagonal(),
        "scalar": grid[1, 2, 3],
        "empty": grid[:, 3:],
        "no storage": torch.zeros(0),
        "negated": torch._neg_view(grid[0]),
        "parameter": torch.nn.Parameter(grid[1].T),
        "buffer": torch.nn.Buffer(torch.ones(3)),
        "tagged": tagged,
    }
    assert plain(torch_load(save(tensors))) == plain(tensors)


def test_random_strides_load_as_pytorch_reads_them(tmp_path):
    rng, storage, tensors = random.Random(0), torch.arange(200), []
    for _ in range(25):
        shape = [rng.randint(1, 4) for _ in range(rng.randint(1, 4))]
        strides = [rng.randint(0, 12) for _ in shape]
        tensors.append(storage.as_strided(shape, strides, rng.randint(0, 20)))
    torch.save(tensors, tmp_path / "strided.pt")
    assert plain(torch_load(tmp_path / "strided.pt")) == plain(tensors)


def test_a_huge_expanded_tensor_takes_no_memory(save):
    path = save(torch.tensor([1.0, 2.0]).expand(2**40, 2))
    assert torch_load(path)[2**39].tolist() == [1, 2]


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_a_nested_training_checkpoint_loads(save, protocol):
    model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [3, 5])
    model(torch.rand(4, 2)).square().sum().backward()
    optimizer.step()
    checkpoint = {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "schedule": schedule.state_dict(),
        "notes": [
            None,
            True,
            -(2**70),
            0.5,
            "é",
            b"\xff",
            b"",
            {1, 2},
            (1, (2, 3), 4, 5),
            {(1, 2): 3},
        ],
    }
    loaded = torch_load(save(checkpoint, pickle_protocol=protocol))
    assert plain(loaded) == plain(checkpoint)
    load_state_dict(ours := [nn.Linear(2, 3), nn.BatchNorm(3)], loaded["model"])
    assert ours[1].running_mean.tolist() == model[1].running_mean.tolist()


def test_sizes_dtypes_and_devices_become_ours(save):
    path = save([torch.Size([2, 3]), torch.bfloat16, torch.device("cuda", 1)])
    assert torch_load(path) == [(2, 3), dtypes.bfloat16, "cuda:1"]


def test_dense_tensors_load_with_no_kernel(save):
    path = save(torch.nn.Linear(3, 2).state_dict())
    GlobalCounters.reset()
    load_state_dict(nn.Linear(3, 2), torch_load(Tensor(path)))
    assert GlobalCounters.kernel_count == 0


def test_an_index_gathers_its_shards(save, tmp_path):
    save({"a": torch.tensor([1])}, "one.bin")
    save({"b": torch.tensor([2])}, "two.bin")
    index = tmp_path / "pytorch_model.bin.index.json"
    index.write_text(json.dumps({"weight_map": {"a": "one.bin", "b": "two.bin"}}))
    assert {name: x.item() for name, x in torch_load(index).items()} == {"a": 1, "b": 2}


def test_loading_does_not_import_pytorch(tmp_path):
    torch.save(torch.tensor([7]), tmp_path / "x.pt")
    program = """
import sys, tinygrad
print(tinygrad.nn.state.torch_load(sys.argv[1]).item(), "torch" in sys.modules)
"""
    command = [sys.executable, "-c", program, tmp_path / "x.pt"]
    assert subprocess.check_output(command, text=True) == "7 False\n"


class Call:
    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_function_in_a_file_is_named_and_never_called(save, tmp_path, protocol):
    marker = tmp_path / "called"
    path = save({"x": Call(open, str(marker), "w")}, pickle_protocol=protocol)
    with pytest.raises(FileFormatError, match=r"names '_?io\.open', which is not allowed"):
        torch_load(path)
    assert not marker.exists()


@pytest.mark.parametrize(
    ("value", "name"),
    [
        (torch.nn.Linear(1, 1), "torch.nn.modules.linear.Linear"),
        (torch.ones(1, dtype=torch.complex64), "torch.ComplexFloatStorage"),
        (torch.ones(1, dtype=torch.float8_e5m2), "torch.float8_e5m2"),
        (torch.ones(1).to_sparse(), "torch._utils._rebuild_sparse_tensor"),
        (collections.deque(), "collections.deque"),
        (Call(torch.storage._load_from_bytes, pickle.dumps(1)), "torch.storage._load_from_bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_allow_list_is_exact(save, value, name):
    with pytest.raises(FileFormatError, match=f"names '{name}'"):
        torch_load(save(value))
