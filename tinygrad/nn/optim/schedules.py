"""Learning-rate schedules: each is a formula of a step count that is itself a tensor."""

from __future__ import annotations

import math

from tinygrad.config import no_grad
from tinygrad.dtype import dtypes
from tinygrad.nn import checks
from tinygrad.nn.optim.base import Optimizer
from tinygrad.nn.optim.group import members_of
from tinygrad.tensor import Tensor
from tinygrad.tensor.writing import atomic


class LRSchedule:
    """The base of all schedules. It sets `optimizer.lr` to `base_lr * factor(steps)`.

    It does so at once and after each `step`, whatever else has set the rate. `base_lr` is the rate
    that the optimizer had, and `steps` counts from 0. For a schedule of your own, define `factor`.

    >>> class Harmonic(nn.optim.LRSchedule):
    ...     def factor(self, steps):
    ...         return 1 / (steps + 1)
    >>> schedule = Harmonic(opt := nn.optim.SGD([Tensor([1.0])], lr=1))
    >>> schedule.step()
    >>> opt.lr.item()
    0.5
    """

    def __init__(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(
                f"{type(self).__name__}: expected an optimizer, got {type(optimizer).__name__}"
            )
        self.optimizer = optimizer
        self.base_lr = Tensor(self._first_base(), requires_grad=False)
        self.steps = Tensor(0, self.base_lr.device, dtypes.int32)
        self.base_lr.realize(*self._set_rate())
        self._token = object()  # the optimizer must not hold the schedule, or it would save it
        for member in members_of(optimizer):
            member._schedule = self._token

    def factor(self, steps: Tensor) -> Tensor:
        """What `base_lr` is multiplied by after so many steps, which come as floats.

        >>> schedule = nn.optim.StepLR(nn.optim.SGD([Tensor([1.0])]), step_size=2, gamma=0.5)
        >>> schedule.factor(Tensor.arange(5.0)).tolist()
        [1.0, 1.0, 0.5, 0.5, 0.25]
        """
        raise NotImplementedError(f"{type(self).__name__}: a schedule must define factor(steps)")

    def step(self) -> None:
        """Count one step and set the next rate. Call it after the optimizer's `step`.

        >>> schedule = nn.optim.WarmupLR(opt := nn.optim.SGD([Tensor([1.0])], lr=1), 4)
        >>> schedule.step()
        >>> schedule.steps.item(), opt.lr.item()
        (1, 0.5)
        """
        Tensor.realize(*self.schedule_step())

    @atomic
    def schedule_step(self) -> list[Tensor]:
        """Make the writes of `step`, and give the tensors to realize.

        >>> schedule = nn.optim.WarmupLR(opt := nn.optim.SGD([Tensor([1.0])], lr=1), 4)
        >>> opt.lr.realize(*schedule.schedule_step()).item()
        0.5
        """
        if any(member._schedule is not self._token for member in members_of(self.optimizer)):
            raise RuntimeError(
                f"{type(self).__name__}.step: its optimizer has been given a newer schedule, and "
                "schedules do not combine. Use warmup_steps, or derive one from LRSchedule"
            )
        self.steps.assign(self.steps + 1)
        return self._set_rate()

    def _first_base(self) -> Tensor:
        return self.optimizer.lr

    def _rate(self, steps: Tensor) -> Tensor:
        return self.base_lr * self.factor(steps)

    @no_grad()
    def _set_rate(self) -> list[Tensor]:
        self.optimizer.lr = self._rate(self.steps.cast(self.base_lr.dtype))
        return [self.steps, *(member.lr for member in members_of(self.optimizer))]


def _warm_up(steps: Tensor, length: int) -> Tensor:
    """It starts above 0, so that the first step is not wasted."""
    return ((steps + 1) / max(1, length)).minimum(1)


def _rise(progress: Tensor) -> Tensor:
    """Half a cosine from 0 to 1, flat outside. Written as a square, it stays exact near 0."""
    return (progress.maximum(0).minimum(1) * (math.pi / 2)).sin().square()


class WarmupLR(LRSchedule):
    """Rises in a straight line, to reach the optimizer's rate on step `warmup_steps`, and stays.

    >>> schedule = nn.optim.WarmupLR(nn.optim.SGD([Tensor([1.0])]), warmup_steps=4)
    >>> print(schedule.factor(Tensor.arange(6.0)).numpy())
    [0.25 0.5  0.75 1.   1.   1.  ]
    """

    def __init__(self, optimizer: Optimizer, warmup_steps: int) -> None:
        self._warmup_steps = checks.count(self, "warmup_steps", warmup_steps)
        super().__init__(optimizer)

    def factor(self, steps: Tensor) -> Tensor:
        return _warm_up(steps, self._warmup_steps)


class StepLR(LRSchedule):
    """Multiplies the rate by `gamma` every `step_size` steps. The first few may be a warm-up.

    >>> schedule = nn.optim.StepLR(nn.optim.SGD([Tensor([1.0])]), step_size=2)
    >>> print(schedule.factor(Tensor.arange(5.0)).numpy())
    [1.   1.   0.1  0.1  0.01]
    """

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, *, warmup_steps: int = 0
    ) -> None:
        self._step_size = checks.count(self, "step_size", step_size, least=1)
        self._gamma = checks.number(self, "gamma", gamma)
        self._warmup_steps = checks.count(self, "warmup_steps", warmup_steps)
        super().__init__(optimizer)

    def factor(self, steps: Tensor) -> Tensor:
        drops = (steps.int() // self._step_size).cast(steps.dtype)
        return self._gamma**drops * _warm_up(steps, self._warmup_steps)


class CosineAnnealingLR(LRSchedule):
    """Falls along half a cosine, to reach `eta_min` after `T_max` steps, and stays there.

    The first `warmup_steps` of those rise from `eta_min` in a straight line instead.

    >>> schedule = nn.optim.CosineAnnealingLR(nn.optim.SGD([Tensor([1.0])]), 5, warmup_steps=2)
    >>> print(schedule.factor(Tensor.arange(7.0)).numpy())
    [0.5  1.   1.   0.75 0.25 0.   0.  ]
    """

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, *, warmup_steps: int = 0
    ) -> None:
        self._warmup_steps = checks.count(self, "warmup_steps", warmup_steps)
        self._total_steps = checks.count(self, "T_max", T_max, least=warmup_steps + 1)
        self._eta_min = checks.number(self, "eta_min", eta_min)
        super().__init__(optimizer)

    def factor(self, steps: Tensor) -> Tensor:
        remaining = (self._total_steps - steps) / (self._total_steps - self._warmup_steps)
        return _rise(remaining) * _warm_up(steps, self._warmup_steps)

    def _rate(self, steps: Tensor) -> Tensor:
        return (self.base_lr - self._eta_min) * self.factor(steps) + self._eta_min


class OneCycleLR(LRSchedule):
    """Rises from `max_lr / div_factor` to `max_lr`, then ends `final_div_factor` below its start.

    Both parts are half a cosine, and the rise takes `pct_start` of the steps (Smith and Topin,
    2019). The last rate stays. `max_lr` is the `base_lr`: for a group, it may be a list.

    >>> schedule = nn.optim.OneCycleLR(nn.optim.SGD([Tensor([1.0])]), 0.1, 6, pct_start=0.5)
    >>> print(schedule.factor(Tensor.arange(6.0)).numpy())
    [0.04 0.52 1.   0.75 0.25 0.  ]
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | list[float],
        total_steps: int,
        *,
        pct_start: float = 0.3,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
    ) -> None:
        peaks = max_lr if isinstance(max_lr, list | tuple) else [max_lr]
        self._peaks = tuple(checks.number(self, "max_lr", peak) for peak in peaks)
        self._last_step = checks.count(self, "total_steps", total_steps, least=1) - 1
        self._peak_step = checks.number(self, "pct_start", pct_start, below=1) * total_steps - 1
        for name, divisor in (("div_factor", div_factor), ("final_div_factor", final_div_factor)):
            if not checks.number(self, name, divisor):
                raise ValueError(f"OneCycleLR: {name} must be above 0")
        self._start, self._end = 1 / div_factor, 1 / div_factor / final_div_factor
        super().__init__(optimizer)

    def _first_base(self) -> Tensor:
        rates = self.optimizer.lr
        if len(self._peaks) not in (1, len(rates)):
            raise ValueError(
                f"OneCycleLR: max_lr has {len(self._peaks)} rates, for {len(rates)} optimizer(s)"
            )
        return Tensor(self._peaks, rates.device, rates.dtype).expand(rates.shape)

    def factor(self, steps: Tensor) -> Tensor:
        remaining = (self._last_step - steps) / (self._last_step - self._peak_step)
        falling = _rise(remaining) * (1 - self._end) + self._end
        if self._peak_step <= 0:
            return falling
        rising = _rise(steps / self._peak_step) * (1 - self._start) + self._start
        return (steps < self._peak_step).where(rising, falling)
