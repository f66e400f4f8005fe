"""Place all that a handle holds in one block, and write the start of that as the weights file.

    weights and state | those that are all zero | spare state | padded tensors | kept blocks | arena

The file is `MAGIC`, a digest of the source and the weights, and then those bytes as they are.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Hashable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tinygrad.export.compiling import Check, Part
from tinygrad.export.tracing import Port, Traced
from tinygrad.helpers import round_up
from tinygrad.support.free_list import first_fit
from tinygrad.target import CACHE_LINE
from tinygrad.uop.symbol import is_symbolic, largest

MAGIC = b"TGWEIGHT"
_CHUNK_WORDS = 1 << 20


class Marks(NamedTuple):
    """What `open` holds a file against."""

    head: bytes
    total: int  # of its 64-bit words
    total_of_totals: int  # which notices words that have changed places


class Arena(NamedTuple):
    """Where sizes come at launch, each temporary has room for the largest."""

    nbytes: int
    offsets: list[int]


def _arena(part: Part) -> Arena:
    if not part.key.sizes:
        return Arena(part.calls.arena_bytes, [])
    lives = zip(part.rooms(), part.calls.temporaries, strict=True)
    blocks = [(room, first, last) for room, (_, first, last) in lives]
    offsets, nbytes = first_fit(blocks, CACHE_LINE)
    return Arena(nbytes, list(offsets))


def _padded(nbytes: int) -> int:
    return round_up(nbytes, CACHE_LINE)


class Layout:
    """`offsets` has keys such as ("parameter", position) and ("input", number)."""

    def __init__(self, traced: Traced, versions: list[list[Part]]) -> None:
        self.offsets: dict[Hashable, int] = {}
        self.nbytes, self.parts = 0, [part for version in versions for part in version]
        used = {place for part in self.parts for _, args in part.calls.calls for place, _ in args}
        used.update(traced.writes.values())
        contents = {p: buffer for p, buffer in traced.contents.items() if p in used}
        self._stored = {p: buffer for p, buffer in contents.items() if buffer.read().any()}
        for position, buffer in self._stored.items():
            self._add(("parameter", position), buffer.nbytes)
        self.stored_bytes = self.nbytes
        for position, buffer in contents.items():
            self._add(("parameter", position), buffer.nbytes)
        for side, ports in (("input", traced.inputs), ("output", traced.outputs)):
            for number, port in enumerate(ports):
                if isinstance(port, Port) and is_symbolic(port.shape):
                    self._add((side, number), math.prod(largest(port.shape)) * port.dtype.itemsize)
        for number, part in enumerate(self.parts):
            self._add(("kept", number), part.calls.kept_bytes)
            for j, output in enumerate(part.outputs):
                if isinstance(output, Check):
                    self._add(("check", number, j), output.nbytes)
                elif output in traced.writes and j not in part.calls.in_place:
                    self._add(
                        ("spare", traced.writes[output]), contents[traced.writes[output]].nbytes
                    )
        self.arenas = list(map(_arena, self.parts))
        self._add("arena", max((arena.nbytes for arena in self.arenas), default=0))

    def _add(self, name: Hashable, nbytes: int) -> None:
        if name not in self.offsets:
            self.offsets[name] = self.nbytes
            self.nbytes += _padded(nbytes)

    def write(self, path: Path, source: str) -> Marks:
        digest, total, of_totals = hashlib.sha256(source.encode()), 0, 0
        with path.open("wb") as file:
            file.seek(len(MAGIC) + digest.digest_size)
            for buffer in self._stored.values():
                data = np.pad(buffer.read(), (0, _padded(buffer.nbytes) - buffer.nbytes))
                file.write(data.data)
                digest.update(data.data)
                words = data.view(np.uint64)
                for start in range(0, len(words), _CHUNK_WORDS):
                    totals = words[start : start + _CHUNK_WORDS].cumsum() + np.uint64(total)
                    total, of_totals = int(totals[-1]), (of_totals + int(totals.sum())) % 2**64
            file.seek(0)
            file.write(head := MAGIC + digest.digest())
        return Marks(head, total, of_totals)
