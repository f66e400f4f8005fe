"""Turn the graph ops on blocks, in the order in which a kernel makes them, into a tile program.

A block's size is an extent, so ordinary ops check shapes, and a mean divides by the true size. A
node that depends on no block is an operand: the graph around the kernel computes it.
"""

from __future__ import annotations

import math
from collections.abc import Generator, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from tinygrad.dtype import BOOL, INT32, DType
from tinygrad.errors import DeviceError, ShapeError, TraceError
from tinygrad.mesh import Mesh
from tinygrad.tiling.ir import (
    MAX_BLOCK,
    Define,
    Dims,
    Leaf,
    Place,
    Program,
    Statement,
    Write,
    kept,
    place_of,
    walk,
)
from tinygrad.uop import build, composite
from tinygrad.uop.extent import Extent, size_named
from tinygrad.uop.formal import formal, retire
from tinygrad.uop.loop import fixed_shape
from tinygrad.uop.node import UOp, const, next_serial, toposort
from tinygrad.uop.ops import ELEMENTWISE, Op
from tinygrad.uop.rewrite import evaluate
from tinygrad.uop.symbol import Binding, bounds

LOST_CARRY = (
    "a block is used outside of the step of the loop that made it, so its value would be lost. "
    "Make it before the loop, and update it in place, with += or assign"
)
_SAME = frozenset({Op.ALIAS, Op.CONTIGUOUS, Op.REREAD})
_ON_BLOCKS = ELEMENTWISE | {Op.EXPAND, Op.PERMUTE, Op.RESHAPE, Op.REDUCE, Op.CONTRACT, Op.IOTA}


class Owner(Protocol):
    """Holds a whole tensor, which a kernel may write."""

    def _write(self, node: UOp) -> None: ...


@dataclass(eq=False)
class Scope:
    """One step of a loop, or what surrounds the outermost."""

    dims: tuple[int, ...] = ()
    is_parallel: bool = False
    body: list[Statement] = field(default_factory=list)
    start: int = field(default_factory=next_serial)
    # By operand: the axes along which all its blocks so far follow each of the dims.
    followed: dict[tuple[int, int], set[int]] = field(default_factory=dict)
    written: set[int] = field(default_factory=set)


class ProgramBuilder:
    """Of one outermost loop, which becomes one kernel. Its tables grow only at their ends."""

    def __init__(self, name: str) -> None:
        self.name, self.scopes = name, [Scope()]
        self.numbers: dict[UOp, int] = {}  # of the values that can be used here
        self.defined: list[Define] = []
        self.operands: dict[int, tuple[Owner | None, UOp]] = {}  # by the id of either
        self.variables: dict[int, tuple[Any, Place]] = {}  # by the id of the block
        self.sizes: list[Any] = []  # of each dim: an extent for a loop's block
        self.lengths: list[Any] = []  # None until a loop with a computed stop indexes something
        self._formals: set[UOp] = set()
        self._varies: dict[UOp, bool] = {}
        self._blocks: dict[Binding, int] = {}

    def new_block(self, length: int | None) -> int:
        most = MAX_BLOCK if length is None else max(2, min(MAX_BLOCK, bounds(length)[1]))
        size = size_named(f"block{(dim := len(self.sizes))}", 1, most, most)
        self._blocks[next(iter(size.atoms))] = dim
        self.sizes.append(size)
        self.lengths.append(length)
        return dim

    def dim_of(self, size: Any) -> int | None:
        if size == 1:
            return None
        if not self.is_block_size(size):
            (size,) = fixed_shape((size,))
        elif size not in self.sizes:
            raise ShapeError(f"blocks cannot be reshaped or joined, as to a size of {size}")
        elif not any(self.sizes.index(size) in scope.dims for scope in self.scopes):
            raise TraceError(LOST_CARRY)
        if size not in self.sizes:
            self.sizes.append(size)
            self.lengths.append(size)
        return None if size == 1 else self.sizes.index(size)

    def is_block_size(self, size: object) -> bool:
        return isinstance(size, Extent) and not size.atoms.isdisjoint(self._blocks)

    def varies(self, node: UOp) -> bool:
        for x in toposort([node], lambda x: self._is_new(x) and x not in self._varies):
            if x not in self._varies:
                is_fed = self._is_new(x) and any(map(self._varies.get, x.src))
                self._varies[x] = is_fed or self._is_inside(x)
        return self._varies[node]

    def _is_new(self, node: UOp) -> bool:
        return node.serial > self.scopes[0].start

    def _is_inside(self, node: UOp) -> bool:
        return node in self._formals or any(map(self.is_block_size, (node.arg, *node.shape)))

    # Values

    def leaf(self, kind: Leaf, arg: Any, dims: Sequence[int], dtype: DType) -> UOp:
        node = formal(tuple(self.sizes[dim] for dim in dims), dtype, None)
        self._formals.add(node)
        self.numbers[node] = self._define(kind, arg, tuple(dims), dtype)
        return node

    def _define(self, op: Op | Leaf, arg: Any, dims: Dims, dtype: DType, *src: int) -> int:
        self.defined.append(value := Define(len(self.defined), op, arg, dims, dtype, src))
        self.scopes[-1].body.append(value)
        return value.number

    def number(self, root: UOp) -> int:
        """Records what is new of a value, or raises if blocks cannot compute it."""
        return evaluate(self._step, root, self.numbers)

    def _step(self, node: UOp) -> Generator[UOp, int, int]:
        if node in self._formals:
            raise TraceError(LOST_CARRY)
        is_filled = node.op is Op.EXPAND and not node.src[0].shape
        if not (self.varies(node) or is_filled):
            return (yield self._whole(node))
        if node.op in _SAME:
            return (yield node.src[0])
        if node.op is Op.COMPOSITE:
            return (yield composite.expand(node))
        if node.op is Op.SIZE:
            return (yield self._size(node.arg).cast(node.dtype))
        dims = tuple(map(self.dim_of, node.shape))
        if node.op not in _ON_BLOCKS:
            raise TraceError(
                f"blocks have elementwise ops, reductions and products, and no "
                f"{node.op.name.lower()}. Apply it to the tensor, and index the result"
            )
        src = []
        for source in node.src:
            src.append((yield source))
        if node.op is Op.RESHAPE and kept(dims) != kept(self.defined[src[0]].dims):
            raise ShapeError(f"blocks cannot be reshaped, as {node.src[0].shape} to {node.shape}")
        return self._define(node.op, node.arg, dims, node.dtype, *src)

    def _whole(self, node: UOp) -> UOp:
        axes = tuple((self.dim_of(size), 0) for size in node.shape)
        place = Place(self.operand(None, node), False, axes)
        return build.reshape(self.read(place, node.dtype), fixed_shape(node.shape))

    def _size(self, size: Extent) -> UOp:
        def factor(atom: Any) -> UOp:
            if atom not in self._blocks:
                raise TraceError(f"blocks can only add and multiply their sizes, unlike {size}")
            return self.leaf(Leaf.SIZE, self.dim_of(size_named(*atom)), (), INT32)

        terms = (math.prod(map(factor, a), start=const(c, INT32)) for a, c in size.terms.items())
        return sum(terms, const(0, INT32))

    # Memory

    def operand(self, owner: Owner | None, node: UOp) -> int:
        key = id(node if owner is None else owner)
        self.operands.setdefault(key, (owner, node))
        return list(self.operands).index(key)

    def read(self, place: Place, dtype: DType) -> UOp:
        self._check_independence(place, is_write=False)
        return self.leaf(Leaf.READ, place, place.dims, dtype)

    def write(self, place: Place, value: UOp) -> None:
        """Apart from axes of size 1, the value has the shape of the place."""
        self._check_independence(place, is_write=True)
        number = self.number(build.reshape(value, tuple(n for n in value.shape if n != 1)))
        self.scopes[-1].body.append(Write(place, number))

    def write_ahead(self, scope: Scope, place: Place, value: UOp) -> None:
        """In an outer scope, just before the loop that is being recorded in it."""
        scopes, numbers = self.scopes, self.numbers
        self.scopes = scopes[: scopes.index(scope) + 1]
        seen = {x.number for outer in self.scopes for x in outer.body if isinstance(x, Define)}
        self.numbers = {node: number for node, number in numbers.items() if number in seen}
        try:
            self.write(place, value)
        finally:
            self.scopes, self.numbers = scopes, numbers

    def _check_independence(self, place: Place, is_write: bool) -> None:
        for scope in (x for x in self.scopes if x.is_parallel and not place.is_variable):
            scope.written |= {place.array} if is_write else set()
            for dim in scope.dims:
                own = {axis for axis, (other, _) in enumerate(place.axes) if other == dim}
                common = scope.followed.setdefault((place.array, dim), own)
                common &= own
                if not common and place.array in scope.written:
                    raise TraceError(
                        "parallel blocks write the same element, or one reads what another "
                        "writes. Index a tensor that is written by every parallel block, each "
                        "time at the same axis, or use tile.sequential"
                    )

    # Steps

    def mark(self) -> list[int]:
        return list(map(len, self._tables()))

    def _tables(self) -> list[Any]:
        own = [self.numbers, self.defined, self.operands, self.variables, self.sizes, self.lengths]
        return own + [scope.body for scope in self.scopes]

    def go_back(self, mark: Sequence[int], only_names: bool = False) -> None:
        for table, length in zip(self._tables()[: 1 if only_names else None], mark, strict=False):
            while len(table) > length:
                table.popitem() if isinstance(table, dict) else table.pop()

    def since(self, mark: Sequence[int], serial: int) -> list[Any]:
        """What has been recorded, in a form that is equal for equal steps."""
        nodes = [node for _, node in list(self.operands.values())[mark[2] :]]
        names: dict[UOp, Hashable] = {}
        entries: list[Any] = []

        def name(x: UOp) -> Generator[UOp, Hashable, Hashable]:
            if x.serial < serial:
                return x
            src = []
            for source in x.src:
                src.append((yield source))
            entries.append((x.op, x.arg, x.shape, x.dtype, *src))
            return len(entries)

        roots = [evaluate(name, node, names) for node in nodes]
        return [roots, entries, self.lengths[:], self.defined[mark[1] :]]

    # The kernel

    def _outputs(self) -> list[int]:
        places = (x.place for x, _ in walk(self.scopes[0].body) if isinstance(x, Write))
        return sorted({place.array for place in places if not place.is_variable})

    def written(self) -> list[Owner | None]:
        return [list(self.operands.values())[number][0] for number in self._outputs()]

    def finish(self) -> None:
        """Gives each tensor that was written its new value."""
        body, operands = self.scopes[0].body, list(self.operands.values())
        given = [build.reshape(node, fixed_shape(node.shape)) for _, node in operands]
        numbers = self._outputs()
        self._refuse_aliases({operands[n][1]: operands[n][0] for n in numbers})
        outputs = {n: not self._is_overwritten(n, given[n].shape) for n in numbers}
        program = Program(self.name, body, [len(x.shape) for x in given], outputs)
        src = (*given, *(build.expand(const(False, BOOL), (n,)) for n in self.lengths))
        devices = sorted({x.device for x in given if x.device})
        devices = [device for device in devices if isinstance(device, Mesh)] or devices
        if len(devices) > 1:
            raise DeviceError(f"a kernel runs on one device, not on {' and '.join(devices)}")
        for n in numbers:
            owner, old = operands[n]
            new = UOp(Op.TILE, src, (program, n), given[n].shape, old.dtype, *devices)
            if owner is not None:
                owner._write(build.reshape(new, old.shape))

    def close(self) -> None:
        retire(self._formals)

    def _refuse_aliases(self, written: dict[UOp, Owner | None]) -> None:
        for owner, node in self.operands.values():
            is_own = node in written and owner is written[node]
            if not is_own and not written.keys().isdisjoint(toposort([node], self._is_new)):
                raise TraceError(
                    "a tensor that a loop writes is also read there as a whole, or through "
                    "another op. Read it only by indexing it with the loop's blocks"
                )

    def _is_overwritten(self, array: int, shape: Sequence[int]) -> bool:
        uses = [
            (x, place, around)
            for x, around in walk(self.scopes[0].body)
            if (place := place_of(x)) and place[:2] == (array, False)
        ]
        first, place, around = uses[0]
        sizes = [1 if dim is None else self.lengths[dim] for dim, _ in place.axes]
        blocks = [dim for dim in place.dims if self.is_block_size(self.sizes[dim])]
        return (
            isinstance(first, Write)
            and all(other == place for _, other, _ in uses)
            and not any(loop.bounds for loop in around)
            and (sizes, len(set(blocks))) == (list(shape), len(blocks))
        )
