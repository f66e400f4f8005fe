"""`scan` and `while_loop`: trace a body once, and make a loop of it in the graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tinygrad.batching import batch
from tinygrad.batching.hoisting import close_scan
from tinygrad.dtype import BOOL, UINT32
from tinygrad.errors import DTypeError, ShapeError
from tinygrad.tensor import Tensor
from tinygrad.tensor.arguments import integer
from tinygrad.tensor.convert import flag
from tinygrad.transforms import trees
from tinygrad.transforms.bodies import Body, Check
from tinygrad.uop import build
from tinygrad.uop.formal import dependents, formal_for_rows, formal_like, substituted
from tinygrad.uop.loop import Loop
from tinygrad.uop.node import UOp, const
from tinygrad.uop.ops import Op
from tinygrad.uop.recompute import is_checkpoint

_CHANGES = "goes into a step as {} and comes out as {}"
_ENDS = Op.MIN, Op.MAX


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """A loop that is compiled once: `carry, y = step(carry, x)` for each row `x` of `xs`.

    It gives the last carry, and the `y` stacked along axis 0. Each of these may be a tensor, None,
    or tuples, lists and dicts of them. Without `xs`, pass `length`. With `reverse` it starts at the
    last row, and each `y` still stands where its `x` does.

    >>> total, totals = scan(lambda s, x: (s + x, s + x), 0.0, Tensor([1.0, 2.0, 3.0]))
    >>> total.item(), totals.tolist()
    (6.0, [1.0, 3.0, 6.0])
    """
    return scan_with(Body("scan", "step"), step, init, xs, length, reverse)


def own_scan(
    name: str, step: Callable[[Any, Any], tuple[Any, Any]], init: Any, xs: Any, reverse: bool
) -> tuple[Any, Any]:
    """For a step of our own, which keeps no Python state and so needs no watching."""
    return scan_with(Body(name, "step", is_watched=False), step, init, xs, None, reverse)


def scan_with(
    body: Body, step: Callable[..., Any], init: Any, xs: Any, length: int | None, reverse: bool
) -> tuple[Any, Any]:
    op = body.name
    trees.check_callable(op, step)
    init, xs = trees.as_tensors(op, "init", init, xs), trees.as_tensors(op, "xs", xs, init)
    count = _length(op, xs, length)
    loop = Loop(count, flag(op, reverse, "reverse"))
    with body.transforming():
        loop.arrays = {formal_for_rows(array): array for array in trees.nodes_of(xs)}
        x = trees.filled(xs, loop.arrays)
        loop.arrays[body.number] = build.iota(count, UINT32)
        body.formals += loop.arrays
        carries = _begin(body, loop, init)
        result = body.run(step, trees.filled(init, carries), x)
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError(f"{op}: the step must return a pair (carry, y). y may be None")
        _end(body, loop, carries, init, result[0])
        ys = trees.as_tensors(op, "y", result[1], init, xs)
        stacked = trees.nodes_of(ys)
        loop.is_checkpointed = any(
            map(is_checkpoint, loop.varying([*loop.nexts.values(), *stacked]))
        )
        checks = _check_rows(body, loop, count)
        extremes = [_track(body, loop, check) for check in checks]
        closed, _ = close_scan(loop, stacked)
        last = trees.filled(init, map(closed.lasts.__getitem__, carries))
        stacks = trees.filled(ys, map(closed.stacks.__getitem__, stacked))
    for check, own in zip(checks, extremes, strict=True):
        check.check(closed.lasts[own])
    return last, stacks


def while_loop(cond: Callable[[Any], Tensor], body: Callable[[Any], Any], init: Any) -> Any:
    """`carry = body(carry)` for as long as `cond(carry)`, a bool tensor of shape (), is true.

    It gives the last carry. `jvp` passes through it, but a gradient needs `scan`.

    >>> while_loop(lambda x: x < 100, lambda x: x * 3, Tensor(1)).item()
    243
    """
    op, traced = "while_loop", Body("while_loop", "step")
    trees.check_callable(op, cond, body)
    init, loop = trees.as_tensors(op, "init", init), Loop(None)
    with traced.transforming():
        given = [formal_like(x) for x in trees.nodes_of(init)]
        traced.formals += given
        traced.begin()  # so that `cond` cannot write to the carry
        test = _test(traced.run(cond, trees.filled(init, given)))
        of_test, traced.checks = traced.checks, []

        def tested(carries: Sequence[UOp], number: UOp) -> list[UOp]:
            """The test, and the indices that it uses."""
            values = dict(zip([*given, traced.number], [*carries, number], strict=True))
            return substituted([test, *(check.operand for check in of_test)], values)

        first, *indices = tested(trees.nodes_of(init), const(0, UINT32))
        traced.formals.append(goes_on := loop.carry(first))
        loop.firsts[traced.number], loop.nexts[traced.number] = const(0, UINT32), traced.number + 1
        carries = _begin(traced, loop, init)
        _end(traced, loop, carries, init, traced.run(body, trees.filled(init, carries)))
        loop.nexts[goes_on], *later = tested([loop.nexts[x] for x in carries], traced.number + 1)
        checks = traced.checks + [
            c._replace(operand=x) for c, x in zip(of_test, later, strict=True)
        ]
        extremes = [_track(traced, loop, check) for check in checks]
        lasts = loop.close().lasts
        last = trees.filled(init, map(lasts.__getitem__, carries))
    for check, index in zip(of_test + checks, indices + [lasts[x] for x in extremes], strict=True):
        check.check(index)
    return last


def _length(op: str, xs: Any, length: int | None) -> int:
    sizes = {} if length is None else {"length": integer(op, length, "length")}
    for name, x in trees.named_tensors(xs, "xs").items():
        if not x.shape:
            raise ShapeError(f"{op}: {name} has shape (), so there is no axis to go along")
        sizes[f"the length of {name}"] = x.shape[0]
    if not sizes:
        raise ValueError(f"{op}: pass xs, or a length")
    (first, count), *others = ((name, int(size)) for name, size in sizes.items())
    for name, size in others:
        if size != count:
            raise ShapeError(f"{op}: {first} is {count}, but {name} is {size}")
    if count < 0:
        raise ShapeError(f"{op}: the length cannot be {count}")
    return count


def _begin(body: Body, loop: Loop, init: Any) -> list[UOp]:
    """The formals of the user's carries, which the body may write to."""
    firsts = trees.nodes_of(init)
    body.begin()
    body.formals += (carries := list(map(loop.carry, firsts)))
    return carries


def _end(body: Body, loop: Loop, carries: Sequence[UOp], init: Any, carry: Any) -> None:
    carry = trees.as_tensors(body.name, "the carry", carry, init)
    nexts = trees.matched(body.name, "carry", init, carry, _CHANGES)
    loop.nexts |= zip(carries, nexts, strict=True)


def _test(result: Any) -> UOp:
    if not isinstance(result, Tensor) or result.dtype is not BOOL:
        found = result.dtype if isinstance(result, Tensor) else type(result).__name__
        raise DTypeError(f"while_loop: cond must return a bool tensor, not {found}")
    if result.shape:
        raise ShapeError(f"while_loop: cond must return shape (), not {result.shape}. Use any()")
    return result._value


def _check_rows(body: Body, loop: Loop, count: int) -> list[Check]:
    """Checks the indices that follow from `xs` alone, and gives those that need the loop."""
    rest = []
    for check in body.checks if count else ():
        if dependents([check.operand], loop.firsts):
            rest.append(check)
        else:
            check.check(
                batch([check.operand], loop.arrays, count).get(check.operand, check.operand)
            )
    return rest


def _track(body: Body, loop: Loop, check: Check) -> UOp:
    """A new carry, for the least and the largest value that an index has had."""
    index, axes = check.operand, range(len(check.operand.shape))
    if check.ignored is not None and index.dtype.min <= check.ignored <= index.dtype.max:
        index = index.eq(check.ignored).where(0, index)
    body.formals.append(own := loop.carry(build.expand(index.like(0), (2,))))
    low, high = (own.apply(op, build.reshape(build.reduce(index, op, axes), ())) for op in _ENDS)
    loop.nexts[own] = build.iota(2, UINT32).eq(0).where(low, high)
    return own
