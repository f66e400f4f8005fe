"""Limited-memory BFGS, with its recursion as two triangular solves (Byrd and others, 1994)."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tinygrad.config import Scope, no_grad
from tinygrad.nn import checks
from tinygrad.nn.optim.base import Optimizer
from tinygrad.tensor import Tensor
from tinygrad.tensor.convert import choice

MIN_CURVATURE = 1e-10  # of a move that is worth remembering
DECREASE, FLATNESS = 1e-4, 0.9  # the constants of Wolfe's two conditions
MAX_TRIALS = 25  # of one line search


class _Trial(NamedTuple):
    distance: float
    loss: float
    slope: float
    gradient: Tensor


class LBFGS(Optimizer):
    """A quasi-Newton method for a loss without noise. A step makes up to `max_iter` moves.

    `line_search_fn` may be "strong_wolfe". It keeps `2 * history_size` copies of the parameters.

    >>> opt = nn.optim.LBFGS([w := Tensor([5.0])])
    >>> def closure():
    ...     opt.zero_grad()
    ...     return (w - 2).square().sum().backward()
    >>> opt.step(closure).item(), round(w.item(), 4)
    (9.0, 2.0)
    """

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1.0,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        self.max_iter = checks.count(self, "max_iter", max_iter, least=1)
        self.max_eval = checks.count(self, "max_eval", max_eval or max_iter * 5 // 4, least=1)
        self.tolerance_grad = checks.number(self, "tolerance_grad", tolerance_grad)
        self.tolerance_change = checks.number(self, "tolerance_change", tolerance_change)
        rows = checks.count(self, "history_size", history_size, least=1)
        if line_search_fn is not None:
            choice("LBFGS", line_search_fn, "line_search_fn", ("strong_wolfe",))
        self.line_search_fn = line_search_fn
        super().__init__(params, lr)
        if self.master:
            raise TypeError("LBFGS: 16-bit parameters are too coarse. Cast them to float32")
        size, dtype = sum(param.numel() for param in self.params), self.lr.dtype
        self.move, self.gradient = (self._zeros((size,), dtype) for _ in range(2))  # the last ones
        # Past moves, the change of the gradient over each, and their products. The newest is last.
        self.moves, self.changes = (self._zeros((rows, size), dtype) for _ in range(2))
        self.products = self._zeros((rows, rows), dtype)

    def schedule_step(self) -> list[Tensor]:
        """It raises: this optimizer moves only by `step(closure)`, and is in no group.

        >>> nn.optim.LBFGS([Tensor([1.0])]).schedule_step()
        Traceback (most recent call last):
        TypeError: LBFGS: call step(closure)...
        """
        raise TypeError("LBFGS: call step(closure), since it needs the loss at several points")

    def step(self, closure: Callable[[], Tensor]) -> Tensor:  # type: ignore[override]
        """Give the first loss. `closure` calls `zero_grad` and `backward`, and gives the loss.

        A step reads values, so put `TinyJit` on the closure.

        >>> opt = nn.optim.LBFGS([w := Tensor([3.0])], line_search_fn="strong_wolfe")
        >>> opt.step(TinyJit(lambda: opt.zero_grad() or w.square().sum().backward())).item()
        9.0
        """
        if len(self.params) != self._count or not all(p.requires_grad for p in self.params):
            raise RuntimeError("LBFGS: a parameter was frozen or unfrozen. Build a new optimizer")
        losses: list[Tensor] = []

        def evaluate() -> tuple[float, Tensor]:
            with Scope(recording=True):
                losses.append(closure().detach())
            gradient = self._flat(p.zeros_like() if p.grad is None else p.grad for p in self.params)
            return losses[-1].realize(gradient).item(), gradient

        with no_grad():
            (loss, gradient), left = evaluate(), self.max_iter
            while left and not gradient.abs().max().item() <= self.tolerance_grad:
                before, left = loss, left - 1
                if not (found := self._moved(evaluate, loss, gradient, is_last=not left)):
                    break
                loss, gradient = found
                change = min(abs(loss - before), self.move.abs().max().item())
                if len(losses) >= self.max_eval or change < self.tolerance_change:
                    break
        return losses[0]

    def _flat(self, tensors: Iterable[Tensor]) -> Tensor:
        first, *others = (x.flatten().cast(self.lr.dtype) for x in tensors)
        flat: Tensor = first.cat(*others).clone()
        return flat

    def _moved(
        self, evaluate: Callable[[], tuple[float, Tensor]], loss: float, g: Tensor, is_last: bool
    ) -> tuple[float, Tensor] | None:
        """Make one move, and give the loss and the gradient after it if another may follow."""
        self._remember(g)
        start, way = self._flat(self.params).realize(), self._direction(g).realize()
        slope, distance = (g @ way).item(), self.lr.item()
        if not self.products[-1, -1].item():
            distance /= max(1, g.abs().sum().item())
        if slope > -self.tolerance_change:
            return None

        def go(distance: float) -> None:
            parts = (start + self.move.assign(way * distance)).split(
                [p.numel() for p in self.params]
            )
            pairs = zip(self.params, parts, strict=True)
            self.move.realize(*(p.assign(part.reshape(p.shape)) for p, part in pairs))

        def attempt(distance: float) -> _Trial:
            go(distance)
            loss, gradient = evaluate()
            return _Trial(distance, loss, (gradient @ way).item(), gradient)

        if self.line_search_fn is None:
            go(distance)
            return None if is_last else evaluate()
        best = _searched(attempt, _Trial(0, loss, slope, g), distance)
        go(best.distance)
        return best.loss, best.gradient

    def _remember(self, gradient: Tensor) -> None:
        change = gradient - self.gradient
        if (change @ self.move).item() > MIN_CURVATURE:
            self.moves.assign(self.moves[1:].cat(self.move[None]))
            self.changes.assign(self.changes[1:].cat(change[None]))
            older = self.products[1:, 1:].pad((0, 0, 0, 1))
            self.products.assign(older.cat((self.moves @ change)[:, None], dim=1))
        self.moves.realize(
            self.changes, self.products, self.gradient.assign(gradient), self.move.zero_()
        )

    def _direction(self, gradient: Tensor) -> Tensor:
        curvatures, newest = self.products.diagonal(), self.changes[-1]
        triangle = self.products + (curvatures == 0).cast(curvatures.dtype).diag()
        shares = triangle.solve_triangular(self.moves @ -gradient, upper=True)
        scale = (curvatures[-1] > 0).where(curvatures[-1] / (newest @ newest), 1)
        way = (-gradient - shares @ self.changes) * scale
        rest = curvatures * shares - self.changes @ way
        return way + triangle.T.solve_triangular(rest, upper=False) @ self.moves


def _searched(attempt: Callable[[float], _Trial], start: _Trial, distance: float) -> _Trial:
    """Double the distance until a minimum is enclosed, then close in on it by parabolas."""
    best, bound = start, None
    for _ in range(MAX_TRIALS):
        new = attempt(distance)
        if not (
            new.loss <= start.loss + DECREASE * distance * start.slope and new.loss < best.loss
        ):
            bound = new
        elif abs(new.slope) <= -FLATNESS * start.slope:
            return new
        else:
            is_past = new.slope * (new.distance - best.distance) > 0
            best, bound = new, best if is_past else bound
        if bound is None:
            distance *= 2
            continue
        fall = -best.slope * (gap := bound.distance - best.distance)
        bend = bound.loss - best.loss + fall
        share = fall / (2 * bend) if 0 < bend < math.inf else 0.5
        distance = best.distance + gap * min(max(share, 0.1), 0.9)
    return best
