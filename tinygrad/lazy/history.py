"""How long realized values remember where they came from, and what is said afterwards.

History behind a marked tensor lives as long as its result. Unmarked history is kept up to a
budget, newest first, so that `gradient` works on any recent value and an endless loop stays flat.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Sequence
from enum import Enum, auto
from weakref import WeakSet, ref

from tinygrad.errors import GradientError
from tinygrad.gradient import history
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import BUFFER

MAX_NODES = 20_000
MAX_BYTES = 128 << 20

OVERWRITTEN = (
    "it passes through the old value of a tensor with requires_grad=True that has been written "
    "since. Compute the result again after the write, or detach() what should stay as it was"
)
OVER_BUDGET = (
    "the history that it needs was dropped, since no tensor in it was marked. "
    "Create the inputs with requires_grad=True"
)
ACROSS_JIT = (
    "it would have to cross the edge of a TinyJit function. "
    "Compute both the value and its gradient inside the function, or both outside"
)


# Realized nodes whose sources would not give the same value again, such as those in shared memory.
unrepeatable: WeakSet[UOp] = WeakSet()


def is_held(node: UOp) -> bool:
    """Whether the node is the present value of a live tensor that is not a view."""
    cell = node.owner() if node.owner else None
    return cell is not None and cell._node is node and cell._parent is None


def forget(node: UOp, reason: str | None = None) -> None:
    """Make a realized node a plain buffer, which frees all that only it kept alive."""
    node.op, node.src, node.arg = BUFFER, (), None
    node.gradient_error = node.gradient_error or reason


def check_history(name: str, nodes: Sequence[UOp], targets: Collection[UOp]) -> None:
    """Raise if a part of the gradient of the last node would be missing or wrong."""
    for node in nodes:
        if node.gradient_error is OVERWRITTEN or (
            node.gradient_error
            and any(
                t.serial < node.serial and (node.needs_gradient or not t.needs_gradient)
                for t in targets
            )
        ):
            raise GradientError(f"{name}: cannot compute this gradient: {node.gradient_error}")


class _Budget:
    def __init__(self) -> None:
        self.entries: deque[tuple[ref[UOp], float, float]] = deque()
        self.nodes = self.bytes = 0.0

    def add(self, roots: Sequence[UOp], nodes: int, nbytes: int) -> None:
        """Account for one schedule. Its own results are kept whatever they cost."""
        self.nodes += nodes
        self.bytes += nbytes
        if self.nodes > MAX_NODES or self.bytes > MAX_BYTES:
            self._make_room()
        count = len(roots)
        for root in roots:
            self.entries.append((ref(root), nodes / count, nbytes / count))

    def _make_room(self) -> None:
        entries, self.entries = self.entries, deque()
        for entry in entries:
            if (node := entry[0]()) is not None and node.src:
                self.entries.append(entry)
            else:
                self.nodes, self.bytes = self.nodes - entry[1], self.bytes - entry[2]
        # Going a quarter below the budget makes the scan above rare.
        while self.entries and max(self.nodes / MAX_NODES, self.bytes / MAX_BYTES) > 0.75:
            link, nodes, nbytes = self.entries.popleft()
            self.nodes, self.bytes = self.nodes - nodes, self.bytes - nbytes
            if (node := link()) is not None and node.buffer is not None:
                behind = history(node)[:-1]
                matters = any(
                    n.gradient_error or (n.dtype.is_float and n.owner and n.owner() is not None)
                    for n in behind
                )
                forget(node, OVER_BUDGET if matters else None)


_budget = _Budget()


class Usage(Enum):
    CHARGED = auto()  # the budget has counted its bytes
    SPENT = auto()  # a backward pass has used it


def release_activations(nodes: Sequence[UOp]) -> None:
    """Have the activations among `nodes` freed, once the gradients that read them are realized."""
    for node in nodes:
        if node.buffer is not None and node.src and node not in unrepeatable:
            node.usage = Usage.SPENT


def trim_history(outputs: Sequence[UOp], nodes: Sequence[UOp], inputs: Sequence[UOp]) -> None:
    """After a schedule has run, decide what its outputs remember."""
    unmarked, pinned = [], 0
    for node in outputs:
        if node.stops_gradient or node.leaf:
            forget(node)
        elif not node.needs_gradient:
            unmarked.append(node)
    for node in inputs:
        if node.usage is Usage.SPENT and node.src and not is_held(node):
            node.buffer = node.usage = None  # it can be computed again
        elif unmarked and node.usage is None:
            node.usage, pinned = Usage.CHARGED, pinned + node.nbytes
    if unmarked:
        _budget.add(unmarked, len(nodes), pinned)
