"""Odd paths, settings and systems: a program works, and prints nothing that it did not ask for."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

import tinygrad
from tinygrad import Context
from tinygrad.errors import DeviceError, SettingError
from tinygrad.runtime import cc
from tinygrad.runtime.registry import available
from tinygrad.support import folders

WORK = """
    from tinygrad import Tensor, nn
    nn.state.safe_save({"w\\xe9": Tensor([1.0, 2.0])}, "poids d'\\udcc3\\udca9t\\udcc3\\udca9")
    (w,) = nn.state.safe_load("poids d'\\udcc3\\udca9t\\udcc3\\udca9").values()
    print(*[(w.to(device) * 3).tolist()[1] for device in %r])
"""
C_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
USUAL_PLACES = {"CACHE": "1", "CACHE_DIR": None, "XDG_CACHE_HOME": None}


@pytest.mark.posix
def test_every_path_may_have_spaces_and_accents_even_in_a_c_locale(run_script, tmp_path):
    odd, devices = tmp_path / "l'été $1 ☃", available()
    package = Path(tinygrad.__file__).parent
    shutil.copytree(package, odd / "tinygrad", ignore=shutil.ignore_patterns("__pycache__"))
    places = {"cwd": odd, "PYTHONPATH": odd, "HOME": odd, "TMPDIR": odd} | USUAL_PLACES
    assert run_script(WORK % devices, quiet=True, **places, **C_LOCALE) == ["6.0"] * len(devices)
    assert list(odd.glob("**/compiled/*.entry"))


@pytest.mark.posix
def test_with_no_home_the_cache_is_a_private_temporary_folder(run_script, tmp_path):
    (tmp_path / "file").touch()  # not even root can make a folder in it
    places = {"cwd": tmp_path, "HOME": tmp_path / "file/home", "TMPDIR": tmp_path} | USUAL_PLACES
    devices = available()
    assert run_script(WORK % devices, quiet=True, **places) == ["6.0"] * len(devices)
    (stand_in,) = tmp_path.glob("tinygrad-forge-*")
    assert stand_in.stat().st_mode & 0o077 == 0 and list(stand_in.glob("compiled/*.entry"))


@pytest.mark.posix
def test_a_user_with_no_name_gets_no_folder_that_others_can_reach(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    stand_in = folders.cache_folder()
    assert list(tmp_path.iterdir()) == [stand_in]
    stand_in.chmod(0o777)
    with pytest.raises(PermissionError, match="open to other users"):
        folders.cache_folder()


@pytest.mark.posix
def test_a_temporary_folder_that_cannot_be_used_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(DeviceError, match="Set TMPDIR"):
        cc.load_library(b"", "kernel")


@pytest.mark.parametrize("command", ["devices", "cache"])
def test_a_reader_that_leaves_early_causes_no_traceback(run_python, command):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:  # unbuffered, the first line fails; else the last flush
        flags = ["-u"] * (command == "devices")
        assert run_python(*flags, "-m", "tinygrad", command, stdout=pipe).stderr == ""


def test_settings_are_understood_as_people_type_them(run_script):
    script = """
        from tinygrad.config import settings
        print(*[getattr(settings(), name) for name in "DEBUG CHECK JIT BEAM DEV THREADS".split()])
    """
    typed = {"DEBUG": "", "CHECK": "True", "JIT": "off", "BEAM": " 2", "DEV": "cpu"}
    assert run_script(script, **typed, THREADS="3\r") == ["0", "1", "0", "2", "CPU", "3"]


@pytest.mark.parametrize(
    ("name", "value", "choices"),
    [
        ("DEV", "cpuu", "CPU, C, NUMPY"),
        ("BEAM", "lots", "a whole number"),
        ("THREADS", "-1", "from 0 up"),
        ("DEBUG", "²", "on or off"),
        ("BEAM_SECONDS", "1,5", "a number of seconds"),
        ("CPU_TARGET", "arm", "avx2"),
    ],
)
def test_a_bad_setting_is_named_with_its_choices(name, value, choices):
    with pytest.raises(SettingError, match=f"^{name}={value}: .*{choices}"):
        Context(**{name: value})


@pytest.mark.posix
def test_nothing_needs_the_calls_and_files_that_only_linux_has(run_script, tmp_path):
    script = """
        import mmap, os, sys

        def hide_files(event, args):
            if event in ("open", "os.scandir") and str(args[0]).startswith(("/proc", "/sys")):
                raise FileNotFoundError(args[0])

        sys.addaudithook(hide_files)
        only_linux = ("sched_", "preadv", "pwritev", "posix_f", "memfd_", "O_TMPFILE", "O_DIRECT")
        for module, prefixes in [(os, only_linux), (mmap, ("MADV_", "MAP_POPULATE"))]:
            for name in [name for name in vars(module) if name.startswith(prefixes)]:
                delattr(module, name)

        from tinygrad import Context, Tensor, nn
        from tinygrad.compiler.beam.scratch import spare_bytes

        nn.state.safe_save({"w": Tensor.ones(256, 256)}, "w.safetensors")
        w = nn.state.safe_load("w.safetensors")["w"]
        x = w.to("CPU") + Tensor.zeros(256, 256).contiguous().realize()
        print((x @ x).sum().item(), (w.double() * 2).sum().item(), w.numpy().sum(), spare_bytes())
    """
    words = run_script(script, quiet=True, cwd=tmp_path, DEV="CPU", THREADS="2")
    assert list(map(float, words)) == [256**3, 2 * 256**2, 256**2, float("inf")]
