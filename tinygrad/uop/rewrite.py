"""Rewrite a graph by rules, from the sources up, merging equal nodes on the way.

rules = Rules()

@rules.on(Op.RESHAPE)
def merge_reshapes(node, x):
    return reshape(x.src[0], node.shape) if x.op is Op.RESHAPE else None
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Generator, Hashable, Sequence
from contextvars import ContextVar
from typing import Protocol, TypeVar

from tinygrad.uop.node import UOp, toposort
from tinygrad.uop.ops import Op

Rule = Callable[..., UOp | None]
K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Watcher(Protocol):
    """Is told of each step, in order to explain it: see observe/explain.py."""

    def copied(self, node: UOp, copy: UOp) -> None: ...

    def rewrote(self, rule: Rule, node: UOp, result: UOp) -> None: ...


watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


class Rules:
    """A rule takes a node and then its sources, and gives an equal value or None."""

    def __init__(self) -> None:
        self._by_op: dict[Op, list[Rule]] = defaultdict(list)

    def on(self, *ops: Op) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            for op in ops:
                self._by_op[op].append(rule)
            return rule

        return register

    def first_match(self, node: UOp) -> UOp | None:
        for rule in self._by_op.get(node.op, ()):
            if (result := rule(node, *node.src)) is not None:
                if watching := watcher.get():
                    watching.rewrote(rule, node, result)
                return result
        return None


def evaluate(step: Callable[[K], Generator[K, V, V]], key: K, known: dict[K, V]) -> V:
    """Memoised recursion that needs no call stack: `step` yields a key to get its value."""
    stack = [] if key in known else [(key, step(key))]
    answer = None
    while stack:
        current, frame = stack[-1]
        try:
            wanted = frame.send(answer)  # type: ignore[arg-type]
        except StopIteration as finished:
            answer = known[current] = finished.value
            stack.pop()
            continue
        answer = known.get(wanted)
        if answer is None:
            stack.append((wanted, step(wanted)))
    return known[key]


def rewrite(roots: Sequence[UOp], rules: Rules) -> list[UOp]:
    """A copy of the graph in which no rule applies. Program order is kept."""
    unique: dict[Hashable, UOp] = {}
    done: dict[UOp, UOp] = {}
    watching = watcher.get()

    def step(node: UOp) -> Generator[UOp, UOp, UOp]:
        src = []
        for source in node.src:
            src.append((yield source))
        key = (node.op, node.arg, node.shape, node.dtype, *src)
        if key not in unique:
            copy = node.with_sources(src)
            if watching:
                watching.copied(node, copy)
            replacement = rules.first_match(copy)
            result = copy if replacement is None else (yield replacement)
            unique[key] = done[result] = result
        return unique[key]

    for node in toposort(roots):
        evaluate(step, node, done)
    return [done[root] for root in roots]
