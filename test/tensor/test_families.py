"""Tensor is composed of independent families of ops, of which programs see nothing."""

import inspect
import pickle
from collections import Counter

import pytest

from tinygrad import Tensor
from tinygrad.tensor.base import Base

METHODS = sorted(
    name
    for family in (*Tensor.__bases__, Base)
    for name in vars(family)
    if inspect.isroutine(getattr(Tensor, name))
)


def test_each_family_derives_from_the_base_alone():
    assert {family.__bases__ for family in Tensor.__bases__} == {(Base,)}


def test_no_family_hides_a_member_of_another():
    names = Counter(name for family in (*Tensor.__bases__, Base) for name in vars(family))
    repeated = {name for name in METHODS if names[name] > 1}
    assert repeated == {"__hash__"}  # which a class with `__eq__` has to restate


@pytest.mark.parametrize(
    ("name", "mistake"),
    [
        ("reshape", lambda x: x.reshape(2, wrong=1)),
        ("sum", lambda x: x.sum(wrong=1)),  # decorated
        ("eye", lambda x: Tensor.eye()),  # a class method
        ("train", lambda x: Tensor.train(1, 2)),  # a static method
        ("shape", lambda x: Tensor.shape.fget()),
        ("grad", lambda x: Tensor.grad.fset(x)),
        ("__init__", lambda x: Tensor()),
        ("__add__", lambda x: x.__add__()),
    ],
)
def test_an_error_for_wrong_arguments_names_tensor(name, mistake):
    with pytest.raises(TypeError, match=rf"^Tensor\.{name}\(\) "):
        mistake(Tensor([1.0, 2.0]))


def test_every_method_is_named_after_tensor_and_can_be_pickled():
    for name in METHODS:
        method = getattr(Tensor, name)
        assert inspect.unwrap(method).__qualname__ == f"Tensor.{name}"
        assert pickle.loads(pickle.dumps(method)) == method


def test_a_subclass_keeps_its_type_and_sees_methods_added_to_tensor(monkeypatch):
    class Own(Tensor):
        pass

    monkeypatch.setattr(Tensor, "twice", lambda self: self * 2, raising=False)
    result = Own.ones(2, device="NUMPY").twice().reshape(1, 2).relu()
    assert type(result) is Own
    assert result.tolist() == [[2.0, 2.0]]
