"""Uses of a Python number that changes at each step, and a count of the programs that they need."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

Use = Callable[[Any, Any], Any]  # of a (16, 16) float tensor, and the number

NAME = "cost of a changing scalar"
# Whole values, 0 and 1 are among them, since those tempt an op to specialise.
FLOATS = (0.3, 0.7, 0.5, 1.0, 2.0, 0.0, 3.0, -1.0, 1e-8, 123.456)
SHARES = (0.3, 0.7, 0.5, 0.1, 0.25, 0.999)
# `pow` has formulas for a few exponents, such as 2 and 0.5. Each of those is one more program.
EXPONENTS = (0.3, 0.7, 1.5, 2.5, 4.0, 7.0, -2.5)
INTS = (5, 7, 0, 1, 2, 3, 4, 8)


def _written(x: Any, key: Any, value: Any) -> Any:
    y = x.clone()
    y[key] = value
    return y


def _trained(x: Any, optimizer: str, **settings: float) -> Any:
    """The weights after a step, with settings that were changed after the optimizer was made."""
    from tinygrad import nn

    weights = x.clone()
    opt = getattr(nn.optim, optimizer)([weights], weight_decay=0.1)
    for name, value in settings.items():
        setattr(opt, name, value)
    weights.square().sum().backward()
    opt.step()
    return weights.detach()


def _gradient(x: Any, function: Callable[[Any], Any]) -> Any:
    return function(x).sum().gradient(x)[0]


USES: dict[str, tuple[Use, tuple[float, ...]]] = {
    "add": (lambda x, c: (x + c) * (c - x), FLOATS),
    "mul": (lambda x, c: c * x, FLOATS),
    "mul by an int": (lambda x, n: x * n, INTS),
    "div": (lambda x, c: x / c + c / x, FLOATS),
    "floor div and mod": (lambda x, c: x // c + x % c, FLOATS),
    "int floor div and mod": (lambda x, n: x.int() // n + x.int() % n, INTS),
    "shifts and bits": (lambda x, n: (x.int() << n) ^ (x.int() >> n) & n, INTS),
    "compare": (lambda x, c: (x < c) | (x == c), FLOATS),
    "compare ints": (lambda x, n: x.cast("uint8") >= n, INTS),
    "in place": (lambda x, c: x.clone().mul_(c).add_(c), FLOATS),
    "half floats": (lambda x, c: x.half() * c, FLOATS),
    "pow exponent": (lambda x, c: x**c, EXPONENTS),
    "pow int exponent": (lambda x, n: x**n, (5, 4, 6, 7, 9)),
    "pow base": (lambda x, c: c**x, FLOATS),
    "maximum": (lambda x, c: x.maximum(c), FLOATS),
    "clamp": (lambda x, c: x.clamp(c - 1, c), FLOATS),
    "where": (lambda x, c: (x > 4).where(x, c), FLOATS),
    "lerp": (lambda x, c: x.lerp(x.T, c), FLOATS),
    "full": (lambda x, c: x + x.full_like(c), FLOATS),
    "scalar tensor": (lambda x, c: x * type(x)(c), FLOATS),
    "fill_": (lambda x, c: x.clone().fill_(c), FLOATS),
    "masked_fill": (lambda x, c: x.masked_fill(x > 4, c), FLOATS),
    "setitem value": (lambda x, c: _written(x, 3, c), FLOATS),
    "pad value": (lambda x, c: x.pad((1, 1), value=c), FLOATS),
    "int index": (lambda x, n: x[n] + 1, INTS),
    "slice offset": (lambda x, n: x[:, n : n + 4] + 1, INTS),
    "narrow and shrink": (lambda x, n: x.narrow(0, n, 4).shrink((None, (n, n + 4))) + 1, INTS),
    "setitem offset": (lambda x, n: _written(x, slice(n, n + 4), x[:4]), INTS),
    "roll": (lambda x, n: x.roll(n, 1), INTS),
    "tril": (lambda x, n: x.tril(n), INTS),
    "arange start": (lambda x, n: x + type(x).arange(n, n + 16), INTS),
    "linspace": (lambda x, c: x + type(x).linspace(0, c, 16), FLOATS),
    "leaky_relu slope": (lambda x, c: (x - 4).leaky_relu(c), FLOATS),
    "elu alpha": (lambda x, c: (x - 4).elu(c), FLOATS),
    "softplus beta": (lambda x, p: x.softplus(p), SHARES),
    "layernorm eps": (lambda x, p: x.layernorm(eps=p), SHARES),
    "rms_norm eps": (lambda x, p: x.rms_norm(eps=p), SHARES),
    "normalize eps": (lambda x, p: x.normalize(eps=p), SHARES),
    "label smoothing": (lambda x, p: x.cross_entropy(x.argmax(1), label_smoothing=p), SHARES),
    "dropout p": (lambda x, p: x.dropout(p), SHARES),
    "uniform bounds": (lambda x, c: type(x).uniform(16, low=c - 1, high=c), FLOATS),
    "normal deviation": (lambda x, p: type(x).normal(16, mean=p, std=p), SHARES),
    "gradient of mul": (lambda x, c: _gradient(x, lambda x: (x * c).tanh()), FLOATS),
    "gradient of a slice": (lambda x, n: _gradient(x, lambda x: x[n : n + 4].square()), INTS),
    "SGD lr": (lambda x, p: _trained(x, "SGD", lr=p), SHARES),
    "LAMB lr": (lambda x, p: _trained(x, "LAMB", lr=p), SHARES),
    "Muon lr": (lambda x, p: _trained(x, "Muon", lr=p), SHARES),
    "AdamW lr": (lambda x, p: _trained(x, "AdamW", lr=p), SHARES),
}


def new_programs(use: Use, values: tuple[float, ...], jit: bool) -> int:
    """How many programs the later values need that the first did not.

    It counts the graph structures asked for, so that no cache can hide a compile.
    """
    from tinygrad import Tensor, TinyJit
    from tinygrad.events import Listeners
    from tinygrad.program import cache as programs

    x = Tensor(np.linspace(1, 9, 256, dtype=np.float32).reshape(16, 16))
    step = TinyJit(use) if jit else use
    counts = []
    keys, spying = set(), Listeners()
    spying.on(programs.found)(lambda program: keys.add(program.graph_key))
    with spying, Tensor.train():
        for value in values:
            step(x, value).numpy()
            counts.append(len(keys))
    return counts[-1] - counts[0]


def count_all() -> dict[str, int]:
    """For each use, with and without TinyJit together."""
    return {
        name: new_programs(use, values, jit=False) + new_programs(use, values, jit=True)
        for name, (use, values) in USES.items()
    }
