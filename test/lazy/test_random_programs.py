"""Random programs give what eager NumPy or plain Python gives, and the search can find a fault."""

import re

import numpy as np
import pytest

from extra.programs.__main__ import main
from extra.programs.compare import reads_of
from extra.programs.search import Search, StateSearch
from tinygrad import Context, Tensor, TinyJit
from tinygrad.config import Settings

# Programs per seed, by what compiling costs on the device.
COUNTS = {"NUMPY": 100, "CPU": 80, "C": 10, "CL": 4, "VULKAN": 15, "CUDA": 15}


@pytest.mark.parametrize("jit", [False, True], ids=["lazy", "jitted"])
@pytest.mark.slow
def test_programs_match_numpy(device, jit):
    search = Search(device)
    seed = 2 * list(COUNTS).index(device) + jit
    failure = search.run(seed, COUNTS[device])
    assert failure is None, failure
    assert len(search.seen) == COUNTS[device]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("x.T.reshape(-1)[1] = 9", [[0, 1], [9, 3]]),
        ("x.flip(0)[0] += x[0]", [[0, 1], [2, 4]]),
        ("x[[0]][0] = 9; x.clone().zero_(); x.cast('int64').zero_()", [[0, 1], [2, 3]]),
        ("x.cast('int32').flatten()[1:] = x.flatten()[:-1]", [[0, 0], [1, 2]]),
        ("x[Tensor([-1, 1, -2]), 0] = Tensor([5, 6, 7])", [[7, 1], [6, 3]]),
        ("x = x[1][Tensor([-2, 1, -1])]", [2, 3, 3]),
        ("with raises(RuntimeError): x.expand((2, 2, 2)).zero_()", [[0, 1], [2, 3]]),
        ("Tensor.manual_seed(42); x = Tensor.randint((2, 3), 5, 10)", [[6, 5, 5], [5, 7, 6]]),
    ],
)
def test_the_reference_follows_the_documented_rules(lines, expected):
    program = f"x = Tensor.arange(4).reshape(2, 2).clone()\n{lines}\nread(x)"
    np.testing.assert_array_equal(reads_of(program, is_eager=True), [expected])


def make_flip_copy(patch):
    flip = Tensor.flip
    patch.setattr(Tensor, "flip", lambda x, axis: flip(x, axis).clone())


def skip_every_replay(patch):
    call, results = TinyJit.__call__, {}

    def stale(function, *args):
        if function not in results:
            results[function] = call(function, *args)
        return results[function]

    patch.setattr(TinyJit, "__call__", stale)


@pytest.mark.parametrize(("damage", "seed"), [(make_flip_copy, 0), (skip_every_replay, 1)])
def test_a_fault_is_shrunk_to_a_script_that_fails_until_it_is_mended(damage, seed, monkeypatch):
    monkeypatch.setattr("extra.programs.search.MAX_SHRINKS", 20)
    with monkeypatch.context() as patch:
        damage(patch)
        script = Search("NUMPY").run(seed)
        with pytest.raises(AssertionError, match="Arrays are not equal"):
            exec(script, {})
    exec(script, {})
    assert len(script.partition("with Context")[2].splitlines()) <= 14


def test_a_run_goes_on_after_a_failure(monkeypatch, capsys):
    monkeypatch.setattr("extra.programs.search.MAX_SHRINKS", 0)
    monkeypatch.setattr(Tensor, "numpy", lambda self: 1 / 0)
    assert main(["--device", "NUMPY", "--count", "2"]) == 1
    output = capsys.readouterr().out
    assert output.count("ZeroDivisionError") == 2
    assert "2 distinct programs, 2 failed" in output


def test_a_resumed_run_repeats_no_program(tmp_path, capsys):
    record = tmp_path / "record"
    for _ in range(2):
        assert main(["--device", "NUMPY", "--count", "5", "--record", str(record)]) == 0
        assert "5 distinct programs, 0 failed" in capsys.readouterr().out
    assert len(set(record.read_text().split())) == 10


@pytest.mark.parametrize(("device", "seed", "count"), [("NUMPY", 0, 400), ("CPU", 1, 200)])
@pytest.mark.slow
def test_programs_with_python_state_match_plain_execution(device, seed, count):
    search = StateSearch(device)
    failure = search.run(seed, count)
    assert failure is None, failure
    assert len(search.seen) == count
    assert search.replays > search.calls / 8


def test_stale_python_state_is_shrunk_to_a_script_that_fails_until_it_is_mended(monkeypatch):
    monkeypatch.setattr(Settings, "DEV", Settings.DEV)  # the script sets it for the process
    with Context(DEV="NUMPY"):
        with monkeypatch.context() as patch:
            skip_every_replay(patch)
            script = StateSearch("NUMPY").run(0)
            with pytest.raises(AssertionError, match="but without TinyJit"):
                exec(script, {"__name__": __name__})
        with Context(JIT=0):
            exec(script, {"__name__": __name__})
    assert len(script.splitlines()) <= 30


@pytest.mark.slow
def test_a_jit_that_never_replays_fails(capsys):
    with Context(JIT=0):
        assert main(["--state", "--device", "NUMPY", "--count", "10"]) == 1
    output = capsys.readouterr().out
    assert "a repeatable step is not replayed" in output
    assert re.search(r"10 distinct programs, .* 0 of [1-9]\d+ calls replayed", output)
