"""Rotary position embeddings: each pair of a head's channels turns at its own frequency.

A model stretches its context by slowing the frequencies down: all of them ("linear"), or only those
that turned few times within the context that it was first trained on ("llama3" and "yarn").
"""

from __future__ import annotations

import math

from tinygrad import Tensor
from tinygrad.models.config import Config

Turn = tuple[Tensor, Tensor]  # the cosine and the sine of each position's angles
_TRAINED = "original_max_position_embeddings"


def _ramp(x: float, start: float, end: float) -> float:
    """0 up to `start`, 1 from `end`, and a straight line between."""
    return min(1.0, max(0.0, (x - start) / (end - start or 1e-3)))


def _llama3(scaling: Config, frequencies: list[float], trained: int) -> list[float]:
    """How much of the slowing each frequency gets, from 0 to 1."""
    few, many = scaling.number("low_freq_factor"), scaling.number("high_freq_factor")
    return [1 - _ramp(trained * frequency / math.tau, few, many) for frequency in frequencies]


def _yarn(scaling: Config, pairs: int, theta: float, trained: int) -> list[float]:
    """The same, on a ramp over the pairs' positions (Peng et al., 2023)."""

    def pair_that_turns(times: float) -> float:
        return pairs * math.log(trained / (times * math.tau), theta)

    first = pair_that_turns(scaling.number("beta_fast", 32))
    last = pair_that_turns(scaling.number("beta_slow", 1))
    if scaling.flag("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    return [_ramp(pair, max(first, 0), min(last, 2 * pairs - 1)) for pair in range(pairs)]


class Rope:
    def __init__(self, config: Config, width: int, context: int) -> None:
        if width % 2:
            config.refuse("head_dim", f"a head's width must be even, and it is {width}")
        # transformers 5 keeps in rope_parameters what was rope_theta and rope_scaling before.
        is_old = config.get("rope_parameters") is None
        scaling = config.section("rope_scaling" if is_old else "rope_parameters")
        for options in (config, scaling):
            options.require(partial_rotary_factor=1.0)
        theta = scaling.number("rope_theta", config.number("rope_theta", 10_000))
        if config.number("rope_theta", theta) != theta:
            config.refuse("rope_theta", f"it conflicts with the nested rope_theta={theta}")
        if theta <= 1:
            config.refuse("rope_theta", "expected a number above 1")
        kinds = ("default", "linear", "llama3", "yarn")
        kind = scaling.choice("rope_type", kinds, scaling.choice("type", kinds, "default"))

        pairs = width // 2
        frequencies = [theta ** (-pair / pairs) for pair in range(pairs)]
        factor = 1.0 if kind == "default" else scaling.number("factor")
        shares, self.gain = [1.0] * pairs, 1.0
        if kind == "llama3":
            shares = _llama3(scaling, frequencies, scaling.count(_TRAINED))
        if kind == "yarn":
            shares = _yarn(scaling, pairs, theta, scaling.count(_TRAINED, context))
            self.gain = scaling.number("attention_factor", 1 + 0.1 * math.log(max(factor, 1)))
        scaling.finish()
        self.frequencies = tuple(
            frequency * (1 - share + share / factor)
            for frequency, share in zip(frequencies, shares, strict=True)
        )

    def __call__(self, positions: Tensor) -> Turn:
        frequencies = Tensor(self.frequencies, positions.device, "float32")
        angles = positions.float()[:, None, :, None] * frequencies
        # Every layer reads these, so they are computed once.
        return (angles.cos() * self.gain).contiguous(), (angles.sin() * self.gain).contiguous()


def rotate(x: Tensor, turn: Turn) -> Tensor:
    """Channel i pairs with channel i + width / 2, as in Hugging Face's checkpoints."""
    (first, second), (cos, sin) = x.chunk(2, dim=-1), turn
    turned: Tensor = (first * cos - second * sin).cat(second * cos + first * sin, dim=-1)
    return turned
