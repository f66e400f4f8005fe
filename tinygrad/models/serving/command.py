"""`python -m tinygrad serve`."""

from __future__ import annotations

import argparse
import ipaddress
import os
import socket
import sys
from pathlib import Path
from typing import Any

from tinygrad.models.chat.format import ChatFormat
from tinygrad.models.embedding import Embedder
from tinygrad.models.families.bert import Bert
from tinygrad.models.generating.language import LanguageModel
from tinygrad.models.loading.pretrained import from_pretrained
from tinygrad.models.serving.access import Access
from tinygrad.support.extras import need

CONTEXT = 8192  # at most, by default: each slot has a cache of that length
CLOSING_SECONDS = 5  # for running requests, after Ctrl-C


def run(args: argparse.Namespace) -> None:
    try:
        server, listener = prepare(args)
        with listener:
            host, port = listener.getsockname()[:2]
            address = f"http://{f'[{host}]' if ':' in host else host}:{port}/v1"
            print(f"Serving {_name(args)} at {address}", file=sys.stderr, flush=True)
            server.run([listener])
    except (OSError, ValueError, TypeError, ImportError) as error:
        sys.exit(f"serve: {error}")
    except KeyboardInterrupt:
        pass


def prepare(args: argparse.Namespace) -> tuple[Any, socket.socket]:
    """Uvicorn's server, and its socket. A mistake in the options does not wait for a download."""
    uvicorn, _ = (need(name, "the server", "serve") for name in ("uvicorn", "starlette"))
    from tinygrad.models.serving.app import create

    if args.slots < 1 or args.queue < 0 or not 0 <= args.port < 2**16:
        raise ValueError("--slots must be 1 or more, --queue 0 or more, and --port 0 to 65535")
    key = os.environ.get("TINYGRAD_API_KEY") if args.api_key is None else args.api_key
    access = Access(key, [args.host, *args.allow_host], args.allow_origin)
    family, *_, address = socket.getaddrinfo(args.host, args.port, type=socket.SOCK_STREAM)[0]
    if key is None and not ipaddress.ip_address(address[0]).is_loopback:
        raise ValueError(
            f"other machines could reach {args.host}, so set TINYGRAD_API_KEY or give --api-key"
        )
    listener = socket.create_server(address[:2], family=family, backlog=1024)
    try:
        app = create(_name(args), _load(args), access, args.slots, args.queue)
    except BaseException:
        listener.close()
        raise
    options = {"log_level": "warning", "timeout_graceful_shutdown": CLOSING_SECONDS}
    return uvicorn.Server(uvicorn.Config(app, ws="none", lifespan="on", **options)), listener


def _name(args: argparse.Namespace) -> str:
    """Clients are not told the folders of a path."""
    path = Path(args.model).expanduser()
    return str(args.name or (path.resolve().name if path.exists() else args.model))


def _load(args: argparse.Namespace) -> Embedder | tuple[LanguageModel, ChatFormat]:
    model = from_pretrained(args.model, args.dtype)
    if isinstance(model, Bert):
        return Embedder(args.model, model)
    if not isinstance(model, LanguageModel):
        kind = type(model).__name__
        raise ValueError(f"{args.model} is a {kind}, neither a language model nor a text encoder")
    own = min(model.context_length, CONTEXT)
    model.context_length = own if args.context is None else args.context
    model._generation()  # it refuses the settings that are not implemented
    return model, ChatFormat(model, args.tokenizer or args.model)
