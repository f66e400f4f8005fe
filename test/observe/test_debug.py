"""The lines that DEBUG=2 and above print."""

import re
import sys

import pytest

from tinygrad import Context, GlobalCounters, Tensor, TinyJit, Variable, function, scan, while_loop
from tinygrad.events import Event
from tinygrad.observe import debug, work
from tinygrad.program import base


@pytest.fixture(autouse=True)
def on_the_cpu():
    with Context(DEV="CPU"):
        yield


def double():
    (Tensor([1.0, 2.0]) * 2).realize()


def test_lines_are_aligned_whatever_the_names_and_sizes(capsys, monkeypatch):
    show, cases = debug.show_kernels, [("m", 0, 0.0), ("long" * 30, 10**18, 1e-9), ("m", 5, 1e5)]

    programs = []
    with monkeypatch.context() as patch:
        patch.setattr(base, "launched", Event([lambda program, *_: programs.append(program)]))
        double()
    (kernel,) = programs[0].kernels
    with Context(DEBUG=2):
        for name, cost, seconds in cases:
            record = kernel.record._replace(name=name)
            monkeypatch.setattr(kernel, "record", record)
            monkeypatch.setattr(work.Calls, "work", lambda *_, n=cost: [work.Work(1, n, n)])
            monkeypatch.setattr(GlobalCounters, "kernel_count", cost)
            show(programs[0], [], [seconds])
    lines = [line for line in capsys.readouterr().err.splitlines() if "GB/s" in line]
    assert len(lines) == 4  # the last is of the summary
    assert len({(line.index("s "), line.index("GFLOP"), line.index("GB/s")) for line in lines}) == 1


@pytest.mark.parametrize("is_terminal", [False, True])
@pytest.mark.parametrize("no_color", ["", "1"])
def test_only_a_terminal_gets_colours(capsys, monkeypatch, is_terminal, no_color):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setenv("NO_COLOR", no_color)
    with Context(DEBUG=2):
        double()
    output = capsys.readouterr()
    assert ("\x1b[" in output.err, output.out) == (is_terminal and not no_color, "")


def test_the_outermost_context_ends_with_the_costliest_kernels(capsys):
    with Context(DEBUG=2):
        with Context(DEBUG=2):
            double()
        double()
        Tensor([1.0, 2.0]).sum().realize()
    _, summary = capsys.readouterr().err.split("costliest kernels, of 2 in 3 launches")
    rows = re.findall(r"([\d.]+)% +(\d+)x", summary)
    assert sorted(calls for _, calls in rows) == ["1", "2"]
    assert float(rows[0][0]) >= 50 >= float(rows[1][0])


def test_each_level_adds_its_listing_once_even_to_a_replay(capsys):
    jitted, x = TinyJit(lambda x: x.sin() * x), Tensor([1.0] * 37)
    jitted(x)
    added = {4: ["spec", "source"], 5: ["graph"], 6: ["kernel IR"], 7: ["assembly"]}
    for level, titles in added.items():
        with Context(DEBUG=level):
            jitted(x), jitted(x)
        text = capsys.readouterr().err
        assert re.findall(r"^--- (.+?)(?: of map_37)?$", text, re.MULTILINE) == titles
    assert "ret" in text


def test_rates_follow_the_sizes_and_the_steps_of_each_call(capsys, monkeypatch):
    monkeypatch.setattr(debug, "_rates", lambda flops, moved, seconds: f"<{flops:.0f} {moved:.0f}>")
    x, size = Tensor.ones(1 << 17).contiguous().realize(), Variable("n", 1, 1 << 17)
    with Context(DEBUG=2):
        for n in (10, 30):
            (x[: size.bind(n)] * 2).realize()
    assert re.findall("<.*>", capsys.readouterr().err) == ["<10 80>", "<30 240>", "<40 320>"]
    with Context(DEBUG=2):
        scan(lambda c, _: (c.sin(), None), Tensor([1.0] * 5), length=7)[0].realize()
    assert "<35 280> in 7 steps" in capsys.readouterr().err


def test_the_steps_of_a_while_loop_are_counted(capsys):
    with Context(DEBUG=2):
        while_loop(lambda n: n < 100, lambda n: n * 3, 1).item()
    assert "GB/s in 5 steps" in capsys.readouterr().err


def test_control_characters_in_a_name_are_escaped(capsys):
    with Context(DEBUG=2):
        function(name="é\x1b[2J\n\x9b")(lambda x: x * 2)(Tensor([1.0, 2.0])).realize()
    assert "in é\\x1b[2J\\n\\x9b:\n" in capsys.readouterr().err
