"""Index algebra: affine sums with bounded div and mod terms, always in simplest form.

    (6 * i + j) // 6  ->  i        when 0 <= j < 6
    x // 4 * 4 + x % 4  ->  x

`//` and `%` floor, as in Python. Inside a `Div` or `Mod` the numerator is never negative, so code
generators may use unsigned division. Any of the numbers may be an `Extent`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tinygrad.uop.extent import always, common_factor, split, typical


class Var:
    """A loop variable that runs from 0 up to `extent`. Equal only to itself."""

    __slots__ = ("extent", "high", "low")

    def __init__(self, extent: int) -> None:
        self.extent, self.low, self.high = extent, 0, extent - 1


@dataclass(frozen=True)
class Data:
    """An integer that is known only at run time, such as a gather's index, and its bounds."""

    source: Hashable
    low: int
    high: int


@dataclass(frozen=True)
class Div:
    value: Index
    divisor: int

    @property
    def low(self) -> int:
        return self.value.low // self.divisor

    @property
    def high(self) -> int:
        return self.value.high // self.divisor


@dataclass(frozen=True)
class Mod:
    value: Index
    divisor: int

    @property
    def low(self) -> int:
        return 0

    @property
    def high(self) -> int:
        return self.divisor - 1


Leaf: TypeAlias = Var | Data
Atom: TypeAlias = Var | Data | Div | Mod


class Index:
    """`const` plus a sum of atoms with integer coefficients. Lies within [low, high]."""

    __slots__ = ("_hash", "const", "high", "is_affine", "leaves", "low", "terms")

    def __init__(self, terms: dict[Atom, int] | None = None, const: int = 0) -> None:
        self.terms: dict[Atom, int] = terms or {}
        self.leaves: dict[Leaf, None] = {}  # the variables and data that it depends on, in order
        self.const = low = high = const
        self.is_affine = True
        for atom, factor in self.terms.items():
            ends = (atom.low, atom.high) if factor >= 0 else (atom.high, atom.low)
            low, high = low + factor * ends[0], high + factor * ends[1]
            if type(atom) is Var:
                self.leaves[atom] = None
            else:
                self.leaves |= {atom: None} if isinstance(atom, Data | Var) else atom.value.leaves
                self.is_affine = False
        self.low, self.high = low, high
        self._hash = hash((frozenset(self.terms.items()), const))

    @staticmethod
    def of(atom: Atom) -> Index:
        return Index(const=atom.low) if atom.low == atom.high else Index({atom: 1})

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self.const == other.const and self.terms == other.terms

    def __add__(self, other: Index | int) -> Index:
        if not isinstance(other, Index):
            return self if other == 0 else Index(self.terms, self.const + other)
        return dot((self, other), (1, 1))

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __mul__(self, factor: int) -> Index:
        return self if factor == 1 else dot((self,), (factor,))

    def __floordiv__(self, divisor: int) -> Index:
        if divisor == 1:
            return self
        whole, rest = self._split(divisor)
        if (carry := rest._quotient(divisor)) is not None:
            return whole + carry
        if found := rest._coarsen(divisor):
            unit, coarse, _ = found
            return whole + coarse // (divisor // unit)
        for atom, factor in rest.terms.items():
            if factor == 1 and isinstance(atom, Div):  # (x // a + y) // d = (x + a y) // (a d)
                others = rest - Index({atom: 1})
                return whole + (atom.value + others * atom.divisor) // (atom.divisor * divisor)
        match rest.sole_atom():
            case Mod(value, modulus) if modulus % divisor == 0:
                return whole + value // divisor % (modulus // divisor)
        shift = rest._shift(divisor)
        return whole + Index.of(Div(rest - shift * divisor, divisor)) + shift

    def __mod__(self, divisor: int) -> Index:
        _, rest = self._split(divisor)
        if (carry := rest._quotient(divisor)) is not None:
            return rest - carry * divisor
        if found := rest._coarsen(divisor):
            unit, coarse, fine = found
            return coarse % (divisor // unit) * unit + fine
        match rest.sole_atom():
            case Mod(value, modulus) if modulus % divisor == 0:
                return value % divisor
        return Index.of(Mod(rest - rest._shift(divisor) * divisor, divisor))

    def _quotient(self, divisor: int) -> int | None:
        """Its quotient, if that is the same for all its values."""
        low = self.low // divisor
        return low if not self.terms or always(self.high + 1, (low + 1) * divisor) else None

    def _shift(self, divisor: int) -> int:
        """How many times to take `divisor` away, so that what is left is not negative."""
        times = self.low // divisor
        return times if isinstance(times, int) or not always(0, self.low) else 0

    def _split(self, unit: int) -> tuple[Index, Index]:
        """(a, b) with self = a * unit + b, where no coefficient of b is a multiple of `unit`."""
        whole = {atom: c // unit for atom, c in self.terms.items() if c % unit == 0}
        rest = {atom: c for atom, c in self.terms.items() if atom not in whole}
        times, left = split(self.const, unit)
        return Index(whole, times), Index(rest, left)

    def _coarsen(self, divisor: int) -> tuple[int, Index, Index] | None:
        """(u, a, b) with self = a * u + b and 0 <= b < u, for some u > 1 that divides `divisor`."""
        units = dict.fromkeys(common_factor(c, divisor) for c in self.terms.values())
        for unit in sorted((unit for unit in units if unit != 1), key=typical, reverse=True):
            coarse, fine = self._split(unit)
            if (carry := fine._quotient(unit)) is not None:
                return unit, coarse + carry, fine - carry * unit
        return None

    def sole_atom(self) -> Atom | None:
        if self.const == 0 and len(self.terms) == 1:
            ((atom, factor),) = self.terms.items()
            return atom if factor == 1 else None
        return None

    def sums(self) -> list[Index]:
        """This sum and each numerator inside it."""
        found = [self]
        for index in () if self.is_affine else found:  # it grows on the way
            found += [atom.value for atom in index.terms if isinstance(atom, Div | Mod)]
        return found

    def stride(self, leaf: Leaf) -> int | None:
        """The change per step of `leaf`, or None if that is not constant."""
        if not self.is_affine and any(leaf in inner.terms for inner in self.sums()[1:]):
            return None
        return self.terms.get(leaf, 0)

    def substitute(self, values: Mapping[Any, Index]) -> Index:
        """Replace leaves, and simplify again."""
        parts = []
        for atom in self.terms:
            if type(atom) is Div or type(atom) is Mod:
                inner = atom.value.substitute(values)
                parts.append(inner // atom.divisor if type(atom) is Div else inner % atom.divisor)
            else:
                parts.append(values[atom] if atom in values else Index({atom: 1}))
        return dot(parts, self.terms.values(), self.const)

    def evaluate(self, value_of: Callable[[Leaf], Any]) -> Any:
        """The value, given that of each leaf as an int or an array."""
        result = self.const
        for atom, factor in self.terms.items():
            if isinstance(atom, Div | Mod):
                inner = atom.value.evaluate(value_of)
                result += factor * (
                    inner // atom.divisor if type(atom) is Div else inner % atom.divisor
                )
            else:
                result += factor * value_of(atom)
        return result

    def format(self, name: Callable[[Leaf], str]) -> str:
        parts = []
        for atom, factor in self.terms.items():
            if isinstance(atom, Div | Mod):
                sign = "//" if type(atom) is Div else "%"
                text = f"(({atom.value.format(name)}) {sign} {atom.divisor})"
            else:
                text = name(atom)
            parts.append((-abs(typical(factor)), text if factor == 1 else f"{factor}*{text}"))
        words = [text for _, text in sorted(parts)] + [str(self.const)] * (self.const != 0)
        return " + ".join(words).replace("+ -", "- ") or "0"


ZERO = Index()


def dot(indices: Iterable[Index], factors: Iterable[int], const: int = 0) -> Index:
    """The sum of indices times factors, with the pieces of a divided value put together again."""
    terms: dict[Atom, int] = {}
    for index, factor in zip(indices, factors, strict=True):
        const += index.const * factor
        for atom, own in index.terms.items():
            terms[atom] = terms.get(atom, 0) + own * factor
    result = Index({atom: factor for atom, factor in terms.items() if factor != 0}, const)
    return result if result.is_affine else _recombine(result)


def _recombine(index: Index) -> Index:
    """c * (x % d) + c * d * (x // d) is c * x."""
    for atom, factor in index.terms.items():
        if isinstance(atom, Mod) and factor * atom.divisor in index.terms.values():
            quotient = atom.value // atom.divisor
            partner = quotient.sole_atom()
            if partner is not None and index.terms.get(partner) == factor * atom.divisor:
                others = {a: c for a, c in index.terms.items() if a not in (atom, partner)}
                return dot((Index(others, index.const), atom.value), (1, factor))
    return index


def row_major(shape: Sequence[int]) -> list[int]:
    """The strides of a dense array whose last axis is contiguous."""
    strides = [1] * len(shape)
    for axis in reversed(range(len(shape) - 1)):
        strides[axis] = strides[axis + 1] * shape[axis + 1]
    return strides


def unravel(flat: Index, shape: Sequence[int]) -> list[Index]:
    """The coordinates of a row-major position. The first is not wrapped, so it may overflow."""
    coordinates = [flat // stride for stride in row_major(shape)]
    return coordinates[:1] + [c % size for c, size in zip(coordinates[1:], shape[1:], strict=True)]
