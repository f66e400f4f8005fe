"""A view aliases its base, realized or not, and a write through it reaches the base."""

import numpy as np
import pytest

from tinygrad import Tensor, dtypes, no_grad

BASE = np.arange(6, dtype=np.float32).reshape(2, 3)
VIEWS = {
    "index": (lambda x: x[1, ::-2], lambda a: a[1, ::-2]),
    "reshape": (lambda x: x.reshape(3, 2)[1], lambda a: a.reshape(3, 2)[1]),
    "view": (lambda x: x.view(6), np.ravel),
    "flatten": (lambda x: x.T.flatten()[1:3], lambda a: a.ravel()[3:0:-2]),
    "unflatten": (lambda x: x.unflatten(1, (3, 1)), lambda a: a[..., None]),
    "squeeze": (lambda x: x[:1].squeeze(), lambda a: a[0]),
    "unsqueeze": (lambda x: x.unsqueeze(1), lambda a: a[:, None]),
    "permute": (lambda x: x.permute(1, 0), np.transpose),
    "transpose": (lambda x: x.transpose(), np.transpose),
    "shrink": (lambda x: x.shrink((None, (1, 3))), lambda a: a[:, 1:]),
    "narrow": (lambda x: x.narrow(1, -2, 2), lambda a: a[:, 1:]),
    "split": (lambda x: x.split([1, 2], 1)[1], lambda a: a[:, 1:]),
    "chunk": (lambda x: x.chunk(2, 1)[1], lambda a: a[:, 2:]),
    "unbind": (lambda x: x.unbind(1)[2], lambda a: a[:, 2]),
    "flip": (lambda x: x.flip(1), lambda a: a[:, ::-1]),
    "detach": (lambda x: x.detach(), lambda a: a),
    "expand": (lambda x: x.expand(1, 2, 3), lambda a: a[None]),
}


@pytest.mark.parametrize("realized", [False, True])
@pytest.mark.parametrize("name", VIEWS)
def test_writes_pass_both_ways_between_a_view_and_its_base(name, realized):
    base, array = Tensor(BASE) + 0, BASE.copy()
    view, array_view = VIEWS[name][0](base), VIEWS[name][1](array)
    if realized:
        view.realize()
    fresh = np.arange(array_view.size, dtype=np.float32).reshape(array_view.shape) + 10
    view.assign(fresh)
    array_view[...] = fresh
    assert base.tolist() == array.tolist()
    base *= 2
    assert view.tolist() == (fresh * 2).tolist()


def test_chained_writes_reach_a_constant(device):
    x = Tensor.zeros(2, 2)
    x[0][1] = 9
    x.T[0] = 4
    assert x.tolist() == [[4, 9], [4, 0]]


def test_an_augmented_item_assignment_is_applied_once():
    x = Tensor([1, 2, 3])
    x[1:] += 10
    x[[0]] += 100
    assert x.tolist() == [101, 12, 13]


def test_a_write_to_repeated_elements_raises_and_changes_nothing():
    x = Tensor([1.0, 2.0])
    with pytest.raises(RuntimeError, match="repeat"):
        x.expand(3, 2).assign(0)
    with pytest.raises(RuntimeError, match="repeat"):
        x.expand(3, 2)[0, 0] = 5
    assert x.tolist() == [1, 2]


def test_a_view_made_without_gradients_still_aliases():
    x = Tensor([1.0, 2.0])
    with no_grad():
        view = x[1:]
    view += 1
    assert x.tolist() == [1, 3]


def test_a_cast_that_changes_nothing_is_the_tensor_itself():
    x = Tensor([1.0])
    assert x.cast(dtypes.float32) is x and x.float() is x


def test_a_view_of_thousands_of_views_follows_its_base():
    base = view = Tensor([1.0, 2.0])
    for _ in range(2001):
        view = view.flip(0)
    base += 1
    assert view.tolist() == [3, 2]
