"""Threads that share weights, and children of a fork."""

import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from checkers import run_python

from tinygrad import Tensor, TinyJit
from tinygrad.runtime.pool import Pool


@pytest.fixture
def switch_interval():
    before = sys.getswitchinterval()
    yield sys.setswitchinterval
    sys.setswitchinterval(before)


def test_eight_threads_build_compile_and_run_on_shared_weights(switch_interval):
    weights = np.random.default_rng(0).integers(-3, 4, (6, 5)).astype(np.float32)
    w = (Tensor(weights) * 1).detach().clone().requires_grad_()  # pending, so they race for it
    shared, start = TinyJit(lambda x: (x @ w).relu()), threading.Barrier(8)

    def work(number):
        start.wait()
        for turn in range(12):
            array = np.full((2 + number % 4, 6), number + turn, np.float32)
            x = Tensor(array)
            y = (x @ w).relu()
            assert y.tolist() == shared(x).tolist() == np.maximum(array @ weights, 0).tolist()
            wanted = array.T @ (array @ weights > 0)
            assert y.sum().gradient(w)[0].tolist() == wanted.tolist()
            (w * number).sum().backward()

    switch_interval(1e-5)
    with ThreadPoolExecutor(8) as executor:
        list(executor.map(work, range(8)))
    assert set(w.grad.flatten().tolist()) == {12 * sum(range(8))}


def test_the_gil_is_free_while_kernels_run(switch_interval, monkeypatch):
    x, plain, seen = Tensor.rand(700, 700).realize(), Pool.run, []
    inside, is_over = threading.Event(), False

    def run(*args):
        nonlocal is_over
        is_over = False
        inside.set()
        plain(*args)
        is_over = True

    def watch():
        while not any(seen) and inside.wait(20):
            inside.clear()
            seen.append(not is_over)

    (x @ x).realize()
    monkeypatch.setattr(Pool, "run", run)
    switch_interval(100)  # so the watcher runs only when this thread lets go
    threading.Thread(target=watch, daemon=True).start()
    for _ in itertools.takewhile(lambda _: not any(seen), range(100)):
        (x @ x).realize()
    assert any(seen)


@pytest.mark.posix
def test_forked_workers_compute_and_cannot_change_the_parents_tensors():
    source = """
        import multiprocessing, threading
        from tinygrad import Tensor, TinyJit

        tensors = [Tensor.ones(1 << 20).contiguous(), Tensor.empty(1 << 20).assign(1)]
        tensors.append(tensors[0].shard(("CPU:0", "CPU:1"), 0))
        step = TinyJit(lambda: sum(x.add_(1).mean().to("CPU") for x in tensors))
        print(step().item())

        def child(n):
            return step().item() + Tensor.arange(n).sum().item()  # which it has to compile

        def busy():
            while not done.is_set():
                (tensors[0] * 2).sum().item()

        done = threading.Event()
        (thread := threading.Thread(target=busy)).start()
        with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
            print(*pool.map(child, [2, 3, 4], chunksize=1))
        done.set(), thread.join()
        print(*(x.max().item() for x in tensors))
    """
    printed = run_python(source, DEV="CPU", THREADS="2").stdout.split()
    assert list(map(float, printed)) == [6, 10, 12, 15, 2, 2, 2]
