"""Temporaries share an arena, and an output takes over a dead input when that is safe."""

import itertools
import random
from types import SimpleNamespace

import numpy as np
import pytest

from tinygrad import GlobalCounters, Tensor
from tinygrad.dtype import FLOAT32
from tinygrad.schedule import make_schedule
from tinygrad.schedule.arena import plan_arena
from tinygrad.uop import build
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import Op


class Temporary:
    is_temporary = True

    def __init__(self, nbytes):
        self.nbytes = nbytes


ALIGNMENT = 64


def matrix(position):
    return UOp(Op.PARAM, (), (position, False), (64, 64), FLOAT32, "CPU")


def test_temporaries_that_live_together_never_overlap():
    for seed in range(100):
        rng = random.Random(seed)
        lives = {
            Temporary(rng.choice([1, 64, 100, 4096, 9000])): sorted(rng.choices(range(15), k=2))
            for _ in range(20)
        }
        kernels = [
            SimpleNamespace(slots=[s for s in lives if step in lives[s]]) for step in range(15)
        ]
        offsets, size = plan_arena(kernels, ALIGNMENT)
        assert all(offsets[s] % ALIGNMENT == 0 and offsets[s] + s.nbytes <= size for s in lives)
        for a, b in itertools.permutations(lives, 2):
            if lives[a][0] <= lives[b][0] <= lives[a][1]:
                assert offsets[a] + a.nbytes <= offsets[b] or offsets[b] + b.nbytes <= offsets[a]


def test_a_chain_of_products_needs_room_for_two():
    x, w = matrix(0), matrix(1)
    for _ in range(12):
        x = build.matmul(x, w)
    schedule = make_schedule([x], 2, {})
    assert len(schedule.kernels) == 12
    assert 2 * x.nbytes <= schedule.arena_bytes < 3 * x.nbytes


def test_an_elementwise_update_takes_over_its_donor():
    schedule = make_schedule([matrix(0) * 2 + matrix(1)], 2, {0: 0})
    assert (schedule.in_place, len(schedule.kernels), schedule.arena_bytes) == ({0: 0}, 1, 0)


def test_an_input_that_is_not_offered_is_never_taken():
    assert make_schedule([matrix(0) * 2], 1, {}).in_place == {}


UPDATES = {
    "transpose": lambda x: x.T + x,
    "product": lambda x: x @ x,
    "first row": lambda x: x + x[0],
    "reversed rows": lambda x: x[::-1] * 2,
    "column sums": lambda x: x - x.sum(0),
    "running sums": lambda x: x.cumsum(1) + x,
}


@pytest.mark.parametrize("name", UPDATES)
def test_an_update_reads_only_old_values(compiled_device, name):
    array = np.random.default_rng(0).integers(-4, 5, (70, 70)).astype(np.float32)
    x = Tensor(array)
    x.assign(UPDATES[name](x)).realize()
    np.testing.assert_array_equal(x.numpy(), UPDATES[name](array))


def test_two_tensors_can_be_updated_from_each_other(compiled_device):
    a, b = Tensor([1.0, 2.0, 3.0]), Tensor([4.0, 5.0, 6.0])
    next_a, next_b = b.flip(0) + 1, a.flip(0) * 2
    Tensor.realize(a.assign(next_a), b.assign(next_b))
    assert (a.tolist(), b.tolist()) == ([7, 6, 5], [6, 4, 2])


def test_a_pending_reader_sees_the_value_from_before_an_update(compiled_device):
    x = Tensor([1.0, 2.0, 3.0])
    total = x.sum()
    x.assign(x * 10).realize()
    assert (total.item(), x.tolist()) == (6, [10, 20, 30])


def test_a_row_that_is_computed_from_all_the_others_is_written_in_place(compiled_device):
    x = Tensor(np.ones((300, 300), np.int32)).realize()
    before = GlobalCounters.global_mem
    x[4] = x.max(0) + 1
    x.realize()
    assert GlobalCounters.global_mem - before < 1.5 * x.nbytes()  # one read, and no copy
    assert x[3:6, 0].tolist() == [1, 2, 1]


def test_writes_through_reshapes_are_in_place(compiled_device):
    x, wanted = Tensor(np.zeros((300, 300), np.int32)), np.zeros((300, 300), np.int32)
    before = GlobalCounters.global_mem
    for array, index in ((x, Tensor), (wanted, np.array)):
        array[index([1, 5]), index([2, 7])] = 3
        array[4] = 1
        array.reshape(-1)[index([9, 1201])] = 8
    x.realize()
    assert GlobalCounters.global_mem - before < x.nbytes() / 10
    np.testing.assert_array_equal(x.numpy(), wanted)
