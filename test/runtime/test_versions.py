"""Equal versions of a buffer mean equal contents."""

import numpy as np
import pytest

from tinygrad import Tensor, TinyJit


def version(tensor):
    return tensor.realize().uop.buffer.version


@pytest.mark.parametrize("wrap", [lambda f: f, TinyJit], ids=["plain", "jitted"])
def test_a_write_gives_a_new_version_and_a_read_does_not(wrap):
    x, y = Tensor([1.0, 2.0], "CPU"), Tensor([3.0, 4.0], "CPU")
    step = wrap(lambda: x.add_(y))
    seen, of_y = [version(x)], version(y)
    for _ in range(4):
        step()
        seen.append(version(x))
    assert len({*seen, of_y}) == 6
    assert version(y) == of_y


def test_memory_that_is_used_again_has_a_new_version():
    double, x = TinyJit(lambda x: x * 2), Tensor([1.0], "CPU")
    assert len({version(double(x)) for _ in range(5)}) == 5


def test_shared_memory_never_has_the_same_version_twice():
    borrowed, lent = Tensor.from_dlpack(np.ones(2, np.float32)), Tensor([1.0], "CPU")
    array = np.from_dlpack(lent)
    assert version(borrowed) != version(borrowed)
    assert version(lent) != version(lent)
    assert array.tolist() == [1.0]
