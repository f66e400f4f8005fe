"""From a graph to an ordered list of kernel specs and a place in memory for each value. Internal."""

from tinygrad.schedule.driver import Schedule, make_schedule

__all__ = ["Schedule", "make_schedule"]
