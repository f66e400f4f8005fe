"""The checks that are made of each entry in the table of ops."""

import functools
import re
import warnings

import numpy as np
import pytest
import torch
from optable import HALVES, Input

from tinygrad import Tensor

# Relative and absolute. Those of the 16-bit floats are two units in their last place.
TOLERANCES = {"float64": 1e-11, "float32": 2e-5, "float16": 2e-3, "bfloat16": 1.6e-2}
STEP = 1e-6  # of central differences in float64, which are then good to about 1e-9
DIFFERENCE_TOLERANCE = 1e-6
PRODUCTS = ("prod", "cumprod")
TOTALS = ("sum", "cumsum", "matmul", "dot", "einsum", "conv2d", "conv_transpose2d")

torch.set_num_threads(1)


def mapped(function, value):
    """`value` with `function` applied to each Input in it."""
    if isinstance(value, Input):
        return function(value)
    if type(value) in (list, tuple):
        return type(value)(mapped(function, item) for item in value)
    if isinstance(value, dict):
        return {key: mapped(function, item) for key, item in value.items()}
    return value


def flattened(result):
    if isinstance(result, list | tuple):
        return [leaf for item in result for leaf in flattened(item)]
    return [result]


def rounded(values, dtype):
    """An array with values that `dtype` holds exactly. 16-bit floats come as float32."""
    if dtype in HALVES:
        return torch.tensor(values).to(getattr(torch, dtype)).float().numpy()
    return np.asarray(values).astype(dtype)


def dtype_name(tensor):
    return str(tensor.dtype).removeprefix("torch.")


class Call:
    """A sample with its values drawn, ready to be given to us or to PyTorch."""

    def __init__(self, entry, sample, dtype, seed=0):
        self.entry, self.sample, self.dtype, self.inputs = entry, sample, dtype, []
        mapped(self.inputs.append, (sample.args, sample.kwargs))
        self.dtypes = [spec.dtype or dtype for spec in self.inputs]
        rng = np.random.default_rng(seed)
        self.arrays = [self._draw(spec, rng) for spec in self.inputs]
        self.variables = [
            place
            for place, spec in enumerate(self.inputs)
            if sample.has_gradient and spec.has_gradient and "float" in self.dtypes[place]
        ]

    def _draw(self, spec, rng):
        values, dtype = np.asarray(spec.draw(rng)), spec.dtype or self.dtype
        if values.dtype.kind == "f" and dtype == "bool":
            values = values > np.median(values)
        elif values.dtype.kind == "f" and "int" in dtype:
            values = np.round(3 * (abs(values) if dtype.startswith("u") else values))
        return rounded(values, dtype)

    def _apply(self, function, tensors):
        supply = iter(tensors)
        args, kwargs = mapped(lambda _: next(supply), (self.sample.args, self.sample.kwargs))
        return flattened(function(*args, **kwargs))

    def apply(self, tensors):
        return self._apply(self.entry.ours or getattr(Tensor, self.entry.op), tensors)

    def ours(self, arrays=None, place=lambda tensor: tensor):
        """The results, and the tensors that they may be differentiated by."""
        rows = zip(self.inputs, arrays or self.arrays, self.dtypes, strict=True)
        tensors = [
            place(_as_view(array, dtype) if spec.is_strided else Tensor(array, dtype=dtype))
            for spec, array, dtype in rows
        ]
        Tensor.manual_seed(0)
        return self.apply(tensors), [tensors[n] for n in self.variables]

    def oracle(self, dtype=None):
        """PyTorch computes in float32 what we are given in 16 bits, so that it rounds just once."""
        tensors = []
        for place, (spec, array) in enumerate(zip(self.inputs, self.arrays, strict=True)):
            own = "int64" if spec.is_index else spec.dtype or dtype or array.dtype.name
            tensor = torch.tensor(array).to(getattr(torch, own))
            tensors.append(tensor.requires_grad_(place in self.variables))
        function = self.entry.oracle or getattr(torch.Tensor, self.entry.op)
        Tensor.manual_seed(0)
        with warnings.catch_warnings(action="ignore"):
            return self._apply(function, tensors), [tensors[place] for place in self.variables]

    def expected_dtype(self, theirs):
        """PyTorch's, except that indices, and totals that are sure to fit, have 32 bits."""
        name = dtype_name(theirs)
        if self.entry.op in PRODUCTS and name == "int64":
            return name
        if self.entry.op in TOTALS and "int" in name and "int32" in self.dtypes:
            return "int64"
        if name == "int64" and "int64" not in self.dtypes:
            return "int32"
        follows_inputs = self.dtype in HALVES and any(not spec.dtype for spec in self.inputs)
        return self.dtype if name == "float32" and follows_inputs else name


def _as_view(array, dtype):
    if not array.ndim:
        return Tensor(np.stack([np.zeros_like(array), array]), dtype=dtype)[1]
    spread = np.stack([np.zeros_like(array.T), array.T], -1)
    return Tensor(spread, dtype=dtype)[..., 1].permute(tuple(reversed(range(array.ndim))))


def _is_float(result):
    return isinstance(result, Tensor) and result.dtype.is_float


def _weights(result, place):
    """A cotangent that every float dtype holds exactly."""
    return np.random.default_rng(place).integers(4, 17, tuple(result.shape)) / 8


def _our_gradients(results, variables):
    parts = [
        result.gradient(*variables, gradient=Tensor(_weights(result, place), dtype=result.dtype))
        for place, result in enumerate(results)
        if _is_float(result) and variables
    ]
    return [functools.reduce(Tensor.add, shares) for shares in zip(*parts, strict=True)]


def _oracle_gradients(results, variables):
    total = sum(
        (result * torch.tensor(_weights(result, place))).sum()
        for place, result in enumerate(results)
        if isinstance(result, torch.Tensor) and result.requires_grad
    )
    if not isinstance(total, torch.Tensor):
        return [torch.zeros_like(variable) for variable in variables]
    return torch.autograd.grad(total, variables, materialize_grads=True)


def _compare(found, expected, dtype, call, label, variable=None):
    if not isinstance(expected, torch.Tensor):
        assert found == expected, label
        return
    assert (found.shape, dtype_name(found)) == (tuple(expected.shape), dtype), label
    values, wanted = found.numpy(), expected.detach()
    if "float" not in dtype:
        np.testing.assert_array_equal(values, wanted.numpy().astype(dtype), err_msg=label)
        return
    wanted = rounded(wanted.double().numpy(), dtype)
    if variable is not None and not all(spec.is_smooth for spec in call.inputs):
        # There is nothing to compare with where PyTorch's own formula breaks down, nor at a NaN,
        # where its vector and scalar code disagree.
        values = np.where(np.isnan(wanted) | np.isnan(call.arrays[variable]), wanted, values)
    coarsest = max(TOLERANCES.get(name, 0) for name in (dtype, *call.dtypes))
    tolerance = coarsest * call.entry.tolerance
    np.testing.assert_allclose(values, wanted, rtol=tolerance, atol=tolerance, err_msg=label)


def _comparisons(call, label, **options):
    """Our tensors, each with the check that it must pass once it is realized."""
    results, variables = call.ours(**options)
    try:
        expected, their_variables = call.oracle()
    except (RuntimeError, TypeError):
        if "float" in call.dtype:
            raise
        expected, their_variables = call.oracle("float32")
    dtypes = call.sample.result_dtypes if call.dtype == "float32" else None
    for place, (found, wanted) in enumerate(zip(results, expected, strict=True)):
        dtype = dtypes[place] if dtypes else _result_dtype(call, found, wanted, place)
        yield found, (wanted, dtype, call, f"{label}, result {place}")
    # A 16-bit gradient is computed from rounded results, so only its dtype can be compared.
    if gradients := _our_gradients(results, variables):
        assert [g.dtype for g in gradients] == [x.dtype for x in variables], label
    if gradients and call.dtype not in HALVES:
        theirs = _oracle_gradients(expected, their_variables)
        for place, found, wanted in zip(call.variables, gradients, theirs, strict=True):
            yield found, (wanted, dtype_name(found), call, f"{label}, gradient {place}", place)


def _result_dtype(call, found, wanted, place):
    if not isinstance(wanted, torch.Tensor):
        return None
    stated = call.sample.result_dtypes
    if stated and ("float" not in stated[place] or all(spec.dtype for spec in call.inputs)):
        return stated[place]
    return call.expected_dtype(wanted)


def check_against_pytorch(entry, samples, dtypes, **options):
    """Values, shapes, dtypes and gradients. All of them are computed in one schedule."""
    pending = [
        comparison
        for dtype in dtypes
        for number, sample in enumerate(samples)
        for comparison in _comparisons(
            Call(entry, sample, dtype), f"sample {number} in {dtype}", **options
        )
    ]
    assert pending
    if tensors := [found for found, _ in pending if isinstance(found, Tensor)]:
        Tensor.realize(*tensors)
    for found, expectation in pending:
        _compare(found, *expectation)


def smooth_calls(entry):
    """The samples that have a float64 gradient, and no corner within a small step."""
    calls = [Call(entry, sample, "float64") for sample in entry.samples]
    return [
        call
        for call in calls
        if call.variables
        and all(call.inputs[place].is_smooth for place in call.variables)
        and all(call.dtypes[place] == "float64" for place in call.variables)
    ]


def check_against_differences(call, order):
    """Compares the derivative along a random direction with a central difference.

    The first order differentiates a weighted sum of the results. The second differentiates the
    slope of a weighted sum of their squares, whose cotangent then depends on the inputs too.
    """
    rng = np.random.default_rng(1)
    directions = {place: rng.standard_normal(call.arrays[place].shape) for place in call.variables}

    def slope(value, variables):
        pairs = zip(value.gradient(*variables), directions.values(), strict=True)
        return sum((gradient * Tensor(np.asarray(way))).sum() for gradient, way in pairs)

    def at(distance):
        moved = list(call.arrays)
        for place, way in directions.items():
            moved[place] = np.asarray(moved[place] + distance * way)
        results, variables = call.ours(moved)
        terms = [
            # A result that is not finite, such as a masked score, has no difference.
            ((result * 0).isnan().where(0, result) ** order * _weights(result, place)).sum()
            for place, result in enumerate(results)
            if _is_float(result) and result.dtype.itemsize == 8
        ]
        if not terms:
            return None, variables
        return (sum(terms) if order == 1 else slope(sum(terms), variables)), variables

    value, variables = at(0)
    if value is not None:
        difference = (at(STEP)[0].item() - at(-STEP)[0].item()) / (2 * STEP)
        tolerance = DIFFERENCE_TOLERANCE * call.entry.tolerance
        noise = tolerance * max(1, abs(value.item()) / 100)  # a difference of two large sums
        found = slope(value, variables).item()
        np.testing.assert_allclose(found, difference, rtol=tolerance, atol=noise)


def check_error(entry, error):
    with pytest.raises(error.exception) as caught:
        Call(entry, error, "float32").ours()
    message = str(caught.value)
    assert any(name in message for name in (entry.op, *entry.covers)), message
    assert re.search(error.pattern, message), message
