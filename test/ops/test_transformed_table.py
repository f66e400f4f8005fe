"""For every entry in the table of ops: `vmap` against a loop, and `jvp` against the gradient."""

import zlib

import numpy as np
import pytest
from opchecks import TOLERANCES, Call, smooth_calls
from optable import all_entries

from tinygrad import Context, Tensor, jvp, vmap
from tinygrad.errors import TraceError
from tinygrad.lazy.rng import stream

ENTRIES = [
    entry for entry in all_entries() if any(Call(entry, x, "float64").inputs for x in entry.samples)
]
COMPILED_ONE_IN = 8
# They read a value, or how many elements of a mask are true, in some samples or in all.
READ_VALUES = {"masked_select", "nonzero", "repeat_interleave", "one_hot", "__contains__"}
READ_VALUES |= {"__getitem__", "__setitem__", "unique", "bincount", "nms"}

each_entry = pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry.name)
on_the_host = pytest.mark.parametrize("on", ["NUMPY", "CPU"])
sampled = pytest.mark.sampled.with_args(
    lambda on, entry: on == "NUMPY" or zlib.crc32(entry.name.encode()) % COMPILED_ONE_IN == 0
)


def tensors_of(results):
    return [x for x in results if isinstance(x, Tensor)]


def with_gradients(call, results, inputs):
    floats = [y for y in results if y.dtype.is_float]
    variables = [inputs[place] for place in call.variables]
    if not (floats and variables):
        return results
    return [*results, *sum((y * y).sum().double() for y in floats).gradient(*variables)]


def assert_close(found, expected, call):
    """Within what the coarsest type on the way allows."""
    Tensor.realize(*found, *expected)
    names = {*call.dtypes, *(x.dtype.name for x in found)}
    tolerance = call.entry.tolerance * max(1e-9, *(TOLERANCES.get(name, 0) for name in names))
    for x, wanted in zip(found, expected, strict=True):
        assert (x.shape, x.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(x.numpy(), wanted.numpy(), rtol=tolerance, atol=tolerance)


def check_batch(call, is_batched):
    other = Call(call.entry, call.sample, call.dtype, seed=1)
    pairs = zip(call.arrays, other.arrays, call.dtypes, is_batched, strict=True)
    inputs = [Tensor(np.stack([a, b]) if own else a, dtype=dtype) for a, b, dtype, own in pairs]
    axes = tuple(0 if own else None for own in is_batched)

    def element(number):
        given = (x[number] if own else x for x, own in zip(inputs, is_batched, strict=True))
        return tensors_of(call.apply(list(given)))

    before = stream.state
    try:
        found = vmap(lambda *given: tensors_of(call.apply(given)), axes)(*inputs)
    except TraceError as error:
        assert call.entry.op in READ_VALUES and "a shape that depends on one" in str(error)
        return
    expected = [Tensor.stack(*rows) for rows in zip(element(0), element(1), strict=True)]
    if stream.state != before:
        assert [x.numpy().shape for x in found] == [x.shape for x in expected]
    else:
        assert_close(*(with_gradients(call, x, inputs) for x in (found, expected)), call)


@each_entry
@on_the_host
@sampled
def test_vmap_matches_a_loop(on, entry):
    with Context(DEV=on):
        for sample in entry.samples if on == "NUMPY" else entry.samples[:1]:
            count = len((call := Call(entry, sample, "float64")).inputs)
            alone = [tuple(i == chosen for i in range(count)) for chosen in range(count)]
            for is_batched in dict.fromkeys([(True,) * count, *alone] if count else []):
                check_batch(call, is_batched)


@pytest.mark.parametrize("entry", [x for x in ENTRIES if smooth_calls(x)], ids=lambda x: x.name)
@on_the_host
@sampled
def test_jvp_matches_the_gradient(on, entry):
    """Both give the product of a random cotangent, the Jacobian and a random tangent."""
    rng = np.random.default_rng(1)

    def noise(x):
        return Tensor(np.asarray(rng.standard_normal(x.shape)), dtype=x.dtype)

    with Context(DEV=on):
        for call in smooth_calls(entry)[: None if on == "NUMPY" else 1]:
            inputs = [Tensor(x, dtype=own) for x, own in zip(call.arrays, call.dtypes, strict=True)]

            def function(*variables, call=call, inputs=inputs):
                given = dict(enumerate(inputs)) | dict(zip(call.variables, variables, strict=True))
                return [y for y in tensors_of(call.apply(list(given.values()))) if y.dtype.is_float]

            variables = tuple(inputs[place] for place in call.variables)
            directions = tuple(map(noise, variables))
            for y, slope in zip(*jvp(function, variables, directions), strict=True):
                if not y.isfinite().all():  # such as the mean of nothing, which has no slope
                    continue
                shares = y.gradient(*variables, gradient=(weights := noise(y)))
                expected = sum((g * way).sum() for g, way in zip(shares, directions, strict=True))
                assert_close([(slope * weights).sum()], [expected.cast(y.dtype)], call)
