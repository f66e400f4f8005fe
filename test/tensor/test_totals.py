"""Integer totals do not wrap, and a count never has to fit in a 16-bit float."""

import numpy as np
import pytest

from tinygrad import Context, Tensor, TinyJit, Variable, dtypes

MANY = 100_000
HALVES = 384 * 256  # more than float16 holds, and half of it is exact


def filled(count, value, dtype):
    return Tensor(np.full(count, value)).cast(dtype)


def bytes_of(*values):
    return Tensor(values, dtype="uint8")


TOTALS = {
    "sum": (lambda: Tensor.arange(MANY).sum(), 4_999_950_000),
    "cumsum": (lambda: Tensor.arange(MANY).cumsum()[-1], 4_999_950_000),
    "prod": (lambda: filled(4, 1000, "int16").prod(), 10**12),
    "cumprod": (lambda: filled(5, 200, "uint8").cumprod()[-1], 200**5),
    "difference": (lambda: bytes_of(1, 2).sum() - bytes_of(3, 4).sum(), -4),
    "uint32": (lambda: 1 - filled(3, 2**32 - 1, "uint32").sum(), 4 - 3 * 2**32),
    "uint64": (lambda: Tensor([2**63, 5]).sum(), 2**63 + 5),
    "dot": (lambda: Tensor.arange(MANY).dot(Tensor.ones(MANY, dtype="int32")), 4_999_950_000),
    "dot of bytes": (lambda: (x := filled(MANY, 255, "uint8")) @ x, MANY * 255**2),
    "difference of dots": (lambda: (x := bytes_of(1, 2)) @ x - x @ bytes_of(3, 4), -6),
    "matmul": (lambda: ((x := filled((33, 33), -(2**15), "int16")) @ x).min(), 33 * 2**30),
    "conv": (lambda: (x := filled((1, 1, 3, 3), 30_000, "int16")).conv2d(x), 9 * 30_000**2),
    "trace": (lambda: Tensor.einsum("ii", filled((3, 3), 2**30, "int32")), 3 * 2**30),
    "three factors": (
        lambda: Tensor.einsum("i,i,i", *[filled(200, 255, "uint8")] * 3),
        200 * 255**3,
    ),
    "asked to wrap": (lambda: filled(2, 2**30, "int32").sum(dtype="int32"), -(2**31)),
    "mean": (lambda: Tensor([2**30, 4, -(2**30), 0]).mean(), 1),
    "scattered mean": (
        lambda: Tensor([2**30]).scatter_reduce(0, [0, 0], [2**30, 2**30], "mean"),
        2**30,
    ),
    "compared with a total": (lambda: ((x := bytes_of(200, 100)) < x.sum()).all(), True),
    "divided by a total": (lambda: ((x := bytes_of(200, 100)) // x.sum()).max(), 0),
}


@pytest.mark.parametrize("name", TOTALS)
def test_an_integer_total_is_exact(device, name):
    compute, expected = TOTALS[name]
    assert compute().item() == expected


@pytest.mark.parametrize(
    ("dtype", "count", "total"),
    [
        ("bool", 2**31 - 1, "int32"),
        ("bool", 2**31, "int64"),
        ("uint8", 2**31 // 255, "int32"),
        ("uint8", 2**31 // 255 + 1, "int64"),
        ("int16", 2**16 - 1, "int32"),
        ("uint16", 2**16, "int64"),
        ("int32", 0, "int64"),
        ("uint32", 2, "int64"),
        ("uint64", 2, "uint64"),
    ],
)
def test_a_total_has_32_bits_only_if_its_count_proves_them_enough(dtype, count, total):
    x = Tensor.ones(count, dtype=dtype)
    assert x.sum().dtype.name == x.cumsum().dtype.name == total
    assert x.prod().dtype.name == x.cumprod().dtype.name == total.replace("32", "64")


def test_the_dtype_of_a_total_follows_the_bound_of_a_symbolic_count():
    x, total = filled(MANY, 30_000, "int16").realize(), TinyJit(lambda x, n: x[:n].sum())
    for count in (3, MANY):
        result = total(x, Variable("n", 1, MANY).bind(count))
        assert (result.dtype, result.item()) == (dtypes.int64, 30_000 * count)


def test_a_sharded_total_is_exact():
    assert Tensor.arange(MANY).shard(("CPU", "CPU:1"), 0).sum().item() == 4_999_950_000


def scattered(how):
    return lambda x: x[:1].scatter_reduce(0, x.int(), x, how, include_self=False)


AVERAGES = {
    "max": Tensor.max,
    "min": Tensor.min,
    "mean": Tensor.mean,
    "var_mean": lambda x: x.var_mean()[1],
    "avg_pool2d": lambda x: x.reshape(384, 256).avg_pool2d((384, 256)),
    "scattered amax": scattered("amax"),
    "scattered mean": scattered("mean"),
    "loss": lambda x: (-x[:, None]).nll_loss(x.int()),
    "over a counted mask": lambda x: x.sum() / (x > 0).sum(),
    "over each count": lambda x: x.sum(keepdim=True) / (x > 0).sum(keepdim=True),
}


@pytest.mark.parametrize("name", AVERAGES)
@pytest.mark.slow
def test_many_equal_halves_share_a_gradient_of_one(device, name):
    y = AVERAGES[name](x := filled(HALVES, 0.5, "float16").realize())
    assert (y.dtype, y.item()) == (dtypes.float16, 0.5)
    share = np.float16(1 / HALVES)
    np.testing.assert_array_equal(y.sum().gradient(x)[0].numpy(), share)


def test_a_count_of_ties_is_not_rounded_to_bfloat16(device):
    x = filled(257, 1, "bfloat16").realize()
    assert set(x.max().gradient(x)[0].tolist()) == {Tensor(1 / 257).bfloat16().item()}


def test_counts_divide_when_halves_are_the_default():
    with Context(DEFAULT_FLOAT="half"):
        x = Tensor.arange(2 * MANY)
        assert (x < MANY).mean().item() == ((x < MANY).sum() / (x >= 0).sum()).item() == 0.5


def test_a_reduced_bool_is_a_bool_to_what_follows(device):
    x = Tensor(np.ones((3, 64), bool))
    assert (~x.all(1)).tolist() == (x.any(1) ^ True).tolist() == [False] * 3
