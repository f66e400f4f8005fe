"""The worker threads do each work item once, whoever launches it and whenever."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tinygrad import Context, Tensor

SIZE = 200_003  # enough for a map to be shared between threads


def count_up(steps, threads, pause=0.0):
    with Context(DEV="CPU", THREADS=threads):
        x = Tensor(np.arange(SIZE, dtype=np.int32))
        for _ in range(steps):
            x.assign(x + 1).realize()
            time.sleep(pause)
        np.testing.assert_array_equal(x.numpy(), np.arange(SIZE) + steps)


def test_many_small_launches_lose_no_work():
    for threads in (4, 2, 3):
        count_up(500, threads)


def test_sleeping_workers_lose_no_work():
    count_up(30, threads=3, pause=0.005)


def test_python_threads_can_launch_at_once():
    with ThreadPoolExecutor(3) as executor:
        list(executor.map(count_up, [100, 101, 102], [1, 2, 3]))


@pytest.mark.posix
def test_parent_and_child_both_compute_after_a_fork(run_script):
    script = f"""
        import os, signal
        import numpy as np
        from tinygrad import Tensor

        def total(n):
            return (Tensor(np.ones({SIZE}, np.int32)) * n).contiguous().sum().item()

        print(total(1), flush=True)
        if os.fork() == 0:
            signal.alarm(60)
            print(total(2), Tensor([1, 5, 2]).max().item(), flush=True)
            os._exit(0)
        print(os.wait()[1], total(3))
    """
    printed = run_script(script, DEV="CPU", THREADS="3")
    assert list(map(int, printed)) == [SIZE, 2 * SIZE, 5, 0, 3 * SIZE]
