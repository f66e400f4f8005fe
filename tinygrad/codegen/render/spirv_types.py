"""The types and constants of a SPIR-V module. Each declares the capabilities that it needs."""

from __future__ import annotations

import math

from tinygrad.codegen.render.spirv_module import Id, Literal, Module
from tinygrad.dtype import BOOL, UINT32, DType, Number, to_bits

BUFFER = "PhysicalStorageBuffer"


class Types:
    def __init__(self, module: Module) -> None:
        self.m = module

    def of(self, dtype: DType) -> Id:
        if dtype is BOOL:
            return self.m.declare("TypeBool", None, name="bool")[0]
        if dtype.itemsize != 4:
            self.m.capabilities[f"{'Float' if dtype.is_float else 'Int'}{dtype.bits}"] = None
        if dtype.is_float:
            return self.m.declare("TypeFloat", None, dtype.bits, name=dtype.name)[0]
        return self.m.declare("TypeInt", None, dtype.bits, 0, name=f"int{dtype.bits}")[0]

    def words(self, count: int) -> Id:
        return self.m.declare("TypeVector", None, self.of(UINT32), count)[0]

    def pointer(self, storage: str, pointee: Id) -> Id:
        return self.m.declare("TypePointer", None, storage, pointee)[0]

    def block(self, member: Id) -> Id:
        struct, is_new = self.m.declare("TypeStruct", None, member)
        if is_new:
            self.m.decorate(struct, "Block")
            self.m.decorate(struct, 0, "Offset", 0, op="MemberDecorate")
        return struct

    def buffer(self, element: Id, itemsize: int) -> Id:
        array, is_new = self.m.declare("TypeRuntimeArray", None, element)
        if is_new:
            self.m.decorate(array, "ArrayStride", itemsize)
        if itemsize < 4:
            self.m.capabilities[f"StorageBuffer{8 * itemsize}BitAccess"] = None
        return self.pointer(BUFFER, self.block(array))

    def constant(self, number: Number, dtype: DType = UINT32) -> Id:
        if dtype is BOOL:
            return self.m.declare("ConstantTrue" if number else "ConstantFalse", self.of(BOOL))[0]
        bits = to_bits(number, dtype)
        text = str(bits)
        if dtype.is_float:  # the assembler spells inf and NaN by an exponent that is too large
            sign, exponent = "-" * (bits >> dtype.bits - 1), 128 if dtype.itemsize == 4 else 1024
            special = f"{sign}0x1{'.8' * math.isnan(number)}p+{exponent}"
            text = repr(number) if math.isfinite(number) else special
        words = (bits & 0xFFFFFFFF, bits >> 32)[: 1 + (dtype.itemsize == 8)]
        return self.m.declare("Constant", self.of(dtype), Literal(text, words))[0]
