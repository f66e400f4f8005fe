"""A sample of the fuzzer's graphs. `python -m extra.fuzz` runs as many as are asked for."""

import numpy as np
import pytest

from extra import fuzz


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.slow
def test_a_random_graph_agrees_with_the_interpreter(cpu_device, seed):
    assert fuzz.check(seed, DEV=cpu_device) is None


@pytest.mark.parametrize("seed", range(9))  # fewer, since their drivers compile slowly
def test_a_random_graph_agrees_on_a_gpu_device(gpu_device, seed):
    assert fuzz.check(seed, DEV=gpu_device) is None


@pytest.mark.parametrize("wrong", [[1.0, 2.01], [1.0, np.nan], [1.0, np.inf], [1.0]])
def test_the_fuzzer_notices_a_wrong_result(wrong):
    assert fuzz.difference(np.float32(wrong), np.float32([1, 2]), exact=False)
