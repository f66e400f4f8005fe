"""Run this package with Windows' Python under Wine, or with Debian's Arm Python under QEMU.

    python -m extra.platforms windows                       # a sample of the tests
    python -m extra.platforms arm examples/train_gpt.py     # or any arguments of `python`

Each Python is unpacked into build/platforms on first use, with wheels for it. Nothing is installed
in the system. Windows needs `wine` and `micromamba`, and Arm needs Debian with `qemu-user` and
`gcc-aarch64-linux-gnu`.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
PLACE = ROOT / "build" / "platforms"
# What the sample needs beyond the package's own dependencies. PyTorch is too slow to emulate.
TEST_PACKAGES = ("pytest", "colorama", "hypothesis", "safetensors")
ARM_COMPILER = "aarch64-linux-gnu-gcc"  # for device C
# Tests that need no oracle but NumPy.
SAMPLE = (
    "platforms",
    "support",
    "runtime/test_pool.py",
    "codegen/test_fuzz.py",
    "codegen/test_half_floats.py",
    "codegen/test_integers.py",
    "codegen/test_plans.py",
    "faults/test_disk_cache.py",
    "faults/test_interrupts.py",
    "jit/test_jit_calls.py",
    "nn/test_checkpoints.py",
    "nn/test_first_release.py",
    "tiling/test_tile_kernels.py",
    "transforms/test_scan.py",
)
PYTEST = ("-m", "pytest", "-q", "-rfE", "-p", "no:cacheprovider", "--part=quick")
LEFT_OUT = ("-k", "not after_a_fork")  # QEMU 7 aborts if a process with threads forks


def _run(*command: str | Path, **environment: str) -> None:
    subprocess.run(command, env=os.environ | environment, stdout=sys.stderr, check=True)


def _requirements() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    return [*project["dependencies"], *project["optional-dependencies"]["models"], *TEST_PACKAGES]


def _install_wheels(target: Path, version: str, *tags: str) -> None:
    options = ["--quiet", "--no-warn-conflicts", "--only-binary=:all:", f"--target={target}"]
    options += [f"--python-version={version}", *(f"--platform={tag}" for tag in tags)]
    _run(sys.executable, "-m", "pip", "install", *options, *_requirements())


def _write_launcher(folder: Path, command: Sequence[str | Path], **environment: str) -> None:
    words = ["env", *map("=".join, environment.items()), *map(str, command)]
    (folder / "python").write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
    (folder / "python").chmod(0o755)


def set_up_windows(folder: Path) -> None:
    prefix = folder / "conda"
    channel = ("--override-channels", "--channel=conda-forge", "--platform=win-64")
    _run(
        "micromamba", "create", "-qy", "-r", folder / "mamba", "-p", prefix, *channel, "python=3.11"
    )
    _install_wheels(prefix / "Lib/site-packages", "3.11", "win_amd64")
    # Wheels written in Rust take random bytes from a library that Wine 8 lacks.
    (exports := folder / "exports.def").write_text("EXPORTS ProcessPrng=advapi32.SystemFunction036")
    _run("ld", "-mi386pep", "--shared", "-e0", exports, "-o", prefix / "bcryptprimitives.dll")
    wine = {
        "WINEPREFIX": str(folder / "wine"),
        "WINEPATH": f"Z:{prefix};Z:{prefix}/Library/bin",
        # No installers or debugger open, and the C library is Microsoft's: NumPy aborts on Wine's.
        "WINEDLLOVERRIDES": "mscoree=;mshtml=;winedbg.exe=d;ucrtbase=n",
        "WINEDEBUG": "-all",
        "LC_ALL": "C.UTF-8",  # for the names of files
    }
    _run("winecfg", "-v", "win10", **wine | {"WINEDLLOVERRIDES": "mscoree=;mshtml="})
    _write_launcher(folder, ["wine", prefix / "python.exe"], **wine)


def set_up_arm(folder: Path) -> None:
    root, state = folder / "root", folder / "apt"
    for part in ("lists", "archives"):
        (state / part / "partial").mkdir(parents=True)
    (state / "status").touch()
    settings = {"APT::Architecture": "arm64", "APT::Architectures": "arm64", "Dir::Cache": state}
    settings |= {"Dir::State": state, "Dir::State::status": state / "status"}
    settings |= {"Dir::Cache::Archives": state / "archives", "APT::Sandbox::User": "root"}
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
    _run(*apt, "update")
    _run(*apt, "install", "--download-only", "--no-install-recommends", "python3", "libstdc++6")
    for package in state.glob("archives/*.deb"):
        _run("dpkg-deb", "--extract", package, root)
    python = (root / "usr/bin/python3").resolve()
    tags = [f"manylinux_2_{minor}_aarch64" for minor in range(17, 37)]
    version = python.name.removeprefix("python")
    _install_wheels(folder / "packages", version, "manylinux2014_aarch64", *tags)
    (root / "usr/lib" / python.name / "sitecustomize.py").unlink(missing_ok=True)
    # Python takes the launcher for itself, so that its children are emulated too. LLVM reads
    # the features of the CPU from a file, which would be the host's.
    (root / "proc").mkdir(exist_ok=True)
    (root / "proc/cpuinfo").write_text("Features\t: fp asimd\n")
    (root / "usr/lib/python3/dist-packages").mkdir(parents=True, exist_ok=True)
    (root / "usr/lib/python3/dist-packages/wheels.pth").write_text(f"{folder / 'packages'}\n")
    emulator = [
        "qemu-aarch64",
        "-cpu",
        "neoverse-n1",
        "-L",
        str(root),
        "-0",
        str(folder / "python"),
    ]
    _write_launcher(folder, [*emulator, python], PYTHONHOME=str(root / "usr"), CC=ARM_COMPILER)


class Platform(NamedTuple):
    set_up: Callable[[Path], None]
    programs: tuple[str, ...]


PLATFORMS = {
    "windows": Platform(set_up_windows, ("wine", "winecfg", "micromamba", "ld")),
    "arm": Platform(set_up_arm, ("qemu-aarch64", ARM_COMPILER, "apt-get", "dpkg-deb")),
}


def launcher(name: str) -> Path:
    """A program that acts as that platform's `python`."""
    if absent := [program for program in PLATFORMS[name].programs if not shutil.which(program)]:
        sys.exit(f"{name}: install {', '.join(absent)}")
    folder, wanted = PLACE / name, "\n".join([str(PLACE), *_requirements()])
    if not ((done := folder / "installed").exists() and done.read_text() == wanted):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        PLATFORMS[name].set_up(folder)
        done.write_text(wanted)
    return folder / "python"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("platform", choices=PLATFORMS)
    parser.add_argument(
        "arguments", nargs=argparse.REMAINDER, help="default: a sample of the tests"
    )
    chosen = parser.parse_args()
    arguments = chosen.arguments or [*PYTEST, *LEFT_OUT, *(f"test/{name}" for name in SAMPLE)]
    command = [str(launcher(chosen.platform)), *arguments]
    # Wine hands Python no usable handle for a file that the shell has redirected to.
    with subprocess.Popen(
        command,
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": str(ROOT), "CI": ""},  # they have no GPU drivers
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as python:
        assert python.stdout is not None
        while data := os.read(python.stdout.fileno(), 1 << 16):
            os.write(sys.stdout.fileno(), data)
    return python.returncode


if __name__ == "__main__":
    sys.exit(main())
