"""Products of 16-bit operands, two terms at a time."""

from dataclasses import replace

import numpy as np
import pytest

from tinygrad import Context, Tensor, TinyJit, dtypes
from tinygrad.compiler.driver import generate
from tinygrad.runtime.host import cpu_target
from tinygrad.runtime.llvm import compile_assembly
from tinygrad.schedule import make_schedule
from tinygrad.target import CPU_TARGETS, EXTENSIONS
from tinygrad.uop.graph_key import key_of, pending

TARGET = replace(CPU_TARGETS["avx512"][0], cpu="znver4", extensions=EXTENSIONS)


def operands(dtype):
    rng = np.random.default_rng(0)
    low, high = (-100, 100) if dtype.is_float else (dtype.min, dtype.max)
    arrays = [rng.integers(low, high, (rows, 77), endpoint=True) for rows in (33, 67)]
    return arrays, [Tensor(array).cast(dtype).realize() for array in arrays]


def product(a, b):
    return a.matmul(b.T, dtype="float32" if a.dtype.is_float else "int32")


@pytest.mark.parametrize("plain", [0, 1])
@pytest.mark.parametrize("dtype", [dtypes.bfloat16, dtypes.int8, dtypes.uint8, dtypes.int16])
def test_the_product_is_exact(cpu_device, dtype, plain):
    (a, b), tensors = operands(dtype)
    with Context(NOOPT=plain):
        np.testing.assert_array_equal(product(*tensors).numpy(), (a @ b.T).astype(np.int32))


@pytest.mark.parametrize(
    ("dtype", "instruction"), [(dtypes.bfloat16, "vdpbf16ps"), (dtypes.int8, "vpdpwssd")]
)
def test_a_cpu_that_has_the_instruction_gets_it(dtype, instruction):
    roots = [product(*operands(dtype)[1]).uop]
    graph_key, _ = key_of(pending(roots), roots, {})
    kernel = make_schedule(graph_key.graph(), graph_key.inputs, {}, TARGET.limits).kernels[-1]
    assert instruction in compile_assembly(generate(kernel, "", "llvm", TARGET)[1].text, TARGET)


def test_an_input_summed_along_its_rows_is_read_in_place(cpu_device):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-9, 9, (2, 33, 64)), rng.integers(-9, 9, (40, 64))
    result = product(*(Tensor(x).bfloat16().realize() for x in (a, b)))
    assert len(result.schedule()) == 1 or "avx512bf16" not in cpu_target("native", 1).extensions
    np.testing.assert_array_equal(result.numpy(), a @ b.T)


def test_activations_are_rounded_only_on_request():
    x, w = Tensor.full((32, 32), 1 + 2**-10).realize(), Tensor.eye(32).bfloat16().realize()
    multiply = TinyJit(lambda x: x @ w.T)
    assert multiply(x).max().item() == 1 + 2**-10
    with Context(ROUND_ACTIVATIONS=1):
        can_round = "avx512bf16" in cpu_target("native", 1).extensions
        assert multiply(x).max().item() == (1 if can_round else 1 + 2**-10)
