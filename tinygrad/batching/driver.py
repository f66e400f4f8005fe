"""Give each node that varies a batch axis, in program order. Loops and users' rules recur.

x: (4,) -> y = x @ w: (3,)      becomes      xs: (n, 4) -> ys = xs @ w: (n, 3)
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from tinygrad.batching.rules import RULES, Rule, repeated
from tinygrad.uop import build
from tinygrad.uop.custom import Custom, CustomRule, for_many
from tinygrad.uop.formal import dependents, formal_for_rows, stopped_like
from tinygrad.uop.loop import Loop, opened, outputs_by_loop
from tinygrad.uop.node import UOp, deriving
from tinygrad.uop.ops import Op


def batch(roots: Iterable[UOp], given: Mapping[UOp, UOp], n: int) -> dict[UOp, UOp]:
    """The batch of `n` for each node on the way from those `given` to `roots`."""
    nodes, found = dependents(roots, given), dict(given)
    outputs = outputs_by_loop(nodes)
    for node in nodes:
        if node in found:
            continue
        src = [found.get(source, source) for source in node.src]
        with deriving.around(node, False):
            if node.op is Op.LOOP:
                results = _loop(n, node, src, outputs[node])
                found |= {y: stopped_like(new.alias(), node) for y, new in results.items()}
            else:
                rule: Rule = _custom if isinstance(node, Custom) else RULES[node.op]
                found[node] = stopped_like(rule(n, node, *src), node)
    return found


def _custom(n: int, y: Custom, result: UOp, *inputs: UOp) -> UOp:
    varies = [x is not old for x, old in zip(inputs, y.src[1:], strict=True)]
    result = repeated(result, n) if result is y.src[0] else result
    return type(y)(partial(_shares, y.rule, varies), result, *inputs)


def _shares(rule: CustomRule, varies: list[bool], g: UOp, y: UOp, *inputs: UOp) -> list[UOp | None]:
    """A rule was written for one element."""
    pairs = list(zip((g, y, *inputs), (True, True, *varies), strict=True))
    arguments = [formal_for_rows(x) if is_batched else x for x, is_batched in pairs]
    shares, n = for_many._run(rule, *arguments), y.shape[0]
    given = {x: whole for x, (whole, _) in zip(arguments, pairs, strict=True) if x is not whole}
    found = batch(filter(None, shares), given, n)
    return [share and (found.get(share) or repeated(share, n)) for share in shares]


def _loop(n: int, node: UOp, src: Sequence[UOp], outputs: Sequence[UOp]) -> dict[UOp, UOp]:
    """One loop for the whole batch. A carry varies if anything that it is computed from does."""
    old, values = opened(node)
    operands = {
        x: new for x, new, own in zip(values, src, node.src, strict=False) if new is not own
    }
    varying = set(operands)
    while True:
        reached = set(dependents(old.nexts.values(), varying))
        is_uneven = old.length is None and values[0] in varying
        carries = {x for x, value in old.nexts.items() if is_uneven or value in reached}
        if carries <= varying:
            break
        varying |= carries

    loop, given = old.emptied(), dict[UOp, UOp]()
    any_goes_on = loop.carry(_any(operands.get(values[0], node.src[0]))) if is_uneven else None
    for x, first in old.firsts.items():
        if x in varying:
            given[x] = loop.carry(operands.get(x) or repeated(first, n))
        else:
            loop.firsts[x] = first
    for x, array in old.arrays.items():
        if x in varying:
            given[x] = formal_for_rows(array := _swapped(operands[x]))
        loop.arrays[given.get(x, x)] = array
    stacked = [values[y.arg.position] for y in outputs if y.arg.is_stack]
    found = batch([*old.nexts.values(), *stacked], operands | given, n)
    for x, value in old.nexts.items():
        loop.nexts[given.get(x, x)] = found.get(value) or (
            repeated(value, n) if x in given else value
        )
    if any_goes_on is not None:
        _freeze_finished(loop, any_goes_on, given[values[0]])

    closed, results = loop.close([found.get(x, x) for x in stacked]), {}
    for y in outputs:
        x = values[y.arg.position]
        result = closed.of(found.get(x, x), y.arg.is_stack)
        is_batched = x in found
        results[y] = (
            (_swapped(result) if y.arg.is_stack else result) if is_batched else repeated(result, n)
        )
    return results


def _freeze_finished(loop: Loop, any_goes_on: UOp, goes_on: UOp) -> None:
    """A batch of while loops runs until the last has ended."""
    for x, value in loop.nexts.items():
        test = build.reshape(goes_on, (*goes_on.shape, *[1] * (len(x.shape) - 1)))
        loop.nexts[x] = test.where(value, x)
    loop.nexts[any_goes_on] = _any(loop.nexts[goes_on])


def _any(flags: UOp) -> UOp:
    return build.reshape(build.reduce(flags, Op.MAX, range(len(flags.shape))), ())


def _swapped(x: UOp) -> UOp:
    """Between the batch first and the steps first."""
    return build.permute(x, (1, 0, *range(2, len(x.shape))))
