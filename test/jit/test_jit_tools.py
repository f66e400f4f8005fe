"""TinyJit shares Python's trace hook with debuggers, profilers and coverage tools."""

import cProfile
import io
import json
import pdb
import pstats
import sys
import textwrap

import pytest

from tinygrad import Tensor, TinyJit
from tinygrad.jit.guards.frames import Follower


class Config:
    scale = 2


def scaled(x, config):
    print("traced")
    y = x * config.scale
    return y + 1


def check_calls(capsys=None):
    """One trace serves until the scale changes."""
    step, config, x = TinyJit(scaled), Config(), Tensor([1])
    results = [step(x, config).item() for _ in range(3)]
    config.scale = 5
    assert results + [step(x, config).item() for _ in range(3)] == [3, 3, 3, 6, 6, 6]
    if capsys:
        assert capsys.readouterr().out == "traced\n" * 2


@pytest.fixture(autouse=True)
def own_hook():
    before = sys.gettrace()
    yield
    sys.settrace(before)


def test_a_trace_function_sees_the_body_and_keeps_the_hook(capsys):
    seen = []

    def hook(frame, event, argument):
        if frame.f_code is scaled.__code__:
            seen.append((event, frame.f_lineno - frame.f_code.co_firstlineno))
            return hook
        return None

    sys.settrace(hook)
    check_calls(capsys)
    assert sys.gettrace() is hook
    assert seen == [("call", 0), ("line", 1), ("line", 2), ("line", 3), ("return", 3)] * 2


def test_instructions_that_go_unseen_leave_no_stale_capture(monkeypatch):
    step = Follower.step
    for first_seen in range(0, len(scaled.__code__.co_code), 2):
        monkeypatch.setattr(
            Follower, "step", lambda self, at=first_seen: self._frame.f_lasti < at or step(self)
        )
        check_calls()


def test_a_profiler_sees_the_body(capsys):
    check_calls(capsys)
    with cProfile.Profile() as profile:
        check_calls(capsys)
    assert pstats.Stats(profile).get_stats_profile().func_profiles["scaled"].ncalls == "2"


def debugger(commands):
    output = io.StringIO()
    options = {"stdin": io.StringIO(commands), "stdout": output, "nosigint": True, "readrc": False}
    return pdb.Pdb(**options), output


def test_a_debugger_stops_and_steps_in_the_body():
    line = scaled.__code__.co_firstlineno + 2
    session, output = debugger(
        f"tbreak {__file__}:{line}\ncontinue\nnext\np 'shape', y.shape\n" + "continue\n" * 9
    )
    session.runcall(check_calls)
    assert "('shape', (1,))" in output.getvalue()


def test_a_breakpoint_in_the_body_leaves_no_stale_capture():
    config, (session, output) = Config(), debugger("p 'here'\n" + "continue\n" * 9)

    @TinyJit
    def step(x):
        session.set_trace()
        return x * config.scale

    assert step(Tensor([1])).item() == 2
    config.scale = 3
    with pytest.warns(UserWarning, match="traced on every call"):
        assert [step(Tensor([1])).item() for _ in range(2)] == [3, 3]
    assert "'here'" in output.getvalue()


@pytest.mark.parametrize("core", ["ctrace", "pytrace"])
def test_coverage_measures_the_body_and_what_follows_it(core, run_python, tmp_path):
    source = """\
        from tinygrad import Tensor, TinyJit
        scale = 2
        @TinyJit
        def step(x):
            print("traced")
            if scale > 9:
                return x
            return x * scale
        for scale in (2, 2, 2, 3, 3):
            print(step(Tensor([1])).item())
        print("end")
        """
    (tmp_path / "run.py").write_text(textwrap.dedent(source))
    done = run_python("-m", "coverage", "run", "run.py", cwd=tmp_path, COVERAGE_CORE=core)
    assert (done.stdout, done.stderr) == ("traced\n2\n2\n2\ntraced\n3\n3\nend\n", "")
    run_python("-m", "coverage", "json", "--include=run.py", cwd=tmp_path)
    report = json.loads((tmp_path / "coverage.json").read_text())
    assert report["files"]["run.py"]["missing_lines"] == [7]
