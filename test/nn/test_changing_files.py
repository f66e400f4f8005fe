"""A value that is taken from a file is the file's as it was loaded, or a clear error."""

import copy
import itertools
import os
import tempfile

import gguf
import numpy as np
import pytest
import torch

from tinygrad import GlobalCounters, Tensor, TinyJit, dtypes, nn
from tinygrad.errors import DeviceError
from tinygrad.runtime import files

VALUES = np.arange(64, dtype=np.float32).reshape(2, 32)


def _save_safe(path, values):
    nn.state.safe_save({"w": Tensor(values)}, other := path.with_name("other"))
    path.write_bytes(other.read_bytes())


def _save_gguf(path, values):
    writer = gguf.GGUFWriter(path, "test")
    writer.add_tensor("w", values)
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file()
    writer.close()


FORMATS = {
    "safetensors": (_save_safe, lambda path: nn.state.safe_load(path)["w"]),
    "tensor of a path": (_save_safe, lambda path: nn.state.safe_load(Tensor(path))["w"]),
    "url": (_save_safe, lambda path: nn.state.safe_load(Tensor.from_url(str(path)))["w"]),
    "pytorch": (lambda path, v: torch.save(torch.tensor(v), path), nn.state.torch_load),
    "pytorch, strided": (
        lambda path, v: torch.save(torch.tensor(v.T.copy()).T, path),
        nn.state.torch_load,
    ),
    "gguf": (_save_gguf, lambda path: nn.state.gguf_load(path)[1]["w"]),
}


def _rewrite_unstamped(save, path):
    before = path.stat()
    save(path, VALUES + 1)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = {
    "rewritten": lambda save, path: save(path, VALUES + 1),
    "rewritten with its old time": _rewrite_unstamped,
    "emptied": lambda save, path: path.write_bytes(b""),
}


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    monkeypatch.setattr(files, "MAX_KEPT_BYTES", 0)


@pytest.fixture(params=FORMATS)
def saved(request, tmp_path):
    save, load = FORMATS[request.param]
    save(path := tmp_path / "weights", VALUES)
    return save, load, path


@pytest.mark.parametrize("change", CHANGES)
def test_what_has_been_moved_keeps_its_values_and_the_rest_raises(saved, change):
    save, load, path = saved
    moves = [Tensor.cpu, Tensor.clone, Tensor, copy.deepcopy, lambda w: w.T.half().cpu().T]
    moves.append(lambda w: w.shard(("CPU", "CPU:1"), 0))
    moved = [move(load(path)) for move in moves]
    left = [load(path), load(path)[1], load(path) + 1]
    CHANGES[change](save, path)
    assert [w.tolist() for w in moved] == [VALUES.tolist()] * len(moves)
    for w in left:
        with pytest.raises(OSError, match=r"weights has (changed|been cut short) since"):
            w.numpy()


def test_a_move_to_any_device_reads_the_file_at_once(tmp_path, device):
    _save_safe(path := tmp_path / "weights", VALUES)
    x = Tensor.ones(2, 32, requires_grad=True)
    loss = (x * nn.state.safe_load(path)["w"].to(device)).sum()
    path.write_bytes(b"")
    for times in (1, 2):
        assert loss.backward().item() == VALUES.sum()
        assert x.grad.tolist() == (VALUES * times).tolist()


@pytest.mark.parametrize("change", CHANGES)
def test_a_small_file_always_gives_its_loaded_values(saved, change, monkeypatch):
    monkeypatch.undo()
    save, load, path = saved
    w = load(path)
    CHANGES[change](save, path)
    assert w.tolist() == VALUES.tolist()


def test_a_file_that_is_renamed_replaced_or_deleted_still_gives_its_values(saved):
    save, load, path = saved
    first, second, third, fourth = (load(path) for _ in range(4))
    path.chmod(0o400)
    assert first.tolist() == VALUES.tolist()
    moved = path.rename(path.with_name("moved"))
    assert second.tolist() == VALUES.tolist()
    save(path, VALUES + 1)
    assert third.tolist() == VALUES.tolist()
    moved.chmod(0o600)
    moved.unlink()
    assert fourth.tolist() == VALUES.tolist()


@pytest.mark.parametrize("folder", [None, *filter(os.path.isdir, ["/dev/shm"])])
@pytest.mark.parametrize("mapped", ["before", "after"])
def test_a_write_through_a_map_is_noticed(folder, mapped):
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        nn.state.safe_save({"w": Tensor.zeros(50_000)}, path := f"{scratch}/weights")
        if mapped == "before":
            (memory := np.memmap(path, np.uint8, "r+"))[-4:] = 0  # leaves the page dirty
        w = nn.state.safe_load(path)["w"]
        if mapped == "after":
            memory = np.memmap(path, np.uint8, "r+")
            assert not memory[-1]  # on tmpfs this maps the page for writing too
        memory[-4:] = np.float32([7]).view(np.uint8)
        with pytest.raises(OSError, match="weights has changed"):
            w.numpy()
        del memory  # Windows cannot delete a file that is mapped


def test_checked_reads_give_any_run_of_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(files.system, "make_writes_stamp", lambda number: False)
    monkeypatch.setattr(files, "CHECKED_BYTES", 8)
    (path := tmp_path / "x").write_bytes(data := bytes(range(29)))
    file = files.FrozenFile(path)
    for start, end in itertools.combinations_with_replacement(range(30), 2):
        assert file.read(start, end - start) == data[start:end]


def test_loading_waits_for_the_clock_to_leave_the_files_last_change(tmp_path):
    (path := tmp_path / "x").write_bytes(b"new")
    files.FrozenFile(path)
    assert files.time.time() - path.stat().st_ctime > 0.01


def test_a_jitted_function_notices_a_change(tmp_path):
    _save_safe(path := tmp_path / "weights", VALUES)
    w = nn.state.safe_load(path)["w"]
    row = TinyJit(lambda i: w[i].cpu() * 2)
    assert [row(Tensor(i)).tolist() for i in (0, 1)] == (VALUES * 2).tolist()
    _save_safe(path, VALUES + 1)
    with pytest.raises(OSError, match="has changed"):
        row(Tensor(0))


def test_a_jitted_write_to_a_loaded_tensor_stays_off_the_file(tmp_path):
    _save_safe(path := tmp_path / "weights", VALUES)
    w, before = nn.state.safe_load(path)["w"], path.read_bytes()
    step = TinyJit(lambda: (w[0, :2] * 1, w[0].add_(1))[0])
    assert [step().tolist() for _ in range(3)] == [[0, 1], [1, 2], [2, 3]]
    assert w[:, 0].tolist() == [3, 32] and path.read_bytes() == before


def test_using_a_loaded_tensor_never_writes_its_file(tmp_path):
    _save_safe(path := tmp_path / "weights", VALUES)
    w, before = nn.state.safe_load(path)["w"], path.read_bytes()
    assert w[[1, 0], 0].tolist() == [32, 0] and w[[False, True], 0].tolist() == [32]
    assert w.index_select(1, [3]).tolist() == [[3], [35]]
    assert Tensor.from_uop((w * 2).uop)[1, 0].item() == 64
    with pytest.raises(DeviceError, match="would overwrite a file that holds loaded tensors"):
        Tensor.zeros(3, device=w.device)
    assert path.read_bytes() == before


def test_rows_of_a_loaded_tensor_are_read_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(files.system, "make_writes_stamp", lambda number: True)
    nn.state.safe_save({"w": Tensor.arange(1 << 18).reshape(-1, 64)}, path := tmp_path / "w")
    w, sizes, plain = nn.state.safe_load(path)["w"], [], files.File.read_into
    monkeypatch.setattr(files.File, "read_into", lambda *a: sizes.append(a[2].size) or plain(*a))
    assert [(w[i, ::2] + 1).tolist()[1] for i in (1, 4000)] == [67, 256003]
    assert w[Tensor([4000, 1])][:, 0].tolist() == [256000, 64] and sum(sizes) <= 4 * 256


def test_a_state_is_read_one_tensor_at_a_time(tmp_path, monkeypatch):
    model = [Tensor.zeros(1 << 16, dtype=dtypes.half).contiguous().realize() for _ in range(8)]
    nn.state.safe_save({str(i): Tensor.full(1 << 16, i + 0.5) for i in range(8)}, tmp_path / "w")
    used, plain = [GlobalCounters.mem_used], files.File.read_into
    monkeypatch.setattr(
        files.File, "read_into", lambda *a: used.append(GlobalCounters.mem_used) or plain(*a)
    )
    state = {name: w * 2 for name, w in nn.state.safe_load(tmp_path / "w").items()}
    nn.state.load_state_dict(model, state)
    assert max(used) - used[0] <= 2 * 4 << 16 and model[7][0].item() == 15


def test_a_file_can_be_rewritten_from_its_own_tensor(tmp_path):
    (path := tmp_path / "x").write_bytes(bytes(1 << 16))
    on_disk = Tensor(path)
    results = [on_disk.to("CPU") + 1, on_disk + 1, Tensor(path, "CPU") + 1]
    exported = np.from_dlpack(on_disk)
    with path.open("wb") as file:
        for use in (on_disk.numpy, on_disk[-1].item, lambda: on_disk[5].assign(1)):
            with pytest.raises(OSError, match="x has been cut short"):
                use()
        assert not exported.any()
        file.writelines(result.numpy() for result in results)
    assert path.read_bytes() == b"\1" * (3 << 16)


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))  # on Windows
    Tensor([1, 2], "DISK:~/a", "uint8")
    Tensor.ones(2, dtype="uint8").to("DISK:~/b")
    Tensor.empty(2, device="DISK:~/c", dtype="uint8")[1] = 5
    assert [(tmp_path / name).read_bytes() for name in "abc"] == [b"\1\2", b"\1\1", b"\0\5"]
    assert Tensor(type(tmp_path)("~/a")).tolist() == Tensor.from_file("~/a").tolist() == [1, 2]
