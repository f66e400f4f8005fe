"""What becomes a tensor, as data or as an operand, and what is refused."""

import operator

import numpy as np
import pandas as pd
import pytest

from tinygrad import Tensor


class Wrapped:
    def __array__(self, dtype=None, copy=None):
        return np.array([1, 2], np.int16)


ACCEPTED = {
    "series": (pd.Series([1, 2], dtype="int8"), "int8", [1, 2]),
    "reversed series": (pd.Series([1.5, 2.5])[::-1], "float64", [2.5, 1.5]),
    "table": (pd.DataFrame({"a": [1, 2], "b": [0.5, 3]}), "float64", [[1, 0.5], [2, 3]]),
    "table with bools": (pd.DataFrame({"a": [True], "b": [0.5]}), "float64", [[1, 0.5]]),
    "nullable table": (
        pd.DataFrame({"a": pd.array([1, None], "Int64"), "b": [3, 4]}),
        "float64",
        [[1, 3], [np.nan, 4]],
    ),
    "__array__": (Wrapped(), "int16", [1, 2]),
    "broadcast array": (np.broadcast_to(np.float16(2), (2,)), "float16", [2, 2]),
    "range": (range(2), "int32", [0, 1]),
    "beyond int64": ([1, 2**64 - 1], "uint64", np.array([1, 2**64 - 1], np.uint64)),
    "huge int among floats": ([0.5, 2**70], "float32", [0.5, 2.0**70]),
}
REFUSED = {
    "ragged": ([[1], [2, 3]], ValueError, "ragged"),
    "uneven depth": ([1, [2]], ValueError, "ragged"),
    "strings": (["1"], TypeError, "text"),
    "complex": (np.array([1j]), TypeError, "complex"),
    "objects": (np.array([1, 2], object), TypeError, "objects"),
    "dates": (np.array(["2020-01-01"], "datetime64[D]"), TypeError, "datetime64"),
    "dict": ({"a": 1}, TypeError, "'a'"),
    "table with text": (pd.DataFrame({"a": [1], "b": ["two"]}), TypeError, "two"),
    "beyond 64 bits": ([2**64], TypeError, str(2**64)),
    "no common integer": ([-1, 2**63], TypeError, "-1 to"),
}


@pytest.mark.parametrize("name", ACCEPTED)
def test_data_keeps_its_values(name):
    data, dtype, expected = ACCEPTED[name]
    np.testing.assert_array_equal(Tensor(data).numpy(), np.array(expected, dtype), strict=True)


@pytest.mark.parametrize("name", REFUSED)
def test_an_error_names_the_cause(name):
    data, exception, cause = REFUSED[name]
    with pytest.raises(exception, match=f"^Tensor: .*{cause}"):
        Tensor(data)


def test_any_byte_but_zero_is_true():
    assert Tensor(b"\0\2", dtype="bool").int().tolist() == [0, 1]


@pytest.mark.parametrize("wrap", [np.array, pd.Series, list])
@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and_", "eq", "lt"]
)
def test_an_array_on_either_side_gives_a_tensor(name, wrap):
    apply, a, b = getattr(operator, name), np.array([7, 2]), np.array([2, 2])
    for result in (apply(Tensor(a), wrap(b)), apply(wrap(a), Tensor(b))):
        assert isinstance(result, Tensor)
        assert result.tolist() == apply(a, b).tolist()


def test_an_array_times_a_tensor_is_a_tensor():
    product = np.array([[1.0, 2.0]]) @ Tensor([3.0, 4.0])
    assert isinstance(product, Tensor) and product.tolist() == [11]
