"""Optimizers. A step writes to the parameters, in place where nothing needs their old values."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable

from tinygrad.config import no_grad
from tinygrad.dtype import DType, dtypes, widened
from tinygrad.tensor import Tensor

__all__ = ["SGD", "Adam", "AdamW", "Optimizer"]


class Optimizer(ABC):
    """Marks the unmarked tensors among `params`, and trains all but those that opted out."""

    def __init__(self, params: Iterable[Tensor], lr: float) -> None:
        name = type(self).__name__
        if isinstance(params, Tensor):
            raise TypeError(f"{name}: expected a list of tensors, got one tensor")
        tensors = list({id(param): param for param in params}.values())
        for tensor in tensors:
            if not isinstance(tensor, Tensor):
                raise TypeError(
                    f"{name}: expected tensors, got {type(tensor).__name__}. "
                    "Use nn.state.get_parameters(model)"
                )
        self.params = [t for t in tensors if t.requires_grad is not False and t.dtype.is_float]
        if not self.params:
            raise ValueError(f"{name}: there are no parameters to train")
        if len(devices := sorted({param.device for param in self.params})) > 1:
            raise ValueError(
                f"{name}: the parameters are on different devices: {', '.join(devices)}"
            )
        self._check("lr", lr)
        for param in self.params:
            param.requires_grad = True
        # Running statistics and the like are realized with each step, so that they never lag.
        self._untrained = [tensor for tensor in tensors if not tensor.requires_grad]
        is_double = any(param.dtype is dtypes.float64 for param in self.params)
        self._lr = Tensor(
            [lr], devices[0], dtypes.float64 if is_double else dtypes.float32, requires_grad=False
        )

    def _check(self, name: str, value: float, below: float = float("inf")) -> float:
        if not 0 <= value < below:
            raise ValueError(
                f"{type(self).__name__}: {name} must be from 0 up to {below}, not {value}"
            )
        return value

    @property
    def lr(self) -> Tensor:
        """The learning rate. It is a tensor, so a jitted step sees each new value."""
        return self._lr

    @lr.setter
    def lr(self, value: float | Tensor) -> None:
        if value is not self._lr:
            with no_grad():
                self._lr.assign(value)

    def _zeros(self, shape: tuple[int, ...], dtype: DType) -> Tensor:
        """State is kept in at least float32."""
        return Tensor.zeros(
            shape, device=self._lr.device, dtype=widened(dtype), requires_grad=False
        )

    def _state(self) -> list[Tensor]:
        return [self._zeros(param.shape, param.dtype) for param in self.params]

    def zero_grad(self) -> None:
        for param in self.params:
            param.grad = None

    def step(self) -> None:
        """Update each parameter that has a gradient."""
        Tensor.realize(*self.schedule_step())

    def schedule_step(self) -> list[Tensor]:
        """Make the step's writes, and give the tensors that are to be realized."""
        if not Tensor.training:
            raise RuntimeError(
                f"{type(self).__name__}.step: not in training mode. "
                "Wrap the step in `with Tensor.train():` or `with Context(TRAINING=1):`"
            )
        written = [self._lr, *self._untrained]
        with no_grad():
            lr = self._lr.reshape()
            written += self._begin([param.grad is not None for param in self.params])
            for number, param in enumerate(self.params):
                if (grad := param.grad) is not None:
                    dtype: DType = widened(param.dtype)
                    new, state = self._update(
                        number, param.cast(dtype), grad.cast(dtype), lr.cast(dtype)
                    )
                    written += [param.assign(new), *state]
        return written

    def _begin(self, is_updated: list[bool]) -> list[Tensor]:
        """Write the state that all parameters have in common, and give it."""
        return []

    @abstractmethod
    def _update(
        self, number: int, value: Tensor, grad: Tensor, lr: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """The next value of parameter `number`, and the state that was written on the way."""


class SGD(Optimizer):
    """Gradient descent with momentum. `classic` scales by `lr` before the momentum, not after."""

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        classic: bool = False,
    ) -> None:
        self.momentum = self._check("momentum", momentum)
        self.weight_decay = self._check("weight_decay", weight_decay)
        self.nesterov, self.classic = nesterov, classic
        super().__init__(params, lr)
        self.velocity = self._state() if momentum else []

    def _update(
        self, number: int, value: Tensor, grad: Tensor, lr: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        step = grad + value * self.weight_decay if self.weight_decay else grad
        step = step * lr if self.classic else step
        state = self.velocity[number : number + 1]
        for velocity in state:
            velocity.assign(velocity * self.momentum + step)
            step = step + velocity * self.momentum if self.nesterov else velocity
        return value - (step if self.classic else step * lr), state


class AdamW(Optimizer):
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019)."""

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        b1: float = 0.9,
        b2: float = 0.999,
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        self.b1, self.b2 = self._check("b1", b1, below=1), self._check("b2", b2, below=1)
        self.eps, self.weight_decay = (
            self._check("eps", eps),
            self._check("weight_decay", weight_decay),
        )
        super().__init__(params, lr)
        self.m, self.v = self._state(), self._state()
        # For each parameter, the same two averages taken of the constant 1. They are the bias
        # corrections 1 - b^t, which float32 would otherwise lose to cancellation.
        self.corrections = self._zeros((len(self.params), 2), self._lr.dtype)

    def _begin(self, is_updated: list[bool]) -> list[Tensor]:
        old = self.corrections
        is_first = Tensor.arange(2, device=old.device) == 0
        new = is_first.where(old * self.b1 + (1 - self.b1), old * self.b2 + (1 - self.b2))
        return [
            old.assign(
                new if all(is_updated) else Tensor(is_updated, old.device)[:, None].where(new, old)
            )
        ]

    def _update(
        self, number: int, value: Tensor, grad: Tensor, lr: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        m, v = self.m[number], self.v[number]
        m_weight, v_weight = (self.corrections[number, i].cast(value.dtype) for i in (0, 1))
        m.assign(m * self.b1 + grad * (1 - self.b1))
        v.assign(v * self.b2 + grad * grad * (1 - self.b2))
        if self.weight_decay:
            value = value * (1 - lr * self.weight_decay)
        return value - m * (lr / m_weight) / (v.sqrt() * v_weight.rsqrt() + self.eps), [m, v]


class Adam(AdamW):
    """Adam (Kingma and Ba, 2015)."""

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        b1: float = 0.9,
        b2: float = 0.999,
        eps: float = 1e-8,
    ) -> None:
        super().__init__(params, lr, b1, b2, eps, weight_decay=0.0)
