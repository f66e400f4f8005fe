"""Tell a host that cannot be reached from a rank that is only slow.

A limit on each collective could not: a rank may compile, evaluate or save for any time. So a thread
sends a byte now and then to each rank on another host, and the limit is on their silence.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from tinygrad.distributed.link import name_ranks
from tinygrad.errors import DistributedError

BEATS_PER_LIMIT, MAX_BEAT_SECONDS = 10, 1.0
_ALIVE, _LAST = b"\0", b"\1"


class _Peer:
    def __init__(self, comm: Any, rank: int) -> None:
        self._comm, self.rank = comm, rank
        self.silence, self._byte = 0.0, bytearray(_ALIVE)
        self.sending, self.receiving = comm.Isend(_ALIVE, rank), comm.Irecv(self._byte, rank)

    def beat(self, elapsed: float) -> None:
        if self.sending.Test():
            self.sending = self._comm.Isend(_ALIVE, self.rank)
        self.silence += elapsed
        while self.receiving.Test():
            self.silence = 0.0
            if self._byte == _LAST:
                break
            self.receiving = self._comm.Irecv(self._byte, self.rank)

    def send_last(self) -> None:
        self.sending.Wait()
        self.sending = self._comm.Isend(_LAST, self.rank)

    def receive_last(self) -> None:
        self.receiving.Wait()
        while self._byte != _LAST:
            self._comm.Recv(self._byte, self.rank)
        self.sending.Wait()


class Heartbeat:
    def __init__(self, mpi: Any, ranks: Sequence[int], seconds: float) -> None:
        """Every rank makes one, with the `ranks` on other hosts and the same limit."""
        if mpi.Query_thread() < mpi.THREAD_MULTIPLE:
            raise DistributedError(
                "MPI was started without MPI_THREAD_MULTIPLE, so a link that is cut would hang the "
                "job. Leave mpi4py's thread level as it is, or set LINK_SECONDS=0 to accept that"
            )
        self.seconds, self._error = seconds, mpi.Exception
        comm = mpi.COMM_WORLD.Dup()
        self._peers = [_Peer(comm, rank) for rank in ranks]
        # To make a connection can block, and takes many polls. So it is not left to the thread.
        mpi.Request.Waitall([r for peer in self._peers for r in (peer.sending, peer.receiving)])
        self._stopping = threading.Event()

    def start(self, on_loss: Callable[[str], None]) -> None:
        self._thread = threading.Thread(target=self._run, args=[on_loss], daemon=True)
        self._thread.start()

    def _run(self, on_loss: Callable[[str], None]) -> None:
        period, last = min(self.seconds / BEATS_PER_LIMIT, MAX_BEAT_SECONDS), time.monotonic()
        while not self._stopping.wait(period):
            now = time.monotonic()
            elapsed, last = min(now - last, 2 * period), now  # a suspended job was not listening
            for peer in self._peers:
                try:
                    peer.beat(elapsed)
                except self._error as error:
                    return on_loss(f"lost its link to rank {peer.rank} ({error})")
            if max(peer.silence for peer in self._peers) >= self.seconds:
                # The ranks behind one link fall silent a few beats apart.
                silent = [p.rank for p in self._peers if p.silence >= self.seconds - 3 * period]
                return on_loss(
                    f"heard nothing from {name_ranks(silent)} for {self.seconds:g} s (LINK_SECONDS)"
                )

    def stop(self) -> None:
        """Every rank calls it at the same point. It leaves no message under way, as MPI demands."""
        self._stopping.set()
        self._thread.join()
        for peer in self._peers:
            peer.send_last()
        for peer in self._peers:
            peer.receive_last()
