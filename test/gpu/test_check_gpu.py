"""The script that checks a machine's GPUs: what it picks, and what it reports."""

from types import SimpleNamespace

import pytest

from extra import check_gpu
from tinygrad.errors import DeviceError

SAMPLE_TESTS = """
import pytest

@pytest.mark.parametrize("device", ["CPU", "CL", "VULKAN"])
def test_sample(device):
    assert device == "CL"
"""


@pytest.fixture
def machine(monkeypatch):
    """CL and VULKAN start, on software drivers."""
    runtimes = {
        "CUDA": DeviceError("device CUDA: no NVIDIA driver found"),
        "VULKAN": SimpleNamespace(is_real_gpu=False, describe=lambda: "a rasteriser"),
        "CL": SimpleNamespace(is_real_gpu=False, describe=lambda: "a simulator"),
    }
    monkeypatch.setattr(check_gpu, "try_starting", runtimes.get)
    return runtimes


@pytest.fixture
def arguments(tmp_path, monkeypatch):
    (tmp_path / "test_sample.py").write_text(SAMPLE_TESTS)
    monkeypatch.setattr(check_gpu, "ROOT", tmp_path)
    return ["--no-bench", "--jobs", "1"]


def test_without_a_real_gpu_it_says_so_and_succeeds(machine, capsys):
    assert check_gpu.main([]) == 0
    output = capsys.readouterr().out
    assert "no NVIDIA driver found" in output and "No real GPU was found" in output


def test_only_real_gpus_are_checked(machine, arguments, capsys):
    machine["CL"].is_real_gpu = True
    assert check_gpu.main(arguments) == 0
    output = capsys.readouterr().out
    assert "tests on CL: ok: 1 passed" in output and "tests on VULKAN" not in output


@pytest.mark.slow
def test_software_drivers_are_labelled_and_a_failure_fails_the_run(machine, arguments, capsys):
    assert check_gpu.main([*arguments, "--software"]) == 1
    output = capsys.readouterr().out
    assert "tests on VULKAN (software driver on a CPU): FAILED: 1 failed" in output
    assert "tests on CL (software driver on a CPU): ok: 1 passed" in output


def test_a_device_is_matched_as_a_whole_parameter():
    wanted = ["a.py::test[CL]", "a.py::test[CL-max pool]", "a.py::test[3-CL-x]"]
    others = ["a.py::test[CPU-clamp]", "a.py::test[CLANG]", "a.py::test_CL", "9 tests collected"]
    assert check_gpu.select_tests(wanted + others, "CL") == wanted


def test_a_step_that_outlasts_its_share_is_stopped():
    assert (
        check_gpu.run_python(["-c", "import time; time.sleep(600)"], 0.2).verdict == "OUT OF TIME"
    )
