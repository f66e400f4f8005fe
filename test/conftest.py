"""Fixtures that run a test on every device, or on every target that this machine can execute."""

import gc
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parent / "gpu"))  # for the modules that its tests share
sys.path.append(str(Path(__file__).parent / "models"))
sys.path.append(str(Path(__file__).parent / "onnx_import"))
pytest.register_assert_rewrite("checkers")
os.environ["PYTHONWARNINGS"] = "error:TinyJit"  # the steps of scripts and examples must replay too

from checkers import missing, validating  # noqa: E402

from tinygrad import Context, Device  # noqa: E402
from tinygrad.config import DEVICES, GPU_DEVICES  # noqa: E402
from tinygrad.errors import DeviceError  # noqa: E402
from tinygrad.events import Listeners  # noqa: E402
from tinygrad.lazy import history  # noqa: E402
from tinygrad.program import cache, sizes  # noqa: E402
from tinygrad.program.cache import found  # noqa: E402
from tinygrad.runtime.host import runnable_targets  # noqa: E402
from tinygrad.runtime.registry import try_starting  # noqa: E402
from tinygrad.runtime.vulkan.runtime import VulkanRuntime  # noqa: E402
from tinygrad.support.system import WINDOWS  # noqa: E402

# CUDA has no software driver, so it is tested only where it starts.
TESTED = [n for n in DEVICES if n != "CUDA" or not isinstance(try_starting(n), DeviceError)]
HOST_COMPILERS = ["CPU"] if WINDOWS else ["CPU", "C"]
if WINDOWS:
    TESTED.remove("C")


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
cpu_device = device_fixture(HOST_COMPILERS)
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


CPU_PAIRS = [(name, target) for name in HOST_COMPILERS for target in runnable_targets()]
cpu_target = target_fixture(CPU_PAIRS)
any_target = target_fixture(CPU_PAIRS + [(n, "native") for n in TESTED if n in GPU_DEVICES])


@pytest.fixture(autouse=True)
def no_sizes_from_other_tests():
    sizes.restore({})


@pytest.fixture
def still_memory(monkeypatch):
    """What earlier tests left behind would move the peak, if it were freed during this one."""
    monkeypatch.setattr(history, "_budget", history._Budget())
    gc.collect()


@pytest.fixture
def keys_asked_for():
    """The graphs that programs have been looked up for. No cache can hide a compile from this."""
    keys, listeners = set(), Listeners()
    listeners.on(found)(lambda program: keys.add(program.graph_key))
    with listeners:
        yield keys


@pytest.fixture
def compiles():
    """The graphs that were compiled or read from the disk cache, from an empty start."""
    cache.clear()
    keys, listeners = [], Listeners()

    @listeners.on(cache.building)
    def note(graph_key, *_):
        keys.append(graph_key)
        yield

    with listeners:
        yield keys


@pytest.fixture
def run_python():
    """Runs a new interpreter, for what a process does from its start. None unsets a variable."""

    def run(*arguments, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, **environment):
        paths = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
        chosen = os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | environment
        return subprocess.run(
            [sys.executable, *arguments],
            cwd=cwd,
            env={name: str(value) for name, value in chosen.items() if value is not None},
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            timeout=120,
            check=False,
        )

    return run


@pytest.fixture
def run_script(run_python):
    """The words that a script prints. It must succeed, and if `quiet` leave stderr empty."""

    def run(source, quiet=False, **options):
        done = run_python("-c", textwrap.dedent(source), **options)
        assert done.returncode == 0 and not (quiet and done.stderr), done.stderr
        return done.stdout.split()

    return run


@pytest.fixture(scope="session", autouse=True)
def every_spirv_module_is_validated():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(VulkanRuntime, "load", validating(VulkanRuntime.load))
        yield
