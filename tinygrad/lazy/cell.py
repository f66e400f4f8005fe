"""A cell is a mutable place that holds an immutable value. `Tensor` is a cell with an API.

A write installs a new value, so expressions built earlier keep the old one. A view holds no value
of its own: it is a step away from its parent, and derives its value again after each write.
"""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from typing import NoReturn, Protocol, Self, TypeVar, cast
from weakref import ref

from tinygrad.config import Scope, settings
from tinygrad.errors import JitError
from tinygrad.lazy import history, writes
from tinygrad.lazy.backlog import backlog
from tinygrad.lazy.layouts import laid_out_like
from tinygrad.lazy.realize import lock, realize
from tinygrad.lazy.views import Detach, Step
from tinygrad.mesh import Mesh
from tinygrad.uop import composite
from tinygrad.uop.node import UOp, next_serial

# A tensor that is only ever written, such as a step counter, is realized this often.
MAX_PENDING_WRITES = 64

C = TypeVar("C", bound="Cell")
_new = object.__new__
_RECORDING, _NOT_RECORDING = Scope(recording=True), Scope(recording=False)


class SharedStorage(ABC):
    """Where the elements of a base cell are, if others can reach them: see external.py."""

    is_frozen: bool  # a loaded file: a write takes the tensor out of it

    @abstractmethod
    def read(self, cell: Cell) -> UOp:
        """The present value of the base, or of a view of it."""

    @abstractmethod
    def write(self, cell: Cell, part: UOp, whole: UOp) -> None:
        """Store `part` in the base or the view. The base is about to hold `whole`."""

    def attach(self, node: UOp) -> None:  # noqa: B027
        """Make `node` the one that stands for the memory."""


class Tracer(Protocol):
    """Watches the body of a TinyJit function. See trace.py."""

    token: object
    born: list[ref[Cell]]
    exchanges: list[UOp]
    refusal: JitError | None

    def stand_in(self, cell: C) -> C: ...

    def before_change(self, cell: Cell) -> None: ...

    def before_gradient(self, history: Collection[UOp], targets: Collection[UOp]) -> None: ...

    def check_input(self, node: UOp, check: Callable[[UOp], None]) -> bool: ...

    def touch_grad(self, cell: Cell, is_write: bool) -> None: ...

    def draw(self, words: int) -> tuple[UOp, UOp]: ...

    def reseed(self, state: tuple[int, int]) -> None: ...


class Body(Protocol):
    """Watches the body of a loop or of vmap. See transforms/bodies.py."""

    def before_change(self, cell: Cell) -> None: ...

    def refuse(self, deed: str) -> NoReturn: ...

    def varies(self, node: UOp) -> bool: ...

    def defer(self, index: UOp, check: Callable[[UOp], None], ignored: int | None) -> None: ...

    def own_key(self, key: tuple[UOp, UOp]) -> tuple[UOp, UOp]: ...


class _Tracing(threading.local):
    """Not a context variable, since a copy of the context could outlive the trace."""

    active: Tracer | None = None
    body: Body | None = None  # the innermost

    @property
    def is_on(self) -> bool:
        return self.active is not None or self.body is not None


tracing = _Tracing()


def refuse_in_trace(message: str) -> None:
    """The call fails even if the body catches the error, since plain code would not have met it."""
    if (active := tracing.active) is not None:
        active.refusal = JitError(message)
        raise active.refusal


class _Changes:
    latest = 0  # the newest stamp of any cell


changes = _Changes()


class Cell:
    # Defaults stand on the class, which makes a new cell cheap. But such an attribute is slower to
    # read, so the two that a replay reads of each input have none.
    _node: UOp
    _parent: Self | None = None
    _step: Step
    _base: Self | None  # the top of a view's chain of parents
    _base_node: UOp | None = None  # what the base held when the view derived its value
    _requires_grad: bool | None = None
    _grad: Self | None = None
    _replaced: ref[UOp] | None = None  # the last realized value, whose buffer may be reused
    _pending_writes = 0
    _storage: SharedStorage | None = None  # memory that others can reach: see external.py
    _stamp: int  # changes whenever the cell gets another node or another mark
    _token: object = None  # of the trace in which the cell was made

    def _start(self, node: UOp) -> Self:
        """Each cell has a node of its own, so that a gradient can tell two cells apart."""
        self._node = node = node if node.owner is None else node.alias()
        node.owner = ref(self)
        self._base, self._stamp = None, 0
        if (active := tracing.active) is not None:
            self._token = active.token
            active.born.append(ref(self))
        elif node.buffer is None:
            backlog.note(node)
        return self

    @classmethod
    def _of(cls, node: UOp) -> Self:
        return _new(cls)._start(node)

    def _traced(self) -> Self:
        """The cell that stands for this one: under a trace, cells from outside are left alone."""
        active = tracing.active
        return self if active is None or self._token is active.token else active.stand_in(self)

    def _to_change(self) -> Self:
        """`_traced`, for a write or a mark."""
        if tracing.body is not None:
            tracing.body.before_change(self)
        if (active := tracing.active) is None:
            return self
        active.before_change(self._traced())  # which may end the trace
        return self._traced()

    @property
    def _value(self) -> UOp:
        cell = self if tracing.active is None else self._traced()
        if (base := cell._base) is None:
            return cell._node if cell._storage is None else cell._storage.read(cell)
        return cell._unread if base._storage is None else base._storage.read(cell)

    @property
    def _unread(self) -> UOp:
        """`_value` without reading shared memory: for marks and history, never to compute from."""
        cell = self if tracing.active is None else self._traced()
        if cell._base is not None and cell._base._node is not cell._base_node:
            for view in reversed(cell._chain(stop_at_fresh=True)):
                _RECORDING._run(view._derive)
        return cell._node

    @property
    def _is_shared(self) -> bool:
        return self._traced()._root._storage is not None

    def _hold(self, node: UOp) -> None:
        node = node if node.owner is None else node.alias()
        node.owner = ref(self)
        if self._requires_grad:
            node.leaf = node.needs_gradient = True
        self._stamp = changes.latest = next_serial()
        self._node = node  # last, so that Ctrl-C leaves the old value or the new one

    # Views

    def _view(self, step: Step) -> Self:
        parent = self._traced()
        if (
            not settings().recording
            and parent._node.dtype.is_float
            and not isinstance(step, Detach)
        ):
            parent = parent._child(Detach())
        return parent._child(step)

    def _child(self, step: Step) -> Self:
        view = self._of(step.read(self._unread))
        view._become_view(self, step)
        view._base_node = self._root._node
        return view

    def _become_view(self, parent: Self, step: Step) -> None:
        self._parent, self._step, self._base = parent, step, parent._root

    def _chain(self, stop_at_fresh: bool = False) -> list[Self]:
        """This view and the views above it."""
        views, cell = [], self
        while cell._parent is not None and cell._base is not None:
            if stop_at_fresh and cell._base_node is cell._base._node:
                break
            views.append(cell)
            cell = cell._parent
        return views

    def _derive(self) -> None:
        if self._parent is not None and self._base is not None:
            self._hold(self._step.read(self._parent._node))
            self._base_node = self._base._node

    @property
    def _root(self) -> Self:
        return self if self._base is None else self._base

    def _is_same_view(self, other: Cell) -> bool:
        """Whether the two are the same elements of one base, reached by the same steps."""
        steps = [[view._step for view in cell._chain()] for cell in (self, other)]
        return self._root is other._root and steps[0] == steps[1]

    # Writes

    def _write(self, value: UOp, keeps_place: bool = True) -> None:
        """`value` has the cell's shape. Unless the cell is to move, it has its dtype too."""
        cell = self._to_change()
        views, base = ([], cell) if cell._base is None else (cell._chain(), cell._base)
        leaves = [c._unread for c in (*views, base) if c._requires_grad]
        is_detached = bool(views) and any(isinstance(view._step, Detach) for view in views)
        part, arguments = value, (views, value, is_detached, keeps_place)
        if leaves and settings().recording:
            value = _NOT_RECORDING._run(base._with_part, *arguments)
        else:
            value = base._with_part(*arguments)
        if base._node.needs_gradient and not leaves and (is_detached or not settings().recording):
            # As in PyTorch, gradients do not notice a write that is not recorded.
            value = _RECORDING._run(composite.overwritten, base._node, value.detach())
        if base._storage is not None:
            base._update_storage(base._storage, cell, part, value)
        if base._storage is None:
            writes.log(base, value)
        for leaf in leaves:
            leaf.gradient_error = history.OVERWRITTEN
        if base._node.buffer is not None:
            base._replaced, base._pending_writes = ref(base._node), 0
        base._hold(value)
        base._pending_writes += 1
        if base._storage is None and tracing.active is None:
            backlog.note(base._node)
        if base._pending_writes > MAX_PENDING_WRITES:
            realize_cells([base])

    def _with_part(
        self, views: list[Self], value: UOp, is_detached: bool, keeps_place: bool
    ) -> UOp:
        """The value of this base, once the first of a chain of its views holds `value`."""
        if is_detached:
            value = value.detach()
        for view in views:
            value = view._step.write(cast(Cell, view._parent)._unread, value)
        if keeps_place and (type(self._node.device) is Mesh or type(value.device) is Mesh):
            value = laid_out_like(value, self._node)
        return value.alias()

    def _drop_step(self) -> None:
        """Take back what a training step has written, unless it has been computed."""
        writes.take_back(self, lambda node: node.before.is_of_step)

    def _install(self, value: UOp) -> None:
        """Like `_write`, for a value that is realized and belongs to no other cell."""
        if self._parent is not None:
            self._write(value)
            return
        if self._storage is not None and self._storage.is_frozen:
            self._storage = None
        if self._requires_grad:
            self._node.gradient_error = history.OVERWRITTEN
        self._hold(value)

    def _move_to_storage(self, shared: SharedStorage | None) -> Self:
        """`shared` holds the present value, and will hold every later one."""
        if shared is not None:
            shared.attach(self._node)
        self._storage = shared
        self._stamp = changes.latest = next_serial()
        return self

    def _update_storage(self, shared: SharedStorage, view: Cell, part: UOp, whole: UOp) -> None:
        if shared.is_frozen or (whole.dtype, whole.device) != (self._node.dtype, self._node.device):
            self._storage = None
        else:
            shared.write(view, part, whole)

    def _mark(self, requires_grad: bool | None) -> None:
        self._to_change()._set_mark(requires_grad)

    def _set_mark(self, requires_grad: bool | None) -> None:
        node, self._requires_grad = self._unread, requires_grad
        self._stamp = changes.latest = next_serial()
        if requires_grad or node.leaf:
            node.leaf = node.needs_gradient = bool(requires_grad)

    # Gradients

    def _get_grad(self) -> Self | None:
        if (active := tracing.active) is not None:
            active.touch_grad(self._traced(), is_write=False)
        return self._traced()._grad

    def _set_grad(self, grad: Self | None) -> None:
        if grad is not None:
            grad._traced()
        cell = self._to_change()  # either may end the trace
        if (active := tracing.active) is not None:
            active.touch_grad(cell, is_write=True)
        cell._grad = None if grad is None else grad._traced()


def realize_cells(cells: Iterable[Cell]) -> None:
    """Compute what the cells hold. Under a trace that is left until after it.

    For a view that is its base's value, unless the view is a small part of a value never written.
    """
    if tracing.is_on:
        return
    with lock:
        nodes, replaced, first_values = [], {}, {}
        for cell in cells:
            base = cell._root
            if base._node.buffer is not None:
                continue
            is_part = base is not cell and 2 * cell._node.nbytes < base._node.nbytes
            nodes.append(cell._value if is_part and not base._pending_writes else base._node)
            if base._replaced is not None and (old := base._replaced()) is not None:
                replaced[base._node] = old
            elif (before := base._node.before) and before.is_of_step:
                first_values[base._node] = before.node
        # Such as random weights. The first step is then like all others, and alike ones share code.
        for node in first_values.values():
            realize([node])
        realize(nodes, replaced | first_values)
