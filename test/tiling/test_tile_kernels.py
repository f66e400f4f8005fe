"""Kernels that users write in `tile`, and how they go with the rest of the library."""

import math
import random

import numpy as np
import pytest

from examples.tile_kernels import attention, matmul, softmax
from extra.fenced.harness import Case, Harness
from extra.fenced.toolchains import TOOLCHAINS
from extra.fuzz_tiles import Kernel, difference
from tinygrad import (
    Context,
    Tensor,
    TinyJit,
    Variable,
    custom_gradient,
    dtypes,
    scan,
    tile,
    vmap,
)
from tinygrad.errors import CheckError


def whole(*shape):
    return Tensor(np.random.default_rng(shape).integers(-3, 4, shape).astype("f"))


def assert_close(found, wanted, tolerance=1e-5):
    np.testing.assert_allclose(found.numpy(), wanted.numpy(), tolerance, tolerance, strict=True)


def rowwise(function):
    @tile.kernel
    def kernel(x):
        wanted = function(x)
        out = tile.empty(*wanted.shape, dtype=wanted.dtype)
        for i in tile.parallel(len(x)):
            out[i] = function(x[i])
        return out

    return kernel


def test_the_examples_are_right_on_every_device(device):
    a, b, q = whole(70, 45), whole(45, 83), whole(1, 2, 101, 20) / 4
    assert matmul(a, b).tolist() == (a @ b).tolist()
    assert_close(softmax(a), a.softmax(1))
    assert_close(attention(q, q, q), q.scaled_dot_product_attention(q, q, is_causal=True))


def test_a_product_is_right_for_every_target(cpu_target):
    a, b = whole(61, 300), whole(45, 300).T
    assert matmul(a, b).tolist() == (a @ b).tolist()


@pytest.mark.parametrize(("m", "k", "n"), [(0, 3, 4), (3, 0, 4), (3, 4, 0), (1, 1, 1), (1, 40, 1)])
def test_sizes_may_be_0_or_1(device, m, k, n):
    a, b = whole(m, k), whole(k, n)
    assert_close(matmul(a, b), a @ b)
    assert_close(rowwise(lambda x: x.sum(1))(a), a.sum(1))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.gelu() + x.sigmoid() * x.tanh() - x.abs() ** 0.5,
        lambda x: (x > 0).where(x, 2 * x).clip(-4, 1).floor(),
        lambda x: (x.int() % 3 << 2) ^ 5,
        lambda x: x.half() * 0.1 + 1,
        lambda x: x.cast(dtypes.int8) * 100,
        lambda x: x.softmax(1) + x.log_softmax(1) + x.layernorm(),
        lambda x: x.mean(1) + x.var(1) + x.logsumexp(1) - x.min(1),
        lambda x: (x > 2).any(1) & ~(x > -3).all(1),
        lambda x: x.argmax(1),
        lambda x: x @ whole(19) + (whole(19) * x).sum(1),
        lambda x: (x[:, :, None] * x[:, None]).sum(2),
    ],
)
def test_blocks_have_the_ops_of_tensors(cpu_device, function):
    assert_close(rowwise(function)(whole(37, 19)), function(whole(37, 19)))


def test_edges_are_masked_in_reductions(device):
    @tile.kernel
    def statistics(x):
        top, total, spread = tile.full((), -math.inf), tile.zeros(), tile.zeros()
        for i in tile.sequential(len(x)):
            top.assign(top.maximum(x[i].max()))
            total += x[i].exp().mean() * (i.end - i.begin)
            spread += (x[i] * 0 + 1).sum()
        return top, total, spread

    x = -1 - whole(5003).abs()
    for found, wanted in zip(statistics(x), (x.max(), x.exp().sum(), Tensor(5003.0)), strict=True):
        assert_close(found, wanted)


def test_a_value_keeps_what_a_block_held_and_a_view_follows_it(device):
    @tile.kernel
    def kernel(x):
        out = tile.empty(3, len(x), len(x))
        for _ in tile.sequential(1):
            block = tile.zeros(*x.shape) + x
            old, view = block * 1, block.T
            for _ in tile.sequential(1):
                block.assign(block.T * 2)
            out[0], out[1], out[2] = old, view, block
        return out

    x = whole(20, 20)
    assert kernel(x).tolist() == [x.tolist(), (2 * x).tolist(), (2 * x.T).tolist()]


def test_what_is_not_written_keeps_its_value(device):
    @tile.kernel
    def kernel(x):
        out = tile.empty(len(x), 6)
        for i in tile.parallel(len(x) - 1):
            out[i, 1:3], out[i, -1] = x[i, 2:4], i.index
            x[i, 0] += 10
        return out

    x, old = whole(40, 5), whole(40, 5).numpy()
    wanted = np.zeros((40, 6), "f")
    wanted[:-1, 1:3], wanted[:-1, -1] = old[:-1, 2:4], range(39)
    old[:-1, 0] += 10
    assert (kernel(x).tolist(), x.tolist()) == (wanted.tolist(), old.tolist())


def test_a_row_too_long_for_working_memory_is_computed_again(compiled_device):
    x = whole(2, 1_100_000 if compiled_device in ("CPU", "C") else 20_000)
    assert_close(softmax(x), x.softmax(1), 1e-4)


def test_new_sizes_compile_nothing(compiled_device, compiles):
    for n in (40, 50, 61):
        matmul(whole(n, n + 3), whole(n + 3, n + 7)).realize()
    before = len(compiles)
    for n in (33, 47, 80):
        a, b = whole(n, n + 3), whole(n + 3, n + 7)
        assert matmul(a, b).tolist() == (a.numpy() @ b.numpy()).tolist()
    assert len(compiles) == before


def test_a_whole_axis_may_change(compiled_device):
    for n in (40, 50, 33, 300, 9):
        assert_close(softmax(whole(n + 1, n)), whole(n + 1, n).softmax(1))


def test_tinyjit_replays_a_kernel():
    step = TinyJit(lambda x: matmul(x, x) + 1)
    for n in range(5):
        x = whole(9, 9) + n
        assert step(x.realize()).tolist() == (x @ x + 1).tolist()


def test_a_variable_counts_by_its_value():
    step, x = TinyJit(lambda x, n: softmax(x[:, :n])), whole(3, 9)
    for n in (4, 4, 7, 2):
        assert_close(step(x, Variable("n", 1, 9).bind(n)).reshape(3, n), x[:, :n].softmax(1))


def test_a_custom_rule_gives_a_kernel_its_gradient():
    product = custom_gradient(lambda g, y, a, b: (matmul(g, b.T), matmul(a.T, g)))(matmul)
    a, b = whole(9, 20), whole(20, 7)
    found, wanted = (f(a, b).square().sum().gradient(a, b) for f in (product, Tensor.matmul))
    assert [x.tolist() for x in found] == [x.tolist() for x in wanted]


def test_a_kernel_runs_in_transforms_and_on_a_mesh():
    xs, w = whole(3, 6, 6), whole(6, 6)
    assert vmap(lambda x: matmul(x, w))(xs).tolist() == (xs @ w).tolist()
    last, _ = scan(lambda c, x: (matmul(c, x), None), w, xs)
    assert last.tolist() == (w @ xs[0] @ xs[1] @ xs[2]).tolist()
    assert matmul(w.shard(("CPU", "CPU:1"), 0), w).tolist() == (w @ w).tolist()


@pytest.mark.parametrize("settings", [{"DEBUG": 7}, {"BEAM": 1, "BEAM_SECONDS": 0.3}, {"NOOPT": 1}])
def test_a_tool_changes_no_result(settings):
    a, b = whole(71, 45), whole(45, 83)
    with Context(**settings):
        found = matmul(a, b).tolist()
    assert found == (a @ b).tolist()


def test_check_names_the_kernel():
    with Context(CHECK=1), pytest.raises(CheckError, match="softmax"):
        softmax(Tensor([[-math.inf, -math.inf]])).tolist()


def test_the_viewer_writes_its_page(tmp_path, run_script):
    script = (
        "from examples.tile_kernels import *; print(matmul(*Tensor.ones(2, 3, 3)).sum().item())"
    )
    assert run_script(script, VIZ=tmp_path / "page.html") == ["27.0"]
    assert (tmp_path / "page.html").stat().st_size > 10_000


def test_random_kernels_match_plain_ops(device):
    count = {"NUMPY": 10, "CPU": 10}.get(device, 2)
    assert not list(filter(None, map(difference, range(100, 100 + count))))


@pytest.mark.slow
def test_random_kernels_match_at_several_sizes():
    assert not [
        found for seed in range(6) for turn in range(3) if (found := difference(seed, turn))
    ]


@pytest.mark.slow
def test_random_kernels_stay_within_their_buffers_under_any_plan():
    cases = [Case(f"seed {seed}", Kernel(seed).outputs) for seed in range(20, 35)]
    assert Harness(TOOLCHAINS["CPU"], walk=random.Random(0)).faults(cases) == []
