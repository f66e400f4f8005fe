"""Run the programs of one seed on a device, and shrink each one that fails."""

from __future__ import annotations

import contextlib
import hashlib
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import hypothesis
from hypothesis import HealthCheck, Phase
from hypothesis.errors import NoSuchExample

from extra.programs.compare import fault, script
from extra.programs.state import twice, writer
from extra.programs.statements import programs

PROGRAMS_PER_SEED = 250
MIN_STATEMENTS = (
    12  # reads aside. Hypothesis starts each seed with programs that do next to nothing
)
MAX_SHRINKS = 300  # programs that Hypothesis may try for one failure: each may need compiling


class _Enough(BaseException):
    """Ends a search early. Hypothesis would take an `Exception` for a failure."""


def digest(program: str) -> str:
    return hashlib.sha256(program.encode()).hexdigest()[:16]


def shortened(lines: list[str], number: int) -> Iterator[list[str]]:
    """Without one line and the block that it opens, and then with that block in its place."""
    depth, end = len(lines[number]) - len(lines[number].lstrip()), number + 1
    while end < len(lines) and lines[end].startswith(" " * (depth + 1)):
        end += 1
    yield lines[:number] + lines[end:]
    if block := lines[number + 1 : end]:
        yield lines[:number] + [line.removeprefix("    ") for line in block] + lines[end:]


def without_needless_lines(program: str, fails: Callable[[str], bool]) -> str:
    """Hypothesis picks tensors by position, so it seldom manages to delete a definition."""
    lines, before = program.splitlines(), None
    while len(lines) != before:
        before = len(lines)
        for number in reversed(range(before)):
            for shorter in shortened(lines, number):
                with contextlib.suppress(Exception):  # what is left is not a valid program
                    if fails("\n".join(shorter)):
                        lines = shorter
                        break
    return "\n".join(lines)


class Failures:
    """The programs that fail as the first to fail did. Other kinds of fault do not count."""

    def __init__(self, fault: Callable[[str], str | None]) -> None:
        self.fault = fault
        self.found: dict[str, str] = {}

    def fails(self, program: str) -> bool:
        problem = self.fault(program)
        first = next(iter(self.found.values()), problem)
        if problem and first and problem.split(":")[0] == first.split(":")[0]:
            self.found[program] = problem
        return program in self.found

    def report(self, seed: int, script: Callable[[str], str]) -> str | None:
        if not self.found:
            return None
        smallest = without_needless_lines(min(self.found, key=len), self.fails)
        return f"# seed {seed}: {' '.join(self.found[smallest].split())}\n{script(smallest)}"


@dataclass
class Search:
    device: str
    seen: set[str] = field(default_factory=set)  # digests of the programs run, shrinking aside

    def run(self, seed: int, count: int = PROGRAMS_PER_SEED) -> str | None:
        """Run up to `count` new programs, which use TinyJit if the seed is odd.

        Stops at the first that fails, and returns it shrunk, as a script.
        """
        goal, tried = len(self.seen) + count, 0
        failures = Failures(lambda program: fault(program, self.device))

        def visit(program: str) -> bool:
            nonlocal tried
            if failures.found:
                if (tried := tried + 1) > MAX_SHRINKS:
                    raise _Enough
                return failures.fails(program)
            if len(self.seen) >= goal:
                raise _Enough
            statements = sum(not line.startswith("read") for line in program.splitlines())
            if statements < MIN_STATEMENTS or digest(program) in self.seen:
                return False
            self.seen.add(digest(program))
            return failures.fails(program)

        settings = hypothesis.settings(
            max_examples=PROGRAMS_PER_SEED,
            phases=(Phase.generate, Phase.shrink),
            database=None,
            deadline=None,
            derandomize=False,
            suppress_health_check=list(HealthCheck),
        )
        with contextlib.suppress(NoSuchExample, _Enough):
            strategy = programs(jit=seed % 2 == 1)
            hypothesis.find(strategy, visit, settings=settings, random=random.Random(seed))
        return failures.report(seed, lambda program: script(program, self.device))

    def summary(self) -> str:
        return ""


@dataclass
class StateSearch(Search):
    """The same for programs with Python state."""

    calls: int = 0
    replays: int = 0  # the calls in which the body did not run
    refusals: int = 0  # the programs that ended in a JitError which they had allowed

    def run(self, seed: int, count: int = PROGRAMS_PER_SEED) -> str | None:
        rng, goal = random.Random(seed), len(self.seen) + count
        failures = Failures(lambda program: twice.compare(program, self.device).fault)
        while len(self.seen) < goal and not failures.found:
            if digest(program := writer.program(rng)) in self.seen:
                continue
            self.seen.add(digest(program))
            outcome = twice.compare(program, self.device)
            self.calls += outcome.calls
            self.replays += outcome.replays
            self.refusals += outcome.is_refused
            if outcome.fault:
                failures.found[program] = outcome.fault
        return failures.report(seed, lambda program: twice.script(program, self.device))

    def summary(self) -> str:
        return f"{self.refusals} refused, {self.replays} of {self.calls} calls replayed, "
