"""What every GPU runtime promises: ordered work, pooled memory, timers and a disk cache."""

import re

import numpy as np
import pytest
from checkers import run_python

from tinygrad import Context, GlobalCounters, Tensor, TinyJit
from tinygrad.runtime.registry import runtime_for

COUNT_COMPILES = """
    import sys
    from tinygrad import Device, Tensor
    from tinygrad.runtime.registry import runtime_for

    runtime, compiled = runtime_for(Device.DEFAULT), []
    compile = runtime.compile
    runtime.compile = lambda sources, target: compiled.append(1) or compile(sources, target)
    x = Tensor([[1.0, 2.0], [3.0, 4.0]])
    print((x @ x).sum().item(), bool(compiled), "tinygrad.schedule" in sys.modules)
"""
COLD, WARM = ["54.0", "True", "True"], ["54.0", "False", "False"]


@pytest.mark.slow
def test_a_warm_start_compiles_nothing_and_damage_heals(gpu_device, tmp_path):
    def start():
        done = run_python(COUNT_COMPILES, DEV=gpu_device, CACHE="1", CACHE_DIR=str(tmp_path))
        return done.stdout.split()

    assert (start(), start()) == (COLD, WARM)
    for entry in tmp_path.iterdir():
        entry.write_bytes(entry.read_bytes()[:-9])
    assert start() == COLD


def test_data_stays_on_the_device_between_kernels(gpu_device, monkeypatch):
    x, runtime = Tensor(np.ones((8, 8), np.float32)).realize(), runtime_for(gpu_device)
    with monkeypatch.context() as patch:
        upload = runtime.upload  # a few words of arguments may go up, but no tensor
        patch.setattr(
            runtime,
            "upload",
            lambda to, data: upload(to, data) if len(data) < 64 else pytest.fail("it uploaded"),
        )
        for name in ("download", "synchronize"):
            patch.setattr(runtime, name, lambda *_, name=name: pytest.fail(f"it called {name}"))
        for _ in range(3):
            x = (x @ x).realize()
    assert x.tolist() == [[8**7] * 8] * 8


def test_memory_is_reused_while_earlier_work_is_in_flight(gpu_device):
    ones = Tensor(np.ones((128, 128), np.float32))
    step = TinyJit(lambda x: (x @ ones).max())
    array, results = np.empty((128, 128), np.float32), []
    for n in range(100):
        array[:] = n
        results.append(step(Tensor(array)))
    assert [result.item() for result in results] == [128 * n for n in range(100)]


def test_a_freed_block_is_handed_out_again(gpu_device):
    runtime = runtime_for(gpu_device)
    places = set()
    for _ in range(20):
        block = runtime.allocate(12345).block
        places.add(block if gpu_device == "CL" else int(block))
    assert len(places) <= 2


def test_debug_2_reports_the_devices_times(gpu_device, capsys):
    x, before = Tensor(np.ones((128, 128), np.float32)), GlobalCounters.time_sum_s
    with Context(DEBUG=2):
        (x @ x).realize()
    (microseconds,) = re.findall(
        rf"{gpu_device} +\d+ contract\S+ +(\S+) us", capsys.readouterr().err
    )
    assert (
        0 < float(microseconds) == pytest.approx((GlobalCounters.time_sum_s - before) * 1e6, abs=1)
    )


@pytest.mark.parametrize("is_temporary", [False, True])
def test_running_out_of_memory_raises_and_harms_nothing(gpu_device, is_temporary):
    x, used = Tensor([1.0, 2.0]).realize(), GlobalCounters.mem_used
    huge = (x.reshape(2, 1, 1).expand(2, 1 << 18, 1 << 18) + 1).contiguous()
    with pytest.raises(MemoryError, match=f"device {gpu_device}: out of memory"):
        (huge.flip(1)[:, :3, :3] if is_temporary else huge).realize()
    del huge
    assert GlobalCounters.mem_used <= used
    assert (x + 1).tolist() == [2, 3]


@pytest.mark.slow
def test_vulkan_recovers_when_its_heap_fills_up(vulkan):
    source = """
        import numpy as np, pytest
        from tinygrad import Tensor
        from tinygrad.runtime.registry import runtime_for

        api, sizes = runtime_for("VULKAN").api, {}
        allocate, free = api.AllocateMemory, api.FreeMemory

        def limited(device, info, allocator, result):
            if sum(sizes.values()) + info.allocationSize > 200 << 20:
                raise MemoryError
            allocate(device, info, allocator, result)
            sizes[result._obj.value] = info.allocationSize

        api.AllocateMemory = limited
        api.FreeMemory = lambda device, memory, _: (sizes.pop(memory, 0), free(device, memory, _))

        x, kept = Tensor(np.zeros(2 << 20, np.int32)), []
        with pytest.raises(MemoryError, match="device VULKAN: out of memory: cannot allocate"):
            for n in range(100):
                kept.append((x + (n + 2)).realize())
        print(len(kept) >= 15, kept[-1].numpy()[-1] == len(kept) + 1)
        del kept, x
        print(Tensor(np.full(70 << 18, 2, np.int32)).max().item())  # larger than any idle chunk
    """
    assert run_python(source, DEV=vulkan).stdout.split() == ["True", "True", "2"]


@pytest.mark.posix
def test_a_forked_child_is_refused_and_the_parent_carries_on(gpu_device):
    source = """
        import os
        from tinygrad import Tensor
        from tinygrad.errors import DeviceError

        x = (Tensor([1.0]) + 1).realize()
        if os.fork() == 0:
            for attempt in (x.item, (x + 1).realize, lambda: Tensor([1], f"{x.device}:1")):
                try:
                    attempt()
                except DeviceError as error:
                    print("after a fork" in str(error), flush=True)
            os._exit(0)
        os.wait()
        print((x + 1).item())
    """
    assert run_python(source, DEV=gpu_device).stdout.split() == ["True"] * 3 + ["3.0"]
