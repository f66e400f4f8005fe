"""Resident memory of a new process that trains an example, or loads a model and decodes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from extra.bench.engines import Engine
from extra.bench.rows.decode import Decode, load_ours
from extra.bench.rows.imported import Imported
from extra.bench.rows.quantised import Quantised
from extra.bench.rows.training import TrainingInputs, TrainingRow
from extra.bench.worker import Worker

Stepped = TrainingRow | Imported | Quantised

EARLY_STEP, LATE_STEP = 100, 2000
PEAK_STEPS = 10  # enough for the optimizer's state and the allocator's pools to fill
FLAT_SHARE = 0.01  # growth below this is the allocator's noise
DECODED_TOKENS = 256
WEIGHTS_SHARE, ALLOWANCE = 1.3, 300_000_000  # decoding may peak at this share, plus these bytes

# Not getrusage: its peak survives exec, so a worker would report its parent's.
STATUS = Path("/proc/self/status")


@dataclass(frozen=True)
class Footprint:
    """Resident bytes: after EARLY_STEP, after the last step, and the most at any time."""

    early: int
    late: int
    peak: int

    @property
    def is_flat(self) -> bool:
        return self.late <= self.early * (1 + FLAT_SHARE)


def measure(row: TrainingRow, engines: list[Engine], steps: int) -> dict[Engine, Footprint]:
    inputs = row.make_inputs()
    footprints = {}
    for engine in engines:
        with Worker(engine) as worker:
            footprints[engine] = worker.call(_train, row, engine, inputs, steps)
    return footprints


def _train(row: TrainingRow, engine: Engine, inputs: TrainingInputs, steps: int) -> Footprint:
    step = row.make_step(engine, inputs)
    for _ in range(EARLY_STEP):
        step()
    early = status_bytes("VmRSS")
    for _ in range(EARLY_STEP, steps):
        step()
    return Footprint(early, status_bytes("VmRSS"), status_bytes("VmHWM"))


def peaks(row: Stepped, engines: list[Engine]) -> dict[Engine, int]:
    inputs = row.make_inputs()
    result = {}
    for engine in engines:
        with Worker(engine) as worker:
            result[engine] = worker.call(_peak, row, engine, inputs)
    return result


def _peak(row: Stepped, engine: Engine, inputs: Any) -> int:
    step = row.make_step(engine, inputs)
    for _ in range(PEAK_STEPS):
        step()
    return status_bytes("VmHWM")


def decoding(row: Decode, engine: Engine) -> tuple[int, int]:
    """The peak of loading the model and generating, and the bytes of its weights."""
    with Worker(engine) as worker:
        return worker.call(_decode, row)


def _decode(row: Decode) -> tuple[int, int]:
    from tinygrad import nn

    model, generate = load_ours(row.dtype)
    generate(DECODED_TOKENS)
    return status_bytes("VmHWM"), sum(weight.nbytes() for weight in nn.state.get_parameters(model))


def status_bytes(name: str) -> int:
    fields = dict(line.split(":", 1) for line in STATUS.read_text().splitlines())
    return 1024 * int(fields[name].removesuffix("kB"))
