"""`OutputFile` loses no run's file."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tinygrad.helpers import OutputFile
from tinygrad.support.system import WINDOWS


def save(output, text):
    with output.saving() as path:
        path.write_text(text)


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_each_run_keeps_its_last_save_and_a_resumed_one_goes_on(tmp_path):
    for run, resume in [("a", False), ("b", False), ("c", False), ("d", True)]:
        output = OutputFile(tmp_path / "x.ckpt", resume)
        for step in range(3):
            save(output, f"{run}{step}")
    assert contents(tmp_path) == {"x.1.ckpt": "a2", "x.2.ckpt": "b2", "x.ckpt": "d2"}


def test_a_run_that_is_overtaken_keeps_the_others_file(tmp_path):
    first, second = OutputFile(tmp_path / "x"), OutputFile(tmp_path / "x")
    save(first, "first")
    save(second, "the second")
    save(first, "first, later")
    assert contents(tmp_path) == {"x.1": "first", "x.2": "the second", "x": "first, later"}


def test_runs_that_save_at_the_same_time_lose_nothing(tmp_path):
    texts = [str(number) for number in range(40)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda text: save(OutputFile(tmp_path / "x"), text), texts))
    assert sorted(contents(tmp_path).values()) == sorted(texts)


def test_one_file_may_be_saved_inside_the_block_of_another(tmp_path):
    with OutputFile(tmp_path / "x").saving() as path:
        save(OutputFile(tmp_path / "y"), "inner")
        path.write_text("outer")
    assert contents(tmp_path) == {"x": "outer", "y": "inner"}


def test_a_folder_is_not_moved(tmp_path):
    (tmp_path / "x").mkdir()
    with pytest.raises(PermissionError if WINDOWS else IsADirectoryError):
        save(OutputFile(tmp_path / "x"), "text")
    assert [path.name for path in tmp_path.iterdir()] == ["x"]
