"""Under Oclgrind, no kernel races, reads or writes out of bounds, or skips a barrier.

Oclgrind exits with 0 whatever it finds, so the verdict is whether its log is empty.
"""

import importlib.util
from pathlib import Path

import pytest
from checkers import missing, run_python, tool
from kernel_set import DTYPES, PLANS

SCRIPT = """
    import kernel_set
    from tinygrad import Device

    assert "Oclgrind" in repr(Device["CL"])
    kernel_set.check(*{names})
"""


@pytest.fixture
def log_of(tmp_path):
    """The simulator is made the only driver, since pyopencl's wheels bring their own loader."""
    if not importlib.util.find_spec("pyopencl"):
        missing("pyopencl is not installed")
    prefix = Path(tool("oclgrind", "oclgrind")).resolve().parents[1]
    (library,) = [*prefix.glob("lib/oclgrind/*-icd.so"), *prefix.glob("lib/liboclgrind*-icd.so")]
    (tmp_path / "oclgrind.icd").write_text(f"{library}\n")

    def run(source):
        log = tmp_path / "log"
        run_python(
            source,
            DEV="CL",
            CACHE="0",
            OCL_ICD_VENDORS=str(tmp_path),
            OCLGRIND_BUILD_OPTIONS="-cl-opt-disable",  # it cannot run all that its optimiser emits
            OCLGRIND_DATA_RACES="1",
            OCLGRIND_UNIFORM_WRITES="1",
            OCLGRIND_LOG=str(log),
        )
        return log.read_text()

    return run


@pytest.mark.parametrize("names", [PLANS, DTYPES], ids=["plans", "dtypes"])
@pytest.mark.slow
def test_the_set_is_clean(log_of, names):
    assert log_of(SCRIPT.format(names=list(names))) == ""


@pytest.mark.slow
def test_pipelined_products_are_clean(log_of):
    source = """
        from dataclasses import replace

        import kernel_set
        from tinygrad.runtime.registry import runtime_for

        runtime = runtime_for("CL")
        runtime.gpu = replace(runtime.gpu, **kernel_set.PIPELINED)
        kernel_set.check(*kernel_set.PRODUCTS)
    """
    assert log_of(source) == ""


def test_a_missing_barrier_is_noticed(log_of):
    source = """
        from tinygrad import Tensor
        from tinygrad.codegen.builder import Builder

        Builder.barrier = lambda self: None
        Tensor([1.0] * 64).sum().item()
    """
    assert "data race" in log_of(source)
