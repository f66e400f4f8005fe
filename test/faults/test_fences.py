"""No kernel reads or writes outside its buffers, and NEON code runs and is right.

`python -m extra.fenced` runs every case at every tail length.
"""

import pytest
from checkers import tool

from extra.fenced.cases import TAILS, cases, unmet
from extra.fenced.harness import Harness
from extra.fenced.series import SERIES, fuzzed, series
from extra.fenced.toolchains import TOOLCHAINS
from tinygrad.codegen.builder import Builder
from tinygrad.codegen.cpu.driver import FAMILIES
from tinygrad.codegen.family import Family
from tinygrad.codegen.ir import Space
from tinygrad.schedule.spec import Anchor

PACKAGES = {"gcc": "gcc", "aarch64-linux-gnu-gcc": "gcc-aarch64-linux-gnu"}


def harness_for(name):
    toolchain = TOOLCHAINS[name]
    tool(toolchain.compiler, PACKAGES[toolchain.compiler])
    if toolchain.emulator:
        tool(toolchain.emulator[0], "qemu-user")
    return Harness(toolchain)


def named(names, tails):
    found = [case for tail in tails for case in cases(tail) if case.name.split(",")[0] in names]
    assert len(found) == len(names) * len(tails)
    return found


@pytest.mark.parametrize(("name", "tail"), [("CPU", 1), ("C", 15), ("CPU-neon", 7)])
@pytest.mark.slow
def test_every_kind_of_plan_is_right_and_stays_within_its_buffers(name, tail):
    harness = harness_for(name)
    assert harness.faults(cases(tail)) == []
    assert unmet(harness.plans, harness.target) == set()
    assert max(harness.threads) > 1


def test_simple_kernels_stay_within_their_buffers_at_every_tail_length():
    names = ["map", "map of bytes", "strided map", "row sums", "scan of rows"]
    assert harness_for("CPU").faults(named(names, TAILS)) == []


def test_neon_code_from_c_is_right():
    names = ["map of bytes", "map of halves", "maths", "gather", "narrow B", "top-k"]
    assert harness_for("C-neon").faults(named(names, [3])) == []


def run_series(harness, names):
    for name in names:
        harness.linked.clear()
        cases_run = []
        noted = (cases_run.append(case.name) or case for case in series(name, harness))
        assert harness.faults(noted) == []
        assert [name for name, _ in harness.linked] == cases_run[1:]  # the first has its own
        ends = {
            (size.low == n, size.high == n) for _, own in harness.linked for size, n in own.items()
        }
        assert {(True, False), (False, True)} <= ends, name


@pytest.mark.slow
def test_every_family_stays_within_its_buffers_when_sizes_come_at_launch():
    run_series(harness := harness_for("CPU"), SERIES)
    sized = [(kernel, plan) for kernel, plan in harness.plans if kernel.sizes]
    fitted = {family.plan_type for family in FAMILIES if family.fit is not Family.fit}
    assert {type(plan) for _, plan in sized} >= fitted and len(fitted) >= 8
    assert {kernel.anchor for kernel, _ in sized} == set(Anchor) - {Anchor.LOOP}
    assert max(harness.threads) > 1


@pytest.mark.parametrize(
    ("name", "graphs"),
    [
        ("C", ["map", "product", "scan of rows", "sort"]),
        ("CPU-neon", ["map of bytes", "transposed B", "columns", "softmax"]),
        ("C-neon", ["strided map", "row sums"]),
    ],
)
@pytest.mark.slow
def test_sizes_come_at_launch_with_the_other_toolchains(name, graphs):
    run_series(harness_for(name), graphs)


@pytest.mark.slow
def test_random_graphs_stay_within_their_buffers_at_several_sizes():
    harness = harness_for("CPU")
    assert harness.faults(case for seed in range(3) for case in fuzzed(seed, 4)) == []
    assert harness.linked


def plant(monkeypatch, access, shift, where):
    """Moves each load or store of the memories that `where` picks."""
    original = getattr(Builder, access)

    def moved(builder, memory, index, *rest):
        return original(builder, memory, index + shift if where(memory) else index, *rest)

    monkeypatch.setattr(Builder, access, moved)


@pytest.mark.parametrize("name", TOOLCHAINS)
@pytest.mark.parametrize(("access", "shift"), [("load", 1), ("store", -1)])
def test_an_access_that_is_one_element_off_is_caught(monkeypatch, name, access, shift):
    plant(monkeypatch, access, shift, lambda memory: True)
    (fault,) = harness_for(name).faults(named(["short map"], [15]))
    assert ("AddressSanitizer" if name == "C" else "signal 11") in fault
    assert "SEGV" not in fault  # which is what the sanitizer calls a fence


@pytest.mark.parametrize("name", ["CPU", "C"])
def test_a_masked_access_that_is_one_element_off_is_caught(monkeypatch, name):
    plant(monkeypatch, "store", 1, lambda memory: True)
    (fault,) = harness_for(name).faults(named(["short map"], [2]))
    assert "AddressSanitizer" in fault or "signal 11" in fault


def test_a_stray_access_is_caught_at_each_size_that_comes_at_launch(monkeypatch):
    plant(monkeypatch, "store", 1, lambda memory: True)
    harness = harness_for("CPU")
    faults = harness.faults(series("short map", harness))
    assert len(harness.linked) > len(TAILS)
    assert faults[1:] == [f"{name}: signal 11" for name, _ in harness.linked]


def test_an_access_outside_an_array_in_scratch_memory_is_caught(monkeypatch):
    plant(monkeypatch, "store", -1, lambda memory: memory.space is Space.SCRATCH)
    (fault,) = harness_for("CPU").faults(named(["transposed B"], [1]))
    assert "signal 11" in fault


def test_a_wrong_result_is_caught(monkeypatch):
    store = Builder.store
    monkeypatch.setattr(
        Builder, "store", lambda b, memory, at, x, mask=None: store(b, memory, at, x + 1, mask)
    )
    (fault,) = harness_for("CPU-neon").faults(named(["short map"], [4]))
    assert "5 of (5,) differ" in fault
