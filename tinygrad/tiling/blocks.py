"""Blocks, and the axes of loops, by which they are read from tensors and written to them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

from tinygrad.dtype import INT64, DType, index_dtype
from tinygrad.errors import ShapeError, TraceError
from tinygrad.tiling.builder import LOST_CARRY, Owner, ProgramBuilder, Scope
from tinygrad.tiling.ir import Leaf, Place
from tinygrad.tiling.trace import active_builder, builder_of, current
from tinygrad.uop import build
from tinygrad.uop.loop import fixed_shape
from tinygrad.uop.node import Shape, UOp, broadcast_shapes

_VIEWS = frozenset({"t", "transpose", "permute", "reshape", "unsqueeze", "squeeze", "expand"})


class Axis:
    """The block of one loop. It indexes a tensor, and sizes `tile.zeros` and `tile.full`.

    `index` is its positions, and `begin` and `end` are its bounds, as blocks of shape ().

    >>> @tile.kernel
    ... def squares(out):
    ...     for i in tile.parallel(len(out)):
    ...         out[i] = i.index * i.index
    ...     return out
    >>> squares(Tensor([0, 0, 0])).tolist()
    [0, 1, 4]
    """

    def __init__(self, scope: Scope, dim: int, is_clamped: bool) -> None:
        self._scope, self._dim, self._is_clamped = scope, dim, is_clamped

    def _leaf(self, kind: Leaf) -> Block:
        builder, dim = builder_of(self._scope), self._dim
        dtype = index_dtype(0 if self._is_clamped else builder.lengths[dim])
        is_index = kind is Leaf.INDEX
        return Block(builder.leaf(kind, None if is_index else dim, [dim] * is_index, dtype))

    @property
    def index(self) -> Block:
        """The positions in the block, as integers."""
        return self._leaf(Leaf.INDEX)

    @property
    def begin(self) -> Block:
        """Its first position, as a block of shape ()."""
        return self._leaf(Leaf.BEGIN)

    @property
    def end(self) -> Block:
        """One past its last position."""
        end: Block = self.begin + self._leaf(Leaf.SIZE)
        return end

    def _within(self, size: int) -> int:
        """Its dim, once it is known to fit an axis of this size."""
        lengths = builder_of(self._scope).lengths
        length = lengths[self._dim] = size if lengths[self._dim] is None else lengths[self._dim]
        if length != size and (self._is_clamped or length > size):
            raise ShapeError(f"a loop over {length} elements cannot index an axis of {size}")
        if self._is_clamped and index_dtype(size) is INT64:
            raise ShapeError(f"an axis of {size} is too long for a loop with a computed stop")
        return self._dim

    def __index__(self) -> NoReturn:
        raise TraceError("a loop gives a block of positions, not a number: see its begin and index")


def filled(shape: Sequence[Any], value: UOp) -> Block:
    sizes = (builder_of(x._scope).sizes[x._dim] if isinstance(x, Axis) else x for x in shape)
    return Block(build.expand(value, fixed_shape(tuple(sizes))))


def has_axis(key: Any) -> bool:
    return any(isinstance(item, Axis) for item in _items(key))


def is_write(key: Any, value: Any) -> bool:
    """Whether a loop is to make it, and it is no ordinary write to a tensor."""
    return has_axis(key) or (isinstance(value, Block) and active_builder() is not None)


def _items(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _spelled_out(key: Any, rank: int) -> list[Any]:
    items = list(_items(key))
    dots = [i for i, item in enumerate(items) if item is ...] or [len(items)]
    used = sum(item is not None and item is not ... for item in items)
    if used > rank or len(dots) > 1:
        raise IndexError(f"the index {key} does not fit {rank} axes")
    return [*items[: dots[0]], *[slice(None)] * (rank - used), *items[dots[0] + 1 :]]


def _place(owner: Owner, node: UOp, key: Any) -> tuple[ProgramBuilder, Place, Shape]:
    """Also gives the shape of the block."""
    if (builder := current().builder) is None:
        raise TraceError(LOST_CARRY)
    if builder.varies(node):
        raise TraceError("a loop indexes whole tensors, and not blocks")
    sizes, axes, shape = iter(fixed_shape(node.shape)), list[Any](), list[Any]()
    for item in _spelled_out(key, len(node.shape)):
        if item is None:
            shape.append(1)
        elif isinstance(item, Axis):
            axes.append((dim := item._within(next(sizes)), 0))
            shape.append(builder.sizes[dim])
        elif isinstance(item, slice) and item.step in (None, 1):
            size = next(sizes)
            start, stop = (0, size) if item == slice(None) else item.indices(size)[:2]
            shape.append(size if item == slice(None) else max(0, stop - start))
            axes.append((builder.dim_of(shape[-1]), start))
        elif type(item) is int:
            if not -(size := next(sizes)) <= item < size:
                raise IndexError(f"{item} is out of range for an axis of {size}")
            axes.append((None, item + size if item < 0 else item))
        else:
            raise IndexError(f"beside blocks, an index takes ints and plain slices, not {item!r}")
    return builder, Place(builder.operand(owner, node), False, tuple(axes)), tuple(shape)


def read(owner: Owner, node: UOp, key: Any) -> Block:
    builder, place, shape = _place(owner, node, key)
    block = Block(build.reshape(builder.read(place, node.dtype), shape))
    block._is_loaded = True
    return block


def write(owner: Owner, node: UOp, key: Any, value: Any) -> None:
    builder, place, shape = _place(owner, node, key)
    builder.write(place, _fitted(current().node_of(value, node.dtype), shape).cast(node.dtype))


def _fitted(node: UOp, shape: Shape) -> UOp:
    if broadcast_shapes(node.shape, shape) != shape:
        raise ShapeError(f"cannot write a block of shape {node.shape} to one of {shape}")
    return build.expand(node, shape)


def _operator(name: str) -> Callable[..., Any]:
    return lambda block, *others: block._apply(f"__{name}__", *others)


def _operators(name: str) -> tuple[Callable[..., Any], ...]:
    """Also its reflection, and its form in place."""
    own = _operator(name)
    return own, _operator(f"r{name}"), lambda block, other: block.assign(own(block, other))


class Block:
    """A part of a tensor, or a value computed from such parts.

    It has `Tensor`'s elementwise ops and reductions, `@`, `T`, `mT`, and `[:, None]`. `assign`
    and `+=` update it in place. Along a loop's axis, its `shape` holds a symbol.

    >>> tile.kernel(lambda: tile.zeros(2).assign(3).square()[:, None].T)().tolist()
    [[9.0, 9.0]]
    """

    __array_ufunc__ = None  # so that `array + block` is ours to compute

    def __init__(self, node: UOp, view: Callable[[], UOp] | None = None) -> None:
        builder = active_builder()
        self._node, self._view, self._is_loaded = node, view, False
        self._scope = builder and builder.scopes[-1]
        if builder and builder.varies(node):
            builder.number(node)

    @property
    def shape(self) -> Shape:
        """The size along a loop's block is a symbol."""
        return self._node.shape

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._node.dtype

    def __repr__(self) -> str:
        return f"<Block {self.shape} {self.dtype}>"

    def _variable(self) -> tuple[ProgramBuilder, Place] | None:
        """Once a loop inside of its own uses it, which may go on to change it."""
        builder = builder_of(self._scope) if self._scope else active_builder()
        if builder is None:
            return None
        if id(self) not in builder.variables:
            if self._scope is builder.scopes[-1]:
                return None
            axes = tuple((builder.dim_of(size), 0) for size in self.shape if size != 1)
            builder.variables[id(self)] = (
                self,
                (place := Place(len(builder.variables), True, axes)),
            )
            builder.write_ahead(self._scope or builder.scopes[0], place, self._node)
        return builder, builder.variables[id(self)][1]

    @property
    def _value(self) -> UOp:
        if self._view:
            return self._view()
        self._is_loaded = False  # so `x[i] += 1` passes, which reads it first
        if (found := self._variable()) is None:
            return self._node
        return build.reshape(found[0].read(found[1], self.dtype), self.shape)

    def _whole(self) -> UOp:
        """Outside of all loops a block is a whole tensor, which they may index."""
        if self._view:
            raise TraceError("a loop cannot index a view of a block")
        return self._node

    def _write(self, node: UOp) -> None:
        self._node = node

    def assign(self, value: Any) -> Block:
        """Update it in place. This and `+=` are how a loop carries a value from step to step."""
        if self._view or self._is_loaded:
            raise TraceError(
                "cannot update a view, or a tensor through its block. Write x[i] = ..."
            )
        node = _fitted(current().node_of(value, self.dtype), self.shape)
        if node.dtype.is_float and not self.dtype.is_float:
            raise TraceError(f"a block of {self.dtype} cannot carry a value of {node.dtype}")
        if (found := self._variable()) is None:
            self._node = Block(node.cast(self.dtype))._node
            return self
        scopes = found[0].scopes
        if any(x.is_parallel for x in scopes[scopes.index(self._scope or scopes[0]) + 1 :]):
            raise TraceError(
                "parallel blocks write the same element of a block from outside of their loop. "
                "Carry it through tile.sequential"
            )
        found[0].write(found[1], node.cast(self.dtype))
        return self

    def _apply(self, name: str, *args: Any, **kwargs: Any) -> Any:
        def compute() -> Any:
            given = [x._value if isinstance(x, Block) else x for x in args]
            named = {k: x._value if isinstance(x, Block) else x for k, x in kwargs.items()}
            return current().call(name, self._value, *given, **named)

        found = compute()
        if isinstance(found, tuple) and all(isinstance(x, UOp) for x in found):
            return tuple(map(Block, found))
        return (
            Block(found, compute if name in _VIEWS else None) if isinstance(found, UOp) else found
        )

    def _update(self, name: str, *args: Any, **kwargs: Any) -> Block:
        return self.assign(self._apply(name, *args, **kwargs))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return partial(self._update, name[:-1]) if name[-1] == "_" else partial(self._apply, name)

    def _viewed(self, step: Callable[[UOp], UOp]) -> Block:
        return Block(step(self._value), lambda: step(self._value))

    def _swapped(self, axis: int) -> Block:
        order = list(range(len(self.shape)))
        order[axis : axis + 2] = order[axis : axis + 2][::-1]
        return self._viewed(lambda x: build.permute(x, order))

    T = property(lambda self: self._swapped(0), doc="The first two axes swapped.")
    mT = property(lambda self: self._swapped(max(0, self.ndim - 2)), doc="The last two swapped.")
    ndim = property(lambda self: len(self.shape), doc="The number of axes.")

    def __getitem__(self, key: Any) -> Block:
        if self._scope is None and has_axis(key):
            return read(self, self._whole(), key)
        sizes, items = iter(self.shape), _spelled_out(key, len(self.shape))
        if not all(x is None or (isinstance(x, slice) and x == slice(None)) for x in items):
            raise IndexError("a block takes only `:`, None and `...`. Index the tensor instead")
        shape = tuple(1 if item is None else next(sizes) for item in items)
        return self._viewed(lambda x: build.reshape(x, shape))

    def __setitem__(self, key: Any, value: Any) -> None:
        if self._scope is None and has_axis(key):
            write(self, self._whole(), key, value)
        elif self[key].shape == self.shape:
            self.assign(value)
        else:
            raise IndexError("a block is written whole, as by `assign`")

    def __bool__(self) -> NoReturn:
        raise TraceError("Python cannot branch on a block, or read its value. Use `where`")

    __int__ = __float__ = __index__ = __iter__ = __bool__

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("sub")
    __mul__, __rmul__, __imul__ = _operators("mul")
    __truediv__, __rtruediv__, __itruediv__ = _operators("truediv")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floordiv")
    __mod__, __rmod__, __imod__ = _operators("mod")
    __pow__, __rpow__, __ipow__ = _operators("pow")
    __matmul__, __rmatmul__, __imatmul__ = _operators("matmul")
    __and__, __rand__, __iand__ = _operators("and")
    __or__, __ror__, __ior__ = _operators("or")
    __xor__, __rxor__, __ixor__ = _operators("xor")
    __lshift__, __rlshift__, __ilshift__ = _operators("lshift")
    __rshift__, __rrshift__, __irshift__ = _operators("rshift")
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("lt", "le", "gt", "ge"))
    __eq__, __ne__ = map(_operator, ("eq", "ne"))
    __neg__, __abs__, __invert__ = map(_operator, ("neg", "abs", "invert"))

    def __hash__(self) -> int:
        return id(self)
