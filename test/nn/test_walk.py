"""Wherever a model holds a tensor, the walk finds it or raises."""

import dataclasses
import functools
import typing
from collections import ChainMap, OrderedDict, UserDict, deque
from types import MappingProxyType, MethodType, ModuleType, SimpleNamespace

import numpy as np
import pytest

from tinygrad import Tensor, TinyJit, nn, no_grad
from tinygrad.nn.state import get_parameters, get_state_dict, load_checkpoint, save_checkpoint


def with_attribute(base, layer, **namespace):
    holder = type("Holder", (base,), namespace)()
    holder.extra = layer
    return holder


def in_class(value, name="shared"):
    return type("Child", (type("Parent", (), {name: value}),), {})()


def in_array(layer):
    array = np.empty((1, 2), object)
    array[0, 1] = layer
    return array


def decorated(layer):
    return functools.wraps(nn.Linear.__call__)(lambda x: layer(x))


def on_function(layer):
    def function():
        pass

    function.extra = layer
    return function


PLACES = {
    "class attribute": (in_class, "shared."),
    "class": (lambda layer: type(in_class(layer)), "shared."),
    "static method": (lambda layer: in_class(staticmethod(layer)), "shared."),
    "jitted call": (lambda layer: in_class(TinyJit(layer), "__call__"), "__call__."),
    "property": (lambda layer: in_class(property(lambda self: layer)), "shared.layer."),
    "deque": (lambda layer: deque([None, layer]), "1."),
    "set": (lambda layer: {"relu", layer}, "0."),
    "frozenset": (lambda layer: frozenset([(layer,)]), "0.0."),
    "list subclass": (lambda layer: with_attribute(list, layer), "extra."),
    "tuple subclass": (lambda layer: with_attribute(tuple, layer), "extra."),
    "dict subclass": (lambda layer: with_attribute(OrderedDict, layer), "extra."),
    "deque subclass": (lambda layer: with_attribute(deque, layer), "extra."),
    "slot": (lambda layer: with_attribute(object, layer, __slots__=("extra",)), "extra."),
    "slot of a list": (lambda layer: with_attribute(list, layer, __slots__=("extra",)), "extra."),
    "mapping proxy": (lambda layer: MappingProxyType({"a": layer}), "a."),
    "user dict": (lambda layer: UserDict(a=layer), "data.a."),
    "chain map": (lambda layer: ChainMap({"a": layer}), "maps.0.a."),
    "dict key": (lambda layer: {layer: 0.5}, "keys.0."),
    "dict view": (lambda layer: {"a": layer}.values(), "0."),
    "object array": (in_array, "0.1."),
    "jit": (TinyJit, ""),
    "bound method": (lambda layer: layer.__call__, ""),
    "jitted bound method": (lambda layer: TinyJit(layer.__call__), ""),
    "bound closure": (lambda layer: MethodType(lambda self: layer, object()), "layer."),
    "builtin method": (lambda layer: [layer].__getitem__, "0."),
    "partial": (functools.partial, ""),
    "partial's argument": (lambda layer: functools.partial(print, layer), "args.0."),
    "partial's keyword": (lambda layer: functools.partial(print, end=layer), "keywords.end."),
    "closure": (lambda layer: lambda x: layer(x), "layer."),
    "default": (lambda layer: lambda x, f=layer, n=1: f(x), "f."),
    "keyword default": (lambda layer: lambda x, *, f=layer: f(x), "f."),
    "decorated layer": (no_grad(), ""),
    "closure with a method's name": (decorated, "layer."),
    "function attribute": (on_function, "extra."),
}
DIRECT = ("slot", "deque subclass", "user dict", "chain map")  # through plain attributes


@pytest.mark.parametrize("place", PLACES)
def test_a_layer_is_found_wherever_it_is_held(place):
    hold, path = PLACES[place]
    layer = nn.Linear(1, 1)
    found = get_state_dict(SimpleNamespace(at=hold(layer), plain=Tensor([1.0])))
    names = [f"at.{path}weight", f"at.{path}bias"]
    assert list(found) == ([*names, "plain"] if place in DIRECT else ["plain", *names])
    assert found[f"at.{path}weight"] is layer.weight


@pytest.mark.parametrize("place", PLACES)
def test_a_second_reference_adds_no_name(place):
    layer = nn.Linear(1, 1, bias=False)
    names = list(get_state_dict({"at": PLACES[place][0](layer), "layer": layer}))
    assert names == [f"at.{PLACES[place][1]}weight"] * (place in DIRECT) + ["layer.weight"]


def test_such_a_layer_is_trained_and_saved_under_its_name(tmp_path):
    def build():
        model = SimpleNamespace(f=TinyJit(nn.Linear(1, 1)))
        return {"optimizer": nn.optim.SGD(get_parameters(model), lr=1), "model": model}

    first, second = build(), build()
    layer = first["model"].f.__wrapped__
    expected = layer.bias.item() - 1
    with Tensor.train():
        layer(Tensor([1.0])).sum().backward()
        first["optimizer"].step()
    assert "model.f.bias" in get_state_dict(first)
    save_checkpoint(first, tmp_path / "run")
    load_checkpoint(second, tmp_path / "run")
    assert second["model"].f(Tensor([0.0])).item() == pytest.approx(expected)


def test_a_training_step_on_a_model_adds_no_names():
    model = SimpleNamespace(queue=deque([nn.Linear(1, 1, bias=False)]))
    schedule = nn.optim.StepLR(optimizer := nn.optim.Adam(get_parameters(model)), 1)
    layer = model.queue[0]
    model = SimpleNamespace(step=TinyJit(lambda: (layer, optimizer, schedule)), **vars(model))
    assert list(get_state_dict(model)) == ["queue.0.weight"]


def test_replaced_defaults_and_what_methods_name_are_not_weights():
    data = Tensor([1.0])

    @dataclasses.dataclass
    class Model:
        weight: Tensor = data

        def loss(self):
            return self.weight * data

    class Pair(typing.NamedTuple):
        weight: Tensor = data

    for kind in (Model, Pair):
        assert [x.item() for x in get_parameters(kind(Tensor([2.0])))] == [2]


def test_a_module_is_entered_only_if_it_is_the_model():
    module = ModuleType("weights")
    module.w = Tensor([1.0])
    assert (list(get_state_dict(module)), get_state_dict([module])) == (["w"], {})


def test_depth_and_repeats_cost_no_stack_and_no_time():
    model = Tensor([1.0])
    for _ in range(2000):
        model = deque([model, model])
    assert len(get_state_dict(model)) == 1


@pytest.mark.parametrize("walk", [get_state_dict, get_parameters])
def test_colliding_names_and_unordered_layers_raise(walk):
    a, b = Tensor([1.0]), Tensor([2.0])
    both = with_attribute(dict, a)
    both["extra"] = b
    for model in ({1: a, "1": b}, {"x.y": a, "x": {"y": b}}, both):
        with pytest.raises(ValueError, match="two tensors have the name"):
            walk(model)
    with pytest.raises(TypeError, match="layers is a set"):
        walk({"layers": {nn.Linear(1, 1), nn.Linear(1, 1)}})
    assert len(walk({"no_decay": {a, b}, "all": [a, b]})) == 2


def test_a_jitted_method_leads_to_its_instance():
    class Scale:
        def __init__(self):
            self.weight = Tensor([2.0])

        @TinyJit
        def run(self, x):
            return x * self.weight

    run = Scale().run
    run(Tensor([1.0]))
    assert list(get_state_dict({"f": run})) == ["f.weight"]
