"""The beam search of one kernel.

    beam = [the default plan]
    while time is left and a plan in the beam has a neighbour that is yet to be tried:
        compile each such neighbour, check its results, and time it against the best plan
        one that wins twice is the best plan from then on
        beam = the n fastest plans so far

A shared machine changes speed from moment to moment. So a plan is only ever timed in turns with
the best one, and is ranked by the ratio of the two.
"""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from tinygrad.codegen.cpu import driver as cpu
from tinygrad.codegen.gpu import driver as gpu
from tinygrad.compiler.beam.contents import CannotSearch
from tinygrad.compiler.beam.scratch import Scratch
from tinygrad.compiler.kernels import CompiledKernel, KernelInfo, Trial
from tinygrad.runtime.interface import Compiler, Source
from tinygrad.schedule.spec import Kernel
from tinygrad.target import CpuTarget

MARGIN = 0.03  # by which a plan has to win, in both timings
FIRST_TURNS, SECOND_TURNS = 5, 11  # each timing is the minimum of so many samples
MIN_TURNS = 3  # and of no fewer, however slow the kernel
TIMING_SECONDS = 0.2  # after which a timing takes no more turns than that
HOPELESS = 1.5  # a plan that is this many times slower after two turns gets no more
SAMPLE_SECONDS, MAX_REPEATS = 5e-4, 100  # a sample repeats a short kernel to last this long
MIN_SECONDS = 3e-6  # below this, a kernel's time is mostly that of its launch
FULL_BUDGET_SECONDS = 1e-4  # a shorter kernel gets a share of the budget, in proportion

Choice: TypeAlias = tuple[Any, int]  # a plan, and its threads on a CPU: 0 for the default rule's
Generate: TypeAlias = Callable[[Kernel, str, str, Any, Any, int], tuple[KernelInfo, Source]]

clock = time.monotonic


@dataclass(eq=False)
class Candidate:
    choice: Choice
    kernel: CompiledKernel
    binary: bytes | None = None  # the default's is in the disk cache
    cost: float = 1  # its time over the default's


class Search:
    """`best` and `trials` hold at every moment, so the search may be left at any point."""

    def __init__(
        self,
        compiler: Compiler,
        target: Any,
        spec: Kernel,
        default: CompiledKernel,
        generate: Generate,
    ) -> None:
        self.compiler, self._target, self.spec, self._generate = compiler, target, spec, generate
        driver = cpu if isinstance(target, CpuTarget) else gpu
        self.default = self.best = Candidate((driver.default_plan(spec, target), 0), default)
        self.trials: list[Trial] = []
        self.seconds = 0.0  # of the default plan
        self._choices = {self.default.choice}
        self._launches = {_launch_of(default.record)}
        self._repeats = 1

    def steps(self, scratch: Scratch, width: int, budget: float) -> Iterator[None]:
        """Yields after each plan that it tries."""
        began = clock()
        scratch.expect(self.default.kernel)
        self._time_default(scratch)
        if self.seconds < MIN_SECONDS:
            raise CannotSearch(f"at {self.seconds * 1e6:.1f} us it is too cheap to matter")
        deadline = began + budget * min(1, self.seconds / FULL_BUDGET_SECONDS)
        beam = [self.default]
        while choices := self._untried_neighbours(beam):
            for choice in choices:
                if clock() >= deadline:
                    return
                self._choices.add(choice)
                before = self.best
                beam += self._try(scratch, choice)
                yield
                if self.best is not before and self.best.cost < before.cost / HOPELESS:
                    break  # the old plan's other neighbours have little chance against this one
            beam = sorted(beam, key=lambda c: (c is not self.best, c.cost))[:width]

    def _untried_neighbours(self, beam: list[Candidate]) -> list[Choice]:
        """The most promising of each plan first, since time may run out."""
        ranks = itertools.zip_longest(*map(self._neighbours, beam))
        choices = dict.fromkeys(choice for rank in ranks for choice in rank if choice)
        return [choice for choice in choices if choice not in self._choices]

    def _neighbours(self, candidate: Candidate) -> list[Choice]:
        (plan, threads), target = candidate.choice, self._target
        if not isinstance(target, CpuTarget):
            return [(other, 0) for other in gpu.neighbours(self.spec, plan, target)]
        used = candidate.kernel.record.threads
        counts = {target.threads, min(2 * used, target.threads), max(1, used // 2)} - {used}
        plans = [(other, threads) for other in cpu.neighbours(self.spec, plan, target)]
        return [(plan, count) for count in sorted(counts, reverse=True)] + plans

    def _try(self, scratch: Scratch, choice: Choice) -> list[Candidate]:
        """Gives the candidate, unless it is dropped."""
        compiler, text = self.compiler, str(choice[0])
        try:
            spec = self.default.kernel.record.spec
            record, source = self._generate(
                self.spec, spec, compiler.language, self._target, *choice
            )
            if (launch := _launch_of(record)) in self._launches:
                return []
            self._launches.add(launch)
            text, (binary,) = record.plan, compiler.compile([source], self._target)
            kernel = CompiledKernel("", record, compiler.load(binary, record.name))
            if not scratch.agrees(kernel):
                self.trials.append((text, None, None, "dropped: its results differ"))
                return []
            candidate = Candidate(choice, kernel, binary)
            self._challenge(scratch, candidate)
        except Exception as error:  # drivers have types of their own for what they refuse
            self.trials.append((text, None, None, f"dropped: {error}"))
            return []
        return [candidate]

    def _challenge(self, scratch: Scratch, candidate: Candidate) -> None:
        own, best = self._race(scratch, candidate, FIRST_TURNS)
        verdict = "no faster"
        if own < best * (1 - MARGIN):
            own, best = self._race(scratch, candidate, SECOND_TURNS)
            verdict = "won" if own < best * (1 - MARGIN) else "lost its second timing"
        if self.best is self.default:
            self.seconds = min(self.seconds, best)
        candidate.cost = self.best.cost * own / best
        self.trials.append((candidate.kernel.record.plan, own, best, verdict))
        if verdict == "won":
            self.best = candidate

    def _race(self, scratch: Scratch, candidate: Candidate, turns: int) -> tuple[float, float]:
        """The seconds of the candidate and of the best plan, which take turns to go first."""
        runs = [scratch.link(c.kernel, self._repeats) for c in (candidate, self.best)]
        times, began = [math.inf, math.inf], clock()
        for turn in range(1, turns + 1):
            for side in (0, 1) if turn % 2 else (1, 0):
                times[side] = min(times[side], scratch.seconds(runs[side]) / self._repeats)
            is_long = turn >= MIN_TURNS and clock() - began > TIMING_SECONDS
            is_hopeless = turns == FIRST_TURNS and turn >= 2 and times[0] > HOPELESS * times[1]
            if is_long or is_hopeless:
                break
        return times[0], times[1]

    def _time_default(self, scratch: Scratch) -> None:
        once = scratch.link(self.default.kernel)
        self.seconds = scratch.seconds(once)
        if self.seconds < TIMING_SECONDS:
            self.seconds = min(scratch.seconds(once) for _ in range(MIN_TURNS))
        self._repeats = min(MAX_REPEATS, math.ceil(SAMPLE_SECONDS / self.seconds))
        self.trials.append((self.default.kernel.record.plan, self.seconds, self.seconds, "default"))


def _launch_of(record: KernelInfo) -> tuple[bytes, int, int]:
    """Different plans may come to the very same thing."""
    return record.compressed_source, record.items, record.threads
