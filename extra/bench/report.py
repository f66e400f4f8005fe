"""Print each row's figures as it finishes, and the goals that were missed at the end."""

import statistics
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from extra.bench import cost, scaling, sizes, viz
from extra.bench.drivers import Driver
from extra.bench.engines import CPU, TORCH, Engine
from extra.bench.limits import Limits
from extra.bench.memory import ALLOWANCE, EARLY_STEP, FLAT_SHARE, WEIGHTS_SHARE, Footprint
from extra.bench.results import MEAN_GOALS, THE_LIMIT, Figure, mean_ratio
from extra.bench.rows.workloads import Workload
from extra.bench.speed import Timing, relative_error

MIB = 1 << 20
SOFTWARE = "software driver on a CPU"


def duration(seconds: float) -> str:
    if seconds < 1e-4:
        return f"{seconds * 1e6:.1f} µs"
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.2f} s"


def share_of_limit(figure: Figure) -> str:
    if figure.limit is None:
        return ""
    share = f"{figure.limit / figure.ours:.0%} of {duration(figure.limit)}"
    return share + ", in cache" * figure.fits_in_cache


def failed(error: Exception) -> str:
    reason = str(error).strip().partition("\n")[0]
    return f"FAILED: {type(error).__name__}: {reason}"


class Report:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.drivers: dict[Engine, Driver] = {}
        self.figures: list[Figure] = []
        self.met = 0
        self.missed: list[str] = []
        self.unsound: list[str] = []  # rows where an engine failed or disagreed

    def heading(self, threads: int) -> None:
        limits = self.limits
        print(f"{limits.cpu}, {threads} threads, float32; median of the rounds (range)")
        print("a goal's ratio is the median of each round's ratio")
        print(
            f"CPU limits: {limits.flops_per_second / 1e9:.0f} GFLOP/s in FMA, "
            f"{limits.bytes_per_second / 1e9:.1f} GB/s read from memory"
        )

    def driver(self, engine: Engine, driver: Driver) -> None:
        self.drivers[engine] = driver
        print(f"{engine.name}: {'one thread per output' if engine.naive else driver.description}")

    def skip(self, engine: Engine, reason: str) -> None:
        print(f"{engine.name}: skipped: {reason}")

    def _least_seconds(self, timing: Timing) -> float | None:
        if timing.work and timing.bandwidths:
            return timing.work[1] / statistics.median(timing.bandwidths)
        return self.limits.least_seconds(*timing.work) if timing.work else None

    def speed(self, timing: Timing) -> list[Figure]:
        """Gives the figures that belong in the table: those of CPU, and of a search."""
        row, name, seconds = timing.row, timing.row.name, timing.seconds
        limit = self._least_seconds(timing)
        fits = timing.work is not None and timing.work[1] <= self.limits.cache_bytes
        print(f"\n{name}")
        if timing.work and limit:
            is_dense = self.limits.least_seconds(*timing.work) > self.limits.least_seconds(
                0, timing.work[1]
            )
            bound = "FMA" if is_dense else "memory"
            print(f"  {'limit':<14}{duration(limit):>9}, by {bound}{'; fits in cache' * fits}")
        for engine in timing.turns:
            print(f"  {engine.name:<14}{self._speed_figures(timing, engine)}")
        for engine, error in timing.failures.items():
            print(f"  {engine.name:<14}{failed(error)}")
        if not timing.is_sound:
            self.unsound.append(name)

        verdicts = []
        for goal in row.goals:
            if verdict := goal.judge(timing.right_turns):
                rival, ratio = verdict
                verdicts.append((goal.engine, rival.name, seconds[rival], ratio, goal.ratio))
        if row.share_goal and limit and CPU in seconds:
            verdicts.append((CPU, THE_LIMIT, limit, limit / seconds[CPU], row.share_goal))

        if row.most_seconds and CPU in seconds:
            claim = f"CPU takes {duration(seconds[CPU])}; goal at most {row.most_seconds} s"
            self._goal(name, claim, seconds[CPU] <= row.most_seconds)

        figures = []
        for engine, rival_name, theirs, ratio, wanted in verdicts:
            claim = f"{engine.name} is {ratio:.2f}x {rival_name}; goal {wanted:.3g}x"
            self._goal(name, claim + self._label(engine), ratio >= wanted)
            if engine == CPU or engine.beam:
                names = (name, row.group, engine.name, rival_name)
                own_limit = None if engine in self.drivers else limit
                figures.append(
                    Figure(*names, seconds[engine], theirs, ratio, wanted, own_limit, fits)
                )
        self.figures += figures
        return figures

    def peak(self, name: str, peaks: Mapping[Engine, int]) -> list[Figure]:
        for engine, peak in peaks.items():
            print(f"  {engine.name:<14}peak {peak / MIB:6.1f} MiB")
        if CPU not in peaks or not (rival := next((x for x in peaks if x != CPU), None)):
            return []
        ours, theirs = peaks[CPU], peaks[rival]
        claim = f"CPU peaks at {ours / theirs:.2f}x {rival.name}; goal at most 1x"
        self._goal(name, claim, ours <= theirs)
        return [Figure(name, "peak", CPU.name, rival.name, ours, theirs, theirs / ours, 1)]

    def memory(self, name: str, steps: int, footprints: Mapping[Engine, Footprint]) -> None:
        print(f"\n{name}")
        for engine, footprint in footprints.items():
            print(
                f"  {engine.name:<14}peak {footprint.peak / MIB:6.1f} MiB; "
                f"{footprint.early / MIB:6.1f} at step {EARLY_STEP}, "
                f"{footprint.late / MIB:6.1f} at step {steps}"
            )
        ours, twin = footprints.get(CPU), footprints.get(TORCH)
        if ours and twin:
            claim = f"CPU peaks at {ours.peak / twin.peak:.2f}x torch; goal at most 1x"
            self._goal(name, claim, ours.peak <= twin.peak)
        if ours:
            claim = f"CPU grows {ours.late / ours.early - 1:+.2%}; goal at most {FLAT_SHARE:.0%}"
            self._goal(name, claim, ours.is_flat)

    def decode_memory(self, name: str, peak: int, weights: int) -> None:
        limit = WEIGHTS_SHARE * weights + ALLOWANCE
        claim = (
            f"peaks at {peak / 1e6:.0f} MB with {weights / 1e6:.0f} MB of weights; goal at most "
            f"{limit / 1e6:.0f} MB, which is {WEIGHTS_SHARE}x plus {ALLOWANCE / 1e6:.0f} MB"
        )
        self._goal(name, claim, peak <= limit)

    @contextmanager
    def section(self, name: str) -> Iterator[str]:
        """A row whose failure must not cost the later rows' figures."""
        print(f"\n{name}")
        try:
            yield name
        except Exception as error:
            print(f"  {failed(error)}")
            self.unsound.append(name)

    def growth(self, name: str, limit: int, growth: cost.Growth) -> None:
        if not growth.error <= cost.TOLERANCE:  # also for NaN
            print(f"  DISAGREES: error {growth.error:.1e}, over {cost.TOLERANCE:.0e}")
            self.unsound.append(name)
            return
        for size, seconds, peak in zip(growth.sizes, growth.seconds, growth.peaks, strict=True):
            print(f"  {size:>12,} elements {seconds * 1e3:9.3f} ms {peak / MIB:8.2f} MiB")
        for what, ratio in (("time", growth.time_ratio), ("memory", growth.memory_ratio)):
            self._goal(name, f"{ratio:.1f}x the {what}; goal at most {limit}x", ratio <= limit)

    def attention(self, name: str, peak: int) -> None:
        scores = 4 * cost.TOKENS**2
        claim = (
            f"{cost.TOKENS:,} tokens peak at {peak / MIB:.1f} MiB, {peak / scores:.2f}x the score "
            f"matrix of {scores // MIB} MiB; goal at most {cost.MAX_SHARE_OF_SCORES}x"
        )
        self._goal(name, claim, peak <= cost.MAX_SHARE_OF_SCORES * scores)

    def compiles(self, name: str, counts: Mapping[str, int]) -> None:
        for use in filter(counts.get, counts):
            print(f"  {use}: {counts[use]}")
        total = sum(counts.values())
        self._goal(name, f"{total} compiles over {len(counts)} uses; goal 0", total == 0)

    def new_sizes(self, name: str, turns: list[tuple[float, float]], compiles: int) -> None:
        new, repeated = (statistics.median(side) for side in zip(*turns, strict=True))
        ratio = statistics.median(first / later for first, later in turns)
        print(f"  a step takes {duration(new)} at a new size, and {duration(repeated)} after that")
        self._goal(name, f"{compiles} compiles for {len(turns)} new sizes; goal 0", compiles == 0)
        claim = f"{ratio:.2f}x the time of a repeated size; goal at most {sizes.MAX_SLOWDOWN}x"
        self._goal(name, claim, ratio <= sizes.MAX_SLOWDOWN)

    def many_sizes(self, name: str, ours: sizes.Usage, theirs: sizes.Usage) -> None:
        if not (error := relative_error(ours.losses, theirs.losses)) <= Workload.tolerance:
            print(f"  DISAGREES: error {error:.1e}, over {Workload.tolerance:.0e}")
            self.unsound.append(name)
            return
        print(f"  {ours.compiles} compiles")
        for what, use in (("memory", ours.memory), ("the disk cache", ours.disk)):
            claim = f"{what} is {use.early / MIB:.1f} MiB halfway and {use.late / MIB:.1f} at last"
            self._goal(name, f"{claim}; goal at most {FLAT_SHARE:.0%} more", use.is_flat)
        self.peak(name, {CPU: ours.memory.peak, TORCH: theirs.memory.peak})

    def recording(self, name: str, turns: list[tuple[float, float]]) -> None:
        plain, recorded = (statistics.median(side) for side in zip(*turns, strict=True))
        ratio = statistics.median(on / off for off, on in turns)
        print(f"  a step takes {duration(plain)}, and {duration(recorded)} while it is recorded")
        claim = f"{ratio:.2f}x the time; goal at most {viz.MAX_SLOWDOWN}x"
        self._goal(name, claim, ratio <= viz.MAX_SLOWDOWN)

    def page(self, name: str, nbytes: int, seconds: float, opening: float | None) -> None:
        print(f"  written in {duration(seconds)}")
        claim = f"{nbytes / 1e6:.1f} MB; goal under {viz.MAX_PAGE_BYTES / 1e6:.0f} MB"
        self._goal(name, claim, nbytes < viz.MAX_PAGE_BYTES)
        if opening is None:
            print("  opening it is not measured: that needs chromium and playwright")
        else:
            claim = f"usable in {duration(opening)}; goal within {viz.MAX_OPENING_SECONDS} s"
            self._goal(f"{name}, opened", claim, opening <= viz.MAX_OPENING_SECONDS)

    def ranks(self, name: str, figures: scaling.Figures) -> None:
        if not figures.agrees():
            print(f"  DISAGREES: the first losses are {figures.losses}")
            self.unsound.append(name)
            return
        for way in figures.rates:
            print(f"  {way:<14}{duration(figures.seconds(way)):>9}")
        print(f"  a step averages {figures.nbytes:,} bytes in {figures.collectives} collectives")
        for rival, goal in ((scaling.ALONE, scaling.SHARE_OF_ALONE), (scaling.DDP, 1)):
            ratio = figures.ratio(scaling.PARALLEL, rival)
            claim = f"{scaling.RANKS} ranks are {ratio:.2f}x {rival}; goal {goal}x"
            self._goal(name, claim, ratio >= goal)
        for ranks in scaling.MEMORY_RANKS[1:]:
            share = figures.state_bytes[ranks] / figures.state_bytes[1]
            claim = f"each of {ranks} ranks holds {share:.3f} of the state; goal 1/{ranks}"
            self._goal(name, claim, share <= scaling.MEMORY_SLACK / ranks)

    def summary(self) -> None:
        for group, goal in MEAN_GOALS.items():
            members = [figure for figure in self.figures if figure.group == group]
            if len(members) > 1:
                mean, under = mean_ratio(members), sum(not figure.is_met for figure in members)
                print(f"\n{group}: {under} of {len(members)} rows are under {members[0].goal}x")
                claim = f"the geometric mean is {mean:.2f}x the fastest peer; goal {goal}x"
                self._goal(group, claim, mean >= goal)
        print(f"\n{self.met} of {self.met + len(self.missed)} measured goals met")
        for line in self.missed:
            print(f"  missed: {line}")
        for name in self.unsound:
            print(f"  failed or disagreed: {name}")

    def _speed_figures(self, timing: Timing, engine: Engine) -> str:
        if not timing.agrees(engine):
            return f"DISAGREES: error {timing.errors[engine]:.1e}, over {timing.row.tolerance:.0e}"
        seconds, turns = timing.seconds[engine], timing.turns[engine]
        spread = f"({duration(min(turns))} to {duration(max(turns))})"
        figures = f"{duration(seconds):>9} {spread:<23}"
        if work := timing.work:
            least = self.limits.least_seconds(*work)
            is_memory_bound = least == self.limits.least_seconds(0, work[1])
            amount, unit = (work[1], "GB/s") if is_memory_bound else (work[0], "GFLOP/s")
            figures += f"{amount / seconds / 1e9:7.1f} {unit}"
            share = (self._least_seconds(timing) or least) / seconds
            if engine not in self.drivers:
                figures += f" {share:5.0%} of the limit"
        if engine in timing.errors:
            figures += f"   error {timing.errors[engine]:.0e}"
        return figures.rstrip() + self._label(engine)

    def _label(self, engine: Engine) -> str:
        is_software = engine in self.drivers and not self.drivers[engine].is_real_gpu
        return f" ({SOFTWARE})" if is_software else ""

    def _goal(self, name: str, claim: str, is_met: bool) -> None:
        print(f"  {'met' if is_met else 'MISSED'}: {claim}", flush=True)
        if is_met:
            self.met += 1
        else:
            self.missed.append(f"{name}: {claim}")
