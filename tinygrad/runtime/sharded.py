"""A mesh as a runtime: its buffers are made of one piece on each of its devices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad.mesh import Layout
from tinygrad.runtime.interface import Buffer, Bytes, Runtime, next_version


class ShardedBuffer(Buffer):
    """It reads and writes as one row-major value, whatever its layout."""

    __slots__ = ("_rows", "layout", "pieces")

    def __init__(
        self, pieces: Sequence[Buffer], layout: Layout = None, shape: Sequence[int] = ()
    ) -> None:
        self.pieces, self.layout = pieces, layout
        self._rows = math.prod(shape[: layout.axis]) if layout else 1  # each piece is in each row
        self.nbytes = sum(piece.nbytes for piece in (pieces if layout else pieces[:1]))
        self.is_shared, self.version = False, next_version()

    def read(self) -> Bytes:
        if self.layout is None:
            return self.pieces[0].read()
        parts = [piece.read().reshape(self._rows, -1) for piece in self.pieces if piece.nbytes]
        return np.concatenate(parts, 1).reshape(-1)

    def write(self, data: np.ndarray[Any, Any]) -> None:
        """What comes from outside is replicated. Only a program makes a split value."""
        assert self.layout is None
        self.version = next_version()
        for piece in self.pieces:
            piece.write(data)

    def copy(self) -> ShardedBuffer:
        twin = ShardedBuffer([piece.copy() for piece in self.pieces], self.layout)
        twin._rows = self._rows
        return twin


class MeshRuntime(Runtime):
    def __init__(self, name: str, members: Sequence[Runtime]) -> None:
        super().__init__(name)
        self._members = members

    def allocate(self, nbytes: int) -> ShardedBuffer:
        return ShardedBuffer([member.allocate(nbytes) for member in self._members])

    def allocate_zeros(self, nbytes: int) -> ShardedBuffer | None:
        pieces = [piece for member in self._members if (piece := member.allocate_zeros(nbytes))]
        return ShardedBuffer(pieces) if len(pieces) == len(self._members) else None

    def describe(self) -> str:
        return f"a mesh of {len(self._members)} devices"

    def synchronize(self) -> None:
        for member in self._members:
            member.synchronize()
