"""Turn a function that TinyJit can replay into C that needs nothing of this library.

    function -> tracing -> compiling -> layout -> source, header and weights

`runtime.c` is the part of the source that is the same for every function.
"""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from tinygrad.config import Context, settings
from tinygrad.target import CPU_TARGETS, CpuTarget

_KEYWORDS = """auto bool break case char class const continue default delete do double else enum
extern false float for goto if inline int long main new private public register restrict return
short signed sizeof static struct switch template this true typedef union unsigned
void volatile while linux unix"""


def export_c(
    function: Callable[..., Any],
    example_inputs: Any,
    folder: str | os.PathLike[str],
    name: str = "model",
    target: str = "native",
) -> None:
    """Writes `name.c`, `name.h` and `name.weights`, for calls like `function(*example_inputs)`.

    The header lists the inputs and outputs. Tensors that the function writes are state in the
    handle, and each `Variable` among the arguments is a checked input. `target` takes the values of
    `CPU_TARGET`, whether or not this machine can run them.

    >>> import os
    >>> export_c(nn.Linear(4, 2), [Tensor.zeros(1, 4)], "linear")
    >>> sorted(os.listdir("linear"))
    ['model.c', 'model.h', 'model.weights']
    """
    from tinygrad.export import compiling, header, layout, source, tracing
    from tinygrad.lazy.realize import lock

    is_name = isinstance(name, str) and re.fullmatch(r"(?!tg_|TG_)[A-Za-z]\w{0,63}", name, re.ASCII)
    if not is_name or name in _KEYWORDS.split():
        raise ValueError(f"export_c: the name {name!r} is not free to use as an identifier in C")
    if not callable(function):
        raise TypeError(f"export_c: expected a function, got {type(function).__name__}")
    machine, place = _target(target), Path(folder).expanduser()
    with lock, Context(BEAM=0, CHECK=0, JIT=1):
        traced = tracing.trace(function, example_inputs)
        versions = compiling.versions_of(traced, machine)
        memory = layout.Layout(traced, versions)
        place.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=place, prefix=".") as draft:
            text = source.source(name, traced, versions, memory, machine)
            marks = memory.write(Path(draft, f"{name}.weights"), text)
            Path(draft, f"{name}.c").write_text(source.with_marks(text, marks))
            Path(draft, f"{name}.h").write_text(header.header(name, traced, machine))
            for file in sorted(Path(draft).iterdir()):
                file.replace(place / file.name)


def _target(name: str) -> CpuTarget:
    """Work is cut for at least two threads, so that `open` can be given any number."""
    from tinygrad.runtime.host import cpu_target

    if name not in ("native", *CPU_TARGETS):
        raise ValueError(
            f"export_c: unknown target {name!r}. Choose from: native, {', '.join(CPU_TARGETS)}"
        )
    here = cpu_target("native", settings().THREADS)
    chosen = here if name == "native" else CPU_TARGETS[name][0]
    return replace(chosen, threads=max(2, here.threads), allows_winograd=bool(settings().WINO))
