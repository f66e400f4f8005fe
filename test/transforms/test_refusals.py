"""What one trace of a body cannot stand for raises, names the part, and harms nothing."""

import itertools
import random

import numpy as np
import pytest

from tinygrad import (
    Context,
    Tensor,
    TinyJit,
    custom_gradient,
    jacobian,
    jvp,
    nn,
    scan,
    vmap,
    while_loop,
)
from tinygrad.errors import (
    CheckError,
    DeviceError,
    DTypeError,
    GradientError,
    ShapeError,
    TraceError,
)

TRANSFORMS = {
    "scan": lambda f: scan(lambda c, x: (c, f(x)), 0.0, Tensor([[1.0, 2.0]] * 3))[1],
    "while_loop": lambda f: while_loop(lambda x: x.sum() < 0, f, Tensor([1.0, 2.0])),
    "vmap": lambda f: vmap(f)(Tensor([[1.0, 2.0]] * 3)),
}


class Model:
    def __init__(self):
        self.calls, self.seen, self.total = 0, [], Tensor([0.0, 0.0]).realize()
        self.counter, self.rng = itertools.count(), np.random.default_rng(0)

    def count(self, x):
        self.calls += 1
        return x

    def store(self, x):
        self.seen.append(x)
        return x

    def iterate(self, x):
        return x + next(self.counter)

    def draw(self, x):
        return x + random.random()

    def draw_in_numpy(self, x):
        return x + self.rng.random()

    def write(self, x):
        self.total.assign(self.total + x)
        return x

    def write_a_part(self, x):
        self.total[0] = 1.0
        return x

    def reseed(self, x):
        Tensor.manual_seed(0)
        return x

    def read(self, x):
        return x * x.sum().item()

    def branch(self, x):
        return x if x[0] > 0 else -x

    def mask(self, x):
        return x + x[x > 1].sum()


DEEDS = [name for name in vars(Model) if not name.startswith("_")]


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("deed", DEEDS)
@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_body_that_would_have_to_run_each_time_is_refused_with_its_line(name, deed, jit):
    model = Model()
    body, transform = getattr(model, deed), TRANSFORMS[name]
    line = body.__code__.co_firstlineno + 1
    with pytest.raises(TraceError, match=rf"{name}: at .*test_refusals.py:{line} the body"):
        (TinyJit(transform) if jit else transform)(body)
    assert model.total.tolist() == [0, 0]


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_body_may_print_realize_and_write_to_its_own_tensors(name, capsys):
    rate = Tensor(2.0)

    def body(x):
        print("traced")
        own = Tensor.zeros(2).contiguous().realize()
        own[0] = rate.item()
        return (x + own).realize()

    assert TRANSFORMS[name](body).flatten().tolist()[:2] == [1 if "while" in name else 3, 2]
    assert capsys.readouterr().out == "traced\n"


def test_a_tensor_that_has_left_a_body_has_no_value_and_holds_up_nothing():
    model, w = Model(), Tensor([1.0, 2.0]).realize()
    with pytest.raises(TraceError):
        TRANSFORMS["vmap"](lambda x: model.store(x * w))
    assert w.assign(w + 1).tolist() == [2, 3]
    with pytest.raises(TraceError, match="no value of its own"):
        model.seen[0].tolist()


def ones(*shape):
    return Tensor.ones(shape)


def write_to_row(carry, x):
    x += 1
    return carry, x


@custom_gradient(lambda grad, result, x: grad * Tensor.rand())
def noisy(x):
    return x


BAD_CALLS = {
    r"shape of carry\['h'\]\[1\] goes into a step as \(2,\) and comes out as \(3,\)": (
        ShapeError,
        lambda: scan(lambda c, x: ({"h": (x, ones(3))}, None), {"h": (0.0, ones(2))}, ones(4)),
    ),
    "dtype of carry goes into a step as int32 and comes out as float32": (
        DTypeError,
        lambda: scan(lambda c, x: (c + x, None), 0, ones(4)),
    ),
    "carry goes into a step as a tuple of 2 and comes out as a tensor": (
        ShapeError,
        lambda: while_loop(lambda c: c[0] < 1, lambda c: c[0], (0, 0)),
    ),
    "as a dict of 'a' and comes out as a dict of 'b'": (
        ShapeError,
        lambda: scan(lambda c, x: ({"b": x}, None), {"a": 0.0}, ones(4)),
    ),
    r"length of xs\[0\] is 4, but the length of xs\[1\] is 5": (
        ShapeError,
        lambda: scan(lambda c, x: (c, None), 0, (ones(4), ones(5))),
    ),
    "length is 3, but the length of xs is 4": (ShapeError, lambda: scan(print, 0, ones(4), 3)),
    "cannot be -1": (ShapeError, lambda: scan(print, 0, length=-1)),
    r"xs has shape \(\)": (ShapeError, lambda: scan(print, 0, ones())),
    "pass xs, or a length": (ValueError, lambda: scan(print, 0)),
    "must return a pair": (TypeError, lambda: scan(lambda c, x: c, ones(2), ones(4))),
    "xs must hold tensors, not ndarray": (TypeError, lambda: scan(print, 0, np.ones(3))),
    "writes to a tensor from outside": (TraceError, lambda: scan(write_to_row, 0, ones(4))),
    "one device": (
        DeviceError,
        lambda: scan(lambda c, x: (c, x.to("CPU:1")), 0, Tensor([1.0], "CPU")),
    ),
    "must return a bool tensor, not bool": (DTypeError, lambda: while_loop(lambda c: True, abs, 0)),
    r"must return shape \(\)": (ShapeError, lambda: while_loop(lambda c: c > 0, abs, ones(2))),
    r"args\[0\] has a batch of 2, but args\[1\] one of 3": (
        ShapeError,
        lambda: vmap(Tensor.add)(ones(2), ones(3)),
    ),
    r"args\[0\] has no axis 1": (ShapeError, lambda: vmap(abs, 1)(ones(2))),
    "in_axes .* does not fit args": (ShapeError, lambda: vmap(abs, (0, 0))(ones(2))),
    "no positional argument": (ValueError, lambda: vmap(abs, None)(ones(2))),
    "an axis must be an int": (TypeError, lambda: vmap(abs, 0.5)),
    "result differs between elements": (ShapeError, lambda: vmap(abs, 0, None)(ones(2))),
    "with nonzero": (TraceError, lambda: vmap(Tensor.nonzero)(ones(2, 2))),
    "changes a container": (
        TraceError,
        lambda: vmap(lambda x, log: log.append(1), (0, None))(ones(2), []),
    ),
    "draws random numbers": (TraceError, lambda: vmap(noisy)(x := ones(2)).sum().gradient(x)),
    "must be tuples": (TypeError, lambda: jvp(abs, ones(2), ones(2))),
    r"shape of primals\[0\] is \(2,\), but in tangents it is \(3,\)": (
        ShapeError,
        lambda: jvp(abs, (ones(2),), (ones(3),)),
    ),
    "only floats": (DTypeError, lambda: jacobian(abs)(Tensor([1]))),
    "one float tensor": (DTypeError, lambda: jacobian(lambda x: (x, x))(ones(2))),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_a_bad_call_names_the_part(message):
    error, call = BAD_CALLS[message]
    with pytest.raises(error, match=message):
        call()


LOOKUPS = {
    "vmap": lambda table, ids: vmap(table)(ids),
    "rows": lambda table, ids: scan(lambda c, i: (c + table(i), None), ones(2), ids)[0],
    "carry": lambda table, ids: scan(lambda i, x: (x, table(i)), 0, ids.cat(ids))[1],
    "while": lambda table, ids: while_loop(
        lambda c: c[0] < 3, lambda c: (c[0] + 1, c[1] + table(ids[c[0]])), (0, ones(2))
    )[1],
    "cond": lambda table, ids: while_loop(
        lambda n: (n < 2) & (table(ids[n]).sum() < 99), lambda n: n + 1, 0
    ),
    "nested": lambda table, ids: vmap(lambda row: LOOKUPS["carry"](table, row))(ids[None]),
}


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("lookup", LOOKUPS.values(), ids=LOOKUPS)
def test_an_index_out_of_range_raises_in_a_body_too(lookup, jit):
    table, run = nn.Embedding(5, 2), TinyJit(lookup) if jit else lookup
    assert np.isfinite(run(table, Tensor([0, 4, -5])).numpy()).all()
    for bad in (5, -6):
        with pytest.raises(IndexError, match=f"Embedding: index {bad} is out of range"):
            run(table, Tensor([0, 1, bad])).realize()


def test_check_names_a_loop_that_makes_a_nan():
    with Context(CHECK=1), pytest.raises(CheckError, match="a loop"):
        scan(lambda c, x: ((c - x).log(), None), 9.0, Tensor([1.0, 5.0, 1.0]))[0].item()


@pytest.mark.parametrize("other", [np.ones(3, "f"), [1.0, 2.0, 3.0], nn.Linear(1, 1), 2.0])
def test_vmap_refuses_to_map_over_what_is_no_tensor(other):
    with pytest.raises(TypeError, match=r"cannot map over args\[1\]"):
        vmap(lambda x, y: x)(Tensor([1.0, 2.0, 3.0]), other)


@pytest.mark.parametrize(
    "rule", [lambda g: g.clip(-0.5, 0.5), lambda g: g / g.square().sum().sqrt()]
)
def test_a_rule_that_is_not_linear_has_a_jacobian_and_no_jvp(rule):
    f, x = custom_gradient(lambda g, y, x: rule(g))(lambda x: x * 1), Tensor([1.0, 2.0])
    assert jacobian(f)(x).tolist() == [f(x)[i].gradient(x)[0].tolist() for i in range(2)]
    with pytest.raises(GradientError, match="linear"):
        jvp(f, (x,), (x,))


def test_the_test_of_a_while_loop_cannot_write_to_the_carry():
    with pytest.raises(TraceError, match="writes to a tensor"):
        while_loop(lambda c: c.add_(1) < 5, lambda c: c + 1, 0)


def test_a_body_may_call_a_jitted_function_and_load_a_layer_of_its_own():
    def run(weight):
        nn.state.load_state_dict(layer := nn.Linear(1, 1, False), {"weight": weight}, verbose=False)
        return double(layer(Tensor([3.0])))

    double = TinyJit(lambda x: x * 2)
    assert vmap(run)(Tensor([[[1.0]], [[2.0]]])).tolist() == [[6.0], [12.0]]
