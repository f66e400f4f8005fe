"""The command line: `python -m tinygrad devices`, `cache`, `chat`, `serve`, `onnx` and `export`."""

from __future__ import annotations

import argparse
import io
import itertools
import os
import shutil
import sys
from pathlib import Path

from tinygrad import Device, Tensor
from tinygrad.config import DEVICES, GPU_DEVICES
from tinygrad.runtime import diskcache
from tinygrad.runtime.interface import Runtime
from tinygrad.runtime.registry import try_starting
from tinygrad.support import system
from tinygrad.support.download import cached_downloads
from tinygrad.support.folders import cache_folder
from tinygrad.support.terminal import printable
from tinygrad.target import CPU_TARGETS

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


def _bytes_in(folder: Path) -> int:
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return sum(path.lstat().st_size for path in paths)


def _show_files(what: str, sizes: list[int], folder: Path) -> None:
    print(f"{what:<10}{len(sizes):>7,} {sum(sizes) / 2**20:>9,.1f} MiB  {folder}")


def cache(args: argparse.Namespace) -> None:
    """Only what bears a name that we gave it is counted or deleted."""
    try:
        for _, _, path in diskcache.files() if args.clear else ():
            path.unlink(missing_ok=True)
        for path in cached_downloads() if args.clear_downloads else ():
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
        _show_files("compiled", [room for _, room, _ in diskcache.files()], diskcache.folder())
        downloads, datasets = cache_folder() / "downloads", cache_folder() / "datasets"
        _show_files("downloads", list(map(_bytes_in, cached_downloads())), downloads)
        sizes = map(_bytes_in, datasets.glob("*/"))  # a failed download leaves an empty folder
        _show_files("data sets", list(filter(None, sizes)), datasets)
    except OSError as error:
        if system.is_broken_pipe(error):
            raise
        sys.exit(f"cache: {error}")


def chat(args: argparse.Namespace) -> int:
    from tinygrad.models.chat import console

    loading = {"system": args.system, "dtype": args.dtype, "tokenizer": args.tokenizer}
    sampling = {"temperature": args.temperature, "top_k": args.top_k, "top_p": args.top_p}
    given = {name: value for name, value in sampling.items() if value is not None}
    return console.run(args.model, loading, args.seed, args.max_new_tokens, **given)


def _add_chat_options(parser: argparse.ArgumentParser) -> None:
    add, default = parser.add_argument, " (default: %(default)s)"
    where = "a Hugging Face name, a folder or a .gguf file"
    add("model", nargs="?", default=CHAT_MODEL, help=where + default)
    own = " (default: the model's, or {})".format
    add("--temperature", type=float, help="0 takes the likeliest token" + own(0.6))
    add("--top-k", type=int, help="draw from this many of the likeliest" + own("all"))
    add("--top-p", type=float, help="and from this share of them" + own(0.9))
    add("--max-new-tokens", type=int, default=512, help="in one reply" + default)
    add("--system", help="a system message, in place of the template's own")
    add("--dtype", help="of the weights: float32 (the default), bfloat16 or float16")
    add("--tokenizer", help="a name or a folder to take the tokenizer and the template from")
    add("--seed", type=int, help="makes the replies repeat")


def serve(args: argparse.Namespace) -> None:
    from tinygrad.models.serving import command

    command.run(args)


def _add_serve_options(parser: argparse.ArgumentParser) -> None:
    add, default = parser.add_argument, " (default: %(default)s)"
    add("model", help="a Hugging Face name, a folder or a .gguf file")
    add("--name", help="by which clients ask for it (default: its own, without folders)")
    add("--host", default="127.0.0.1", help="any but a loopback address needs a key" + default)
    add("--port", type=int, default=8000, help="0 takes a free one" + default)
    add("--api-key", help="that clients must send (default: $TINYGRAD_API_KEY, or none)")
    add("--allow-host", action="append", default=[], metavar="NAME", help="in the Host header")
    add("--allow-origin", action="append", default=[], metavar="URL", help="of pages that may call")
    add("--slots", type=int, default=8, help="requests in the running batch" + default)
    add("--queue", type=int, default=64, help="more that may wait" + default)
    add("--context", type=int, help="tokens in a slot (default: the model's, up to 8192)")
    add("--dtype", help="of the weights: float32 (the default), bfloat16 or float16")
    add("--tokenizer", help="a name or a folder to take the tokenizer and the template from")
    parser.set_defaults(run=serve)


def onnx(args: argparse.Namespace) -> int:
    """Both commands on an ONNX file."""
    from tinygrad.nn.onnx import commands

    path, sizes = args.model.expanduser(), dict(args.size)
    try:
        if "folder" in args:
            return commands.export(path, args.folder, sizes, args.name, args.target)
        return commands.describe(path, sizes)
    except BrokenPipeError:
        raise
    except (
        OSError,
        ImportError,
        ValueError,
        TypeError,
        LookupError,
        RuntimeError,
        MemoryError,
    ) as error:
        lines = [*str(error).splitlines(), *getattr(error, "__notes__", ())]
        sys.exit("\n".join(map(printable, lines)))


def size(text: str) -> tuple[str, tuple[int, int]]:
    name, _, ends = text.rpartition("=")
    low, _, high = ends.partition(":")
    if not name or not 0 <= int(low) <= int(high or low):
        raise ValueError(text)
    return name, (int(low), int(high or low))


def _add_onnx_options(parser: argparse.ArgumentParser, size_help: str) -> None:
    parser.add_argument("model", type=Path, help="an .onnx file")
    parser.add_argument(
        "--size", type=size, action="append", default=[], metavar="NAME=N", help=size_help
    )
    parser.set_defaults(run=onnx)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m tinygrad")
    commands = parser.add_subparsers(required=True, metavar="command")
    devices = commands.add_parser("devices", help="list what works here, and why the rest does not")
    devices.set_defaults(run=lambda args: list_devices())
    kept = commands.add_parser("cache", help="show or clear what is kept on disk")
    kept.add_argument("--clear", action="store_true", help="delete compiled kernels and schedules")
    kept.add_argument("--clear-downloads", action="store_true", help="delete what fetch has cached")
    kept.set_defaults(run=cache)
    talk = commands.add_parser("chat", help="talk to a language model")
    _add_chat_options(talk)
    talk.set_defaults(run=chat)
    _add_serve_options(commands.add_parser("serve", help="serve a model through OpenAI's API"))
    look = commands.add_parser(
        "onnx", help="list an ONNX model's inputs, outputs and unsupported ops, and time it"
    )
    _add_onnx_options(look, "of an axis that the model leaves open (default: 1)")
    ship = commands.add_parser("export", help="turn an ONNX model into plain C")
    _add_onnx_options(ship, "of an axis that the model leaves open. LEAST:MOST makes it an input")
    ship.add_argument("folder", type=Path, help="for the source, the header and the weights")
    ship.add_argument("--name", default="model", help="of those, and of the C functions")
    ship.add_argument("--target", default="native", choices=["native", *CPU_TARGETS])
    return parser


def main() -> None:
    args = _parser().parse_args()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a path may be no text in this locale
        sys.stdout.reconfigure(errors="replace")
    try:
        status = args.run(args)
        print(end="", flush=True)
    except OSError as error:
        if not system.is_broken_pipe(error):
            raise
        # The reader has gone, so Python's last flush must not reach it.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 1
    if status:
        sys.exit(status)


if __name__ == "__main__":
    main()
