"""Compile a traced graph to C kernels, for a processor that need not be this one."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from tinygrad.compiler.call_list import CallList
from tinygrad.compiler.driver import compile_graph
from tinygrad.compiler.kernels import KernelInfo
from tinygrad.dtype import DType
from tinygrad.errors import CompilerError
from tinygrad.export.tracing import Traced
from tinygrad.runtime.cpu import HostCompiler
from tinygrad.runtime.interface import Source
from tinygrad.target import CpuTarget
from tinygrad.uop.call import without_calls
from tinygrad.uop.graph_key import GraphKey
from tinygrad.uop.ops import Op
from tinygrad.uop.symbol import Binding

MAX_TRIED = 1 << 15  # combinations of sizes


class _SourceOnly(HostCompiler):
    language = "c"

    def version(self) -> str:
        return "source"

    def compile(self, sources: Iterable[Source], target: Any) -> list[bytes]:
        return [source.name.encode() for source in sources]

    def load(self, binary: bytes, name: str) -> None:
        return None

    def link(self, *unused: Any) -> NoReturn:
        raise NotImplementedError


@dataclass(frozen=True)
class Check:
    """An output that says whether a value is refused, and the exchange that would have raised."""

    call: Any
    dtype: DType
    nbytes: int


@dataclass(frozen=True)
class Part:
    """A program. Each of its outputs is one of the traced graph's, by number, or a check."""

    key: GraphKey
    outputs: list[int | Check]
    calls: CallList
    kernels: dict[str, KernelInfo]

    def rooms(self) -> list[int]:
        """The bytes of each temporary at the largest sizes. The texts are the compiler's own."""
        highest = {size.name: size.high for size in self.key.sizes}
        return [eval(str(nbytes), dict(highest)) for nbytes, _, _ in self.calls.temporaries]


def versions_of(traced: Traced, target: CpuTarget) -> list[list[Part]]:
    """The first whose conditions hold is run. The last always serves: see `uop/unpadded.py`."""
    padded = traced.key._replace(unpadded=None)
    if (unpadded := traced.key.unpadded) is not None:
        with contextlib.suppress(CompilerError):
            first = _parts(
                traced, unpadded._replace(constant_inputs=padded.constant_inputs), target
            )
            is_enough = all(_serves_all(part, traced.variables) for part in first)
            return [first] if is_enough else [first, _parts(traced, padded, target)]
    return [_parts(traced, padded, target)]


def _serves_all(part: Part, variables: Sequence[Binding]) -> bool:
    """Whether every value meets its conditions, and fits in the temporaries of the largest."""
    sizes = part.key.sizes
    if math.prod(x.high - x.low + 1 for x in sizes) > MAX_TRIED or any(
        x.low < 1 for x in variables
    ):
        return False
    rooms = zip(part.calls.temporaries, part.rooms(), strict=True)
    tests = [*part.calls.conditions, *{f"{nbytes} <= {room}" for (nbytes, _, _), room in rooms}]
    holds = eval(f"lambda {', '.join(x.name for x in sizes)}: all([{', '.join(tests)}])", {})
    return all(
        itertools.starmap(holds, itertools.product(*(range(x.low, x.high + 1) for x in sizes)))
    )


def _parts(traced: Traced, key: GraphKey, target: CpuTarget) -> list[Part]:
    """A refused call must leave the state alone, so with any state the checks run ahead."""
    numbers = dict.fromkeys([*(port.position or 0 for port in traced.outputs), *traced.writes])
    results: list[tuple[int | Check, int]] = [(number, key.outputs[number]) for number in numbers]
    checks: list[tuple[int | Check, int]] = []
    for op, call, _, dtype, _, *src in key.nodes:
        if op is Op.EXCHANGE:
            checks.append(
                (Check(call, dtype, key._replace(outputs=(src[0],)).results[0][1]), src[0])
            )
    groups = [checks, results] if traced.writes else [results + checks]
    return [_compiled(key, group, target) for group in groups if group]


def _compiled(key: GraphKey, wanted: Sequence[tuple[int | Check, int]], target: CpuTarget) -> Part:
    outputs, donors = [output for output, _ in wanted], dict(key.donors)
    own = tuple((j, donors[x]) for j, x in enumerate(outputs) if isinstance(x, int) and x in donors)
    key = key._replace(outputs=tuple(position for _, position in wanted), donors=own)
    key = without_calls(key, but_repeated=True)
    calls, kernels = compile_graph(key, _SourceOnly("export"), target)
    return Part(key, outputs, calls, {name: kernel.record for name, kernel in kernels.items()})
