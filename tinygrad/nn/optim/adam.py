"""Optimizers that keep running averages of the gradient and its square: Adam, AdamW and LAMB."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any, Unpack

from tinygrad.nn import checks
from tinygrad.nn.optim.base import Optimizer, Placement, lengths
from tinygrad.tensor import Tensor
from tinygrad.tensor.calls import as_call, index_for, row_of


class AdamW(Optimizer):
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019).

    >>> opt = nn.optim.AdamW([w := Tensor([1.0, 2.0])], lr=0.1, weight_decay=0.5)
    >>> with Tensor.train():
    ...     loss = w.square().sum().backward().realize(*opt.schedule_step())
    >>> print(w.numpy())
    [0.85 1.8 ]
    """

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        b1: float = 0.9,
        b2: float = 0.999,
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        **placement: Unpack[Placement],
    ) -> None:
        self.b1 = checks.number(self, "b1", b1, below=1)
        self.b2 = checks.number(self, "b2", b2, below=1)
        self.eps = checks.number(self, "eps", eps)
        self.weight_decay = checks.number(self, "weight_decay", weight_decay)
        super().__init__(params, lr, **placement)
        self.m, self.v = ([self._new_state(name, p) for p in self.params] for name in "mv")
        # For each parameter, the same two averages taken of the constant 1. They are the bias
        # corrections 1 - b^t, which float32 would otherwise lose to cancellation.
        self.corrections = self._zeros((len(self.params), 2), self.lr.dtype)

    def _state_names(self, param: Tensor) -> list[str]:
        return [*super()._state_names(param), "m", "v", "corrections"]

    def _new_state(self, name: str, param: Tensor) -> Tensor:
        if name == "corrections":
            return self._zeros((2,), self.lr.dtype)
        return super()._new_state(name, param)

    def _begin(self, updated: Collection[int]) -> list[Tensor]:
        old, is_updated = self.corrections, [n in updated for n in range(self._count)]
        new = self._advanced(old)
        if not all(is_updated):
            new = Tensor(is_updated, old.device)[:, None].where(new, old)
        rows = [self._state("corrections", n) for n in updated if n >= self._count]
        return [old.assign(new), *(row.assign(self._advanced(row)) for row in rows)]

    def _advanced(self, old: Tensor) -> Tensor:
        return _advance(old, self.b1, self.b2)[0]

    def _averages(self, number: int) -> list[Tensor]:
        return [self._state("m", number), self._state("v", number)]

    def _corrections(self, number: int) -> list[Tensor]:
        """A table of them, and the parameter's row in it."""
        if number < self._count:
            return [self.corrections, index_for(self.corrections, number)]
        return [self._state("corrections", number)[None], index_for(self.corrections, 0)]

    def _update(
        self, number: int, value: Tensor, grad: Tensor, lr: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        (m, v), rates = self._averages(number), (self.b1, self.b2, self.eps, self.weight_decay)
        new, new_m, new_v = _adamw(value, lr, grad, m, v, *self._corrections(number), *rates)
        return new, [m.assign(new_m), v.assign(new_v)]


@as_call
def _advance(corrections: Tensor, b1: float, b2: float) -> list[Tensor]:
    is_first = Tensor.arange(2, device=corrections.device) == 0
    return [is_first.where(corrections * b1 + (1 - b1), corrections * b2 + (1 - b2))]


def _adapted(scale: Tensor | float, grad: Tensor, m: Tensor, v: Tensor, *rest: Any) -> list[Tensor]:
    """`scale` times Adam's step, and both new averages."""
    corrections, row, b1, b2, eps = rest
    m_weight, v_weight = (x.reshape() for x in row_of(corrections, row).cast(grad.dtype).split(1))
    m, v = m * b1 + grad * (1 - b1), v * b2 + grad * grad * (1 - b2)
    return [m * (scale / m_weight) / (v.sqrt() * v_weight.rsqrt() + eps), m, v]


@as_call
def _adamw(value: Tensor, lr: Tensor, *rest: Any) -> list[Tensor]:
    *operands, weight_decay = rest
    step, m, v = _adapted(lr, *operands)
    return [(value * (1 - lr * weight_decay) if weight_decay else value) - step, m, v]


class Adam(AdamW):
    """Adam (Kingma and Ba, 2015).

    >>> opt = nn.optim.Adam([w := Tensor([1.0, 2.0])], lr=0.1)
    >>> with Tensor.train():
    ...     loss = w.square().sum().backward().realize(*opt.schedule_step())
    >>> print(w.numpy())
    [0.9 1.9]
    """

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        b1: float = 0.9,
        b2: float = 0.999,
        eps: float = 1e-8,
        **placement: Unpack[Placement],
    ) -> None:
        super().__init__(params, lr, b1, b2, eps, weight_decay=0.0, **placement)


class LAMB(AdamW):
    """AdamW with each parameter's step scaled to `lr` times its norm (You and others, 2020).

    A step is not scaled where it or the parameter is all zeros, nor anywhere if `adam` is set.

    >>> opt = nn.optim.LAMB([w := Tensor([10.0, 10.0])], lr=0.1)
    >>> with Tensor.train():
    ...     loss = w.square().sum().backward().realize(*opt.schedule_step())
    >>> print(w.numpy())
    [9. 9.]
    """

    _lengths = staticmethod(lengths)

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        b1: float = 0.9,
        b2: float = 0.999,
        eps: float = 1e-6,
        weight_decay: float = 0.0,
        adam: bool = False,
        **placement: Unpack[Placement],
    ) -> None:
        super().__init__(params, lr, b1, b2, eps, weight_decay, **placement)
        self.adam = adam

    def _update(
        self, number: int, value: Tensor, grad: Tensor, lr: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        if self.adam:
            return super()._update(number, value, grad, lr)
        (m, v), rates = self._averages(number), (self.b1, self.b2, self.eps)
        step, new_m, new_v = _adapted(1.0, grad, m, v, *self._corrections(number), *rates)
        step = step + value * self.weight_decay
        size, stride = self._lengths(value, step)
        trust = ((size > 0) & (stride > 0)).where(size / stride, 1)
        return value - step * (lr * trust), [m.assign(new_m), v.assign(new_v)]
