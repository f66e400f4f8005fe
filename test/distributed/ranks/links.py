"""Jobs on three hosts. Where one needs a link cut, a rank says "ready" and the test cuts it."""

import atexit
import importlib
import os
import socket
import sys
import time
from pathlib import Path

HOUR = 3600
LONG = 1.5 * float(os.environ.get("LINK_SECONDS", 0))


def join():
    global dist
    from tinygrad import distributed as dist


def wait_for_cut():
    time.sleep(0.5)  # for what was sent to arrive
    os.write(1, b"ready\n")
    while not list(Path(sys.argv[2]).glob("cut*")):
        time.sleep(0.05)


def slow():
    """Rank 0 is late for a collective, and then in an exit handler from before the import."""
    atexit.register(lambda: time.sleep(LONG * (dist.rank() == 0)))
    join()
    place = f"{socket.gethostname()} has rank {dist.rank()}, local rank {dist.local_rank()}\n"
    os.write(1, place.encode())
    time.sleep(LONG * (dist.rank() == 0))
    dist.barrier()


def own_finalize():
    join()
    sys.modules["mpi4py.MPI"].Finalize()
    time.sleep(LONG * (dist.rank() == 0))


def start():
    """The ranks come to the import together, however loaded the machine is."""
    importlib.import_module("tinygrad.nn")
    (Path(sys.argv[2]) / f"started{os.getpid()}").touch()
    while len(list(Path(sys.argv[2]).glob("started*"))) < 3:
        time.sleep(0.05)
    if socket.gethostname() == "host2":
        wait_for_cut()
    join()


def collective():
    """The ranks catch the error, and would go on."""
    join()
    from tinygrad import Tensor

    x = Tensor.ones(3).realize()
    if dist.rank() == 2:
        wait_for_cut()
    try:
        dist.all_reduce(x, "max")
    except RuntimeError:
        time.sleep(HOUR)


def busy():
    """No rank is in a collective."""
    join()
    dist.barrier()
    if dist.rank() == 2:
        wait_for_cut()
    time.sleep(HOUR)


def finalize():
    join()
    stop = dist.heartbeat.Heartbeat.stop
    dist.heartbeat.Heartbeat.stop = lambda self: (stop(self), dist.rank() == 2 and wait_for_cut())


def abort():
    join()
    if dist.rank() == 2:
        wait_for_cut()
        raise KeyError("behind the cut")


if __name__ == "__main__":
    globals()[sys.argv[1]]()
