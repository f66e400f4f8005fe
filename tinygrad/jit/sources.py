"""Find the real tensors for the inputs of a capture, and check that its trace holds for them.

A model has hundreds of captured tensors that seldom change. Their stamps say so in one comparison.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import ref

from tinygrad.jit.accesses import kind_of
from tinygrad.lazy.cell import Cell
from tinygrad.uop.node import toposort


def signature(cell: Cell) -> tuple[object, ...]:
    """What a trace may have learnt about a tensor."""
    node = cell._node
    return (
        node.shape,
        node.dtype,
        node.device,
        cell._requires_grad,
        node.needs_gradient,
        kind_of(cell),
    )


class Source(NamedTuple):
    """Where one input tensor is found, and what must be true of it. The arguments come first."""

    grad_of: int | None
    captured: ref[Cell] | None
    signature: tuple[object, ...]
    had_grad: bool | None
    is_base: bool  # false for a view of another input


class Differentiated(NamedTuple):
    """The inputs that one gradient in the body reached, and those that it was taken by."""

    reached: list[int]
    targets: list[int]

    def misses_a_path(self, cells: Sequence[Cell]) -> bool:
        """Whether an input was computed from a target, which the trace could not see."""
        reached = [cells[i] for i in self.reached]
        values = [cell._node if cell._base is None else cell._unread for cell in reached]
        derived = [node for node in values if node.src and not (node.stops_gradient or node.leaf)]
        if not (derived and self.targets):
            return False
        targets = {cells[i]._unread for i in self.targets}
        oldest = min(target.serial for target in targets)
        sources = (source for node in derived for source in node.src)
        behind = toposort(sources, lambda node: not node.stops_gradient and node.serial > oldest)
        return not targets.isdisjoint(behind)


class Sources:
    """`changed` are the inputs that the body wrote, marked or gave a gradient."""

    def __init__(
        self, sources: list[Source], changed: list[int], gradients: list[Differentiated]
    ) -> None:
        self.all, self._changed, self._gradients = sources, changed, gradients
        self.must_be_separate = bool(changed or gradients)
        numbered = list(enumerate(sources))
        self._links = [s.captured for s in sources if s.captured is not None]
        self._signatures = [s.signature for s in sources if s.captured is not None]
        self._stamps = [-1] * len(self._links)  # when their signatures were last found to hold
        self._grads = [(i, s.grad_of, s.signature) for i, s in numbered if s.grad_of is not None]
        self._had_grad = [(i, s.had_grad) for i, s in numbered if s.had_grad is not None]
        self.reads_gradients = bool(self._grads or self._had_grad)
        self._varying = [i for i, s in numbered if s.captured is None]
        # No id can go to another tensor unnoticed, since `find` fails once one of these has died.
        self._captured_bases = {id(s.captured()) for s in sources if s.captured and s.is_base}

    def find(self, arguments: list[Cell]) -> list[Cell] | None:
        """None if the trace does not hold. The arguments' signatures are left to the caller."""
        cells = arguments
        if self._links:
            if (captured := self._find_captured()) is None:
                return None
            cells = arguments + captured
        if self._grads:
            cells = cells.copy()
            for i, owner, expected in self._grads:
                if (grad := cells[owner]._grad) is None or signature(grad) != expected:
                    return None
                cells.insert(i, grad)
        for i, had_grad in self._had_grad:
            if had_grad is (cells[i]._grad is None):
                return None
        return cells

    def _find_captured(self) -> list[Cell] | None:
        cells: list[Any] = [link() for link in self._links]
        try:
            stamps = [cell._stamp for cell in cells]
        except AttributeError:  # one has died
            return None
        if stamps != self._stamps:
            rows = zip(cells, stamps, self._stamps, self._signatures, strict=True)
            for cell, stamp, checked, expected in rows:
                if stamp != checked and signature(cell) != expected:
                    return None
            self._stamps = stamps
        return cells

    def are_entangled(self, cells: Sequence[Cell]) -> bool:
        """The trace took its inputs to be separate. Says if they are not, where that matters."""
        if self._gradients and any(gradient.misses_a_path(cells) for gradient in self._gradients):
            return True
        # The captured bases differ from each other, so a repeat needs an argument or a gradient.
        bases = [id(cells[i]._root) for i in self._varying]
        if len(set(bases)) == len(bases) and self._captured_bases.isdisjoint(bases):
            return False
        repeated = {b for b, n in Counter(bases).items() if n > 1 or b in self._captured_bases}
        changed = [cells[i] for i in self._changed]
        if self._gradients:
            changed += [cell for cell in cells if cell._node.dtype.is_float and cell._base is None]
        return any(id(cell._root) in repeated for cell in changed)
