"""The table of ops on inputs in shared memory, which no pending work may be left to read.

Device NUMPY compiles nothing, and takes each input of a program through `read`.
"""

import pytest
from opchecks import check_against_pytorch
from optable import all_entries

from tinygrad import Tensor
from tinygrad.runtime.external import ExternalArray


@pytest.mark.parametrize("entry", all_entries(), ids=lambda entry: entry.name)
@pytest.mark.parametrize("device", ["NUMPY"], indirect=True)
def test_every_op_reads_shared_inputs_on_its_own_line(device, entry, monkeypatch):
    monkeypatch.setattr(ExternalArray, "read", lambda _: pytest.fail("memory was read late"))
    check_against_pytorch(
        entry, entry.samples, ["float32"], place=lambda x: Tensor.from_dlpack(x.numpy(), device)
    )
