"""Run the programs of one seed on a device, and shrink each one that fails."""

from __future__ import annotations

import contextlib
import hashlib
import random
from collections.abc import Callable
from dataclasses import dataclass, field

import hypothesis
from hypothesis import HealthCheck, Phase
from hypothesis.errors import NoSuchExample

from extra.programs.compare import fault, script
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


def without_needless_lines(program: str, fails: Callable[[str], bool]) -> str:
    """Hypothesis picks tensors by position, so it seldom manages to delete a definition."""
    lines, before = program.splitlines(), None
    while len(lines) != before:
        before = len(lines)
        for number in reversed(range(before)):
            shorter = lines[:number] + lines[number + 1 :]
            with contextlib.suppress(Exception):  # what is left is not a valid program
                if fails("\n".join(shorter)):
                    lines = shorter
    return "\n".join(lines)


@dataclass
class Search:
    device: str
    seen: set[str] = field(default_factory=set)  # digests of the programs run, shrinking aside

    def run(self, seed: int, count: int = PROGRAMS_PER_SEED) -> str | None:
        """Run up to `count` new programs, which use TinyJit if the seed is odd.

        Stops at the first that fails, and returns it shrunk, as a script.
        """
        goal, tried = len(self.seen) + count, 0
        failing: dict[str, str] = {}

        def fails(program: str) -> bool:
            """Once one has failed, only the same kind of fault counts."""
            problem = fault(program, self.device)
            first = next(iter(failing.values()), problem)
            if problem and first and problem.split(":")[0] == first.split(":")[0]:
                failing[program] = problem
            return program in failing

        def visit(program: str) -> bool:
            nonlocal tried
            if failing:
                if (tried := tried + 1) > MAX_SHRINKS:
                    raise _Enough
                return fails(program)
            if len(self.seen) >= goal:
                raise _Enough
            statements = sum(not line.startswith("read") for line in program.splitlines())
            if statements < MIN_STATEMENTS or digest(program) in self.seen:
                return False
            self.seen.add(digest(program))
            return fails(program)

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
        if not failing:
            return None
        smallest = without_needless_lines(min(failing, key=len), fails)
        summary = " ".join(failing[smallest].split())
        return f"# seed {seed}: {summary}\n{script(smallest, self.device)}"
