"""The CUDA runtime's order of calls and its errors, with real NVRTC and a double of the driver."""

import gc
import importlib
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from checkers import missing
from cuda_double import KERNEL_MILLISECONDS, Driver

from tinygrad import Context, Device, GlobalCounters, Tensor, TinyJit, scan, while_loop
from tinygrad.errors import CompilerError, DeviceError
from tinygrad.program import cache as programs
from tinygrad.runtime import nvrtc
from tinygrad.runtime.registry import runtime_for

MIB = 1 << 20
BINDINGS = "cuda.bindings.driver"
# A device starts once in a process, so each test takes a new index, beyond any real GPU's.
indices = itertools.count(100)


@pytest.fixture
def name():
    return f"CUDA:{next(indices)}"


@pytest.fixture
def driver(monkeypatch):
    try:
        nvrtc.version()
    except DeviceError as error:
        missing(str(error))
    double, compile_cubin = Driver(importlib.import_module(BINDINGS)), nvrtc.compile_cubin

    def compile_and_remember(source, architecture):
        cubin = compile_cubin(source, architecture)
        double.sources[cubin] = source
        return cubin

    monkeypatch.setitem(sys.modules, BINDINGS, double)
    monkeypatch.setattr(nvrtc, "compile_cubin", compile_and_remember)
    double.use_another_context()
    theirs = double.current
    with Context(CACHE=0):
        yield double
    assert double.current == theirs, "the thread's context was not put back"


def numbers(*shape, seed=0):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(np.float32)


def two_products(a):
    return (a @ a) @ a + 1


def run_checked(function, name, seed):
    a = numbers(8, 8, seed=seed)
    np.testing.assert_array_equal(function(Tensor(a, name).realize()).numpy(), two_products(a))


def test_loops_move_their_arguments_from_step_to_step(driver, name):
    def run(xs):
        _, totals = scan(lambda total, x: (total + x, total), xs[0], xs, reverse=True)
        return while_loop(lambda x: x.abs().max() < 1000, lambda x: x * 2, totals)

    for seed in range(3):
        found, expected = (run(Tensor(numbers(6, 3, seed=seed), own)) for own in (name, "NUMPY"))
        assert found.tolist() == expected.tolist()


def launches(driver):
    return [call for call in driver.take_log() if "Launch" in call or "Capture" in call]


@pytest.mark.parametrize(
    "formula",
    [lambda a: a * 3 - a[::-1], lambda a: a.sum(1), lambda a: a @ a.T, lambda a: a.cumsum(1)],
    ids=["map", "reduction", "product", "scan"],
)
def test_kernels_get_the_right_arguments(driver, name, formula):
    a = numbers(37, 300)
    np.testing.assert_array_equal(formula(Tensor(a, name)).numpy(), formula(a))


def test_a_launch_too_wide_for_the_grid_takes_a_second_axis(driver, name):
    driver.max_grid_x, a = 3, numbers(2500)
    np.testing.assert_array_equal((Tensor(a, name) + 1).numpy(), a + 1)


def test_the_host_waits_only_to_read(driver, name):
    result = (Tensor([1.0, 2.0], name) * 2).realize()
    assert driver.pending and "cuStreamSynchronize" not in driver.take_log()
    assert result.tolist() == [2, 4]
    assert driver.take_log() == ["cuMemcpyDtoHAsync", "cuStreamSynchronize"]


def test_a_program_is_launched_then_captured_then_replayed(driver, name):
    jitted, seen = TinyJit(two_products), []
    for seed in range(5):
        run_checked(jitted, name, seed)
        seen.append(launches(driver))
    direct = ["cuLaunchKernel"] * 2
    capture = ["cuStreamBeginCapture", *direct, "cuStreamEndCapture", "cuGraphLaunch"]
    assert [calls for calls, _ in itertools.groupby(seen)] == [direct, capture, ["cuGraphLaunch"]]
    assert seen.count(capture) == 1 and not driver.live()["graph"]


def test_replays_that_are_queued_together_keep_their_own_arguments(driver, name):
    jitted, arrays = TinyJit(two_products), [numbers(8, 8, seed=seed) for seed in range(6)]
    results = [jitted(Tensor(a, name).realize()).realize() for a in arrays]
    assert "cuStreamSynchronize" not in driver.log
    for result, a in zip(results, arrays, strict=True):
        np.testing.assert_array_equal(result.numpy(), two_products(a))


def test_debug_2_times_each_kernel_with_events(driver, name, capsys):
    before = GlobalCounters.time_sum_s
    with Context(DEBUG=2):
        run_checked(two_products, name, 0)
    assert capsys.readouterr().err.count(f" {KERNEL_MILLISECONDS * 1000:.1f} us") == 2
    assert GlobalCounters.time_sum_s - before == pytest.approx(2 * KERNEL_MILLISECONDS / 1000)
    assert driver.log.count("cuEventCreate") == 3 and not driver.live()["event"]


def test_beam_checks_and_times_other_plans(driver, name, monkeypatch, capsys):
    monkeypatch.setattr("tinygrad.compiler.beam.search.clock", lambda: len(driver.sources))
    a = numbers(4, 70)
    with Context(BEAM=1, BEAM_SECONDS=1, DEBUG=1):
        np.testing.assert_array_equal(Tensor(a, name).sum(1).numpy(), a.sum(1))
    assert "250.0 us, and the default is the best of 2 plans" in capsys.readouterr().err
    assert driver.log.count("cuEventElapsedTime") > 2 * 5 and not driver.live()["event"]


def test_a_steady_loop_allocates_nothing(driver, name):
    for seed in range(3):
        run_checked(two_products, name, seed)
    assert "cuMemAlloc" in driver.take_log()
    run_checked(two_products, name, 3)
    assert not {"cuMemAlloc", "cuMemFree", "cuModuleLoadData"} & set(driver.take_log())


def test_code_is_destroyed_with_its_program_once_the_stream_is_idle(driver, name):
    for _ in range(3):
        two_products(Tensor(numbers(8, 8), name)).realize()
    programs.clear()
    gc.collect()
    assert driver.pending and driver.live()["module"] and driver.live()["executable"]
    Device[name].synchronize()
    assert not driver.live()["module"] and not driver.live()["executable"]


def test_a_thread_without_a_context_is_left_without_one(driver, name):
    def work(seed):
        run_checked(two_products, name, seed)
        return driver.current

    work(0)
    with ThreadPoolExecutor(1) as pool:
        assert list(pool.map(work, [1, 2])) == [0, 0]


def test_the_context_is_put_back_after_ctrl_c(driver, name):
    def interrupted(stream):
        raise KeyboardInterrupt

    theirs, driver.cuStreamSynchronize = driver.current, interrupted
    with pytest.raises(KeyboardInterrupt):
        Device[name].synchronize()
    assert driver.current == theirs


@pytest.mark.parametrize("is_pinned", [False, True])
def test_host_memory_may_change_as_soon_as_it_is_uploaded(driver, name, is_pinned):
    data, buffer = np.ones(100, np.uint8), runtime_for(name).allocate(100)
    driver.pinned += [data] * is_pinned
    buffer.write(data)
    data[:] = 0
    assert buffer.copy().read().tolist() == [1] * 100


def test_out_of_memory_is_an_error_and_work_carries_on(driver, name):
    driver.memory = 4 * MIB
    held = Tensor(np.ones(3 * MIB, np.uint8), name).realize()
    with pytest.raises(MemoryError, match=f"{name}: out of memory: cannot allocate 3,145,728"):
        (held + 1).realize()
    assert (held[:2] + 1).tolist() == [2, 2]


def test_a_size_beyond_the_device_never_reaches_the_driver(driver, name):
    with pytest.raises(MemoryError, match="out of memory"):
        runtime_for(name).allocate(1 << 70)
    assert "cuMemAlloc" not in driver.log


def test_idle_memory_is_freed_to_make_room(driver, name):
    driver.memory = 8 * MIB
    Tensor(np.ones(2 * MIB, np.uint8), name).realize()
    assert Tensor(np.ones(7 * MIB, np.uint8), name).realize().numpy().all()
    assert driver.log.count("cuMemFree") == 1


@pytest.mark.parametrize("call", ["cuModuleLoadData", "cuGraphInstantiate"])
def test_idle_memory_is_freed_when_the_driver_needs_it_for_code(driver, name, call):
    Tensor(np.ones(MIB, np.uint8), name).realize()
    driver.fail(call, "OUT_OF_MEMORY")
    for seed in range(3):
        run_checked(two_products, name, seed)
    assert "cuMemFree" in driver.log


@pytest.mark.parametrize(
    ("call", "after"),
    [("cuStreamBeginCapture", 0), ("cuLaunchKernel", 1), ("cuGraphInstantiate", 0)],
)
def test_a_failed_capture_leaves_the_stream_usable(driver, name, call, after):
    run_checked(two_products, name, 0)
    driver.fail(call, "INVALID_VALUE", after)
    with pytest.raises(DeviceError, match=f"{call} failed with CUDA_ERROR_INVALID_VALUE"):
        run_checked(two_products, name, 1)
    run_checked(two_products, name, 2)
    assert "cuGraphLaunch" in driver.log and not driver.live()["graph"]


def test_a_module_without_its_function_is_unloaded(driver, name):
    driver.fail("cuModuleGetFunction", "NOT_FOUND")
    with pytest.raises(DeviceError, match="cuModuleGetFunction failed with CUDA_ERROR_NOT_FOUND"):
        (Tensor([1.0], name) * 2).realize()
    Device[name].synchronize()
    assert not driver.live()["module"]


def test_no_driver(driver, name):
    def no_library(flags):
        raise RuntimeError("Failed to dlopen libcuda.so.1")

    driver.cuInit = no_library
    with pytest.raises(DeviceError, match=f"{name}: no NVIDIA driver found"):
        Tensor([1.0], name)


def test_a_device_that_did_not_start_can_be_tried_again(driver, name):
    driver.fail("cuInit", "NO_DEVICE")
    with pytest.raises(DeviceError, match="does not start: CUDA_ERROR_NO_DEVICE"):
        Tensor([1.0], name)
    assert (Tensor([1.0], name) * 2).tolist() == [2]


@pytest.mark.parametrize(
    ("setting", "value", "message"),
    [
        ("devices", 2, "no such index.* 2 CUDA device"),
        ("capability", (7, 0), r"for Double \(sm_70\), only for sm_75 to .*VULKAN or CL"),
        ("version", 11080, "driver is for CUDA 11.*Update the driver"),
    ],
)
def test_an_unusable_device_is_refused_at_the_start(driver, name, setting, value, message):
    setattr(driver, setting, value)
    with pytest.raises(DeviceError, match=message):
        Tensor([1.0], name)
    assert "cuDevicePrimaryCtxRetain" not in driver.log


def test_a_missing_package_names_the_extra(monkeypatch, name):
    monkeypatch.setitem(sys.modules, BINDINGS, None)
    with pytest.raises(DeviceError, match=r'cannot import cuda.*pip install ".\[cuda\]"'):
        Tensor([1.0], name)


def test_a_build_error_quotes_the_compiler(driver):
    with pytest.raises(CompilerError, match='identifier "nowhere" is undefined'):
        nvrtc.compile_cubin("__global__ void kernel() { nowhere(); }", 80)
