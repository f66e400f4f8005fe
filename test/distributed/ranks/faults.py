"""Rank 1 fails in the way that is named. Unless the job is ended, rank 0 would run for an hour."""

import os
import signal
import sys
import threading
import time

from tinygrad import Context, Tensor
from tinygrad import distributed as dist
from tinygrad.nn.state import safe

HOUR = 3600


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def exception():
    if dist.rank() == 1:
        threading.Thread(target=time.sleep, args=[HOUR]).start()  # Python would wait for it
        raise KeyError("the cause")
    time.sleep(HOUR)


def exit_status():
    sys.exit(3) if dist.rank() == 1 else time.sleep(HOUR)


def exit_message():
    sys.exit("the cause") if dist.rank() == 1 else time.sleep(HOUR)


def killed():
    kill() if dist.rank() == 1 else dist.barrier()


def early_end():
    if dist.rank() == 0:
        dist.all_reduce(Tensor.ones(3))


def interrupted():
    if dist.rank() == 0:
        threading.Timer(0.2, print, ["waiting"], {"flush": True}).start()
        dist.barrier()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # so only the wait in the barrier can end the job
    time.sleep(HOUR)


def killed_while_saving():
    parts = {"x": Tensor([1, 2])}
    dist.save_checkpoint(parts, sys.argv[2], {"step": 1})
    safe._stored = lambda tensor: kill()
    dist.save_checkpoint({"x": Tensor([3, 4])}, sys.argv[2], {"step": 2})


def no_fault():
    try:
        sys.exit(2)
    except SystemExit as error:
        assert error.code == 2
    if dist.rank() == 1:
        sys.exit(0)
    time.sleep(0.5)
    print("outlived rank 1, with", dist.job.Settings.THREADS, "threads")


if __name__ == "__main__":
    with Context(DEV="NUMPY"):
        globals()[sys.argv[1]]()
