"""Limit the size of the gradients, without reading a value."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack

from tinygrad.config import no_grad
from tinygrad.dtype import widened
from tinygrad.nn import checks
from tinygrad.tensor import Tensor
from tinygrad.tensor.writing import atomic

_EPSILON = 1e-6  # as in PyTorch, so that a norm of 0 divides nothing by 0

# Each is entered around the clipping of some parameters. With one, `distributed`, which lies above
# this package, averages their gradients first.
around_clipping: list[Callable[[list[Tensor]], AbstractContextManager[None]]] = []


@atomic
@no_grad()
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float | Tensor, norm_type: float = 2.0
) -> Tensor:
    """Scale all gradients by one factor, so that their joint norm is at most `max_norm`.

    Gives the norm that they had, in at least float32. `norm_type` may be `math.inf`.

    >>> w = Tensor([3.0, 4.0], requires_grad=True)
    >>> loss = (w.square().sum() / 2).backward()
    >>> print(nn.optim.clip_grad_norm_([w], 1.0).item(), w.grad.numpy())
    5.0 [0.6 0.8]
    """
    op = "clip_grad_norm_"
    if not isinstance(max_norm, Tensor) and max_norm != math.inf:
        checks.number(op, "max_norm", max_norm)
    if not (norm_type := float(norm_type)) > 0:
        raise ValueError(f"{op}: norm_type must be above 0, not {norm_type}")
    given = [parameters] if isinstance(parameters, Tensor) else parameters
    params = checks.distinct_tensors(op, given)
    with ExitStack() as stack:
        for hook in around_clipping:
            stack.enter_context(hook(params))
        found = (param.grad for param in params)
        grads = checks.distinct_tensors(op, (g for g in found if g is not None and g.numel()))
        return _clip(grads, max_norm, norm_type)


def _clip(grads: list[Tensor], max_norm: float | Tensor, norm_type: float) -> Tensor:
    if not grads:
        return Tensor(0.0)
    wide = [grad.cast(widened(grad.dtype)) for grad in grads]
    norm = _joint_norm(wide, norm_type)
    limit = max_norm.to(norm.device).reshape() if isinstance(max_norm, Tensor) else max_norm
    factor = (limit / (norm + _EPSILON)).minimum(1)
    for grad, value in zip(grads, wide, strict=True):
        grad.assign(value * factor.to(grad.device).cast(value.dtype))
    return norm


def _joint_norm(tensors: list[Tensor], order: float) -> Tensor:
    device = tensors[0].device
    if order == math.inf:
        return functools.reduce(Tensor.maximum, (x.abs().max().to(device) for x in tensors))
    powers = (x.square() if order == 2 else x.abs() ** order for x in tensors)
    total = functools.reduce(Tensor.add, (x.sum().to(device) for x in powers))
    return total.sqrt() if order == 2 else total ** (1 / order)
