"""Where a program was run from. One program serves every graph of its key, from any line."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from tinygrad.program.base import Program
from tinygrad.uop.graph_key import GraphKey
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import BUFFER, SCALAR
from tinygrad.uop.origins import Origin, origin_of

MAX_SITES = 8192
MAX_NODES = 1_000_000  # in the graphs of all sites: some 150 MB at the very most

Origins = tuple[Origin | None, ...]  # by position in a key


class Site:
    """It does not hold the program, which would keep code loaded and packed weights alive."""

    def __init__(self, program: Program, origins: Origins, jit: str | None) -> None:
        self.graph_key, self.settings = program.graph_key, program.settings
        self.scheduled_key = program.scheduled_key
        self.runtime = program.runtimes[0]
        self.kernels = [(kernel.key, kernel.record) for kernel in program.kernels]
        self.origins = origins
        self.jit = jit  # the name of the jitted function
        self.is_from_earlier = False  # it was captured before the recording began
        self.fresh = [j for j in range(len(self.graph_key.outputs)) if j not in program.in_place]

    def origin_at(self, position: int) -> Origin | None:
        return self.origins[position] if position < len(self.origins) else None


def unpadded_origins(graph_key: GraphKey, nodes: Sequence[UOp]) -> Origins:
    """The key has its inputs and their slices, a twin of each computed node, and then some pads."""
    computed = [node for node in nodes if node.buffer is None and node.op not in (BUFFER, SCALAR)]
    own, ops = [node.op for node in computed], [node[0] for node in graph_key.nodes]
    for end in range(len(ops), len(ops) - len(graph_key.outputs) - 1, -1):
        if ops[(start := end - len(own)) : end] == own:
            found = [*[None] * start, *map(origin_of, computed)]
            return (*found, *(found[pad[5]] for pad in graph_key.nodes[end:]))
    return ()


class Sites:
    def __init__(self) -> None:
        self._known: dict[Hashable, Site] = {}
        self._nodes = 0

    def find(self, program: Program, origins: Origins, jit: str | None) -> Site | None:
        """None once there are too many."""
        key = (id(program.graph_key), origins, jit)  # the site keeps the key alive
        site = self._known.get(key)
        if site is None and len(self._known) < MAX_SITES and self._nodes < MAX_NODES:
            site = self._known[key] = Site(program, origins, jit)
            self._nodes += len(origins)
        return site
