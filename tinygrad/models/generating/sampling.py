"""Choose the next token from its logits, on the device, and without sorting the vocabulary."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass

from tinygrad import Tensor
from tinygrad.mesh import DeviceLike

_TINY = 1e-30  # a setting below this could round to 0 in float32
_NO_TOKEN = -1


@dataclass(frozen=True)
class Sampling:
    temperature: float = 0.0
    top_k: int | None = None
    top_p: float = 1.0
    min_p: float = 0.0  # the least chance that is kept, as a share of the greatest

    def __post_init__(self) -> None:
        if not (isinstance(self.temperature, numbers.Real) and 0 <= self.temperature < math.inf):
            raise ValueError(f"temperature must be 0 or more, not {self.temperature!r}")
        is_count = isinstance(self.top_k, numbers.Integral) and self.top_k > 0
        if not (self.top_k is None or is_count):
            raise ValueError(f"top_k must be a whole number above 0, not {self.top_k!r}")
        if not (isinstance(self.top_p, numbers.Real) and 0 < self.top_p <= 1):
            raise ValueError(f"top_p must be above 0 and at most 1, not {self.top_p!r}")
        if not (isinstance(self.min_p, numbers.Real) and 0 <= self.min_p <= 1):
            raise ValueError(f"min_p must be from 0 to 1, not {self.min_p!r}")

    def arguments(self, device: DeviceLike) -> tuple[Tensor | None, ...]:
        """For `choose`. They are tensors, so that a jitted step serves any values."""
        values = (self.temperature, self.top_k, self.top_p if self.top_p < 1 else None, self.min_p)
        return tuple(
            Tensor(max(float(value), _TINY), device, "float32").realize()
            if value and self.temperature
            else None
            for value in values
        )


def choose(
    logits: Tensor,
    temperature: Tensor | None = None,
    top_k: Tensor | None = None,
    top_p: Tensor | None = None,
    min_p: Tensor | None = None,
) -> Tensor:
    """Each row's likeliest token, or with a temperature one row's draw. See `checked_token`."""
    if temperature is None:
        token = logits.argmax(-1)
    else:
        token = chances(logits, temperature, top_k, top_p, min_p).multinomial(1)[0]
    # The choice needs this maximum too, and one NaN among the logits makes it NaN.
    return logits.max(-1).isfinite().where(token, _NO_TOKEN)


def with_likeliest(logits: Tensor) -> tuple[Tensor, Tensor]:
    """From a step's (batch, 1, vocabulary): each row's logits, and its greedy token."""
    return (own := logits[:, 0].contiguous()), choose(own)


def checked_token(token: int) -> int:
    """What `choose` gave. A fault comes in the token's place, so that it costs no second read."""
    if token == _NO_TOKEN:
        raise ValueError(
            "generate: the logits are NaN or infinite, so no token can be chosen. "
            "The weights may hold NaN, or have overflowed their dtype"
        )
    return token


def chances(
    logits: Tensor,
    temperature: Tensor,
    top_k: Tensor | None,
    top_p: Tensor | None,
    min_p: Tensor | None = None,
) -> Tensor:
    """Weights in proportion to the tokens' probabilities. top-k, top-p and min-p apply in turn."""
    gaps = (logits.max() - logits).float().contiguous()
    weights = (-gaps / temperature).exp()
    if top_k is not None:
        weights = _best(gaps, gaps.ones_like(), top_k).where(weights, 0)
    if top_p is not None:
        weights = weights.contiguous()
        weights = _best(gaps, weights, top_p * weights.sum()).where(weights, 0)
    return weights if min_p is None else (weights >= min_p).where(weights, 0)


def _best(gaps: Tensor, mass: Tensor, goal: Tensor) -> Tensor:
    """Marks the fewest tokens with the smallest gaps whose mass reaches `goal`, and their ties.

    Floats that are not negative are ordered as their bits are. So the last gap to keep is found a
    bit at a time, as the largest that leaves less than `goal` strictly before it.
    """
    ranks = gaps.bitcast("int32")
    last = Tensor(0, gaps.device, "int32")
    for bit in reversed(range(31)):
        trial = last + (1 << bit)
        last = ((ranks < trial).where(mass, 0).sum() < goal).where(trial, last).contiguous()
    return ranks <= last
