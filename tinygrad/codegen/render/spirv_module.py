"""A SPIR-V module under construction, which comes out both as words and as readable assembly.

The numbers are those of the SPIR-V specification. Only what our kernels use is listed.
"""

from __future__ import annotations

import struct
from collections.abc import Hashable
from typing import NamedTuple, TypeAlias

_MAGIC, _VERSION = 0x07230203, 0x00010500  # SPIR-V 1.5, which Vulkan 1.2 takes

# fmt: off
OPCODES = {
    "ExtInstImport": 11, "ExtInst": 12, "MemoryModel": 14, "EntryPoint": 15, "ExecutionMode": 16,
    "Capability": 17, "TypeVoid": 19, "TypeBool": 20, "TypeInt": 21, "TypeFloat": 22,
    "TypeVector": 23, "TypeArray": 28, "TypeRuntimeArray": 29, "TypeStruct": 30, "TypePointer": 32,
    "TypeFunction": 33, "ConstantTrue": 41, "ConstantFalse": 42, "Constant": 43,
    "ConstantComposite": 44, "Function": 54, "FunctionEnd": 56, "Variable": 59, "Load": 61,
    "Store": 62, "AccessChain": 65, "Decorate": 71, "MemberDecorate": 72, "CompositeExtract": 81,
    "ConvertFToU": 109, "ConvertFToS": 110, "ConvertSToF": 111, "ConvertUToF": 112,
    "UConvert": 113, "SConvert": 114, "FConvert": 115, "Bitcast": 124, "IAdd": 128, "FAdd": 129,
    "ISub": 130, "FSub": 131, "IMul": 132, "FMul": 133, "UDiv": 134, "SDiv": 135, "FDiv": 136,
    "UMod": 137, "LogicalEqual": 164, "LogicalNotEqual": 165, "LogicalOr": 166, "LogicalAnd": 167,
    "Select": 169, "IEqual": 170, "INotEqual": 171, "ULessThan": 176, "SLessThan": 177,
    "ULessThanEqual": 178, "SLessThanEqual": 179, "FOrdEqual": 180, "FUnordNotEqual": 183,
    "FOrdLessThan": 184, "FOrdLessThanEqual": 188, "ShiftRightLogical": 194,
    "ShiftRightArithmetic": 195, "ShiftLeftLogical": 196, "BitwiseOr": 197, "BitwiseXor": 198,
    "BitwiseAnd": 199, "ControlBarrier": 224, "AtomicAnd": 240, "AtomicOr": 241, "Phi": 245,
    "LoopMerge": 246, "SelectionMerge": 247, "Label": 248, "Branch": 249, "BranchConditional": 250,
    "Return": 253, "GroupNonUniformShuffleXor": 346,
}
CAPABILITIES = {
    "Shader": 1, "Float64": 10, "Int64": 11, "Int16": 22, "Int8": 39, "GroupNonUniform": 61,
    "GroupNonUniformShuffle": 65, "StorageBuffer16BitAccess": 4433, "StorageBuffer8BitAccess": 4448,
    "DenormPreserve": 4464, "SignedZeroInfNanPreserve": 4466,
    "PhysicalStorageBufferAddresses": 5347,
}
# Each of these names has one number in all the places where we use it.
_ENUMERANTS = {
    "None": 0, "Aligned": 2, "GLCompute": 5, "GLSL450": 1, "PhysicalStorageBuffer64": 5348,
    "LocalSize": 17, "DenormPreserve": 4459, "SignedZeroInfNanPreserve": 4461,
    "Input": 1, "Workgroup": 4, "Private": 6, "PushConstant": 9, "PhysicalStorageBuffer": 5349,
    "Block": 2, "ArrayStride": 6, "BuiltIn": 11, "Offset": 35, "NoContraction": 42,
    "NumWorkgroups": 24, "WorkgroupId": 26, "LocalInvocationIndex": 29, "SubgroupId": 40,
    "SubgroupLocalInvocationId": 41, "Sqrt": 31, "Fma": 50,
}
# fmt: on


class Literal(NamedTuple):
    """An operand that is spelt out in words: a number of any width, or a string."""

    text: str
    words: tuple[int, ...]


class Id:
    def __init__(self, number: int, name: str | None = None) -> None:
        self.text, self.words = f"%{name or number}", (number,)


Operand: TypeAlias = Id | Literal | int | str  # a str names an enumerant


def string(text: str) -> Literal:
    data = text.encode() + bytes(4 - len(text.encode()) % 4)
    return Literal(f'"{text}"', struct.unpack(f"<{len(data) // 4}I", data))


class Instruction(NamedTuple):
    op: str
    type: Id | None
    result: Id | None
    operands: list[Operand]

    def _parts(self) -> list[Id | Literal]:
        def spelt(operand: Operand) -> Id | Literal:
            if isinstance(operand, int | str):
                return Literal(
                    str(operand), (_ENUMERANTS[operand] if isinstance(operand, str) else operand,)
                )
            return operand

        return [spelt(operand) for operand in self.operands]

    def words(self) -> list[int]:
        words = [w for part in (self.type, self.result, *self._parts()) if part for w in part.words]
        return [len(words) + 1 << 16 | OPCODES[self.op], *words]

    def text(self) -> str:
        operands = " ".join(part.text for part in (self.type, *self._parts()) if part)
        return (
            f"{f'{self.result.text} = ' if self.result else '':>16}Op{self.op} {operands}".rstrip()
        )


class Module:
    """The sections are in the order that the format requires."""

    def __init__(self) -> None:
        self.capabilities: dict[str, None] = {}
        self.preamble: list[Instruction] = []
        self.decorations: list[Instruction] = []
        self.globals: list[Instruction] = []
        self.code: list[Instruction] = []
        self._ids = 0
        self._declared: dict[Hashable, Id] = {}

    def new_id(self, name: str | None = None) -> Id:
        self._ids += 1
        return Id(self._ids, name)

    def declare(
        self, op: str, kind: Id | None, *operands: Operand, name: str | None = None
    ) -> tuple[Id, bool]:
        """A type or a constant, which exists only once. Also says whether it is new."""
        key = (op, kind, name, *operands)
        if is_new := key not in self._declared:
            self._declared[key] = self.new_id(name)
            self.globals.append(Instruction(op, kind, self._declared[key], list(operands)))
        return self._declared[key], is_new

    def decorate(self, *operands: Operand, op: str = "Decorate") -> None:
        self.decorations.append(Instruction(op, None, None, list(operands)))

    def value(self, op: str, kind: Id, *operands: Operand) -> Id:
        self.code.append(Instruction(op, kind, result := self.new_id(), list(operands)))
        return result

    def statement(self, op: str, *operands: Operand, result: Id | None = None) -> None:
        self.code.append(Instruction(op, None, result, list(operands)))

    def finish(self) -> tuple[str, bytes]:
        needs = [
            Instruction("Capability", None, None, [Literal(c, (CAPABILITIES[c],))])
            for c in self.capabilities
        ]
        everything = [*needs, *self.preamble, *self.decorations, *self.globals, *self.code]
        words = [_MAGIC, _VERSION, 0, self._ids + 1, 0, *(w for i in everything for w in i.words())]
        return "\n".join([*(i.text() for i in everything), ""]), struct.pack(
            f"<{len(words)}I", *words
        )
