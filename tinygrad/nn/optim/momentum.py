"""Optimizers that keep one running sum of the gradients: SGD, LARS and Muon."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Unpack

from tinygrad.nn import checks
from tinygrad.nn.optim.base import Optimizer, Placement, lengths
from tinygrad.tensor import Tensor


class Momentum(Optimizer):
    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float,
        momentum: float,
        weight_decay: float,
        nesterov: bool,
        **placement: Unpack[Placement],
    ) -> None:
        self.momentum = checks.number(self, "momentum", momentum)
        self.weight_decay = checks.number(self, "weight_decay", weight_decay)
        self.nesterov = nesterov
        super().__init__(params, lr, **placement)
        self.velocity = [self._new_state("velocity", p) for p in self.params] if momentum else []

    def _add_state(self, number: int, tensors: Sequence[Tensor]) -> None:
        if self.momentum and not self.velocity:  # momentum was turned on later
            self.velocity = [self._new_state("velocity", p) for p in tensors[: self._count]]
        super()._add_state(number, tensors)

    def _state_names(self, param: Tensor) -> list[str]:
        return super()._state_names(param) + ["velocity"] * bool(self.velocity)

    def _with_momentum(self, number: int, step: Tensor) -> tuple[Tensor, list[Tensor]]:
        if not self.velocity:
            return step, []
        velocity = self._state("velocity", number)
        velocity.assign(velocity * self.momentum + step)
        return (step + velocity * self.momentum if self.nesterov else velocity), [velocity]


class SGD(Momentum):
    """Gradient descent with momentum. `classic` scales by `lr` before the momentum, not after.

    >>> opt = nn.optim.SGD([w := Tensor([1.0, 2.0])], lr=0.1, momentum=0.9)
    >>> with Tensor.train():
    ...     loss = w.square().sum().backward().realize(*opt.schedule_step())
    >>> print(w.numpy())
    [0.8 1.6]
    """

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        classic: bool = False,
        **placement: Unpack[Placement],
    ) -> None:
        super().__init__(params, lr, momentum, weight_decay, nesterov, **placement)
        self.classic = classic

    def _direction(self, value: Tensor, grad: Tensor) -> Tensor:
        return grad + value * self.weight_decay if self.weight_decay else grad

    def _update(
        self, number: int, value: Tensor, grad: Tensor, lr: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        direction = self._direction(value, grad)
        step, state = self._with_momentum(number, direction * lr if self.classic else direction)
        return value - (step if self.classic else step * lr), state


class LARS(SGD):
    """SGD with a rate for each parameter (You, Gitman and Ginsburg, 2017).

    The rate is `lr * tcoef * |w| / (|grad| + weight_decay * |w|)`. It is plain `lr` where either
    norm is 0, and everywhere if `tcoef` is 0.

    >>> opt = nn.optim.LARS([w := Tensor([3.0, 4.0])], lr=1, tcoef=0.1)
    >>> with Tensor.train():
    ...     loss = w.square().sum().backward().realize(*opt.schedule_step())
    >>> print(w.numpy())
    [2.7 3.6]
    """

    _lengths = staticmethod(lengths)

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        momentum: float = 0.9,
        weight_decay: float = 1e-4,
        nesterov: bool = False,
        classic: bool = True,
        tcoef: float = 1e-3,
        **placement: Unpack[Placement],
    ) -> None:
        self.tcoef = checks.number(self, "tcoef", tcoef)
        super().__init__(params, lr, momentum, weight_decay, nesterov, classic, **placement)

    def _direction(self, value: Tensor, grad: Tensor) -> Tensor:
        direction = super()._direction(value, grad)
        if not self.tcoef:
            return direction
        size, slope = self._lengths(value, grad)
        trust = size * self.tcoef / (slope + size * self.weight_decay)
        return direction * ((size > 0) & (slope > 0)).where(trust, 1)


class Muon(Momentum):
    """Momentum made nearly orthogonal by Newton-Schulz steps (Jordan and others, 2024).

    A parameter is viewed as a matrix of shape `(shape[0], -1)`. As in PyTorch, weight decay is
    decoupled, and the step of a tall matrix is scaled by `sqrt(rows / columns)`. Muon is meant for
    hidden layers: give embeddings, biases and the last layer to `AdamW`, in an `OptimizerGroup`.

    >>> opt = nn.optim.Muon([w := Tensor([[4.0, 0.0], [0.0, 1.0]])], lr=0.1, weight_decay=0)
    >>> with Tensor.train():
    ...     loss = w.square().sum().backward().realize(*opt.schedule_step())
    >>> print(w.numpy().round(1))
    [[3.9 0. ]
     [0.  0.9]]
    """

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        momentum: float = 0.95,
        weight_decay: float = 0.1,
        ns_steps: int = 5,
        ns_coefficients: Sequence[float] = (3.4445, -4.775, 2.0315),
        nesterov: bool = True,
        **placement: Unpack[Placement],
    ) -> None:
        self.ns_steps = checks.count(self, "ns_steps", ns_steps)
        self.ns_coefficients = tuple(map(float, ns_coefficients))
        if not self.ns_coefficients:
            raise ValueError("Muon: ns_coefficients is empty")
        super().__init__(params, lr, momentum, weight_decay, nesterov, **placement)

    def _update(
        self, number: int, value: Tensor, grad: Tensor, lr: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        step, state = self._with_momentum(number, grad)
        step, scale = self._orthogonal(number, step)
        return value * (1 - lr * self.weight_decay) - step * (lr * scale), state

    def _orthogonal(self, number: int, step: Tensor) -> tuple[Tensor, float]:
        """The step of parameter `number`, and its scale. Only this needs all elements at once."""
        rows, columns = math.prod(step.shape[:1]), math.prod(step.shape[1:])
        matrix = step.reshape(rows, columns).newton_schulz(self.ns_steps, self.ns_coefficients)
        return matrix.reshape(step.shape), math.sqrt(max(1.0, rows / max(1, columns)))
