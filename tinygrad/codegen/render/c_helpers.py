"""The types and inline functions that generated C starts with. No header is included: the ones
for intrinsics would take longer to compile than the kernel."""

from __future__ import annotations

from tinygrad.codegen.render.c_family import element_type
from tinygrad.dtype import BOOL, INT32, DType
from tinygrad.target import CpuTarget

SHUFFLE = """\
#if defined(__clang__) || __GNUC__ >= 12
#define SHUFFLE(T, I, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(T, I, a, b, ...) \\
  ((union { __typeof__(a) all; T low; }){__builtin_shuffle(a, b, (I){__VA_ARGS__})}).low
#endif"""


def type_name(dtype: DType, lanes: int) -> str:
    return element_type(dtype) if lanes == 1 else f"{INT32 if dtype is BOOL else dtype}x{lanes}"


def typedef(dtype: DType, lanes: int) -> str:
    size = f"vector_size({dtype.itemsize * lanes}), aligned({dtype.itemsize}), " * (lanes > 1)
    return f"typedef {element_type(dtype)} {dtype}x{lanes} __attribute__(({size}may_alias));"


def helper_source(
    kind: str, dtype: DType, lanes: int, offset: DType, target: CpuTarget
) -> tuple[str, str]:
    """The name and the definition of one helper. `offset` is the type of a gather's offsets."""
    element, vector = f"{INT32 if dtype is BOOL else dtype}x1", type_name(dtype, lanes)
    mask, offsets = type_name(BOOL, lanes), type_name(offset, lanes)
    f = "f" if dtype.itemsize == 4 else ""
    each = f"for (int i = 0; i < {lanes}; i++)"
    lane = "[i]" if lanes > 1 else ""
    returns, parameters, step = {
        "fma": (
            vector,
            f"{vector} a, {vector} b, {vector} c",
            f"r{lane} = __builtin_fma{f}(a{lane}, b{lane}, c{lane})",
        ),
        "sqrt": (vector, f"{vector} a", f"r{lane} = __builtin_sqrt{f}(a{lane})"),
        "pin": (vector, f"{vector} a", ""),
        "any": ("int", f"{mask} m", "r |= m[i] & 1"),
        "load": (vector, f"{element} *p, {mask} m", "if (m[i]) r[i] = p[i]"),
        "gather": (vector, f"{element} *p, {offsets} o, {mask} m", "if (m[i]) r[i] = p[o[i]]"),
        "store": ("void", f"{element} *p, {vector} a, {mask} m", "if (m[i]) p[i] = a[i]"),
        "scatter": (
            "void",
            f"{element} *p, {offsets} o, {vector} a, {mask} m",
            "if (m[i]) p[o[i]] = a[i]",
        ),
    }[kind]
    body = (
        f"{each} {step};" if returns == "void" else f"{returns} r = {{0}}; {each} {step}; return r;"
    )
    if (
        kind == "sqrt"
        and target.name != "neon"
        and 16 <= dtype.itemsize * lanes <= target.vector_bytes
    ):
        # The two compilers spell this builtin differently.
        instruction = f"{'v' * target.has_fma}sqrtp{'s' if f else 'd'} %1, %0"
        body = f'{vector} r; __asm__("{instruction}" : "=x"(r) : "x"(a)); return r;'
    elif kind == "pin":  # to a register: GCC would load it again for each row of a tile
        body = '__asm__("" : "+v"(a)); return a;'
    elif builtin := _x86_builtin(kind, dtype, lanes, target):
        body = f"{builtin};" if returns == "void" else f"return ({returns}){builtin};"
        body = f"typedef float F __attribute__((vector_size({4 * lanes}))); {body}"
    name = f"{kind}_{dtype}x{lanes}" + f"_{offset}" * (offset is not INT32)
    inline = "static inline __attribute__((always_inline))"
    return name, f"{inline} {returns} {name}({parameters}) {{ {body} }}"


def _x86_builtin(kind: str, dtype: DType, lanes: int, target: CpuTarget) -> str | None:
    """Calls that GCC and Clang spell alike. F is a vector of floats as wide as the mask."""
    bits, letters = dtype.bits * lanes, "ps" if dtype.itemsize == 4 else "pd"
    if kind == "any" and target.name != "neon" and 16 <= 4 * lanes <= target.vector_bytes:
        signs = {4: "movmskps((F)m)", 8: "movmskps256((F)m)", 16: "cvtd2mask512(m)"}[lanes]
        return f"(__builtin_ia32_{signs} != 0)"
    if target.name not in ("avx2", "avx512") or not 128 <= bits <= 8 * target.vector_bytes:
        return None
    wide = "256" if bits == 256 else ""
    if kind == "fma":
        call = f"{letters}512_mask(a, b, c, -1, 4)" if bits == 512 else f"{letters}{wide}(a, b, c)"
        return f"__builtin_ia32_vfmadd{call}"
    if kind not in ("load", "store") or dtype.itemsize != 4:
        return None
    if bits == 512:
        data = "(F){0}" if kind == "load" else "(F)a"
        return (
            f"__builtin_ia32_{kind}ups512_mask((float *)p, {data}, __builtin_ia32_cvtd2mask512(m))"
        )
    return f"__builtin_ia32_mask{kind}ps{wide}((F *)p, m{', (F)a' * (kind == 'store')})"
