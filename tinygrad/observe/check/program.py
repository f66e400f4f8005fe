"""A program that raises in place of handing out a NaN.

The real program runs as ever, so results are the same bit for bit, but on copies of the buffers
that it overwrites. A second program computes the watched operands, on their own device.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NoReturn

import numpy as np

from tinygrad.config import settings
from tinygrad.dtype import INT64, from_bits
from tinygrad.errors import CheckError
from tinygrad.observe.check import messages
from tinygrad.observe.check.blame import Rerun, first
from tinygrad.program.base import Program
from tinygrad.program.cache import program_for
from tinygrad.program.interpreter import Array, load
from tinygrad.runtime.interface import Buffer, Param
from tinygrad.uop import build
from tinygrad.uop.graph_key import key_of, pending
from tinygrad.uop.node import Shape, UOp, scalar
from tinygrad.uop.ops import Op
from tinygrad.uop.symbol import Symbol, expression_of, largest
from tinygrad.uop.watched import Watched


class CheckedProgram(Program):
    """`real` takes `inputs`. This takes `self.inputs`, which start with those.

    `nodes` is the graph that it was made from, and `results` are its first outputs. Any others
    are values that the engine keeps for itself, which may lie in a discarded branch.
    """

    def __init__(
        self,
        real: Program,
        inputs: Sequence[UOp],
        nodes: Sequence[UOp],
        results: Sequence[UOp],
        take_back: Callable[[UOp, Collection[UOp]], None],
    ) -> None:
        super().__init__(real.graph_key, {})
        self.kernels, self._take_back = real.kernels, take_back
        self._real, self._real_inputs = real, len(inputs)
        self._nodes, self._checked = nodes, list(results)
        self._leaves = {n for n in nodes if n.buffer is not None or n.op in (Op.BUFFER, Op.SCALAR)}
        self._traded: set[UOp] = set()  # what depends on other processes cannot be computed again
        for node in nodes:
            if node.op is Op.EXCHANGE or not self._traded.isdisjoint(node.src):
                self._traded.add(node)
        unwatched = self._leaves | self._traded
        self._watched = [n for n in nodes if isinstance(n, Watched) and n not in unwatched]
        self._probe_inputs: list[UOp] = []
        if self._watched:
            probed = [build.on_device(x, x.device or settings().DEV) for x in self._watched]
            probe, self._probe_inputs = key_of(pending(probed), probed, {})
            self._probe = program_for(probe)
        # True sizes come as scalars, which a replay works out again as it does all others.
        sizes: list[int | Symbol] = [size for node in nodes for size in node.shape]
        self._sizes = {
            expression_of(size): scalar(size, INT64) for size in sizes if isinstance(size, Symbol)
        }
        extra = [*self._probe_inputs, *self._sizes.values(), *self._leaves]
        self.inputs = list(dict.fromkeys([*inputs, *extra]))
        self._given: dict[UOp, Any] = {}  # during a run
        self._spared: list[Any] = []  # the real program's inputs, from `allocate` until it has run

    def allocate(self, inputs: Sequence[Any]) -> list[Buffer]:
        spared = list(inputs[: self._real_inputs])
        for position in self._real.in_place.values():
            spared[position] = inputs[position].copy()
        outputs = self._real.allocate(spared)
        self._spared = spared
        return outputs

    def _run(self, inputs: Sequence[Param], outputs: Sequence[Buffer]) -> None:
        self._given = dict(zip(self.inputs, inputs, strict=True))
        try:
            if self._watched:
                self._check_operands()
            self._real.run(self._spared, outputs)
            results = zip(self._checked, outputs, strict=False)
            for node, buffer in sorted(results, key=lambda pair: pair[0].serial):
                self._check_numbers(node, buffer)
        finally:
            self._given, self._spared = {}, []

    def _check_operands(self) -> None:
        params = [self._given[node] for node in self._probe_inputs]
        buffers = self._probe.allocate(params)
        self._probe.run(params, buffers)
        for node, buffer in zip(self._watched, buffers, strict=True):
            self._check_numbers(node, buffer)

    def _check_numbers(self, node: UOp, buffer: Buffer) -> None:
        if not (node.dtype.is_float and (is_nan := np.isnan(self._read(node, buffer))).any()):
            return
        given = {leaf: self._read(leaf, self._given[leaf]) for leaf in self._leaves}
        if node in self._traded:
            self._fail(node, messages.nan_after_exchange(first(is_nan), is_nan.shape))
        earlier = [n for n in self._nodes if n.serial <= node.serial and n not in self._traded]
        if cause := Rerun(earlier, given, self._shape).cause_of_nan(node):
            readers = (other for other in earlier if cause.node in other.src)
            self._fail(cause.node, messages.nan(cause, next(readers, node), self._leaves))
        self._fail(node, messages.nan_on_device(node, first(is_nan), is_nan.shape))

    def _fail(self, culprit: UOp, message: str) -> NoReturn:
        self._take_back(culprit, set(self._nodes))
        raise CheckError(message)

    def _size(self, size: int) -> int:
        if isinstance(size, Symbol):
            return int(from_bits(self._given[self._sizes[expression_of(size)]], INT64))
        return size

    def _shape(self, node: UOp) -> Shape:
        return tuple(map(self._size, node.shape))

    def _read(self, node: UOp, param: Param) -> Array:
        """Without the junk beyond a symbolic size."""
        laid_out = load(param, largest(node.shape), node.dtype)
        true_part: Any = (*map(slice, self._shape(node)), ...)
        return np.asarray(laid_out[true_part])
