"""An op sees shared memory as it is on the op's own line, and touches only its own elements."""

import random
import subprocess
import sys

import numpy as np
import pytest
import torch

from tinygrad import GlobalCounters, Tensor, TinyJit, Variable, checkpoint, nn, no_grad
from tinygrad.runtime import files
from tinygrad.runtime.external import ExternalArray

WRAPS = pytest.mark.parametrize("wrap", [lambda f: f, TinyJit], ids=["plain", "jitted"])


@pytest.fixture(params=["borrowed", "lent", "file"])
def share(request, tmp_path):
    """Gives two tensors over one memory with the given values, and an array over it too."""

    def make(values):
        values = np.array(values, np.float32)
        if request.param == "file":
            values.tofile(path := tmp_path / f"{len(list(tmp_path.iterdir()))}")
            first, second = (Tensor.empty(values.shape, device=f"DISK:{path}") for _ in range(2))
            return first, second, np.memmap(path, np.float32, "r+", shape=values.shape)
        if request.param == "borrowed":
            return Tensor.from_dlpack(values), Tensor.from_dlpack(values), values
        array = np.from_dlpack(lent := Tensor(values, "CPU"))
        return lent, Tensor.from_dlpack(array), array

    return make


@pytest.fixture
def touched(monkeypatch):
    """The bytes that have been read from or written to shared memory, or moved by kernels."""
    counts, start = [], GlobalCounters.global_mem

    def count(owner, name, size):
        plain = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a: counts.append(size(*a)) or plain(*a))

    count(ExternalArray, "gather", lambda _, region, target: target.nbytes)
    count(ExternalArray, "scatter", lambda _, region, values: values.nbytes)
    count(ExternalArray, "read", lambda memory: memory.nbytes)
    count(files.File, "read_into", lambda _, offset, target: target.nbytes)
    count(files.File, "write", lambda _, offsets, lengths, data: data.nbytes)
    return lambda: sum(counts) + GlobalCounters.global_mem - start


READS = {
    "sum": lambda x: x.sum(),
    "row": lambda x: x[1] * 1,
    "transposed": lambda x: x.T @ x,
    "flattened": lambda x: x.T.reshape(-1)[1:4] + 0,
    "expanded": lambda x: x[0].expand(2, 3) * 2,
    "picked": lambda x: x[[1, 0, 1]],
    "masked": lambda x: x[x > 2],
    "gathered": lambda x: x.gather(1, [[2], [0]]),
    "selected": lambda x: x.index_select(1, [2, 2]),
    "joined": lambda x: x.cat(x.flip(0)),
    "contiguous": lambda x: x.contiguous(),
    "symbolic": lambda x: x[:, : Variable("n", 1, 3).bind(2)].sum(1),
    "checkpoint": lambda x: checkpoint(lambda h: (h * h).exp().log(), x),
}


@pytest.mark.parametrize("name", READS)
def test_values_and_gradients_are_those_of_the_ops_own_line(share, name):
    values = [[1.0, 2.0, 3.0], [0.5, 1.5, 2.5]]
    (x, _, array), plain = share(values), Tensor(values, "CPU")
    results = [READS[name](each.requires_grad_()) for each in (x, plain)]
    losses = [result.square().sum() for result in results]
    for _ in range(2):  # the second pass computes again what the first has freed
        array += 1
        for loss in losses:
            loss.backward()
        assert x.grad.tolist() == plain.grad.tolist()
    assert results[0].tolist() == results[1].tolist()


def test_a_copy_to_any_device_has_the_values_of_its_line(share, device):
    x, _, array = share([1, 2, 3])
    moved = x[1:].to(device) * 2
    array[:] = 0
    assert moved.tolist() == [4, 6]


@pytest.mark.parametrize("host", ["CPU", pytest.param("C", marks=pytest.mark.posix), "NUMPY"])
@WRAPS
def test_every_host_device_shares(host, wrap):
    array = np.float32([[1, 2], [3, 4]])
    x = Tensor.from_dlpack(array, host)
    step = wrap(lambda: (x[0].add_(x[1]), x.T * 2)[1])
    first, second = step(), step()
    assert array.tolist() == [[7, 10], [3, 4]]
    array[:] = 0
    assert (first.tolist(), second.tolist()) == ([[8, 6], [12, 8]], [[14, 6], [20, 8]])


def test_a_gradient_can_be_taken_by_the_tensor_or_a_view(share):
    x, _, array = share([1, 2])
    view = x.expand(2, 2)
    y = (view * view).sum()
    array += 5
    assert [g.tolist() for g in y.gradient(x, view)] == [[4, 8], [[2, 4], [2, 4]]]


def test_a_gradient_passes_through_a_write(share):
    x, _, array = share([1, 2, 3])
    w = Tensor([5.0], "CPU", requires_grad=True)
    x[[1]] = w * 2
    y = x.square().sum()
    array[:] = 0
    assert y.backward().item() == 110 and w.grad.tolist() == [40]


def test_what_was_built_before_an_export_keeps_its_values_and_gradients():
    a = Tensor([0.0, 1.0], "CPU", requires_grad=True)
    x = a.exp().realize()
    y = (x * x).sum().realize()
    for tensor in (x, a):
        torch.from_dlpack(tensor).fill_(9)
    assert x.tolist() == a.tolist() == [9, 9]
    np.testing.assert_allclose(y.gradient(a)[0].numpy(), 2 * np.exp([0, 2]), rtol=1e-6)


@pytest.mark.parametrize("has_history", [False, True])
def test_a_tensor_is_ordinary_again_once_its_borrowers_are_gone(has_history):
    x = Tensor([1.0, 2.0], "CPU")
    x = x * 1 if has_history else x
    seen = np.from_dlpack(x).tolist()
    assert seen == x.tolist() == [1, 2] and not x._is_shared
    np.from_dlpack(x)[0] = 7
    before = x + 0
    x += 1
    assert (before.tolist(), x.tolist(), x._is_shared) == ([7, 2], [8, 3], False)


def test_what_a_borrower_wrote_is_not_mistaken_for_what_was_there():
    x, weights = Tensor.ones(8, 24, device="CPU"), Tensor.empty(24, 1024, device="CPU").realize()
    product = TinyJit(lambda x: x @ weights)
    assert [product(x)[0, 0].item() for _ in range(2)] == [0, 0]
    np.from_dlpack(weights)[:] = 1
    assert weights[0, 0].item() == 1 and not weights._is_shared
    assert product(x)[0, 0].item() == 24


def test_ops_on_unchanged_memory_share_one_copy(share):
    x, _, _ = share(np.ones((64, 64)))
    before = GlobalCounters.mem_used
    results = [x.T * n for n in range(50)]
    assert GlobalCounters.mem_used - before < 2 * x.nbytes() and results[7][0, 0].item() == 7


def _random_view(rng, shape):
    """A function that takes the same view of a tensor or an array of positions, and a key."""
    steps, array = [], np.zeros(shape)

    def span(size):
        ends = (
            sorted(rng.randrange(size + 1) for _ in range(2)) if rng.random() < 0.3 else [0, size]
        )
        return slice(*ends, rng.choice([1, 1, 2, 3]))

    for _ in range(rng.randrange(5)):
        order, key = rng.sample(range(array.ndim), array.ndim), tuple(map(span, array.shape))
        axis, rows = rng.randrange(array.ndim), rng.choice([1, 2, 3, 4])
        sizes = (rows, array.size // rows) if array.size % rows == 0 else (array.size,)
        step = rng.choice(
            [
                lambda x, k=key: x[k],
                lambda x, o=order: x.permute(o) if isinstance(x, Tensor) else x.transpose(o),
                lambda x, a=axis: x.flip(a) if isinstance(x, Tensor) else np.flip(x, a),
                lambda x, s=sizes: x.reshape(s),
            ]
        )
        steps.append(step)
        array = step(array)

    def view(x):
        for step in steps:
            x = step(x)
        return x

    axis = rng.randrange(array.ndim)
    size = array.shape[axis]
    picks = [[rng.randrange(-size, size) for _ in range(3)]] if size else []
    mask = np.array([rng.random() < 0.5 for _ in range(size)], bool)
    return view, (*[slice(None)] * axis, rng.choice([slice(None), mask, *picks]))


@pytest.mark.parametrize("scratch", [16, files.MAX_SCRATCH_BYTES])
def test_random_views_read_and_write_as_in_numpy(share, scratch, monkeypatch):
    monkeypatch.setattr(files, "MAX_SCRATCH_BYTES", scratch)
    rng, shape = random.Random(scratch), (4, 6, 5)
    x, _, array = share(np.arange(120).reshape(shape))
    expected = np.arange(120, dtype=np.float32)
    for turn in range(150):
        view, key = _random_view(rng, shape)
        places = view(np.arange(120).reshape(shape))[key]
        with no_grad():
            np.testing.assert_array_equal(view(x)[key].to("NUMPY").numpy(), expected[places])
        values = np.float32(np.arange(places.size).reshape(places.shape) + 1000 * turn)
        expected[places] = values = turn if turn % 4 == 0 else values
        view(x)[key] = values
        np.testing.assert_array_equal(array.reshape(-1), expected)


@pytest.mark.filterwarnings("ignore:TinyJit.*views of")  # some arguments overlap what is captured
def test_random_views_are_replayed_as_in_numpy(share):
    rng, shape, collectives = random.Random(1), (4, 6, 5), GlobalCounters.collectives
    first, second, array = share(np.arange(120).reshape(shape))
    expected = np.arange(120, dtype=np.float32)
    for _ in range(12):
        (view, key), (other, _) = _random_view(rng, shape), _random_view(rng, shape)
        key = (*key[:-1], Tensor(key[-1], "CPU")) if isinstance(key[-1], list) else key

        @TinyJit
        def step(x, view=view, key=key, other=other):
            x[key] = view(second)[key] + 1
            return other(first).clone()

        positions = np.arange(120).reshape(shape)
        for _ in range(2):
            expected[view(positions)[tuple(map(_on_host, key))]] += 1
            found = step(view(first))
            np.testing.assert_array_equal(found.numpy(), expected[other(positions)])
            np.testing.assert_array_equal(array.reshape(-1), expected)
    assert GlobalCounters.collectives == collectives


def _on_host(item):
    return item.numpy() if isinstance(item, Tensor) else item


WRITES = {
    "row": lambda x, i: x[i].assign(7),
    "added": lambda x, i: x.__setitem__(i, x[i].add_(7)),
    "stepped": lambda x, i: (x[i, ::2].assign(7), x[i, 1::2].assign(7)),
    "transposed": lambda x, i: x.T[:, i].assign(7),
    "flattened": lambda x, i: x.T.reshape(-1)[i :: len(x)].assign(7),
    "indexed": lambda x, i: x.__setitem__(Tensor(i).reshape(1).cpu(), 7),
}


@pytest.mark.parametrize("name", WRITES)
@WRAPS
def test_filling_rows_costs_what_the_rows_take(share, touched, wrap, name):
    first, second, array = share(np.zeros((4096, 64)))
    step = wrap(lambda x, i: (WRITES[name](x, i), x[i].sum())[1])
    for row in range(8):
        assert step((first, second)[row % 2], Variable("i", 0, 7).bind(row)).item() == 7 * 64
    assert touched() < array.nbytes // 8
    assert (array[:8] == 7).all() and not array[8:].any()


@WRAPS
def test_a_batch_costs_what_it_takes(share, touched, wrap):
    x, _, array = share(np.arange(4096 * 64).reshape(4096, 64))
    batch = wrap(lambda rows: x[rows].cpu() + 1)
    for rows in ([5, 4000], [-1, 77]):
        assert batch(Tensor(rows, "CPU")).tolist() == (array[rows] + 1).tolist()
    assert touched() < array.nbytes // 8


@WRAPS
def test_a_write_spares_what_it_does_not_pick(share, wrap, monkeypatch):
    x, _, array = share(np.zeros((3, 2)))
    for owner in (ExternalArray, files.FileBytes):

        def scatter(memory, region, values, plain=owner.scatter):
            array[1] += 1  # as another process might, after all that the write has read
            plain(memory, region, values)

        monkeypatch.setattr(owner, "scatter", scatter)

    @wrap
    def write(mask, rows):
        x[mask] = 5
        x[rows] += 1
        x[::2] *= 2

    for _ in range(2):
        write(Tensor([True, False, False], "CPU"), Tensor([0, 2], "CPU"))
    assert array.tolist() == [[12, 12], [6, 6], [6, 6]]


@WRAPS
def test_two_tensors_over_one_memory_see_each_others_writes_in_order(share, wrap):
    first, second, array = share([1, 2])

    @wrap
    def step():
        before = second * 1
        first[0] += 10
        between = second * 1
        second[1] = first[0]
        return before, between, first * 1

    assert [r.tolist() for r in step()] == [[1, 2], [11, 2], [11, 11]]
    array[0] = 0
    assert [r.tolist() for r in step()] == [[0, 11], [10, 11], [10, 10]]


def test_a_jitted_function_serves_shared_views_and_plain_tensors_with_few_traces(share, capsys):
    x, _, array = share(np.zeros((4, 3)))

    @TinyJit
    def bump(row, n):
        print("traced")
        row[:n] += 1

    plain = Tensor.zeros(3, device="CPU")
    for number, row in enumerate([x[0], x[1], plain, x.flip(1)[3]]):
        bump(row, Variable("n", 1, 3).bind(1 + number % 2))
    assert array.tolist() == [[1, 0, 0], [1, 1, 0], [0, 0, 0], [0, 1, 1]]
    assert plain.tolist() == [1, 0, 0] and capsys.readouterr().out.count("traced") == 2


def test_a_tensor_that_is_exported_after_its_trace_is_written_in_place():
    x = Tensor([0.0, 0.0], "CPU")
    step = TinyJit(lambda: x[0].add_(1).sum())
    step(), step()
    array = np.from_dlpack(x)
    assert (step().item(), step().item(), array.tolist()) == (3, 4, [4, 0])
    del array
    assert (step().item(), step().item(), x.tolist()) == (5, 6, [6, 0])


@WRAPS
def test_training_on_shared_weights_matches_plain_ones(wrap):
    array = np.float32([[1, 2], [3, 4]])
    shared, plain = Tensor.from_dlpack(array), Tensor(array, "CPU")
    for w in (shared, plain):
        opt = nn.optim.SGD([w], lr=0.125, momentum=0.5)

        @wrap
        @Tensor.train()
        def step(rows, w=w, opt=opt):
            opt.zero_grad()
            checkpoint(lambda: (w[rows] @ w.T).sum()).backward()
            opt.step()

        for row in (0, 1, 1):
            step(Tensor([row], "CPU"))
    assert array.tolist() == plain.tolist()


@WRAPS
def test_a_sharded_value_can_be_written(share, wrap):
    x, _, array = share(np.zeros((2, 4)))
    write = wrap(lambda rows, value: x.__setitem__(rows, value * 2))
    for row in (0, 1):
        write(Tensor([row], "CPU"), Tensor.full(4, row + 1.0).shard(("CPU", "CPU:1"), 0))
    assert array.tolist() == [[2] * 4, [4] * 4]


@WRAPS
def test_an_index_out_of_range_raises_and_writes_nothing(share, wrap):
    x, _, array = share([1, 2, 3])
    with pytest.raises(IndexError, match=r"\b9\b.*\b3\b"):
        wrap(lambda at: x.__setitem__(at, 0))(Tensor([0, 9], "CPU"))
    assert array.tolist() == [1, 2, 3]


FILL = """
import sys
from tinygrad import Tensor
x = Tensor.empty(60, 2, device="DISK:" + sys.argv[1], dtype="int32")
print(flush=True)
input()
for row in range(60):
    x[row, int(sys.argv[2])] = row + 1
"""


def test_two_processes_fill_one_file(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", FILL, tmp_path / "x"]
    with (
        subprocess.Popen([*command, "0"], **pipes) as first,
        subprocess.Popen([*command, "1"], **pipes) as second,
    ):
        first.stdout.readline(), second.stdout.readline()
        for process in (first, second):
            process.stdin.write(b"\n"), process.stdin.close()
    assert np.fromfile(tmp_path / "x", np.int32).tolist() == np.arange(1, 61).repeat(2).tolist()
