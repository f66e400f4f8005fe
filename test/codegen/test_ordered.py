"""Sorts, scans and scatters on a CPU: each way of running one, and the shape of its inner loops."""

from dataclasses import replace

import numpy as np
import pytest

from tinygrad import Context, Tensor
from tinygrad.codegen.cpu.driver import default_plan, emit
from tinygrad.codegen.cpu.strips import StripPlan
from tinygrad.codegen.ir import Code, Space
from tinygrad.schedule import make_schedule
from tinygrad.schedule.spec import Anchor
from tinygrad.target import CPU_TARGETS
from tinygrad.uop import build
from tinygrad.uop.graph_key import key_of, pending
from tinygrad.uop.ops import Op

TARGETS = [replace(target, threads=2) for target, _ in CPU_TARGETS.values()]
on_each_target = pytest.mark.parametrize("target", TARGETS, ids=CPU_TARGETS)


def awkward(shape, dtype):
    """Values over the whole range of the type, half of them tied, with each special one."""
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.1
    if dtype.kind == "f":
        values = rng.standard_normal(shape).astype(dtype)
        special = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0]
    else:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values, special = rng.integers(low, high, shape, dtype), [low, high, 0, 1]
    return np.where(rng.random(shape) < 0.5, rng.choice(np.array(special, dtype), shape), values)


def stable_order(x, axis, descending):
    if not descending:
        return np.argsort(x, axis, kind="stable")
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)


def check_top(x, k, axis=-1, largest=True):
    wanted = stable_order(x, axis, largest).take(range(k), axis)
    np.testing.assert_array_equal(Tensor(x).topk(k, axis, largest)[1].numpy(), wanted)


def kernel_of(result, anchor):
    graph_key, _ = key_of(pending([result.uop]), [result.uop], {})
    kernels = make_schedule(graph_key.graph(), graph_key.inputs, {}, TARGETS[0].limits).kernels
    return next(kernel for kernel in kernels if kernel.anchor is anchor)


def function_of(result, anchor, target):
    kernel = kernel_of(result, anchor)
    return emit("kernel", kernel, default_plan(kernel, target), target)[0]


def blocks_in(block):
    nested = [b for value in block.body if value.code in (Code.LOOP, Code.IF) for b in value.attr]
    return [block, *(inner for b in nested for inner in blocks_in(b))]


def storing_loop(function):
    """The instructions of the deepest loop that stores to an argument."""

    def stores(block):
        return any(v.code is Code.STORE and v.attr.space is Space.ARGUMENT for v in block.body)

    loops = [block for block in blocks_in(function.block) if block.params and stores(block)]
    return max(loops, key=lambda block: block.depth).body


def test_top_k_orders_few_or_many_candidates_on_every_target(cpu_target):
    """The first row leaves a few candidates, and the others, by their ties, more and more."""
    x = awkward((5, 1531), np.float32)
    x[0], x[1], x[2] = np.sin(np.arange(1531)), np.arange(1531), 7
    check_top(x, 9)


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((37, 19), 0, np.float32),
        ((3, 83), 1, np.int64),
        ((3, 1), 1, np.float32),
        ((1531, 3), 0, np.float64),
        ((2, 1000), 1, np.int8),
        ((2, 70_001), 1, np.float32),
        ((70_001,), 0, np.uint64),
    ],
)
def test_a_sort_is_stable_at_every_length(shape, axis, dtype):
    with Context(DEV="CPU", THREADS=2):
        check_top(awkward(shape, dtype), shape[axis], axis, largest=bool(axis))


@pytest.mark.parametrize("k", [9001, 7000, 3000])
def test_two_threads_share_a_row_however_its_keys_fall(k):
    steps = np.arange(9001, dtype=np.float32)
    with Context(DEV="CPU", THREADS=2):
        for x in (awkward(9001, np.float32), steps, -steps, steps * 0, (steps > 8990) * steps):
            check_top(x, k)


def test_noopt_sorts_with_scalars():
    with Context(DEV="CPU", NOOPT=1):
        check_top(awkward((3, 203), np.float32), 50)


def test_top_k_of_wide_keys_down_columns():
    with Context(DEV="CPU"):
        check_top(awkward((2003, 3), np.int64), 100, 0, largest=False)


@on_each_target
def test_a_sort_does_no_more_than_it_must(target):
    def choice(result):
        return default_plan(kernel_of(result, Anchor.SORT), target).choice

    row, rows = Tensor.empty(100_000), Tensor.empty(64, 4096)
    assert choice(row.topk(100)[1]) == choice(rows.topk(5)[1]) == "top"
    assert choice(row.argsort()) == "halves"
    assert not kernel_of(rows.argsort(), Anchor.SORT).workspace
    function = function_of(row.topk(100)[1], Anchor.SORT, target)
    assert sum(len(block.body) for block in blocks_in(function.block)) < 900


def test_a_scan_along_a_row_carries_between_vectors_on_every_target(cpu_target):
    x = np.random.default_rng(0).integers(-99, 99, (3, 131)).astype(np.float32)
    np.testing.assert_array_equal(Tensor(x).cumsum(1).numpy(), x.cumsum(1))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.uint8, np.bool_])
def test_a_running_maximum_keeps_nan_and_the_whole_range(dtype, axis):
    x = awkward((35, 151), dtype)
    x[1:, 1:] = np.nan_to_num(x[1:, 1:], posinf=2)
    with Context(DEV="CPU", THREADS=2):
        got = Tensor(x).cummax(axis)[0].numpy()
    np.testing.assert_array_equal(got, np.maximum.accumulate(x, axis))


def test_a_long_running_sum_is_right_to_the_last_place_and_never_falls():
    x = np.random.default_rng(0).random(1_000_003, np.float32) ** 20
    with Context(DEV="CPU"):
        got = Tensor(x).cumsum().numpy()
    np.testing.assert_array_max_ulp(got, x.cumsum(dtype=np.float64).astype(np.float32), 1)
    assert (np.diff(got) >= 0).all()


def test_a_running_sum_of_doubles_adds_in_order():
    x = np.random.default_rng(0).standard_normal(1003)
    with Context(DEV="CPU"):
        np.testing.assert_array_equal(Tensor(x).cumsum().numpy(), x.cumsum())


@on_each_target
@pytest.mark.parametrize("axis", [0, 1])
def test_a_scan_moves_whole_vectors_in_the_order_of_memory(target, axis):
    result = Tensor.empty(1000, 1000).cumsum(axis)
    plan = default_plan(kernel_of(result, Anchor.SCAN), target)
    assert isinstance(plan, StripPlan) == (axis == 0)
    body = storing_loop(function_of(result, Anchor.SCAN, target))
    assert {v.lanes for v in body if v.code in (Code.LOAD, Code.STORE)} == {
        target.vector_bytes // 8
    }


@on_each_target
def test_an_embedding_and_its_gradient_move_rows_by_vectors(target):
    table, keys = Tensor.empty(1000, 768), Tensor.empty(64, dtype="int32")
    (gradient,) = (table[keys] * Tensor.empty(64, 768)).sum().gradient(table)
    (counts,) = table[keys].sum().gradient(table)
    assert isinstance(default_plan(kernel_of(counts, Anchor.SCATTER), target), StripPlan)
    for result, anchor in ((table[keys], Anchor.MAP), (gradient, Anchor.SCATTER)):
        body = storing_loop(function_of(result, anchor, target))
        assert {v.lanes for v in body if v.code in (Code.LOAD, Code.STORE)} == {
            target.vector_bytes // 4
        }
        assert not {v.code for v in body} & {Code.IF, Code.GATHER, Code.LT}


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_scatter_down_strips_adds_in_order_and_skips_bad_indices(cpu_device, is_shared):
    rng = np.random.default_rng(0)
    terms = rng.standard_normal((40, 151)).astype(np.float32)
    index = rng.integers(-7, 10, (40, 1 if is_shared else 151))
    wanted = np.zeros((10, 151), np.float32)
    np.add.at(wanted, (np.where(index < 0, index + 7, index), np.arange(151)), terms)
    with Context(THREADS=2):
        operands = Tensor.zeros(7, 151), Tensor(index).expand(40, 151), Tensor(terms)
        got = Tensor.from_uop(build.scatter(*(x.uop for x in operands), 0, Op.ADD))
        np.testing.assert_array_equal(got.numpy(), wanted[:7])
