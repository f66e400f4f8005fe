"""Turn a formula of `rearrange` into a reshape, a permutation and another reshape.

"b (h d) -> h b d" on (2, 12) with h=3   ->   (2, 3, 4), (1, 0, 2), (3, 2, 4)
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

from tinygrad.errors import ShapeError
from tinygrad.uop import build
from tinygrad.uop.node import Shape, UOp

Groups = list[list[str]]  # for each axis, the names that are merged in it
_ELLIPSIS = "..."


def rearranged(x: UOp, formula: str, given: Mapping[str, int]) -> UOp:
    problem = f"rearrange: cannot apply {formula!r} to shape {x.shape}"
    sides = formula.replace("…", _ELLIPSIS).split("->")
    if len(sides) != 2:
        raise ShapeError(f"{problem}: it needs one ->")
    written = _parse(problem, sides[0], [_ELLIPSIS])
    if any(_ELLIPSIS in group and len(group) > 1 for group in written):
        raise ShapeError(f"{problem}: on the left, ... cannot share parentheses")
    if (_ELLIPSIS in sides[0]) != (_ELLIPSIS in sides[1]):
        raise ShapeError(f"{problem}: ... must be on both sides or on neither")
    unnamed = [f"...{i}" for i in range(len(x.shape) - len(written) + 1)]
    left, right = (_parse(problem, side, unnamed) for side in sides)
    if len(left) != len(x.shape):
        raise ShapeError(f"{problem}: the left side has {len(left)} axes")

    before, after = ([name for group in side for name in group] for side in (left, right))
    if lonely := set(before) ^ set(after):
        raise ShapeError(f"{problem}: {min(lonely)} is on one side only")
    if unused := set(given) - set(before):
        raise ShapeError(f"{problem}: a size is given for {min(unused)}, which it does not name")
    sizes = _sizes(problem, left, x.shape, given)
    split = build.reshape(x, tuple(sizes[name] for name in before))
    moved = build.permute(split, [before.index(name) for name in after])
    return build.reshape(moved, tuple(math.prod(sizes[name] for name in group) for group in right))


def _parse(problem: str, side: str, ellipsis: list[str]) -> Groups:
    """`ellipsis` has the names that ... stands for. The number 1 stands for no name."""
    groups: Groups = []
    is_open, seen = False, set()
    for token in re.findall(r"\.\.\.|\w+|\S", side):
        if token == (")" if is_open else "("):
            is_open = not is_open
            groups += [[]] * is_open
        elif token == "1":
            groups += [[]] * (not is_open)
        elif token in seen:
            raise ShapeError(f"{problem}: {token} occurs twice on one side")
        elif token == _ELLIPSIS or token.isidentifier():
            seen.add(token)
            names = ellipsis if token == _ELLIPSIS else [token]
            if is_open:
                groups[-1] += names
            else:
                groups += [[name] for name in names]
        else:
            raise ShapeError(f"{problem}: unexpected {token!r}")
    if is_open:
        raise ShapeError(f"{problem}: a parenthesis is not closed")
    return groups


def _sizes(problem: str, left: Groups, shape: Shape, given: Mapping[str, int]) -> dict[str, int]:
    sizes = dict(given)
    for group, size in zip(left, shape, strict=True):
        unknown = [name for name in group if name not in given]
        known = math.prod(given[name] for name in group if name in given)
        if len(unknown) > 1 or (unknown and known == 0):
            raise ShapeError(f"{problem}: the size of {unknown[0]} must be given")
        sizes.update((name, size // known) for name in unknown)
        if math.prod(sizes[name] for name in group) != size:
            raise ShapeError(f"{problem}: ({' '.join(group)}) cannot have size {size} with {given}")
    return sizes
