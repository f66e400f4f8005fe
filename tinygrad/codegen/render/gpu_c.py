"""Print kernel IR as OpenCL C or CUDA C. Neither needs a header."""

from __future__ import annotations

import math
from abc import abstractmethod

from tinygrad.codegen.ir import Code, Function, Memory, Space, Value
from tinygrad.codegen.render.c_family import OPERATORS, Printer, element_type
from tinygrad.dtype import FLOAT32, FLOAT64, UINT32, UINT64, UNSIGNED, DType, to_bits

_WRAPPING = (Code.ADD, Code.SUB, Code.MUL, Code.SHL)


def render_opencl(function: Function) -> str:
    return _OpenClPrinter().function(function)


def render_cuda(function: Function) -> str:
    return _CudaPrinter().function(function)


class _GpuPrinter(Printer):
    long_type: str
    spaces: dict[Space, str]
    spellings: dict[Code, str]  # formats over the operands, and `attr`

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
                self.line(
                    f"{self.spaces[memory.space]}{self.type(memory.dtype)} {memory.name}{size};"
                )
        self.block(function.block)
        return "\n".join([*header, *self.lines, "}", ""])

    def pointer(self, memory: Memory) -> str:
        return f"{'' if memory.is_written else 'const '}{self.type(memory.dtype)} *"

    def type(self, dtype: DType, lanes: int = 1) -> str:
        return element_type(dtype, self.long_type)

    def not_finite(self, number: float, dtype: DType) -> str:
        bits = to_bits(math.nan if math.isnan(number) else math.inf, dtype)
        return self.from_bits(self.literal(bits, UNSIGNED[dtype.itemsize]), dtype)

    def expression(self, value: Value, args: list[str]) -> str:
        dtype, own = value.dtype, self.type(value.dtype)
        if value.code in self.spellings:
            return self.spellings[value.code].format(
                *args, attr=value.attr, f="f" * (dtype is FLOAT32)
            )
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
    long_type, long_suffix = "long", "L"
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
        pointers = {
            m.place: self.pointer(m) for m in function.memories if m.space is Space.ARGUMENT
        }
        parameters = (
            f"__global {pointers[i]}argument{i}" if i in pointers else f"uint2 argument{i}"
            for i in range(function.arguments)
        )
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

    long_type = "long long"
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
