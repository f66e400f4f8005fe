"""No kernel reads outside a user's memory, even to throw the value away.

This goes through the devices themselves. test/faults/test_fences.py covers every kind of plan.
"""

import subprocess
import sys

import pytest

PROGRAM = """
import ctypes, mmap, sys
import numpy as np
from tinygrad import Tensor

held = []

def ones(*shape):
    size, page = 4 * int(np.prod(shape)), mmap.PAGESIZE
    room = -(-size // page) * page
    held.append(pages := np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8))
    for fence in (0, page + room):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data + fence), page, 0)
    start = page + (room - size) * is_at_end
    pages[start : start + size].view(np.float32)[:] = 1
    return Tensor.from_blob(pages.ctypes.data + start, shape, device=sys.argv[1])

for is_at_end in (True, False):
    assert (ones(20, 272).sum(0) + ones(272)).numpy().min() == 21
    assert ones(1, 19, 9, 9).conv2d(ones(19, 1, 5, 5), ones(19), groups=19).numpy().min() == 26
    assert ones(1, 17, 9, 9).conv2d(ones(35, 17, 3, 3), ones(35)).numpy().min() == 154
    assert (ones(67, 81).T + ones(67)).numpy().min() == 2
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
def test_the_first_and_last_blocks_of_an_axis_stay_within_their_buffers(cpu_device):
    subprocess.run([sys.executable, "-c", PROGRAM, cpu_device], check=True)
