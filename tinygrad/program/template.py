"""A compiled graph whose sizes come at launch. For each set of sizes it links a plain program.

Linking compiles nothing: it works out the work items, the threads and the places in the arena.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tinygrad.compiler.call_list import CallList
from tinygrad.compiler.kernels import CompiledKernel
from tinygrad.program.base import Program
from tinygrad.program.prepared import Kept, linked
from tinygrad.runtime.interface import ARENA, Compiler
from tinygrad.support.free_list import first_fit
from tinygrad.uop.graph_key import GraphKey

_COUNTS = ("items", "threads", "flops", "bytes_moved")


class Template:
    def __init__(
        self,
        graph_key: GraphKey,
        compiler: Compiler,
        call_list: CallList,
        kernels: Mapping[str, CompiledKernel],
    ) -> None:
        self.graph_key, self._compiler, self._call_list = graph_key, compiler, call_list
        self._kernels, self._alignment = kernels, compiler.target().limits.alignment
        self._counts = {
            key: counts
            for key, kernel in kernels.items()
            if str in map(type, counts := [getattr(kernel.record, name) for name in _COUNTS])
        }
        numbers = [number for _, args in call_list.calls for _, number in args]
        numbers += (nbytes for nbytes, _, _ in call_list.temporaries)
        numbers += (count for counts in self._counts.values() for count in counts)
        self._texts = [text for text in dict.fromkeys(numbers) if isinstance(text, str)]
        names = [size.name for size in graph_key.sizes]
        # The texts are the compiler's own, and as trusted as the machine code beside them.
        self._holds, self._evaluate = (
            eval(f"lambda {', '.join(names)}: [{', '.join(texts)}]", {})
            for texts in (call_list.conditions, self._texts)
        )

    def new_kept(self) -> Kept:
        """What is prepared from constant inputs is the same for all sizes."""
        return Kept(self._compiler, self._call_list.kept_bytes)

    def unmet(self, values: Sequence[int]) -> str | None:
        """A condition that these sizes do not meet."""
        outcomes = self._holds(*values)
        return None if all(outcomes) else self._call_list.conditions[outcomes.index(False)]

    def link(self, graph_key: GraphKey, kept: Kept, values: Sequence[int]) -> Program:
        known: dict[Any, int] = dict(zip(self._texts, self._evaluate(*values), strict=True))
        value, own, kernels = known.get, self._call_list, dict(self._kernels)
        blocks = [(value(nbytes, nbytes), first, last) for nbytes, first, last in own.temporaries]
        offsets, arena_bytes = first_fit(blocks, self._alignment)
        for key, counts in self._counts.items():
            kernels[key] = kernels[key].with_counts(*[value(n, n) for n in counts])
        calls = [
            (key, tuple([(at, offsets[n] if at == ARENA else value(n, n)) for at, n in args]))
            for key, args in own.calls
            if key not in kernels or kernels[key].record.items
        ]
        call_list = own._replace(calls=calls, arena_bytes=arena_bytes)
        program = linked(graph_key, self._compiler, call_list, kernels, kept)
        program.note_template(self.graph_key, values)
        return program
