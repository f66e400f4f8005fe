"""Wrappers for functions of tensors: a gradient of one's own, checkpointing, and naming."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar, overload

from tinygrad.config import Scope, no_grad
from tinygrad.errors import GradientError
from tinygrad.jit import trees
from tinygrad.lazy import history
from tinygrad.tensor import Tensor
from tinygrad.uop import blocks, build, recompute
from tinygrad.uop.custom import UsersCustom
from tinygrad.uop.node import UOp, built, next_serial, toposort
from tinygrad.uop.ops import Op

P = ParamSpec("P")
R = TypeVar("R")


def custom_gradient(
    rule: Callable[..., Any],
) -> Callable[[Callable[P, Tensor]], Callable[P, Tensor]]:
    """Gives a function that returns one tensor a gradient of your own.

    `rule(grad, result, *args, **kwargs)` returns a gradient, or None, for each tensor among `args`.
    No gradient reaches any other tensor that the function uses. The rule is written in tensor ops,
    so it is fused, and can be differentiated in turn.

    >>> @custom_gradient(lambda grad, result, x: grad)
    ... def round_straight_through(x):
    ...     return (x + 0.5).floor()
    >>> x = Tensor([0.4, 1.7])
    >>> round_straight_through(x).square().sum().gradient(x)[0].tolist()
    [0.0, 4.0]
    """
    if not callable(rule):
        raise TypeError(f"custom_gradient: expected a function, got {type(rule).__name__}")

    def decorate(forward: Callable[P, Tensor]) -> Callable[P, Tensor]:
        name = getattr(forward, "__name__", "custom_gradient")

        @functools.wraps(forward)
        def wrapper(*args: P.args, **kwargs: P.kwargs) -> Tensor:
            if any(isinstance(x, Tensor) for x in trees.leaves(kwargs)):
                raise TypeError(f"{name}: with a custom gradient, pass tensors by position")
            inputs = [x._value for x in trees.leaves(args) if isinstance(x, Tensor)]
            # The rule must see the values of this call, and must not keep the tensors alive.
            holes = trees.map_leaves(args, lambda x: _HOLE if isinstance(x, Tensor) else x)
            with no_grad():
                result = forward(*args, **kwargs)
            if not isinstance(result, Tensor):
                raise TypeError(f"{name}: expected one tensor as a result, got {result!r}")
            shares = functools.partial(_shares, name, rule, holes, kwargs)
            return Tensor._of(UsersCustom(shares, result._value.detach(), *inputs))

        return wrapper

    return decorate


_HOLE = object()


def _shares(
    name: str, rule: Callable[..., Any], holes: Any, kwargs: Any, g: UOp, y: UOp, *inputs: UOp
) -> Sequence[UOp | None]:
    with Scope(recording=True):  # the rule may take a gradient itself
        grad, result, *tensors = (Tensor._of(_on(node, y).alias()) for node in (g, y, *inputs))
        given = iter(tensors)
        args = trees.map_leaves(holes, lambda x: next(given) if x is _HOLE else x)
        shares = trees.leaves(rule(grad, result, *args, **kwargs))
    if len(shares) != len(tensors):
        raise GradientError(f"{name}: the rule gave {len(shares)} gradients, not {len(tensors)}")
    nodes = []
    for share, tensor in zip(shares, tensors, strict=True):
        if share is not None:
            tensor._check_like(name, share)
        nodes.append(None if share is None else share._value.cast(tensor.dtype).alias())
    return nodes


def _on(node: UOp, other: UOp) -> UOp:
    """A gradient that is the same everywhere may belong to no device yet."""
    return node if node.device else build.on_device(node, other.device)


def checkpoint(forward: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """Calls `forward`, and has a gradient compute its activations again instead of keeping them.

    Values and gradients stay the same, dropout included, and the Python code runs only once.

    >>> x = Tensor([1.0, 2.0])
    >>> checkpoint(lambda h: (h * h).sum(), x).gradient(x)[0].tolist()
    [2.0, 4.0]
    """
    start = next_serial()
    results = forward(*args, **kwargs)

    def is_inside(node: UOp) -> bool:
        is_computed = bool(node.src) and node.op is not Op.EXCHANGE
        is_computed &= node not in history.unrepeatable
        return node.serial > start and is_computed and not node.leaf and not node.gradient_error

    tensors = (x._traced()._root for x in trees.leaves(results) if isinstance(x, Tensor))
    behind = {x: toposort([x._node], is_inside) for x in tensors if is_inside(x._node)}
    # A result that another is computed from stays as it is, so that a gradient can find it.
    used = {source for nodes in behind.values() for node in nodes for source in node.src}
    for tensor, nodes in behind.items():
        if not (tensor._node.stops_gradient or tensor._node in used or tensor._storage):
            edge = [node for node in nodes if node.device and not is_inside(node)]
            tensor._hold(recompute.checkpoint(tensor._node, edge))
    return results


@overload
def function(body: Callable[P, R], /) -> Callable[P, R]: ...
@overload
def function(*, name: str | None = None) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
def function(body: Any = None, /, *, name: str | None = None) -> Any:
    """Names a function or method for `DEBUG=2` and `VIZ`. Calling it equals calling the body.

    >>> @function
    ... def double(x):
    ...     return x * 2
    >>> double(Tensor([1, 2])).tolist()
    [2, 4]
    """
    if body is None:
        return functools.partial(function, name=name)
    if not callable(body):
        raise TypeError(f"function: expected a function, got {type(body).__name__}")
    label = name or getattr(body, "__qualname__", type(body).__name__)

    @functools.wraps(body, updated=())
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if not (blocks.computing or built):
            return body(*args, **kwargs)
        with blocks.named(label):
            return body(*args, **kwargs)

    return wrapper
