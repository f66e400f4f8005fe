"""The error of our own transcendental functions, in units in the last place."""

import math

import numpy as np
import pytest

from extra import ulp
from tinygrad import Tensor

FLOATS = ["float32", "float64"]
MAX_ULP = 4
SPECIAL = [0.0, -0.0, 1.0, -1.0, math.inf, -math.inf, math.nan]
ORACLES = {
    **{name: getattr(np, name) for name in ("exp", "log", "sin", "cos", "tanh")},
    "erf": lambda x: np.vectorize(math.erf)(x.astype(np.float64)),
}


def arguments(dtype):
    """Special values, every magnitude, the ordinary range, and the neighbours of 1 and n pi/2."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    limits = [info.max, info.min, info.tiny, info.smallest_subnormal]
    any_bits = np.frombuffer(rng.bytes(20_000 * info.bits // 8), dtype)
    ordinary = [rng.uniform(-limit, limit, 20_000) for limit in (1, 7, 110, 750)]
    near = [1 + rng.uniform(-1e-3, 1e-3, 2000), np.arange(20_000) * (math.pi / 2)]
    return np.concatenate([SPECIAL, limits, any_bits[np.isfinite(any_bits)], *ordinary, *near])


def largest_error(got, oracle, *operands):
    """Zeros, infinities and NaNs have to match outright."""
    with np.errstate(all="ignore"):
        exact = oracle(*(x.astype(np.longdouble) for x in operands))
        rounded = exact.astype(got.dtype)
        finite = np.isfinite(rounded)
        unit = np.spacing(np.minimum(abs(rounded), np.finfo(got.dtype).max / 1.5))
        errors = (abs(got - exact) / unit)[finite]
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(got[exact == 0]), np.signbit(exact[exact == 0]))
    return float(errors.max())


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ORACLES)
def test_a_function_is_within_a_few_ulp(any_target, name, dtype, record_property):
    x = arguments(dtype).astype(dtype)
    error = largest_error(getattr(Tensor(x, dtype=dtype), name)().numpy(), ORACLES[name], x)
    record_property("ulp", error)
    assert error <= MAX_ULP


# C and CL take seconds to compile these, so they wait for `--everywhere`.
@pytest.mark.sampled.with_args(lambda device, dtype: device not in ("C", "CL"))
@pytest.mark.parametrize("dtype", FLOATS)
def test_functions_built_from_those_are_within_a_few_ulp(device, dtype):
    names = [name for name in ulp.FORMULAS if name not in (*ORACLES, "pow")]
    errors = ulp.measure(names, dtype, count=2000)
    assert {name: found for name, found in errors.items() if found[0] > MAX_ULP} == {}


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_measure_sees_an_error_of_a_known_size(dtype):
    (x,) = ulp.operands("sqrt", dtype, 100)
    with np.errstate(invalid="ignore"):
        root = np.sqrt(x)
    assert ulp.worst_error(root, "sqrt", 100)[0] <= 0.5
    assert ulp.worst_error(np.where(x == 1, 1 + 3 * np.spacing(root), root), "sqrt", 100) == (3, 1)
    assert ulp.worst_error(abs(root), "sqrt", 100)[0] == math.inf  # the root of -0 is -0


@pytest.mark.parametrize("dtype", FLOATS)
def test_powers_of_the_base_are_exact(device, dtype):
    info = np.finfo(dtype)
    twos, tens = np.arange(info.minexp - info.nmant, info.maxexp), np.arange(11)
    powers = np.ldexp(1.0, twos).astype(dtype)
    np.testing.assert_array_equal(Tensor(twos.astype(dtype)).exp2().numpy(), powers)
    np.testing.assert_array_equal(Tensor(powers).log2().numpy(), twos)
    np.testing.assert_array_equal(Tensor((10**tens).astype(dtype)).log10().numpy(), tens)


@pytest.mark.parametrize("dtype", FLOATS)
def test_pow_is_within_a_few_ulp(any_target, dtype, record_property):
    rng, corners = np.random.default_rng(0), [*SPECIAL, 0.5, -0.5, 2, -2, 3, -3, 1e30, -1e30]
    bases = np.concatenate([np.repeat(corners, len(corners)), rng.uniform(0, 100, 20_000)])
    powers = np.concatenate([np.tile(corners, len(corners)), rng.uniform(-18, 18, 20_000)])
    x, y = bases.astype(dtype), powers.astype(dtype)
    error = largest_error(
        (Tensor(x, dtype=dtype) ** Tensor(y, dtype=dtype)).numpy(), np.power, x, y
    )
    record_property("ulp", error)
    assert error <= MAX_ULP
