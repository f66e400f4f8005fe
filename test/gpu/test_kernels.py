"""The fixed set of kernels gives the interpreter's results on each GPU device."""

import kernel_set
import numpy as np
import pytest
from kernel_set import KERNELS, TYPICAL, specs

from tinygrad import Tensor
from tinygrad.codegen.gpu.driver import default_plan
from tinygrad.codegen.gpu.maps import MapPlan
from tinygrad.codegen.gpu.rows import RowPlan
from tinygrad.codegen.gpu.tiles.plan import TilePlan
from tinygrad.schedule.spec import Anchor


@pytest.mark.parametrize("name", KERNELS)
def test_each_kernel_agrees_with_the_interpreter(gpu_device, name):
    kernel_set.check(name)


def test_the_set_meets_every_kind_of_plan():
    kernels = [kernel for name in kernel_set.PLANS for kernel in specs(name, TYPICAL)]
    plans = [default_plan(kernel, TYPICAL) for kernel in kernels]
    maps, rows, tiles = ([p for p in plans if type(p) is t] for t in (MapPlan, RowPlan, TilePlan))
    assert {kernel.anchor for kernel in kernels} == set(Anchor) - {
        Anchor.ATTEND,
        Anchor.LOOP,
        Anchor.PACKED,
    }
    assert {kernel.passes for kernel in kernels if kernel.anchor is Anchor.REDUCE} >= {1, 3}
    assert {plan.per_thread > 1 for plan in maps} == {False, True}
    assert {plan.team_is_adjacent for plan in rows} == {False, True}
    assert {plan.team for plan in rows} >= {1, 64, 256}
    assert {plan.threads[0] == plan.threads[1] for plan in tiles} == {False, True}
    assert {min(plan.registers) > 1 for plan in tiles} == {False, True}


@pytest.mark.parametrize("name", ["split sum", "split column sums", "split K", "chunked scan"])
def test_long_work_takes_several_launches(name):
    assert len(specs(name, TYPICAL)) > 1


@pytest.mark.parametrize(
    ("name", "is_sorted"),
    [
        ("gather and serial scatter", False),
        ("serial overwrite", False),
        ("sorted scatter", True),
        ("sorted overwrite", True),
    ],
)
def test_only_a_long_scatter_is_sorted(name, is_sorted):
    kernels = specs(name, TYPICAL)
    assert any(kernel.anchor is Anchor.SORT for kernel in kernels) == is_sorted
    assert any(kernel.anchor is Anchor.SCATTER and kernel.inner for kernel in kernels) != is_sorted


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_constant_zero_is_not_folded_away(gpu_device, dtype):
    def results(device):
        x = Tensor(np.array([0.0, -0.0, 0.0, -0.0, np.inf, np.nan, -1], dtype), device, dtype)
        outputs = [
            x.argsort(),
            x * x.zeros_like(),
            x + x.zeros_like(),
            x.pad((2, 0))[:7] * x.flip(0),
        ]
        Tensor.realize(*outputs)
        return [str(output.tolist()) for output in outputs]

    assert results(gpu_device) == results("NUMPY")
