"""The table of forward derivatives.

A rule takes a node `y` and the tangent of each source, or None where that is zero, and gives the
tangent of `y`. No derivative is written twice: an op that is not linear goes by its reverse rule.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable
from operator import add

from tinygrad.errors import GradientError
from tinygrad.gradient import gradients_from
from tinygrad.gradient.rules import rule_for
from tinygrad.uop import build
from tinygrad.uop.composite import Elementwise, PassThrough, composite_of
from tinygrad.uop.custom import Custom, UsersCustom
from tinygrad.uop.formal import dependents
from tinygrad.uop.node import UOp, by_age
from tinygrad.uop.ops import ELEMENTWISE, VIEWS, Op
from tinygrad.uop.recompute import is_checkpoint

Rule = Callable[..., UOp | None]

_LINEAR = VIEWS | {Op.ALIAS, Op.CAST, Op.NEG, Op.ADD, Op.SUB, Op.WHERE, Op.CONCAT, Op.UPDATE}
_LINEAR |= {Op.FOLD, Op.GATHER, Op.CONTIGUOUS, Op.COPY, Op.SHARD, Op.LOOP, Op.OUTPUT}


def _total(terms: Iterable[UOp | None]) -> UOp | None:
    present = list(filter(None, terms))
    return functools.reduce(add, present) if present else None


def _linear(count: int | None) -> Rule:
    """For an op that is linear in its first sources. The others are offsets or positions."""

    def rule(y: UOp, *tangents: UOp | None) -> UOp:
        pairs = zip(y.src, tangents[:count], strict=False)
        own = [(t or build.full_like(x, 0)) if x.dtype.is_float else x for x, t in pairs]
        arg = (y.arg[0], 0) if y.op is Op.PAD else y.arg
        return UOp(y.op, (*own, *y.src[len(own) :]), arg, y.shape, y.dtype, y.device)

    return rule


def _pointwise(y: UOp, *tangents: UOp | None) -> UOp | None:
    """The Jacobian is diagonal, so the reverse rule multiplies a tangent by it just as well."""
    rule = rule_for(y)
    assert rule is not None
    total = _total(t and rule(t, y, *y.src)[number] for number, t in enumerate(tangents))
    return total and build.expand(total, y.shape)


def _contract(y: UOp, of_a: UOp | None, of_b: UOp | None) -> UOp | None:
    a, b = y.src
    return _total([of_a and y.with_sources([of_a, b]), of_b and y.with_sources([a, of_b])])


def _transposed(y: UOp, *tangents: UOp | None) -> UOp | None:
    """The reverse rule is linear in its cotangent, so its own gradient is the forward rule."""
    sources = [x.alias() for x in y.src]
    cotangent, given = build.full_like(y, 1), dict(zip(sources, tangents, strict=True))
    shares = gradients_from({y.with_sources(sources): cotangent}, sources)
    if isinstance(y, UsersCustom) and not _is_linear(shares.values(), cotangent):
        raise GradientError(
            "forward mode needs a custom gradient's rule to be linear in the gradient that it "
            "is given, and this one is not, as when it clips. Use gradient or jacobian"
        )
    seeds = {share.alias(): t for x, share in shares.items() if (t := given[x])}
    return gradients_from(seeds, [cotangent]).get(cotangent)


def _is_linear(roots: Iterable[UOp], x: UOp) -> bool:
    roots, varying = list(roots), set(dependents(roots, [x]))
    reached = set(roots)
    for node in sorted(varying, key=by_age, reverse=True):
        if node in reached:  # a rule stands for how its result is computed
            reached.update(node.src[isinstance(node, Custom) :])

    def keeps_it_so(node: UOp) -> bool:
        own = [source in varying for source in node.src]
        match node.op:
            case Op.MUL | Op.CONTRACT:
                return not all(own)
            case Op.DIV:
                return not own[1]
            case Op.REDUCE | Op.SCAN | Op.SCATTER:
                return node.arg[node.op is Op.SCATTER] in (Op.ADD, None)
            case Op.COMPOSITE:
                return isinstance(composite_of(node), PassThrough)
        return node.op in _LINEAR and node.dtype.is_float and not node.stops_gradient

    return all(map(keeps_it_so, varying.intersection(reached) - {x}))


def _combining(place: int, linear: Collection[Op | None]) -> Rule:
    """`y.arg[place]` is the combiner."""
    return lambda y, *t: (_linear(None) if y.arg[place] in linear else _transposed)(y, *t)


def _composite(y: UOp, *tangents: UOp | None) -> UOp | None:
    if is_checkpoint(y):
        return tangents[0]
    return (_pointwise if isinstance(composite_of(y), Elementwise) else _transposed)(y, *tangents)


RULES: dict[Op, Rule] = {
    **dict.fromkeys(ELEMENTWISE, _pointwise),
    **dict.fromkeys([*VIEWS, Op.ALIAS, Op.CAST, Op.FOLD, Op.GATHER], _linear(1)),
    **dict.fromkeys([Op.CONTIGUOUS, Op.COPY, Op.SHARD], _linear(1)),
    **dict.fromkeys([Op.WHERE, Op.CONCAT, Op.UPDATE], _linear(None)),
    Op.REDUCE: _combining(0, [Op.ADD]),
    Op.SCAN: _combining(0, [Op.ADD]),
    Op.SCATTER: _combining(1, [Op.ADD, None]),
    Op.CONTRACT: _contract,
    Op.TILE: _transposed,
    Op.COMPOSITE: _composite,
}
