"""Several optimizers that act as one, each with its own parameters and settings."""

from __future__ import annotations

from typing import Any, Self

from tinygrad.config import no_grad
from tinygrad.errors import ShapeError
from tinygrad.nn import checks
from tinygrad.nn.optim.base import Optimizer
from tinygrad.tensor import Tensor
from tinygrad.tensor.writing import atomic


class _Rates(Tensor):
    """A copy of a group's learning rates, which passes a write on to the group."""

    _group: OptimizerGroup | None = None  # None in a tensor that is computed from the copy

    def assign(self, value: Any) -> Self:
        super().assign(value)
        self._pass_on()
        return self

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(index, value)
        self._pass_on()

    def _pass_on(self) -> None:
        if self._group is not None:
            self._group.lr = self


class OptimizerGroup(Optimizer):
    """Steps several optimizers in one schedule. `group[i]` is one of them.

    >>> layer = nn.Linear(2, 2)
    >>> group = nn.optim.OptimizerGroup(nn.optim.AdamW([layer.weight]), nn.optim.SGD([layer.bias]))
    >>> len(group.params), type(group[1]).__name__
    (2, 'SGD')
    """

    def __init__(self, *optimizers: Optimizer) -> None:
        if not optimizers:
            raise ValueError("OptimizerGroup: expected at least one optimizer")
        for optimizer in optimizers:
            if not isinstance(optimizer, Optimizer):
                raise TypeError(
                    f"OptimizerGroup: expected optimizers, got {type(optimizer).__name__}"
                )
        self.optimizers = optimizers

    def __getitem__(self, index: int) -> Optimizer:
        return self.optimizers[index]

    def __len__(self) -> int:
        return len(self.optimizers)

    @property  # type: ignore[misc]
    def params(self) -> list[Tensor]:
        """The parameters of all the optimizers.

        >>> nn.optim.OptimizerGroup(nn.optim.SGD([Tensor([1.0])])).params[0].shape
        (1,)
        """
        return checks.distinct_tensors(self, (p for o in self.optimizers for p in o.params))

    @property  # type: ignore[misc]
    def buffers(self) -> list[Tensor]:
        """The tensors that the optimizers were given and do not train.

        >>> len(nn.optim.OptimizerGroup(nn.optim.SGD([Tensor([1.0]), Tensor([1])])).buffers)
        1
        """
        return checks.distinct_tensors(self, (b for o in self.optimizers for b in o.buffers))

    @property
    def lr(self) -> Tensor:
        """One learning rate for each optimizer. Set it to one rate for all, or to one for each.

        >>> group = nn.optim.OptimizerGroup(*(nn.optim.SGD([Tensor([1.0])], r) for r in (1, 4)))
        >>> group.lr *= 0.5
        >>> group.lr.tolist()
        [0.5, 2.0]
        """
        first, *others = (member.lr for member in members_of(self))
        joined = first.cat(*(rate.to(first.device) for rate in others))
        rates = _Rates(joined, requires_grad=False)
        rates._group = self
        return rates

    @lr.setter
    def lr(self, value: float | Tensor) -> None:
        members = members_of(self)
        if not isinstance(value, Tensor) or value.numel() == 1:
            for member in members:
                member.lr = value
            return
        if value.shape != (len(members),):
            raise ShapeError(
                f"OptimizerGroup: lr must be one rate or {len(members)}, not shape {value.shape}"
            )
        with no_grad():
            for member, rate in zip(members, value.split(1), strict=True):
                member.lr = rate

    def zero_grad(self) -> None:
        for optimizer in self.optimizers:
            optimizer.zero_grad()

    @atomic
    def schedule_step(self) -> list[Tensor]:
        return [tensor for optimizer in self.optimizers for tensor in optimizer.schedule_step()]


def members_of(optimizer: Optimizer) -> list[Optimizer]:
    """The optimizer itself, or those in a group and in its inner groups."""
    if not isinstance(optimizer, OptimizerGroup):
        return [optimizer]
    return [member for inner in optimizer.optimizers for member in members_of(inner)]
