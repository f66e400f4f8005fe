"""The plan of NOOPT=1: a thread for each output, with no tiles."""

from __future__ import annotations

from dataclasses import replace

from tinygrad.codegen.gpu.plan import (
    GROUP_SIZE,
    MAX_SERIAL_TERMS,
    MapPlan,
    Plan,
    ceil_power,
    floor_power,
    plan_loops,
)
from tinygrad.codegen.loops import ceil_div
from tinygrad.schedule.spec import Kernel, extent
from tinygrad.target import GpuTarget


def plain_plan(kernel: Kernel, target: GpuTarget) -> Plan:
    plan = plan_loops(kernel, floor_power(min(GROUP_SIZE, target.group_size)), target)
    if isinstance(plan, MapPlan):
        return replace(plan, per_thread=1)
    # A long row is still shared, to bound rounding error and the turns of a thread's loop.
    team = min(plan.team, ceil_power(ceil_div(extent(kernel.inner), MAX_SERIAL_TERMS)))
    rows = min(plan.rows * plan.team // team, ceil_power(extent(kernel.outer)))
    return replace(plan, rows=rows, team=team)
