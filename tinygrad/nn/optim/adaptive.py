"""Optimizers that divide the gradient by the root of its past squares: RMSprop and Adagrad."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Unpack

from tinygrad.nn import checks
from tinygrad.nn.optim.base import Optimizer, Placement
from tinygrad.nn.optim.momentum import Momentum
from tinygrad.tensor import Tensor


class RMSprop(Momentum):
    """Divides by a running root mean square, or if `centered` by a standard deviation.

    >>> opt = nn.optim.RMSprop([w := Tensor([1.0, 2.0])], lr=0.01)
    >>> with Tensor.train():
    ...     loss = w.square().sum().backward().realize(*opt.schedule_step())
    >>> print(w.numpy())
    [0.9 1.9]
    """

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        centered: bool = False,
        **placement: Unpack[Placement],
    ) -> None:
        self.alpha = checks.number(self, "alpha", alpha, below=1)
        self.eps = checks.number(self, "eps", eps)
        super().__init__(params, lr, momentum, weight_decay, nesterov=False, **placement)
        self.v = [self._new_state("v", p) for p in self.params]
        self.m = [self._new_state("m", p) for p in self.params] if centered else []

    def _state_names(self, param: Tensor) -> list[str]:
        return [*super()._state_names(param), "v", *["m"] * bool(self.m)]

    def _update(
        self, number: int, value: Tensor, grad: Tensor, lr: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        def averaged(name: str, new: Tensor) -> Tensor:
            old = self._state(name, number)
            return old.assign(old * self.alpha + new * (1 - self.alpha))

        grad = grad + value * self.weight_decay if self.weight_decay else grad
        averages = [averaged("v", grad * grad), *([averaged("m", grad)] if self.m else [])]
        spread = (averages[0] - averages[1].square()).maximum(0) if self.m else averages[0]
        step, state = self._with_momentum(number, grad / (spread.sqrt() + self.eps))
        return value - step * lr, averages + state


class Adagrad(Optimizer):
    """Divides by the root of the sum of all squared gradients (Duchi, Hazan and Singer, 2011).

    >>> opt = nn.optim.Adagrad([w := Tensor([1.0, 2.0])], lr=0.1)
    >>> with Tensor.train():
    ...     loss = w.square().sum().backward().realize(*opt.schedule_step())
    >>> print(w.numpy())
    [0.9 1.9]
    """

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-2,
        *,
        weight_decay: float = 0.0,
        initial_accumulator_value: float = 0.0,
        eps: float = 1e-10,
        **placement: Unpack[Placement],
    ) -> None:
        self.weight_decay = checks.number(self, "weight_decay", weight_decay)
        self._first = checks.number(self, "initial_accumulator_value", initial_accumulator_value)
        self.eps = checks.number(self, "eps", eps)
        super().__init__(params, lr, **placement)
        self.v = [self._new_state("v", p) for p in self.params]

    def _state_names(self, param: Tensor) -> list[str]:
        return [*super()._state_names(param), "v"]

    def _update(
        self, number: int, value: Tensor, grad: Tensor, lr: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        grad = grad + value * self.weight_decay if self.weight_decay else grad
        v = self._state("v", number)
        v.assign(v + grad * grad)
        return value - grad / ((v + self._first).sqrt() + self.eps) * lr, [v]
