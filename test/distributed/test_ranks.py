"""Collectives, data-parallel training and the example, over several processes."""

import re
from pathlib import Path

import numpy as np
import pytest

from tinygrad import nn

GPT = Path(__file__).parents[2] / "examples" / "train_gpt.py"


def test_collectives(launcher):
    launcher.check(3, "collectives.py")


@pytest.mark.slow
def test_collectives_between_a_gpu_and_a_cpu(launcher, opencl):
    launcher.check(2, "collectives.py", opencl)


@pytest.mark.slow
def test_training(launcher, tmp_path):
    launcher.check(3, "training.py", tmp_path)


@pytest.mark.parametrize("ranks", [2, 4])
@pytest.mark.slow
def test_steps_equal_those_of_one_process(launcher, ranks, tmp_path):
    status, output = launcher.run(ranks, "training.py", tmp_path, "compiled_steps", "memory")
    assert status == 0 and output.count("passed 2 checks") == ranks, output


@pytest.mark.slow
def test_the_example_resumes_with_another_number_of_ranks(launcher, tmp_path):
    (text := tmp_path / "text").write_text("the cat sat on the mat, and the rat ate it.\n" * 20)

    def train(ranks, name, steps, *flags):
        options = ["--checkpoint", tmp_path / name, "--steps", steps, "--sample", 0, *flags]
        status, output = launcher.run(ranks, GPT, text, *options, DEV="NUMPY")
        assert status == 0, output
        assert output.count("parameters") == output.count("held-out") == output.count(" 0%|") == 1
        return float(re.search(r"held-out loss: ([\d.]+)", output)[1])

    train(2, "job", 1, "--shard-state")  # the first step's rate is the same for 1 step as for 2
    assert train(3, "job", 2, "--resume") == pytest.approx(train(None, "alone", 2), abs=2e-3)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["alone", "job", "text"]
    ours, right = (nn.state.safe_load(tmp_path / name) for name in ("job", "alone"))
    assert [(k, x.shape) for k, x in ours.items()] == [(k, x.shape) for k, x in right.items()]
    for name in (name for name in ours if name.startswith("optimizer.m.")):
        np.testing.assert_allclose(ours[name].numpy(), right[name].numpy(), atol=1e-5)
