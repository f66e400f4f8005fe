"""Fixtures that run a test on every device, or on every CPU target that this machine can execute."""

import os
import tempfile
from pathlib import Path

import pytest

# Tests never touch the user's cache. Theirs persists between runs, which makes a second run quick.
os.environ.setdefault("CACHE_DIR", str(Path(tempfile.gettempdir()) / f"forge-tests-{os.getuid()}"))

from tinygrad import Context, Device
from tinygrad.config import DEVICES
from tinygrad.errors import DeviceError
from tinygrad.runtime.host import runnable_targets


def require(name):
    """Skip if a device cannot start here. In CI, which installs them all, that is a failure."""
    try:
        Device[name]
    except DeviceError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


@pytest.fixture(params=DEVICES)
def device(request):
    require(request.param)
    with Context(DEV=request.param):
        yield request.param


@pytest.fixture(params=[name for name in DEVICES if name != "NUMPY"])
def compiled_device(request):
    require(request.param)
    with Context(DEV=request.param):
        yield request.param


@pytest.fixture(
    params=[(name, target) for name in ("CPU", "C") for target in runnable_targets()], ids="-".join
)
def cpu_target(request):
    name, target = request.param
    require(name)
    with Context(DEV=name, CPU_TARGET=target):
        yield target
