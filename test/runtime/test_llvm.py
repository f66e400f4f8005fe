"""A module that LLVM refuses is an error, and leaves the process sound."""

import gc

import pytest

from tinygrad.runtime import llvm
from tinygrad.runtime.host import cpu_target


def test_collecting_the_error_of_a_refused_module_does_not_crash(run_script):
    script = r"""
        import gc
        from tinygrad.errors import CompilerError
        from tinygrad.runtime.host import cpu_target
        from tinygrad.runtime.llvm import compile_object

        source = "define i32 @f() {\n %a = add i32 %b, 1\n %b = add i32 %a, 1\n ret i32 %b\n}"
        for _ in range(20):
            try:
                compile_object(source, cpu_target("native", 1))
            except CompilerError as error:
                error.cycle = error  # as a debugger or a test runner leaves it
                print("refused")
            gc.collect()
    """
    assert run_script(script) == ["refused"] * 20


@pytest.mark.posix
def test_kernels_load_when_the_free_pages_lie_gigabytes_apart(run_script):
    """As they can beside a GPU driver. Code has to stay within reach of its constants."""
    script = """
        import ctypes, mmap
        from tinygrad import Tensor
        Tensor([1.0]).realize().exp().item()
        libc, page, count, gap = ctypes.CDLL(None), mmap.PAGESIZE, 64, 1 << 32
        libc.mmap.restype = ctypes.c_size_t
        def reserve(size):
            flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
            return libc.mmap(None, ctypes.c_size_t(size), 0, flags, -1, 0)
        start = reserve(count * gap)
        while reserve(page) > start:
            pass
        for i in range(count):
            libc.munmap(ctypes.c_size_t(start + i * gap + page), ctypes.c_size_t(page))
        assert [Tensor([0.0] * n).exp().sum().item() for n in (17, 33, 49)] == [17, 33, 49]
        print('loaded')
    """
    assert run_script(script) == ["loaded"]


def test_no_finalizer_runs_on_the_compiling_thread(monkeypatch):
    monkeypatch.setattr(llvm, "compile_object", lambda *_: gc.isenabled())
    assert llvm.compile_meanwhile(["a", "b"], cpu_target("native", 1), 2) == [False, False]
    assert gc.isenabled()
