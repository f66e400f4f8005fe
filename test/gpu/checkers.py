"""Outside tools that judge the GPU back ends, and what to do where one is missing."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[1]


def missing(reason):
    """Skip. In CI, which installs every driver and checker, that is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def tool(name, package):
    return shutil.which(name) or missing(f"{name} was not found. On Debian, install {package}")


def include_file(name, package):
    """From the Vulkan SDK if there is one, else from the system."""
    paths = (Path(root, "include", name) for root in (os.environ.get("VULKAN_SDK", "/usr"), "/usr"))
    found = next(filter(Path.exists, paths), None)
    return found or missing(f"{name} was not found. On Debian, install {package}")


def spirv_complaints(words):
    """What spirv-val has against a module. It is empty for a valid one."""
    command = [tool("spirv-val", "spirv-tools"), "--target-env", "vulkan1.2", "-"]
    done = subprocess.run(command, input=words, capture_output=True, check=False)
    return (done.stdout + done.stderr).decode() or "rejected" * bool(done.returncode)


def validating(load):
    """Wraps `VulkanRuntime.load`, through which all modules pass, be they new or from the cache."""

    def checked_load(runtime, binary, name):
        if os.environ.get("CI") or shutil.which("spirv-val"):
            complaints = spirv_complaints(binary)
            assert not complaints, f"{name}: {complaints}"
        return load(runtime, binary, name)

    return checked_load


def run_python(source, launcher=(), **environment):
    """Runs a script, which may import this folder's modules, in a new interpreter."""
    done = subprocess.run(
        [*launcher, sys.executable, "-c", textwrap.dedent(source)],
        cwd=ROOT,
        env=os.environ
        | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(HERE), *sys.path])}
        | environment,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done
