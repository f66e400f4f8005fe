"""A write changes one tensor. Earlier expressions and snapshots keep the old value."""

import copy
import itertools
import pickle

import numpy as np
import pytest

from tinygrad import Tensor, dtypes, nn


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_the_order_of_reads_does_not_matter(device, order):
    x = Tensor([1.0, 2.0])
    before = x * 2
    x += 1
    tensors, expected = [x, before, x * 2], [[2, 3], [2, 4], [4, 6]]
    assert [tensors[i].tolist() for i in order] == [expected[i] for i in order]


def test_an_array_is_copied_at_once(device):
    buffer, tensors = np.zeros(2, np.float32), []
    for value in range(3):
        buffer[:] = value
        tensors.append(Tensor(buffer))
    assert [t.tolist() for t in tensors] == [[0, 0], [1, 1], [2, 2]]


def test_numpy_gives_a_snapshot(device):
    x = Tensor([1.0, 2.0])
    first, second = x.numpy(), x.numpy()
    second[0] = 7
    x += 1
    assert (x.tolist(), first.tolist()) == ([2, 3], [1, 2])


@pytest.mark.parametrize("realized", [False, True])
@pytest.mark.parametrize(
    "snapshot",
    [
        *(Tensor, Tensor.clone, Tensor.contiguous, copy.copy, copy.deepcopy),
        lambda x: pickle.loads(pickle.dumps(x)),
        lambda x: x + 0,
        lambda x: x[[0, 1]],
        lambda x: x.pad((0, 0)),
        lambda x: x.repeat(1),
        lambda x: Tensor.cat([x]),
    ],
)
def test_a_new_value_and_its_source_are_written_separately(snapshot, realized):
    x = Tensor([1.0, 2.0])
    y = snapshot(x).realize() if realized else snapshot(x)
    x.add_(1).realize()
    y.mul_(10).realize()
    assert (x.tolist(), y.tolist()) == ([2, 3], [10, 20])


def test_snapshots_outlive_an_optimizer_step():
    model = nn.Linear(2, 1, bias=False)
    model.weight.assign([[1.0, 2.0]]).realize()
    optimizer = nn.optim.SGD([model.weight], lr=1)
    best, twin = model.weight.detach().clone(), copy.deepcopy(model)
    with Tensor.train():
        model(Tensor([1.0, 1.0])).sum().backward()
        optimizer.step()
    assert model.weight.tolist() == [[0, 1]]
    assert best.tolist() == twin.weight.tolist() == [[1, 2]]


def test_an_overlapping_write_reads_the_old_values(device):
    x = Tensor([1.0, 2.0, 3.0, 4.0])
    x[1:] = x[:-1]
    assert x.tolist() == [1, 1, 2, 3]


@pytest.mark.parametrize(
    "formula", [lambda x: x.T, lambda x: x @ x, lambda x: x[::-1], lambda x: x - x.sum(0)]
)
def test_a_tensor_can_be_assigned_a_rearrangement_of_itself(device, formula):
    array = np.arange(37 * 37, dtype=np.float32).reshape(37, 37) % 7
    x = Tensor(array)
    np.testing.assert_array_equal(x.assign(formula(x)).numpy(), formula(array))


def test_two_tensors_can_swap_values(device):
    a, b = Tensor([1.0, 2.0]), Tensor([3.0, 4.0])
    old = a.clone()
    a.assign(b * 2)
    b.assign(old * 2)
    del old
    a.realize(b)
    assert (a.tolist(), b.tolist()) == ([6, 8], [2, 4])


def test_thousands_of_unread_writes_all_count():
    count = Tensor([0])
    for _ in range(2000):
        count += 1
    assert count.item() == 2000


def test_assign_keeps_the_dtype_and_replace_takes_the_new_one():
    x = Tensor([1, 2])
    assert x.assign(Tensor([2.5, 3.5])).tolist() == [2, 3]
    assert x.replace(Tensor([2.5, 3.5])).tolist() == [2.5, 3.5]
    assert x.dtype is dtypes.float32


def test_random_tensors_do_not_depend_on_the_order_of_reads(device):
    Tensor.manual_seed(1)
    forwards = [Tensor.rand(4).tolist() for _ in range(3)]
    Tensor.manual_seed(1)
    draws = [Tensor.rand(4) for _ in range(3)]
    Tensor.manual_seed(2)
    assert [x.tolist() for x in reversed(draws)] == forwards[::-1]
