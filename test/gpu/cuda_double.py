"""A stand-in for the CUDA driver that enforces the API's rules and really runs the kernels.

Device memory is host memory. A stream does no work until it is waited for, the latest that a real
one may. A module is the CUDA C that its cubin came from, built by the C compiler, with a coroutine
for each thread of a block. A broken rule raises AssertionError.
"""

import ctypes
import functools
import itertools
import os
import shlex
import subprocess
import tempfile
import threading
from collections import Counter
from pathlib import Path

import numpy as np

GARBAGE = 0xCD
KERNEL_MILLISECONDS = 0.25  # the device's clock moves by this much for each kernel
NEEDS_NO_CONTEXT = ("cuInit", "cuDriver", "cuDevice", "cuCtx")
LEGAL_IN_CAPTURE = ("cuLaunchKernel", "cuStreamEndCapture", "cuCtxSetCurrent")

SHIM = r"""
#include <math.h>
#include <ucontext.h>
#define __global__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_assume(fact)
#define __launch_bounds__(threads)
#define __shared__ static
#define PUN(from, to, x) ((union { from a; to b; }){x}).b
#define __uint_as_float(x) PUN(unsigned, float, x)
#define __float_as_uint(x) PUN(float, unsigned, x)
#define __longlong_as_double(x) PUN(long long, double, x)
#define __double_as_longlong(x) PUN(double, long long, x)
#define __syncthreads() swapcontext(&fibers[threadIdx.x], &scheduler)
#define __shfl_xor_sync(mask, value, lane) ({                                       \
    static __typeof__(value) lanes[1024];                                           \
    lanes[threadIdx.x] = value; __syncthreads();                                    \
    __typeof__(value) theirs = lanes[threadIdx.x ^ (lane)]; __syncthreads(); theirs; })

static struct { unsigned x, y; } gridDim, blockIdx, threadIdx;
static ucontext_t scheduler, fibers[1024];
static char stacks[1024][1 << 15], is_done[1024];
static void (*kernel)(const void *);
static const void *table;
static void thread(void) { kernel(table); is_done[threadIdx.x] = 1; }

void launch(void *function, const void *arguments, unsigned x, unsigned y, unsigned threads) {
  kernel = function, table = arguments, gridDim.x = x, gridDim.y = y;
  for (unsigned block = 0; block < x * y; block++) {
    blockIdx.x = block % x, blockIdx.y = block / x;
    for (unsigned t = 0; t < threads; t++) {
      getcontext(&fibers[t]);
      fibers[t].uc_stack = (stack_t){.ss_sp = stacks[t], .ss_size = sizeof stacks[t]};
      fibers[t].uc_link = &scheduler, is_done[t] = 0;
      makecontext(&fibers[t], thread, 0);
    }
    for (int is_running = 1; is_running--;)
      for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++)
        if (!is_done[threadIdx.x]) is_running = 1, swapcontext(&scheduler, &fibers[threadIdx.x]);
  }
}
"""


@functools.cache
def build(source):
    with tempfile.TemporaryDirectory() as folder:
        library = str(Path(folder, "module.so"))
        flags = ["-shared", "-fPIC", "-ffp-contract=off", "-xc", "-", "-lm", "-o", library]
        text = SHIM + source.replace('extern "C"', "")
        compiler = shlex.split(os.environ.get("CC") or "cc")
        subprocess.run([*compiler, *flags], input=text.encode(), check=True)
        return ctypes.CDLL(library)


class Refusal(Exception):
    """Becomes the status of the call."""


class Driver:
    """Takes the place of `cuda.bindings.driver`, whose enums it borrows."""

    def __init__(self, bindings):
        self._bindings = bindings
        self.devices, self.version, self.capability, self.memory = 10_000, 99_000, (8, 0), 64 << 20
        self.max_grid_x = 2**31 - 1
        self.sources = {}  # by cubin
        self.log = []
        self.pending = []
        self.pinned = []  # host arrays
        self._failures = {}
        self._handles, self._numbers = {}, itertools.count(1)
        self._blocks, self._freed = {}, []
        self._thread, self._primary = threading.local(), None
        self._is_started, self._capture, self._clock = False, None, 0.0

    def __getattr__(self, name):
        if name.startswith("CU"):
            return getattr(self._bindings, name)
        if not name.startswith("cu"):
            raise AttributeError(name)
        assert hasattr(self._bindings, name), f"the bindings have no {name}"
        return functools.partial(self._call, name, getattr(self, f"_{name}"))

    def _call(self, name, function, *args):
        self.log.append(name)
        assert self._is_started or name == "cuInit", f"{name} before cuInit"
        if not name.startswith(NEEDS_NO_CONTEXT):
            assert self.current == self._primary, f"{name} outside the device's context"
        assert self._capture is None or name in LEGAL_IN_CAPTURE, f"{name} during capture"
        # As in the bindings, a call gives as many values when it fails as when it works.
        returns = getattr(self._bindings, name).__doc__.partition("Returns\n")[2]
        has_result = " : " in returns.partition("See Also")[0]
        try:
            if self._failures.get(name) and (status := self._failures[name].pop(0)):
                self._is_capture_valid = False
                raise Refusal(status)
            status, result = self.CUresult.CUDA_SUCCESS, function(*args)
        except Refusal as refusal:
            status, result = getattr(self.CUresult, f"CUDA_ERROR_{refusal}"), None
        return (status, result) if has_result else (status,)

    # For tests

    def fail(self, name, status, after=0):
        self._failures[name] = [None] * after + [status]

    def take_log(self):
        log, self.log = self.log, []
        return [name for name in log if not name.startswith(("cuCtx", "cuMemHostGetFlags"))]

    def live(self):
        return Counter(kind for kind, _ in self._handles.values())

    @property
    def current(self):
        return getattr(self._thread, "context", 0)

    def use_another_context(self):
        """As another library does, on another device."""
        self._thread.context = self._new("context")

    # Rules

    def _new(self, kind, value=None):
        self._handles[handle := next(self._numbers)] = kind, value
        return handle

    def _get(self, kind, handle):
        assert self._handles.get(handle, [None])[0] == kind, f"{handle} is not a live {kind}"
        return self._handles[handle][1]

    def _destroy(self, kind, handle):
        self._get(kind, handle)
        assert kind == "graph" or not self.pending, f"{kind} destroyed while the stream is busy"
        del self._handles[handle]

    def _check_range(self, address, nbytes):
        blocks = self._blocks.items()
        is_inside = any(at <= address and address + nbytes <= at + b.size for at, b in blocks)
        assert is_inside, f"{nbytes} bytes at {address:#x} are not in one allocation"

    def _enqueue(self, stream, work):
        self._get("stream", stream)
        (self.pending if self._capture is None else self._capture).append(work)

    # Devices

    def _cuInit(self, flags):
        assert flags == 0
        self._is_started = True

    def _cuDriverGetVersion(self):
        return self.version

    def _cuDeviceGetCount(self):
        return self.devices

    def _cuDeviceGet(self, index):
        assert 0 <= index < self.devices
        return self._new("device")

    def _cuDeviceGetName(self, length, device):
        self._get("device", device)
        return b"Double\0".ljust(length, b"?")

    def _cuDeviceGetAttribute(self, attribute, device):
        self._get("device", device)
        return {
            "COMPUTE_CAPABILITY_MAJOR": self.capability[0],
            "COMPUTE_CAPABILITY_MINOR": self.capability[1],
            "MAX_THREADS_PER_BLOCK": 1024,
            "MAX_SHARED_MEMORY_PER_BLOCK": 48 << 10,
            "MAX_GRID_DIM_X": self.max_grid_x,
            "MAX_GRID_DIM_Y": 65535,
            "MULTIPROCESSOR_COUNT": 4,
            "WARP_SIZE": 32,
        }[attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def _cuDeviceTotalMem(self, device):
        self._get("device", device)
        return self.memory

    def _cuDevicePrimaryCtxRetain(self, device):
        self._get("device", device)
        self._primary = self._new("context")
        return self._bindings.CUcontext(self._primary)

    def _cuCtxGetCurrent(self):
        return self._bindings.CUcontext(self.current)

    def _cuCtxSetCurrent(self, context):
        if handle := int(context):
            self._get("context", handle)
        self._thread.context = handle

    def _cuStreamCreate(self, flags):
        assert not self.live()["stream"], "the double has only one queue"
        return self._new("stream")

    def _cuStreamSynchronize(self, stream):
        self._get("stream", stream)
        while self.pending:
            self.pending.pop(0)()

    # Memory

    def _cuMemAlloc(self, nbytes):
        assert 0 < nbytes < 2**64
        if nbytes + sum(block.size for block in self._blocks.values()) > self.memory:
            raise Refusal("OUT_OF_MEMORY")
        block = np.full(nbytes, GARBAGE, np.uint8)
        self._blocks[block.ctypes.data] = block
        return block.ctypes.data

    def _cuMemFree(self, address):
        assert address in self._blocks, "not the start of a live allocation"
        assert not self.pending, "memory freed while the stream is busy"
        self._freed.append(self._blocks.pop(address))  # kept, so that no address comes twice
        self._freed[-1].fill(GARBAGE)

    def _is_pinned(self, address):
        return any(0 <= address - array.ctypes.data < array.nbytes for array in self.pinned)

    def _cuMemHostGetFlags(self, address):
        if not self._is_pinned(address):
            raise Refusal("INVALID_VALUE")
        return 0

    def _cuMemcpyHtoDAsync(self, target, host, nbytes, stream):
        self._check_range(target, nbytes)
        source = host if self._is_pinned(host) else ctypes.string_at(host, nbytes)
        self._enqueue(stream, lambda: ctypes.memmove(target, source, nbytes))

    def _cuMemcpyDtoHAsync(self, host, source, nbytes, stream):
        self._check_range(source, nbytes)
        self._enqueue(stream, lambda: ctypes.memmove(host, source, nbytes))

    def _cuMemcpyDtoDAsync(self, target, source, nbytes, stream):
        self._check_range(target, nbytes)
        self._cuMemcpyDtoHAsync(target, source, nbytes, stream)

    # Code

    def _cuModuleLoadData(self, image):
        assert image.startswith(b"\x7fELF")
        return self._new("module", build(self.sources[image]))

    def _cuModuleGetFunction(self, module, name):
        return self._new("function", (module, self._get("module", module)[name.decode()]))

    def _cuModuleUnload(self, module):
        self._destroy("module", module)

    def _cuLaunchKernel(self, function, x, y, z, threads, ty, tz, shared, stream, params, extra):
        module, code = self._get("function", function)
        assert 0 < x <= self.max_grid_x and 0 < y <= 65535 and 0 < threads <= 1024
        assert (z, ty, tz, shared, extra) == (1, 1, 1, 0, 0)
        (address,), (kind,) = params
        assert kind is ctypes.c_void_p

        def work():
            self._check_range(address, 8)
            self._get("module", module).launch(code, kind(address), x, y, threads)
            self._clock += KERNEL_MILLISECONDS

        self._enqueue(stream, work)

    # Graphs

    def _cuStreamBeginCapture(self, stream, mode):
        self._get("stream", stream)
        assert isinstance(mode, self.CUstreamCaptureMode)
        self._capture, self._is_capture_valid = [], True

    def _cuStreamEndCapture(self, stream):
        self._get("stream", stream)
        nodes, self._capture = self._capture, None
        assert nodes is not None, "the stream is not capturing"
        if not self._is_capture_valid:
            raise Refusal("STREAM_CAPTURE_INVALIDATED")
        return self._new("graph", nodes)

    def _cuGraphInstantiate(self, graph, flags):
        return self._new("executable", self._get("graph", graph))

    def _cuGraphDestroy(self, graph):
        self._destroy("graph", graph)

    def _cuGraphLaunch(self, executable, stream):
        for work in self._get("executable", executable):
            self._enqueue(stream, work)

    def _cuGraphExecDestroy(self, executable):
        self._destroy("executable", executable)

    # Events

    def _cuEventCreate(self, flags):
        assert not flags & self.CUevent_flags.CU_EVENT_DISABLE_TIMING
        return self._new("event", [])

    def _cuEventRecord(self, event, stream):
        self._enqueue(stream, lambda: self._get("event", event).append(self._clock))

    def _cuEventElapsedTime(self, start, end):
        starts, ends = self._get("event", start), self._get("event", end)
        if not (starts and ends):
            raise Refusal("NOT_READY")
        return ends[-1] - starts[-1]

    def _cuEventDestroy(self, event):
        self._destroy("event", event)
