"""Small graphs that meet every kind of CPU plan, with sizes that leave a chosen tail."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

from extra.fenced.harness import Case
from extra.fuzz_tiles import Kernel as TileKernel
from tinygrad import Tensor
from tinygrad.codegen.cpu.driver import FAMILIES
from tinygrad.codegen.cpu.loops.plan import LoopPlan
from tinygrad.codegen.cpu.sort.plan import SortPlan
from tinygrad.codegen.cpu.strips import StripPlan
from tinygrad.codegen.cpu.tiles.plan import TilePlan
from tinygrad.codegen.family import Plan
from tinygrad.nn.quant_formats import FORMATS
from tinygrad.nn.quantized import QuantizedLinear, QuantizedWeight
from tinygrad.schedule.spec import Anchor, Kernel, extent
from tinygrad.target import CpuTarget

EMITTED = set(Anchor) - {Anchor.LOOP}  # a loop only launches others
TAILS = range(16)  # the widest vector has 16 lanes


def whole(*shape: int, dtype: str = "float32") -> Tensor:
    """Small whole numbers, whose sums are exact in any order."""
    values = np.random.default_rng(shape).integers(-3, 4, shape)
    return Tensor(values.astype(np.float32)).cast(dtype).realize()


def distinct(*shape: int) -> Tensor:
    return Tensor(np.random.default_rng(shape).standard_normal(shape, np.float32))


def places(size: int, *shape: int) -> Tensor:
    """Both ends of an axis, from either side, and what lies just beyond them."""
    return Tensor(np.resize(np.array([size - 1, 0, -size, size, -1, -size - 1, 1], "i4"), shape))


def quantized(kind: str, rows: int) -> QuantizedWeight:
    """Each pair of bytes is a float16 between 1/16 and 1/8, as those that are scales must be."""
    pairs = np.random.default_rng(rows).integers(0x2C00, 0x3000, (rows, FORMATS[kind].nbytes))
    return QuantizedWeight(Tensor(pairs.astype(np.uint16).view(np.uint8)), kind)


def packed_product(kind: str, tokens: int, rows: int) -> Tensor:
    weight = quantized(kind, rows)
    return QuantizedLinear(weight)(whole(tokens, weight.shape[1]))


def _one_token(kind: str, t: int) -> Tensor:
    return packed_product(kind, 1, 17 + t * 3)


def attention(queries: int, keys: int, width: int) -> Tensor:
    q, k, v = whole(2, queries, width) / 8, whole(2, keys, width), whole(2, keys, width + 1)
    return q.scaled_dot_product_attention(k, v, whole(queries, keys), is_causal=queries > 1)


def attention_gradient(batch: int, queries: int, keys: int, width: int) -> list[Tensor]:
    q, k, v = whole(batch, queries, width) / 8, whole(batch, keys, width), whole(keys, width + 1)
    y = q.scaled_dot_product_attention(k, v, whole(queries, keys), window=20)
    return y.gradient(q, k, v, gradient=whole(*y.shape))


def convolution(image: tuple[int, ...], filters: tuple[int, ...], **options: Any) -> Tensor:
    return whole(*image).conv2d(whole(*filters), whole(filters[0]), **options)


def transposed(rows: int, columns: int) -> list[Tensor]:
    a, b = whole(rows, columns), whole(columns, rows)
    return [a.T + b, (a.T * b).T]


def maths(x: Tensor) -> list[Tensor]:
    return [x.exp() + x.sin() + x.tanh() + x.erf() + x.abs().sqrt() + (x * x + 1).log()]


# Each takes the tail, which it adds to sizes that are whole vectors.
EXACT: dict[str, Callable[[int], Any]] = {
    "short map": lambda t: whole(1 + t) + 1,
    "map": lambda t: whole(3, 32 + t) * whole(32 + t),
    "map of bytes": lambda t: whole(64 + t, dtype="int8") > whole(64 + t, dtype="bool"),
    "map of wide numbers": lambda t: whole(16 + t, dtype="int64") * whole(16 + t, dtype="float64"),
    "map of halves": lambda t: (whole(32 + t, dtype="half") * 2).cast("bfloat16"),
    "flipped map": lambda t: whole(32 + t).flip(0) + 1,
    "strided map": lambda t: whole(63 + 2 * t)[::2] + whole(94 + 3 * t)[::3],
    "padded map": lambda t: whole(3, 32 + t).pad((1 + t, 2, 1, 1)) + 1,
    "joined map": lambda t: whole(2, 16 + t).cat(whole(2, 1 + t), dim=1),
    "transposing map": lambda t: transposed(64 + t, 79 - t),
    "gather": lambda t: whole(16 + t)[places(16 + t, 16 + t)],
    "gather of rows": lambda t: whole(5, 16 + t)[places(5, 7)],
    "row sums": lambda t: whole(5, 64 + t).sum(1),
    "short rows": lambda t: whole(16 + t, 3).max(1),
    "argmax": lambda t: whole(3, 32 + t).argmax(1),
    "split sum": lambda t: whole(200_000 + t).sum(),
    "columns": lambda t: whole(7, 48 + t).max(0),
    "wide columns": lambda t: whole(33 + t, 1024 + t).sum(0) + whole(1024 + t),
    "pooling": lambda t: whole(1, 2, 5, 32 + t).max_pool2d(3, 2, padding=1),
    "matrix by vector": lambda t: whole(5 + t, 128 + t) @ whole(128 + t),
    "prefetched rows": lambda t: whole(129 + t, 256 + t) @ whole(256 + t),
    "vector by matrix": lambda t: whole(17 + t) @ whole(17 + t, 64 + t),
    "direct B": lambda t: whole(16 + t, 9 + t) @ whole(9 + t, 64),
    "narrow B": lambda t: whole(16 + t, 9) @ whole(9, 2 + t),
    "copied B": lambda t: (whole(16 + t, 9) @ whole(9, 145 + t)).relu(),
    "far B": lambda t: whole(67, 67) @ whole(67, 515 + t),
    "strided B": lambda t: whole(16 + t, 9) @ whole(9, 127 + 2 * t)[:, ::2],
    "transposed B": lambda t: whole(17 + t, 16 + t) @ whole(32 + t, 16 + t).T + whole(32 + t),
    "packed A": lambda t: whole(17 + t, 32 + t).T @ whole(17 + t, 47 - t),
    "kept weights": lambda t: whole(17, 16 + t) @ whole(32 + t, 16 + t).T,
    "blocked K": lambda t: whole(17 + t, 1296 + t) @ whole(1296 + t, 32 + t),
    "16-bit B": lambda t: whole(17, 16 + t) @ whole(32 + t, 16 + t, dtype="half").float().T,
    "16-bit rows": lambda t: whole(5, 64 + t, dtype="bfloat16").float() @ whole(64 + t),
    "8-bit tiles": lambda t: whole(17, 16 + t).int() @ whole(16 + t, 16 + t, dtype="int8").int(),
    "transposed sums": lambda t: convolution((2, 3, 7, 17 + 2 * t), (32 + t, 3, 3, 3), stride=2),
    "padded convolution": lambda t: convolution((1, 3, 6, 8 + t), (17 + t, 3, 3, 3), padding=1),
    "Winograd": lambda t: convolution((2, 48 + t, 8, 9 + t), (32 + t, 48 + t, 3, 3), padding=1),
    "depthwise": lambda t: convolution((1, 16 + t, 7, 9 + t), (16 + t, 1, 3, 3), groups=16 + t),
    "strided depthwise": lambda t: convolution(
        (1, 16 + t, 7, 8 + t), (16 + t, 1, 5, 5), groups=16 + t, stride=2, padding=2
    ),
    "tile kernel": lambda t: TileKernel(t).outputs(),
    "scan of rows": lambda t: whole(3, 32 + t).cumsum(1),
    "scan of columns": lambda t: whole(5, 80 + t).cumsum(0),
    "scatter": lambda t: whole(16 + t).scatter(0, places(16 + t, 7 + t), whole(7 + t)),
    "scatter of rows": lambda t: whole(5, 32 + t).scatter(
        0, places(5, 7, 1).expand(7, 32 + t), whole(7, 32 + t), reduce="add"
    ),
    "ranked sort": lambda t: whole(3, 17 + t).sort(1),
    "radix sort": lambda t: distinct(2, 400 + t).argsort(1),
    "sort in halves": lambda t: distinct(8192 + t).argsort(),
    "sort in a workspace": lambda t: distinct(65552 + t).argsort(),
    "top-k": lambda t: distinct(2, 400 + t).topk(3 + t),
}
ROUNDED: dict[str, Callable[[int], Any]] = {
    "maths": lambda t: maths(distinct(16 + t)),
    "softmax": lambda t: whole(3, 32 + t).softmax(),
    "attention": lambda t: attention(17 + t, 32 + t, 3 + t),
    "attention's gradient": lambda t: attention_gradient(1 + t % 2 * 3, 17 + t, 32 + t, 3 + t),
    "decoding": lambda t: attention(1, 64 + t, 16 + t),
    "quantised tiles": lambda t: packed_product("Q8_0", 17 + t, 64),
    "quantised tiles with minimums": lambda t: packed_product("Q5_K", 2 + t, 33 + t),
    "unpacked tiles": lambda t: whole(17, 64) @ quantized("Q4_0", 17 + t).dequantize().T,
    "quantised embedding": lambda t: quantized("Q6_K", 17 + t)[places(17 + t, 7)],
    **{f"{kind} rows": partial(_one_token, kind) for kind in FORMATS},
}
OPTIONS: dict[str, dict[str, Any]] = {
    "kept weights": {"constant_inputs": (1,)},
    "packed A": {"forces": "pack_a"},
    "transposed sums": {"forces": "transposed"},
}


def outputs(build: Callable[..., Any], *sizes: int) -> list[Tensor]:
    with mock.patch("tinygrad.lazy.indices.exchange"):  # so that bad indices reach the kernels
        result = build(*sizes)
    return [result] if isinstance(result, Tensor) else list(result)


def cases(tail: int) -> list[Case]:
    return [
        Case(
            f"{name}, tail {tail}",
            partial(outputs, build, tail),
            name in EXACT,
            **OPTIONS.get(name, {}),
        )
        for name, build in (EXACT | ROUNDED).items()
    ]


def _kinds(kernel: Kernel, plan: Plan) -> Iterable[str]:
    yield from (type(plan).__name__, kernel.anchor.name)
    if isinstance(plan, StripPlan):
        yield f"strips of {kernel.anchor.name}"
    elif isinstance(plan, SortPlan):
        yield f"sort of {plan.choice}"
        yield "radix" if extent(kernel.inner) > plan.most_ranked else "ranks"
        yield from ["workspace"] * bool(kernel.workspace)
    elif isinstance(plan, TilePlan):
        yield f"{plan.pack_b} B"
        is_blocked = np.prod(plan.depth) < extent(kernel.inner)
        flags = {
            "packed A": plan.pack_a,
            "transposed sums": plan.transposed,
            "blocked K": is_blocked,
        }
        yield from filter(flags.get, flags)
    elif isinstance(plan, LoopPlan):
        found = {"jam": plan.jam, "prefetch": plan.prefetch, "transposing map": plan.transposed}
        yield from filter(found.get, found)


def unmet(plans: Iterable[tuple[Kernel, Plan]], target: CpuTarget) -> set[str]:
    """The kinds of plan that the target has, and that are not among `plans`."""
    wanted = {family.plan_type.__name__ for family in FAMILIES} | {x.name for x in EMITTED}
    wanted |= {f"strips of {name}" for name in ("REDUCE", "SCAN", "SCATTER")}
    wanted |= {"sort of all", "sort of top", "sort of halves", "radix", "ranks", "workspace"}
    wanted |= {"direct B", "copy B", "transpose B", "packed A", "transposed sums", "blocked K"}
    wanted |= {"jam", "prefetch"}
    if target.vector_bytes > 16:  # with four lanes, a transposition never repays itself
        wanted.add("transposing map")
    return wanted.difference(*(_kinds(*pair) for pair in plans))
