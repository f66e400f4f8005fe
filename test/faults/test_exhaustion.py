"""Running out of memory, of stack and of room for code. `extra/endurance.py` has the long runs."""

import ctypes
import gc
import sys
import weakref

import numpy as np
import pytest
from checkers import run_python

from tinygrad import Tensor, TinyJit, nn
from tinygrad.runtime import llvm
from tinygrad.runtime.host import cpu_target

HUGE = 1 << 50


@pytest.mark.parametrize(
    "device", ["CPU", pytest.param("C", marks=pytest.mark.posix), "NUMPY"], indirect=True
)
def test_too_large_a_tensor_raises_with_its_size_and_device(device):
    for attempt in (Tensor.ones(HUGE).realize, lambda: Tensor.empty(HUGE)):
        with pytest.raises(MemoryError, match=f"device .*{device}.* {4 * HUGE:,} bytes"):
            attempt()
    assert Tensor.ones(3).sum().item() == 3


@pytest.mark.parametrize("devices", [None, ("CPU:0", "CPU:1")])
@pytest.mark.parametrize("wrap", [TinyJit, lambda step: step], ids=["jit", "eager"])
def test_a_step_that_does_not_fit_loses_no_weight(wrap, devices):
    w = Tensor.ones(4, 4, device="CPU")
    norm = nn.BatchNorm(4, affine=False)
    params = [w.shard_(devices, 1) if devices else w, *nn.state.get_parameters(norm)]
    opt = nn.optim.SGD(params, 0.25)

    @wrap
    @Tensor.train()
    def step(batch):
        opt.zero_grad()
        x = Tensor.rand(batch, 1, 4, device=w.device) * 0 + Tensor.ones(batch, 4, device=w.device)
        norm(x.reshape(-1, 4))
        (x @ w.T).contiguous().mean().backward()
        opt.step()

    step(2)
    before = w.numpy()
    with pytest.raises(MemoryError):
        step(1 << 22)
    np.testing.assert_array_equal(w.numpy(), before)
    step(2)
    np.testing.assert_array_equal(w.numpy(), 2 * before - 1)
    assert norm.num_batches_tracked.item() == 2


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS and /proc")
@pytest.mark.posix
def test_caches_are_released_before_memory_runs_out():
    source = """
        import gc, resource
        from tinygrad import Tensor

        def total(mebibytes):
            return Tensor.ones(mebibytes << 18).contiguous().realize().max().item()

        total(350)  # compiled while there is room
        total(100)  # now idle in the pool
        Tensor.ones(100 << 18).contiguous().flip(0).max().item()  # and this in the arena
        gc.disable()
        garbage = [Tensor.ones(150 << 18).contiguous().realize()]
        garbage.append(garbage)
        del garbage
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (40 << 20), -1))
        print(total(350))
    """
    assert run_python(source, DEV="CPU").stdout == "1.0\n"


@pytest.mark.parametrize(
    ("device", "length"), [("NUMPY", 20_000), ("CPU", 3000)], indirect=["device"]
)
def test_a_long_chain_and_its_gradient_need_no_deep_stack(device, length):
    x = Tensor([1.0, 2.0], requires_grad=True)
    y = x
    for i in range(length):
        y = -y if i % 2 else y.flip(0)
    assert y.tolist() == [1, 2]
    (y * Tensor([3.0, 4.0])).sum().backward()
    assert x.grad.tolist() == [3, 4]


def test_the_linker_is_freed_with_the_last_of_its_code():
    target = cpu_target("native", 1)
    binary = llvm.compile_object("define void @f() {\nret void\n}", target)
    loaded = [llvm.load_object(binary, "f")]
    first = weakref.ref(llvm._jit((next(llvm._library_numbers) - 1) // llvm.LIBRARIES_PER_JIT))
    loaded += [llvm.load_object(binary, "f") for _ in range(llvm.LIBRARIES_PER_JIT)]
    gc.collect()
    assert first() is None
    assert ctypes.CFUNCTYPE(None)(loaded[0].addresses[0])() is None  # the code outlives its handle
