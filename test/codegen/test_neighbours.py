"""The plans that BEAM and NOOPT can reach. `extra/fuzz_plans.py` runs very many more of them."""

import random
from dataclasses import replace

import pytest
from kernel_set import PIPELINED, TYPICAL

from extra.fuzz_plans import kernels_of, plans_of, stored, wrong_plans
from tinygrad import Context
from tinygrad.codegen.cpu import driver as cpu
from tinygrad.codegen.cpu.driver import neighbours
from tinygrad.codegen.gpu import driver as gpu
from tinygrad.codegen.gpu.rows import MAX_SERIAL_TERMS, RowPlan
from tinygrad.codegen.gpu.tiles.plan import MatrixPlan
from tinygrad.codegen.ir import Space
from tinygrad.runtime.registry import runtime_for
from tinygrad.target import CPU_TARGETS

PATTERNS = {
    "map": lambda: stored(37, 70).T + stored(37),
    "reduction": lambda: stored(5, 33, 70).square().sum(1),
    "product": lambda: stored(19, 35) @ stored(35, 41),
    "attention": lambda: stored(2, 19, 3).scaled_dot_product_attention(*[stored(2, 21, 3)] * 2),
    "scan": lambda: stored(9, 150).cumsum(0),
    "sort": lambda: stored(3, 200).topk(3)[1],
}


def kernel_for(build, target):
    with Context(DEV="NUMPY"):
        return kernels_of([build()], target)[0]


def check_other_plans(name, pattern):
    target = runtime_for(name).target()
    kernel = kernel_for(PATTERNS[pattern], target)
    plans = plans_of(kernel, target, random.Random(0), 2)
    assert len(plans) > 2 and not wrong_plans(name, kernel, plans)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_other_plans_give_the_same_results_and_stay_in_bounds_on_a_cpu(pattern):
    check_other_plans("CPU", pattern)


@pytest.mark.parametrize("pattern", ["map", "reduction", "product"])
def test_other_plans_give_the_same_results_and_stay_in_bounds_on_a_gpu(vulkan, pattern):
    check_other_plans(vulkan, pattern)


def test_every_neighbour_of_a_scan_along_rows_scans_every_row():
    target = runtime_for("CPU").target()
    kernel = kernel_for(lambda: stored(4, 64).cumsum(1), target)
    default = cpu.default_plan(kernel, target)
    assert default.across == 1
    assert not wrong_plans("CPU", kernel, [default, *neighbours(kernel, default, target)])


def test_the_fuzzer_notices_a_load_that_strays_and_changes_no_result():
    target = runtime_for("CPU").target()
    kernel = kernel_for(lambda: stored(2, 3) @ stored(3, 37), target)
    plan = replace(cpu.default_plan(kernel, target), rows=1, vectors=1, pack_b="direct")
    assert wrong_plans("CPU", kernel, [cpu.default_plan(kernel, target), plan]) == [plan]


def test_no_plan_on_a_cpu_gives_one_accumulator_a_long_row():
    target = CPU_TARGETS["avx2"][0]
    kernel = kernel_for(lambda: stored(64, 8192).sum(1), target)
    plans = {cpu.default_plan(kernel, target)}
    for _ in range(4):
        plans |= {other for plan in plans for other in neighbours(kernel, plan, target)}
    assert len(plans) > 10
    assert all(plan.across == 1 and plan.lanes * plan.unroll >= 16 for plan in plans)


@pytest.mark.parametrize(
    ("build", "changes"),
    [
        (lambda: stored(300, 8000).sum(1), {"group_size": 64, "shared_bytes": 128}),
        (lambda: stored(300, 64) @ stored(64, 300), {"group_size": 64, "shared_bytes": 3000}),
        (
            lambda: stored(300, 64, dtype="half") @ stored(64, 300, dtype="half"),
            {**PIPELINED, "has_matrix_cores": True, "group_size": 256},
        ),
    ],
    ids=["rows", "tiles", "tensor cores"],
)
def test_plans_on_a_gpu_keep_within_its_limits(build, changes):
    target = replace(TYPICAL, **changes)
    kernel = kernel_for(build, target)
    _, _, *plans = plans_of(kernel, target, random.Random(1), 8)
    assert len(plans) > 1 and isinstance(plans[0], MatrixPlan) == target.has_matrix_cores
    for plan in plans:
        function, launch = gpu.emit("kernel", kernel, plan, target)
        shared = [m.size * m.dtype.itemsize for m in function.memories if m.space is Space.SHARED]
        assert launch.group_size <= target.group_size and sum(shared) <= target.shared_bytes
        assert not isinstance(plan, RowPlan) or plan.team * MAX_SERIAL_TERMS >= 8000
