"""Files that are open, shared or locked, which Windows treats otherwise than POSIX does."""

import os
import threading

import numpy as np
import pytest

from tinygrad import Context, Tensor, nn
from tinygrad.runtime import diskcache, files
from tinygrad.support import system

LARGE = files.MAX_KEPT_BYTES // 4 + 1  # such a file stays on the disk once it is loaded


def save(path, value, size=LARGE):
    nn.state.safe_save({"w": Tensor(np.full(size, value, np.float32))}, path)


def last(tensors):
    return tensors["w"][-1].item()


def test_a_loaded_file_is_replaced_or_deleted_and_its_tensors_keep_their_values(tmp_path):
    save(path := tmp_path / "w", 1)
    first = nn.state.safe_load(path)
    save(path, 2)
    second = nn.state.safe_load(path)
    path.unlink()
    assert (last(first), last(second)) == (1, 2)


def test_a_loaded_file_that_is_written_to_raises(tmp_path):
    save(path := tmp_path / "w", 1)
    tensors = nn.state.safe_load(path)
    np.memmap(path, np.uint8, "r+")[-4:] = 0
    with pytest.raises(OSError, match="has changed"):
        last(tensors)


def test_a_tensor_on_disk_is_its_file(tmp_path):
    x = Tensor.empty(4, dtype="uint8", device=f"DISK:{tmp_path / 'x'}")
    x[1:].assign(Tensor([10, 26, 13], dtype="uint8")).realize()  # which text mode would alter
    assert x.tolist() == list((tmp_path / "x").read_bytes()) == [0, 10, 26, 13]


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        nn.state.safe_load(tmp_path / "absent")


def test_a_folder_s_lock_holds_up_other_threads_but_not_its_own(tmp_path):
    order = []

    def enter():
        with system.locked(tmp_path):
            order.append("other")

    with system.locked(tmp_path), system.locked(tmp_path):
        (other := threading.Thread(target=enter)).start()
        other.join(0.3)
        order.append("own")
    other.join()
    assert order == ["own", "other"]


@pytest.mark.windows
def test_a_file_that_another_program_holds_is_kept_and_the_cause_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(system.windows, "BUSY_SECONDS", 0)
    save(path := tmp_path / "w", 1, 2)
    with path.open("rb"), pytest.raises(PermissionError, match="is open in a program"):
        save(path, 2, 2)
    assert last(nn.state.safe_load(path)) == 1 and os.listdir(tmp_path) == ["w"]


@pytest.mark.windows
def test_a_file_that_is_held_for_a_moment_is_waited_for(tmp_path, monkeypatch):
    save(path := tmp_path / "w", 1, 2)
    with path.open("rb") as held:
        monkeypatch.setattr(system.windows.time, "sleep", lambda _: held.close())
        save(path, 2, 2)
    assert last(nn.state.safe_load(path)) == 2


@pytest.mark.windows
def test_an_open_file_goes_back_if_the_new_one_cannot_take_its_place(tmp_path, monkeypatch):
    monkeypatch.setattr(system.windows, "BUSY_SECONDS", 0)
    save(path := tmp_path / "w", 1)
    tensors = nn.state.safe_load(path)
    with open(tmp_path / "new", "wb"), pytest.raises(PermissionError):
        system.replace(tmp_path / "new", path)
    assert last(tensors) == last(nn.state.safe_load(path)) == 1


@pytest.mark.windows
def test_another_user_s_cache_entry_is_a_miss(tmp_path, monkeypatch):
    monkeypatch.setattr(diskcache, "folder", lambda: tmp_path)
    with Context(CACHE=1):
        diskcache.put(key := "f" * 40, 1)
        assert diskcache.get(key) == 1 and len(system.user_secret(diskcache.NAME)) == 32
        monkeypatch.setattr(system, "user_secret", lambda name: bytes(32))
        assert diskcache.get(key) is None
