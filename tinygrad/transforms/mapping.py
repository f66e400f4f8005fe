"""`vmap`: trace a function for one element, and batch what it built."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tinygrad.batching import batch, repeated
from tinygrad.dtype import UINT32
from tinygrad.errors import ShapeError
from tinygrad.jit.trees import children_of, leaves, rebuilt
from tinygrad.tensor import Tensor
from tinygrad.transforms import trees
from tinygrad.transforms.bodies import Body
from tinygrad.uop import build
from tinygrad.uop.formal import formal_for_rows
from tinygrad.uop.node import UOp


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """`f` for each element of a batch, computed by batched ops. Each gets its own random draws.

    `in_axes` is the axis of the batch in all positional arguments, or a tuple with an entry for
    each. An entry may follow its argument's tuples, lists and dicts, and None passes a part as it
    is. So are keywords passed. `out_axes` likewise places the batch in the results.

    >>> w, xs = Tensor([1.0, 2.0]), Tensor([[1.0, 0.0], [1.0, 1.0]])
    >>> vmap(lambda x: (w @ x).square().gradient(w)[0])(xs).tolist()
    [[2.0, 0.0], [6.0, 6.0]]
    """
    trees.check_callable("vmap", f)
    for axis in leaves((in_axes, out_axes)):
        if axis is not None and type(axis) is not int:
            raise TypeError(f"vmap: an axis must be an int or None, not {axis!r}")

    @functools.wraps(f, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        with (body := Body("vmap", "element")).transforming():
            result, checks = _mapped(body, f, args, kwargs, in_axes, out_axes)
        for check, index in checks:
            check(index)
        return result

    return mapped


def _mapped(
    body: Body, f: Callable[..., Any], args: Any, kwargs: Any, in_axes: Any, out_axes: Any
) -> tuple[Any, list[tuple[Callable[[UOp], None], UOp]]]:
    given, sizes, shared = dict[UOp, UOp](), dict[str, int](), [kwargs]

    def element(x: Any, axis: int | None, name: str) -> Any:
        if axis is None or x is None:
            shared.append(x)
            return x
        if not isinstance(x, Tensor):
            raise TypeError(
                f"vmap: cannot map over {name}, which is {type(x).__name__} and no tensor. "
                "Make it one, or pass it whole with None in in_axes"
            )
        order = _batch_first(axis, x.ndim, name, x.shape)
        rows = build.permute(x._value, order)
        given[own := formal_for_rows(rows)] = rows
        body.formals.append(own)
        sizes[name] = rows.shape[0]
        return Tensor._of(own)

    elements = _along(element, args, in_axes, "in_axes", "args")
    size = _common_size(sizes)
    given[body.number] = build.iota(size, UINT32)
    body.begin()
    result = body.run_keeping(shared, f, elements, kwargs)
    result = trees.as_tensors("vmap", "the result", result, args)
    found = batch([*trees.nodes_of(result), *(check.operand for check in body.checks)], given, size)

    def whole(y: Any, axis: int | None, name: str) -> Any:
        if y is None or axis is None:
            if not found.keys().isdisjoint(trees.nodes_of(y)):
                raise ShapeError(
                    f"vmap: {name} differs between elements, so its axis cannot be None"
                )
            return y
        node = found.get(y._value) or repeated(y._value, size)
        order = _batch_first(axis, y.ndim + 1, name, node.shape)
        return trees.filled(y, [build.permute(node, build.inverse(order))])

    checks = [(check, found.get(index, index)) for index, check, _ in body.checks]
    return _along(whole, result, out_axes, "out_axes", "result"), checks


def _along(change: Callable[..., Any], tree: Any, axes: Any, what: str, name: str) -> Any:
    """`change` is given each leaf with its axis, and whole a part that has None."""
    children, entries = children_of(tree), children_of(axes)
    if entries is not None and dict(entries).keys() != dict(children or ()).keys():
        parts = [key for key, _ in children or ()]
        raise ShapeError(f"vmap: {what} {axes} does not fit {name}, whose parts are {parts}")
    if children is None or axes is None:
        return change(tree, axes, name)
    own = dict(entries or ())
    changed = (
        (k, _along(change, x, own.get(k, axes), what, f"{name}[{k!r}]")) for k, x in children
    )
    return rebuilt(tree, list(changed))


def _batch_first(axis: int, rank: int, name: str, shape: tuple[int, ...]) -> list[int]:
    if not -rank <= axis < rank:
        raise ShapeError(f"vmap: {name} has no axis {axis}, since its shape is {shape}")
    return sorted(range(rank), key=lambda own: own != axis % rank)


def _common_size(sizes: dict[str, int]) -> int:
    if not sizes:
        raise ValueError("vmap: no positional argument is a tensor with an axis to map over")
    (first, size), *others = sizes.items()
    for name, other in others:
        if other != size:
            raise ShapeError(f"vmap: {first} has a batch of {size}, but {name} one of {other}")
    return size
