"""Compile kernel specs, or find them already compiled in memory or on disk."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from tinygrad.runtime import diskcache
from tinygrad.runtime.interface import Compiler


class Record(NamedTuple):
    """All that is known about a compiled kernel, as plain data."""

    name: str
    spec: str
    plan: str
    compressed_source: bytes
    items: int
    threads: int
    flops: int
    bytes_moved: int
    binary: bytes = b""

    @property
    def source(self) -> str:
        return zlib.decompress(self.compressed_source).decode()


@dataclass(eq=False)
class CompiledKernel:
    key: str
    record: Record
    code: Any
    shown: int = 0  # the highest DEBUG level at which it has been described


# Programs keep their kernels alive, so compiled code is unloaded along with the last of them.
_loaded: WeakValueDictionary[tuple[str, str], CompiledKernel] = WeakValueDictionary()


def find_kernel(compiler: Compiler, key: str) -> CompiledKernel | None:
    if (kernel := _loaded.get((compiler.name, key))) is not None:
        return kernel
    stored = diskcache.get(key)
    return None if stored is None else _load(compiler, key, Record(*stored))


def compile_kernels(
    compiler: Compiler, target: Any, records: dict[str, Record]
) -> Sequence[CompiledKernel]:
    binaries = compiler.compile([record.source for record in records.values()], target)
    kernels = []
    for (key, record), binary in zip(records.items(), binaries, strict=True):
        complete = record._replace(binary=binary)
        diskcache.put(key, tuple(complete))
        kernels.append(_load(compiler, key, complete))
    return kernels


def _load(compiler: Compiler, key: str, record: Record) -> CompiledKernel:
    code = compiler.load(record.binary, record.name)
    kernel = _loaded[compiler.name, key] = CompiledKernel(key, record._replace(binary=b""), code)
    return kernel
