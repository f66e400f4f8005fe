"""Learning-rate schedules: formulas of a step count, which is itself a tensor, or of a metric."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tinygrad.config import no_grad
from tinygrad.dtype import dtypes
from tinygrad.nn import checks
from tinygrad.nn.optim.base import Optimizer
from tinygrad.nn.optim.group import members_of
from tinygrad.tensor import Tensor
from tinygrad.tensor.convert import choice
from tinygrad.tensor.writing import atomic


class _SetsRate:
    def __init__(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(
                f"{type(self).__name__}: expected an optimizer, got {type(optimizer).__name__}"
            )
        self.optimizer = optimizer

    def _take_over(self) -> None:
        self._token = object()  # the optimizer must not hold the schedule, or it would save it
        for member in members_of(self.optimizer):
            member._schedule = self._token

    def _check_newest(self) -> None:
        if any(member._schedule is not self._token for member in members_of(self.optimizer)):
            raise RuntimeError(
                f"{type(self).__name__}.step: its optimizer has been given a newer schedule, and "
                "schedules do not combine. Use warmup_steps, or derive one from LRSchedule"
            )


class LRSchedule(_SetsRate):
    """The base of schedules by formula. It sets `optimizer.lr` to `base_lr * factor(steps)`.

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
        super().__init__(optimizer)
        self.base_lr = Tensor(self._first_base(), requires_grad=False)
        self.steps = Tensor(0, self.base_lr.device, dtypes.int32)
        self.base_lr.realize(*self._set_rate())
        self._take_over()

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
        self._check_newest()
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


class LambdaLR(LRSchedule):
    """Multiplies the rate by a Python function of the step count, or for a group by one each.

    The count is read, so call `step` outside `TinyJit`.

    >>> schedule = nn.optim.LambdaLR(opt := nn.optim.SGD([Tensor([1.0])], lr=1), lambda n: 0.5**n)
    >>> schedule.step()
    >>> opt.lr.item()
    0.5
    """

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
    ) -> None:
        self._functions = tuple(lr_lambda) if isinstance(lr_lambda, Sequence) else (lr_lambda,)
        if len(self._functions) not in (1, count := len(members_of(optimizer))):
            raise ValueError(
                f"LambdaLR: expected 1 or {count} functions, not {len(self._functions)}"
            )
        super().__init__(optimizer)

    def factor(self, steps: Tensor) -> Tensor:
        counts = [int(count) for count in steps._read("LambdaLR.step").flat]
        factors = [checks.number(self, "a factor", f(n)) for n in counts for f in self._functions]
        return Tensor(factors, steps.device, steps.dtype)


class ReduceLROnPlateau(_SetsRate):
    """Multiplies the rate by `factor` when a metric has not improved for over `patience` steps.

    It must improve by `threshold`: a share of the best so far, or with "abs" an amount. After a
    cut, `cooldown` steps are not counted.

    >>> opt = nn.optim.SGD([Tensor([1.0])], lr=1)
    >>> schedule = nn.optim.ReduceLROnPlateau(opt, factor=0.5, patience=1)
    >>> for loss in (3, 2, 2, 2):
    ...     schedule.step(loss)
    >>> opt.lr.item()
    0.5
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float = 0.0,
        eps: float = 1e-8,
    ) -> None:
        super().__init__(optimizer)
        name, rate = type(self).__name__, optimizer.lr
        self._sign = 1 if choice(name, mode, "mode", ("min", "max")) == "min" else -1
        self._is_relative = choice(name, threshold_mode, "threshold_mode", ("rel", "abs")) == "rel"
        self._factor = checks.number(self, "factor", factor, below=1)
        self._patience = checks.count(self, "patience", patience)
        self._cooldown = checks.count(self, "cooldown", cooldown)
        self._threshold = checks.number(self, "threshold", threshold)
        self._min_lr, self._eps = (
            checks.number(self, "min_lr", min_lr),
            checks.number(self, "eps", eps),
        )
        self.best = Tensor(self._sign * math.inf, rate.device, rate.dtype, requires_grad=False)
        self.bad_steps, self.cooling = (Tensor(0, rate.device, dtypes.int32) for _ in range(2))
        self._take_over()

    @atomic
    @no_grad()
    def step(self, metrics: float | Tensor) -> None:
        """Note one value of the metric. With a tensor, this works inside `TinyJit`.

        >>> schedule = nn.optim.ReduceLROnPlateau(nn.optim.SGD([Tensor([1.0])]))
        >>> schedule.step(Tensor(2.0))
        >>> schedule.best.item()
        2.0
        """
        self._check_newest()
        best, rate = self.best, self.optimizer.lr
        value = Tensor(metrics, best.device, best.dtype).reshape(())
        margin = self._threshold * (
            best.isfinite().where(best.abs(), 0) if self._is_relative else 1
        )
        is_better = value * self._sign < best * self._sign - margin
        bad_steps = (is_better | (self.cooling > 0)).where(0, self.bad_steps + 1)
        is_cut, lower = bad_steps > self._patience, (rate * self._factor).maximum(self._min_lr)
        self.optimizer.lr = (is_cut & (rate - lower > self._eps)).where(lower, rate)
        best.assign(is_better.where(value, best)).realize(
            self.bad_steps.assign(is_cut.where(0, bad_steps)),
            self.cooling.assign(is_cut.where(self._cooldown, (self.cooling - 1).maximum(0))),
            *(member.lr for member in members_of(self.optimizer)),
        )
