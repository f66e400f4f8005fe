"""`scan` against the same step in a Python loop: alone, and under each other transform."""

import numpy as np
import pytest

from tinygrad import (
    Context,
    GlobalCounters,
    Tensor,
    TinyJit,
    Variable,
    checkpoint,
    custom_gradient,
    jvp,
    no_grad,
    scan,
    vmap,
)
from tinygrad.jit.trees import leaves, map_leaves
from tinygrad.lazy.realize import plan
from tinygrad.schedule import make_schedule
from tinygrad.uop.graph_key import key_of, pending


def python_scan(step, init, xs=None, length=None, reverse=False):
    carry, ys = init, {}
    steps = range(length if xs is None else len(leaves(xs)[0]))
    for t in reversed(steps) if reverse else steps:
        carry, ys[t] = step(carry, map_leaves(xs, lambda x, t=t: x if x is None else x[t]))
    rows = zip(*(leaves(ys[t]) for t in steps), strict=True)
    return carry, [Tensor.stack(*row) for row in rows if row[0] is not None]


@custom_gradient(lambda grad, result, x, w: (grad * 2 + grad * x, (grad * result).sum(0)))
def odd_gradient(x, w):
    return (x * w).tanh()


def lstm(h, xs, w, scan):
    def step(state, x):
        a, b = ((x + state[0]) @ w.cat(w.T, dim=1)).chunk(2, 1)
        c = a.sigmoid() * state[1] + b.tanh()
        return (c.tanh(), c), c.tanh()

    return scan(step, (h, h * 2), xs)


def written(h, xs, w, scan):
    def step(carry, x):
        row, table = carry[0], carry[1].clone()
        table[row % 3] = table.sum(0).tanh() + x[0]
        return (row + 1, table), table[0]

    return scan(step, (Tensor(0), h), xs)


def nested(h, xs, w, scan):
    def step(h, x):
        last, rows = scan(lambda c, row: ((c @ w + row).tanh(), c * row), h[0], x + h)
        return (h * 0.5 + last + leaves(rows)[0]).tanh(), last

    return scan(step, h, xs)


def looked_up(h, xs, w, scan):
    def step(h, x):
        return (h + w[h.argmax(1)] + w[x.argmax(1)]).tanh(), None

    return scan(step, h, xs)


def inner_gradient(h, xs, w, scan):
    return scan(lambda h, x: (h - 0.1 * (h @ w - x).square().sum().gradient(h)[0], h), h, xs)


def convolved(h, xs, w, scan):
    def step(h, x):
        image = Tensor.stack(h, x)[None].conv2d(w.reshape(2, 2, 2, 2), padding=(1, 0, 1, 0))
        return image.tanh().mean((0, 1)), image.max_pool2d(2)

    return scan(step, h, xs)


# Each takes a state of (3, 4), rows of (steps, 3, 4) and a weight of (4, 4).
LOOPS = {
    "rnn": lambda h, xs, w, scan: scan(
        lambda h, x: ((x @ w.T + h @ w + w[0]).tanh(), (h @ w).relu()), h, xs
    ),
    "lstm": lstm,
    "no rows": lambda h, xs, w, scan: scan(lambda h, _: ((h @ w).sin(), None), h, length=len(xs)),
    "no carry": lambda h, xs, w, scan: scan(lambda _, x: (None, (x @ w).exp() * h), None, xs),
    "swap": lambda h, xs, w, scan: scan(lambda c, x: ((c[1], c[0] * x), c[0]), (h, h + 1), xs),
    "idle": lambda h, xs, w, scan: scan(
        lambda c, x: ({"a": c["a"], "b": w[:3], "c": x}, [w, x, c["b"] * c["c"]]),
        {"a": h, "b": h, "c": h},
        xs,
    ),
    "transposed": lambda h, xs, w, scan: scan(lambda c, x: (c.T * x[0], c.sum()), w, xs),
    "views": lambda h, xs, w, scan: scan(
        lambda h, x: (h * x[0] + x[1] + x[2].T, h[:, 1]),
        h,
        (xs.flip(0), w[0].expand(len(xs), 4), xs.transpose(1, 2)),
    ),
    "detached": lambda h, xs, w, scan: scan(lambda h, x: (h.detach() * x + h, h * w[1]), h, xs),
    "unused norm": lambda h, xs, w, scan: scan(
        lambda c, x: ((c[0] * x, (c[0] * 0).sum().sqrt()), None), (h, h.sum()), xs
    )[0][0],
    "custom": lambda h, xs, w, scan: scan(lambda h, x: (odd_gradient(h + x, w[0]), h), h, xs),
    "checkpoint": lambda h, xs, w, scan: scan(
        lambda h, x: checkpoint(lambda: ((h @ w.T + x).tanh(), (h * x).exp())), h, xs
    ),
    "state space": lambda h, xs, w, scan: scan(
        lambda h, x: ((x * w[0]).exp() * h * 0.3 + x, (h * x).sum(1).softmax()), h, xs
    ),
    "written": written,
    "nested": nested,
    "looked up": looked_up,
    "inner gradient": inner_gradient,
    "convolved": convolved,
}
each_loop = pytest.mark.parametrize("loop", LOOPS.values(), ids=LOOPS)


def arrays(steps=5, batch=(), dtype="float32"):
    rng = np.random.default_rng(steps)
    shapes = (3, 4), (steps, 3, 4), (4, 4)
    return [(rng.standard_normal(batch + shape) / 2).astype(dtype) for shape in shapes]


def floats_of(tree):
    return [x for x in leaves(tree) if x is not None and x.dtype.is_float]


def loss_of(tree):
    return sum((x.sin() * (n + 1)).sum() for n, x in enumerate(floats_of(tree)))


def with_gradients(loop, chosen):
    def run(*inputs):
        result = loop(*inputs, chosen)
        return [*floats_of(result), *loss_of(result).gradient(*inputs)]

    return run


def assert_same(function, oracle, given, tolerance=1e-4):
    found = function(*map(Tensor, given))
    Tensor.realize(*found)
    with Context(DEV="NUMPY"):
        expected = [x.numpy() for x in oracle(*map(Tensor, given))]
    for x, wanted in zip(found, expected, strict=True):
        assert x.shape == wanted.shape and np.isfinite(wanted).all()
        np.testing.assert_allclose(x.numpy(), wanted, rtol=tolerance, atol=tolerance)


@each_loop
@pytest.mark.sampled.with_args(
    lambda device, loop: device in ("CPU", "NUMPY") or loop in (lstm, nested, LOOPS["views"])
)
def test_values_and_gradients(device, loop):
    assert_same(with_gradients(loop, scan), with_gradients(loop, python_scan), arrays())


@each_loop
@pytest.mark.parametrize("steps", [1, 4])
def test_in_reverse(loop, steps):
    def reversing(chosen):
        return with_gradients(loop, lambda *args, **more: chosen(*args, **more, reverse=True))

    assert_same(reversing(scan), reversing(python_scan), arrays(steps))


@each_loop
def test_gradients_of_the_second_and_third_order(loop):
    def third(chosen):
        def run(*inputs):
            found = [loop(*inputs, chosen)]
            for _ in range(3):
                found.append(loss_of(found[-1]).gradient(*inputs))
            return leaves(found[2:])

        return run

    with Context(DEV="NUMPY"):
        assert_same(third(scan), third(python_scan), arrays(3, dtype="float64"), 1e-8)


@each_loop
def test_forward_mode(loop):
    def slopes(chosen):
        def run(*inputs):
            directions = tuple(x.detach().cos() for x in inputs)
            return leaves(jvp(with_gradients(loop, chosen), inputs, directions))

        return run

    with Context(DEV="NUMPY"):
        assert_same(slopes(scan), slopes(python_scan), arrays(3, dtype="float64"), 1e-9)


@each_loop
@pytest.mark.parametrize("axes", [(0, None, None), (None, 0, None), (None, None, 0)])
def test_under_vmap(loop, axes):
    def batched(*inputs):
        given = [x if axis == 0 else x[0] for x, axis in zip(inputs, axes, strict=True)]
        found = vmap(with_gradients(loop, scan), axes)(*given)
        return [*found, *loss_of(found).gradient(*inputs)]

    def one_by_one(*inputs):
        pairs = list(zip(inputs, axes, strict=True))
        given = [x if axis == 0 else x[0] for x, axis in pairs]
        # Each element needs tensors of its own, as a gradient inside vmap is by its own inputs.
        each = (
            [x[i] * 1 if a == 0 else x * 1 for x, a in zip(given, axes, strict=True)]
            for i in (0, 1)
        )
        rows = zip(*(with_gradients(loop, python_scan)(*own) for own in each), strict=True)
        found = [Tensor.stack(*row) for row in rows]
        return [*found, *loss_of(found).gradient(*inputs)]

    with Context(DEV="NUMPY"):
        assert_same(batched, one_by_one, arrays(3, (2,), "float64"), 1e-9)


@each_loop
def test_a_jitted_loop_replays_and_takes_any_length(loop, compiles):
    step = TinyJit(with_gradients(loop, scan))
    for steps in (9, 9, 9, 10, 11, 13):
        assert_same(step, with_gradients(loop, python_scan), arrays(steps), 1e-3)
    compiles.clear()
    assert_same(step, with_gradients(loop, python_scan), arrays(7), 1e-3)
    assert not compiles


@each_loop
@pytest.mark.parametrize("axes", [(0, 1, None), (None, 0, 1)], ids=["batch", "steps and weights"])
def test_on_sharded_tensors(loop, axes):
    def sharded(*inputs):
        mesh = ("CPU", "CPU:1")
        given = (x.shard(mesh, axis).realize() for x, axis in zip(inputs, axes, strict=True))
        return with_gradients(loop, scan)(*given)

    assert_same(sharded, with_gradients(loop, python_scan), arrays(4))


def test_each_device_runs_the_loop_of_its_part_of_a_batch():
    h, xs, w = (
        Tensor(x).shard(("CPU", "CPU:1"), axis).realize()
        for x, axis in zip(arrays(), (None, 1, None), strict=True)
    )
    GlobalCounters.reset()
    _, ys = LOOPS["rnn"](h, xs, w, scan)
    assert ys.shard_axis == 1 and GlobalCounters.collectives == 0


def test_no_steps_give_the_first_carry_and_empty_stacks(device):
    h, xs, w = map(Tensor, arrays(0))
    last, ys = LOOPS["rnn"](h, xs, w, scan)
    assert last.tolist() == h.tolist() and ys.numpy().shape == (0, 3, 4)
    assert [x.abs().sum().item() for x in (last.sum() + ys.sum()).gradient(h, xs, w)] == [12, 0, 0]


def test_parts_with_no_elements_and_of_every_width(device):
    init = Tensor.zeros(0, 2), Tensor([1, 2, 3], dtype="uint8"), Tensor(1.0).half(), Tensor(False)
    xs = Tensor.zeros(3, 0, 2), Tensor([[1, 2, 3]] * 3, dtype="uint8")
    _, ys = scan(lambda c, x: ((c[0] + x[0], c[1] + x[1], c[2] * 2, ~c[3]), c), init, xs)
    assert ys[0].numpy().shape == (3, 0, 2) and ys[1].tolist() == [[1, 2, 3], [2, 4, 6], [3, 6, 9]]
    assert (ys[2].tolist(), ys[3].tolist()) == ([1, 2, 4], [False, True, False])


def test_a_replay_starts_from_the_first_carry_again():
    first, w = Tensor([1.0, 2.0]).realize(), Tensor([3.0]).realize()
    run = TinyJit(lambda x: scan(lambda c, _: (c * w + x, None), first * 2, length=2)[0])
    assert [run(Tensor([0.0])).tolist() for _ in range(3)] == [[18, 36]] * 3
    w.assign([1.0])
    assert run(Tensor([0.0])).tolist() == [2, 4]


def test_a_replay_notices_what_the_step_reads():
    settings = {"rate": 2.0}
    inner = vmap(lambda x: scan(lambda c, _: (c * settings["rate"], None), x, length=2)[0])
    run = TinyJit(lambda x: inner(x))
    assert [run(Tensor([1.0])).item() for _ in range(3)] == [4] * 3
    settings["rate"] = 3.0
    assert run(Tensor([1.0])).item() == 9


def test_a_variable_length_and_width():
    xs = Tensor(arrays(8)[1])
    total = TinyJit(lambda n: scan(lambda c, x: (c + x[:n].sum(0), None), xs[0, 0], xs[:n])[0])
    for n in (2, 3, 2):
        expected = xs.numpy()[0, 0] + xs.numpy()[:n, :n].sum((0, 1))
        np.testing.assert_allclose(total(Variable("n", 1, 3).bind(n)).numpy(), expected, atol=1e-5)


def test_the_results_of_one_loop_are_computed_together():
    last, ys = scan(lambda c, x: (c + x, c * x), 0.0, Tensor([1.0, 2.0, 3.0]))
    assert last.item() == 6
    GlobalCounters.reset()
    assert ys.tolist() == [0, 2, 9] and GlobalCounters.kernel_count == 0


def products_in(*tensors):
    names = (record.name for record in plan([x.uop for x in tensors])[0])
    return sorted(name for name in names if name.startswith("contract"))


def test_products_with_a_weight_leave_the_loop_where_they_can():
    xs, u, w, v = (
        Tensor.ones(s).contiguous().realize() for s in ((50, 8, 9), (9, 16), (16, 16), (16, 10))
    )
    _, ys = scan(lambda h, x: (h := (x @ u + h @ w).tanh(), h @ v), Tensor.zeros(8, 16), xs)
    found = products_in(ys, *ys.square().sum().gradient(u, w, v))
    in_loops = [name for name in found if "400" not in name]
    assert in_loops == ["contract_8x16_over_16"] * 2 and len(found) == 8


def test_a_checkpoint_keeps_only_the_carries():
    def arena_bytes(wrap):
        w, v, h = (Tensor.ones(s).contiguous().realize() for s in ((8, 256), (256, 8), (32, 8)))
        last, _ = scan(lambda h, _: (wrap(lambda: (h @ w).tanh() @ v), None), h, length=200)
        roots = [x.uop for x in last.sum().gradient(w, v)]
        key, _ = key_of(pending(roots), roots, {})
        return make_schedule(key.graph(), key.inputs, {}).arena_bytes

    assert arena_bytes(checkpoint) < 2 * 200 * 32 * 8 * 4 < arena_bytes(lambda f: f()) / 16


def test_the_kernels_of_a_body_do_not_depend_on_the_length():
    def sources(steps):
        last, _ = scan(
            lambda c, x: (c * x + 1, None), Tensor([1.0, 2.0]), Tensor(np.ones((steps, 2), "f"))
        )
        return last.schedule()

    assert sources(100) == sources(10_000)


def test_each_step_draws_its_own_numbers_and_a_gradient_sees_the_same(device):
    Tensor.manual_seed(0)
    xs = Tensor.ones(6, 50)
    with Tensor.train():
        _, ys = scan(lambda c, x: (c, x.dropout(0.5) * c), 1.0, xs)
    assert len({tuple(row) for row in ys.tolist()}) == 6
    assert ys.sum().gradient(xs)[0].tolist() == ys.tolist()


def test_a_replay_draws_what_plain_calls_do():
    def draw():
        return scan(
            lambda c, _: (c, vmap(lambda x: x + Tensor.rand(2))(c)), Tensor.zeros(3), length=2
        )[1]

    found = []
    for function in (draw, TinyJit(draw)):
        Tensor.manual_seed(1)
        found.append([function().tolist() for _ in range(3)])
    assert found[0] == found[1] and len(set(np.ravel(found[0]))) == 36


def test_backward_reaches_captured_weights_and_no_grad_does_not():
    h, xs, w = map(Tensor, arrays())
    loss_of(lstm(h, xs, w.requires_grad_(), scan)).backward()
    (expected,) = loss_of(lstm(h, xs, w, python_scan)).gradient(w)
    np.testing.assert_allclose(w.grad.numpy(), expected.numpy(), atol=1e-4)
    with no_grad():
        assert not lstm(h, xs, w, scan)[1].requires_grad
