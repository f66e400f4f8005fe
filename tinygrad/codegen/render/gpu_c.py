"""Print kernel IR as OpenCL C or CUDA C. Neither needs a header."""

from __future__ import annotations

import math
from abc import abstractmethod

from tinygrad.codegen.ir import Code, Function, Memory, Node, Space
from tinygrad.codegen.render.c_family import OPERATORS, Printer, element_type
from tinygrad.dtype import BFLOAT16, FLOAT32, FLOAT64, UINT32, UINT64, UNSIGNED, DType, to_bits

_WRAPPING = (Code.ADD, Code.SUB, Code.MUL, Code.SHL)

_LOAD_MATRICES = """\
__device__ __forceinline__ uint32x4 NAME(const unsigned short *row) {
  uint32x4 r;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4SUFFIX.shared.b16 {%0,%1,%2,%3}, [%4];"
    : "=r"(r.e[0]), "=r"(r.e[1]), "=r"(r.e[2]), "=r"(r.e[3])
    : "r"((unsigned)__cvta_generic_to_shared(row)) : "memory");
  return r;
}"""
_MULTIPLY_MATRICES = """\
__device__ __forceinline__ float32x4 multiply_NAME(unsigned a0, unsigned a1, unsigned a2,
    unsigned a3, unsigned b0, unsigned b1, float c0, float c1, float c2, float c3) {
  float32x4 r = {{c0, c1, c2, c3}};
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.NAME.NAME.f32 "
    "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
    : "+f"(r.e[0]), "+f"(r.e[1]), "+f"(r.e[2]), "+f"(r.e[3])
    : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
  return r;
}"""


def render_opencl(function: Function) -> str:
    return _OpenClPrinter().function(function)


def render_cuda(function: Function) -> str:
    return _CudaPrinter().function(function)


class _GpuPrinter(Printer):
    long_type: str
    aligned: str  # a format over the number of bytes
    spaces: dict[Space, str]
    pointer_spaces: dict[Space, str]
    spellings: dict[Code, str]  # formats over the operands, and `attr`

    def __init__(self) -> None:
        super().__init__()
        self.prelude: dict[str, None] = {}

    @abstractmethod
    def header(self, function: Function) -> list[str]: ...

    @abstractmethod
    def from_bits(self, text: str, dtype: DType) -> str: ...

    @abstractmethod
    def to_bits(self, text: str, dtype: DType) -> str: ...

    @abstractmethod
    def argument(self, position: int, dtype: DType) -> str:
        """The bits of a scalar argument, as an integer at least as wide as `dtype`."""

    def function(self, function: Function) -> str:
        header = self.header(function)
        for memory in function.memories:
            if memory.space is not Space.ARGUMENT:
                words = ", ".join(self.literal(word, memory.dtype) for word in memory.contents)
                size = f"[] = {{{words}}}" if words else f"[{memory.size}]"
                aligned = f" {self.aligned.format(16)}" * (memory.space is Space.SHARED)
                kind = f"{self.spaces[memory.space]}{self.type(memory.dtype)}{aligned}"
                self.line(f"{kind} {memory.name}{size};")
        self.block(function.block)
        return "\n".join([*self.prelude, *header, *self.lines, "}", ""])

    def pointer(self, memory: Memory) -> str:
        return f"{'' if memory.is_written else 'const '}{self.type(memory.dtype)} *"

    def type(self, dtype: DType, lanes: int = 1) -> str:
        """A vector is only ever moved whole, or taken apart. 16-bit lanes lie in pairs."""
        if lanes == 1:
            return element_type(dtype, self.long_type)
        word, count = (UINT32, lanes // 2) if dtype.itemsize == 2 else (dtype, lanes)
        name, aligned = f"{dtype}x{lanes}", self.aligned.format(dtype.itemsize * lanes)
        definition = f"typedef struct {aligned} {{ {self.type(word)} e[{count}]; }} {name};"
        # OpenCL builds several kernels as one source.
        self.prelude[f"#ifndef HAS_{name}\n#define HAS_{name}\n{definition}\n#endif"] = None
        return name

    def _vector_expression(self, value: Node, args: list[str]) -> str:
        is_paired = value.dtype.itemsize == 2
        if value.code is Code.EXTRACT:
            lane = value.attr
            return (
                f"{args[0]}.e[{lane // 2}] >> {lane % 2 * 16}"
                if is_paired
                else f"{args[0]}.e[{lane}]"
            )
        if value.code is Code.PACK:
            pairs = zip(args[::2], args[1::2], strict=True)
            words = (
                [f"({a} & 0xffffU) | (unsigned){b} << 16" for a, b in pairs] if is_paired else args
            )
            return f"{{{{{', '.join(words)}}}}}"
        kind = f"{self.pointer_spaces[value.attr.space]}{self.type(value.dtype, value.lanes)}"
        return " = ".join([f"*({kind} *)({value.attr.name} + {args[0]})", *args[1:]])

    def not_finite(self, number: float, dtype: DType) -> str:
        bits = to_bits(math.nan if math.isnan(number) else math.inf, dtype)
        return self.from_bits(self.literal(bits, UNSIGNED[dtype.itemsize]), dtype)

    def expression(self, value: Node, args: list[str]) -> str:
        dtype, own = value.dtype, self.type(value.dtype)
        if value.code in self.spellings:
            return self.spellings[value.code].format(
                *args, attr=value.attr, f="f" * (dtype is FLOAT32)
            )
        if value.lanes > 1 or value.code is Code.EXTRACT:
            return self._vector_expression(value, args)
        if value.code is Code.ARGUMENT:
            bits = self.argument(value.attr, dtype)
            return self.from_bits(bits, dtype) if dtype.is_float else f"({own}){bits}"
        if value.code is Code.BITCAST:
            source = value.args[0].dtype
            bits = self.to_bits(args[0], source) if source.is_float else args[0]
            return self.from_bits(bits, dtype) if dtype.is_float else f"({own}){bits}"
        if value.code in _WRAPPING and dtype.is_int and dtype not in (UINT32, UINT64):
            # Signed overflow is undefined, and these compilers have no flag that makes it wrap.
            word = self.type(UNSIGNED[max(4, dtype.itemsize)])
            return f"({own})(({word}){args[0]} {OPERATORS[value.code]} ({word}){args[1]})"
        return super().expression(value, args)


class _OpenClPrinter(_GpuPrinter):
    """A buffer comes as a pointer and an offset: sub-buffers are slow or unsafe on some drivers."""

    long_type, long_suffix, aligned = "long", "L", "__attribute__((aligned({})))"
    pointer_spaces = {Space.ARGUMENT: "__global ", Space.SHARED: "__local "}  # noqa: RUF012
    spaces = {Space.SHARED: "__local ", Space.SCRATCH: "", Space.TABLE: "const "}  # noqa: RUF012
    spellings = {  # noqa: RUF012
        Code.GROUP: "get_group_id(1) * get_num_groups(0) + get_group_id(0)",
        Code.THREAD: "get_local_id(0)",
        Code.ARGUMENT_HIGH: "argument{attr}.y",
        Code.FMA: "fma({0}, {1}, {2})",
        Code.SQRT: "sqrt({0})",
        Code.BARRIER: "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)",
        Code.ATOMIC_AND: "atomic_and({attr.name} + {0}, {1})",
        Code.ATOMIC_OR: "atomic_or({attr.name} + {0}, {1})",
    }

    def header(self, function: Function) -> list[str]:
        parameters = [f"uint2 argument{i}" for i in range(function.arguments)]
        for memory in function.memories:
            if memory.space is Space.ARGUMENT:
                i, pointer = memory.place, f"__global {self.pointer(memory)}"
                parameters[i] = f"__global char *base{i}, uint2 offset{i}"
                offset = f"((size_t)offset{i}.y << 16 << 16 | offset{i}.x)"
                self.line(f"{pointer}{memory.name} = ({pointer})(base{i} + {offset});")
        return [
            "#pragma OPENCL FP_CONTRACT OFF",
            f"__kernel __attribute__((reqd_work_group_size({function.group_size}, 1, 1)))",
            f"void {function.name}({', '.join(parameters)}) {{",
        ]

    def from_bits(self, text: str, dtype: DType) -> str:
        return f"as_{self.type(dtype)}({text})"

    def to_bits(self, text: str, dtype: DType) -> str:
        return f"as_{'ulong' if dtype is FLOAT64 else 'uint'}({text})"

    def argument(self, position: int, dtype: DType) -> str:
        return f"as_ulong(argument{position})" if dtype.itemsize == 8 else f"argument{position}.x"


class _CudaPrinter(_GpuPrinter):
    """Arguments come in a table in device memory, so that a recorded graph never changes."""

    long_type, aligned = "long long", "__align__({})"
    pointer_spaces = {Space.ARGUMENT: "", Space.SHARED: ""}  # noqa: RUF012
    spaces = {Space.SHARED: "__shared__ ", Space.SCRATCH: "", Space.TABLE: "static const "}  # noqa: RUF012
    spellings = {  # noqa: RUF012
        Code.GROUP: "blockIdx.y * gridDim.x + blockIdx.x",
        Code.THREAD: "threadIdx.x",
        Code.FMA: "fma{f}({0}, {1}, {2})",
        Code.SQRT: "sqrt{f}({0})",
        Code.BARRIER: "__syncthreads()",
        Code.EXCHANGE: "__shfl_xor_sync(0xffffffff, {0}, {attr})",
    }

    def header(self, function: Function) -> list[str]:
        for memory in function.memories:
            if memory.space is Space.ARGUMENT:
                pointer = self.pointer(memory)
                self.line(f"{pointer}{memory.name} = ({pointer})args[{memory.place}];")
                self.line(f"__builtin_assume(__isGlobal({memory.name}));")
        return [
            f'extern "C" __global__ __launch_bounds__({function.group_size})',
            f"void {function.name}(const unsigned long long *__restrict__ args) {{",
        ]

    def from_bits(self, text: str, dtype: DType) -> str:
        return f"{'__longlong_as_double' if dtype is FLOAT64 else '__uint_as_float'}({text})"

    def to_bits(self, text: str, dtype: DType) -> str:
        return f"{'__double_as_longlong' if dtype is FLOAT64 else '__float_as_uint'}({text})"

    def argument(self, position: int, dtype: DType) -> str:
        return f"args[{position}]"

    def expression(self, value: Node, args: list[str]) -> str:
        if value.code is Code.MULTIPLY_MATRICES:
            name = "bf16" if value.attr is BFLOAT16 else "f16"
            self.type(FLOAT32, 4)
            self.prelude[_MULTIPLY_MATRICES.replace("NAME", name)] = None
            return f"multiply_{name}({', '.join(args)})"
        if value.code in (Code.LOAD_MATRICES, Code.LOAD_MATRICES_TRANSPOSED):
            name, suffix = (
                value.code.name.lower(),
                ".trans" * (value.code is not Code.LOAD_MATRICES),
            )
            self.type(UINT32, 4)
            self.prelude[_LOAD_MATRICES.replace("NAME", name).replace("SUFFIX", suffix)] = None
            return f"{name}({value.attr.name} + {args[0]})"
        return super().expression(value, args)
