"""from_blob, DLPack and files: memory that others see, under the same rules of reads and writes."""

import copy
import gc
import pickle

import numpy as np
import pytest
import torch

from tinygrad import Tensor, TinyJit, dtypes, nn
from tinygrad.errors import DeviceError, DTypeError, JitError, ShapeError

DTYPES = ["bool", "int8", "uint8", "int16", "int32", "int64", "float16", "bfloat16", "float64"]


@pytest.mark.parametrize("name", DTYPES)
def test_dlpack_shares_memory_both_ways(name):
    theirs = torch.tensor([0, 1, 1]).to(getattr(torch, name))
    ours = Tensor.from_dlpack(theirs)
    back = torch.from_dlpack(ours)
    assert ours.dtype is getattr(dtypes, name)
    assert (back.dtype, back.data_ptr()) == (theirs.dtype, theirs.data_ptr())
    theirs[0] = 1
    ours[2] = 0
    assert ours.tolist() == theirs.tolist() == [1, 1, 0]


def test_the_constructor_copies_what_has_dlpack():
    theirs = torch.tensor([1.5, 2.5], dtype=torch.bfloat16, requires_grad=True)
    ours = Tensor(theirs)
    with torch.no_grad():
        theirs.zero_()
    assert (ours.dtype, ours.tolist()) == (dtypes.bfloat16, [1.5, 2.5])


def test_an_export_sees_later_writes_and_earlier_expressions_do_not_see_its_own():
    x = Tensor([1.0, 2.0]) * 1
    doubled, twin = x * 2, x.clone()
    array = np.from_dlpack(x)
    array[0] = 10
    later = x + 0
    x += 1
    assert array.tolist() == x.tolist() == [11, 3]
    assert (doubled.tolist(), twin.tolist(), later.tolist()) == ([2, 4], [1, 2], [10, 2])


def test_an_export_outlives_its_tensor():
    array = np.from_dlpack(Tensor([1.0, 2.0, 3.0]) + 1)
    gc.collect()
    others = [(Tensor([9.0, 9.0, 9.0]) + 1).realize() for _ in range(5)]
    assert array.tolist() == [2, 3, 4] and len(others) == 5


def test_views_are_exported_with_their_strides():
    x = Tensor.arange(12).reshape(3, 4).clone()
    torch.from_dlpack(x.T[1::2, 1:])[0, 0] = -1
    assert x[1].tolist() == [4, -1, 6, 7]
    assert np.from_dlpack(x[0].expand(2, 4)).strides == (0, 4)
    assert torch.from_dlpack(x[0].flip(0)).tolist() == [3, 2, 1, 0]
    with pytest.raises(BufferError, match="without a copy"):
        x.T.reshape(12).__dlpack__(copy=False)


def test_a_transposed_import_is_shared_and_one_with_gaps_is_copied():
    array = np.zeros((2, 3), np.float32)
    turned, gaps = Tensor.from_dlpack(array.T), Tensor.from_dlpack(array[:, ::2])
    turned[2, 0] = 7
    assert array[0, 2] == 7 and gaps.tolist() == [[0, 0], [0, 0]]
    with pytest.raises(BufferError, match="strides"):
        Tensor.from_dlpack(array[:, ::2], copy=False)


def test_views_of_shared_memory_follow_it_and_clones_do_not():
    array = np.float32([1, 2, 3, 4, 5])
    x = Tensor.from_blob(array.ctypes.data, (5,))
    view, snapshots = x[1:3], [x.clone(), Tensor(x), copy.deepcopy(x)]
    assert view.tolist() == [2, 3]
    array[1] = 0
    assert view.tolist() == [0, 3]
    assert [s.tolist() for s in snapshots] == [[1, 2, 3, 4, 5]] * 3


def test_jitted_steps_read_and_write_shared_memory():
    array = np.float32([1, 2])
    w = Tensor.from_dlpack(array)
    opt = nn.optim.SGD([w], lr=0.5)

    @TinyJit
    @Tensor.train()
    def step():
        opt.zero_grad()
        (w * 2).sum().backward()
        opt.step()

    for _ in range(3):
        step()
        array[0] += 10
    assert array.tolist() == w.tolist() == [28, -1]


def test_other_devices_export_a_copy(device):
    assert np.from_dlpack(Tensor([1, 2]) * 2).tolist() == [2, 4]


def test_read_only_memory_refuses_a_write_and_keeps_its_value():
    array = np.float32([1, 2])
    array.flags.writeable = False
    x = Tensor.from_dlpack(array)
    with pytest.raises(RuntimeError, match="read-only"):
        x += 1
    assert x.tolist() == [1, 2]


def test_bad_sources_are_named():
    with pytest.raises(ValueError, match="from_blob: 0x0"):
        Tensor.from_blob(0, (2,))
    with pytest.raises(TypeError, match="list does not support DLPack"):
        Tensor.from_dlpack([1])
    with pytest.raises(DTypeError, match="complex"):
        Tensor(torch.tensor([1j]))
    with pytest.raises(JitError, match="__dlpack__"):
        TinyJit(lambda x: x.__dlpack__())(Tensor([1]))


def test_a_path_gives_a_tensor_on_disk_and_assign_writes_the_file(tmp_path):
    path = tmp_path / "Some File.bin"
    path.write_bytes(bytes(range(8)))
    x = Tensor(path)
    before = x[2:4].to("CPU")
    x[2:4].assign(Tensor([9, 9]))
    assert (x.device, x.dtype) == (f"DISK:{path}", dtypes.uint8)
    assert list(path.read_bytes()) == x.tolist() == [0, 1, 9, 9, 4, 5, 6, 7]
    assert before.tolist() == [2, 3]
    assert Tensor.from_file(path, "CPU", "uint16").tolist()[:2] == [256, 9 * 257]


def test_moving_to_disk_writes_the_file_and_copies_stay_off_it(tmp_path):
    path = tmp_path / "x"
    x = Tensor([1.5, 2.5]).to(f"disk:{path}")
    for twin in (copy.deepcopy(x), pickle.loads(pickle.dumps(x)), Tensor(x), x.clone()):
        twin += 1
    assert np.fromfile(path, np.float32).tolist() == [1.5, 2.5]
    Tensor([7], f"DISK:{tmp_path / 'y'}")
    assert np.fromfile(tmp_path / "y", np.int32).tolist() == [7]


def test_empty_on_disk_opens_the_file_and_other_factories_fill_it(tmp_path):
    name = f"DISK:{tmp_path / 'x'}"
    Tensor.arange(3, device=name).zeros_like()
    assert Tensor.empty(4, device=name, dtype="int32").tolist() == [0, 1, 2, 0]


def test_bad_files_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        Tensor(tmp_path / "absent")
    (tmp_path / "odd").write_bytes(b"abc")
    with pytest.raises(ShapeError, match="3 bytes"):
        Tensor(tmp_path / "odd", dtype="float32")
    with pytest.raises(DeviceError, match="DISK:path"):
        Tensor([1], "DISK")
    (tmp_path / "empty").touch()
    assert Tensor(tmp_path / "empty").tolist() == []


def test_a_write_through_one_tensor_spares_what_was_built_from_another(tmp_path):
    x = Tensor([1.0, 2.0])
    twin, doubled = Tensor.from_dlpack(x), x * 2
    twin += 1
    assert (doubled.tolist(), x.tolist(), type(x.numpy())) == ([2, 4], [2, 3], np.ndarray)
    (path := tmp_path / "x").write_bytes(b"ab")
    loaded = Tensor(path).to("CPU")
    Tensor(path).assign(0)
    assert (bytes(loaded.data()), path.read_bytes()) == (b"ab", bytes(2))


def test_memory_cannot_become_shared_inside_a_jitted_body():
    with pytest.raises(JitError, match="from_dlpack: cannot share"):
        TinyJit(lambda: Tensor.from_dlpack(np.ones(1)))()


def test_numpy_functions_take_tensors():
    x = Tensor([1.0, 3.0])
    assert (np.mean(x), np.concatenate([x, x]).tolist()) == (2, [1, 3, 1, 3])
