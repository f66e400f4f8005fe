"""Settings from `Context` and from the environment, and what DEBUG prints."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tinygrad import Context, Device, Tensor, dtypes, getenv

PROGRAM = "from tinygrad import Tensor; x = Tensor([1.0]) + 1; print(x.item(), x.device, x.dtype)"


def run(**environment):
    return subprocess.run(
        [sys.executable, "-c", PROGRAM],
        env={**os.environ, "DEV": "CPU", "DEBUG": "0", **environment},
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
        check=False,
    )


def test_contexts_nest_and_are_undone_by_an_exception():
    before = Device.DEFAULT
    with Context(DEV="numpy:1", TRAINING=1):
        with pytest.raises(KeyError), Context(DEV="NUMPY:2"):
            assert Tensor([1]).device == "NUMPY:2" and Tensor.training
            raise KeyError
        assert Device.DEFAULT == "NUMPY:1"
    assert (Device.DEFAULT, Tensor.training) == (before, False)


def test_a_context_decorates_a_function():
    make = Context(DEFAULT_FLOAT="half")(lambda: Tensor([1.0]))
    assert (make().dtype, Tensor([1.0]).dtype) == (dtypes.float16, dtypes.float32)


@pytest.mark.parametrize(
    ("alias", "name"), [("llvm", "CPU"), ("CPU:LLVM", "CPU"), ("cpu:0", "CPU"), ("Clang:1", "C:1")]
)
def test_device_aliases_have_one_spelling(alias, name):
    with Context(DEV=alias):
        assert name == Device.DEFAULT


@pytest.mark.parametrize("name", ["DEV", "DEBUG", "DEFAULT_FLOAT", "NO_SUCH_SETTING"])
def test_a_bad_setting_is_named(name):
    with pytest.raises(ValueError, match=name):
        Context(**{name: "loud"})


@pytest.mark.parametrize(
    ("text", "default", "expected"),
    [("3", 0, 3), ("0.5", 1.0, 0.5), ("a", "", "a"), ("", 7, 7), ("0", True, False)],
)
def test_getenv_converts_to_the_type_of_the_default(monkeypatch, text, default, expected):
    monkeypatch.setenv("SOME_OPTION", text)
    found = getenv("SOME_OPTION", default)
    assert (found, type(found)) == (expected, type(expected))


def test_settings_come_from_the_environment():
    value, device, dtype = run(DEV="numpy", DEFAULT_FLOAT="HALF").stdout.split()
    assert (value, device, dtype) == ("2.0", "NUMPY", str(dtypes.float16))


def test_a_bad_value_in_the_environment_is_named():
    assert "DEBUG=loud" in run(DEBUG="loud").stderr.splitlines()[-1]


@pytest.mark.parametrize("level", range(5))
@pytest.mark.slow
def test_each_debug_level_adds_to_stderr(level):
    done = run(DEBUG=str(level))
    signs = ["device CPU", "costliest kernels", "plan:", "define "]
    assert [sign for sign in signs if sign in done.stderr] == signs[:level]
    assert len(done.stdout.splitlines()) == 1


@pytest.mark.posix
def test_a_missing_c_compiler_gets_one_line_that_says_what_to_do(tmp_path):
    line = run(DEV="C", CC="", PATH=str(tmp_path)).stderr.splitlines()[-1]
    assert "no C compiler" in line and "Install gcc or clang" in line


def test_the_default_device_needs_no_c_compiler(tmp_path):
    assert run(CC="", PATH=str(tmp_path), CACHE="0").stdout.startswith("2.0 CPU")
