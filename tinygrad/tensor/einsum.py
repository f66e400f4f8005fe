"""Turn an einsum formula into contractions of two operands each, so that all of them are tiled.

"ij,jk,k->i"   ->   contract(a, contract(b, c))

Axes of size 1 are dropped first, which is all that broadcasting takes. A label that repeats in one
operand is a diagonal, and one that nothing else has is summed at once.
"""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from tinygrad.errors import ShapeError
from tinygrad.tensor.diagonals import diagonal_of
from tinygrad.uop import build
from tinygrad.uop.node import Shape, UOp

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Operand(NamedTuple):
    node: UOp
    labels: list[str]


class Einsum:
    """A formula that has been checked against the shapes of its operands."""

    def __init__(self, formula: str, shapes: Sequence[Shape]) -> None:
        self._problem = f"einsum: cannot apply {formula!r} to {', '.join(map(str, shapes))}"
        inputs, arrow, output = "".join(formula.split()).partition("->")
        terms = inputs.split(",")
        if len(terms) != len(shapes):
            raise ShapeError(f"{self._problem}: it has {len(terms)} operand(s)")
        self.inputs = [self._labels(t, len(s)) for t, s in zip(terms, shapes, strict=True)]
        self.sizes: dict[str, int] = {}
        for labels, shape in zip(self.inputs, shapes, strict=True):
            self._learn_sizes(labels, shape)

        counts = Counter(itertools.chain(*self.inputs))
        letters = [label for label in counts if label.isalpha()]
        if not arrow:
            output = "..." + "".join(sorted(label for label in letters if counts[label] == 1))
        named = sum(map(str.isalpha, output))
        self.output = self._labels(output, named + (len(counts) - len(letters)) * ("." in output))
        for label in self.output:
            if label not in counts or self.output.count(label) > 1:
                reason = "repeats" if label in counts else "is in no operand"
                raise ShapeError(f"{self._problem}: the result's label {label} {reason}")

    def _labels(self, term: str, rank: int) -> list[str]:
        """The axes under `...` are numbered from the right, so that they broadcast."""
        if (match := _TERM.fullmatch(term)) is None:
            raise ShapeError(f"{self._problem}: {term!r} is not letters with at most one ...")
        before, ellipsis, after = match.groups()
        unnamed = rank - len(before) - len(after)
        if unnamed < 0 or (unnamed and not ellipsis):
            raise ShapeError(f"{self._problem}: {term!r} does not label {rank} axes")
        return [*before, *(f"...[{place}]" for place in range(-unnamed, 0)), *after]

    def _learn_sizes(self, labels: list[str], shape: Shape) -> None:
        own: dict[str, int] = {}
        for label, size in zip(labels, shape, strict=True):
            first, known = own.setdefault(label, size), self.sizes.get(label, 1)
            if size != first or (size != known and 1 not in (size, known)):
                raise ShapeError(f"{self._problem}: {label} has the sizes {known} and {size}")
            if known == 1:
                self.sizes[label] = size

    @property
    def terms(self) -> int:
        """How many products each element of the result adds up."""
        return math.prod(size for label, size in self.sizes.items() if label not in self.output)

    def of(self, nodes: Sequence[UOp]) -> UOp:
        """The result for operands of one dtype."""
        operands = list(map(_with_distinct_labels, nodes, self.inputs))
        operands = [_summed(x, self._needed(operands, i)) for i, x in enumerate(operands)]
        while len(operands) > 1:
            pairs = itertools.combinations(range(len(operands)), 2)
            i, j = min(pairs, key=lambda pair: self._cost(operands[pair[0]], operands[pair[1]]))
            operands[i] = self._contracted(operands[i], operands[j], self._needed(operands, i, j))
            del operands[j]
        ((node, labels),) = operands
        node = build.permute(node, [labels.index(x) for x in self.output if x in labels])
        return build.reshape(node, tuple(self.sizes[label] for label in self.output))

    def _needed(self, operands: Sequence[_Operand], *without: int) -> list[str]:
        """The labels of the result, in its order, and then those of the other operands."""
        others = (x.labels for place, x in enumerate(operands) if place not in without)
        return list(dict.fromkeys(itertools.chain(self.output, *others)))

    def _cost(self, a: _Operand, b: _Operand) -> tuple[bool, int]:
        """The cheapest product goes first, and outer products last."""
        work = math.prod(self.sizes[label] for label in {*a.labels, *b.labels})
        return set(a.labels).isdisjoint(b.labels), work

    def _contracted(self, a: _Operand, b: _Operand, needed: list[str]) -> _Operand:
        known = list(dict.fromkeys(a.labels + b.labels))
        kept = [label for label in needed if label in known]
        numbers = (tuple(map(known.index, labels)) for labels in (a.labels, b.labels, kept))
        return _Operand(build.contract(a.node, b.node, *numbers), kept)


def _with_distinct_labels(node: UOp, labels: list[str]) -> _Operand:
    labels = [label for label, size in zip(labels, node.shape, strict=True) if size != 1]
    node = build.reshape(node, tuple(size for size in node.shape if size != 1))
    for label in list(labels):
        if labels.count(label) > 1:
            first = labels.index(label)
            second = labels.index(label, first + 1)
            node = diagonal_of(node, first, second)
            labels = [x for axis, x in enumerate(labels) if axis not in (first, second)] + [label]
    return _Operand(node, labels)


def _summed(operand: _Operand, needed: Collection[str]) -> _Operand:
    node, labels = operand
    kept = [axis for axis, label in enumerate(labels) if label in needed]
    total = build.total(node, [axis for axis in range(len(labels)) if axis not in kept])
    shape = tuple(node.shape[axis] for axis in kept)
    return _Operand(build.reshape(total, shape), [labels[axis] for axis in kept])
