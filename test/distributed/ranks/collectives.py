"""Runs on every rank. Each can work out what the others hold, so NumPy gives the right answers.

Most checks use the NUMPY device, which compiles nothing: a collective sees only bytes.
"""

import os
import subprocess
import sys
import time

import numpy as np
import pytest

from tinygrad import Context, GlobalCounters, Tensor, TinyJit, checkpoint, dtypes
from tinygrad import distributed as dist
from tinygrad.config import settings
from tinygrad.errors import DistributedError
from tinygrad.runtime.host import usable_cpus

RANK, RANKS = dist.rank(), dist.world_size()
OPS = {"sum": np.sum, "mean": np.mean, "max": np.max, "min": np.min}
DTYPES = ["bool", "float16", "bfloat16", "float32", "float64"]
DTYPES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def everyones(*shape, high=20):
    return np.random.default_rng(0).integers(high, size=(RANKS, *shape)).astype(np.float32)


def assert_close(tensor, expected):
    assert tensor.shape == np.shape(expected)
    np.testing.assert_allclose(tensor.numpy(), expected, rtol=1e-6, atol=1e-6)


def check_every_dtype_keeps_its_type_and_values():
    for name in DTYPES:
        data = everyones(5, 3, high=2 if name == "bool" else 20)
        x = Tensor(data[RANK], dtype=name)
        for op in ("sum", "max", "min"):
            whole = OPS[op](data, axis=0)
            assert_close(total := dist.all_reduce(x, op), whole)
            assert_close(piece := dist.reduce_scatter(x, op), np.array_split(whole, RANKS)[RANK])
            is_widened = op == "sum" and not x.dtype.is_float and name != "uint64"
            assert total.dtype is piece.dtype is (dtypes.int64 if is_widened else x.dtype)
        mean = Tensor(data.mean(0), dtype=x.dtype if x.dtype.is_float else dtypes.float32)
        assert_close(dist.all_reduce(x, "mean"), mean.numpy())
        assert_close(joined := dist.all_gather(x), np.concatenate(data))
        assert_close(copied := dist.broadcast(x, RANKS - 1), data[-1])
        assert joined.dtype is copied.dtype is x.dtype


def check_large_integers_are_exact():
    total = dist.all_reduce(Tensor([2**60 + RANK], dtype=dtypes.int64))
    assert total.tolist() == [RANKS * 2**60 + sum(range(RANKS))]


def check_integer_totals_do_not_wrap():
    for dtype in (dtypes.int8, dtypes.uint8, dtypes.int16, dtypes.int32, dtypes.uint32):
        x = Tensor([dtype.max] * RANKS, dtype=dtype)
        assert dist.all_reduce(x)[0].item() == dist.reduce_scatter(x).item() == RANKS * dtype.max


def check_what_is_too_large_for_one_call_goes_in_parts():
    """A library that can count only to 100 stands in for one that can count to 2**31."""
    real = dist.job.link()._comm

    class Narrow:
        def __getattr__(self, name):
            def call(*args):
                for array, *layout in (arg for arg in args if isinstance(arg, list)):
                    assert np.max(layout[0] if len(layout) == 2 else array.nbytes) <= 100, name
                return getattr(real, name)(*args)

            return call

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dist.link, "MAX_MESSAGE_BYTES", 100)
        patch.setattr(dist.job.link(), "_comm", Narrow())
        for rows in (8, 25, 26, 301):
            data, sizes = everyones(rows), [rows - 1, 0, 1][: RANKS - 1]
            x, sizes = Tensor(data[RANK]), [*sizes, rows - sum(sizes)]
            assert_close(dist.all_reduce(x), data.sum(0))
            assert_close(dist.all_gather(x), data.ravel())
            assert_close(dist.broadcast(x, 1), data[1])
            piece = dist.reduce_scatter(x, sizes=sizes)
            assert_close(dist.all_gather(piece, sizes=sizes), data.sum(0))
        texts = [str(rank) * 150 for rank in range(RANKS)]
        assert dist.job.link().share("texts", texts[RANK]) == texts


def check_halves_are_summed_in_float32():
    assert dist.all_reduce(Tensor([60000.0], dtype="float16"), "mean").item() == 60000
    values = [256.0, 1.0, 1.0, 0.0]  # in bfloat16, 256 + 1 is 256
    total = dist.all_reduce(Tensor([values[RANK]], dtype="bfloat16"))
    assert total.item() == (258 if RANKS > 2 else 256)


def check_a_nan_on_any_rank_reaches_all():
    x = Tensor(np.where(np.arange(RANKS) == RANK, np.nan, 1).astype(np.float32))
    assert all(np.isnan(dist.all_reduce(x, op).numpy()).all() for op in OPS)


def check_all_ranks_get_the_same_bits():
    data = np.random.default_rng(RANK).standard_normal(300_001, np.float32) * 10.0**RANK
    total = dist.all_reduce(Tensor(data))
    assert (dist.all_gather(total[None]).numpy() == total.numpy()).all()
    assert np.array_equal(total.numpy(), sum(dist.all_gather(Tensor(data)[None]).numpy()))


def check_scalars_and_empty_tensors():
    assert_close(dist.all_reduce(Tensor(RANK + 1.0)), sum(range(RANKS + 1)))
    assert_close(dist.broadcast(Tensor(RANK + 5), 1), 6)
    assert_close(dist.all_gather(Tensor(RANK)), np.arange(RANKS))
    empty = Tensor.zeros(2, 0)
    assert dist.all_reduce(empty, "max").shape == dist.broadcast(empty).shape == (2, 0)
    assert dist.all_gather(empty).shape == (2 * RANKS, 0)
    assert dist.reduce_scatter(empty, axis=1).shape == (2, 0)
    assert dist.reduce_scatter(Tensor([1])).tolist() == ([] if RANK else [RANKS])


def check_any_axis_and_uneven_sizes():
    sizes, data = [3, 0, 1, 2][:RANKS], everyones(2, 4, sum([3, 0, 1, 2][:RANKS]))
    parts = np.split(data.sum(0), np.cumsum(sizes)[:-1], axis=2)
    piece = dist.reduce_scatter(Tensor(data[RANK]), axis=-1, sizes=sizes)
    assert_close(piece, parts[RANK])
    assert_close(dist.all_gather(piece, 2, sizes=sizes), data.sum(0))
    view = Tensor(data[RANK]).flip(0)[:, ::2]
    assert_close(dist.all_gather(view, 1), np.concatenate(data[:, ::-1, ::2], axis=1))


def check_gradients_are_those_of_the_sum_of_all_losses():
    """The oracle is one process that holds every rank's tensor."""
    data, sizes = everyones(5, 2, high=3), [len(p) for p in np.array_split(range(5), RANKS)]
    cases = [
        (dist.all_gather, lambda xs, r: xs.reshape(-1, 2)),
        (lambda x: dist.broadcast(x, 1), lambda xs, r: xs[1]),
    ]
    for op in OPS:
        cases += [
            (lambda x, op=op: dist.all_reduce(x, op), lambda xs, r, op=op: getattr(xs, op)(0)),
            (
                lambda x, op=op: dist.reduce_scatter(x, op),
                lambda xs, r, op=op: getattr(xs, op)(0).split(sizes)[r],
            ),
        ]
    for collective, alone in cases:

        def gradient(x, collective=collective):
            return ((collective(x) + RANK).square() * (RANK + 1)).sum().gradient(x)[0]

        xs = Tensor(data)
        total = sum(((alone(xs, r) + r).square() * (r + 1)).sum() for r in range(RANKS))
        for function in (gradient, TinyJit(gradient)):
            assert_close(function(Tensor(data[RANK])), total.gradient(xs)[0][RANK].numpy())


def check_a_second_derivative():
    x = Tensor([RANK + 1.0])
    [slope] = (dist.all_reduce(x) ** 3).sum().gradient(x)
    assert_close(slope.sum().gradient(x)[0], [6 * RANKS**2 * sum(range(RANKS + 1))])


def check_a_checkpoint_does_not_repeat_a_collective():
    x = Tensor([RANK + 1.0], requires_grad=True)
    GlobalCounters.reset()
    checkpoint(lambda h: dist.all_reduce(h * 2).square(), x).sum().backward()
    assert_close(x.grad, [8 * RANKS * sum(range(RANKS + 1))])
    assert GlobalCounters.collectives == 2


def check_the_order_does_not_depend_on_what_a_rank_reads():
    def three(x):
        results = dist.all_reduce(x), dist.all_gather(x * 2), dist.broadcast(x + 1)
        dist.barrier()
        return results[RANK % 3]

    with Context(DEV="CPU"):
        for function in (three, jitted := TinyJit(three)):
            for step in range(3):
                data = everyones(4) + step
                if step == RANK:
                    jitted.reset()  # this rank traces while the others replay
                GlobalCounters.reset()
                result = function(Tensor(data[RANK]))
                assert GlobalCounters.collectives == 4
                if step != RANK:
                    assert_close(result, [data.sum(0), 2 * data.ravel(), data[0] + 1][RANK % 3])


def check_a_barrier_waits_on_every_replay_and_leaves_the_cpu_free():
    wait = TinyJit(dist.barrier)
    wait()
    if RANK == 0:
        time.sleep(0.5)
    arrived, busy = time.time(), time.thread_time()
    wait()
    left, busy = time.time(), time.thread_time() - busy
    assert left >= dist.broadcast(Tensor([arrived], dtype=dtypes.float64)).item()
    assert busy < 0.25


def check_the_devices_may_differ():
    device = [*sys.argv[1:], "CPU:1", "C", "NUMPY", "CPU"][RANK]
    double = TinyJit(lambda x: dist.all_reduce(x + 1) * 2)
    for value in (1, 2):
        result = double(Tensor([value, 0], device))
        assert (result.device, result.tolist()) == (device, [2 * RANKS * (value + 1), 2 * RANKS])


def check_ranks_that_disagree_are_told_what_each_asked_for():
    x, last = Tensor.ones(2, 3), RANKS - 1
    cases = [
        (lambda: dist.all_reduce(x.T), r"all_reduce \(sum\) of float32 \(3, 2\)"),
        (lambda: dist.all_reduce(x[:0]), r"all_reduce \(sum\) of float32 \(0, 3\)"),
        (lambda: dist.all_reduce(x.half()), r"all_reduce \(sum\) of float16 \(2, 3\)"),
        (lambda: dist.all_reduce(x, "mean"), r"all_reduce \(mean\)"),
        (lambda: TinyJit(dist.broadcast)(x), r"broadcast \(root 0\)"),
        (dist.barrier, "barrier"),
    ]
    for odd, words in cases:
        both = rf"(?s) 0.* reached all_reduce \(sum\) of float32 \(2, 3\).*{last} reached {words}"
        with pytest.raises(DistributedError, match=both):
            odd() if last == RANK else dist.all_reduce(x)
    with pytest.raises(DistributedError, match=r"rank 1 reached broadcast \(root 1\)"):
        dist.broadcast(x, RANK)
    with pytest.raises(DistributedError, match="give all_gather their `sizes`"):
        dist.all_gather(Tensor.ones(RANK + 1))
    assert_close(dist.all_reduce(x), np.full((2, 3), RANKS))  # and the job can go on


def check_the_threads_are_shared_out():
    assert dist.local_rank() == RANK
    assert max(1, usable_cpus() // RANKS) == settings().THREADS


def check_a_child_process_does_not_join_the_job():
    if RANK == 1 and RANKS == 2:
        code = "from tinygrad import distributed as d; print(d.rank()); d.barrier()"
        child = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
        assert child.stdout == "1\n" and "a child of rank 1" in child.stderr
    dist.barrier()


if __name__ == "__main__":
    checks = [check for name, check in dict(globals()).items() if name.startswith("check_")]
    with Context(DEV="NUMPY"):
        for check in checks:
            check()
    os.write(1, f"passed {len(checks)} checks\n".encode())
