"""Symbolic integers: polynomials in bound variables, with floor division and remainders.

    n = Variable("n", 1, 16).bind(3);   (n + 1) * 4 // (n + 1)  ->  4

A symbol always has a value, so Python can branch on it. Whatever it learns that way, and that the
bounds do not already say, is noted as a `Condition`. TinyJit checks those before a replay.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias


class Binding(NamedTuple):
    """A variable with a value. The same variable with another value is another binding."""

    name: str
    low: int
    high: int
    value: int


class Divided(NamedTuple):
    """top // bottom or top % bottom, where bottom is positive."""

    is_remainder: bool
    top: Size | int
    bottom: Size | int


Atom: TypeAlias = Binding | Divided
Terms: TypeAlias = dict[tuple[Atom, ...], int]  # a sorted product of atoms -> its coefficient
Rebinding: TypeAlias = Mapping[Binding, Binding]


class Condition(NamedTuple):
    """`test(difference, 0)` gave `outcome`."""

    difference: Symbol
    test: Callable[[int, int], bool]
    outcome: bool

    def holds(self, rebinding: Rebinding) -> bool:
        return self.test(value_of(self.difference, rebinding), 0) == self.outcome


observed: ContextVar[list[Condition] | None] = ContextVar("observed", default=None)


def _on_values(
    operation: Callable[[Any, Any], Any],
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """An operator and its reflection, for what no polynomial can say."""
    return (
        lambda symbol, other: symbol._by_value(operation, other),
        lambda symbol, other: symbol._by_value(lambda a, b: operation(b, a), other),
    )


class Symbol:
    """An integer whose value is passed at launch. It compares by value, as an int does."""

    __slots__ = ("high", "low", "terms", "value")
    in_use = False  # until a variable is bound, no graph has to be searched for symbols
    is_padded = True  # whether memory is laid out for its largest value

    def __init__(self, terms: Terms) -> None:
        self.terms, self.low, self.high = terms, 0, 0
        for atoms, coefficient in terms.items():
            ends = [coefficient]
            for atom in atoms:
                ends = [a * b for a in (min(ends), max(ends)) for b in _atom_bounds(atom)]
            self.low, self.high = self.low + min(ends), self.high + max(ends)
        self.value = _evaluated(self, {})

    def __add__(self, other: Any) -> Any:
        if not _is_whole(other):
            return self._by_value(operator.add, other)
        terms = dict(self.terms)
        for atoms, coefficient in terms_of(other).items():
            terms[atoms] = terms.get(atoms, 0) + coefficient
        return self._like(terms, other)

    def __mul__(self, other: Any) -> Any:
        if not _is_whole(other):
            return self._by_value(operator.mul, other)
        terms: Terms = {}
        for left, a in self.terms.items():
            for right, b in terms_of(other).items():
                atoms = tuple(sorted(left + right, key=_order))
                terms[atoms] = terms.get(atoms, 0) + a * b
        return self._like(terms, other)

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other if _is_whole(other) else self._by_value(operator.sub, other)

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __floordiv__(self, other: Any) -> Any:
        return self._divide(self, other, is_remainder=False)

    def __rfloordiv__(self, other: Any) -> Any:
        return self._divide(other, self, is_remainder=False)

    def __mod__(self, other: Any) -> Any:
        return self._divide(self, other, is_remainder=True)

    def __rmod__(self, other: Any) -> Any:
        return self._divide(other, self, is_remainder=True)

    def __pos__(self, digits: None = None) -> Any:
        return self

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __format__(self, spec: str) -> str:
        return format(int(self), spec) if spec else repr(self)

    __round__ = __floor__ = __ceil__ = __trunc__ = __pos__
    __truediv__, __rtruediv__ = _on_values(operator.truediv)
    __pow__, __rpow__ = _on_values(operator.pow)
    __and__, __rand__ = _on_values(operator.and_)
    __or__, __ror__ = _on_values(operator.or_)
    __xor__, __rxor__ = _on_values(operator.xor)
    __lshift__, __rlshift__ = _on_values(operator.lshift)
    __rshift__, __rrshift__ = _on_values(operator.rshift)

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    __radd__, __rmul__ = __add__, __mul__

    def _by_value(self, operation: Callable[[Any, Any], Any], other: Any) -> Any:
        is_number = isinstance(other, int | float | Symbol)
        return operation(int(self), other) if is_number else NotImplemented

    def _like(self, terms: Terms, other: object) -> Any:
        return _simplest(Size if isinstance(other, Size) else type(self), terms)

    def _divide(self, top: Any, bottom: Any, is_remainder: bool) -> Any:
        other, operation = (bottom if top is self else top), _DIVISIONS[is_remainder]
        if not (_is_whole(other) or isinstance(other, float)):
            return NotImplemented
        if isinstance(other, float):
            return operation(*(x if x is other else int(x) for x in (top, bottom)))
        whole, rest = long_division(terms_of(top), terms_of(bottom))
        if not rest and bottom:
            return 0 if is_remainder else self._like(whole, other)
        if bottom <= 0:
            return operation(int(top), int(bottom))
        if bounds(top)[0] >= 0 and bounds(top)[1] < bounds(bottom)[0]:
            return top if is_remainder else 0
        return self._like({(Divided(is_remainder, as_size(top), as_size(bottom)),): 1}, other)

    def _compare(self, test: Callable[[Any, Any], bool], other: Any) -> bool:
        if isinstance(other, float) and not self.low <= other <= self.high:
            return test(self.value, other)
        return _decide(self - other, test) if _is_number(other) else NotImplemented

    def __lt__(self, other: Any) -> bool:
        return self._compare(operator.lt, other)

    def __le__(self, other: Any) -> bool:
        return self._compare(operator.le, other)

    def __gt__(self, other: Any) -> bool:
        return self._compare(operator.gt, other)

    def __ge__(self, other: Any) -> bool:
        return self._compare(operator.ge, other)

    def __eq__(self, other: Any) -> bool:
        return self._compare(operator.eq, other)

    def __hash__(self) -> int:
        return hash(int(self))

    def __bool__(self) -> bool:
        return not _decide(self, operator.eq)

    def __index__(self) -> int:
        _decide(self - self.value, operator.eq)
        return self.value

    def __repr__(self) -> str:
        parts = [
            "*".join([str(c)] * (c != 1 or not atoms) + [_format(atom) for atom in atoms])
            for atoms, c in sorted(self.terms.items(), key=lambda term: -len(term[0]))
        ]
        return " + ".join(parts).replace("+ -", "- ")


class Size(Symbol):
    """A symbol in a shape. It equals only the same expression, whatever its value.

    So a size that happens to be 1 is not broadcast, and the graph is the same for every value.
    """

    __slots__ = ()

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __eq__(self, other: Any) -> bool:
        return self.terms == terms_of(other) if _is_whole(other) else NotImplemented


_DIVISIONS: dict[bool, Callable[[Any, Any], Any]] = {False: operator.floordiv, True: operator.mod}


def expression_of(symbol: Symbol) -> Hashable:
    """A key for it. The symbol's own hash is that of its value, and could tie a capture to that."""
    return frozenset(symbol.terms.items())


def as_size(x: Any) -> Any:
    return Size(x.terms) if type(x) is Symbol else x


def is_symbolic(sizes: Iterable[object]) -> bool:
    for size in sizes:  # noqa: SIM110 - a generator takes three times as long
        if type(size) is not int and isinstance(size, Symbol):
            return True
    return False


def bounds(x: Symbol | int) -> tuple[int, int]:
    return (x.low, x.high) if isinstance(x, Symbol) else (x, x)


def largest(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape that memory is laid out for."""
    if not Symbol.in_use:
        return shape
    return tuple(max(0, x.high) if isinstance(x, Symbol) and x.is_padded else x for x in shape)


def value_of(x: Symbol | int, rebinding: Rebinding) -> int:
    """The value with some bindings swapped for others. It notes no condition."""
    if not isinstance(x, Symbol):
        return x
    return _evaluated(x, rebinding) if rebinding else x.value


def _evaluated(x: Symbol, rebinding: Rebinding) -> int:
    def value(atom: Atom) -> int:
        if isinstance(atom, Binding):
            return rebinding.get(atom, atom).value
        top, bottom = value_of(atom.top, rebinding), value_of(atom.bottom, rebinding)
        return int(_DIVISIONS[atom.is_remainder](top, max(1, bottom)))

    return sum(c * math.prod(map(value, atoms)) for atoms, c in x.terms.items())


def rebound(x: Any, rebinding: Rebinding) -> Any:
    """The same expression in other bindings. Anything that is no symbol is left as it is."""
    if not isinstance(x, Symbol):
        return x

    def swapped(atom: Atom) -> Atom:
        if isinstance(atom, Binding):
            return rebinding.get(atom, atom)
        return Divided(atom.is_remainder, *(rebound(side, rebinding) for side in atom[1:]))

    return type(x)({tuple(sorted(map(swapped, a), key=_order)): c for a, c in x.terms.items()})


def form_of(x: Any, number: Callable[[Binding], int]) -> Hashable:
    """A key that leaves out the values, and names each binding by its number."""
    if not isinstance(x, Symbol):
        return x  # type: ignore[no-any-return]

    def form(atom: Atom) -> Hashable:
        if isinstance(atom, Binding):
            return number(atom), *atom[:-1]
        return tuple(form_of(part, number) for part in atom)

    return isinstance(x, Size), frozenset((c, *map(form, atoms)) for atoms, c in x.terms.items())


def bindings_in(x: object) -> list[Binding]:
    found: dict[Binding, int] = {}
    form_of(x, lambda binding: found.setdefault(binding, 0))
    return list(found)


def pin(x: object) -> None:
    """Note that what follows holds only for the present values of the variables in `x`."""
    for binding in () if observed.get() is None else bindings_in(x):
        int(Symbol({(binding,): 1}))


def _is_whole(x: object) -> bool:
    return isinstance(x, int | Symbol)


def _is_number(x: object) -> bool:
    return isinstance(x, int | float | Symbol)


def terms_of(x: Symbol | int) -> Terms:
    return x.terms if isinstance(x, Symbol) else {(): int(x)} if x else {}


def _simplest(kind: type[Symbol], terms: Terms) -> Any:
    terms = {atoms: coefficient for atoms, coefficient in terms.items() if coefficient}
    return kind(terms) if any(terms) else terms.get((), 0)


def _decide(difference: Any, test: Callable[[int, int], bool]) -> bool:
    if not isinstance(difference, Symbol):
        return test(difference, 0)
    outcome, conditions = test(difference.value, 0), observed.get()
    nearest = min(max(0, difference.low), difference.high)
    is_certain = all(test(x, 0) == outcome for x in (difference.low, nearest, difference.high))
    if conditions is not None and not is_certain:
        conditions.append(Condition(difference, test, outcome))
    return outcome


def _atom_bounds(atom: Atom) -> tuple[int, int]:
    if isinstance(atom, Binding):
        return atom.low, atom.high
    low, high = bounds(atom.bottom)
    if atom.is_remainder:
        return 0, high - 1
    ends = [top // bottom for top in bounds(atom.top) for bottom in (max(1, low), high)]
    return min(ends), max(ends)


def long_division(top: Terms, bottom: Terms) -> tuple[Terms, Terms]:
    """Of polynomials: the quotient, and the terms that are left."""

    def leading(terms: Terms) -> tuple[Atom, ...]:
        return max(terms, key=lambda atoms: (len(atoms), [_order(atom) for atom in atoms]))

    top, quotient, rest = dict(top), Terms(), Terms()
    while top and bottom:
        first, divisor = leading(top), leading(bottom)
        if top[first] % bottom[divisor] or any(divisor.count(a) > first.count(a) for a in divisor):
            rest[first] = top.pop(first)
            continue
        atoms = list(first)
        for atom in divisor:
            atoms.remove(atom)
        quotient[tuple(atoms)] = factor = top[first] // bottom[divisor]
        for others, coefficient in bottom.items():
            term = tuple(sorted((*atoms, *others), key=_order))
            top[term] = top.get(term, 0) - factor * coefficient
        top = {term: coefficient for term, coefficient in top.items() if coefficient}
    return quotient, rest | top


def _order(atom: Atom) -> str:
    return repr(atom)


def _format(atom: Atom) -> str:
    if isinstance(atom, Binding):
        return f"{atom.name}[={atom.value}]"
    return f"(({atom.top}) {'%' if atom.is_remainder else '//'} ({atom.bottom}))"
