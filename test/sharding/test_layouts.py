"""What `shard` gives, which collectives an expression costs, and what is refused."""

import copy
import pickle
import sys
import threading

import numpy as np
import pytest

from extra import fuzz
from tinygrad import Context, Device, GlobalCounters, Tensor, TinyJit, Variable, checkpoint
from tinygrad.errors import CheckError, DeviceError
from tinygrad.runtime.pool import Pool

TWO, THREE, FOUR = (tuple(f"CPU:{i}" for i in range(n)) for n in (2, 3, 4))


def numbers(*shape):
    return np.random.default_rng(len(shape)).integers(-4, 5, shape).astype(np.float32)


def sharded(array, axis, devices=THREE):
    return Tensor(array, "CPU").shard(devices, axis).realize()


def collectives(tensor):
    GlobalCounters.reset()
    tensor.realize()
    return GlobalCounters.collectives


def piece_sizes(tensor):
    return [piece.nbytes // tensor.element_size() for piece in tensor.realize().uop.buffer.pieces]


@pytest.mark.parametrize("axis", [None, 0, 1, -1])
def test_a_sharded_tensor_has_the_same_value_on_every_kind_of_device(device, axis):
    devices, array = tuple(f"{device}:{i}" for i in range(3)), numbers(7, 2)
    x = Tensor(array).shard(devices, axis)
    assert x.device == Device.canonicalize(devices) == (device, *devices[1:])
    assert x.shard_axis == (None if axis is None else axis % 2)
    np.testing.assert_array_equal((x.T @ x).numpy(), array.T @ array)
    np.testing.assert_array_equal(x.to("CPU").numpy(), array)


def test_devices_of_different_kinds_make_one_mesh():
    x = sharded(
        array := numbers(5, 4), 1, ["NUMPY", "CPU", "CPU:1" if sys.platform == "win32" else "C"]
    )
    np.testing.assert_array_equal((x @ x.T).numpy(), array @ array.T)


def test_an_uneven_split_gives_the_first_devices_more():
    assert piece_sizes(sharded(numbers(7), 0)) == [3, 2, 2]
    assert piece_sizes(sharded(numbers(2), 0, FOUR)) == [1, 1, 0, 0]
    assert piece_sizes(sharded(numbers(7), None)) == [7, 7, 7]


@pytest.mark.parametrize(
    ("left", "right", "count", "axis"),
    [(1, 0, 1, None), (0, None, 0, 0), (None, 1, 0, 1), (1, None, 1, None), (None, None, 0, None)],
)
def test_a_matmul_costs_an_all_reduce_only_if_it_is_split_along_k(left, right, count, axis):
    a, b = numbers(6, 10), numbers(10, 5)
    product = sharded(a, left) @ sharded(b, right)
    assert (collectives(product), product.shard_axis) == (count, axis)
    assert GlobalCounters.collective_bytes == count * product.nbytes()
    np.testing.assert_array_equal(product.numpy(), a @ b)


def test_an_elementwise_chain_is_one_kernel_on_each_device_and_sends_nothing():
    x, bias = sharded(array := numbers(7, 4), 0), sharded(numbers(4), None)
    y = ((x * 2 + bias).relu() - x).reshape(7, 2, 2).transpose(0, 1).contiguous()
    assert len(y.schedule()) == 3
    assert (collectives(y), GlobalCounters.kernel_count, y.shard_axis) == (0, 3, 1)
    wanted = (np.maximum(array * 2 + numbers(4), 0) - array).reshape(7, 2, 2).transpose(1, 0, 2)
    np.testing.assert_array_equal(y.numpy(), wanted)


def test_a_column_split_and_then_a_row_split_cost_one_all_reduce_each_way():
    x, up, down = sharded(numbers(4, 6), None), sharded(numbers(6, 9), 1), sharded(numbers(9, 6), 0)
    y = (x @ up).relu() @ down
    assert collectives(y) == 1
    gradients = y.sum().gradient(x, up, down)
    GlobalCounters.reset()
    Tensor.realize(*gradients)
    assert (GlobalCounters.collectives, [g.shard_axis for g in gradients]) == (1, [None, 1, 0])


@pytest.mark.parametrize("devices", [TWO, THREE, FOUR])
def test_all_devices_agree_on_a_large_sum_to_the_last_bit(devices):
    array = np.random.default_rng(0).standard_normal((9, 20_001)).astype(np.float32)
    total = sharded(array, 0, devices).sum(0).realize()
    assert len({piece.read().tobytes() for piece in total.uop.buffer.pieces}) == 1
    np.testing.assert_allclose(total.numpy(), array.sum(0), atol=1e-5)


def test_rows_of_a_split_table_arrive_bit_for_bit():
    table = np.float32([[-0.0, np.nan], [np.inf, 1], [2, -0.0], [3, 4]])
    x = sharded(table, 0)
    assert x[Tensor([2, 0, -1], "CPU")].numpy().tobytes() == table[[2, 0, -1]].tobytes()
    assert [x[i].numpy().tobytes() for i in range(4)] == [row.tobytes() for row in table]


@pytest.mark.slow
def test_random_numbers_equal_the_unsharded_ones():
    def draws(x):
        Tensor.manual_seed(3)
        with Tensor.train():
            made = Tensor.rand(5, 7, device=x.device), Tensor.randint(9, high=99, device=x.device)
            return [t.numpy() for t in (*made, x.dropout(0.5), x.rand_like(), x.randn_like())]

    ones = np.ones((5, 7), np.float32)
    for axis in (None, 0, 1):
        for found, wanted in zip(
            draws(sharded(ones, axis)), draws(Tensor(ones, "CPU")), strict=True
        ):
            np.testing.assert_array_equal(found, wanted)


def test_writes_keep_the_layout_and_shard_changes_it():
    x, wanted = sharded(numbers(6, 4), 0), numbers(6, 4)
    before = x + 0
    x.assign(sharded(wanted, 1) * 2)
    x[1:5, 2] = Tensor([9.0, 8, 7, 6], "CPU")
    x.T[0] += 1
    wanted *= 2
    wanted[1:5, 2], wanted[:, 0] = [9, 8, 7, 6], wanted[:, 0] + 1
    assert (x.shard_axis, x.tolist(), before.tolist()) == (
        0,
        wanted.tolist(),
        numbers(6, 4).tolist(),
    )
    assert (x.shard_(TWO, 1).shard_axis, x.device, x.tolist()) == (
        1,
        ("CPU", "CPU:1"),
        wanted.tolist(),
    )
    assert (x.to_("CPU").shard_axis, x.device, x.tolist()) == (None, "CPU", wanted.tolist())


def test_an_unsharded_tensor_stays_so_when_it_is_written_or_differentiated():
    plain, x = Tensor([1.0, 2.0, 3.0], "CPU", requires_grad=True), sharded(numbers(4, 3), 0)
    (x * plain).sum().backward()
    assert (plain.grad.device, plain.grad.tolist()) == ("CPU", numbers(4, 3).sum(0).tolist())
    total = Tensor.zeros(3, device="CPU")
    total += x.sum(0)
    assert (total.device, total.tolist()) == ("CPU", numbers(4, 3).sum(0).tolist())


def test_copies_and_likenesses_keep_the_layout():
    x = sharded(numbers(4, 5), 1).requires_grad_()
    twins = [pickle.loads(pickle.dumps(x)), copy.deepcopy(x), x.clone(), Tensor(x)]
    assert all(twin.tolist() == x.tolist() for twin in twins)
    assert twins[0].requires_grad and twins[0].is_leaf
    others = [x.zeros_like(), x.rand_like(), Tensor.ones(4, 5).shard_like(x + 1)]
    assert {(t.device, t.shard_axis) for t in twins + others} == {(x.device, 1)}
    assert Tensor.ones(4).shard_like(x).shard_axis is None
    assert x.shard_like(Tensor([1], "NUMPY")).device == "NUMPY"


def test_one_capture_serves_every_layout_and_updates_in_place():
    total = sharded(np.zeros((5, 4), np.float32), 0)
    addresses = [piece.address for piece in total.uop.buffer.pieces]
    step = TinyJit(lambda x: total.add_(x).sum())
    for count, axis in enumerate([0, 0, 1, None, 0], 1):
        assert step(sharded(numbers(5, 4), axis)).item() == count * numbers(5, 4).sum()
    assert [piece.address for piece in total.uop.buffer.pieces] == addresses


def test_symbolic_sizes_and_checkpoints_work_on_a_mesh():
    x = sharded(array := numbers(8, 3), 0)
    mean = TinyJit(lambda n: x[:n].mean(0))
    for n in (1, 5, 8, 2):
        np.testing.assert_allclose(
            mean(Variable("n", 1, 8).bind(n)).numpy(), array[:n].mean(0), 1e-6
        )
    loss = checkpoint(lambda h: (h @ h.T).square().sum().to("CPU"), x)
    np.testing.assert_array_equal(loss.gradient(x)[0].numpy(), 4 * array @ array.T @ array)


def test_check_names_the_op_that_made_a_nan_on_a_mesh():
    x = sharded(np.float32([1, 2, -1, 4]), 0)
    with Context(CHECK=1), pytest.raises(CheckError, match=r"log made a NaN at \[2\]"):
        x.log().sum().item()


def test_devices_run_at_once(monkeypatch):
    meeting, plain = threading.Barrier(2, timeout=20), Pool.run
    x = sharded(np.ones((1 << 20,), np.float32), 0, TWO)
    monkeypatch.setattr(Pool, "run", lambda *args: (meeting.wait(), plain(*args)))
    y = (x + 1).realize()
    monkeypatch.undo()
    assert y.sum().item() == 1 << 21


def test_operands_on_different_meshes_are_refused_by_name():
    a, b = sharded(numbers(4, 4), 0, TWO), sharded(numbers(4, 4), 0, ("CPU:2", "CPU:3"))
    both = r"different devices, \('CPU', 'CPU:1'\) and \('CPU:2', 'CPU:3'\)"
    for op in (Tensor.add, Tensor.matmul, Tensor.cat, Tensor.assign):
        with pytest.raises(DeviceError, match=both):
            op(a, b)
    assert (a + b.shard_like(a)).tolist() == (2 * numbers(4, 4)).tolist()


@pytest.mark.parametrize(
    ("devices", "axis", "error", "words"),
    [
        ("CPU", 0, TypeError, "expected devices"),
        ((), 0, DeviceError, "at least one"),
        (("CPU", "cpu:0"), 0, DeviceError, "repeated"),
        (("CPU", "GPUU"), 0, DeviceError, "unknown device"),
        (("CPU", 1), 0, DeviceError, "names of devices"),
        (("CPU", "DISK:file"), 0, DeviceError, "a file"),
        (TWO, 2, IndexError, "axis 2 is out of range"),
    ],
)
def test_bad_arguments_are_refused(devices, axis, error, words):
    with pytest.raises(error, match=words):
        Tensor.ones(2, 2).shard(devices, axis)


@pytest.mark.parametrize("seed", [*range(50), 194, 208])
def test_random_graphs_give_the_same_on_a_mesh(seed):
    assert fuzz.check(seed, 2 + seed // 3 % 3, DEV="NUMPY" if seed % 10 else "CPU") is None


def test_a_write_to_rows_sends_nothing_and_leaving_a_mesh_is_counted():
    x = sharded(array := numbers(12, 5), 0)
    x[3:9:2] = array[3:9:2] = 7
    assert (
        collectives(x),
        collectives(x.sum(0).to("CPU")),
    ) == (0, 1)
    np.testing.assert_array_equal(x.numpy(), array)


def test_the_order_of_reads_changes_no_sum():
    def total(reads_first):
        Tensor.manual_seed(0)
        p, q = (Tensor.randn(9, 50).shard(THREE, 1).sum(1) for _ in range(2))
        return ((p.realize() if reads_first else p) + q).tolist()

    assert total(True) == total(False)


def test_sharding_an_empty_tensor_runs_no_kernel_until_it_has_been_written():
    x = Tensor.empty(300, 100, device=THREE)
    assert (x.shard(TWO, 1).schedule(), x.shard(TWO, 1).shard_axis) == ([], 1)
    TinyJit(lambda: x.add_(1).sum())()
    assert x.shard(TWO, 1).min().item() == 1


def test_a_likeness_does_not_keep_its_model_alive():
    x = sharded(numbers(100, 100), 0)
    used, zeros = GlobalCounters.mem_used, (x * 2).zeros_like()
    del x
    assert GlobalCounters.mem_used <= used - 40_000
    assert zeros.shard_axis == 0


def test_a_gradient_moves_with_its_tensor_and_a_pickle_keeps_uneven_bounds():
    x = Tensor.ones(4, 4, device="CPU")
    x.grad = Tensor.ones(16, device="CPU").reshape(4, 4)
    assert x.shard_(TWO, 1).grad.shard_axis == 1
    flat = sharded(numbers(3, 4), 0, TWO).flatten().clone()
    assert piece_sizes(pickle.loads(pickle.dumps(flat))) == piece_sizes(flat) == [8, 4]
