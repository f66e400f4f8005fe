"""A fault in one rank ends the job and shows its cause. A job that hangs runs into a timeout."""

import signal

import pytest

from tinygrad import Tensor, nn


@pytest.mark.parametrize(
    ("fault", "phrases"),
    [
        ("exception", ["KeyError: 'the cause'", "rank 1 raised KeyError"]),
        ("exit_status", ["rank 1 exited with status 3"]),
        ("exit_message", ["the cause", "rank 1 exited with status 1"]),
        ("killed", ["signal 9"]),
        ("early_end", ["rank 0 reached all_reduce (sum) of float32 (3,)", "1 reached the end"]),
    ],
)
@pytest.mark.slow
def test_a_fault_ends_the_job_with_its_cause(launcher, fault, phrases):
    status, output = launcher.run(2, "faults.py", fault)
    assert status != 0
    assert all(phrase in output for phrase in phrases), output


def test_a_rank_that_never_joins_is_not_waited_for_for_ever(launcher):
    status, output = launcher.run(2, "late.py", JOIN_SECONDS="1")
    assert status != 0 and "KeyError: 'the cause'" in output, output
    assert "waited for 1 s (JOIN_SECONDS)" in output, output


@pytest.mark.parametrize("setting", ["JOIN_SECONDS=-1", "LINK_SECONDS=nan", "LINK_SECONDS=soon"])
def test_a_bad_time_limit_is_refused(launcher, setting):
    variables = dict([setting.split("=")], PMI_SIZE="2")
    status, output = launcher.run(None, "late.py", **variables)
    assert status != 0 and f"SettingError: {setting}: expected" in output, output


def test_ctrl_c_ends_a_wait_for_another_rank(launcher):
    job = launcher.start(2, "faults.py", "interrupted")
    assert any(line == "waiting\n" for line in job.stdout)
    job.send_signal(signal.SIGINT)
    output = job.communicate(timeout=60)[0]
    assert job.returncode != 0 and "rank 0 raised KeyboardInterrupt" in output, output


def test_a_kill_during_a_save_leaves_the_last_checkpoint_whole(launcher, tmp_path):
    status, output = launcher.run(2, "faults.py", "killed_while_saving", tmp_path / "run")
    assert status != 0 and "signal 9" in output, output
    assert nn.state.load_checkpoint({"x": (x := Tensor([0, 0]))}, tmp_path / "run") == {"step": 1}
    assert x.tolist() == [1, 2]


def test_a_rank_may_end_well_before_the_others_and_threads_may_be_chosen(launcher):
    result = launcher.run(2, "faults.py", "no_fault", THREADS="5")
    assert result == (0, "outlived rank 1, with 5 threads\n")
