"""A fixed set of kernels that meets every kind of CPU plan, on every target and thread count."""

import functools
import re
from dataclasses import replace

import numpy as np
import pytest

from tinygrad import Context, Tensor
from tinygrad.codegen.cpu.driver import FAMILIES, default_plan
from tinygrad.codegen.cpu.loops.plan import LoopPlan
from tinygrad.codegen.cpu.tiles.plan import TilePlan
from tinygrad.compiler.driver import generate
from tinygrad.nn.quantized import QuantizedLinear, QuantizedWeight
from tinygrad.runtime.llvm import compile_assembly
from tinygrad.runtime.pool import pool_source
from tinygrad.schedule import make_schedule
from tinygrad.schedule.spec import Anchor, extent
from tinygrad.target import CPU_TARGETS
from tinygrad.uop.graph_key import key_of, pending

NEON = CPU_TARGETS["neon"][0]


def conv_gradients(x, w):
    return x.conv2d(w, stride=2, padding=1).square().sum().gradient(x, w)


def strided_depthwise(x, w):
    return x.conv2d(w, groups=w.shape[0], stride=2, padding=2)


def attend(q, k, v, bias):
    is_causal = q.shape[2] > 1
    return (q / 8).scaled_dot_product_attention(k, v, bias, is_causal=is_causal, enable_gqa=True)


def lookup_gradient(table, keys):
    return table[keys.int()].square().sum().gradient(table)


def quantised(x):
    blocks = np.random.default_rng(0).integers(0, 256, (70, x.shape[1] // 32, 18), np.uint8)
    blocks[..., :2] = np.float16([0.5]).view(np.uint8)
    return QuantizedLinear(QuantizedWeight(Tensor(blocks.reshape(70, -1)), "Q4_0"))(x)


# A function, and the shapes of its operands.
KERNELS = {
    "map with a tail": (lambda a, b: a * b + a, (301, 1003), (1003,)),
    "map over views": (lambda a: a.T[::2].flip(1).pad((1, 2)) * 2, (37, 41)),
    "row sums": (lambda a: a.sum(1), (257, 1031)),
    "column maxima": (lambda a: a.max(0), (131, 67)),
    "split sum": (lambda a: a.sum(), (400_009,)),
    "softmax": (lambda a: a.softmax(), (301, 131)),
    "scan": (lambda a: a.cumsum(0), (67, 1301)),
    "sort": (lambda a: a.sort(1)[0], (61, 257)),
    "scatter": (lookup_gradient, (11, 37), (301,)),
    "matrix by vector": (lambda a, b: a @ b, (131, 257), (257,)),
    "direct B": (lambda a, b: a @ b, (48, 32), (32, 64)),
    "copied B, with tails": (lambda a, b: (a @ b).relu(), (67, 131), (131, 521)),
    "transposed B, batched": (lambda a, b: a @ b.transpose(1, 2), (3, 131, 67), (3, 101, 67)),
    "packed A": (lambda a, b: a.T @ b, (300, 1024), (300, 1024)),
    "blocked K": (lambda a, b: a @ b, (701, 1301), (1301, 787)),
    "split K": (lambda a, b: a @ b, (13, 9001), (9001, 35)),
    "convolution's gradients": (conv_gradients, (2, 5, 13, 11), (19, 5, 3, 3)),
    "flat filters, blocked": (lambda x, w: x.conv2d(w), (1, 139, 7, 7), (67, 139, 3, 3)),
    "attention": (attend, (2, 4, 70, 5), (2, 2, 203, 5), (2, 2, 203, 13), (70, 203)),
    "few queries": (attend, (2, 4, 1, 21), (2, 2, 75, 21), (2, 2, 75, 19), (1, 75)),
    "Winograd, blocked": (lambda x, w: x.conv2d(w, padding=1), (2, 139, 7, 9), (35, 139, 3, 3)),
    "transposed map": (lambda a, b: [a.T + b, (a.T * b).T], (67, 131), (131, 67)),
    "prefetched rows": (lambda a, b: a @ b, (259, 261), (261,)),
    "a few rows by a stream": (lambda a, b: a @ b.T, (5, 261), (259, 261)),
    "packed weights, one row": (quantised, (1, 96)),
    "packed weights": (quantised, (13, 352)),
    "wide columns": (lambda a: a.sum(0), (37, 1031)),
    "transposed sums": (lambda x, w: x.conv2d(w, stride=2), (2, 7, 29, 27), (67, 7, 3, 3)),
    "depthwise by channels": (strided_depthwise, (2, 19, 13, 11), (19, 1, 5, 5)),
    "depthwise": (lambda x, w: x.conv2d(w, groups=6, padding=1), (2, 6, 9, 21), (6, 1, 3, 3)),
}


def build(name, whole=True):
    """Whole numbers make sums exact in any order; other floats show any change of order."""
    function, *shapes = KERNELS[name]
    rng = np.random.default_rng(0)
    arrays = [rng.integers(-3, 4, s) if whole else rng.uniform(-3, 3, s) for s in shapes]
    result = function(*(Tensor(array.astype(np.float32)) for array in arrays))
    return result if isinstance(result, list) else [result]


def run(name, whole=True):
    outputs = build(name, whole)
    Tensor.realize(*outputs)
    return [output.numpy() for output in outputs]


@functools.cache
def reference(name):
    with Context(DEV="NUMPY"):
        return run(name)


@functools.cache
def specs(name):
    roots = [output.uop for output in build(name)]
    graph_key, _ = key_of(pending(roots), roots, {})
    return make_schedule(graph_key.graph(), graph_key.inputs, {}, NEON.limits).kernels


def neon_assembly(kernel):
    _, source = generate(kernel, "", "llvm", replace(NEON, threads=4))
    return compile_assembly(source.text, NEON)


@pytest.mark.parametrize("name", KERNELS)
def test_each_kernel_agrees_with_the_interpreter(cpu_target, name):
    for got, wanted in zip(run(name), reference(name), strict=True):
        rtol, atol = {"softmax": (2e-6, 0), "attention": (0, 4e-6), "few queries": (0, 4e-6)}.get(
            name, (0, 0)
        )
        np.testing.assert_allclose(got, wanted, rtol, atol)


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.slow
def test_results_do_not_depend_on_the_thread_count(cpu_target, name):
    results = []
    for threads in (1, 2, 3):
        with Context(THREADS=threads):
            results.append(run(name, whole=False))
    for other in results[1:]:
        for got, wanted in zip(other, results[0], strict=True):
            np.testing.assert_array_equal(got.view(np.uint32), wanted.view(np.uint32))


@pytest.mark.parametrize("target", CPU_TARGETS)
def test_the_set_meets_every_kind_of_plan(target):
    kernels = [kernel for name in KERNELS for kernel in specs(name)]
    plans = [(kernel, default_plan(kernel, CPU_TARGETS[target][0])) for kernel in kernels]
    tiled = [(kernel, plan) for kernel, plan in plans if isinstance(plan, TilePlan)]
    assert {kernel.anchor for kernel in kernels} == set(Anchor) - {Anchor.LOOP}
    assert {type(plan) for _, plan in plans} == {family.plan_type for family in FAMILIES}
    loops = [plan for _, plan in plans if isinstance(plan, LoopPlan)]
    assert any(plan.jam for plan in loops) and any(plan.prefetch for plan in loops)
    assert any(plan.transposed for plan in loops) == (CPU_TARGETS[target][0].vector_bytes > 16)
    assert {plan.pack_b for _, plan in tiled} == {"direct", "copy", "transpose"}
    assert {plan.transposed for _, plan in tiled} == {False, True}
    assert {plan.pack_a > 0 for _, plan in tiled} == {False, True}
    assert {np.prod(plan.depth) < extent(kernel.inner) for kernel, plan in tiled} == {False, True}
    assert len(specs("split K")) > 1 and len(specs("split sum")) > 1


@pytest.mark.parametrize("name", KERNELS)
def test_each_kernel_compiles_for_neon(name):
    for kernel in specs(name):
        assert re.search(r"\bret\b", neon_assembly(kernel))


def test_a_neon_product_uses_vector_fmas():
    (kernel,) = specs("copied B, with tails")
    assert len(re.findall(r"fmla\s+v\d+\.4s", neon_assembly(kernel))) >= 16


def test_the_pool_compiles_for_aarch64():
    assembly = compile_assembly(pool_source(NEON.triple), NEON)
    assert all(word in assembly for word in ("run:", "worker:", "isb"))
