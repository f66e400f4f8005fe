"""Put many kernels in one file, so that they compile alike under any flags of GCC or Clang."""

from __future__ import annotations

from collections.abc import Iterable

from tinygrad.codegen.render.c_helpers import SHUFFLE
from tinygrad.compiler.kernels import KernelInfo
from tinygrad.target import CpuTarget

_AVX2 = ["avx2", "fma", "bmi2"]
_FEATURES = {"avx2": _AVX2, "avx512": [*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl"]}
_BASELINES = {"x86-64": "sse2", "neon": "neon"}

_START = """\
#if !defined(__{machine}__)
#error "this file was exported for {machine}"
#elif defined(__FAST_MATH__)
#error "-ffast-math would change the results"
#endif

#pragma GCC diagnostic ignored "-Wpsabi" /* which GCC gives at the end of the file */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wunused-variable"
#pragma GCC diagnostic ignored "-Wunused-local-typedefs"
#pragma GCC diagnostic ignored "-Wunused-but-set-variable"
#if defined(__clang__)
#pragma clang fp contract(off)
#pragma clang diagnostic ignored "-Wself-assign"
#pragma clang diagnostic ignored "-Wtautological-compare"
#pragma clang attribute push(__attribute__(({attribute})), apply_to = function)
#else
#pragma GCC diagnostic ignored "-Wtautological-compare"
#pragma GCC push_options
#pragma GCC optimize("wrapv", "fp-contract=off", "no-math-errno", "no-tree-vectorize")
{pragma}#endif
"""
_END = """\
#if defined(__clang__)
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif
#pragma GCC diagnostic pop
"""


def features(target: CpuTarget) -> list[str]:
    """What a processor must have, by the names that both compilers can test."""
    optional = (name for name in target.extensions if name not in ("avx2", "f16c", "avx512f"))
    return [*_FEATURES.get(target.name, ()), *optional]


def kernels_text(kernels: Iterable[KernelInfo], target: CpuTarget) -> str:
    """Each is named by its number."""
    shared, bodies = dict[str, None](), []
    for number, kernel in enumerate(kernels):
        head, _, body = kernel.source.partition(f"void {kernel.name}(")
        shared |= dict.fromkeys(head.replace(SHUFFLE, "").splitlines())
        bodies.append(f"/* {kernel.name} */\nstatic void tg_kernel_{number}({body}")
    wanted = ",".join([*features(target), *["f16c"] * ("f16c" in target.extensions)])
    start = _START.format(
        machine="aarch64" if target.name == "neon" else "x86_64",
        attribute=f'target("{wanted or _BASELINES[target.name]}")',
        pragma=f'#pragma GCC target("{wanted}")\n' * bool(wanted),
    )
    return "\n".join([start, SHUFFLE, *filter(None, shared), "", *bodies, _END])
