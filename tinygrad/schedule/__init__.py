"""From a graph to ordered kernel specs, and a place in memory for each value. Internal."""

from tinygrad.schedule.driver import Schedule, make_schedule

__all__ = ["Schedule", "make_schedule"]
