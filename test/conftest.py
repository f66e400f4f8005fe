"""Fixtures that run a test on every device, or on every target that this machine can execute."""

import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parent / "gpu"))  # for the modules that its tests share
sys.path.append(str(Path(__file__).parent / "models"))
pytest.register_assert_rewrite("checkers")

from checkers import missing, validating  # noqa: E402

from tinygrad import Context, Device  # noqa: E402
from tinygrad.config import DEVICES, GPU_DEVICES  # noqa: E402
from tinygrad.errors import DeviceError  # noqa: E402
from tinygrad.runtime.host import runnable_targets  # noqa: E402
from tinygrad.runtime.registry import try_starting  # noqa: E402
from tinygrad.runtime.vulkan.runtime import VulkanRuntime  # noqa: E402

# CUDA has no software driver, so it is tested only where it starts.
TESTED = [n for n in DEVICES if n != "CUDA" or not isinstance(try_starting(n), DeviceError)]


def require(name):
    try:
        Device[name]
    except DeviceError as error:
        missing(str(error))


def device_fixture(names):
    @pytest.fixture(params=names)
    def fixture(request):
        require(request.param)
        with Context(DEV=request.param):
            yield request.param

    return fixture


device = device_fixture(TESTED)
compiled_device = device_fixture([name for name in TESTED if name != "NUMPY"])
cpu_device = device_fixture(["CPU", "C"])
gpu_device = device_fixture([name for name in TESTED if name in GPU_DEVICES])
vulkan = device_fixture(["VULKAN"])
opencl = device_fixture(["CL"])


def target_fixture(pairs):
    @pytest.fixture(params=pairs, ids="-".join)
    def fixture(request):
        name, target = request.param
        require(name)
        with Context(DEV=name, CPU_TARGET=target):
            yield target

    return fixture


CPU_PAIRS = [(name, target) for name in ("CPU", "C") for target in runnable_targets()]
cpu_target = target_fixture(CPU_PAIRS)
any_target = target_fixture(CPU_PAIRS + [(n, "native") for n in TESTED if n in GPU_DEVICES])


@pytest.fixture(scope="session", autouse=True)
def every_spirv_module_is_validated():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(VulkanRuntime, "load", validating(VulkanRuntime.load))
        yield
