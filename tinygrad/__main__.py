"""The command line: `python -m tinygrad devices` and `python -m tinygrad chat`."""

from __future__ import annotations

import argparse
import itertools
import os
import sys

from tinygrad import Device, Tensor
from tinygrad.config import DEVICES, GPU_DEVICES
from tinygrad.runtime.interface import Runtime
from tinygrad.runtime.registry import try_starting

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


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
            if isinstance(runtime, Runtime) and not runtime.is_twin:
                print(f"{name:<9} {_check(name)}: {runtime.describe()}")
                continue
            if not index:
                print(f"{name:<9} unavailable: {str(runtime).removeprefix(f'device {name}: ')}")
            break
    print(f"\nThe default is {Device.DEFAULT}. DEV=AUTO takes {Device.canonicalize('AUTO')}.")


def chat(args: argparse.Namespace) -> int:
    from tinygrad.models import console

    loading = {"system": args.system, "dtype": args.dtype, "tokenizer": args.tokenizer}
    sampling = {"temperature": args.temperature, "top_k": args.top_k, "top_p": args.top_p}
    try:
        return console.run(args.model, loading, args.seed, args.max_new_tokens, **sampling)
    except BrokenPipeError:  # the reader has gone, so Python's last flush must not reach it
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1


def _add_chat_options(parser: argparse.ArgumentParser) -> None:
    add, default = parser.add_argument, " (default: %(default)s)"
    where = "a Hugging Face name, a folder or a .gguf file"
    add("model", nargs="?", default=CHAT_MODEL, help=where + default)
    add("--temperature", type=float, default=0.6, help="0 takes the likeliest token" + default)
    add("--top-k", type=int, help="draw from this many of the likeliest tokens (default: all)")
    add("--top-p", type=float, default=0.9, help="and from this share of their mass" + default)
    add("--max-new-tokens", type=int, default=512, help="in one reply" + default)
    add("--system", help="a system message, in place of the template's own")
    add("--dtype", help="of the weights: float32 (the default), bfloat16 or float16")
    add("--tokenizer", help="a name or a folder to take the tokenizer and the template from")
    add("--seed", type=int, help="makes the replies repeat")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tinygrad")
    commands = parser.add_subparsers(required=True, metavar="command")
    devices = commands.add_parser("devices", help="list what works here, and why the rest does not")
    devices.set_defaults(run=lambda args: list_devices())
    talk = commands.add_parser("chat", help="talk to a language model")
    _add_chat_options(talk)
    talk.set_defaults(run=chat)
    args = parser.parse_args()
    if status := args.run(args):
        sys.exit(status)


if __name__ == "__main__":
    main()
