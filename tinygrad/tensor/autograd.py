"""Marking tensors, and asking for gradients."""

from __future__ import annotations

from typing import Self

from tinygrad.engine import autodiff
from tinygrad.errors import DTypeError, GradientError, ShapeError
from tinygrad.tensor import arguments
from tinygrad.tensor.base import Base
from tinygrad.uop import build
from tinygrad.uop.node import UOp


class Autograd(Base):
    @property
    def requires_grad(self) -> bool | None:
        """True if marked or computed from a marked tensor, False if opted out, else None."""
        return True if self._value.marked else self._here()._requires_grad

    @requires_grad.setter
    def requires_grad(self, mode: bool | None) -> None:
        self.requires_grad_(mode)

    def requires_grad_(self, mode: bool | None = True) -> Self:
        """Integer and bool tensors are never differentiated, so marking one opts it out."""
        node = self._value
        if not node.marked or node.leaf:
            self._mark(None if mode is None else bool(mode) and self.dtype.is_float)
        elif not mode:
            raise GradientError(
                "requires_grad_: this tensor is computed from a marked one. Use detach()"
            )
        return self

    def is_param_(self, mode: bool = True) -> Self:
        return self.requires_grad_(mode)

    @property
    def grad(self) -> Self | None:
        """What `backward` has added up for this tensor."""
        return self._get_grad()

    @grad.setter
    def grad(self, grad: Self | None) -> None:
        if grad is not None:
            self._check_like("grad", grad)
            grad = grad.cast(self.dtype)
        self._set_grad(grad)

    def _check_like(self, op: str, other: Base) -> None:
        if not isinstance(other, Base):
            raise TypeError(f"{op}: expected a tensor, got {type(other).__name__}")
        arguments.same_device(op, self._node, other._node)
        if other.shape != self.shape:
            raise ShapeError(f"{op}: the gradient has shape {other.shape}, not {self.shape}")

    def _seed(self, op: str, gradient: Base | None) -> UOp:
        if not self.dtype.is_float:
            raise DTypeError(f"{op}: only floats can be differentiated, not {self.dtype}")
        if gradient is not None:
            self._check_like(op, gradient)
            return gradient._value.cast(self.dtype)
        if self.numel() != 1:
            raise ShapeError(
                f"{op}: shape {self.shape} is not a scalar. Reduce it, or pass gradient="
            )
        return build.full_like(self._node, 1)

    def gradient(self, *targets: Base, gradient: Base | None = None) -> list[Self]:
        """The gradient of this tensor with respect to each target, marked or not.

        >>> x = Tensor([1.0, 2.0])
        >>> (x * x).sum().gradient(x)[0].tolist()
        [2.0, 4.0]
        """
        seed, chosen = self._seed("gradient", gradient), arguments.unpacked(targets)
        for target in chosen:
            if not (isinstance(target, Base) and target.dtype.is_float):
                raise DTypeError(f"gradient: a target must be a float tensor, not {target!r}")
        found = autodiff.gradient(self._value, seed, [target._value for target in chosen])
        return [self._of(node.alias()) for node in found]

    def backward(
        self, gradient: Base | None = None, retain_graph: bool = False, create_graph: bool = False
    ) -> Self:
        """Add to `.grad` of each marked leaf behind this tensor.

        If there is none, do so for each unmarked float tensor that the program still holds.
        """
        autodiff.backward(self._value, self._seed("backward", gradient), retain_graph, create_graph)
        return self
