"""Measure what only a long run shows: deep graphs, memory over time, and how soon Ctrl-C acts.

python -m extra.endurance [chain] [steps] [shapes] [interrupts]
"""

from __future__ import annotations

import argparse
import os
import random
import signal
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

from tinygrad import Context, Tensor, TinyJit, is_grad_enabled, nn

MAX_CHAIN_GROWTH = 15
MAX_LATE_GROWTH = 1.02  # of resident memory, over the last third of a run
MAX_INTERRUPT_SECONDS = 1


def _chain_seconds(length: int) -> float:
    start, x = time.perf_counter(), Tensor([1.0, 2.0], requires_grad=True)
    y = x
    for i in range(length):
        y = y * 1.00001 if i % 2 else y + x / 1000
    y.realize(*y.sum().gradient(x))
    return time.perf_counter() - start


def chain() -> bool:
    short, long = _chain_seconds(10_000), _chain_seconds(100_000)
    print(f"value and gradient: 10,000 ops in {short:.1f} s, 100,000 in {long:.1f} s")
    return long <= MAX_CHAIN_GROWTH * short


def _levels_off(name: str, count: int, step: Callable[[int], object]) -> bool:
    mebibytes = []
    for third in range(3):
        for i in range(third * count // 3, (third + 1) * count // 3):
            step(i)
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        mebibytes.append(pages * os.sysconf("SC_PAGE_SIZE") / 2**20)
    print(f"{name}: {', '.join(f'{n:.0f}' for n in mebibytes)} MiB after each third of {count:,}")
    return mebibytes[2] <= MAX_LATE_GROWTH * mebibytes[1]


def _trainer(width: int, batch: int, depth: int) -> tuple[Callable[..., Tensor], nn.optim.Adam]:
    layers = [nn.Linear(width, width) for _ in range(depth)]
    opt = nn.optim.Adam(nn.state.get_parameters(layers))
    x = Tensor.rand(batch, width).realize()

    @Tensor.train()
    def step(scale: Tensor | float = 1.0) -> Tensor:
        opt.zero_grad()
        loss: Tensor = (x.sequential(layers) * scale).square().mean().backward()
        opt.step()
        return loss

    return step, opt


def steps() -> bool:
    step, opt = _trainer(8, 4, 1)
    jitted = TinyJit(step)

    def both(i: int) -> None:
        opt.lr = 1e-3 / (1 + i)
        step(1 + i * 1e-4).item()
        jitted(Tensor(1 + i * 1e-4)).item()

    return _levels_off("steps with changing scalars", 20_000, both)


def shapes() -> bool:
    return _levels_off("shapes", 2000, lambda i: Tensor.ones(i + 1, 3).contiguous().sum(0).tolist())


def _delays(work: Callable[[], object], presses: int, span: float) -> list[float]:
    delays = []
    for _ in range(presses):
        wait = random.uniform(0.01, span)
        due = time.perf_counter() + wait
        try:
            threading.Timer(wait, os.kill, (os.getpid(), signal.SIGINT)).start()
            while time.perf_counter() < due + 60:
                work()
        except KeyboardInterrupt:
            pass
        delays.append(time.perf_counter() - due)
    return delays


def interrupts() -> bool:
    random.seed(0)
    small, large = _trainer(8, 4, 3)[0], TinyJit(_trainer(1024, 4096, 24)[0])
    x, sizes = Tensor.rand(1024, 1024).realize(), iter(range(100, 10_000))
    products = TinyJit(lambda: x.sequential([lambda h: (h @ x).contiguous()] * 200))
    works: dict[str, tuple[Callable[[], object], int, float]] = {
        "small steps": (small, 200, 0.03),
        "small replays": (TinyJit(small), 200, 0.03),
        "compiling": (lambda: _trainer(next(sizes), 33, 3)[0](), 20, 1),
        "a long replay": (products, 5, 1),
        "a long training step": (large, 1, 0.3),
    }
    worst = 0.0
    for name, (work, presses, span) in works.items():
        work()
        worst = max(worst, longest := max(_delays(work, presses, span)))
        print(f"Ctrl-C during {name}: at most {longest:.2f} s in {presses} tries")
    return worst <= MAX_INTERRUPT_SECONDS and is_grad_enabled() and not Tensor.training


def main() -> int:
    checks = {check.__name__: check for check in (shapes, steps, interrupts, chain)}
    parser = argparse.ArgumentParser(prog="python -m extra.endurance", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="name", help=", ".join(checks))
    names = parser.parse_args().names or list(checks)
    if unknown := set(names) - set(checks):
        parser.error(f"unknown check {min(unknown)}. Choose from: {', '.join(checks)}")
    with Context(CACHE=0):
        missed = [name for name in names if not checks[name]()]
    print(f"missed: {', '.join(missed)}" if missed else "all goals are met")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
