"""Device NUMPY: the meaning of each graph op, one node at a time, with no fusion and no plans.

It is the reference that compiled devices are tested against, so it shares none of their rewrites.
A 16-bit float is held as the float32 of the same value.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from tinygrad import dtype as types
from tinygrad.dtype import BFLOAT16, FLOAT16, FLOAT64, INT32, INT64, UINT64, DType, storage, widened
from tinygrad.program.tiles import run_tiles
from tinygrad.runtime.interface import Param
from tinygrad.uop import build, composite
from tinygrad.uop.loop import Result, outputs_by_loop
from tinygrad.uop.node import Shape, UOp, toposort
from tinygrad.uop.ops import Op
from tinygrad.uop.rewrite import Rules, rewrite
from tinygrad.uop.threefry import threefry

Array: TypeAlias = np.ndarray[Any, Any]

_expand_composites = Rules()
_expand_composites.on(Op.COMPOSITE)(lambda node, *src: composite.expand(node))


def interpret(outputs: Sequence[UOp], inputs: Sequence[Param]) -> list[Array]:
    """The outputs, in the form in which buffers hold them."""

    def read(node: UOp) -> Array:
        return load(inputs[node.arg[0]], node.shape, node.dtype)

    with np.errstate(all="ignore"):
        values = _Graph(outputs).values(read)
        return [_stored(value, node.dtype) for value, node in zip(values, outputs, strict=True)]


class _Graph:
    def __init__(self, outputs: Sequence[UOp]) -> None:
        self._outputs = rewrite(outputs, _expand_composites)
        self._nodes = toposort(self._outputs)
        self._results = outputs_by_loop(self._nodes)

    def values(self, read: Callable[[UOp], Array]) -> list[Array]:
        """`read` gives the value of a PARAM."""
        uses = Counter([*self._outputs, *(source for node in self._nodes for source in node.src)])
        values: dict[UOp, Any] = {}
        tiled: dict[Any, dict[int, Array]] = {}  # one run gives all the outputs
        for node in self._nodes:
            src = [values[source] for source in node.src]
            if node.op is Op.PARAM:
                values[node] = read(node)
            elif node.op is Op.LOOP:
                values[node] = run_loop(node, src, [y.arg for y in self._results[node]])
            elif node.op is Op.TILE:
                if (key := (node.arg[0], node.src)) not in tiled:
                    tiled[key] = run_tiles(node.arg[0], src, compute)
                values[node] = tiled[key][node.arg[1]]
            else:
                values[node] = src[0][node.arg] if node.op is Op.OUTPUT else compute(node, *src)
            uses.subtract(node.src)
            for source in set(node.src):
                if not uses[source]:
                    del values[source]
        return [values[output] for output in self._outputs]


def run_loop(node: UOp, src: Sequence[Array], wanted: Sequence[Result]) -> dict[Result, Array]:
    own, stacked = node.arg, [result for result in wanted if result.is_stack]
    nodes, nexts = own.body.all_nodes()
    body = _Graph([*nexts, *(nodes[position] for position, _ in stacked)])
    carries, arrays = list(src[: own.carries]), src[own.carries : own.carries + own.arrays]
    found = {}
    for result in stacked:
        row = nodes[result.position]
        found[result] = np.empty(node.shape + row.shape, storage(widened(row.dtype)))
    steps = range(*node.shape)[:: -1 if own.reverse else 1] if node.shape else itertools.count()
    for step in steps:
        if not (node.shape or carries[0]):
            break
        given = [*carries, *(x[step, ...] for x in arrays), *src[own.carries + own.arrays :]]
        values = body.values(lambda param: given[param.arg[0]])  # noqa: B023 - called at once
        carries = values[: own.carries]
        for result, value in zip(stacked, values[own.carries :], strict=True):
            found[result][step] = value
    return found | {Result(position, False): value for position, value in enumerate(carries)}


def load(param: Param, shape: Shape, dtype: DType) -> Array:
    if isinstance(param, int):
        return np.array(types.from_bits(param, dtype), storage(widened(dtype)))
    return _loaded(param.read().view(storage(dtype)).reshape(shape), dtype)


def compute(node: UOp, *src: Array) -> Array:
    """The value of one node that is no composite, from those of its sources."""
    return _rounded(_apply(node, *src), node.dtype)


def _stored(x: Array, dtype: DType) -> Array:
    return types.to_bfloat16(x) if dtype is BFLOAT16 else x.astype(storage(dtype), copy=False)


def _loaded(x: Array, dtype: DType) -> Array:
    return (
        types.from_bfloat16(x)
        if dtype is BFLOAT16
        else x.astype(storage(widened(dtype)), copy=False)
    )


def _rounded(value: Any, dtype: DType) -> Array:
    x = np.asarray(value).astype(storage(widened(dtype)), copy=False)
    return _loaded(_stored(x, dtype), dtype) if dtype in (FLOAT16, BFLOAT16) else x


def _cast(x: Array, dtype: DType) -> Array:
    if not (x.dtype.kind == "f" and dtype.is_int):
        return x
    through = INT32 if INT32.min <= dtype.min and dtype.max <= INT32.max else INT64
    limit = -float(through.min)
    result = np.where(abs(x) < limit, x, -limit).astype(storage(through)).astype(storage(dtype))
    return (
        np.where((x >= limit) & (x < 2 * limit), x.astype(np.uint64), result)
        if dtype is UINT64
        else result
    )


def _divide(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _in_float64(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: function(*(x.astype(np.float64) for x in operands))


_COMBINERS: dict[Op, np.ufunc] = {
    Op.ADD: np.add,
    Op.MUL: np.multiply,
    Op.MAX: np.maximum,
    Op.MIN: np.minimum,
    Op.LOGADDEXP: np.logaddexp,
}
_ELEMENTWISE: dict[Op, Callable[..., Any]] = {
    **_COMBINERS,
    Op.ALIAS: np.asarray,
    Op.REREAD: np.asarray,
    Op.CONTIGUOUS: np.asarray,
    Op.NEG: np.negative,
    Op.ABS: np.abs,
    Op.FLOOR: np.floor,
    Op.SQRT: np.sqrt,
    Op.EXP: _in_float64(np.exp),
    Op.LOG: _in_float64(np.log),
    Op.SIN: _in_float64(np.sin),
    Op.COS: _in_float64(np.cos),
    Op.TANH: _in_float64(np.tanh),
    Op.ERF: np.vectorize(math.erf, otypes=[np.float64]),
    Op.POW: _in_float64(lambda a, b: np.power(*(x.copy() for x in np.broadcast_arrays(a, b)))),
    Op.SUB: np.subtract,
    Op.DIV: _divide,
    Op.REM: np.fmod,
    Op.AND: np.bitwise_and,
    Op.OR: np.bitwise_or,
    Op.XOR: np.bitwise_xor,
    Op.SHL: np.left_shift,
    Op.SHR: np.right_shift,
    Op.LT: np.less,
    Op.LE: np.less_equal,
    Op.EQ: np.equal,
    Op.NE: np.not_equal,
    Op.WHERE: np.where,
}


def _apply(node: UOp, *src: Array) -> Any:
    if node.op in _ELEMENTWISE:
        return _ELEMENTWISE[node.op](*src)
    wide = storage(FLOAT64 if node.dtype.is_float else node.dtype)
    match node.op:
        case Op.CONST | Op.IMMEDIATE:
            return np.array(node.value, wide)
        case Op.IOTA:
            return np.arange(node.size)
        case Op.CAST:
            return _cast(src[0], node.dtype)
        case Op.BITCAST:
            return _loaded(_stored(src[0], node.src[0].dtype).view(storage(node.dtype)), node.dtype)
        case Op.THREEFRY:
            return threefry(*src)[node.arg]  # type: ignore[arg-type]
        case Op.RESHAPE:
            return src[0].reshape(node.shape)
        case Op.EXPAND:
            return np.broadcast_to(src[0], node.shape)
        case Op.PERMUTE:
            return src[0].transpose(node.arg)
        case Op.FLIP:
            return np.flip(src[0], node.arg)
        case Op.SLICE:
            return src[0][_slices(node.arg, src[1:], node.shape)]
        case Op.PAD:
            result = np.full(node.shape, types.from_bits(node.arg[1], node.dtype), src[0].dtype)
            result[_slices(node.arg[0], src[1:], src[0].shape)] = src[0]
            return result
        case Op.UPDATE:
            result = src[0].copy()
            result[_slices(node.arg, src[2:], src[1].shape)] = src[1]
            return result
        case Op.WINDOW:
            result = np.zeros(node.shape, src[0].dtype)
            for in_windows, in_image in _taps(node.shape, src[0].shape, node.arg):
                result[in_windows] = src[0][in_image]
            return result
        case Op.FOLD:
            result = np.zeros(node.shape, wide)
            for in_windows, in_image in _taps(src[0].shape, node.shape, node.arg):
                result[in_image] += src[0][in_windows]
            return result
        case Op.CONCAT:
            return np.concatenate(src, node.arg)
        case Op.GATHER:
            result = np.zeros(node.shape, src[0].dtype)
            valid, places = _places(src[1], node.arg, src[0].shape)
            result[valid] = src[0][places]
            return result
        case Op.SCATTER:
            return _scatter(*src, *node.arg)  # type: ignore[arg-type]
        case Op.REDUCE:
            start = build.identity(node.arg[0], node.dtype)
            return _COMBINERS[node.arg[0]].reduce(
                src[0], node.arg[1], wide, keepdims=True, initial=start
            )
        case Op.SCAN:
            return _COMBINERS[node.arg[0]].accumulate(src[0], node.arg[1], wide)
        case Op.ARGSORT:
            return _argsort(src[0], *node.arg).take(range(node.shape[node.arg[0]]), node.arg[0])
    a_labels, b_labels, labels = node.arg
    return np.einsum(
        src[0].astype(wide), a_labels, src[1].astype(wide), b_labels, labels, optimize=True
    )


def _slices(
    region: Sequence[tuple[int | None, int]], offsets: Sequence[Array], shape: Sequence[int]
) -> tuple[slice, ...]:
    given = iter(offsets)
    starts = [int(next(given)) if start is None else start for start, _ in region]
    return tuple(
        slice(s, s + n * step, step) for s, (_, step), n in zip(starts, region, shape, strict=True)
    )


def _taps(
    windows: tuple[int, ...], image: tuple[int, ...], steps: build.Steps
) -> Iterator[tuple[Any, Any]]:
    """For each kernel tap: the windows in which it lies inside the image, and where it lies."""
    counts, kernel = build.window_sizes(windows, steps)
    for tap in np.ndindex(kernel):
        here, there = [], []
        for k, count, size, (stride, dilation, before) in zip(
            tap, counts, image[-len(steps) :], steps, strict=True
        ):
            places = np.arange(count) * stride + k * dilation - before
            inside = np.flatnonzero((places >= 0) & (places < size))
            here.append(inside)
            there.append(places[inside])
        yield (..., *np.ix_(*here), *tap), (..., *np.ix_(*there))


def _places(index: Array, axis: int, shape: tuple[int, ...]) -> tuple[Array, tuple[Array, ...]]:
    wrapped = np.where(index < 0, index.astype(np.int64) + shape[axis], index)
    valid = (wrapped >= 0) & (wrapped < shape[axis])
    places = list(np.nonzero(valid))
    places[axis] = wrapped[valid]
    return valid, tuple(places)


def _scatter(base: Array, index: Array, values: Array, axis: int, combiner: Op | None) -> Array:
    result = base.copy()
    valid, places = _places(index, axis, base.shape)
    if combiner is None:
        result[places] = values[valid]
    else:
        _COMBINERS[combiner].at(result, places, values[valid])
    return result


def _argsort(x: Array, axis: int, descending: bool) -> Any:
    if not descending:
        return np.argsort(x, axis, kind="stable")
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)
