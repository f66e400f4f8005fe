"""Walk from the inputs to the results, applying one forward rule per node."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from tinygrad.gradient.rules import rule_for
from tinygrad.tangent.rules import RULES
from tinygrad.uop import build, composite
from tinygrad.uop.custom import Custom, for_many
from tinygrad.uop.formal import dependents, formal_for_rows
from tinygrad.uop.loop import opened, outputs_by_loop
from tinygrad.uop.node import UOp, deriving
from tinygrad.uop.ops import Op
from tinygrad.uop.recompute import is_checkpoint


def tangents(roots: Iterable[UOp], given: Mapping[UOp, UOp]) -> dict[UOp, UOp]:
    """Those on the way from the `given` ones to `roots`, unless zero. Gradients are recorded."""
    nodes, found = dependents(roots, given), dict(given)
    outputs = outputs_by_loop(nodes)
    for node in nodes:
        own = [found.get(source) for source in node.src]
        if node in found or node.stops_gradient or not any(own):
            continue
        with deriving.around(node, True):
            if node.op is Op.LOOP:
                found |= _loop(node, own, outputs[node])
            elif tangent := (_through_body if _has_no_rule(node) else RULES[node.op])(node, *own):
                found[node] = tangent
    return found


def _has_no_rule(node: UOp) -> bool:
    is_plain = node.op is Op.COMPOSITE and not (isinstance(node, Custom) or is_checkpoint(node))
    return is_plain and rule_for(node) is None


def _through_body(y: UOp, *own: UOp | None) -> UOp | None:
    operands = [source.alias() for source in y.src]
    body = composite.expand(y.with_sources(operands))
    return tangents([body], {x: t for x, t in zip(operands, own, strict=True) if t}).get(body)


def _loop(node: UOp, own: Sequence[UOp | None], outputs: Sequence[UOp]) -> dict[UOp, UOp]:
    """A second loop, which carries the tangents beside the values, and so keeps no step."""
    loop, values = opened(node)
    given = {x: t for x, t in zip(values, own, strict=False) if t}
    carries = dict(loop.nexts)
    for x, tangent in given.items():
        if x in carries:
            given[x] = loop.carry(tangent)
        elif x in loop.arrays:
            given[x] = formal_for_rows(tangent)
            loop.arrays[given[x]] = tangent
    stacked = [values[y.arg.position] for y in outputs if y.arg.is_stack]
    while True:
        found = for_many._run(tangents, [*carries.values(), *stacked], given)
        if not (more := [x for x in carries if carries[x] in found and x not in given]):
            break
        given |= {x: loop.carry(build.full_like(x, 0)) for x in more}
    for x, value in carries.items():
        if x in given:
            loop.nexts[given[x]] = found.get(value) or build.full_like(x, 0)
    closed = loop.close([found[x] for x in stacked if x in found])
    pairs = ((y, found.get(values[y.arg.position])) for y in outputs)
    return {y: closed.of(tangent, y.arg.is_stack) for y, tangent in pairs if tangent}
