"""Tensors in a read-only file, and zeros that are never written."""

import numpy as np
import pytest

from tinygrad import GlobalCounters, Tensor, dtypes
from tinygrad.tensor.memory import FrozenFile


@pytest.fixture
def path(tmp_path):
    (tmp_path / "x").write_bytes(b"head" + np.float32([1, 2, 3, 4]).tobytes())
    return tmp_path / "x"


def test_loading_runs_no_kernel_and_a_write_stays_off_the_file(device, path):
    x, before = Tensor._loaded(FrozenFile(path), 4, (2, 2), dtypes.float32), path.read_bytes()
    count = GlobalCounters.kernel_count
    assert x.to(device).tolist() == [[1, 2], [3, 4]] and GlobalCounters.kernel_count == count
    x[0] *= 2
    assert x.tolist() == [[2, 4], [3, 4]] and path.read_bytes() == before


def test_a_file_that_is_cut_short_raises(path, monkeypatch):
    monkeypatch.setattr("tinygrad.runtime.files.MAX_KEPT_BYTES", 0)
    x = Tensor._loaded(FrozenFile(path), 4, (4,), dtypes.float32)
    path.write_bytes(b"")
    for use in (x.cpu, x.numpy, (x + 1).realize):
        with pytest.raises(OSError, match="cut short"):
            use()


def test_a_large_empty_tensor_is_made_without_a_kernel():
    count = GlobalCounters.kernel_count
    x = Tensor.empty(1 << 20, dtype="int32").realize()
    assert GlobalCounters.kernel_count == count
    x[5] = 7
    assert x.sum().item() == 7
