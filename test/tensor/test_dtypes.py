"""The dtype of new tensors and of results, and the way to and from NumPy."""

import pickle

import numpy as np
import pytest

from tinygrad import Tensor, dtypes

NAMES = ["bool", "float16", "float32", "float64"]
NAMES += [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]


def ones(dtype):
    return Tensor.ones(2, 2, dtype=dtype)


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: Tensor([1, 2.5]), "float32"),
        (lambda: Tensor([]), "float32"),
        (lambda: Tensor(1), "int32"),
        (lambda: Tensor([2**40]), "int64"),
        (lambda: Tensor([True]), "bool"),
        (lambda: Tensor(b"ab"), "uint8"),
        (lambda: Tensor.full((2,), 3), "int32"),
        (lambda: Tensor.arange(0, 1, 0.5), "float32"),
        (lambda: ones("uint8") + 1, "uint8"),
        (lambda: ones("uint8") * 0.5, "float32"),
        (lambda: ones("uint8") + ones("int8"), "int16"),
        (lambda: ones("half") * 2.0, "float16"),
        (lambda: ones("half") + ones("int64"), "float16"),
        (lambda: ones("half") + ones("bfloat16"), "float32"),
        (lambda: ones("half") @ ones("half"), "float16"),
        (lambda: ones("uint8") @ ones("float32"), "float32"),
        (lambda: ones("int32") / 2, "float32"),
        (lambda: ones("int32").exp(), "float32"),
        (lambda: ones("bool").sum(), "int32"),
        (lambda: ones("bool").mean(), "float32"),
        (lambda: ones("half").sum(acc_dtype="float32"), "float32"),
        (lambda: ones("float64").argmax(), "int32"),
    ],
)
def test_results_have_the_promised_dtype(make, name):
    result = make()
    assert result.dtype is getattr(dtypes, name)
    assert result.numpy().dtype == name


@pytest.mark.parametrize("name", NAMES)
def test_arrays_keep_their_dtype_at_any_stride_and_byte_order(name):
    array = np.arange(12).reshape(3, 4).astype(np.dtype(name).newbyteorder()).T[::-2]
    found = pickle.loads(pickle.dumps(Tensor(array))).numpy()
    assert (found.dtype, found.tolist()) == (name, array.tolist())


def test_bfloat16_rounds_to_even_and_is_read_as_float32(device):
    found = Tensor([257.0, 259.0, 1.5]).bfloat16().numpy()
    assert (found.dtype, found.tolist()) == (np.float32, [256, 260, 1.5])


def test_casts_truncate_and_bitcasts_keep_bits(device):
    assert Tensor([-1.9, 1.9]).int().tolist() == [-1, 1]
    assert Tensor([1.0]).bitcast(dtypes.uint32).tolist() == [0x3F800000]


def test_numpy_operands_give_tensors():
    x = Tensor([1.0, 2.0])
    array = np.asarray(x)
    assert array.dtype == np.float32
    for result in (np.float32(2) * x, x + array, array + x):
        assert isinstance(result, Tensor) and result.tolist() == [2, 4]


def test_ranges_and_constants_match_numpy(device):
    assert Tensor.arange(10, 0, -3).tolist() == [10, 7, 4, 1]
    assert Tensor.arange(0, 1, 0.25).tolist() == [0, 0.25, 0.5, 0.75]
    assert Tensor.eye(2, 3).tolist() == np.eye(2, 3).tolist()
    assert Tensor([1, 2]).full_like(7).tolist() == [7, 7]
