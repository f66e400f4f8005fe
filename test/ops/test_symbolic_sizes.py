"""Every op on inputs whose sizes are all symbolic, with junk beyond them, against fixed sizes."""

import numpy as np
import pytest
from opchecks import Call, _our_gradients
from optable import all_entries

from tinygrad import Context, Tensor, Variable
from tinygrad.errors import ShapeError

SPARE = 2


def with_symbolic_sizes(array, dtype, fixed):
    """Axes of equal size share a variable. Those of size 0 and 1 stay fixed, so they broadcast."""
    junk = np.nan if "float" in dtype else 1
    padded = np.pad(array, [(0, SPARE * (n > 1)) for n in array.shape] or 0, constant_values=junk)
    ends = [
        n if n in (0, 1, *fixed) else Variable(f"n{n}", 2, n + SPARE).bind(n) for n in array.shape
    ]
    return Tensor(padded, dtype=dtype)[tuple(map(slice, ends))]


def with_gradients(results, variables):
    fixed = [r.reshape(tuple(map(int, r.shape))) for r in results if isinstance(r, Tensor)]
    return [x.numpy() for x in (*fixed, *_our_gradients(fixed, variables))]


@pytest.mark.parametrize("entry", all_entries(), ids=lambda entry: entry.name)
@Context(DEV="NUMPY")
def test_symbolic_sizes_change_no_value(entry):
    """A call that also names a fixed size may refuse, but each op must take some sample."""
    refusals = []
    for sample in entry.samples:
        call = Call(entry, sample, "float64")
        tensors = [
            with_symbolic_sizes(*pair, entry.fixed)
            for pair in zip(call.arrays, call.dtypes, strict=True)
        ]
        Tensor.manual_seed(0)
        try:
            results = call.apply(tensors)
        except (ShapeError, IndexError) as error:
            refusals.append(error)
            continue
        got = with_gradients(results, [tensors[place] for place in call.variables])
        for a, b in zip(got, with_gradients(*call.ours()), strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-9, strict=True)
    assert len(refusals) < len(entry.samples), refusals
