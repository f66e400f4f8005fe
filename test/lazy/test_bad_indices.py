"""An index in a tensor that is out of range raises, and changes nothing."""

import numpy as np
import pytest

from tinygrad import Context, GlobalCounters, Tensor, TinyJit, Variable, nn
from tinygrad.errors import CheckError
from tinygrad.uop.intervals import interval_of

ONES = np.ones((3, 2), np.float32)


def written(x, i):
    x = x.clone()
    x[i] = 1
    return x


# Each takes a (3, 2) tensor and two indices into its first axis.
OPS = {
    "index": lambda x, i: x[i],
    "setitem": written,
    "gather": lambda x, i: x.gather(0, i.unsqueeze(1).expand(2, 2)),
    "index_select": lambda x, i: x.index_select(0, i),
    "index_add": lambda x, i: x.index_add(0, i, x[:2]),
    "scatter": lambda x, i: x.scatter(0, i.reshape(1, 2), 5.0),
    "scatter_add": lambda x, i: x.scatter_add(0, i.reshape(1, 2), x),
    "scatter_reduce": lambda x, i: x.scatter_reduce(0, i.reshape(1, 2), x, "amax"),
}


def computing_the_index(f):
    return TinyJit(lambda *args: f(*args[:-1], args[-1] ^ 0))


WRAPS = {"plain": lambda f: f, "jitted": TinyJit, "computed": computing_the_index}


@pytest.mark.parametrize("wrap", WRAPS.values(), ids=WRAPS)
@pytest.mark.parametrize("op", OPS)
def test_the_error_names_the_op_the_index_and_the_size(op, wrap, device):
    f, x = wrap(OPS[op]), Tensor(np.arange(6.0, dtype=np.float32).reshape(3, 2), device)
    right = f(x, Tensor([0, 2], device)).tolist()
    for bad in (3, -4, 2**31 - 1, -(2**31)):
        with pytest.raises(IndexError, match=f"^{op}: index {bad} is out of range .* size 3"):
            f(x, Tensor([0, bad], device)).tolist()
        assert f(x, Tensor([-3, -1], device)).tolist() == right


@pytest.mark.parametrize("wrap", WRAPS.values(), ids=WRAPS)
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "uint32", "int64", "uint64"])
def test_no_dtype_wraps_a_bad_index_into_range(dtype, wrap, device):
    f, x, limits = wrap(lambda x, i: x[i, i]), Tensor(ONES, device), np.iinfo(dtype)
    for bad in {limits.max, limits.min or 3, min(2**32, limits.max)}:
        with pytest.raises(IndexError, match=f"index {bad} is"):
            f(x, Tensor(np.array([1, bad], dtype), device)).tolist()
    assert f(x, Tensor(np.array([1, 0], dtype), device)).tolist() == [1, 1]


def test_an_embedding_names_itself():
    with pytest.raises(IndexError, match=r"Embedding: index 12 .* size 10"):
        nn.Embedding(10, 4)(Tensor([12])).tolist()


def test_an_empty_axis_has_no_index():
    with pytest.raises(IndexError, match=r"index 0 .* size 0"):
        Tensor.ones(0, 2)[Tensor([0])].tolist()
    assert Tensor.ones(0, 2)[Tensor([0])[:0]].shape == (0, 2)


def test_a_computed_index_is_checked_and_a_failed_write_changes_nothing(device):
    x = Tensor([1, 2, 3], device)
    with pytest.raises(IndexError, match="index 9"):
        x[Tensor([1.0, 81.0], device).sqrt().int()] = 0
        x.realize()
    assert x.tolist() == [1, 2, 3]


def test_only_the_part_that_is_used_has_to_be_in_range():
    x, i = Tensor([1, 2, 3]), Tensor([2, 0, 99])
    assert x[i[:2]].tolist() == TinyJit(lambda i: x[i[:2]])(i).tolist() == [3, 1]


def test_a_large_index_is_checked_to_its_end(device):
    picks = np.zeros(1_000_003, np.int32)
    picks[-1] = 3
    for f in (OPS["index"], TinyJit(OPS["index"])):
        with pytest.raises(IndexError, match="index 3"):
            f(Tensor(ONES, device), Tensor(picks, device)).realize()


@pytest.mark.parametrize("wrap", WRAPS.values(), ids=WRAPS)
def test_labels_do_not_count_from_the_end_and_one_may_be_ignored(wrap):
    f = wrap(lambda y: Tensor(ONES).cross_entropy(y, ignore_index=-100))
    assert f(Tensor([0, -100, 1])).item() == pytest.approx(np.log(2))
    for bad in (-1, 2):
        with pytest.raises(IndexError, match=f"cross_entropy: label {bad} .* 2 classes"):
            f(Tensor([0, -100, bad])).item()


def test_one_hot_gives_zeros():
    assert Tensor([5, -1]).one_hot(2).tolist() == [[0, 0], [0, 0]]


def training_run(wrap, place, batches):
    Tensor.manual_seed(0)
    layers = [nn.Embedding(10, 4), nn.Linear(4, 3)]
    for weight in nn.state.get_parameters(layers):
        weight.replace(place(weight, None)).realize()
    opt, failures = nn.optim.Adam(nn.state.get_parameters(layers), 0.1), 0

    @wrap
    def step(tokens, labels):
        loss = tokens.sequential(layers).cross_entropy(labels).backward()
        opt.step()
        opt.zero_grad()
        return loss

    for batch in batches:
        try:
            with Tensor.train():
                step(*(place(Tensor(part), 0) for part in batch)).item()
        except IndexError:
            failures += 1
    return failures, {name: x.tolist() for name, x in nn.state.get_state_dict(opt).items()}


@pytest.mark.parametrize("wrap", WRAPS.values(), ids=WRAPS)
@pytest.mark.parametrize("is_sharded", [False, True])
@pytest.mark.slow
def test_a_step_that_meets_a_bad_index_is_as_if_it_had_not_run(wrap, is_sharded, device):
    def place(x, axis):
        return x.shard((device, f"{device}:1"), axis) if is_sharded else x.to(device)

    good, bad_token, bad_label = ([1, 9], [0, 2]), ([1, 10], [0, 2]), ([1, 9], [0, 3])
    failures, state = training_run(wrap, place, [bad_token, good, bad_token, bad_label, good])
    assert (failures, state) == (3, training_run(wrap, place, [good, good])[1])


def test_a_replay_keeps_what_it_wrote_before_it_computed_the_bad_index(device):
    cache, table = Tensor([0.0, 0.0], device).realize(), Tensor([5, 6, 7], device)

    @TinyJit
    def step(x):
        cache[:1] = x
        return table[cache.sum().int()]

    assert step(Tensor([2.0], device)).item() == 7
    with pytest.raises(IndexError, match=r"index 8(.|\n)*return table\[cache"):
        step(Tensor([8.0], device))
    assert cache.tolist() == [2, 0]


@pytest.mark.parametrize("wrap", [lambda f: f, TinyJit], ids=["plain", "jitted"])
def test_a_symbolic_size_counts_with_its_present_value(wrap):
    x, picks = Tensor.arange(8).realize(), Tensor([0, 1, 4, 3, 2, 99])
    f = wrap(lambda n, count: x[:n][picks[:count]].sum())
    n, count = Variable("n", 1, 8), Variable("count", 1, 6)
    assert f(n.bind(5), count.bind(5)).item() == 10
    with pytest.raises(IndexError, match=r"index 4 .* size 4"):
        f(n.bind(4), count.bind(5)).item()
    assert f(n.bind(2), count.bind(2)).item() == 1


def test_an_input_that_a_replay_rewrites_in_place_is_looked_at_again():
    x, position = Tensor([1, 2]), Tensor([0]).realize()
    advance = TinyJit(lambda: position.add_(1))
    for expected in (1, 2):
        assert x[position].item() == expected
        advance()
    with pytest.raises(IndexError):
        x[position].item()


def test_indices_that_cannot_be_out_of_range_stay_lazy():
    x, before = Tensor([3.0, 1.0, 2.0]), GlobalCounters.kernel_count
    for index in (
        Tensor([0, 1]) + 1,
        Tensor([2, 1, 0])[Tensor.randint(4, high=3)],
        Tensor.arange(3).flip(0),
        x.argmax(),
        x.topk(2)[1],
        x.multinomial(),
        x.int().clip(0, 2),
    ):
        x[index]
    assert GlobalCounters.kernel_count == before


def test_under_check_it_is_also_a_check_error():
    with Context(CHECK=1), pytest.raises(CheckError) as caught:
        Tensor([1.0])[Tensor([1])].tolist()
    assert isinstance(caught.value, IndexError)


STEPS = [
    *(lambda a, b, op=op: getattr(a, op)(b) for op in ("add", "sub", "mul", "maximum", "minimum")),
    *(lambda a, b, op=op: getattr(a, op)(b) for op in ("fmod", "mod", "idiv")),
    lambda a, b: (a < b).where(a, b * 40),
    lambda a, b: a.cumsum(0),
    lambda a, b: a.sum().expand(4),
    lambda a, b: a.max().expand(4),
    lambda a, b: a.argsort(),
    lambda a, b: a.pad((1, 0), value=7)[:4],
    lambda a, b: a[:2].cat(b[2:]),
    lambda a, b: a[b.argsort()],
    lambda a, b: a.cast("int8"),
    lambda a, b: a.cast("uint8"),
    lambda a, b: (a.float() * 1.5).int(),
]


def test_an_interval_holds_every_element():
    rng = np.random.default_rng(0)
    for _ in range(150):
        pool = [Tensor(rng.integers(-9, 9, 4), "NUMPY"), Tensor.arange(4, device="NUMPY")]
        for number in rng.integers(len(STEPS), size=5):
            a, b = (pool[k] for k in rng.integers(len(pool), size=2))
            pool.append(STEPS[number](a, b))
        intervals = [interval_of(x.uop, lambda node: (-9, 8)) for x in pool]
        for (low, high), x in zip(intervals, pool, strict=True):
            assert low <= min(x.tolist()) and max(x.tolist()) <= high
