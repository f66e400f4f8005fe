"""Kernels keep within what a device says that it has. Each test makes a driver claim less."""

import re
from dataclasses import replace

import kernel_set
import numpy as np
import pytest
from kernel_set import DTYPES, KERNELS, PLANS

from tinygrad import Tensor
from tinygrad.codegen.gpu import driver
from tinygrad.errors import DeviceError, DTypeError
from tinygrad.program import cache as programs
from tinygrad.runtime.registry import runtime_for

NO_LONGS = {"has_int64": False, "has_float64": False}
NOTHING_BUT_WORDS = {"has_small_ints": False, **NO_LONGS}
CRAMPED = {"group_size": 24, "shared_bytes": 512, "max_groups": (7, 65535), "max_arguments": 16}
WITHOUT_FLOAT64 = [name for name in KERNELS if name != "float64"]


@pytest.fixture
def restrict(monkeypatch):
    """Changes a device's target. Gives the target, and the list that its launches will go to."""

    def change(device, **changes):
        runtime, calls = runtime_for(device), []
        link = runtime.link
        monkeypatch.setattr(runtime, "gpu", replace(runtime.gpu, **changes))
        monkeypatch.setattr(runtime, "link", lambda new, *r: calls.extend(new) or link(new, *r))
        programs.clear()
        return runtime.gpu, calls

    yield change
    programs.clear()


@pytest.mark.parametrize(
    ("changes", "names", "absent"),
    [
        ({"has_small_ints": False}, list(DTYPES), "Int8|Int16|BitAccess"),
        (NO_LONGS, ["int8", "int64", "uint64", "float32", "trigonometry"], "Int64|Float64"),
        (NOTHING_BUT_WORDS, WITHOUT_FLOAT64, r"Int\d|Float64|BitAccess"),
        ({"subgroup_size": 1}, ["row sums", "split sum", "softmax", "int8"], "GroupNonUniform"),
    ],
    ids=["small integers", "int64", "either", "subgroups"],
)
@pytest.mark.slow
def test_vulkan_does_without_a_feature(vulkan, restrict, changes, names, absent):
    target, calls = restrict(vulkan, **changes)
    kernel_set.check(*names)
    assert calls
    for name in names:
        for source in kernel_set.sources(name, "spirv", target):
            assert not re.search(rf"OpCapability \w*({absent})", source.text)


def test_draws_are_the_same_without_int64(vulkan, restrict):
    def drawn():
        Tensor.manual_seed(0)
        weights, wide = Tensor.arange(50), Tensor.randint(9, high=2**62 + 1)
        picks = [weights.multinomial(9, True), weights.multinomial(9), Tensor.randperm(9)]
        return [x.tolist() for x in (*picks, Tensor.randint(9), wide)]

    expected = drawn()
    _, calls = restrict(vulkan, **NO_LONGS)
    assert drawn() == expected and calls


def test_opencl_does_without_int64(opencl, restrict):
    names = ["int64", "uint64", "trigonometry"]
    target, calls = restrict(opencl, **NO_LONGS)
    kernel_set.check(*names)
    assert calls
    for name in names:
        for source in kernel_set.sources(name, "opencl", target):
            assert not re.search(r"long|double|\dU?L\b", source.text)


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_pairs_of_words_give_what_real_64_bit_integers_do(vulkan, restrict, dtype):
    restrict(vulkan, **NO_LONGS)
    rng = np.random.default_rng(0)
    a, b = (
        rng.integers(0, 1 << 64, 4096, np.uint64).view(dtype)
        >> rng.integers(0, 64, 4096).astype(dtype)
        for _ in range(2)
    )

    def results(device):
        x, y = Tensor(a, device), Tensor(b, device)
        outputs = [x * y, x - y, x // y, x % y, x <= y, x << (y & 63), x >> (y & 63), x.float()]
        outputs += [(x >> 1).float().cast(dtype), x + (1 << 40), x.sort()[0], x.cast("bfloat16")]
        Tensor.realize(*outputs)
        return [output.numpy() for output in outputs]

    for number, (got, wanted) in enumerate(zip(results(vulkan), results("NUMPY"), strict=True)):
        np.testing.assert_array_equal(got, wanted, f"output {number}")


def test_float64_is_refused_by_name_and_float32_still_works(gpu_device, restrict):
    restrict(gpu_device, has_float64=False)
    x = Tensor(np.float64([1, 2]))
    with pytest.raises(DTypeError, match="has no float64"):
        (x + 1).realize()
    assert (Tensor(x.numpy(), dtype="float32") + 1).tolist() == [2, 3]


def test_a_cramped_device_runs_every_plan(vulkan, restrict):
    target, calls = restrict(vulkan, **CRAMPED)
    kernel_set.check(*PLANS, "int64", "float64")
    assert max(call.threads for call in calls) <= target.group_size
    assert max(len(call.args) for call in calls) <= target.max_arguments
    across, down = zip(*(target.grid(call.items) for call in calls), strict=True)
    assert max(across) <= target.max_groups[0] and max(down) > 1


@pytest.mark.parametrize("shared_bytes", [256, 512, 4096])
def test_shared_memory_stays_within_the_limit(shared_bytes):
    target = replace(kernel_set.TYPICAL, shared_bytes=shared_bytes, subgroup_size=1)
    sizes = {"float": 4, "int": 4, "double": 8, "long": 8, "char": 1, "short": 2}
    array = re.compile(r"__local .*?(\w+) __attribute__\S+ \w+\[(\d+)\]")
    used = [
        sum(sizes[t] * int(n) for t, n in array.findall(source.text))
        for name in [*PLANS, "int64", "float64"]
        for source in kernel_set.sources(name, "opencl", target)
    ]
    assert 0 < max(used) <= shared_bytes


def test_the_indices_of_huge_tensors_work_in_every_plan(vulkan, restrict, monkeypatch):
    monkeypatch.setattr(driver, "NARROW_INDEX_LIMIT", 0)
    target, _ = restrict(vulkan, name="with 64-bit indices")  # which keeps cached kernels apart
    kernel_set.check(*PLANS, "int8")
    assert "Int64" in kernel_set.sources("short rows", "spirv", target)[0].text


def test_a_launch_is_folded_into_two_axes(gpu_device, restrict):
    restrict(gpu_device, max_groups=(3, 65535))
    kernel_set.check("map of several points a thread", "tiles with tails", "row sums")


def test_a_launch_that_fits_no_grid_is_refused_clearly(gpu_device, restrict):
    restrict(gpu_device, max_groups=(2, 2))
    with pytest.raises(DeviceError, match="too large for this device"):
        (Tensor(np.ones(50_000, np.float32)) + 1).realize()
    assert (Tensor([1.0, 2.0]) + 1).tolist() == [2, 3]


@pytest.mark.parametrize("most", [8, 16])
def test_a_kernel_with_too_many_arguments_is_split(vulkan, restrict, most):
    _, calls = restrict(vulkan, max_arguments=most)
    arrays = np.random.default_rng(0).integers(-3, 4, (40, 9)).astype(np.float32)
    parts = [Tensor(array) for array in arrays]
    total, stacked = sum(part * (n + 2) for n, part in enumerate(parts)), Tensor.stack(*parts)
    ranked = sum(parts[:7]).sort()[0]
    Tensor.realize(total, stacked, ranked)
    np.testing.assert_array_equal(total.numpy(), np.arange(2, 42) @ arrays)
    np.testing.assert_array_equal(stacked.numpy(), arrays)
    np.testing.assert_array_equal(ranked.numpy(), np.sort(arrays[:7].sum(0)))
    assert max(len(call.args) for call in calls) <= most


def test_products_are_right_when_pipelined_as_on_a_real_gpu(opencl, restrict):
    _, calls = restrict(opencl, **kernel_set.PIPELINED)
    kernel_set.check(*kernel_set.PRODUCTS)
    assert calls


def test_vulkan_pipelines_products_without_vectors(vulkan, restrict):
    _, calls = restrict(vulkan, is_pipelined=True)
    kernel_set.check(*kernel_set.PRODUCTS)
    assert calls
