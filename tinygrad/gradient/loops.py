"""The derivative of a scan is a scan in the other direction, which carries the cotangents.

    for t:           c' = f(c, x[t], w)
    for t reversed:  (dc, dx[t], share) = vjp of f at step t, applied to dc';  dw += share

It reads the carries and the costly values from stacks that the first loop fills, and computes the
rest again.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

from tinygrad.batching.hoisting import close_scan
from tinygrad.errors import GradientError
from tinygrad.uop import build, composite
from tinygrad.uop.custom import for_many
from tinygrad.uop.formal import dependents, formal_for_rows
from tinygrad.uop.loop import Loop, Result, opened, output
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import ELEMENTWISE, TRANSCENDENTALS, VIEWS, Op

_CHEAP = (ELEMENTWISE | VIEWS | {Op.CONCAT, Op.UPDATE, Op.LOOP}) - TRANSCENDENTALS

Differentiate = Callable[[Mapping[UOp, UOp], Collection[UOp]], dict[UOp, UOp]]


def loop_shares(
    node: UOp, cotangents: Mapping[UOp, UOp], wanted: Collection[UOp], differentiate: Differentiate
) -> list[tuple[UOp, UOp]]:
    """The shares of the `wanted` operands, given the cotangents of some of the loop's outputs."""
    if not node.shape:
        raise GradientError(
            "while_loop: a gradient cannot pass through it, since it keeps none of its steps. "
            "Use scan with a length, or detach() what goes into the loop"
        )
    forward, values = opened(node)
    backward = Loop(forward.length, not forward.reverse, forward.is_checkpointed)
    of_lasts: dict[UOp, UOp] = {}
    seeds: dict[UOp, UOp] = {}
    for y, g in cotangents.items():
        if y.arg.is_stack:
            backward.arrays[row := formal_for_rows(g)] = g
            _add(seeds, values[y.arg.position], row)
        else:
            _add(of_lasts, values[y.arg.position], g)
    reached = forward.behind([*seeds, *(forward.nexts[x] for x in of_lasts)], by_gradient=True)
    carries = {
        x: backward.carry(of_lasts.get(x) or build.full_like(x, 0))
        for x in forward.firsts
        if x.dtype.is_float and (x in reached or x in of_lasts)
    }
    for x, g in carries.items():
        _add(seeds, forward.nexts[x], g)

    operands = {x: own for x, own in zip(values, node.src, strict=False) if own in wanted}
    found = for_many._run(differentiate, seeds, [*carries, *operands])
    backward.nexts = {g: found.get(x) or build.full_like(x, 0) for x, g in carries.items()}
    backward.arrays |= forward.arrays | _residuals(node, forward, values)
    rows = [x for x in operands if x in found and x in forward.arrays]
    captured = [x for x in operands if x in found and x not in rows and x not in forward.firsts]
    closed, sums = close_scan(backward, [found[x] for x in rows], [found[x] for x in captured])
    shares = {x: closed.lasts[g] for x, g in carries.items() if x in operands}
    shares |= {x: closed.stacks[found[x]] for x in rows} | dict(zip(captured, sums, strict=True))
    return [(operands[x], share) for x, share in shares.items()]


def _add(totals: dict[UOp, UOp], node: UOp, term: UOp) -> None:
    totals[node] = totals[node] + term if node in totals else term


def _residuals(node: UOp, forward: Loop, values: Sequence[UOp]) -> dict[UOp, UOp]:
    """The stacks that the backward loop may read. Those that it does not are never filled."""
    by_carry = set() if forward.is_checkpointed else set(dependents(values, forward.firsts))
    return {
        x: output(node, Result(position, is_stack=True))
        for position, x in enumerate(values)
        if x in forward.firsts or (x in by_carry and _is_worth_keeping(x))
    }


def _is_worth_keeping(x: UOp) -> bool:
    if x.op is Op.SLICE:  # so that a large carry need not be kept for the sake of a part
        return 2 * x.size <= x.src[0].size
    is_inner_stack = x.op is Op.OUTPUT and x.arg.is_stack
    return not (x.op in _CHEAP or is_inner_stack or composite.composite_of(x) is composite.relu)
