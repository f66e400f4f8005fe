"""A bound variable gives what its value gives, and every value runs the same kernels."""

import contextlib
import io
import math
import operator
import random

import numpy as np
import pytest

from tinygrad import Context, GlobalCounters, Tensor, TinyJit, Variable, nn
from tinygrad.errors import ShapeError
from tinygrad.program import cache as programs
from tinygrad.uop import attention
from tinygrad.uop.symbol import bindings_in, bounds, value_of

N = Variable("n", 1, 7)
attend = Tensor.scaled_dot_product_attention


def written(x, key, value):
    x = x.clone()
    x[key] = value
    return x


def reached(x, n):
    """A negative index counts from the true size, and not from the largest."""
    return x[:n][Tensor([0, -1, 5, -6]).fmod(n)]


# Each takes x of shape (7, 4), whose rows from n on are NaN; w of shape (4, 4); and n.
CASES = {
    "map": lambda x, w, n: x[:n] * w[0] + n,
    "sum and mean": lambda x, w, n: x[:n].sum(0) + x[:n].mean() + x[:n].T.mean(1),
    "extrema": lambda x, w, n: x[:n].max(0) * x[:n].min() + x[:n].prod(0),
    "argmax": lambda x, w, n: x[:n].argmax(0) + x[:n].T.argmin(),
    "variance": lambda x, w, n: x[:n].var(0, correction=0) + x[:n].T.std(),
    "softmax": lambda x, w, n: x[:n].softmax(0) + x[:n].log_softmax(0) + x[:n].logsumexp(0),
    "layernorm": lambda x, w, n: x[:n].layernorm(0) + x[:n].layernorm(1),
    "rows of a product": lambda x, w, n: x[:n] @ w,
    "terms of a product": lambda x, w, n: x[:n].T @ x[:n],
    "square product": lambda x, w, n: (x[:n] @ x[:n].T).tril().sum(1),
    "attention": lambda x, w, n: attend(w, x[:n], x[:n] * 2),
    "causal attention": lambda x, w, n: attend(x[:n], x[:n], x[:n], is_causal=True),
    "masked attention": lambda x, w, n: attend(w, x[:n], x[:n], x[:n].T),
    "offset": lambda x, w, n: x[n - 1] * x[n - 1 : n] * x[:n][-1],
    "suffix": lambda x, w, n: x.flip(0)[7 - n :] + x[:n].flip(0),
    "strided": lambda x, w, n: x[:n:2] + x[:n][::-2],
    "shrink and narrow": lambda x, w, n: x.shrink(((0, n), None)) + x.narrow(0, 0, n),
    "reshape": lambda x, w, n: x[:n].reshape(n, 2, 2).flatten().reshape(-1, 2),
    "reshape that moves": lambda x, w, n: x[:n].T.reshape(n, 4) + x[:n].T.flatten().view(n, 4),
    "expand": lambda x, w, n: w[0].expand(n, 4) * x[:n].unsqueeze(1).expand(n, n, 4),
    "cat": lambda x, w, n: x[:n].cat(w, x[:n]) * w.cat(x[:n], x[:n]),
    "stack and repeat": lambda x, w, n: x[:n].stack(x[:n]).flatten(0, 1) + x[:n].repeat(2, 1),
    "pad": lambda x, w, n: x[:n].pad(((1, 2), None), value=3).sum(0) + w.pad((0, 0, n, 0)).mean(0),
    "pad to the bound": lambda x, w, n: x[:n].pad_to(7, 4),
    "roll": lambda x, w, n: x[:n].roll(2, 0),
    "write a prefix": lambda x, w, n: written(Tensor.ones(7, 4), slice(n), x[:n]),
    "write a row": lambda x, w, n: written(x, n - 1, w[0])[:n],
    "write a run": lambda x, w, n: written(w.repeat(2, 1), slice(8 - n, 8), x[:n]),
    "write a block": lambda x, w, n: written(Tensor.ones(9, 6), np.s_[2 : n + 2, 1:5], x[:n]),
    "write with a step": lambda x, w, n: written(x, np.s_[:n:2], w[0])[:n],
    "random": lambda x, w, n: Tensor.manual_seed(1) or x[:n] * Tensor.randn(n, 4) + Tensor.rand(4),
    "cumsum": lambda x, w, n: x[:n].cumsum(0),
    "sort": lambda x, w, n: x[:n].sort(0)[0] * x[:n].sort(0, descending=True)[0],
    "gather": lambda x, w, n: reached(x, n) + w[(x[:n] > 0).sum(1) % 4].sum(0),
    "scatter": lambda x, w, n: w.index_add(0, Tensor.arange(n) % 4, x[:n]),
    "convolution": lambda x, w, n: x[:n].T[None].conv2d(w[:, :, None].repeat(1, 1, 3), padding=1),
    "factories": lambda x, w, n: Tensor.ones(n, 4) * Tensor.arange(n)[:, None] + x[:n].ones_like(),
    "loss": lambda x, w, n: x[:n].cross_entropy(Tensor.arange(n) % 4),
}
SAMPLED = ["cat", "reshape that moves", "terms of a product", "write a prefix", "attention"]


def outcome(case, x, w, n):
    y = case(x, w, n)
    return [y, *(y.square().sum().gradient(x, w) if y.dtype.is_float else ())]


def operands(size):
    rng = np.random.default_rng(size)
    x, w = rng.standard_normal((7, 4), np.float32), rng.standard_normal((4, 4), np.float32)
    x[size:] = math.nan
    return x, w


def check(name, run):
    for size in (3, 1, 7, 4):
        x, w = operands(size)
        got = run(Tensor(x), Tensor(w), N.bind(size))
        Tensor.realize(*got)
        with Context(DEV="NUMPY"):
            wanted = outcome(CASES[name], Tensor(x), Tensor(w), size)
        for a, b in zip(got, wanted, strict=True):
            assert tuple(map(int, a.shape)) == b.shape
            assert not np.isnan(b.numpy()).any()
            np.testing.assert_allclose(a.numpy(), b.numpy(), rtol=2e-4, atol=2e-5)


def check_one_trace(name):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        check(name, TinyJit(lambda *args: print("traced") or outcome(CASES[name], *args)))
    assert output.getvalue() == "traced\n"


@pytest.mark.parametrize("name", CASES)
def test_one_trace_serves_every_value(name):
    check_one_trace(name)


@pytest.mark.parametrize("name", CASES)
def test_symbols_work_without_the_jit(name):
    with Context(DEV="NUMPY"):
        check(name, lambda *args: outcome(CASES[name], *args))


@pytest.mark.parametrize("name", SAMPLED)
def test_symbols_work_on_every_device(device, name):
    check_one_trace(name)


@pytest.mark.parametrize("name", ["causal attention", "masked attention"])
def test_attention_in_blocks_takes_symbols(monkeypatch, name):
    monkeypatch.setattr(attention, "BLOCK_SCORES", 1)
    monkeypatch.setattr(attention, "MIN_BLOCK_ROWS", 2)
    with Context(DEV="NUMPY"):
        programs.clear()
        check_one_trace(name)


def test_a_new_value_compiles_nothing(keys_asked_for):
    x = Tensor.arange(7.0).realize()
    x[: N.bind(2)].softmax().numpy()
    warm = set(keys_asked_for)
    assert [len(x[: N.bind(i)].softmax().tolist()) for i in range(1, 8)] == list(range(1, 8))
    assert warm and keys_asked_for == warm


def test_a_growing_cache_is_traced_once(device, capsys):
    tokens = np.random.default_rng(0).standard_normal((6, 1, 4), np.float32)
    cache, position = Tensor.zeros(6, 4), Variable("position", 0, 5)

    @TinyJit
    def step(token, at):
        print("traced")
        cache[at : at + 1] = token
        return attend(token, cache[: at + 1], cache[: at + 1])

    got = [step(Tensor(token), position.bind(i)) for i, token in enumerate(tokens)]
    whole = Tensor(tokens[:, 0], "NUMPY")
    wanted = attend(whole, whole, whole, is_causal=True).numpy()
    np.testing.assert_allclose(np.concatenate([y.numpy() for y in got]), wanted, atol=1e-6)
    assert capsys.readouterr().out == "traced\n"


def test_a_chunk_of_any_length_is_written_in_place():
    cache, wanted, start = (
        Tensor.zeros(2, 4096).realize(),
        np.zeros((2, 4096)),
        Variable("at", 0, 4095),
    )

    @TinyJit
    def write(chunk, at, n):
        cache[1, at : at + n] = chunk[:n]

    for at, size in ((0, 3), (3, 7), (4094, 2), (4090, 1)):
        chunk = np.arange(7, dtype=np.float32) + at + 1
        before = GlobalCounters.global_mem
        write(Tensor(chunk), start.bind(at), N.bind(size))
        assert GlobalCounters.global_mem - before < 1024
        wanted[1, at : at + size] = chunk[:size]
    np.testing.assert_array_equal(cache.numpy(), wanted)


def test_arguments_and_results_may_have_symbolic_shapes(capsys):
    x = Tensor.arange(7)

    @TinyJit
    def f(part):
        print("traced")
        part += 1
        return part * 2, part[1:], part.shape[0] + 1

    for size in (2, 4, 3):
        doubled, rest, count = f(x[: N.bind(size)])
        now = x.tolist()[:size]
        assert (doubled.tolist(), rest.tolist()) == ([2 * v for v in now], now[1:])
        assert int(count) == size + 1
    assert x.tolist() == [3, 4, 4, 4, 4, 5, 6] and capsys.readouterr().out == "traced\n"


@pytest.mark.parametrize(
    "body",
    [
        lambda x, n: x * 2 if n > 3 else x * 3,
        lambda x, n: x * 2 if n == 3 else x * 3,
        lambda x, n: sum(x * i for i in range(n)),
        lambda x, n: x * math.sqrt(n) / n**2,
        lambda x, n: x[:n].reshape(int(n)).sum() + len(x[:n]),
        lambda x, n: (x[:, None] * x + x)[:n, :n].diagonal().diag().sum(0).pad_to(7),
        lambda x, n: (x.cast("uint8") > n - 4) * 2 + (x.cast("uint8") == n + 253),
        lambda x, n: (x * 20).cast("int8") // (n * 50) + x.cast("uint8").clamp(0, n + 252),
        lambda x, n: (x / 1000).half() * (n * 30000),
        lambda x, n: x * 2**n + (n & 1) + (n >> 1) + sum(divmod(+n, 2)) + round(n) + (n in {3}),
        lambda x, n: Tensor([n, 1]) + len(f"{n * 3:d}"),
        lambda x, n: x[: N.bind(3)].sum() + x[:n].sum(),
        lambda x, n: x[: n + 3].mean() + x[n - 3].sum(),
    ],
)
def test_what_the_body_learns_of_a_value_is_checked_at_each_call(body):
    x, jitted = Tensor.arange(7.0), TinyJit(body)
    for size in (3, 5, 2, 3, 7):
        assert jitted(x, N.bind(size)).tolist() == pytest.approx(body(x, size).tolist())


def test_a_symbol_from_outside_keeps_its_value_when_an_argument_shared_it():
    x, three = Tensor.arange(7), N.bind(3)
    view = x[:three]
    for body in (lambda n: x[:three].sum() + n, lambda n: view.sum() + n):
        jitted = TinyJit(body)
        assert [jitted(N.bind(size)).item() for size in (3, 5, 3)] == [6, 8, 6]


def test_an_empty_prefix_reduces_to_the_identity():
    length, f = Variable("length", 0, 4), TinyJit(lambda x, n: x[:n].sum() + x[n:].prod())
    assert [f(Tensor([1, 2, 3, 4]), length.bind(i)).item() for i in (0, 2, 4)] == [24, 15, 11]


def test_an_empty_prefix_has_no_maximum_and_can_be_rolled():
    length, x = Variable("length", 0, 4), Tensor([1, 2, 3, 4])
    top, roll = TinyJit(lambda n: x[:n].max()), TinyJit(lambda n: x[:n].roll(1))
    assert (top(length.bind(3)).item(), roll(length.bind(3)).tolist()) == (3, [3, 1, 2])
    assert roll(length.bind(0)).tolist() == []
    with pytest.raises(ShapeError, match="max: there are no elements"):
        top(length.bind(0))


def test_a_model_trains_on_batches_of_changing_size():
    def train(bind):
        Tensor.manual_seed(0)
        x, layer, norm = Tensor.randn(7, 4), nn.Linear(4, 3), nn.BatchNorm(3)
        opt = nn.optim.SGD(nn.state.get_parameters([layer, norm]), lr=0.1)

        @TinyJit
        @Tensor.train()
        def step(n):
            opt.zero_grad()
            loss = norm(layer(x[:n])).relu().mean().backward()
            opt.step()
            return loss

        return [step(bind(size)).item() for size in (3, 7, 2, 5)] + norm.running_var.tolist()

    with Context(DEV="NUMPY"):
        assert train(N.bind) == pytest.approx(train(int), rel=1e-5)


def test_mistakes_are_named():
    with pytest.raises(ValueError, match=r"8 is out of range for Variable\('n', 1, 7\)"):
        N.bind(8)
    with pytest.raises(ValueError, match="has no value. Call bind"):  # noqa: RUF043
        Tensor.ones(N)
    with pytest.raises(ValueError, match="min <= max"):
        Variable("m", 3, 2)
    with pytest.raises(ShapeError, match=r"add: cannot broadcast \(n\[=3\],\) with \(3,\)"):
        Tensor.ones(7)[: N.bind(3)] + Tensor.ones(3)


def test_symbolic_arithmetic_and_its_bounds_agree_with_ints():
    operations = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
    a, b = Variable("a", -3, 4), Variable("b", 1, 5)
    for seed in range(300):
        rng = random.Random(seed)
        steps = [(rng.choice(operations), rng.randrange(6), rng.randrange(6)) for _ in range(4)]

        def compute(x, y, steps=steps):
            values = [x, y, 2, 3, y + 1, x * y + y]
            for operation, i, j in steps:
                is_division = operation in operations[3:]
                values[i if i in (0, 5) else 0] = operation(
                    values[i], values[1 + j % 4 if is_division else j]
                )
            return values[0] + values[5]

        symbol = compute(a.bind(0), b.bind(2))
        low, high = bounds(symbol)
        for x in range(-3, 5):
            for y in range(1, 6):
                values = {"a": x, "b": y}
                swaps = {v: v._replace(value=values[v.name]) for v in bindings_in(symbol)}
                assert low <= value_of(symbol, swaps) == compute(x, y) <= high
