"""The cache on disk saves compiling, and nothing that happens to it changes a result."""

import errno
import gc
import gzip
import os
import stat
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tinygrad import Context, Tensor, fetch
from tinygrad.program import cache as programs
from tinygrad.runtime import cpu, diskcache, llvm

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


@pytest.mark.slow
def test_a_warm_start_compiles_nothing_and_damage_heals(cpu_device, run_script, tmp_path):
    def start():
        return run_script(SCRIPT, DEV=cpu_device, CACHE="1", CACHE_DIR=str(tmp_path))

    assert (start(), start()) == (COLD, WARM)
    for entry in tmp_path.iterdir():
        entry.write_bytes(entry.read_bytes()[:-9])
    assert (start(), start()) == (COLD, WARM)


def test_a_folder_that_cannot_be_made_costs_one_warning(run_python, tmp_path):
    (tmp_path / "file").touch()
    script = textwrap.dedent(SCRIPT)
    done = run_python("-c", script, DEV="CPU", CACHE="1", CACHE_DIR=tmp_path / "file/cache")
    assert (done.stdout.split(), done.stderr.count("Warning")) == (COLD, 1)


@pytest.mark.slow
def test_four_processes_fill_one_cache_at_once(run_script, tmp_path):
    def start(_=None):
        return run_script(SCRIPT, quiet=True, DEV="CPU", CACHE="1", CACHE_DIR=tmp_path / "a/b")

    with ThreadPoolExecutor(4) as pool:
        assert [words[0] for words in pool.map(start, range(4))] == ["54.0"] * 4
    assert start() == WARM
    assert stat.S_IMODE((tmp_path / "a/b").stat().st_mode) == 0o700
    kinds = {(path.suffix, stat.S_IMODE(path.stat().st_mode)) for path in tmp_path.glob("a/b/*")}
    assert kinds == {(".entry", 0o600)}


@pytest.mark.parametrize("other", ["cpu", "features", "llvm", "library"])
def test_code_from_another_cpu_or_version_is_not_used(folder, monkeypatch, other):
    def compiles():
        programs.clear()
        gc.collect()  # and the kernels go with their programs
        before = set(folder.iterdir())
        assert (Tensor([1.0] * 1237, "CPU") * 3).tolist() == [3.0] * 1237
        return len(set(folder.iterdir()) - before) >= 2  # a kernel and a program

    assert compiles() and not compiles()
    here = cpu.cpu_target("native", 0)
    there = replace(here, cpu="generic" if here.name == "neon" else "x86-64")
    monkeypatch.setattr(
        *{
            "cpu": (cpu, "cpu_target", lambda *_: there),
            "features": (cpu, "cpu_target", lambda *_: replace(here, features="")),
            "llvm": (llvm, "version", lambda: "LLVM 1.0"),
            "library": (diskcache, "_our_version", lambda: b"0.0"),
        }[other]
    )
    assert compiles()


@pytest.mark.posix
def test_a_full_disk_warns_once_and_leaves_nothing_behind(folder):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.warns(UserWarning, match="will not be cached") as caught:
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))  # a write stops part of the way
        try:
            diskcache.put(KEY, bytes(1000))
            diskcache.put(OTHER, bytes(1000))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (len(caught), list(folder.iterdir())) == (1, [])


@pytest.mark.parametrize("fault", ["group", "world", "owner"])
@pytest.mark.posix
def test_an_entry_that_another_user_could_have_written_is_a_miss(folder, monkeypatch, fault):
    diskcache.put(KEY, 1)
    (entry,) = folder.iterdir()
    if fault != "owner":
        entry.chmod(0o620 if fault == "group" else 0o602)
    elif os.geteuid() == 0:
        os.chown(entry, 54321, 54321)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.warns(UserWarning, match="other users can write") as caught:
        assert (diskcache.get(KEY), diskcache.get(KEY)) == (None, None)
    assert len(caught) == 1


@pytest.mark.posix
def test_a_link_or_a_pipe_is_no_entry(folder):
    diskcache.put(KEY, 1)
    (entry,) = folder.iterdir()
    entry.symlink_to(entry.rename(folder / "elsewhere"))
    os.mkfifo(folder / f"{OTHER}.entry")
    with pytest.warns(UserWarning):
        assert (diskcache.get(KEY), diskcache.get(OTHER)) == (None, None)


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
    def refuse(*args):  # permission bits would not stop root
        raise OSError(errno.EROFS, "Read-only file system")

    diskcache.put(KEY, 1)
    monkeypatch.setattr(diskcache, "_open_privately", refuse)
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
    diskcache.prune(2 * diskcache.BLOCK_BYTES)
    assert sorted(path.stem for path in folder.iterdir()) == [*keys[-2:], "notes"]


def test_pruning_deletes_the_partial_files_of_killed_writers(folder):
    names = [f"{KEY}.stale.partial", f"{KEY}.fresh.partial", "film.partial", "diary.entry"]
    for name in names:
        (folder / name).write_bytes(b"...")
        os.utime(folder / name, (0, time.time() if "fresh" in name else 0))
    diskcache.prune(0)
    assert {path.name for path in folder.iterdir()} == set(names[1:])


@pytest.mark.parametrize(("count", "nbytes"), [(512, 100), (4, 1 << 19)])
def test_writing_keeps_the_folder_near_its_limit(folder, monkeypatch, count, nbytes):
    monkeypatch.setattr(diskcache, "MAX_BYTES", limit := 1200 << 10)
    for n in range(1, count + 1):
        diskcache.put(f"{n:040x}", bytes(nbytes))
    assert 0 < sum(room for _, room, _ in diskcache.files()) <= limit + diskcache.BLOCK_BYTES


def test_the_command_shows_and_clears_only_what_is_ours(folder, run_python, monkeypatch):
    def counts(*options):
        done = run_python("-m", "tinygrad", "cache", *options, CACHE_DIR=folder)
        assert (done.returncode, done.stderr) == (0, "") and str(folder) in done.stdout
        return [int(line.split()[1]) for line in done.stdout.splitlines()[:2]]

    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "home"))
    diskcache.put(KEY, 1)
    diskcache.put(OTHER, 2)
    (folder / "a.gz").write_bytes(gzip.compress(b"data"))
    fetched = fetch(folder / "a.gz", gunzip=True)
    theirs = [folder / "diary.entry", folder / "film.partial", fetched.parents[1] / "notes"]
    for path in theirs:
        path.write_text("mine")
    assert [counts(), counts("--clear"), counts("--clear-downloads")] == [[2, 1], [0, 1], [0, 0]]
    assert not fetched.exists() and [path.read_text() for path in theirs] == ["mine"] * 3


@pytest.mark.posix
def test_the_command_does_not_count_a_data_set_that_never_arrived(tmp_path, run_python):
    datasets = tmp_path / "tinygrad-forge" / "datasets"
    for name in ("mnist", "cifar-10"):
        (datasets / name).mkdir(parents=True)
    (datasets / "mnist" / "labels.gz").write_bytes(b"data")
    done = run_python("-m", "tinygrad", "cache", XDG_CACHE_HOME=tmp_path)
    assert done.stdout.splitlines()[-1].split()[:3] == ["data", "sets", "1"]
