"""`jvp`, `jacobian` and `hessian`. The function runs once, as ordinary code on its real inputs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tinygrad import tangent
from tinygrad.batching import batch, repeated
from tinygrad.config import Scope, settings
from tinygrad.dtype import index_dtype
from tinygrad.errors import DTypeError
from tinygrad.gradient import gradients_from
from tinygrad.lazy.history import check_history
from tinygrad.lazy.realize import lock
from tinygrad.tensor import Tensor
from tinygrad.transforms import trees
from tinygrad.uop import build
from tinygrad.uop.custom import UsersCustom
from tinygrad.uop.formal import formal_like
from tinygrad.uop.node import UOp, toposort
from tinygrad.uop.ops import Op

_RECORDING = Scope(recording=True)  # under no_grad too, where only the results have no history


def jvp(f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`f(*primals)`, and its derivative in the direction `tangents`, by forward mode.

    Each primal is a float tensor, or tuples, lists and dicts of them, and its tangent is like it.

    >>> y, slope = jvp(lambda x: x * x, (Tensor([3.0]),), (Tensor([0.5]),))
    >>> y.tolist(), slope.tolist()
    ([9.0], [3.0])
    """
    trees.check_callable("jvp", f)
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise TypeError("jvp: primals and tangents must be tuples, with an entry for each argument")
    primals, tangents = (trees.as_tensors("jvp", "a tuple", tuple(x)) for x in (primals, tangents))
    given = trees.matched("jvp", "primals", primals, tangents, "is {}, but in tangents it is {}")

    def differentiate() -> tuple[Any, list[UOp], list[UOp]]:
        inputs, result, outputs = _called("jvp", f, primals)
        with lock:
            found = tangent.tangents(outputs, dict(zip(inputs, given, strict=True)))
        return result, outputs, [found.get(y) or build.full_like(y, 0) for y in outputs]

    result, outputs, slopes = _RECORDING._run(differentiate)
    return _handed_out(result, outputs), _handed_out(result, slopes)


def jacobian(f: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The function that gives all derivatives of `f(x)` by `x`, in shape `f(x).shape + x.shape`.

    It batches forward or reverse mode, whichever takes fewer passes. More arguments go to `f`.

    >>> jacobian(lambda x: x * x.sum())(Tensor([1.0, 2.0])).tolist()
    [[4.0, 1.0], [2.0, 5.0]]
    """
    return _derivative("jacobian", f, order=1)


def hessian(f: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The Jacobian of the Jacobian. Where `f(x)` has shape (), its shape is `x.shape + x.shape`.

    >>> hessian(lambda x: x[0] * x[1] ** 2)(Tensor([3.0, 1.0])).tolist()
    [[0.0, 2.0], [2.0, 6.0]]
    """
    return _derivative("hessian", f, order=2)


def _derivative(op: str, f: Callable[..., Tensor], order: int) -> Callable[..., Tensor]:
    trees.check_callable(op, f)

    def differentiate(x: Tensor, args: Any, kwargs: Any) -> UOp:
        (own,), result, outputs = _called(op, lambda x: f(x, *args, **kwargs), (x,))
        if not (isinstance(result, Tensor) and result.dtype.is_float):
            raise DTypeError(f"{op}: the function must return one float tensor, not {result!r}")
        with lock:
            return functools.reduce(_jacobian, [own] * order, outputs[0])

    @functools.wraps(f, updated=())
    def derivative(x: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
        if not isinstance(x, Tensor):
            raise TypeError(f"{op}: expected a tensor, got {type(x).__name__}")
        found: Tensor = _handed_out(x, [_RECORDING._run(differentiate, x, args, kwargs)])
        return found

    return derivative


def _called(op: str, f: Callable[..., Any], primals: Any) -> tuple[list[UOp], Any, list[UOp]]:
    """The inputs' nodes, which are new and so serve no other use, the result, and its nodes."""
    for name, x in trees.named_tensors(primals, "primals").items():
        if not x.dtype.is_float:
            raise DTypeError(f"{op}: only floats can be differentiated, but {name} is {x.dtype}")
    inputs = [node.alias() for node in trees.nodes_of(primals)]
    result = trees.as_tensors(op, "the result", f(*trees.filled(primals, inputs)), primals)
    outputs = trees.nodes_of(result)
    check_history(op, _since(inputs, outputs), inputs)
    return inputs, result, outputs


def _since(inputs: Sequence[UOp], outputs: Sequence[UOp]) -> list[UOp]:
    oldest = inputs[0].serial if inputs else 0
    nodes = toposort(outputs, lambda node: node.serial > oldest and not node.stops_gradient)
    return [node for node in nodes if node.serial >= oldest]


def _jacobian(y: UOp, x: UOp) -> UOp:
    nodes = _since([x], [y])
    has_while = any(node.op is Op.LOOP and not node.shape for node in nodes)
    has_own_rule = any(isinstance(node, UsersCustom) for node in nodes)  # which may not be linear
    is_forward = has_while or (x.size <= y.size and not has_own_rule)
    start, end = (x, y) if is_forward else (y, x)
    count, direction = start.size, formal_like(start)
    if is_forward:
        slope = tangent.tangents([y], {x: direction}).get(y)
    else:
        slope = gradients_from({y: direction}, [x]).get(x)
    slope = slope or build.full_like(end, 0)
    row, column = (build.positions((count, count), axis, index_dtype(count)) for axis in (0, 1))
    units = build.on_device(row.eq(column).cast(start.dtype), start.device)
    found = batch([slope], {direction: build.reshape(units, (count, *start.shape))}, count)
    slopes = found.get(slope) or repeated(slope, count)
    if is_forward:
        slopes = build.permute(slopes, (*range(1, len(slopes.shape)), 0))
    return build.reshape(slopes, y.shape + x.shape)


def _handed_out(model: Any, nodes: Sequence[UOp]) -> Any:
    return trees.filled(model, nodes if settings().recording else map(UOp.detach, nodes))
