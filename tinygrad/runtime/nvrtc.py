"""Compile CUDA C to machine code with NVRTC, which needs no GPU and no driver."""

from __future__ import annotations

import functools
from typing import Any

from tinygrad.errors import CompilerError, DeviceError
from tinygrad.runtime.gpu import require


@functools.cache
def _nvrtc() -> Any:
    nvrtc = require("CUDA", "cuda.bindings.nvrtc", "cuda")
    try:
        nvrtc.nvrtcVersion()
    except RuntimeError:
        raise DeviceError(
            'device CUDA: NVRTC was not found. In the project\'s folder, run: pip install ".[cuda]"'
        ) from None
    return nvrtc


def _call(name: str, *args: Any) -> Any:
    status, *results = getattr(_nvrtc(), name)(*args)
    if status:
        raise CompilerError(f"device CUDA: {name} failed with {status.name}")
    return results[0] if len(results) == 1 else results


def version() -> str:
    return "NVRTC {}.{}".format(*_call("nvrtcVersion"))


def major_version() -> int:
    return int(_call("nvrtcVersion")[0])


def architectures() -> list[int]:
    """As 80 for sm_80."""
    return list(_call("nvrtcGetSupportedArchs"))


def compile_cubin(source: str, architecture: int) -> bytes:
    """Multiplies and adds are fused only where the source says so."""
    program = _call("nvrtcCreateProgram", source.encode(), b"kernel.cu", 0, [], [])
    try:
        options = [f"--gpu-architecture=sm_{architecture}".encode(), b"--fmad=false", b"-w"]
        (status,) = _nvrtc().nvrtcCompileProgram(program, len(options), options)
        if status:
            log = bytearray(_call("nvrtcGetProgramLogSize", program))
            _call("nvrtcGetProgramLog", program, log)
            reason = log.rstrip(b"\0").decode(errors="replace").strip()
            raise CompilerError(f"device CUDA: NVRTC cannot build a kernel: {reason}")
        cubin = bytearray(_call("nvrtcGetCUBINSize", program))
        _call("nvrtcGetCUBIN", program, cubin)
        return bytes(cubin)
    finally:
        _call("nvrtcDestroyProgram", program)
