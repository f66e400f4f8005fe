"""A fixed set of kernels that meets every kind of GPU plan, small enough for a simulator.

Operands are small whole numbers, so sums are exact in any order and results have to be equal.
"""

import functools
import operator

import numpy as np

from tinygrad import Context, Tensor, tile
from tinygrad.compiler.driver import generate
from tinygrad.schedule import make_schedule
from tinygrad.target import GpuTarget
from tinygrad.uop.build import gather, scatter
from tinygrad.uop.graph_key import key_of, pending

TYPICAL = GpuTarget("typical", 1024, 48 << 10, (65535, 65535), 32)
PIPELINED = {"is_pipelined": True, "vector_bytes": 16, "units": 1}  # as real GPUs are driven
PRODUCTS = ["aligned matmul", "matmul's gradients", "convolution's gradients", "half matmul"]
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
FLOATS = ("float16", "bfloat16", "float32", "float64")


def with_gradients(function):
    def both(*operands):
        result = function(*operands)
        return [result, *result.square().sum().gradient(*operands)]

    return both


def half_products(a, b):
    """Of whole numbers, so that they are exact. Each factor is read in both of its layouts."""
    a, b = (a * 2).floor(), (b * 2).floor()
    pairs = [(a.half(), b.half()), (b.bfloat16().contiguous().T, a.bfloat16().contiguous().T)]
    return [x.matmul(y, dtype="float32") for x, y in pairs]


@tile.kernel
def running_products(a, b):
    """A product, a sum that teams share, a computed stop, and an output that is read back."""
    out, tops = tile.empty(len(a), b.shape[1]), tile.empty(len(a))
    for i in tile.parallel(len(a)):
        for k in tile.sequential(i.end + len(b)):
            out[i] += a[i, k] @ b[k]
        tops[i] = out[i].max(1) + (b[:] * tile.full((), 2)).sum()
    return [out, tops]


def overwrite(base, keys, values):
    """Some keys are out of range, which a kernel must skip."""
    index = (keys.int() * 2).unsqueeze(1).expand(values.shape)
    return Tensor.from_uop(scatter(base.uop, index.uop, values.uop, 0, None))


def rows(table, keys):
    index = keys.int().unsqueeze(1).expand(-1, table.shape[1])
    return Tensor.from_uop(gather(table.uop, index.uop, 0))


def spread(x, dtype):
    """Integers that use every bit of the type."""
    return x.cast("int64").cast(dtype) * (np.iinfo(dtype).max // 7) + x.flip(0).int().cast(dtype)


def integer_ops(dtype, a, b):
    a, b, small = spread(a, dtype), spread(b, dtype), b.int().cast(dtype)
    shifts = b.abs().cast(dtype) * (np.iinfo(dtype).bits // 3)
    results = [a + b, a - b, a * b, a.idiv(small), a % b, a << shifts, a >> shifts, a ^ b]
    return [*results, a < b, a == b, a.float(), a.max(1), a.sum(0), a.cumsum(1, dtype)]


def float_ops(dtype, a, b):
    a, b = a.cast(dtype).contiguous(), b.cast(dtype)
    return [(a * b + 0.5).floor(), (a * 1000).cast("int64"), a.max(1), a @ b.T]


def bool_ops(a, b):
    a = (a > 1).contiguous()
    return [a ^ (b < 0), a.any(1), a.all(0), a.sum()]


# A function, and the shapes of its operands.
PLANS = {
    "map with a tail": (lambda a, b: a * b + a, (31, 67), (67,)),
    "map of several points a thread": (lambda a: a + 1, (131_101,)),
    "map over views": (lambda a: a.T[::2].flip(1).pad((1, 2)) * 2, (37, 41)),
    "tile kernel": (running_products, (37, 70), (70, 21)),
    "short rows": (lambda a: a.sum(1), (67, 3)),
    "row sums": (lambda a: a.sum(1), (11, 131)),
    "column maxima": (lambda a: (a * a.flip(0) + a.flip(1)).max(0), (21, 67)),
    "split sum": (lambda a: a.sum(), (33_013,)),
    "split column sums": (lambda a: a.sum(0), (1031, 5)),
    "softmax": (lambda a: a.softmax(), (11, 131)),
    "softmax of columns": (lambda a: a.softmax(0), (19, 35)),
    "matrix by vector": (lambda a, b: a @ b, (13, 67), (67,)),
    "tiles with tails": (lambda a, b: (a @ b).relu(), (67, 19), (19, 70)),
    "narrow tiles, batched": (lambda a, b: a @ b.transpose(1, 2), (2, 3, 21), (2, 131, 21)),
    "aligned matmul": (with_gradients(operator.matmul), (72, 40), (40, 68)),
    "half matmul": (half_products, (40, 72), (72, 24)),
    "matmul's gradients": (with_gradients(operator.matmul), (9, 17), (17, 5)),
    "split K": (lambda a, b: a @ b, (2, 4099), (4099, 3)),
    "convolution's gradients": (
        with_gradients(lambda x, w: x.conv2d(w, stride=2, padding=1)),
        *((2, 3, 7, 6), (5, 3, 3, 3)),
    ),
    "depthwise": (lambda x, w: x.conv2d(w, groups=3, padding=1), (2, 3, 5, 7), (3, 1, 3, 3)),
    "scan of rows": (lambda a: a.cumsum(1), (3, 301)),
    "scan of columns": (lambda a: a.cumsum(0), (21, 37)),
    "chunked scan": (lambda a: a.cumsum(), (4201,)),
    "gather and serial scatter": (with_gradients(rows), (11, 37), (29,)),
    "sorted scatter": (with_gradients(rows), (11, 3), (301,)),
    "serial overwrite": (overwrite, (5, 3), (29,), (29, 3)),
    "sorted overwrite": (overwrite, (5, 3), (301,), (301, 3)),
    "sort": (lambda a: list(a.sort(1, descending=True)), (3, 131)),
    "trigonometry": (lambda a: [a.sin(), (a * 1e20).cos()], (67,)),
}
DTYPES = {
    "bool": (bool_ops, (5, 37), (5, 37)),
    **{name: (functools.partial(integer_ops, name), (5, 37), (5, 37)) for name in INTEGERS},
    **{name: (functools.partial(float_ops, name), (5, 37), (5, 37)) for name in FLOATS},
}
KERNELS = PLANS | DTYPES
ROUNDED = ("softmax", "softmax of columns", "trigonometry")


def build(name):
    function, *shapes = KERNELS[name]
    rng = np.random.default_rng(0)
    result = function(*(Tensor(rng.integers(-3, 4, s).astype(np.float32)) for s in shapes))
    return result if isinstance(result, list) else [result]


@functools.cache
def reference(name):
    with Context(DEV="NUMPY"):
        return [output.numpy() for output in build(name)]


def check(*names):
    """Runs them on the default device as one program, which a driver can build in one go."""
    outputs = {name: build(name) for name in names}
    Tensor.realize(*(output for group in outputs.values() for output in group))
    for name, group in outputs.items():
        for number, (got, wanted) in enumerate(zip(group, reference(name), strict=True)):
            label = f"{name}, output {number}"
            if name in ROUNDED:
                np.testing.assert_allclose(got.numpy(), wanted, rtol=2e-6, err_msg=label)
            else:
                np.testing.assert_array_equal(got.numpy(), wanted, label, strict=True)


def specs(name, target):
    with Context(DEV="NUMPY"):
        roots = [output.uop for output in build(name)]
    graph_key, _ = key_of(pending(roots), roots, {})
    return make_schedule(graph_key.graph(), graph_key.inputs, {}, target.limits).kernels


def sources(name, language, target):
    return [generate(kernel, "", language, target)[1] for kernel in specs(name, target)]
