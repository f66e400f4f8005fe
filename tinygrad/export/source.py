"""Write the C file: the kernels, `runtime.c`, and the code that binds and runs each program."""

from __future__ import annotations

import string
from collections.abc import Hashable, Iterator
from pathlib import Path

from tinygrad.export import expressions
from tinygrad.export.compiling import Check, Part
from tinygrad.export.expressions import literal, of_extent, of_symbol
from tinygrad.export.kernels import features, kernels_text
from tinygrad.export.layout import Layout, Marks
from tinygrad.export.tables import Table
from tinygrad.export.tracing import Port, Traced
from tinygrad.lazy import rng
from tinygrad.lazy.indices import RangeCheck
from tinygrad.runtime import pool
from tinygrad.runtime.host import MAX_THREADS
from tinygrad.target import SCRATCH_BYTES, CpuTarget
from tinygrad.uop.symbol import Binding, largest


def _lines(statements: Iterator[str] | list[str]) -> str:
    return "".join(f"  {line}\n" for line in statements)


class _Writer:
    def __init__(self, traced: Traced, memory: Layout, target: CpuTarget) -> None:
        self.traced, self.memory, self.variables = traced, memory, traced.variables
        self.kernels = {key: info for part in memory.parts for key, info in part.kernels.items()}
        numbers = {key: number for number, key in enumerate(self.kernels)}
        pairs = zip(memory.parts, memory.arenas, strict=True)
        self.tables = [Table(part, arena, numbers, target.threads) for part, arena in pairs]

    def _at(self, name: Hashable) -> str:
        return f"(intptr_t)(m->block + {self.memory.offsets[name]})"

    def opening(self) -> Iterator[str]:
        """What stays from call to call is bound once."""
        launch = self.traced.capture.launch
        for position, value in enumerate(launch.params):
            if ("parameter", position) in self.memory.offsets:
                yield f"p[{position}] = {self._at(('parameter', position))};"
            elif isinstance(value, int):
                yield f"p[{position}] = {literal(value)};"
        for number, position in enumerate(self.traced.writes.values()):
            if ("spare", position) in self.memory.offsets:
                yield f"m->spares[{number}] = {self._at(('spare', position))};"
        for number, (part, table) in enumerate(zip(self.memory.parts, self.tables, strict=True)):
            if part.calls.preparing:
                yield from self._own_parameters(number)
                yield f"tg_run(m, tg_table_{number}, 0, {table.starts[part.calls.preparing]});"

    def _own_parameters(self, number: int) -> Iterator[str]:
        table = self.tables[number]
        yield f"p[{table.kept}] = {self._at(('kept', number))};"
        yield f"p[{table.arena}] = {self._at('arena')};"
        yield f"p[{table.zero}] = 0;"

    def _boxed(self, side: str, number: int, port: Port) -> str:
        """Copies between the caller's dense tensor and one that is laid out for the largest."""
        sizes = ", ".join(of_symbol(size, self.variables) for size in port.shape)
        shapes = (
            f"(int64_t[]){{{sizes}}}, (int64_t[]){{{', '.join(map(str, largest(port.shape)))}}}"
        )
        ends = f"(char *){side}s[{number}], (char *){self._at((side, number))}"
        options = f"{port.dtype.itemsize}, {int(side == 'input')}"
        return f"tg_box({ends}, {len(port.shape)}, {shapes}, {options});"

    def running(self, versions: list[list[Part]]) -> Iterator[str]:
        yield from self._arguments()
        yield from self._draws()
        for version in versions:
            numbers = [
                n for n, part in enumerate(self.memory.parts) if any(part is x for x in version)
            ]
            tests = [test for number in numbers for test in self._conditions(number)]
            opening = "" if version is versions[-1] else f"if ({' && '.join(tests or ['1'])}) "
            yield "else " * (version is not versions[0]) + opening + "{"
            yield from (f"  {line}" for number in numbers for line in self._program(number))
            yield "}"
        for number, port in enumerate(self.traced.outputs):
            if ("output", number) in self.memory.offsets:
                yield self._boxed("output", number, port)

    def _arguments(self) -> Iterator[str]:
        for number, own in enumerate(self.traced.inputs):
            if isinstance(own, Binding):
                value = f"v[{self.variables.index(own)}]"
                yield f"memcpy(&{value}, inputs[{number}], 8);"
                low, high = literal(own.low), literal(own.high)
                yield f"if ({value} < {low} || {value} > {high}) return TG_BAD_SIZE;"
        tests = (
            expressions.of_condition(x, self.variables) for x in self.traced.capture.conditions
        )
        yield from (f"if (!{test}) return TG_BAD_SIZE;" for test in dict.fromkeys(tests))
        for number, own in enumerate(self.traced.inputs):
            if isinstance(own, Port) and own.position is not None:
                if ("input", number) in self.memory.offsets:
                    yield self._boxed("input", number, own)
                    yield f"p[{own.position}] = {self._at(('input', number))};"
                else:
                    yield f"p[{own.position}] = (intptr_t)inputs[{number}];"
        for position, (symbol, dtype) in self.traced.capture.launch.symbols.items():
            yield f"p[{position}] = {expressions.bits_of(symbol, dtype, self.variables)};"

    def _draws(self) -> Iterator[str]:
        launch, count = self.traced.capture.launch, 0
        for event in launch.random:
            if isinstance(event, tuple):
                seed, counter = (of_symbol(x, self.variables) for x in event)
                yield f"stream.seed = (uint32_t){seed}, stream.counter = (uint64_t){counter};"
                continue
            yield f"tg_draw(&stream, {of_symbol(event, self.variables)});"
            own = ((p, word - count) for p, word in launch.keys.items() if 0 <= word - count < 2)
            yield from (f"p[{position}] = stream.key[{word}];" for position, word in own)
            count += 2

    def _conditions(self, number: int) -> Iterator[str]:
        part = self.memory.parts[number]
        yield from (f"p[{k}] >= {literal(size.low)}" for k, size in enumerate(part.key.sizes))
        yield from map(of_extent, part.calls.conditions)
        rooms = zip(part.calls.temporaries, part.rooms(), strict=True)
        fits = (f"{of_extent(n)} <= {room}" for (n, _, _), room in rooms if isinstance(n, str))
        yield from dict.fromkeys(fits)

    def _program(self, number: int) -> Iterator[str]:
        part, table, after = self.memory.parts[number], self.tables[number], []
        results = {port.position: k for k, port in enumerate(self.traced.outputs)}
        for j, output in enumerate(part.outputs):
            slot = f"p[{part.key.inputs + j}]"
            if isinstance(output, Check):
                yield f"{slot} = {self._at(('check', number, j))};"
                after.append(f"if ({_is_refused(output, slot)}) return TG_BAD_VALUE;")
            elif j in part.calls.in_place:
                yield f"{slot} = p[{part.calls.in_place[j]}];"
            elif output in self.traced.writes:
                old, spare = (
                    f"p[{self.traced.writes[output]}]",
                    list(self.traced.writes).index(output),
                )
                yield f"{slot} = m->spares[{spare}];"
                after.append(f"m->spares[{spare}] = {old}, {old} = {slot};")
            elif ("output", results[output]) in self.memory.offsets:
                yield f"{slot} = {self._at(('output', results[output]))};"
            else:
                yield f"{slot} = (intptr_t)outputs[{results[output]}];"
        yield from self._own_parameters(number)
        yield from table.extents()
        start, end = table.starts[part.calls.preparing], table.starts[-1]
        yield f"tg_run(m, tg_table_{number}, {start}, {end});"
        yield from after


def _is_refused(check: Check, address: str) -> str:
    """The test that the exchange would have made on the host."""
    first, second = (f"tg_word({address}, {k}, {check.dtype.itemsize})" for k in (0, 1))
    if not isinstance(call := check.call, RangeCheck):
        return first
    size = second if call.size is None else f"{call.size}u"
    return f"{first} / {1 + (call.is_signed and not call.are_labels)} >= {size}"


def source(
    name: str, traced: Traced, versions: list[list[Part]], memory: Layout, target: CpuTarget
) -> str:
    """It still lacks its marks."""
    writer, is_random = _Writer(traced, memory, target), bool(traced.capture.launch.random)
    seed, counter = rng.stream.state if is_random else (0, 0)
    rows = ([f"{row}," for row in table.rows or "0"] for table in writer.tables)
    tables = (
        f"static const int64_t tg_table_{n}[] = {{\n{_lines(x)}}};" for n, x in enumerate(rows)
    )
    kernels = [f"tg_kernel_{number}," for number in range(len(writer.kernels))]
    return string.Template(Path(__file__).with_name("runtime.c").read_text()).safe_substitute(
        NAME=name,
        KERNELS=kernels_text(writer.kernels.values(), target),
        KERNEL_LIST=_lines([*kernels, "NULL"]),
        TABLES="\n".join(tables),
        OPENING=_lines(writer.opening()),
        RUNNING=_lines(writer.running(versions)),
        HAS_FEATURES=" && ".join(f'__builtin_cpu_supports("{x}")' for x in features(target)) or 1,
        INPUTS=len(traced.inputs),
        OUTPUTS=len(traced.outputs),
        VARIABLES=len(traced.variables) or 1,
        PARAMETERS=max([traced.key.inputs + 1, *(table.parameters for table in writer.tables)]),
        ARGUMENTS=max((table.widest for table in writer.tables), default=2),
        SPARES=len(traced.writes) or 1,
        STORED_BYTES=memory.stored_bytes,
        BLOCK_BYTES=memory.nbytes,
        SEED=seed,
        COUNTER=counter,
        KEY_PREFIX=rng.KEY_PREFIX,
        SCRATCH_BYTES=SCRATCH_BYTES,
        MAX_THREADS=MAX_THREADS,
        WORKER_SPINS=pool.WORKER_SPINS,
        CALLER_SPINS=pool.CALLER_SPINS,
        CHUNKS_PER_THREAD=pool.CHUNKS_PER_THREAD,
    )


def with_marks(text: str, marks: Marks) -> str:
    head = ", ".join(map(str, marks.head))
    return string.Template(text).safe_substitute(
        HEAD=head, TOTAL=marks.total, TOTAL_OF_TOTALS=marks.total_of_totals
    )
