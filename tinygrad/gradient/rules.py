"""The table of derivatives.

A rule takes the cotangent `g` of a node, the node `y` and its sources, and gives one share per
source. Shares may have the broadcast shape; the caller sums them down. They are ordinary graph
nodes, so they can be differentiated again.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from tinygrad.dtype import widened
from tinygrad.errors import GradientError
from tinygrad.gradient.functions import FUNCTION_RULES
from tinygrad.gradient.scans import products_of_others, scan_rule
from tinygrad.gradient.scatter import combining_scatter
from tinygrad.uop import build, composite, resizing
from tinygrad.uop.moments import Moments
from tinygrad.uop.node import UOp, const
from tinygrad.uop.ops import Op

Shares = Sequence[UOp | None]
Rule = Callable[..., Shares]


def _extremum(g: UOp, y: UOp, a: UOp, b: UOp) -> Shares:
    """The winner takes the gradient, and a tie splits it."""
    a_loses, b_loses = (a < b, b < a) if y.op is Op.MAX else (b < a, a < b)
    share = a.eq(b).where(g * 0.5, g)
    return a_loses.where(0, share), b_loses.where(0, share)


def _power(g: UOp, y: UOp, base: UOp, exponent: UOp) -> Shares:
    """At a flat point the operands are replaced too, or the next derivative would be 0 * inf."""
    is_constant, is_zero = exponent.eq(0), base.eq(0) & (exponent >= 0)
    lowered = base.apply(Op.POW, is_constant.where(0, exponent - 1))
    by_exponent = y * is_zero.where(1, base).log()
    return g * is_constant.where(0, exponent * lowered), g * by_exponent


def _logaddexp(g: UOp, y: UOp, a: UOp, b: UOp) -> Shares:
    lead = a - b
    lead = (a.eq(b) & lead.ne(lead)).where(0, lead)  # equal infinities tie
    return g * composite.sigmoid(lead), g * composite.sigmoid(-lead)


def _reduce(g: UOp, y: UOp, x: UOp) -> Shares:
    combiner, axes = y.arg
    if combiner is Op.ADD:
        return [build.expand(g, x.shape)]
    if combiner is Op.MUL:
        return [build.expand(g * products_of_others(x, axes), x.shape)]
    wins = (x.eq(y) | x.ne(x)).cast(widened(x.dtype))
    return [(wins * (g.cast(wins.dtype) / build.total(wins, axes))).cast(x.dtype)]


def _contract(g: UOp, y: UOp, a: UOp, b: UOp) -> Shares:
    a_labels, b_labels, labels = y.arg
    return (
        build.contract(g, b, labels, b_labels, a_labels),
        build.contract(g, a, labels, a_labels, b_labels),
    )


def _concat(g: UOp, y: UOp, *parts: UOp) -> Shares:
    sizes = [part.shape[y.arg] for part in parts]
    return [build.narrow(g, y.arg, *run) for run in zip(build.starts_of(sizes), sizes, strict=True)]


def _update(g: UOp, y: UOp, base: UOp, part: UOp, *offsets: UOp) -> Shares:
    region = build.region_of(y)
    return build.update(g, region, build.full_like(part, 0)), build.take(g, region, part.shape)


def _gather(g: UOp, y: UOp, data: UOp, index: UOp) -> Shares:
    wide = widened(g.dtype)
    zeros = build.expand(const(0, wide), data.shape)
    return [build.scatter(zeros, index, g.cast(wide), y.arg, Op.ADD).cast(g.dtype)]


def _scatter(g: UOp, y: UOp, base: UOp, index: UOp, values: UOp) -> Shares:
    axis, combiner = y.arg
    taken = build.gather(g, index, axis)
    if combiner is Op.ADD:
        return g, None, taken
    if combiner is not None:
        return combining_scatter(g, y, base, values)
    # Of several writes to one place only the last is seen, so only it has a gradient.
    turn = build.expand(build.positions(index.shape, axis), index.shape)
    last = build.scatter(build.expand(turn.like(-1), base.shape), index, turn, axis, None)
    return (last < 0).where(g, 0), None, build.gather(last, index, axis).eq(turn).where(taken, 0)


def _window(g: UOp, y: UOp, x: UOp) -> Shares:
    return [build.fold(g.cast(widened(g.dtype)), y.arg, x.shape).cast(g.dtype)]


def _tile(g: UOp, y: UOp, *src: UOp) -> NoReturn:
    raise GradientError(
        f"the tile kernel {y.arg[0].name} has no gradient. Give it one with custom_gradient"
    )


_RULES: dict[Op, Rule] = {
    Op.TILE: _tile,
    Op.ALIAS: lambda g, y, x: [g],
    Op.REREAD: lambda g, y, x: [g],
    Op.CONTIGUOUS: lambda g, y, x: [g],
    Op.SHARD: lambda g, y, x, *model: [g],
    Op.COPY: lambda g, y, x: [build.copy(g, x.device)],
    Op.CAST: lambda g, y, x: [g.cast(x.dtype)],
    Op.BITCAST: lambda g, y, x: [None],
    Op.NEG: lambda g, y, x: [-g],
    Op.ABS: lambda g, y, x: [g * ((x > 0).cast(x.dtype) - (x < 0).cast(x.dtype))],
    Op.FLOOR: lambda g, y, x: [build.full_like(x, 0)],
    Op.SQRT: lambda g, y, x: [g / (y * 2)],
    Op.EXP: lambda g, y, x: [g * y],
    Op.LOG: lambda g, y, x: [g / x],
    Op.SIN: lambda g, y, x: [g * x.apply(Op.COS)],
    Op.COS: lambda g, y, x: [-g * x.apply(Op.SIN)],
    Op.TANH: lambda g, y, x: [g * (1 - y * y)],
    Op.ERF: lambda g, y, x: [g * (-x * x).exp() * (2 / math.sqrt(math.pi))],
    Op.ADD: lambda g, y, a, b: [g, g],
    Op.SUB: lambda g, y, a, b: [g, -g],
    Op.MUL: lambda g, y, a, b: [g * b, g * a],
    Op.DIV: lambda g, y, a, b: [g / b, -g * (y / b)],
    Op.POW: _power,
    Op.LOGADDEXP: _logaddexp,
    Op.MAX: _extremum,
    Op.MIN: _extremum,
    Op.WHERE: lambda g, y, test, a, b: [None, test.where(g, 0), test.where(0, g)],
    Op.RESHAPE: lambda g, y, x: [build.reshape(g, x.shape)],
    Op.EXPAND: lambda g, y, x: [g],
    Op.PERMUTE: lambda g, y, x: [build.permute(g, build.inverse(y.arg))],
    Op.FLIP: lambda g, y, x: [build.flip(g, y.arg)],
    Op.SLICE: lambda g, y, x, *offsets: [build.place(g, build.region_of(y), x.shape, keep=True)],
    Op.PAD: lambda g, y, x, *offsets: [build.take(g, build.region_of(y), x.shape, keep=True)],
    Op.WINDOW: _window,
    Op.FOLD: lambda g, y, x: [build.window(g, *build.window_sizes(x.shape, y.arg), y.arg)],
    Op.CONCAT: _concat,
    Op.UPDATE: _update,
    Op.GATHER: _gather,
    Op.SCATTER: _scatter,
    Op.REDUCE: _reduce,
    Op.SCAN: scan_rule,
    Op.CONTRACT: _contract,
}


def _gelu(g: UOp, y: UOp, x: UOp) -> UOp:
    gate = composite.gelu_gate(x)
    slope = x * x * (3 * composite.GELU_CUBIC) + composite.GELU_LINEAR
    return g * (gate * (1 + x * (1 - gate) * slope))


def _normalize(g: UOp, y: UOp, x: UOp, eps: UOp, axes: composite.Axes) -> UOp:
    projected = g - build.mean(g, axes) - y * build.mean(g * y, axes)
    return projected * Moments(x, axes).inverse_deviation(eps)


def _first_max(g: UOp, y: UOp, x: UOp, axes: composite.Axes) -> UOp:
    best = composite.position_of_best(x, Op.MAX, axes)
    return composite.flat_positions(x.shape, axes, best.dtype).eq(best).where(g, 0)


def _nearest(g: UOp, y: UOp, x: UOp, line: UOp, axis: int, **others: Any) -> UOp:
    old = build.iota(x.shape[axis], line.dtype)
    return resizing.add_to_nearest(g, old, shape=x.shape, axis=axis, **others)


# These take the composite's parameters too, and give the share of its first operand.
_COMPOSITE_RULES: dict[composite.Composite, Callable[..., UOp]] = {
    composite.relu: lambda g, y, x: (y <= 0).where(0, g),
    composite.overwritten: lambda g, y, old, new: g,
    composite.sigmoid: lambda g, y, x: g * (y * (1 - y)),
    composite.gelu: _gelu,
    composite.softmax: lambda g, y, x, axes, **_: y * (g - build.total(g * y, axes)),
    composite.log_softmax: lambda g, y, x, axes: g - y.exp() * build.total(g, axes),
    composite.normalize: _normalize,
    composite.first_max: _first_max,
    resizing.resize_to_nearest: _nearest,
}


def rule_for(node: UOp) -> Rule | None:
    """None for a composite that is differentiated through its body."""
    if node.op is not Op.COMPOSITE:
        return _RULES[node.op]
    own, parameters = node.arg
    if own not in _COMPOSITE_RULES:
        return FUNCTION_RULES.get(own)
    return lambda g, y, *src: [_COMPOSITE_RULES[own](g, y, *src, **dict(parameters))]
