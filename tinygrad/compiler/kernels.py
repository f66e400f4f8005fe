"""Compile kernel specs, or find them already compiled in memory or on disk."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

from tinygrad.events import Event
from tinygrad.runtime import diskcache
from tinygrad.runtime.interface import Compiler, Source

# A plan that a search tried, its seconds, those of the best plan so far in the same timing, and
# the verdict. A plan that was dropped has no times.
Trial: TypeAlias = tuple[str, float | None, float | None, str]


class KernelInfo(NamedTuple):
    """All that is known about a compiled kernel, as plain data.

    Where its sizes come at launch, the work items, threads and costs are the texts of expressions.
    """

    name: str
    spec: str
    plan: str
    compressed_source: bytes
    items: int
    threads: int
    rounds: int  # it is launched this often, and then takes the round's number as well
    flops: int
    bytes_moved: int
    search: str = ""  # what came of BEAM, in words
    trials: tuple[Trial, ...] = ()  # in order, and the default plan first
    conditions: tuple[str, ...] = ()  # on its sizes

    @property
    def source(self) -> str:
        return zlib.decompress(self.compressed_source).decode()


searched = Event[[str, KernelInfo]]()  # BEAM has kept a kernel for a device


@dataclass(eq=False)
class CompiledKernel:
    key: str
    record: KernelInfo
    code: Any
    shown: set[int] = field(default_factory=set)  # the DEBUG levels at which it has been described

    def with_counts(self, items: int, threads: int, flops: int, moved: int) -> CompiledKernel:
        """The same code, for a launch with sizes that give these."""
        own = self.record
        record = KernelInfo(*own[:4], items, threads, own.rounds, flops, moved, *own[9:])
        return CompiledKernel(self.key, record, self.code, self.shown)


# Programs keep their kernels alive, so compiled code is unloaded along with the last of them.
_loaded: WeakValueDictionary[tuple[str, str], CompiledKernel] = WeakValueDictionary()


def find_kernel(compiler: Compiler, key: str) -> CompiledKernel | None:
    if (kernel := _loaded.get((compiler.name, key))) is not None:
        return kernel
    if (stored := diskcache.get(key)) is None:
        return None
    record, binary = stored
    binary = diskcache.get(binary) if isinstance(binary, str) else binary
    return None if binary is None else _load(compiler, key, KernelInfo(*record), binary)


def compile_kernels(
    compiler: Compiler, target: Any, missing: dict[str, Callable[[], tuple[KernelInfo, Source]]]
) -> list[CompiledKernel]:
    """`missing` holds, by key, the function that generates each kernel."""
    records = []

    def sources() -> Iterator[Source]:
        for generate in missing.values():
            record, source = generate()
            records.append(record)
            yield source

    binaries = compiler.compile(sources(), target) if missing else []
    # A binary that holds several kernels is stored once, and they refer to it by its key.
    shared = {
        binary: diskcache.make_key(binary) for binary, n in Counter(binaries).items() if n > 1
    }
    for binary, key in shared.items():
        diskcache.put(key, binary)
    kernels = []
    for key, record, binary in zip(missing, records, binaries, strict=True):
        diskcache.put(key, (tuple(record), shared.get(binary, binary)))
        kernels.append(_load(compiler, key, record, binary))
    return kernels


def keep_kernel(compiler: Compiler, kernel: CompiledKernel, binary: bytes | str | None) -> None:
    """Cache code that is loaded already. `binary` may be the key of one that is stored."""
    _loaded[compiler.name, kernel.key] = kernel
    if binary is not None:
        diskcache.put(kernel.key, (tuple(kernel.record), binary))


def stored_binary(key: str) -> bytes | str | None:
    stored = diskcache.get(key)
    return None if stored is None else stored[1]


def _load(compiler: Compiler, key: str, record: KernelInfo, binary: bytes) -> CompiledKernel:
    kernel = CompiledKernel(key, record, compiler.load(binary, record.name))
    _loaded[compiler.name, key] = kernel
    return kernel
