"""Sizes that a compiled program takes at launch: polynomials in s0, s1, ...

The compiler works on an `Extent` much as on an int. There are four ways to ask about one:

    a == b, a % 8 == 0   whether the expressions say so. If not, the values may still agree
    always(a, b)         a <= b, where the bounds of the sizes prove it
    at_most(a, b)        a <= b, where that holds now. It becomes a condition on the program
    typical(a)           a plain int, for choices that change only the speed

Any other use, such as `a < b` or `int(a)`, also becomes a condition. So code that knows nothing of
extents stays right, and only makes a program serve fewer sizes.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from tinygrad.uop.symbol import (
    Atom,
    Binding,
    Condition,
    Divided,
    Size,
    Terms,
    bounds,
    long_division,
    observed,
    terms_of,
)

SPREAD = 8  # a program serves sizes up to so many times the typical one

_SIGNS: dict[object, str] = {
    operator.lt: "<",
    operator.le: "<=",
    operator.gt: ">",
    operator.ge: ">=",
    operator.eq: "==",
}
_remembered = functools.lru_cache(maxsize=4096)  # a compile works with a few, over and over


def _on_sizes(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    quick = _remembered(operation)
    return lambda a, b: quick(a, b) if type(b) in (int, Extent) else operation(a, b)


class Extent(Size):
    """Its `repr` is a Python expression, which is how a cache keeps it."""

    __slots__ = ("_hash", "_text", "atoms", "typical")
    is_padded = False

    def __init__(self, terms: Terms) -> None:
        super().__init__(terms)
        self._hash = hash(frozenset(terms.items()))
        products = (([str(c)] * (c != 1 or not a), map(_text, a)) for a, c in terms.items())
        self._text = " + ".join("*".join([*c, *a]) for c, a in products).replace("+ -", "- ")
        self.typical: int = sum(c * math.prod(map(_typical, a)) for a, c in terms.items())
        own = [atom for atoms in terms for atom in atoms]
        self.atoms: frozenset[Binding] = frozenset(x for x in own if isinstance(x, Binding)).union(
            sizes_in(side for x in own if isinstance(x, Divided) for side in x[1:])
        )

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return self._text if self._text.isidentifier() else f"({self._text})"

    def _like(self, terms: Terms, other: object) -> Any:
        return _simplest(terms)

    __add__ = __radd__ = _on_sizes(Size.__add__)
    __mul__ = __rmul__ = _on_sizes(Size.__mul__)
    __sub__, __rsub__ = _on_sizes(Size.__sub__), _on_sizes(Size.__rsub__)

    def _divide(self, top: Any, bottom: Any, is_remainder: bool) -> Any:
        """The divisor is positive."""
        if not (isinstance(top, int | Extent) and isinstance(bottom, int | Extent)):
            return super()._divide(top, bottom, is_remainder)
        return _divmod(top, bottom)[is_remainder]


def size_named(name: str, low: int, high: int, value: int) -> Any:
    return _interned(frozenset({((Binding(name, low, high, value),), 1)}))


@_remembered
def _interned(terms: frozenset[tuple[tuple[Atom, ...], int]]) -> Any:
    extent = Extent(dict(sorted(terms, key=lambda term: (-len(term[0]), repr(term)))))
    return extent.low if extent.low == extent.high else extent


def _simplest(terms: Terms) -> Any:
    return _interned(frozenset(term for term in terms.items() if term[1]))


@_remembered
def _divmod(top: Any, bottom: Any) -> tuple[Any, Any]:
    whole, rest = split(top, bottom)
    for carry in (0, -1):
        if always(0, left := rest - carry * bottom) and always(left + 1, bottom):
            return whole + carry, left
    return tuple(_simplest({(Divided(is_rest, top, bottom),): 1}) for is_rest in (False, True))


def split(top: int, bottom: int) -> tuple[int, int]:
    """(a, b) with top = a * bottom + b. For plain ints it is `divmod`."""
    if not (isinstance(top, Extent) or isinstance(bottom, Extent)):
        return divmod(top, bottom)
    whole, rest = map(_simplest, long_division(terms_of(top), terms_of(bottom)))
    return whole, rest


def common_factor(a: int, b: int) -> int:
    """The greatest common divisor of ints, and a common divisor of extents."""
    if not (isinstance(a, Extent) or isinstance(b, Extent)):
        return math.gcd(a, b)
    if b % a == 0 and always(1, a):
        return a
    terms = [*terms_of(a).items(), *terms_of(b).items()]
    shared = [x for x in dict.fromkeys(terms[0][0]) if isinstance(x, Binding) and x.low > 0]
    atoms = tuple(x for x in shared for _ in range(min(own.count(x) for own, _ in terms)))
    factor: int = _simplest({atoms: math.gcd(*(c for _, c in terms))})
    return factor


def typical(size: int) -> int:
    return size.typical if isinstance(size, Extent) else size


def present(size: int) -> int:
    """The value in the run that is being compiled for."""
    return size.value if isinstance(size, Extent) else size


def is_fixed(*sizes: object) -> bool:
    return not any(isinstance(size, Extent) for size in sizes)


def always(a: int, b: int) -> bool:
    gap = b - a
    return gap.low >= 0 if isinstance(gap, Extent) else gap >= 0


def at_most(a: int, b: Any) -> bool:
    """False must be the safe answer, since it notes nothing."""
    gap = b - a
    return present(gap) >= 0 and bool(gap >= 0)


def capped(count: int, size: int) -> int:
    """A plain int for min(count, size). It is `count` if `size` may be larger."""
    return min(count, bounds(size)[1])


def sizes_in(numbers: Iterable[object]) -> frozenset[Binding]:
    return frozenset().union(*(x.atoms for x in numbers if isinstance(x, Extent)))


def stored(number: int) -> Any:
    """As plain data: an int, or the text of an expression."""
    return repr(number) if isinstance(number, Extent) else number


@contextmanager
def noting_conditions() -> Iterator[list[str]]:
    """By the end the list holds, as Python expressions, what has been assumed of the extents."""
    texts: list[str] = []
    token = observed.set(noted := list[Condition]())
    try:
        yield texts
    finally:
        observed.reset(token)
    for difference, test, outcome in dict.fromkeys(noted):
        texts.append(f"{'' if outcome else 'not '}{difference} {_SIGNS[test]} 0")


def _text(atom: Atom) -> str:
    if isinstance(atom, Binding):
        return atom.name
    bottom = atom.bottom if bounds(atom.bottom)[0] > 0 else f"max(1, {atom.bottom})"
    return f"({atom.top} {'%' if atom.is_remainder else '//'} {bottom})"


def _typical(atom: Atom) -> int:
    if isinstance(atom, Binding):
        return max(atom.high // SPREAD, atom.low, min(2, atom.high))
    sides: Any = atom[1:]
    return divmod(typical(sides[0]), max(1, typical(sides[1])))[atom.is_remainder]
