"""The command line: `python -m tinygrad devices`."""

from __future__ import annotations

import argparse
import itertools

from tinygrad import Device, Tensor
from tinygrad.config import DEVICES, GPU_DEVICES
from tinygrad.runtime.interface import Runtime
from tinygrad.runtime.registry import try_starting


def _check(name: str) -> str:
    """A driver may list a device on which nothing compiles, so one kernel is run."""
    try:
        result = (Tensor([1.0, 2.0], name) * 2).tolist()
    except (RuntimeError, MemoryError) as error:
        return f"fails ({str(error).splitlines()[0]})"
    return "works" if result == [2.0, 4.0] else f"fails (2 * [1, 2] gave {result})"


def list_devices() -> None:
    for kind in DEVICES:
        for index in itertools.count() if kind in GPU_DEVICES else [0]:
            name = f"{kind}:{index}" if index else kind
            runtime = try_starting(name)
            if isinstance(runtime, Runtime):
                print(f"{name:<9} {_check(name)}: {runtime.describe()}")
                continue
            if not index:
                print(f"{name:<9} unavailable: {str(runtime).removeprefix(f'device {name}: ')}")
            break
    print(f"\nThe default is {Device.DEFAULT}. DEV=AUTO takes {Device.canonicalize('AUTO')}.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tinygrad")
    commands = parser.add_subparsers(required=True, metavar="command")
    devices = commands.add_parser("devices", help="list what works here, and why the rest does not")
    devices.set_defaults(run=list_devices)
    parser.parse_args().run()


if __name__ == "__main__":
    main()
