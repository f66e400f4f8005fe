"""Compare a compiled device with device NUMPY on seeded random graphs, gradients included.

    python -m extra.fuzz --device CPU --target avx2 --seeds 0:500

A seed picks one of three kinds of graph, so that rounding never passes for a bug:

    bits     every dtype and extreme values, with ops that have one right answer; compared exactly
    whole    small whole numbers, whose sums are exact in any order, so ties fall the same way
    smooth   normal floats, with continuous ops only

With `--turns`, each graph runs at so many sizes in a row, so that it is generalised.
"""

from __future__ import annotations

import argparse
import faulthandler
import math
import random
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinygrad import Context, Tensor, dtypes

Shape = tuple[int, ...]
Array = np.ndarray[Any, Any]

INTS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
DTYPES = ("bool", *INTS, "float16", "bfloat16", "float32", "float64")
SIZES = (1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 12, 16, 17, 31, 33, 64)
MATRIX_SIZES = (1, 2, 5, 7, 16, 31, 48, 64, 67, 128, 131, 256, 257, 521, 1024, 1301, 2311, 5003)
LONG_SIZES = (513, 1031, 4096, 32769, 70001, 131072)
MAX_ELEMENTS = 1 << 20
MAX_PRODUCTS = 1 << 27
# Of the largest magnitude in a result, or of 1 if that is more.
TOLERANCES = {"float32": 2e-4, "float64": 1e-10}


class _Choices(random.Random):
    """Each choice takes one draw, so other sizes do not shift the choices that follow."""

    def _randbelow(self, n: int) -> int:
        return int(self.random() * n)


class Graph:
    """Builds the graph of one seed on the default device. No choice depends on a computed value."""

    def __init__(self, seed: int, shards: int = 0, turn: int | None = None) -> None:
        self.shards, self.layouts, self.turn = shards, random.Random(seed), turn
        self.changing, self.changes = random.Random(-seed), random.Random(f"{seed} {turn}")
        self.rng = random.Random(seed) if turn is None else _Choices(seed)
        self.data = np.random.default_rng(seed)
        self.kind = ("bits", "whole", "smooth")[seed % 3]
        choices = {"bits": DTYPES, "whole": ("float32",) * 4 + ("float64", "int32")}
        self.dtype = self.pick(*choices.get(self.kind, ("float32",) * 3 + ("float64",)))
        self.leaves: list[Tensor] = []
        self.values: list[Tensor] = []
        self.log: list[str] = [self.kind]

    def pick(self, *options: Any) -> Any:
        return self.rng.choice(options)

    def size(self, *options: int) -> int:
        """In the first turns equal sizes stay equal. In later ones they part, and go far."""
        n: int = self.pick(*options)
        if not self.turn or n < 2 or self.changing.random() < 0.35:
            return n
        if self.turn < 3:
            return n + self.turn * self.turn - 3 * (n > 5)
        return int(
            n * self.changes.choice([0.1, 0.5, 0.8, 1, 1, 1.1, 1.4])
        ) + self.changes.randrange(1, 4)

    def chance(self, odds: float = 0.5) -> bool:
        return self.rng.random() < odds

    def call(self, x: Tensor, name: str, *args: Any, **options: Any) -> Any:
        shown = [f"{a.dtype}{list(a.shape)}" if isinstance(a, Tensor) else a for a in (x, *args)]
        self.log.append(f"{name} {shown} {options or ''}")
        return getattr(x, name)(*args, **options)

    def axis(self, x: Tensor) -> int:
        return self.rng.randrange(x.ndim)

    def slices(self, shape: Shape) -> tuple[slice, ...]:
        def one(size: int) -> slice:
            start, stop = self.rng.randint(0, size // 2), self.rng.randint((size + 1) // 2, size)
            return slice(start, stop, self.pick(1, 1, 2, 3))

        whole, backward = slice(None), slice(None, None, -2)
        return tuple(self.pick(whole, whole, one(n), one(n), backward) for n in shape)

    # Inputs

    def leaf(self, shape: Sequence[int], dtype: str | None = None) -> Tensor:
        dtype = dtype or self.dtype
        array: Array = self.data.integers(-3, 4, shape)
        if self.kind == "smooth":
            array = self.data.standard_normal(shape)
        elif self.kind == "bits" and dtype in INTS:
            info = np.iinfo(dtype)
            extremes = np.array([info.min, info.max, info.max // 3, info.bits], dtype)
            rare = self.data.random(shape) < 0.3
            array = np.where(rare, self.data.choice(extremes, shape), array.astype(dtype))
        elif self.kind == "bits":
            special = self.data.choice([math.inf, -math.inf, math.nan, 0.1, -300.7, 6e4], shape)
            array = np.where(self.data.random(shape) < 0.1, special, array / 2)
        stored = np.asarray(array).astype("float32" if dtype == "bfloat16" else dtype)
        leaf = Tensor(stored, dtype=dtype)
        if self.shards and self.layouts.random() < 0.9:
            devices = [f"{leaf.device}:{i}" for i in range(self.shards)]
            leaf.shard_(devices, self.layouts.choice([None, *range(leaf.ndim), *range(leaf.ndim)]))
        self.leaves.append(leaf)
        return self.leaves[-1]

    def operand(self, shape: Sequence[int], dtype: str | None = None) -> Tensor:
        """An input of the given shape, which may lie in memory in some other way."""
        how = self.pick("dense", "dense", "dense", "permuted", "permuted", "strided", "flipped")
        self.log.append(f"{how} {list(shape)}")
        if how == "dense" or not shape:
            return self.leaf(shape, dtype)
        axis = self.rng.randrange(len(shape))
        if how == "flipped":
            return self.leaf(shape, dtype).flip(axis)
        if how == "strided":
            wider = [2 * n + 1 if i == axis else n for i, n in enumerate(shape)]
            return self.leaf(wider, dtype)[(slice(None),) * axis + (slice(1, None, 2),)]
        order = self.rng.sample(range(len(shape)), len(shape))
        return self.leaf([shape[i] for i in order], dtype).permute(np.argsort(order).tolist())

    def partner(self, x: Tensor) -> Tensor:
        """Something that broadcasts to `x`: an earlier value, if one fits."""
        earlier = [v for v in self.values if v.shape == x.shape and v.dtype is x.dtype]
        if earlier and self.chance():
            return self.rng.choice(earlier)
        if self.chance(0.1):
            return Tensor.ones(x.shape, dtype=x.dtype)
        shape = [self.pick(n, n, 1) for n in x.shape[self.pick(0, 0, 1) :]]
        return self.operand(shape, x.dtype.name)

    def positions(self, size: int, shape: Sequence[int]) -> Tensor:
        return Tensor(self.data.integers(0, size, shape).astype(self.pick("int32", "int64")))

    # First steps

    def small(self) -> Tensor:
        shape = [self.size(*SIZES) for _ in range(self.rng.randint(1, 4))]
        if self.chance(0.06):
            shape[self.rng.randrange(len(shape))] = 0
        return self.operand(shape if math.prod(shape) < 1 << 16 else shape[:2])

    def long(self) -> Tensor:
        shape = [self.size(*LONG_SIZES), self.size(1, 2, 3, 5), self.pick(1, 1, 3)]
        self.rng.shuffle(shape)
        y: Tensor = self.pick(self.reduce, self.reduce, self.rowwise)(self.operand(shape))
        return y

    def matmul(self) -> Tensor:
        batch = self.pick((), (), (), (2,), (3, 2))
        while True:
            m, n, k = (self.pick(*MATRIX_SIZES) for _ in range(3))
            count = math.prod(batch)
            if count * m * n * k <= MAX_PRODUCTS and count * max(m * n, m * k, n * k) <= 1 << 20:
                break
        m, n, k = map(self.size, (m, n, k)) if self.turn is not None else (m, n, k)
        a = self.operand((*batch, m, k))
        b = self.operand((*self.pick(batch, batch[1:], ()), k, n))
        return self.scaled(self.call(a, "matmul", b), k)

    def conv(self) -> Tensor:
        groups, rank = self.pick(1, 1, 1, 2, 3, 8), self.pick(1, 2, 2, 2)
        ins, outs = self.pick(1, 1, 3, 8, 17, 32), self.pick(1, 2, 5, 16, 33)
        kernel, stride, dilation, padding = (
            tuple(self.pick(*options) for _ in range(rank))
            for options in ((1, 2, 3, 3, 5), (1, 1, 2, 3), (1, 1, 1, 2), (0, 1, 2))
        )
        image = [
            d * (k - 1) + self.size(1, 2, 6, 13, 20) for k, d in zip(kernel, dilation, strict=True)
        ]
        x = self.operand((self.size(1, 2, 5), groups * ins, *image))
        weight = self.operand((groups * outs, ins, *kernel))
        bias = self.leaf((groups * outs,)) if self.chance() else None
        y = self.call(x, "conv2d", weight, bias, groups, stride, dilation, padding)
        return self.scaled(y, ins * math.prod(kernel))

    def attention(self) -> Tensor:
        heads, queries, keys = (self.size(*SIZES) for _ in range(3))
        width = self.pick(*SIZES)
        q, k, v = (self.operand((2, heads % 4 + 1, n, width)) for n in (queries, keys, keys))
        mask = self.leaf((queries, keys)) if self.chance(0.3) else None
        causal = mask is None and self.chance()
        y: Tensor = self.call(q, "scaled_dot_product_attention", k, v, mask, is_causal=causal)
        return y

    def scaled(self, x: Tensor, terms: int) -> Tensor:
        """Keeps a sum of normal floats near 1, where later steps are well conditioned."""
        return x * max(terms, 1) ** -0.5 if self.kind == "smooth" else x

    # Later steps

    def view(self, x: Tensor) -> Any:
        match self.pick("reshape", "reshape", "permute", "flip", "slice", "pad", "expand", "tril"):
            case "tril" if x.ndim > 1:
                return self.call(x, self.pick("tril", "triu"), self.pick(-70, -1, 0, 2, 70))
            case "reshape" if x.numel():
                left, shape = x.numel(), []
                for _ in range(self.rng.randint(0, 3)):
                    shape.append(self.pick(*(n for n in range(1, 65) if left % n == 0)))
                    left //= shape[-1]
                return self.call(x, "reshape", self.rng.sample([*shape, left], len(shape) + 1))
            case "permute":
                return self.call(x, "permute", self.rng.sample(range(x.ndim), x.ndim))
            case "slice":
                return self.call(x, "__getitem__", self.slices(x.shape))
            case "pad" if x.numel() < MAX_ELEMENTS // 64:
                amounts = [(self.pick(0, 0, 1, 3), self.pick(0, 2, -(n > 1))) for n in x.shape]
                return self.call(x, "pad", amounts, value=self.pick(0, 0, 1))
            case "expand" if x.ndim < 5 and x.numel() < MAX_ELEMENTS // 4:
                x = x.unsqueeze(axis := self.axis(x))
                return self.call(x, "expand", *x.shape[:axis], 3, *x.shape[axis + 1 :])
        return self.call(x, "flip", self.axis(x))

    def elementwise(self, x: Tensor) -> Any:
        if self.kind == "smooth":
            if self.chance():
                return self.call(x, self.pick("add", "sub", "mul"), self.partner(x).tanh())
            if self.chance():
                return self.call(x.tanh() + 1.5, self.pick("log", "sqrt", "reciprocal", "exp"))
            return self.call(x, self.pick("tanh", "erf", "sigmoid", "gelu", "silu"))
        unary, binary = ["abs", "neg", "relu"], ["add", "sub", "mul", "maximum", "minimum"]
        if self.kind == "bits":
            if self.chance(0.25):
                return self.call(x, "cast", self.pick(*DTYPES))
            binary += ["eq", "ne", "lt", "ge"]
            if x.dtype is dtypes.bool:
                unary, binary = ["logical_not"], ["bitwise_and", "bitwise_xor", "maximum", "lt"]
            elif x.dtype.is_int:
                binary += ["idiv", "mod", "__floordiv__", "lshift", "rshift", "bitwise_or"]
            else:
                unary += ["floor", "ceil", "sqrt", "isnan"]
        if self.chance(0.15):
            return self.call(self.partner(x) > 0, "where", x, self.partner(x))
        if self.chance(0.3):
            return self.call(x, self.pick(*unary))
        return self.call(x, self.pick(*binary), self.partner(x))

    def reduce(self, x: Tensor) -> Any:
        axes = tuple(self.rng.sample(range(x.ndim), self.rng.randint(1, x.ndim)))
        names = [] if self.kind == "bits" and x.dtype.is_float else ["sum", "sum"]
        if x.numel():
            names += ["mean", "logsumexp"] if self.kind == "smooth" else ["max", "min"]
        if self.kind == "bits":
            names += ["any", "all"] + ["prod"] * x.dtype.is_int + ["argmax"] * bool(x.numel())
        name, keep = self.pick(*names), self.chance()
        y = self.call(x, name, axes[0] if name == "argmax" else axes, keep)
        if name == "sum":
            y = self.scaled(y, math.prod(x.shape[axis] for axis in axes))
        return x - y if keep and self.kind != "bits" and self.chance() else y

    def rowwise(self, x: Tensor) -> Any:
        axis = self.axis(x)
        if self.kind == "smooth" and x.numel() and self.chance(0.8):
            name = self.pick("softmax", "log_softmax", "layernorm")
            return self.call(x, name, axis, **({"eps": 0.1} if name == "layernorm" else {}))
        if self.kind == "smooth" or (
            self.chance() and not (self.kind == "bits" and x.dtype.is_float)
        ):
            return self.scaled(self.call(x, "cumsum", axis), x.shape[axis])
        if self.chance(0.3):
            return self.call(x, "topk", (x.shape[axis] + 1) // 2, axis, self.chance())[0]
        values, order = self.call(x, "sort", axis, self.chance())
        return order if self.kind == "bits" and self.chance() else values

    def join(self, x: Tensor) -> Any:
        if x.numel() > MAX_ELEMENTS // 3:
            return x
        parts = [self.partner(x).expand(x.shape) for _ in range(self.pick(1, 2))]
        if x.shape[axis := self.axis(x)] > 1 and self.chance(0.4):
            pieces = self.call(x, "chunk", 3, axis)
            return Tensor.cat(*map(Tensor.contiguous, reversed(pieces)), dim=axis)
        name = self.pick("cat", "stack") if x.ndim < 5 else "cat"
        return self.call(x, name, *parts, dim=axis)

    def index(self, x: Tensor) -> Any:
        axis, count = self.axis(x), self.size(1, 3, 9)
        if not x.numel() or count * x.numel() // x.shape[axis] > MAX_ELEMENTS:
            return x
        if self.chance():
            shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
            return self.call(x, "gather", axis, self.positions(x.shape[axis], shape))
        key = (slice(None),) * axis + (self.positions(x.shape[axis], (count,)),)
        return self.call(x, "__getitem__", key)

    def write(self, x: Tensor) -> Tensor:
        y = x.clone()
        if self.chance():
            self.call(y, "realize")
        key: tuple[Any, ...] = self.slices(y.shape)
        if self.chance(0.3):
            axis = self.axis(y)
            distinct = self.data.permutation(y.shape[axis])[:3].astype("int32")
            key = (slice(None),) * axis + (Tensor(distinct),)
        elif self.chance(0.4):  # reads what it overwrites, from other places
            self.call(y, "assign", y.flip(self.axis(y)))
            return y
        self.call(y, "__setitem__", key, self.pick(1, self.partner(y[key]), y[key].flip(0)))
        return y

    def pool(self, x: Tensor) -> Any:
        if x.ndim < 3 or min(x.shape[-2:]) < 3 or not x.dtype.is_float:
            return x
        kernel, stride = ((self.pick(2, 3), self.pick(2, 3)), (self.pick(1, 2), self.pick(2, 3)))
        name = "avg_pool2d" if self.kind == "smooth" else "max_pool2d"
        return self.call(x, name, kernel, stride, 1, self.pick(0, 1), self.chance())

    def project(self, x: Tensor) -> Tensor:
        columns = self.pick(*SIZES)
        if self.kind == "bits" or math.prod(x.shape[:-1]) * columns > MAX_ELEMENTS:
            return x
        if x.shape[-1] > MATRIX_SIZES[-1]:
            return x
        return self.scaled(
            self.call(x, "matmul", self.operand((x.shape[-1], columns))), x.shape[-1]
        )

    def outputs(self) -> list[Tensor]:
        firsts: list[Callable[[], Any]] = [self.small] * 4 + [self.long]
        if self.kind != "bits":
            firsts += [self.matmul, self.conv] * 2 + [self.attention] * (self.kind == "smooth")
        steps = [self.view] * 5 + [self.elementwise] * 5 + [self.reduce] * 2
        steps += [self.rowwise, self.join, self.index, self.write, self.pool, self.project]
        self.values.append(self.pick(*firsts)())
        for _ in range(self.rng.randint(1, self.pick(4, 8, 20))):
            x = self.values[-1] if self.chance(0.85) else self.rng.choice(self.values)
            self.values.append(self.pick(*steps)(x if x.ndim else x.reshape(1)))
        outputs = [self.values[-1], *(v for v in self.values[:-1] if self.chance(0.2))]
        if self.kind != "bits" and outputs[0].dtype.is_float and self.chance(0.7):
            targets = list(self.leaves)
            loss = (outputs[0] * self.leaf(outputs[0].shape)).sum()
            outputs += loss.gradient(*targets)
        return outputs


def evaluate(graph: Graph, **settings: object) -> list[Array]:
    with Context(**settings):
        outputs = graph.outputs()
        Tensor.realize(*outputs)
        return [output.numpy() for output in outputs]


def difference(got: Array, want: Array, exact: bool) -> str | None:
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return f"{got.dtype}{got.shape} instead of {want.dtype}{want.shape}"
    agree = (got == want) | ((got != got) & (want != want))
    if not exact and want.dtype.kind == "f":
        scale = np.abs(want[np.isfinite(want)]).max(initial=1)
        with np.errstate(invalid="ignore"):
            agree |= np.abs(got - want) <= TOLERANCES[want.dtype.name] * scale
    if agree.all():
        return None
    first = tuple(np.argwhere(~agree)[0].tolist())
    count = f"{np.count_nonzero(~agree)} of {want.shape} differ"
    return f"{count}, first at {first}: {got[first]} instead of {want[first]}"


def check(seed: int, shards: int = 0, turns: int = 0, **settings: object) -> str | None:
    """What went wrong under `settings`, and the steps that led to it, or None if all agrees."""
    for turn in range(turns) or [None]:
        graph = Graph(seed, shards, turn)
        wanted = evaluate(Graph(seed, turn=turn), DEV="NUMPY")
        for number, (got, want) in enumerate(zip(evaluate(graph, **settings), wanted, strict=True)):
            if problem := difference(got, want, graph.kind == "bits"):
                where = f"seed {seed}, turn {turn or 0}, output {number}"
                return "\n  ".join([f"{where}: {problem}", *graph.log])
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description="Compare a device with NUMPY on random graphs.")
    parser.add_argument("--device", default="CPU")
    parser.add_argument("--target", default="native")
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--shards", type=int, default=0, help="spread inputs over so many devices")
    parser.add_argument("--turns", type=int, default=0, help="run each graph at so many sizes")
    parser.add_argument("--seeds", default="0:100", metavar="FIRST:STOP")
    parser.add_argument("--verbose", action="store_true", help="name each seed before it runs")
    options = parser.parse_args()
    faulthandler.enable()
    seeds, failures = range(*map(int, options.seeds.split(":"))), 0
    for seed in seeds:
        if options.verbose:
            print(f"running {seed}", flush=True)
        try:
            problem = check(
                seed,
                options.shards,
                options.turns,
                DEV=options.device,
                CPU_TARGET=options.target,
                THREADS=options.threads,
            )
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            problem = f"seed {seed}: {error!r} at {place.filename}:{place.lineno}"
        if problem:
            failures += 1
            print(problem, flush=True)
    print(f"{failures} of {len(seeds)} seeds failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
