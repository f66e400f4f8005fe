"""The validation layer, with its synchronisation checks, has nothing to say about our calls.

It cannot follow memory that a kernel reaches by address, so it sees hazards between copies only.
"""

import re

import pytest
from checkers import missing, run_python

LAYER = "VK_LAYER_KHRONOS_validation"
MARK = "the sound work is over"
SCRIPT = f"""
    import ctypes, gc, os
    import numpy as np
    import kernel_set
    from tinygrad import Context, Device, GlobalCounters, Tensor, TinyJit
    from tinygrad.program import cache as programs
    from tinygrad.runtime.registry import runtime_for
    from tinygrad.runtime.vulkan import heap, runtime as module, structs

    if os.environ["MEMORY"] == "staged":
        module.VulkanRuntime._has_unified_memory = lambda self: False
    module.STAGING_BYTES, heap.CHUNK_BYTES = 1 << 16, 1 << 18
    runtime = runtime_for("VULKAN")

    kernel_set.check(*kernel_set.KERNELS)

    total = Tensor(np.zeros(50_000, np.float32))
    step = TinyJit(lambda x: total.assign(total + x).sum())
    sums = [step(Tensor(np.full(50_000, n, np.float32))) for n in range(20)]
    assert [s.item() for s in sums] == [50_000 * n * (n + 1) // 2 for n in range(20)]
    with Context(DEBUG=2):
        assert step(Tensor(np.ones(50_000, np.float32))).item() == 50_000 * 191
        kernel_set.check("sort")
    assert GlobalCounters.time_sum_s > 0

    twin = runtime.allocate(1000)
    twin.write(np.arange(250, dtype=np.int32))
    assert twin.copy().read().view(np.int32).tolist() == list(range(250))

    (total * 2).realize()  # in flight while its pipeline, its commands and its memory are dropped
    del step, sums, total, twin
    programs.clear()
    gc.collect()
    assert (Tensor([1, 2]) + 1).tolist() == [2, 3]
    Device["VULKAN"].synchronize()

    ctypes.CDLL(None).fflush(None)
    print("{MARK}", flush=True)
    if "VkLayer_khronos_validation" in open("/proc/self/maps").read():
        print("the layer is loaded", flush=True)
    a, b = runtime.take(256), runtime.take(256)
    with runtime.queue.recording() as commands:  # two writes with no barrier, never submitted
        region = structs.BufferCopy(srcOffset=a.offset, dstOffset=b.offset, size=256)
        for _ in range(2):
            runtime.api.CmdCopyBuffer(commands, a.chunk.buffer, b.chunk.buffer, 1, region)
"""
CHECKS = (
    "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT",
    "VALIDATION_CHECK_ENABLE_SYNCHRONIZATION_VALIDATION_QUEUE_SUBMIT",
)


@pytest.mark.parametrize("memory", ["as found", "staged"])
def test_the_layer_is_silent_until_a_barrier_is_left_out(vulkan, memory):
    done = run_python(
        SCRIPT,
        DEV=vulkan,
        MEMORY=memory,
        VK_INSTANCE_LAYERS=LAYER,
        VK_LAYER_ENABLES=":".join(CHECKS),
    )
    sound, _, faulty = done.stdout.partition(MARK)
    if "the layer is loaded" not in faulty:
        missing(f"{LAYER} was not found. On Debian, install vulkan-validationlayers")
    assert sound == ""
    assert not re.search("VUID|SYNC-|Validation", done.stderr)
    assert "SYNC-HAZARD-WRITE-AFTER-WRITE" in faulty
