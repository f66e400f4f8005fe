"""`python -m tinygrad chat`. Replies go to stdout, and prompts, figures and errors to stderr."""

from __future__ import annotations

import contextlib
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from tinygrad import Tensor
from tinygrad.models.chat.conversation import Chat, Report
from tinygrad.models.generating.generator import check_limit
from tinygrad.models.generating.sampling import Sampling
from tinygrad.models.text import prepare_stdout, stdin_lines

INTERRUPTED = 130  # the exit status that shells give to Ctrl-C
SAMPLING = {"temperature": 0.6, "top_p": 0.9}  # for a model that does not say how to draw


def run(
    model: str, loading: dict[str, Any], seed: int | None, max_new_tokens: int, **sampling: Any
) -> int:
    """Answer each line of stdin, and give the exit status."""
    prepare_stdout()
    try:
        Sampling(**sampling)  # a mistake in these should not wait for a download
        check_limit(max_new_tokens)
        if seed is not None:
            Tensor.manual_seed(seed)
        chat = Chat(model, **loading)
        sampling = (chat._settings.suggested() or SAMPLING) | sampling
        lines = stdin_lines()
    except (OSError, ValueError, TypeError, ImportError) as error:
        _note(f"chat: {error}")
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED
    if chat._format.template is None:
        _note(f"{model} has no chat template, so it will continue each line that you type.")
    if sys.stdin.isatty():
        _note("Ctrl-C stops a reply, and Ctrl-D leaves.")
    status = 0
    try:
        for line in _typed_lines() if sys.stdin.isatty() else lines:
            if line.strip():
                status |= _answer(chat, line, max_new_tokens=max_new_tokens, **sampling)
    except ValueError as error:  # the input is not text
        _note(f"chat: {error}")
        return 1
    except KeyboardInterrupt:
        _note("")
        return INTERRUPTED
    return 0 if sys.stdin.isatty() else status


def _typed_lines() -> Iterator[str]:
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401 (importing it gives `input` editing and a history)
    while True:
        try:
            if not sys.stdout.isatty():
                print("> ", end="", file=sys.stderr, flush=True)
            yield input("> " if sys.stdout.isatty() else "")
        except UnicodeDecodeError:
            _note("chat: that line has bytes that are not text in this locale")
        except EOFError:
            _note("")
            return


def _answer(chat: Chat, line: str, **options: Any) -> int:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "reply: stopped early")  # the report says so
            for piece in chat.reply(line, **options):
                print(piece, end="", flush=True)
    except ValueError as error:
        _note(f"chat: {error}")
        return 1
    except KeyboardInterrupt:
        if not sys.stdin.isatty():
            raise
        chat._report.cut_by = "Ctrl-C"
    print(flush=True)
    _note(f"[{_describe(chat._report)}]")
    return 0


def _describe(report: Report) -> str:
    parts = [f"{report.tokens} token{'s' * (report.tokens != 1)}"]
    if report.tokens:
        parts.append(f"the first after {report.first_seconds:.2f} s")
    if report.later_seconds:
        parts.append(f"then {(report.tokens - 1) / report.later_seconds:.1f} tokens/s")
    if report.cut_by:
        parts.append(f"cut short by {report.cut_by}")
    if report.forgotten:
        parts.append(f"{report.forgotten} old messages forgotten to fit the context")
    return ", ".join(parts)


def _note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
