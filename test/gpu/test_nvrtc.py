"""The fixed set compiles to machine code for NVIDIA's GPUs. This needs no GPU and no driver."""

from dataclasses import replace

import kernel_set
import pytest
from checkers import missing

from tinygrad.errors import CompilerError, DeviceError
from tinygrad.runtime import nvrtc


@pytest.fixture(autouse=True)
def needs_nvrtc():
    try:
        nvrtc.version()
    except DeviceError as error:
        missing(str(error))


@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize("name", kernel_set.KERNELS)
@pytest.mark.slow
def test_each_kernel_compiles(name, architecture):
    for source in kernel_set.sources(name, "cuda", kernel_set.TYPICAL):
        cubin = nvrtc.compile_cubin(source.text, architecture)
        assert cubin.startswith(b"\x7fELF") and f".text.{source.name}".encode() in cubin


def test_bad_source_raises_with_the_compilers_message():
    with pytest.raises(CompilerError, match="nonsense"):
        nvrtc.compile_cubin("__global__ void f() { nonsense(); }", 80)


@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize("name", kernel_set.PRODUCTS)
def test_pipelined_products_compile_and_only_halves_use_tensor_cores(name, architecture):
    target = replace(kernel_set.TYPICAL, has_matrix_cores=True, **kernel_set.PIPELINED)
    sources = kernel_set.sources(name, "cuda", target)
    assert all(nvrtc.compile_cubin(source.text, architecture) for source in sources)
    assert any("mma.sync" in source.text for source in sources) == (name == "half matmul")
