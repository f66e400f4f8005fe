"""The cache on disk saves compiling, and nothing that happens to it changes a result."""

import errno
import os
import tempfile

import pytest

from tinygrad import Context
from tinygrad.runtime import diskcache

KEY, OTHER = "a1" * 20, "b1" * 20
SCRIPT = """
    import sys
    from tinygrad import Tensor
    from tinygrad.runtime import cc, llvm

    compiled = []
    def counted(compile):
        return lambda *args: compiled.append(1) or compile(*args)
    llvm.compile_object = counted(llvm.compile_object)
    cc.compile_library = counted(cc.compile_library)

    x = Tensor([[1.0, 2.0], [3.0, 4.0]])
    print((x @ x).sum().item(), bool(compiled), "tinygrad.schedule" in sys.modules)
"""
COLD, WARM = ["54.0", "True", "True"], ["54.0", "False", "False"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(diskcache, "folder", lambda: tmp_path)
    monkeypatch.setattr(diskcache, "_warned", False)
    with Context(CACHE=1):
        yield tmp_path


def test_a_warm_start_compiles_nothing_and_damage_heals(cpu_device, run_script, tmp_path):
    def start():
        return run_script(SCRIPT, DEV=cpu_device, CACHE="1", CACHE_DIR=str(tmp_path))

    assert (start(), start()) == (COLD, WARM)
    for entry in tmp_path.iterdir():
        entry.write_bytes(entry.read_bytes()[:-9])
    assert (start(), start()) == (COLD, WARM)


def test_a_folder_that_cannot_be_made_stops_nothing(run_script, tmp_path):
    (tmp_path / "file").touch()
    assert run_script(SCRIPT, DEV="CPU", CACHE="1", CACHE_DIR=str(tmp_path / "file/cache")) == COLD


def test_any_flipped_byte_or_truncation_is_a_miss(folder):
    diskcache.put(KEY, ("name", b"code", 3))
    assert diskcache.get(KEY) == ("name", b"code", 3)
    (entry,) = folder.iterdir()
    sound = entry.read_bytes()
    for place, byte in enumerate(sound):
        for damaged in (sound[:place], sound[:place] + bytes([byte ^ 1]) + sound[place + 1 :]):
            entry.write_bytes(damaged)
            assert diskcache.get(KEY) is None


def test_an_entry_under_another_key_is_a_miss(folder):
    diskcache.put(KEY, 1)
    (folder / f"{KEY}.entry").rename(folder / f"{OTHER}.entry")
    assert diskcache.get(OTHER) is None


def test_a_read_only_folder_is_still_read_and_warns_once(folder, monkeypatch):
    def refuse(**options):  # permission bits would not stop root
        raise OSError(errno.EROFS, "Read-only file system")

    diskcache.put(KEY, 1)
    monkeypatch.setattr(tempfile, "mkstemp", refuse)
    with pytest.warns(UserWarning, match="will not be cached") as caught:
        diskcache.put(OTHER, 2)
        diskcache.put(OTHER, 2)
    assert (len(caught), diskcache.get(KEY), diskcache.get(OTHER)) == (1, 1, None)


def test_a_cache_that_is_off_is_neither_read_nor_written(folder):
    diskcache.put(KEY, 1)
    with Context(CACHE=0):
        diskcache.put(OTHER, 2)
        assert diskcache.get(KEY) is None
    assert diskcache.get(OTHER) is None


def test_pruning_keeps_the_newest_entries_and_other_files(folder):
    keys = [f"{n:040x}" for n in range(1, 6)]
    for moment, key in enumerate(keys):
        diskcache.put(key, bytes(1000))
        os.utime(folder / f"{key}.entry", (moment, moment))
    (folder / "notes.txt").write_bytes(bytes(5000))
    diskcache.prune(2500)
    assert sorted(path.stem for path in folder.iterdir()) == [*keys[-2:], "notes"]


def test_writing_keeps_the_folder_near_its_limit(folder, monkeypatch):
    monkeypatch.setattr(diskcache, "MAX_BYTES", 10_000)
    for n in range(1, 513):
        diskcache.put(f"{n:040x}", bytes(100))
    assert 0 < sum(path.stat().st_size for path in folder.iterdir()) <= 10_000
