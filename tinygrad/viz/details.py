"""Add to a trace what the compiler did: the graphs, each kernel's lines, its IR and its assembly.

That means compiling again, so the costliest go first, and the rest are left out once time or room
is spent. A part that fails is left out as well, and the trace says so.
"""

from __future__ import annotations

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any

from tinygrad.config import Scope
from tinygrad.dtype import to_dtype
from tinygrad.observe import explain
from tinygrad.observe.recorder.buffers import type_name
from tinygrad.observe.recorder.log import Log
from tinygrad.observe.recorder.sites import Site
from tinygrad.program.cache import COMPILING_SETTINGS
from tinygrad.runtime.interface import Compiler
from tinygrad.uop.node import toposort
from tinygrad.uop.ops import Op
from tinygrad.viz.lines import Lines, Weights
from tinygrad.viz.trace import Kernel, Launch, Node, Program, Trace

# Each bound is seconds and characters. Highlighting makes code some times longer in the page.
GRAPHS = 10.0, 6_000_000
SOURCES = 5.0, 2_000_000
IRS = 5.0, 1_000_000
ASSEMBLY = 5.0, 1_000_000
MAX_NODES = 30_000  # of one graph, which takes the scheduler some ten seconds
MAX_FAILURES = 5  # that are reported one by one

_GIVEN = (Op.PARAM, Op.CONST, Op.IMMEDIATE)


class _Budget:
    def __init__(self, seconds: float, characters: int) -> None:
        self._deadline, self._characters = perf_counter() + seconds, characters

    @property
    def is_spent(self) -> bool:
        return self._characters <= 0 or perf_counter() > self._deadline

    def take(self, characters: int) -> bool:
        fits = characters <= self._characters
        self._characters -= characters * fits
        return fits


class Details:
    """`kernels` holds the trace's kernels by device and key, costliest first."""

    def __init__(
        self, log: Log, trace: Trace, kernels: dict[tuple[str, str], Kernel], lines: Lines
    ) -> None:
        self._log, self._trace, self._kernels, self._lines = log, trace, kernels, lines
        self._numbers = {name: number for number, name in enumerate(kernels)}
        self._by_spec = {(name[0], kernel["spec"]): name for name, kernel in kernels.items()}
        self._weights: dict[tuple[str, str], Weights] = defaultdict(Counter)
        self._made_at: dict[tuple[str, str], Site] = {}
        self._failures = 0
        self.programs: dict[Site, int] = {}

    def add(self) -> None:
        budget, left_out = _Budget(*GRAPHS), 0
        groups = self._sites_by_program()
        for sites in groups:
            for key, _ in sites[0].kernels:
                self._made_at.setdefault((sites[0].runtime.name, key), sites[0])
            if not budget.is_spent and len(sites[0].graph_key.nodes) <= MAX_NODES:
                with self.attempt(f"The graph of {self._name(sites[0])}"):
                    self._explain(sites, budget)
            left_out += sites[0] not in self.programs
        self._say(left_out, len(groups), "programs have no graph")
        _tell_apart(self._trace["programs"])
        self._add_lines(groups)
        self._add_sources()
        self._add_ir()
        self._add_assembly()

    def _sites_by_program(self) -> list[list[Site]]:
        totals, groups = self._log.sites, defaultdict(list)
        for site in sorted(filter(None, totals), key=lambda site: -totals[site].seconds):
            groups[id(site.scheduled_key)].append(site)
        return sorted(groups.values(), key=lambda sites: -sum(totals[s].seconds for s in sites))

    def _explain(self, sites: list[Site], budget: _Budget) -> None:
        site, device = sites[0], sites[0].runtime.name
        if isinstance(site.runtime, Compiler):
            with as_compiled(site) as arguments:
                found = explain.explain_program(*arguments)
        else:
            found = {"nodes": _plain_nodes(site), "launches": []}
        own = {record.spec: (device, key) for key, record in site.kernels}
        launches, first_launch = [], {}
        for number, launch in enumerate(found["launches"]):
            name = own.get(launch["spec"]) or self._by_spec.get((device, launch["spec"]))
            if name is None:
                launches.append(Launch(kernel=None, packs_for=None, steps=[]))
                continue
            self._weigh(name, sites, launch["origins"])
            self._made_at.setdefault(name, site)
            is_new = self._kernels[name]["program"] is None and name not in first_launch
            if is_new:
                first_launch[name] = number
            kernel, steps = self._numbers[name], launch["steps"] * is_new
            launches.append(Launch(kernel=kernel, packs_for=launch["packs_for"], steps=steps))
        totals = [self._log.sites[site] for site in sites]
        program = Program(
            name=self._name(site),
            device=[entry["name"] for entry in self._trace["devices"]].index(device),
            runs=sum(total.count for total in totals),
            seconds=sum(total.seconds for total in totals),
            is_jit=site.jit is not None,
            nodes=[self._node(node, site) for node in found["nodes"]],
            launches=launches,
        )
        if budget.take(len(json.dumps(program, separators=(",", ":")))):
            index = len(self._trace["programs"])
            self._trace["programs"].append(program)
            self.programs.update(dict.fromkeys(sites, index))
            for name, number in first_launch.items():
                self._kernels[name]["program"], self._kernels[name]["launch"] = index, number

    def _node(self, node: Any, site: Site) -> Node:
        position = node.pop("origin")
        origin = None if position is None else site.origin_at(position)
        node.update(line=self._lines.user(origin), library_line=self._lines.library(origin))
        return node  # type: ignore[no-any-return]

    def _name(self, site: Site) -> str:
        if site.jit:
            return site.jit
        origin = next(filter(None, reversed(site.origins)), None)
        line = origin and (origin.user or origin.library)
        return f"{os.path.basename(line.file)}:{line.line}" if line else "a program"

    def _weigh(self, name: tuple[str, str], sites: list[Site], positions: Iterable[int]) -> None:
        """A line counts by how often it ran. Inputs and constants belong to no one line."""
        computed = [p for p in positions if sites[0].scheduled_key.nodes[p][0] not in _GIVEN]
        for site in sites:
            for origin in dict.fromkeys(filter(None, map(site.origin_at, computed))):
                self._weights[name][origin] += self._log.sites[site].count

    def _add_lines(self, groups: list[list[Site]]) -> None:
        explained, vague = set(self._weights), set()
        for sites in groups:
            names = {(sites[0].runtime.name, key) for key, _ in sites[0].kernels}
            if sites[0] not in self.programs:
                for name in names if len(names) == 1 else names - explained:
                    self._weigh(name, sites, range(len(sites[0].graph_key.nodes)))
                vague |= names - explained if len(names) > 1 else set()
        self._say(len(vague), len(self._kernels), "kernels list the lines of their whole program")
        for name, weights in self._weights.items():
            blocks = (block for origin in weights for block in origin.blocks)
            self._kernels[name]["lines"] = self._lines.heaviest(weights)
            self._kernels[name]["blocks"] = list(
                dict.fromkeys([*self._kernels[name]["blocks"], *blocks])
            )

    def _add_sources(self) -> None:
        budget = _Budget(*SOURCES)
        for name, kernel in self._kernels.items():
            record, _ = self._log.records[name]
            if record.compressed_source and not budget.is_spent:
                source = record.source
                kernel["source"] = source if budget.take(len(source)) else ""
        missing = sum(not kernel["source"] for kernel in self._kernels.values())
        self._say(missing, len(self._kernels), "kernels have no source")

    def _add_ir(self) -> None:
        budget = _Budget(*IRS)
        by_site: dict[Site, dict[str, str]] = {}
        for name, kernel in self._kernels.items():
            if (site := self._made_at.get(name)) is None:
                continue
            is_affordable = not budget.is_spent and len(site.graph_key.nodes) <= MAX_NODES
            if site not in by_site and is_affordable:
                by_site[site] = {}
                with self.attempt(f"The IR of {self._name(site)}"), as_compiled(site) as given:
                    by_site[site] = explain.kernel_ir(*given)
            if (text := by_site.get(site, {}).get(kernel["spec"])) and budget.take(len(text)):
                remark = "# Under the default plan, which BEAM may have replaced\n"
                kernel["ir"] = remark + text if kernel["search"] else text
        missing = sum(kernel["ir"] is None for kernel in self._kernels.values())
        self._say(missing, len(self._kernels), "kernels have no IR")

    def _add_assembly(self) -> None:
        budget, missing = _Budget(*ASSEMBLY), 0
        for name, kernel in self._kernels.items():
            if kernel["language"] not in ("llvm", "c"):
                continue
            if (site := self._made_at.get(name)) and kernel["source"] and not budget.is_spent:
                with self.attempt(f"The assembly of {kernel['name']}"), as_compiled(site) as made:
                    text = explain.assembly(kernel["source"], kernel["language"], made[1])
                    kernel["assembly"] = text if text and budget.take(len(text)) else None
            missing += kernel["assembly"] is None
        self._say(missing, len(self._kernels), "kernels have no assembly")

    def _say(self, count: int, whole: int, what: str) -> None:
        if count:
            self._trace["dropped"].append(f"{count:,} of {whole:,} {what}. The costliest go first.")

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._failures += 1
            if self._failures <= MAX_FAILURES:
                self._trace["dropped"].append(f"{what} is missing, after {error!r}.")


def _tell_apart(programs: list[Program]) -> None:
    """Those of one name get the first input in which they differ, or failing that a number."""
    namesakes = defaultdict(list)
    for program in programs:
        namesakes[program["name"]].append(program)
    for group in (group for group in namesakes.values() if len(group) > 1):
        params = ([x for x in p["nodes"] if x["op"] == "param" and x["shape"]] for p in group)
        inputs = ([type_name(to_dtype(x["dtype"]), x["shape"]) for x in own] for own in params)
        types = next((own for own in zip(*inputs, strict=False) if len(set(own)) > 1), ())
        for number, program in enumerate(group):
            program["name"] += f" on {types[number]}" if types else ""
            program["name"] += f" #{number + 1}" * (len(set(types)) < len(group))


@contextmanager
def as_compiled(site: Site) -> Iterator[tuple[Any, Any, bool]]:
    """Brings back the program's settings, and gives the arguments that `explain` takes."""
    assert isinstance(site.runtime, Compiler)
    with Scope(**{name: getattr(site.settings, name) for name in COMPILING_SETTINGS}):
        yield site.scheduled_key, site.runtime.target(), bool(site.settings.ROUND_ACTIVATIONS)


def _plain_nodes(site: Site) -> list[dict[str, Any]]:
    """The interpreter runs a graph as it is."""
    nodes = toposort(site.graph_key.graph())
    positions = {node: position for position, node in enumerate(nodes)}
    return [explain.describe_node(node, positions, at, [], None) for node, at in positions.items()]
