"""Marking tensors, and asking for gradients."""

from __future__ import annotations

from typing import Self

from tinygrad.errors import DTypeError, GradientError, ShapeError
from tinygrad.lazy import autodiff
from tinygrad.lazy.realize import lock
from tinygrad.tensor import arguments
from tinygrad.tensor.base import Base
from tinygrad.uop import build
from tinygrad.uop.custom import Custom
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import Op


class Autograd(Base):
    @property
    def requires_grad(self) -> bool | None:
        """True if marked or computed from a marked tensor, False if opted out, else None.

        >>> Tensor([1.0]).requires_grad, (Tensor([1.0], requires_grad=True) * 2).requires_grad
        (None, True)
        """
        return True if self._unread.needs_gradient else self._traced()._requires_grad

    @requires_grad.setter
    def requires_grad(self, mode: bool | None) -> None:
        self.requires_grad_(mode)

    def requires_grad_(self, mode: bool | None = True) -> Self:
        """Mark this tensor, or opt it out. Integer and bool tensors are always opted out.

        >>> Tensor([1.0]).requires_grad_().requires_grad
        True
        """
        node = self._unread
        if not node.needs_gradient or node.leaf:
            self._mark(None if mode is None else bool(mode) and self.dtype.is_float)
        elif not mode:
            raise GradientError(
                "requires_grad_: this tensor is computed from a marked one. Use detach()"
            )
        return self

    @property
    def is_leaf(self) -> bool:
        """False for a tensor that is computed from a marked one, and so gets no `grad`.

        >>> x = Tensor([1.0], requires_grad=True)
        >>> x.is_leaf, (x * 2).is_leaf
        (True, False)
        """
        return self._unread.leaf or not self._unread.needs_gradient

    @property
    def is_param(self) -> bool:
        """Whether an optimizer would train it: it holds floats, and has not opted out.

        >>> Tensor([1.0]).is_param, Tensor([1.0]).is_param_(False).is_param
        (True, False)
        """
        return self.dtype.is_float and self.requires_grad is not False

    @is_param.setter
    def is_param(self, mode: bool) -> None:
        self.requires_grad_(mode)

    def is_param_(self, mode: bool = True) -> Self:
        """Another name for `requires_grad_`: an optimizer leaves a tensor alone after False.

        >>> Tensor([1.0]).is_param_(False).requires_grad
        False
        """
        return self.requires_grad_(mode)

    @property
    def grad(self) -> Self | None:
        """What `backward` has added up for this tensor. Set it to None to start again.

        >>> x = Tensor([3.0], requires_grad=True)
        >>> _ = (x * x).backward()
        >>> x.grad.tolist()
        [6.0]
        """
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
        with lock:  # another thread's realize may drop history
            found = autodiff.gradient(self._value, seed, chosen)
        return [self._of(node.alias()) for node in found]

    def backward(
        self, gradient: Base | None = None, retain_graph: bool = False, create_graph: bool = False
    ) -> Self:
        """Add to `.grad` of each marked leaf behind this tensor, and return this tensor.

        If there is none, do so for each unmarked float tensor that the program still holds. Saved
        activations are freed unless `retain_graph`; a second call then computes them again. With
        `create_graph`, the gradients can be differentiated.

        >>> x = Tensor([1.0, 2.0], requires_grad=True)
        >>> (x * 3).sum().backward().item(), x.grad.tolist()
        (9.0, [3.0, 3.0])
        """
        seed = self._seed("backward", gradient)
        with lock:
            autodiff.backward(self._value, seed, retain_graph, create_graph)
        return self

    def contiguous_backward(self) -> Self:
        """The same value, whose gradient is computed into memory once. See `contiguous`.

        >>> x = Tensor([1.0, 2.0])
        >>> (x.contiguous_backward() * 3).sum().gradient(x)[0].tolist()
        [3.0, 3.0]
        """
        return self._of(Custom(_contiguous_share, self._value.detach(), self._value))


def _contiguous_share(g: UOp, y: UOp, x: UOp) -> list[UOp]:
    return [UOp(Op.CONTIGUOUS, (g,), None, g.shape, g.dtype, y.device)]
