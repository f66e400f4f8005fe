"""A Python number that changes at each step is a launch argument, so it compiles nothing new."""

import pytest

from extra.bench.rows.scalars import INTS, USES, new_programs
from tinygrad import Context

with_and_without_jit = pytest.mark.parametrize("jit", [False, True], ids=["lazy", "jitted"])


@pytest.fixture(autouse=True)
def interpreted():
    """Every device tells programs apart by the same graph structure."""
    with Context(DEV="NUMPY"):
        yield


@with_and_without_jit
@pytest.mark.parametrize("name", USES)
def test_a_new_number_needs_no_new_program(name, jit):
    assert new_programs(*USES[name], jit) == 0


@with_and_without_jit
def test_a_new_shape_is_counted(jit):
    assert new_programs(lambda x, n: x[: n + 1] + 1, INTS, jit) == len(INTS) - 1
