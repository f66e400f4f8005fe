"""A program for a graph with variables, whose kernels run to their true values."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

from tinygrad.dtype import INT64, from_bits
from tinygrad.program.base import Program
from tinygrad.program.template import Template
from tinygrad.runtime.interface import Buffer, Param
from tinygrad.uop.graph_key import GraphKey

MAX_LINKED = 32


class VariableProgram(Program):
    """Its first inputs are the values. Those that the template does not serve, such as a size of
    0, go to the `padded` program, which overwrites no input."""

    def __init__(
        self, graph_key: GraphKey, template: Template, padded: Callable[[], Program]
    ) -> None:
        self._sizes, self._padded = template.graph_key.sizes, padded
        self._template = template
        self._start()
        self._last = self._linked(tuple(size.value for size in self._sizes))
        super().__init__(graph_key, self._last.in_place)
        self.kernels, self.scheduled_key = self._last.kernels, template.graph_key

    def _start(self) -> None:
        link = functools.partial(
            self._template.link, self._template.graph_key, self._template.new_kept()
        )
        self._linked = functools.lru_cache(MAX_LINKED)(link)

    def private(self) -> VariableProgram:
        twin = copy.copy(self)
        twin._start()
        return twin

    def _chosen(self, inputs: Sequence[Any]) -> Program | None:
        values = tuple(int(from_bits(bits, INT64)) for bits in inputs[: len(self._sizes)])
        is_within = all(size.low <= n for size, n in zip(self._sizes, values, strict=True))
        return self._linked(values) if is_within and not self._template.unmet(values) else None

    def allocate(self, inputs: Sequence[Any]) -> list[Buffer]:
        self._last = self._chosen(inputs) or self._padded()
        self._last.reserve()
        return super().allocate(inputs)

    def untouched(self, inputs: Sequence[Any]) -> set[int]:
        return self._last.untouched(inputs)

    def run(self, inputs: Sequence[Param], outputs: Sequence[Buffer]) -> None:
        self._run(inputs, outputs)  # tools see only the program that it chooses

    def _run(self, inputs: Sequence[Param], outputs: Sequence[Buffer]) -> None:
        if program := self._chosen(inputs):
            program.run(inputs, outputs)
            return
        program = self._padded()
        apart = [x.copy() if j in self.in_place else x for j, x in enumerate(outputs)]
        program.run(inputs, apart)
        for j in self.in_place:
            apart[j].copy_to(outputs[j])
