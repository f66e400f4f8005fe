"""When and where the file is written."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import webbrowser
from pathlib import Path
from types import SimpleNamespace

import pytest

import tinygrad
from tinygrad import Context, Tensor
from tinygrad.config import settings
from tinygrad.errors import SettingError
from tinygrad.viz import output

START = "import os, sys\nfrom tinygrad import Tensor\n(Tensor([1]) + 1).item()\n"


@pytest.fixture(autouse=True)
def opened(monkeypatch, tmp_path):
    """What a browser was asked to open."""
    urls = []
    monkeypatch.setattr(webbrowser, "open", urls.append)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with Context(DEV="NUMPY"):
        yield urls


def run_script(folder, viz, code):
    root = str(Path(tinygrad.__file__).parents[1])
    env = os.environ | {"VIZ": viz, "DEV": "NUMPY", "PYTHONPATH": root}
    command = [sys.executable, "-c", code]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("ending", "ended"),
    [
        ("os.chdir('/')", "normally"),
        ("raise ValueError('bad\\nmore')", "ValueError: bad"),
        ("import signal; signal.raise_signal(signal.SIGINT)", "interrupted"),
    ],
)
@pytest.mark.slow
def test_the_file_is_written_however_the_program_ends(tmp_path, ending, ended):
    done = run_script(tmp_path, "My Trace.JSON", START + ending)
    assert (done.returncode == 0) == (ended == "normally")
    assert done.stderr.endswith(f"VIZ: wrote {tmp_path / 'My Trace.JSON'}\n")
    written = json.loads((tmp_path / "My Trace.JSON").read_text())
    assert written["otherData"]["ended"] == ended
    assert [event.get("cat") for event in written["traceEvents"]].count("run") == 1


@pytest.mark.posix
def test_a_forked_child_writes_nothing(tmp_path):
    fork = "if os.fork() == 0:\n    sys.exit((Tensor([1]) - 1).item())\n"
    fork += "print(os.wait()[1], os.listdir())"
    done = run_script(tmp_path, "trace.json", START + fork)
    assert (done.stdout, done.stderr.count("VIZ: wrote")) == ("0 []\n", 1)


def test_nothing_of_the_recorder_is_imported_when_it_is_off(tmp_path):
    parts = "('.viz', '.recorder', '.observe', '.explain')"
    listing = f"print([m for m in sys.modules if any(part in m for part in {parts})])"
    assert run_script(tmp_path, "0", START + listing).stdout == "[]\n"


def test_an_unwritable_path_stops_the_program_at_its_start(tmp_path):
    done = run_script(tmp_path, "missing/page.html", START + "print('ran')")
    assert done.stdout == "" and f"cannot write {tmp_path / 'missing/page.html'}" in done.stderr


def test_a_block_with_an_unwritable_path_does_not_start(tmp_path):
    with pytest.raises(SettingError, match="not a regular file"), Context(VIZ=tmp_path, JIT=0):
        pytest.fail("the block ran")
    assert (settings().VIZ, settings().JIT) == (0, 1)


@pytest.mark.parametrize("off", [0, "0", "off", "False", False, "", None])
def test_a_block_that_is_off_writes_nothing(tmp_path, monkeypatch, off):
    monkeypatch.chdir(tmp_path)
    with Context(VIZ=off):
        (Tensor([1]) + 1).item()
    assert list(tmp_path.iterdir()) == []


def test_a_failed_write_keeps_the_old_file_and_the_users_error(tmp_path, monkeypatch, capsys):
    def fill_the_disk(path, text, **options):
        path.write_bytes(b"half")
        raise OSError("no space left")

    (path := tmp_path / "trace.json").write_text("old")
    monkeypatch.setattr(Path, "write_text", fill_the_disk)
    with pytest.raises(KeyError), Context(VIZ=path):
        raise KeyError
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])
    assert "no space left" in capsys.readouterr().err


def test_one_ctrl_c_during_the_write_does_not_lose_the_run(tmp_path, monkeypatch):
    def interrupt(trace):
        monkeypatch.setattr(output, "to_chrome", to_chrome)
        raise KeyboardInterrupt

    to_chrome = output.to_chrome
    monkeypatch.setattr(output, "to_chrome", interrupt)
    with contextlib.suppress(KeyboardInterrupt), Context(VIZ=(path := tmp_path / "trace.json")):
        pass
    assert "traceEvents" in json.loads(path.read_text())


@pytest.mark.posix
def test_a_link_and_the_files_mode_are_kept(tmp_path):
    (path := tmp_path / "trace.json").touch(0o640)
    (link := tmp_path / "link.json").symlink_to(path)
    with Context(VIZ=link):
        pass
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o640
    assert "traceEvents" in json.loads(path.read_text())


def test_a_decorated_function_has_one_page_for_all_its_calls(tmp_path):
    @Context(VIZ=1)
    def work():
        return (Tensor([1]) + 1).item()

    assert work() == work() == 2
    (page,) = tmp_path.iterdir()
    assert page.suffix == ".html" and page.read_text().lower().startswith("<!doctype html>")


@pytest.mark.parametrize(
    ("name", "is_terminal", "display", "opens"),
    [
        ("page.html", True, ":0", True),
        ("page.html", False, ":0", False),
        ("page.html", True, "", False),
        ("trace.json", True, ":0", False),
    ],
)
@pytest.mark.posix
def test_a_browser_opens_only_at_a_terminal_with_a_display(
    tmp_path, monkeypatch, opened, name, is_terminal, display, opens
):
    stream = SimpleNamespace(isatty=lambda: is_terminal)
    fake = SimpleNamespace(stdin=stream, stderr=stream, platform="linux")
    monkeypatch.setattr(output, "sys", fake)
    monkeypatch.setenv("DISPLAY", display)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    output.show(tmp_path / name)
    output.show(tmp_path / name)
    assert opened == [(tmp_path / name).as_uri()] * opens
