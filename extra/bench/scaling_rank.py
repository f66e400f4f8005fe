"""What one rank of the scaling benchmark does. `scaling.py` starts it under mpiexec.

python -m extra.bench.scaling_rank speed|memory ROW ROUNDS FOLDER
"""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from extra.bench.engines import TORCH
from extra.bench.rows.training import COMPARED_STEPS, Step, TrainingRow
from extra.bench.scaling import ALONE, DDP, PARALLEL, ROWS, SHARDED
from tinygrad import GlobalCounters, Tensor, distributed, nn

TURN_SECONDS = 0.5


def of_all_ranks(value: float) -> list[float]:
    values: list[float] = distributed.all_gather(Tensor([value], dtype="float64")).tolist()
    return values


@contextmanager
def gloo(folder: Path) -> Iterator[Any]:
    """Gives what makes a PyTorch model data-parallel. Like ours, it leaves the buffers alone."""
    import torch

    torch.set_num_threads(1)
    store = torch.distributed.FileStore(str(folder / "gloo"), distributed.world_size())
    torch.distributed.init_process_group(
        "gloo", store=store, rank=distributed.rank(), world_size=distributed.world_size()
    )
    kind = torch.nn.parallel.DistributedDataParallel
    yield partial(kind, forward_sync_buffers=False, gradient_as_bucket_view=True)
    torch.distributed.destroy_process_group()


def seconds_per_step(step: Step, count: int) -> float:
    distributed.barrier()
    start = time.perf_counter()
    for _ in range(count):
        step()
    return (time.perf_counter() - start) / count


def speed(row: TrainingRow, rounds: int, folder: Path) -> dict[str, Any]:
    """Every rank trains on full batches of its own. The ways of doing so take turns."""
    inputs = row.make_inputs()
    inputs = replace(inputs, batches=inputs.batches[distributed.rank() :: distributed.world_size()])
    steps = {
        ALONE: row.our_step(inputs),
        PARALLEL: row.our_step(inputs, distributed.data_parallel),
        SHARDED: row.our_step(inputs, partial(distributed.data_parallel, shard_state=True)),
    }
    with gloo(folder) as wrap:
        steps[DDP] = row.twin_step(inputs, TORCH, wrap)
        losses = {way: [step() for _ in range(COMPARED_STEPS)] for way, step in steps.items()}
        counts = {
            way: max(2, round(TURN_SECONDS / max(of_all_ranks(seconds_per_step(step, 3)))))
            for way, step in steps.items()
        }
        rates: dict[str, list[float]] = {way: [] for way in steps}
        for _ in range(rounds):
            for way, step in steps.items():
                rates[way].append(sum(of_all_ranks(1 / seconds_per_step(step, counts[way]))))
    GlobalCounters.reset()
    steps[PARALLEL]()
    traffic = {"collectives": GlobalCounters.collectives, "nbytes": GlobalCounters.collective_bytes}
    return {"rates": rates, "losses": losses, **traffic}


def memory(row: TrainingRow) -> int:
    """The most bytes that a rank holds for AdamW after a step, beside the model."""
    inputs = row.make_inputs()
    params = nn.state.get_parameters(row.model(inputs.sizes))
    Tensor.realize(*params)
    before = GlobalCounters.mem_used
    optimizer = distributed.data_parallel(nn.optim.AdamW(params), shard_state=True)
    for param in optimizer.params:
        param.grad = param.ones_like()
    with Tensor.train():
        optimizer.step()
    optimizer.zero_grad()
    return int(max(of_all_ranks(GlobalCounters.mem_used - before)))


def main() -> None:
    task, name, rounds, folder = sys.argv[1:]
    row = ROWS[name]
    result = speed(row, int(rounds), Path(folder)) if task == "speed" else memory(row)
    if distributed.rank() == 0:
        Path(folder, "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main()
