"""Sizes that change come at launch: nothing is compiled for them, and no answer changes."""

import gc
import json

import numpy as np
import pytest
from safetensors import safe_open

from extra import fuzz
from tinygrad import Context, GlobalCounters, Tensor, TinyJit, Variable, nn
from tinygrad.errors import FileFormatError
from tinygrad.program import cache, prepared, sizes


def normal(*shape):
    return Tensor(np.random.default_rng(shape).standard_normal(shape, np.float32))


def places(count, size):
    return Tensor(np.random.default_rng(count).integers(0, size, count, np.int32))


def with_gradients(function, *inputs):
    y = function(*inputs)
    return [y, *(y * normal(*y.shape)).sum().gradient(*inputs)]


def attention(q, k, v):
    return q.scaled_dot_product_attention(k, v, is_causal=True)


def message_passing(nodes, edges):
    def layer(x, w):
        messages = x[places(edges, nodes)] @ w
        targets = places(edges + 1, nodes)[1:, None].expand(edges, 8)
        return x.scatter_reduce(0, targets, messages, "sum")

    return with_gradients(layer, normal(nodes, 8), normal(8, 8))


def conv(**options):
    return lambda x, w: x.conv2d(w, **options).tanh()


# Each takes two sizes. Between them they need every family of kernels.
WORK = {
    "map": lambda a, b: [normal(a, b).exp() + normal(b, a).T, normal(a * 9, b * 7).T + 1],
    "rows": lambda a, b: with_gradients(lambda x: x.softmax().layernorm(), normal(a, b + 9)),
    "columns": lambda a, b: [normal(a * 40, b * 20).mean(0), normal(a * b * 90).sum()],
    "product": lambda a, b: with_gradients(Tensor.matmul, normal(a, b), normal(b, a + b)),
    "deep product": lambda a, b: [normal(16, a * b * 40) @ normal(a * b * 40, 24)],
    "flattened": lambda a, b: [(normal(a, b, 8).reshape(-1, 8) @ normal(8, 8)).reshape(b, a, 8)],
    "attention": lambda a, b: [attention(normal(2, a, 8), normal(2, b, 8), normal(2, b, 8))],
    "decoding": lambda a, b: [
        normal(a, 1, 16).scaled_dot_product_attention(*[normal(a, b, 16)] * 2)
    ],
    "strided": lambda a, b: with_gradients(
        conv(stride=2, padding=1), normal(2, 3, a + 4, b + 4), normal(8, 3, 3, 3)
    ),
    "winograd": lambda a, b: [conv(padding=1)(normal(2, 16, a, b), normal(16, 16, 3, 3) / 9)],
    "depthwise": lambda a, b: [conv(groups=16)(normal(a, 16, 9, 9), normal(16, 1, 5, 5))],
    "pool": lambda a, b: with_gradients(Tensor.avg_pool2d, normal(2, 2, a + 4, b + 4)),
    "scan": lambda a, b: [normal(a, b * 5).cumsum(axis) for axis in (0, 1)],
    "sort": lambda a, b: [normal(a, b * 30).argsort(), *normal(a, b * 30).topk(3)],
    "scatter": lambda a, b: message_passing(a, b * 3),
    "diagonal": lambda a, b: with_gradients(Tensor.diagonal, normal(a, a + b)),
    "whole pool": lambda a, b: with_gradients(lambda x: x.avg_pool2d((a, b)), normal(2, 3, a, b)),
    "nearest": lambda a, b: with_gradients(
        lambda x: x.interpolate((a * 2 + b % 2, b * 3 + a % 3), "nearest"), normal(2, 2, a, b)
    ),
    "crop": lambda a, b: with_gradients(
        lambda x: x[: a - a // 2 % 2, : b - b % 2].pad(((0, b % 3), (0, a % 3))), normal(a, b)
    ),
    "join": lambda a, b: [normal(a, 3).cat(normal(b, 3)).flip(0)[1:].pad(((2, 0), (0, 1)))],
}
FIRST = [(11, 14), (19, 9), (13, 22), (15, 10)]
LATER = [(17, 33), (32, 16), (5, 7), (24, 25)]


def check(work, *lengths):
    with Context(DEV="NUMPY"):
        wanted = [x.numpy() for x in work(*lengths)]
    Tensor.realize(*(results := work(*lengths)))
    for got, want in zip(results, wanted, strict=True):
        assert fuzz.difference(got.numpy(), want, exact=False) is None, lengths


@pytest.mark.parametrize("name", WORK)
def test_a_new_size_compiles_nothing(compiled_device, name, compiles):
    for lengths in FIRST:
        check(WORK[name], *lengths)
    assert any(key.sizes for key in compiles)
    compiles.clear()
    for lengths in LATER:
        check(WORK[name], *lengths)
    assert not compiles


@pytest.mark.parametrize("name", ["map", "rows", "product", "scan", "join"])
def test_sizes_that_were_equal_may_part_and_be_tiny_or_far_away(compiled_device, name):
    for lengths in [
        (6, 6),
        (7, 7),
        (9, 9),
        (9, 4),
        (2, 2),
        (1, 5),
        (5, 1),
        (0, 3),
        (130, 2),
        (8, 3),
    ]:
        check(WORK[name], *lengths)


def test_a_split_sum_serves_sizes_that_leave_its_whole_chunks_empty(cpu_device):
    assert fuzz.check(910131, turns=6, DEV=cpu_device) is None


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.slow
def test_a_random_graph_agrees_at_several_sizes_in_a_row(compiled_device, seed):
    assert fuzz.check(seed, turns=4, DEV=compiled_device) is None


def test_attention_in_blocks_serves_new_lengths(gpu_device, compiles, monkeypatch):
    monkeypatch.setattr("tinygrad.uop.attention.BLOCK_SCORES", 1)
    monkeypatch.setattr("tinygrad.uop.attention.MIN_BLOCK_ROWS", 6)
    for turn, lengths in enumerate([(13, 15), (17, 20), (19, 14), (3, 9), (31, 40)]):
        if turn == 2:
            compiles.clear()
        check(WORK["attention"], *lengths)
    assert not compiles


def test_shapes_that_depend_on_data_compile_nothing(compiles):
    values = np.random.default_rng(0).standard_normal(300, np.float32)
    for turn, bound in enumerate(np.linspace(-1, 1, 12).tolist()):
        if turn == 3:
            compiles.clear()
        x = Tensor(values)
        assert (x[x > bound] * 2).tolist() == (values[values > bound] * 2).tolist()
    assert not compiles


def test_a_sum_that_grows_far_beyond_its_first_sizes_stays_as_accurate():
    for rows in (370, 400, 3071):
        total = Tensor(np.full((rows, 32), 0.1, np.float32)).sum(0).numpy()
    np.testing.assert_allclose(total, 3071 * float(np.float32(0.1)), rtol=4e-6)


def test_a_repeated_size_and_one_more_get_programs_of_their_own(compiles):
    for n in (8, 8, 100, 100, 8):
        normal(n, 5).sum(0).realize()
    assert len(compiles) == 2 and not any(key.sizes for key in compiles)


class Run:
    def __init__(self, jit, seed=0):
        Tensor.manual_seed(seed)
        self.layers = [nn.Embedding(50, 16), nn.LayerNorm(16), nn.Linear(16, 50)]
        self.table = (Tensor.arange(400.0)[:, None] * Tensor.arange(16.0)).sin()
        self.optimizer = nn.optim.AdamW(nn.state.get_parameters(self.layers))
        self.parts = {"model": self.layers, "optimizer": self.optimizer}
        self.step = TinyJit(self._step) if jit else self._step

    def _step(self, ids):
        embed, norm, head = self.layers
        x = norm(embed(ids) + self.table[: ids.shape[1]]).dropout(0.1)
        loss = head(attention(x, x, x)).flatten(0, 1).cross_entropy(ids.flatten())
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss

    @Tensor.train()
    def train(self, lengths):
        losses = [self.step(places(8 * n, 50).reshape(8, n)).item() for n in lengths]
        return losses, [x.tolist() for x in nn.state.get_parameters(self.layers)]


LENGTHS = [90, 140, 61, 90, 175, 33, 140, 118]


@pytest.mark.parametrize("jit", [False, True])
def test_training_on_new_lengths_compiles_nothing(jit, compiles):
    (run := Run(jit)).train(LENGTHS[:2])
    compiles.clear()
    run.train(range(20, 180, 13))
    assert not compiles


@pytest.mark.parametrize("jit", [False, True])
def test_a_run_repeats_bit_for_bit_whatever_the_threads_and_the_cache(jit):
    first = Run(jit).train(LENGTHS)
    assert Run(jit).train(LENGTHS) == first
    cache.clear()
    with Context(THREADS=1):
        assert Run(jit).train(LENGTHS) == first


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("saved_after", [1, 2, 4])
def test_a_resumed_run_is_the_unbroken_one_bit_for_bit(tmp_path, jit, saved_after):
    (run := Run(jit)).train(LENGTHS[:saved_after])
    nn.state.save_checkpoint(run.parts, tmp_path / "run")
    unbroken = run.train(LENGTHS[saved_after:])
    cache.clear()
    nn.state.load_checkpoint((run := Run(jit, seed=1)).parts, tmp_path / "run")
    assert run.train(LENGTHS[saved_after:]) == unbroken


class Alternating(Run):
    def __init__(self, seed=0):
        super().__init__(False, seed)
        steps = TinyJit(self._step), TinyJit(self._step)
        self.step = lambda ids: steps[ids.shape[1] % 2](ids)


class AnewForEachEpoch(Run):
    def __init__(self, seed=0):
        super().__init__(True, seed)

    def train(self, lengths):
        for n in lengths:
            if n in (61, 33):
                self.step = TinyJit(self._step)
            result = super().train([n])
        return result


class Averaging(Run):
    def __init__(self, seed=0):
        super().__init__(False, seed)
        self.parts["average"] = self.average = Tensor.zeros(50, 16).contiguous().realize()

    def _step(self, ids):
        loss = super()._step(ids)
        self.average.assign(self.average * 0.9 + self.layers[0].weight.detach() * 0.1)
        return loss


@pytest.mark.parametrize("kind", [Alternating, AnewForEachEpoch, Averaging])
@pytest.mark.parametrize("saved_after", [2, 3, 5])
def test_neither_saving_nor_resuming_changes_a_bit(tmp_path, kind, saved_after):
    cache.clear()
    unbroken = kind().train(LENGTHS)[1]
    cache.clear()
    (run := kind()).train(LENGTHS[:saved_after])
    nn.state.save_checkpoint(run.parts, tmp_path / "run")
    assert run.train(LENGTHS[saved_after:])[1] == unbroken
    cache.clear()
    nn.state.load_checkpoint((run := kind(seed=1)).parts, tmp_path / "run")
    assert run.train(LENGTHS[saved_after:])[1] == unbroken


@pytest.mark.parametrize("entry", [7, [3, False, [[2]]], [0, False, [["2"]]], [0, False, [2]]])
def test_damaged_sizes_in_a_checkpoint_are_named(tmp_path, entry):
    nn.state.save_checkpoint(parts := {"w": Tensor([1.0])}, path := tmp_path / "run")
    with safe_open(path, "np") as file:
        metadata = file.metadata() | {"sizes": json.dumps({"0": {"name": entry}})}
    nn.state.safe_save(nn.state.safe_load(path), path, metadata)
    with pytest.raises(FileFormatError, match="its sizes are damaged"):
        nn.state.load_checkpoint(parts, path)


def test_a_jitted_function_replays_the_sizes_that_come_often(capsys):
    double = TinyJit(lambda x: (print("traced"), x * 2)[1])
    for n in [*range(2, 10), *[20] * 4]:
        double(Tensor.ones(n))
    capsys.readouterr()
    assert double(Tensor.ones(20)).tolist() == [2] * 20 and not capsys.readouterr().out


def test_packed_weights_serve_all_sizes_until_they_change(cpu_device):
    w = normal(64, 64).realize()
    product = TinyJit(lambda x: x @ w)
    for n in (9, 20, 31):
        product(normal(n, 64))
    GlobalCounters.reset()
    product(normal(14, 64))
    assert GlobalCounters.kernel_count == 1
    w.assign(w * 2).realize()
    x = normal(17, 64)
    np.testing.assert_allclose(product(x).numpy(), x.numpy() @ w.numpy(), atol=1e-4)
    kept = len(prepared._keepers)
    del product
    gc.collect()
    assert len(prepared._keepers) <= kept - 2  # of the first size, and of all the others


def test_programs_and_histories_level_off(monkeypatch):
    monkeypatch.setattr(cache, "MAX_LINKED_NODES", 100)
    monkeypatch.setattr(sizes, "MAX_SAMPLES", 3)
    cache.clear()
    for n in [*range(2, 200), 5000, 90_000]:
        assert (Tensor(np.ones(n, np.float32)) + 1).sum().item() == 2 * n
    assert len(cache._entries) < 30 and all(len(own[2]) <= 3 for own in sizes.snapshot().values())


def test_debug_says_what_was_generalised_and_why(capsys):
    cache.clear()
    with Context(DEBUG=1):
        for n in (10, 14, 12, 400):
            normal(n, 3).sum(0).realize()
    first, second = (line for line in capsys.readouterr().err.splitlines() if "again" in line)
    assert first.endswith("since its sizes have changed. It now takes s0 from 2 to 96 at launch")
    assert "since a size of 400 is not within 2 to 96" in second


@pytest.mark.parametrize("jit", [False, True])
def test_a_variable_costs_its_true_size(compiled_device, jit, compiles):
    x, w, total = normal(4096, 32), normal(32, 32), Tensor.zeros(32).contiguous().realize()

    def step(n):
        total.assign(total + (y := (x[:n] @ w).relu()).sum(0)).realize()
        return y

    step, expected = TinyJit(step) if jit else step, np.zeros(32)
    for turn, n in enumerate((40, 1, 7, 4096, 0)):
        GlobalCounters.reset()
        want = np.maximum(x.numpy()[:n] @ w.numpy(), 0)
        np.testing.assert_allclose(step(Variable("n", 0, 4096).bind(n)).numpy(), want, atol=1e-4)
        np.testing.assert_allclose(total.numpy(), expected := expected + want.sum(0), rtol=1e-4)
        if n:
            assert GlobalCounters.global_ops < 5000 * (n + 1) and not (turn and compiles)
        compiles.clear()


SLICINGS = {
    "read": lambda x, key: x[key] + 1,
    "write": lambda x, key: (x.__setitem__(key, x[key] * 2), x)[1],
}


@pytest.mark.parametrize("use", SLICINGS.values(), ids=SLICINGS)
def test_slices_that_start_on_different_axes_are_different_graphs(use):
    cache.clear()
    for size in (4, 5, 6, 7):
        for key in (np.s_[1:], np.s_[:, 1:], np.s_[2:, :-1], np.s_[:-1, 2:], np.s_[1:, 1:]):
            array = np.arange(size * size, dtype=np.float32).reshape(size, size)
            assert use(Tensor(array), key).tolist() == use(array.copy(), key).tolist()
