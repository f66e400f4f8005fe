"""Tensors of over 2^31 elements. Memory that is never written costs nothing, so few need much."""

import pytest

from tinygrad import Tensor, dtypes

SIZE, FAR = 2**31 + 40, 2**31 + 7


def sparse():
    x = Tensor.empty(SIZE, dtype="uint8")
    x[5], x[FAR], x[-1] = 3, 9, 2
    return x.realize()


def ones_then_twos(half):
    column = Tensor([[1], [2]], dtype="uint8").shard(("CPU:0", "CPU:1"), axis=0)
    return column.expand(2, half).flatten()


READS = {
    "sum": (lambda x: x.sum(), 14),
    "argmax": (lambda x: x.argmax(), FAR),
    "slice": (lambda x: x[FAR - 1 : FAR + 2], [0, 9, 0]),
    "long step": (lambda x: x[5 :: FAR - 5], [3, 9]),
    "int64 gather": (lambda x: x[Tensor([5, FAR, -1, SIZE - 1, 5 - SIZE])], [3, 9, 2, 2, 3]),
    "int32 gather": (lambda x: x.gather(0, Tensor([5, FAR - SIZE, -1])), [3, 9, 2]),
    "flip": (lambda x: x.flip(0)[:33:32], [2, 9]),
    "pad": (lambda x: x.pad((2**31, 4), value=1)[2**31 + FAR :: 33], [9, 1]),
    "roll": (lambda x: x.roll(40)[7], 9),
    "transposed": (lambda x: x.reshape(-1, 8).T.flatten()[-5:], [9, 0, 0, 0, 2]),
    "two indices": (lambda x: x.reshape(8, -1)[Tensor([7, -1]), Tensor([-33, -1])], [9, 2]),
}
FEW_OF_LAZY = {
    "gather": (lambda: Tensor.arange(2 * SIZE)[Tensor([5, -1])], [5, 2 * SIZE - 1]),
    "flip": (lambda: Tensor.arange(SIZE).flip(0)[:: 2**31], [SIZE - 1, 39]),
    "transposed": (
        lambda: Tensor.arange(4 * SIZE).reshape(-1, 8).T.flatten()[-2:],
        [4 * SIZE - 9, 4 * SIZE - 1],
    ),
    "expand": (lambda: Tensor([1, 2, 3]).expand(2**31, 3).flatten()[-4:], [3, 1, 2, 3]),
}


@pytest.mark.parametrize("name", READS)
@pytest.mark.slow
def test_a_large_buffer_is_read_exactly(cpu_device, name):
    read, wanted = READS[name]
    assert read(sparse()).tolist() == wanted


@pytest.mark.slow
def test_a_large_matrix_is_reduced_exactly():
    x = sparse()
    assert x.reshape(8, -1).sum(1).tolist() == [3, 0, 0, 0, 0, 0, 0, 11]
    assert x.reshape(-1, 8).max(0).tolist() == [0, 0, 0, 0, 0, 3, 0, 9]


def test_a_large_buffer_is_written_in_the_right_places(cpu_device):
    x = sparse()
    x[FAR + 1 : FAR + 3] = 1
    x.realize()
    x[Tensor([-2, 6])] = Tensor([4, 5], dtype="uint8")
    x.realize()
    assert (x[5:8].tolist(), x[-3:].tolist()) == ([3, 5, 0], [0, 4, 2])
    assert x[FAR : FAR + 4].tolist() == [9, 1, 1, 0]


@pytest.mark.parametrize("name", FEW_OF_LAZY)
def test_a_part_of_a_large_lazy_value_is_exact(compiled_device, name):
    build, wanted = FEW_OF_LAZY[name]
    assert build().tolist() == wanted


def test_the_sum_of_a_large_lazy_value_is_exact(cpu_device):
    assert Tensor.ones(SIZE, dtype="bool").sum().item() == SIZE
    assert Tensor.arange(SIZE).sum().item() == SIZE * (SIZE - 1) // 2
    assert Tensor([1, 2, 3], dtype="int8").expand(2**30, 3).sum().item() == 6 * 2**30


@pytest.mark.slow
def test_results_that_fill_a_large_buffer_are_exact():
    """One test, so that its 2 GiB are never needed twice at once."""
    assert Tensor.ones(SIZE, dtype="bool").cumsum().dtype is dtypes.int64
    assert sparse().cumsum(dtype="uint8")[FAR - 1 :: 11].tolist() == [3, 12, 12, 14]
    assert sparse().cat(Tensor([7], dtype="uint8"))[-2:].tolist() == [2, 7]

    x = ones_then_twos(SIZE // 2).contiguous().realize()
    assert (x.shard_axis, x.sum().item()) == (0, 3 * SIZE // 2)
    assert x[Tensor([5, -SIZE // 2 - 1, -1]).shard(x.device)].tolist() == [1, 1, 2]


def test_a_large_lazy_value_on_two_devices_is_exact():
    x = ones_then_twos(FAR)
    assert (x.sum().item(), x.argmax().item()) == (3 * FAR, FAR)
    assert x[FAR - 1 : FAR + 1].tolist() == [1, 2]
    assert x[Tensor([5, -1]).shard(x.device)].tolist() == [1, 2]


def test_a_gpu_device_refuses_a_buffer_that_is_too_large(gpu_device):
    with pytest.raises(MemoryError, match=gpu_device):
        Tensor.empty(2**40, dtype="uint8").realize()
