"""Training across processes and hosts, over MPI.

Under `mpiexec`, importing this package joins the job. Without it there is one rank, and the same
program runs alone, with no need for `mpi4py`.
"""

from tinygrad.distributed.batches import part, part_weight
from tinygrad.distributed.checkpoints import load_checkpoint, save_checkpoint
from tinygrad.distributed.collectives import (
    all_gather,
    all_reduce,
    barrier,
    broadcast,
    reduce_scatter,
)
from tinygrad.distributed.gradients import average_gradients
from tinygrad.distributed.job import local_rank, rank, world_size
from tinygrad.distributed.replicas import data_parallel

__all__ = [
    "all_gather",
    "all_reduce",
    "average_gradients",
    "barrier",
    "broadcast",
    "data_parallel",
    "load_checkpoint",
    "local_rank",
    "part",
    "part_weight",
    "rank",
    "reduce_scatter",
    "save_checkpoint",
    "world_size",
]
