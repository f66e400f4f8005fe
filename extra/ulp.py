"""Measure each transcendental's worst error: `python -m extra.ulp [--device CPU] [names]`.

The error is in units in the last place (ulp) of the exact result. The oracle is NumPy in float64
for float32, and mpmath for float64. docs/accuracy.md has the figures.
"""

import argparse
import functools
import importlib
import math
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from tinygrad import Context, Tensor

Array: TypeAlias = np.ndarray[Any, Any]
Formula: TypeAlias = Callable[..., Any]

ORACLE_BITS = 100
DEFAULT_COUNTS = {"float32": 4_000_000, "float64": 100_000}  # mpmath is that much slower


def _named(name: str) -> Formula:
    return lambda maths, x: getattr(maths, name)(x)


def _erf(maths: ModuleType, x: Any) -> Any:
    return np.vectorize(math.erf)(x) if maths is np else maths.erf(x)


def _softplus(maths: ModuleType, x: Any) -> Any:
    return (np.maximum(x, 0) if maths is np else max(x, 0)) + maths.log1p(maths.exp(-abs(x)))


# Each takes NumPy or mpmath, and then the operands of the method of its name.
FORMULAS: dict[str, Formula] = {
    "sqrt": _named("sqrt"),
    "rsqrt": lambda maths, x: 1 / maths.sqrt(x),
    "exp": _named("exp"),
    "exp2": lambda maths, x: 2**x,
    "expm1": _named("expm1"),
    "log": _named("log"),
    "log2": lambda maths, x: maths.log(x) / maths.log(2),
    **{name: _named(name) for name in ("log10", "log1p", "sin", "cos", "tan", "asin", "acos")},
    **{name: _named(name) for name in ("atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh")},
    "erf": _erf,
    "pow": lambda maths, x, y: x**y,
    "softplus": _softplus,
    "logsigmoid": lambda maths, x: -_softplus(maths, -x),
    "mish": lambda maths, x: x * maths.tanh(_softplus(maths, x)),
}
# Past these the product of a large and a subnormal factor has lost bits, in PyTorch's too.
LOWEST = {("mish", "float32"): -87.0, ("mish", "float64"): -708.0}


@functools.cache
def arguments(dtype: str, count: int) -> Array:
    """Special values, every magnitude, ordinary ranges, and the neighbours of 1 and of n pi/2."""
    rng, info, share = np.random.default_rng(0), np.finfo(dtype), count // 8
    limits = map(float, (info.max, info.tiny, info.smallest_subnormal))
    special = [0.0, 0.5, 1.0, 2.0, math.inf, math.nan, *limits]
    overflow = float(np.log(info.max))
    any_bits = np.frombuffer(rng.bytes(2 * share * info.bits // 8), dtype)
    parts = [
        np.array([special, np.negative(special)]).ravel(),
        any_bits[np.isfinite(any_bits)],
        *(rng.uniform(-limit, limit, share) for limit in (1, 3, 20, 1.5 * overflow)),
        1 + rng.uniform(-1, 1, share) * 2.0 ** -rng.integers(0, info.nmant, share),
        np.arange(share) * (math.pi / 2),
        overflow + np.linspace(-1, 1, 50),
    ]
    return np.concatenate(parts).astype(dtype)


def operands(name: str, dtype: str, count: int) -> list[Array]:
    x = arguments(dtype, count)
    if name == "pow":
        return [x, np.random.default_rng(1).uniform(-18, 18, x.size).astype(dtype)]
    lowest = LOWEST.get((name, dtype), -math.inf)
    return [np.where(x < lowest, lowest, x).astype(dtype)]


@functools.cache
def exact(name: str, dtype: str, count: int) -> tuple[Array, Array]:
    """The exact results, as the nearest float64 and the rest in ulp of that."""
    inputs = [x.astype(np.float64) for x in operands(name, dtype, count)]
    with np.errstate(all="ignore"):
        nearest = np.array(FORMULAS[name](np, *inputs))
    rest = np.zeros_like(nearest)
    if dtype == "float64":
        mpmath = importlib.import_module("mpmath")  # it comes with PyTorch, and has no types
        is_ordinary = np.isfinite(np.stack([nearest, *inputs])).all(0) & (nearest != 0)
        with mpmath.workprec(ORACLE_BITS):
            for place in np.flatnonzero(is_ordinary):
                value = FORMULAS[name](mpmath, *(mpmath.mpf(x[place]) for x in inputs))
                nearest[place] = float(value)
                rest[place] = (value - float(value)) / math.ulp(float(value))
    return nearest, rest


def worst_error(found: Array, name: str, count: int) -> tuple[float, float]:
    """The error, and the first operand where it occurs. A wrong NaN, inf or -0 counts as inf."""
    dtype = found.dtype.name
    nearest, rest = exact(name, dtype, count)
    with np.errstate(all="ignore"):
        rounded = nearest.astype(dtype)
        ulp = np.spacing(np.minimum(abs(rounded), np.finfo(dtype).max / 1.5))
        errors = abs((found - nearest) / ulp - rest)
    is_same = (found == rounded) | (np.isnan(found) & np.isnan(rounded))
    errors = np.where(np.isfinite(rounded), errors, np.where(is_same, 0, math.inf))
    is_wrong = np.isnan(errors) | ((nearest == 0) & (np.signbit(found) != np.signbit(nearest)))
    errors = np.where(is_wrong, math.inf, errors)
    return float(errors.max()), float(operands(name, dtype, count)[0][errors.argmax()])


def measure(names: Sequence[str], dtype: str, count: int) -> dict[str, tuple[float, float]]:
    """`worst_error` of each function on the default device, from about `count` arguments."""
    results = [getattr(Tensor, name)(*map(Tensor, operands(name, dtype, count))) for name in names]
    Tensor.realize(*results)
    pairs = zip(names, results, strict=True)
    return {name: worst_error(result.numpy(), name, count) for name, result in pairs}


def main(command_line: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m extra.ulp", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(FORMULAS)} (default: all)")
    parser.add_argument("--device", default="CPU")
    parser.add_argument("--count", type=int, help="arguments per function and dtype")
    args = parser.parse_args(command_line)
    if unknown := set(args.names) - set(FORMULAS):
        parser.error(f"unknown function {min(unknown)!r}")
    if args.count is not None and args.count < 0:
        parser.error("--count cannot be negative")

    print("| Function | float32 | at | float64 | at |\n|---|--:|--:|--:|--:|")
    with Context(DEV=args.device):
        for name in args.names or FORMULAS:
            cells = [f"`{name}`"]
            for dtype, count in DEFAULT_COUNTS.items():
                error, place = measure([name], dtype, args.count or count)[name]
                cells += [f"{error:.2f}", f"{place:.6g}"]
            exact.cache_clear()
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
