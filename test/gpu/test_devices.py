"""Finding and choosing devices, and what happens when one is not there."""

import re

import pytest
from checkers import run_python

from tinygrad import Context, Device, Tensor
from tinygrad.config import DEVICES, GPU_DEVICES
from tinygrad.errors import DeviceError
from tinygrad.runtime import registry

LIST_DEVICES = """
    import runpy, sys
    sys.argv[1:] = ["devices"]
    runpy.run_module("tinygrad", run_name="__main__")
"""
REFUSAL = """
    import sys
    sys.modules.update(dict.fromkeys({hidden}))
    from tinygrad import Device, Tensor
    from tinygrad.errors import DeviceError

    for attempt in (lambda: Tensor([1.0]), lambda: Tensor([1.0], "CPU").to("{name}")):
        try:
            attempt()
        except DeviceError as error:
            print(error)
    assert "{name}" not in Device.available()
    assert (Tensor([1.0], "CPU") + 1).item() == 2
"""


@pytest.fixture
def no_drivers(tmp_path):
    absent = str(tmp_path / "absent.json")
    return {
        "VK_ICD_FILENAMES": absent,
        "VK_DRIVER_FILES": absent,
        "OCL_ICD_VENDORS": str(tmp_path),
        "OCL_ICD_FILENAMES": "",
        "CUDA_VISIBLE_DEVICES": "",
    }


def test_a_device_that_starts_is_available(gpu_device):
    assert {"CPU", "NUMPY", gpu_device} <= set(Device.available()) <= set(DEVICES)


@pytest.mark.parametrize("is_real", [False, True])
def test_auto_takes_a_gpu_device_only_if_it_is_real(gpu_device, monkeypatch, request, is_real):
    for name in set(GPU_DEVICES).intersection(Device.available()):
        runtime = registry.runtime_for(name)
        monkeypatch.setattr(runtime, "is_real_gpu", is_real and name == gpu_device)
    registry.best_gpu.cache_clear()
    request.addfinalizer(registry.best_gpu.cache_clear)
    with Context(DEV="AUTO"):
        assert Device.DEFAULT == Tensor([1]).device == (gpu_device if is_real else "CPU")


def test_a_software_driver_is_not_taken_for_a_gpu(gpu_device):
    runtime = registry.runtime_for(gpu_device)
    if re.search("llvmpipe|SwiftShader|pthread-|cpu-|Oclgrind", runtime.describe()):
        assert not runtime.is_real_gpu
    assert ("not a real GPU" in runtime.describe()) != runtime.is_real_gpu


def test_the_command_lists_what_works(opencl, vulkan):
    listing = run_python(LIST_DEVICES).stdout
    for name in Device.available():
        assert re.search(rf"^{name} +works: \S", listing, re.MULTILINE)


def test_the_command_says_why_the_rest_does_not(no_drivers):
    listing = run_python(LIST_DEVICES, **no_drivers).stdout
    for name in GPU_DEVICES:
        assert re.search(rf"^{name} +unavailable: .*(driver|install|GPU)", listing, re.MULTILINE)
    assert "DEV=AUTO takes CPU" in listing


def test_a_missing_driver_is_named_and_nothing_falls_back(gpu_device, no_drivers):
    source = REFUSAL.format(hidden=[], name=gpu_device)
    first, second = run_python(source, DEV=gpu_device, **no_drivers).stdout.splitlines()
    assert first == second and re.match(f"device {gpu_device}: .*(driver|GPU)", first)


@pytest.mark.parametrize(("name", "module"), [("CL", "pyopencl"), ("CUDA", "cuda")])
def test_a_missing_package_is_named_and_nothing_falls_back(name, module):
    source = REFUSAL.format(hidden=[module], name=name)
    first, second = run_python(source, DEV=name).stdout.splitlines()
    assert first == second and re.match(
        f"device {name}: cannot import {module}.*pip install", first
    )


@pytest.mark.slow
def test_gpu_raises_when_there_is_none(no_drivers):
    source = """
        import pytest
        from tinygrad import Tensor

        x = Tensor([1.0], "CPU")
        for move, phrase in [(x.gpu, "no GPU device starts"), (x.cuda, "device CUDA")]:
            print(pytest.raises(RuntimeError, move).match(phrase))
    """
    assert run_python(source, **no_drivers).stdout.split() == ["True", "True"]


def test_an_index_that_does_not_exist_is_refused(gpu_device):
    with pytest.raises(DeviceError, match=f"{gpu_device}:99: .*no such index"):
        Tensor([1.0], f"{gpu_device}:99")
    assert (Tensor([1.0], f"{gpu_device}:0") + 1).item() == 2
