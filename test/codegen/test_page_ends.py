"""No kernel reads past the end of an input, even to throw the value away."""

import subprocess
import sys

import pytest

PROGRAM = """
import ctypes, mmap, sys
import numpy as np
from tinygrad import Tensor

held = []

def ones(*shape):
    size = 4 * int(np.prod(shape))
    room = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    held.append(pages := np.frombuffer(mmap.mmap(-1, room + mmap.PAGESIZE), np.uint8))
    ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data + room), mmap.PAGESIZE, 0)
    pages[room - size : room].view(np.float32)[:] = 1
    return Tensor.from_blob(pages.ctypes.data + room - size, shape, device=sys.argv[1])

assert (ones(20, 272).sum(0) + ones(272)).numpy().min() == 21
assert ones(1, 19, 9, 9).conv2d(ones(19, 1, 5, 5), ones(19), groups=19).numpy().min() == 26
assert ones(1, 17, 9, 9).conv2d(ones(35, 17, 3, 3), ones(35)).numpy().min() == 154
assert (ones(67, 81).T + ones(67)).numpy().min() == 2
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
def test_the_last_block_of_an_axis_stays_within_its_buffers(cpu_device):
    subprocess.run([sys.executable, "-c", PROGRAM, cpu_device], check=True)
