"""Check the plans that BEAM and NOOPT can reach against the default plans, on random kernels.

    python -m extra.fuzz_plans --device CPU --seeds 0:200

For each kernel of a random graph it takes a random walk over neighbours. Each plan is emitted with
a bounds check on every load and store, of scratch and shared memory too, so a stray access is found
even where it would change no result.
"""

from __future__ import annotations

import argparse
import contextlib
import random
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any
from unittest import mock

import numpy as np
from tqdm import trange

from extra.fuzz import Graph
from tinygrad import Context, Tensor, Variable
from tinygrad.codegen.builder import Builder, Value
from tinygrad.codegen.cpu import driver as cpu
from tinygrad.codegen.gpu import driver as gpu
from tinygrad.codegen.ir import Code, Memory, Space
from tinygrad.compiler.beam.scratch import Scratch
from tinygrad.compiler.driver import generate
from tinygrad.compiler.kernels import CompiledKernel
from tinygrad.errors import CompilerError
from tinygrad.runtime.registry import runtime_for
from tinygrad.schedule import make_schedule
from tinygrad.schedule.printer import format_kernel
from tinygrad.schedule.spec import Kernel
from tinygrad.target import CpuTarget
from tinygrad.uop.graph_key import key_of, pending

SIZES = (1, 2, 3, 5, 8, 13, 16, 17, 31, 32, 48, 64, 67, 96, 130, 256, 300, 700)


def stored(*shape: int, dtype: str = "float32") -> Tensor:
    """A tensor that kernels have to read from memory. Its values are never used."""
    return Tensor(np.zeros(shape, np.float32), dtype=dtype).realize()


def large_graph(seed: int) -> list[Tensor]:
    """The patterns whose plans have many choices, at sizes that leave room for them."""
    rng = random.Random(seed)
    dtype = rng.choice(["float32"] * 5 + ["float64", "float16", "bfloat16"])

    def leaf(*shape: int) -> Tensor:
        if rng.random() < 0.3:
            return stored(*shape[:-2], shape[-1], shape[-2], dtype=dtype).transpose(-1, -2)
        return stored(*shape, dtype=dtype)

    (m, n, k), batch = rng.choices(SIZES, k=3), rng.choice([1, 1, 2, 3])
    match seed % 7:
        case 0:
            return [leaf(batch, m, k) @ leaf(rng.choice([1, batch]), k, n) + leaf(m, n)]
        case 1:
            x, w = leaf(m, 3 * k), leaf(3 * k, n)
            return [(x @ w).gelu(), x.int() @ w.cast("int8").contiguous().int()]
        case 2:
            taps, groups = rng.choice([1, 2, 3, 3, 5]), rng.choice([1, 1, 2])
            x = leaf(batch, groups * (k % 37 + 1), rng.randint(5, 20), rng.randint(5, 40))
            w = leaf(groups * (n % 70 + 1), k % 37 + 1, taps, taps)
            y = x.conv2d(w, groups=groups, stride=rng.randint(1, 2), padding=rng.randint(0, 1))
            return [y.relu(), *y.square().sum().gradient(x, w)]
        case 3:
            queries, width = rng.choice([m + 7, m % 8 + 1]), k % 70 + 1
            q, keys, v = leaf(batch, queries, width), leaf(batch, n, width), leaf(batch, n, m)
            if n > 1 and rng.random() < 0.4:
                length = Variable("length", 1, n).bind(n - 1)
                keys, v = keys[:, :length], v[:, :length]
            return [q.scaled_dot_product_attention(keys, v, is_causal=rng.random() < 0.5)]
        case 4:
            x, axis = leaf(batch, m, n), rng.randint(1, 2)
            ordered = [x.cumsum(axis), x.argsort(axis), *x.topk(min(m, n, 5), axis)]
            reduced = rng.choice([x.softmax(axis), x.var(axis), x.argmax(axis)])
            return [reduced, x.sum((0, 2)), *ordered]
        case 5:
            channels, features = rng.choices([32, 33, 48, 70, 130], k=2)
            x = stored(batch, channels, rng.randint(8, 21), rng.randint(8, 21))
            return [x.conv2d(stored(features, channels, 3, 3), padding=1).relu()]
    x, index = leaf(m + 1, n), stored(k, dtype="int32")
    return [x[index], x[1:].T + 1, *x[index].square().sum().gradient(x)]


def kernels_of(outputs: Sequence[Tensor], target: Any) -> list[Kernel]:
    roots = list({t.uop: None for t in outputs if t.uop.buffer is None and t.uop.device})
    graph_key, _ = key_of(pending(roots), roots, {})
    return list(make_schedule(graph_key.graph(), graph_key.inputs, {}, target.limits).kernels)


@contextlib.contextmanager
def bounds_checked(kernel: Kernel) -> Iterator[None]:
    """A stray access spoils the band behind the first output, where `Scratch` looks."""
    load, store = Builder.load, Builder.store

    def check(b: Builder, memory: Memory, index: Value, lanes: int, mask: Value | None) -> None:
        if memory.space is Space.TABLE or (mask is not None and mask.code is not Code.CONST):
            return
        size = kernel.slots[memory.place].size if memory.space is Space.ARGUMENT else memory.size
        used, output = lanes if mask is None else sum(mask.attr), b.memories[0]
        b.branch(
            (index < 0) | (index > size - used),
            lambda: store(b, output, b.index(kernel.slots[0].size), b.const(0, output.dtype)),
        )

    def checked_load(
        b: Builder, memory: Memory, at: Value, lanes: int = 1, mask: Any = None
    ) -> Any:
        check(b, memory, at, lanes, mask)
        return load(b, memory, at, lanes, mask)

    def checked_store(
        b: Builder, memory: Memory, at: Value, value: Value, mask: Any = None
    ) -> None:
        check(b, memory, at, value.lanes, mask)
        store(b, memory, at, value, mask)

    with mock.patch.multiple(Builder, load=checked_load, store=checked_store):
        yield


def plans_of(kernel: Kernel, target: Any, rng: random.Random, count: int) -> list[Any]:
    """The default, the plain plan, and `count` plans from a walk that starts at the default."""
    driver = cpu if isinstance(target, CpuTarget) else gpu
    plan = driver.default_plan(kernel, target)
    plans = [plan, driver.plain_plan(kernel, target)]
    for _ in range(count):
        for _ in range(rng.randint(1, 3)):
            plan = rng.choice(driver.neighbours(kernel, plan, target) or [plan])
        plans.append(plan)
    return list(dict.fromkeys(plans))


def wrong_plans(device: str, kernel: Kernel, plans: Sequence[Any]) -> list[Any]:
    """Those that stray, or whose results are not those of the first."""
    compiler: Any = runtime_for(device)
    target = compiler.target()

    def build(plan: Any) -> CompiledKernel:
        record, source = generate(kernel, "", compiler.language, target, plan)
        (binary,) = compiler.compile([source], target)
        return CompiledKernel("", record, compiler.load(binary, record.name))

    wrong = []
    with contextlib.closing(Scratch(compiler, kernel)) as scratch:
        scratch.expect(build(plans[0]))
        for plan in plans[1:]:
            try:
                with bounds_checked(kernel):
                    candidate = build(plan)
            except CompilerError as error:
                if "bytes of scratch" in str(error):
                    continue
                raise
            if not scratch.agrees(candidate):
                wrong.append(plan)
    return wrong


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="CPU")
    parser.add_argument("--seeds", default="0:100", help="first:last, without the last")
    parser.add_argument("--plans", type=int, default=4, help="for each kernel")
    parser.add_argument(
        "--pipelined", action="store_true", help="drive a software GPU as real ones are driven"
    )
    options = parser.parse_args()
    compiler: Any = runtime_for(options.device)
    if options.pipelined:
        vector_bytes = 0 if compiler.language == "spirv" else 16
        compiler.gpu = replace(compiler.gpu, is_pipelined=True, vector_bytes=vector_bytes)
    target, seen, tried, faults = compiler.target(), set(), 0, 0
    first, last = map(int, options.seeds.split(":"))
    for seed in (progress := trange(first, last)):
        with Context(DEV="NUMPY"):
            outputs = Graph(seed).outputs() if seed % 6 == 0 else large_graph(seed)
        for kernel in kernels_of(outputs, target):
            if (spec := format_kernel(kernel)) in seen:
                continue
            seen.add(spec)
            plans = plans_of(kernel, target, random.Random(seed), options.plans)
            tried += len(plans) - 1
            progress.set_postfix(kernels=len(seen), plans=tried, refresh=False)
            for plan in wrong_plans(options.device, kernel, plans):
                faults += 1
                print(f"seed {seed}: {plan}\n{spec}", flush=True)
    print(f"{faults} wrong of {tried} plans, for {len(seen)} kernels")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
