"""What the compiler does to a graph, as plain data for the viewer and for DEBUG.

It schedules the graph once more and watches. So a run pays nothing for being explained later,
and a program that came from a cache can be explained as well as any.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from tinygrad.codegen.printer import format_function
from tinygrad.compiler.driver import emit, schedule_of
from tinygrad.config import Scope
from tinygrad.runtime import cc, llvm
from tinygrad.schedule import Schedule
from tinygrad.schedule.fuse import why_apart
from tinygrad.schedule.printer import format_kernel
from tinygrad.schedule.spec import Kernel, Slot
from tinygrad.uop.extent import stored
from tinygrad.uop.graph_key import GraphKey
from tinygrad.uop.node import UOp, toposort
from tinygrad.uop.ops import Op
from tinygrad.uop.printer import format_argument, format_part
from tinygrad.uop.rewrite import Rule, watcher

Data = dict[str, Any]

_MAIN_WORK = (
    Op.CONTRACT,
    Op.PACKED,
    Op.TILE,
    Op.ATTEND,
    Op.REDUCE,
    Op.SCAN,
    Op.SCATTER,
    Op.ARGSORT,
)


class _Watcher:
    """Follows each node back to its position in the key, and notes the rules that fire."""

    def __init__(self, nodes: list[UOp]) -> None:
        self.origins = {node: position for position, node in enumerate(nodes)}
        self.rewrites: dict[int, list[tuple[Rule, UOp, UOp]]] = defaultdict(list)

    def copied(self, node: UOp, copy: UOp) -> None:
        self.origins[copy] = self.origins[node]

    def rewrote(self, rule: Rule, node: UOp, result: UOp) -> None:
        origin = self.origins[node]
        for new in toposort([result], lambda x: x not in self.origins):
            self.origins.setdefault(new, origin)
        self.rewrites[origin].append((rule, node, result))


@Scope(recording=False)
def watch(graph_key: GraphKey, target: Any, rounds: bool) -> tuple[Schedule, _Watcher]:
    outputs = graph_key.graph()
    token = watcher.set(seen := _Watcher(toposort(outputs)))
    try:
        return schedule_of(graph_key, outputs, target, rounds), seen
    finally:
        watcher.reset(token)


def explain_program(graph_key: GraphKey, target: Any, rounds_activations: bool = False) -> Data:
    """The graph as it was lowered, and how each launch came about."""
    schedule, seen = watch(graph_key, target, rounds_activations)
    kernels = schedule.preparing + schedule.kernels
    launches, computed_in, first_reader = [], defaultdict(list), _first_readers(kernels)
    steps_by_spec: dict[str, list[Data]] = {}  # repeated layers are explained once
    for number, kernel in enumerate(kernels):
        nodes = dict.fromkeys(node for part in _ancestry(kernel) for node in part.provenance.nodes)
        spec, origins = format_kernel(kernel), _origins(nodes, seen)
        packs_for = None
        if kernel.provenance.rule == "copy_weights":
            # It is made from its reader, whose work it does not do.
            nodes, origins = {}, origins[:1]
            packs_for = first_reader[kernel.stores[0].slot]
            steps_by_spec.setdefault(spec, [_kernel_step(kernel)])
        for node in nodes:
            computed_in[node].append(number)
        if spec not in steps_by_spec:
            rewrites = (found for at in sorted(origins) for found in seen.rewrites.get(at, ()))
            steps_by_spec[spec] = [
                *(_graph_step(*found) for found in rewrites),
                *(_kernel_step(part) for part in _ancestry(kernel)),
            ]
        steps = steps_by_spec[spec]
        launches.append({"spec": spec, "origins": origins, "steps": steps, "packs_for": packs_for})

    numbers = {node: i for i, node in enumerate(schedule.graph)}
    cuts = _cuts(schedule, kernels, first_reader)
    described = [
        describe_node(node, numbers, seen.origins.get(node), computed_in[node], cuts.get(node))
        for node in schedule.graph
    ]
    return {"nodes": described, "launches": launches}


def describe_node(
    node: UOp, numbers: Mapping[UOp, int], origin: int | None, launches: list[int], cut: str | None
) -> Data:
    """`launches` compute it, and `cut` says why its value goes to memory."""
    return {
        "op": node.op.name.lower(),
        "arg": _argument(node),
        "shape": list(map(stored, node.shape)),
        "dtype": node.dtype.name,
        "src": [numbers[source] for source in node.src],
        "origin": origin,
        "launches": launches if node.src else [],
        "cut": cut,
    }


def _argument(node: UOp) -> str:
    if node.op is Op.TILE:
        return str(node.arg[0].name)
    if node.op is Op.OUTPUT and node.src[0].op is Op.LOOP:
        return "of each step" if node.arg.is_stack else "of the last step"
    return format_argument(node)


def _origins(nodes: Collection[UOp], seen: _Watcher) -> list[int]:
    """Those of the main work first. Equal constants are merged, so theirs may lie anywhere."""
    own = [node for node in nodes if node.src] or list(nodes)
    own.sort(key=lambda node: (node.op not in _MAIN_WORK, seen.origins[node]))
    return list(dict.fromkeys(seen.origins[node] for node in own))


def _ancestry(kernel: Kernel) -> list[Kernel]:
    """The kernels that it was made from, each before what was made from it, and last itself."""
    found, stack = [], [kernel]
    while stack:
        found.append(stack.pop())
        stack += found[-1].provenance.sources
    return list(dict.fromkeys(reversed(found)))


def _graph_step(rule: Rule, node: UOp, result: UOp) -> Data:
    after = toposort([result], lambda x: x.serial > node.serial)
    inputs = {x for x in after if x.serial < node.serial}
    inputs |= {x for x in node.src if inputs.isdisjoint(x.src) or x in inputs}
    before = toposort([node], lambda x: x is node or (x in node.src and x not in inputs))
    names: dict[UOp, str] = {}
    return {
        "pass": rule.__module__.rpartition(".")[2],
        "rule": rule.__name__,
        "subject": node.arg[0].name if node.op is Op.COMPOSITE else node.op.name.lower(),
        "about": (rule.__doc__ or rule.__name__.replace("_", " ").capitalize()).split("\n")[0],
        "before": format_part(before, names, inputs),
        "after": format_part(after, names, inputs),
    }


def _kernel_step(kernel: Kernel) -> Data:
    provenance = kernel.provenance
    before = "\n\n".join(map(format_kernel, provenance.sources))
    if not provenance.sources:
        inputs = {x for node in provenance.nodes for x in node.src}.difference(provenance.nodes)
        before = format_part(
            sorted({*inputs, *provenance.nodes}, key=lambda x: x.serial), {}, inputs
        )
    return {
        "pass": provenance.step,
        "rule": provenance.rule,
        "subject": "",
        "about": _ABOUT[provenance.step],
        "before": before,
        "after": format_kernel(kernel),
    }


_ABOUT = {
    "lower": "Writes one buffer's nodes as a kernel. Views become indices.",
    "fuse": "Merges kernels over the same elements, and drops the buffers between them.",
    "pack": "Copies weights into the order in which a register tile reads them.",
    "split": "Cuts a long reduction into partial results, for threads and for accuracy.",
}


def _first_readers(kernels: list[Kernel]) -> dict[Slot, int]:
    found: dict[Slot, int] = {}
    for number, kernel in enumerate(kernels):
        for slot, _ in kernel.loads:
            found.setdefault(slot, number)
    return found


def _cuts(
    schedule: Schedule, kernels: list[Kernel], first_reader: dict[Slot, int]
) -> dict[UOp, str]:
    """Why each value that does reach memory has to."""
    cuts = {}
    for kernel in kernels:
        for node, slot in stored_nodes(kernel):
            if node.op is Op.LOOP:
                cuts[node] = "a loop's kernels run once for each step, so no others can join them"
                continue
            cuts[node] = schedule.reasons.get(node, "it is written into a larger buffer")
            if slot.param is None and slot in first_reader:
                apart = why_apart(kernel, kernels[first_reader[slot]])
                cuts[node] += f". Not fused with its reader, since {apart}"
    return cuts


def stored_nodes(kernel: Kernel) -> Iterator[tuple[UOp, Slot]]:
    stored = {store.slot for store in kernel.stores}
    for part in _ancestry(kernel):
        if part.provenance.nodes and part.stores[0].slot in stored:
            yield part.provenance.nodes[-1], part.stores[0].slot


def kernel_ir(graph_key: GraphKey, target: Any, rounds_activations: bool = False) -> dict[str, str]:
    """By the text of each spec, under the plan that it gets without a search."""
    schedule, _ = watch(graph_key, target, rounds_activations)
    kernels = {format_kernel(kernel): kernel for kernel in schedule.preparing + schedule.kernels}
    return {spec: format_function(emit(kernel, target)[0]) for spec, kernel in kernels.items()}


def assembly(source: str, language: str, target: Any) -> str | None:
    """None for a GPU, whose driver keeps that to itself."""
    if language == "c":
        return cc.compile_assembly(source, target)
    return llvm.compile_assembly(source, target) if language == "llvm" else None
