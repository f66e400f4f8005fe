"""Find the program for a graph's key: in memory, then on disk, else by compiling."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter, itemgetter
from weakref import WeakValueDictionary

from tinygrad.compiler.call_list import CallList
from tinygrad.compiler.kernels import CompiledKernel, find_kernel
from tinygrad.config import Scope, settings
from tinygrad.errors import CompilerError, TraceError
from tinygrad.events import Event, Span
from tinygrad.mesh import Mesh
from tinygrad.program import sizes
from tinygrad.program.base import InterpretedProgram, Program
from tinygrad.program.prepared import linked
from tinygrad.program.sharded import ShardedProgram
from tinygrad.program.sizes import History, Samples
from tinygrad.program.stages import StagedProgram
from tinygrad.program.template import Template
from tinygrad.program.variables import VariableProgram
from tinygrad.runtime import diskcache
from tinygrad.runtime.interface import Compiler
from tinygrad.runtime.registry import runtime_for
from tinygrad.uop.call import without_calls
from tinygrad.uop.graph_key import GraphKey
from tinygrad.uop.node import next_serial
from tinygrad.uop.ops import TRANSFERS, Op

MAX_PROGRAMS = 512
MAX_LINKED_NODES = 50_000  # in the programs of templates, which are quick to make again
# Beside BEAM's.
COMPILING_SETTINGS = ("THREADS", "CPU_TARGET", "NOOPT", "ROUND_ACTIVATIONS", "WINO")

_compiling = attrgetter(*COMPILING_SETTINGS)

found = Event[[Program]]()
# The kernels are in the dict by the end, and True says that they come from the disk cache.
building = Span[[GraphKey, Compiler, dict[str, CompiledKernel], bool]]()
recompiling = Event[[GraphKey, str]]()  # one that has been compiled for other sizes, and why


@dataclass(slots=True)
class _Entry:
    program: Program
    samples: Samples | None = None
    linked_nodes: int = 0
    is_used: bool = False  # since room was last made


class _Entries(dict[Hashable, _Entry]):
    linked_nodes = 0

    def add(self, key: Hashable, entry: _Entry) -> None:
        """The oldest make room first, but one that has been used again gets a second chance."""
        if len(self) >= MAX_PROGRAMS or self.linked_nodes > MAX_LINKED_NODES:
            for old_key, old in list(self.items()):
                is_crowded = len(self) > MAX_PROGRAMS * 3 // 4
                if is_crowded or (old.linked_nodes and self.linked_nodes > MAX_LINKED_NODES // 2):
                    if not old.is_used:
                        self.linked_nodes -= self.pop(old_key).linked_nodes
                    old.is_used = False
        self[key] = entry
        self.linked_nodes += entry.linked_nodes


_entries = _Entries()
_exact: WeakValueDictionary[Hashable, Program] = WeakValueDictionary()  # shared by all histories
_lazy, _stages = History("<lazy>"), History("<stages>", is_repeated=True)


def program_for(graph_key: GraphKey, history: History = _lazy) -> Program:
    current = settings()
    modes = _compiling(current), current.BEAM and (current.BEAM, current.BEAM_SECONDS)
    if (entry := _entries.get((graph_key, modes, history.token))) is None:
        entry = _new_entry(graph_key, modes, history)
        _entries.add((graph_key, modes, history.token), entry)
    else:
        entry.is_used = True
        if samples := entry.samples:
            samples.is_repeated, samples.last_use = True, next_serial()
    if found:
        found.emit(entry.program)
    return entry.program


def clear() -> None:
    """Forget every program in memory, and all the sizes that graphs have had."""
    _entries.clear()
    _entries.linked_nodes = 0
    _exact.clear()
    sizes.restore({})


@Scope(recording=False)
def _new_entry(graph_key: GraphKey, modes: Hashable, history: History) -> _Entry:
    if Op.FORMAL in map(itemgetter(0), graph_key.nodes):
        raise TraceError(
            "a tensor from the body of a loop or of vmap has no value of its own, "
            "since it stands for every step or element. Return it from the body. "
            "A custom gradient's rule there can neither close over one nor index by one"
        )
    devices = graph_key.devices
    of_stages = partial(program_for, history=_stages if history is _lazy else history)
    if any(isinstance(device, Mesh) for device in devices):
        return _Entry(ShardedProgram(without_calls(graph_key), of_stages))
    if len(devices) != 1 or not TRANSFERS.isdisjoint(map(itemgetter(0), graph_key.nodes)):
        return _Entry(StagedProgram(without_calls(graph_key), of_stages))
    if not isinstance(runtime := runtime_for(*devices), Compiler):
        return _Entry(InterpretedProgram(without_calls(graph_key)))
    if (unpadded := graph_key.unpadded) is not None:
        graph_key = graph_key._replace(unpadded=None)
        unpadded = unpadded._replace(constant_inputs=graph_key.constant_inputs)
        if isinstance(template := _template(unpadded, runtime, modes), Template):
            padded = partial(program_for, graph_key._replace(donors=()), history)
            return _Entry(VariableProgram(graph_key, template, padded))
    return _for_sizes(graph_key, runtime, modes, history)


def _for_sizes(graph_key: GraphKey, runtime: Compiler, modes: Hashable, history: History) -> _Entry:
    """The first program that serves the graph's sizes, among those that its history allows."""
    samples, numbers = history.samples_of(graph_key)
    reason, choices = "its sizes have changed", (modes, graph_key.donors)
    for variant in history.candidates(graph_key, samples, numbers):
        if (values := variant.pattern.match(numbers)) is None:
            reason = variant.pattern.mismatch(numbers)
            continue
        if choices not in variant.templates:
            general = variant.pattern.key._replace(donors=graph_key.donors)
            recompiling.emit(general, f"{reason}. It now takes {variant.pattern} at launch")
            variant.templates[choices] = _template(general, runtime, modes)
        if not isinstance(template := variant.templates[choices], Template):
            reason = f"its sizes cannot come at launch: {template}"
            break
        if not (condition := template.unmet(values)):
            return _Entry(
                template.link(graph_key, history.kept_for(template), values),
                samples,
                len(graph_key.nodes),
            )
        reason = f"its last program needs {condition}"
    if (program := _exact.get((graph_key, modes))) is None:
        if samples.numbers[0] != numbers:
            recompiling.emit(graph_key, reason)
        flat = without_calls(graph_key, but_repeated=True)
        program = _exact[graph_key, modes] = linked(flat, runtime, *_compiled(flat, runtime, modes))
    return _Entry(program, samples)


def _template(general: GraphKey, runtime: Compiler, modes: Hashable) -> Template | str:
    """Or why there can be none."""
    try:
        flat = without_calls(general, but_repeated=True)
        return Template(flat, runtime, *_compiled(flat, runtime, modes))
    except CompilerError as error:
        return str(error)


def _compiled(
    graph_key: GraphKey, runtime: Compiler, modes: Hashable
) -> tuple[CallList, dict[str, CompiledKernel]]:
    target = runtime.target()
    key = diskcache.make_key(graph_key, target, runtime.version(), modes)
    kernels: dict[str, CompiledKernel] = {}
    if (stored := diskcache.get(key)) is not None:
        call_list = CallList(*stored)
        wanted = dict.fromkeys(name for name, _ in call_list.calls if type(name) is str)
        with building.around(graph_key, runtime, kernels, True):
            kernels.update(
                (name, kernel) for name in wanted if (kernel := find_kernel(runtime, name))
            )
        if len(kernels) == len(wanted):
            return call_list, kernels

    from tinygrad.compiler.driver import compile_graph

    with building.around(graph_key, runtime, kernels := {}, False):
        call_list, compiled = compile_graph(graph_key, runtime, target)
        kernels.update(compiled)
    diskcache.put(key, tuple(call_list))
    return call_list, kernels
