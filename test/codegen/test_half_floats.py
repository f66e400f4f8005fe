"""Conversions of float16 and bfloat16, for every bit pattern and every rounding boundary."""

import numpy as np
import pytest

from tinygrad import Tensor

PATTERNS = np.arange(1 << 16).astype(np.uint16)
VALUES = {
    "float16": PATTERNS.view(np.float16).astype(np.float32),
    "bfloat16": (PATTERNS.astype(np.uint32) << 16).view(np.float32),
}


@pytest.mark.parametrize("dtype", VALUES)
def test_every_pattern_widens_exactly(any_target, dtype):
    got, is_nan = Tensor(PATTERNS).bitcast(dtype).float().numpy(), np.isnan(VALUES[dtype])
    np.testing.assert_array_equal(np.isnan(got), is_nan)
    np.testing.assert_array_equal(got[~is_nan].view("u4"), VALUES[dtype][~is_nan].view("u4"))


@pytest.mark.parametrize("dtype", VALUES)
def test_narrowing_rounds_to_nearest_with_ties_to_even(any_target, dtype):
    infinity = int(np.argmax(np.isinf(VALUES[dtype])))
    below, patterns = VALUES[dtype][:infinity], PATTERNS[:infinity]
    gaps = np.diff(below)
    ties = below + np.append(gaps, gaps[-1]) / 2
    x = np.concatenate([below, np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf)])
    wanted = np.concatenate([patterns, patterns, patterns + patterns % 2, patterns + 1])
    got = Tensor(np.concatenate([x, -x])).cast(dtype).bitcast("uint16").numpy()
    np.testing.assert_array_equal(got, np.concatenate([wanted, wanted | 0x8000]))


@pytest.mark.parametrize("dtype", VALUES)
def test_narrowing_keeps_nans_and_infinities(any_target, dtype):
    x = np.array([0x7F800000, 0xFF800000, 0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF], "u4").view("f4")
    np.testing.assert_array_equal(Tensor(x).cast(dtype).float().numpy(), x)


@pytest.mark.parametrize("dtype", VALUES)
def test_a_bitcast_and_back_keeps_every_pattern(compiled_device, dtype):
    halves = Tensor(PATTERNS).bitcast(dtype).realize()
    np.testing.assert_array_equal(halves.bitcast("uint16").numpy(), PATTERNS)
