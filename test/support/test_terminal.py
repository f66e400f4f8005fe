import time

import pytest

from tinygrad.helpers import Timing, colored


def test_colours_are_ansi_codes_unless_turned_off(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert colored("a", "red") == "\x1b[31ma\x1b[0m"
    assert colored(1, "BLUE", background=True) == "\x1b[104m1\x1b[0m"
    monkeypatch.setenv("NO_COLOR", "1")
    assert colored("a", "red") == "a"


def test_an_unknown_colour_is_named():
    with pytest.raises(ValueError, match="unknown colour 'mauve'"):
        colored("a", "mauve")


def test_timing_prints_each_call_of_a_function_that_calls_itself(monkeypatch, capsys):
    ticks = iter([0, 1_000_000, 2_500_000, 7_000_000])
    monkeypatch.setattr(time, "perf_counter_ns", lambda: next(ticks))

    @Timing("took ", on_exit=lambda nanoseconds: f", {nanoseconds} ns")
    def descend(depth):
        return descend(depth - 1) if depth else "done"

    assert descend(1) == "done"
    assert capsys.readouterr().out == "took 1.50 ms, 1500000 ns\ntook 7.00 ms, 7000000 ns\n"


def test_disabled_timing_is_silent_and_hides_no_error(capsys):
    with pytest.raises(KeyError), Timing(enabled=False):
        raise KeyError
    assert capsys.readouterr().out == ""
