"""What makes kernels fast, read from their code and never from a clock."""

import functools
import re
from dataclasses import replace

import pytest

from tinygrad import Tensor
from tinygrad.compiler.driver import generate
from tinygrad.runtime.llvm import compile_assembly
from tinygrad.schedule import make_schedule
from tinygrad.target import CPU_TARGETS
from tinygrad.uop.graph_key import key_of, pending

FMA = {
    "avx512": r"vfmadd\d+ps.*%zmm",
    "avx2": r"vfmadd\d+ps.*%ymm",
    "neon": r"fmla\s+v\d+\.4s",
}
NOT_A_PRODUCT = r"vcmp|fcm|div"
VECTOR_ON_THE_STACK = r"%[xyz]mm.*\(%rsp\)|\(%rsp\).*%[xyz]mm|\b(ld|st)[rp]\s+q.*\[sp"


def attend(q, k, v):
    return q.scaled_dot_product_attention(k, v, is_causal=True)


# The most lines of IR in all its kernels, a function, and the shapes of its operands.
WORK = {
    "matmul": (450, lambda a, b: a @ b, (1024, 1024), (1024, 1024)),
    "awkward matmul": (600, lambda a, b: a @ b, (1021, 1031), (1031, 1033)),
    "linear, gelu": (700, lambda x, w, b: (x @ w.T + b).gelu(), (512, 384), (1536, 384), (1536,)),
    "matrix by vector": (400, lambda a, b: a @ b, (1024, 4096), (4096,)),
    "conv 3x3": (2400, lambda x, w: x.conv2d(w, padding=1), (8, 64, 56, 56), (64, 64, 3, 3)),
    "strided conv": (1400, lambda x, w: x.conv2d(w, stride=2), (8, 64, 57, 57), (128, 64, 3, 3)),
    "attention": (2300, attend, *[(2, 8, 512, 64)] * 3),
}


@functools.cache
def sources(name, target_name):
    _, function, *shapes = WORK[name]
    target = replace(CPU_TARGETS[target_name][0], threads=4)
    roots = [function(*(Tensor.empty(shape).realize() for shape in shapes)).uop]
    graph_key, _ = key_of(pending(roots), roots, {})
    kernels = make_schedule(graph_key.graph(), graph_key.inputs, {}, target.limits).kernels
    return [generate(kernel, "", "llvm", target)[1].text for kernel in kernels]


def innermost_loops(assembly):
    """The blocks that end by jumping to their own start."""
    parts = re.split(r"^(\.LBB\w+):", assembly, flags=re.MULTILINE)[1:]
    for label, block in zip(parts[::2], parts[1::2], strict=True):
        if found := re.search(rf"{re.escape(label)}\b", block):
            yield block[: found.start()]


@pytest.mark.parametrize("target", FMA)
@pytest.mark.parametrize("name", WORK)
def test_the_loops_that_multiply_are_vector_fmas_without_spills(name, target):
    listings = (compile_assembly(text, CPU_TARGETS[target][0]) for text in sources(name, target))
    loops = [loop for listing in listings for loop in innermost_loops(listing)]
    # Any loop that divides or compares is an epilogue or a softmax, whose constants may spill.
    products = [x for x in loops if re.search(FMA[target], x) and not re.search(NOT_A_PRODUCT, x)]
    assert max(len(re.findall(FMA[target], loop)) for loop in products) >= 8
    assert not any(re.search(VECTOR_ON_THE_STACK, loop) for loop in products)


@pytest.mark.parametrize("name", WORK)
def test_the_ir_stays_small(name):
    assert sum(text.count("\n") for text in sources(name, "avx512")) <= WORK[name][0]
