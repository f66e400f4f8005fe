"""Print kernel IR as a SPIR-V compute shader.

Buffers are reached through their device addresses. The one push constant is the address of a
table with 64 bits per argument, so a kernel has no descriptors, and no limit on their number or
range. All integer types are unsigned, since instructions say how they treat the sign.
"""

from __future__ import annotations

from tinygrad.codegen.ir import Block, Code, Function, Memory, Node, Space
from tinygrad.codegen.render.spirv_module import Id, Instruction, Module, Operand, string
from tinygrad.codegen.render.spirv_types import BUFFER, Types
from tinygrad.dtype import BOOL, FLOAT32, UINT32, DType, Number, to_bits
from tinygrad.target import GpuTarget

# By the kind of operand: float, signed, unsigned, bool.
_BINARY = {
    Code.ADD: ("FAdd", "IAdd", "IAdd", ""),
    Code.SUB: ("FSub", "ISub", "ISub", ""),
    Code.MUL: ("FMul", "IMul", "IMul", ""),
    Code.DIV: ("FDiv", "SDiv", "UDiv", ""),
    Code.REM: ("", "", "UMod", ""),
    Code.AND: ("", "BitwiseAnd", "BitwiseAnd", "LogicalAnd"),
    Code.OR: ("", "BitwiseOr", "BitwiseOr", "LogicalOr"),
    Code.XOR: ("", "BitwiseXor", "BitwiseXor", "LogicalNotEqual"),
    Code.SHL: ("", "ShiftLeftLogical", "ShiftLeftLogical", ""),
    Code.SHR: ("", "ShiftRightArithmetic", "ShiftRightLogical", ""),
    Code.LT: ("FOrdLessThan", "SLessThan", "ULessThan", ""),
    Code.LE: ("FOrdLessThanEqual", "SLessThanEqual", "ULessThanEqual", ""),
    Code.EQ: ("FOrdEqual", "IEqual", "IEqual", "LogicalEqual"),
    Code.NE: ("FUnordNotEqual", "INotEqual", "INotEqual", "LogicalNotEqual"),
}
_KIND = {"float": 0, "int": 1, "uint": 2, "bool": 3}
_CLASSES = {
    Space.ARGUMENT: BUFFER,
    Space.SHARED: "Workgroup",
    Space.SCRATCH: "Private",
    Space.TABLE: "Private",
}
_DEVICE_SCOPE, _WORKGROUP_SCOPE, _SUBGROUP_SCOPE = 1, 2, 3
_BARRIER_SEMANTICS = 0x8 | 0x40 | 0x100  # acquire and release, on buffers and on shared memory


def render_spirv(function: Function, target: GpuTarget) -> tuple[str, bytes]:
    """The module as assembly text, and as the words that the driver gets."""
    return _Printer(target).function(function)


def _uses(block: Block, code: Code) -> bool:
    nested = (inner for v in block.body if v.code in (Code.LOOP, Code.IF) for inner in v.attr)
    return any(value.code is code for value in block.body) or any(_uses(b, code) for b in nested)


class _Printer:
    def __init__(self, target: GpuTarget) -> None:
        self.target, self.m = target, Module()
        self.types = Types(self.m)
        self.ids: dict[Node | Memory, Id] = {}
        self.results: dict[Node, list[Id]] = {}
        self.interface: list[Id] = []
        self.builtins: dict[str, Id] = {}
        self.maths = self.m.new_id("maths")

    def function(self, function: Function) -> tuple[str, bytes]:
        m, types, main = self.m, self.types, self.m.new_id(function.name)
        m.capabilities |= dict.fromkeys(["Shader", "PhysicalStorageBufferAddresses"])
        self.uses_subgroups = _uses(function.block, Code.EXCHANGE)
        void = m.declare("TypeVoid", None, name="void")[0]
        m.code.append(
            Instruction("Function", void, main, ["None", m.declare("TypeFunction", None, void)[0]])
        )
        self._start(m.new_id())
        pushed = self._variable("PushConstant", types.block(types.words(2)), "pushed")
        at = m.value(
            "AccessChain", types.pointer("PushConstant", types.words(2)), pushed, types.constant(0)
        )
        self.address = m.value("Load", types.words(2), at)
        self.table = m.value("Bitcast", types.buffer(types.words(2), 8), self.address)
        for memory in function.memories:
            self.ids[memory] = self._declare(memory)
        self.prologue, m.code = m.code, []
        self._block(function.block)
        m.code[:0] = self.prologue
        m.statement("Return")
        m.statement("FunctionEnd")

        modes: list[list[Operand]] = [["LocalSize", function.group_size, 1, 1]]
        for mode, width in self.target.float_modes:
            if width == 32 or "Float64" in m.capabilities:
                m.capabilities[mode] = None
                modes.append([mode, width])
        m.preamble += [
            Instruction("ExtInstImport", None, self.maths, [string("GLSL.std.450")]),
            Instruction("MemoryModel", None, None, ["PhysicalStorageBuffer64", "GLSL450"]),
            Instruction(
                "EntryPoint",
                None,
                None,
                ["GLCompute", main, string(function.name), *self.interface],
            ),
            *(Instruction("ExecutionMode", None, None, [main, *mode]) for mode in modes),
        ]
        return m.finish()

    def _variable(self, storage: str, kind: Id, name: str, *initial: Id) -> Id:
        variable = self.m.declare(
            "Variable", self.types.pointer(storage, kind), storage, *initial, name=name
        )[0]
        self.interface.append(variable)
        return variable

    def _declare(self, memory: Memory) -> Id:
        m, types, element = self.m, self.types, self.types.of(memory.dtype)
        if memory.space is Space.ARGUMENT:
            return m.value(
                "Bitcast",
                types.buffer(element, memory.dtype.itemsize),
                self._argument(memory.place),
            )
        array = m.declare(
            "TypeArray", None, element, types.constant(memory.size or len(memory.contents))
        )[0]
        contents = [types.constant(word, memory.dtype) for word in memory.contents]
        initial = [m.declare("ConstantComposite", array, *contents)[0]] if contents else []
        return self._variable(_CLASSES[memory.space], array, memory.name, *initial)

    def _argument(self, position: int) -> Id:
        pair, constant = self.types.words(2), self.types.constant
        at = self.m.value(
            "AccessChain",
            self.types.pointer(BUFFER, pair),
            self.table,
            constant(0),
            constant(position),
        )
        return self.m.value("Load", pair, at, "Aligned", 8)

    def _builtin(self, name: str, component: int | None = None) -> Id:
        word = self.types.of(UINT32)
        kind = word if component is None else self.types.words(3)
        if name not in self.builtins:
            self.builtins[name] = self._variable("Input", kind, name)
            self.m.decorate(self.builtins[name], "BuiltIn", name)
        value = self.m.value("Load", kind, self.builtins[name])
        return (
            value if component is None else self.m.value("CompositeExtract", word, value, component)
        )

    def _id(self, value: Node) -> Id:
        if value not in self.ids:
            is_zero = value.dtype.is_float and value.attr[0] == 0
            make = self._hidden_zero if is_zero else self.types.constant
            self.ids[value] = make(value.attr[0], value.dtype)
        return self.ids[value]

    def _hidden_zero(self, zero: Number, dtype: DType) -> Id:
        """Mesa folds x + 0 and x * 0 in every mode, which loses NaNs and the signs of zeros.

        It cannot know that the lowest bit of the table's address is 0.
        """
        m, word, constant = self.m, self.types.of(UINT32), self.types.constant
        body, m.code = m.code, self.prologue
        low = m.value("CompositeExtract", word, self.address, 0)
        bits = m.value("BitwiseAnd", word, low, constant(1))
        bits = m.value("BitwiseOr", word, bits, constant(to_bits(zero, FLOAT32)))
        single = m.value("Bitcast", self.types.of(FLOAT32), bits)
        result = self._converted(single, FLOAT32, dtype, keep_bits=False)
        m.code = body
        return result

    def _block(self, block: Block) -> None:
        for value in block.body:
            if value.code is Code.LOOP:
                self._loop(value)
            elif value.code is Code.IF:
                self._branch(value)
            elif value.code is Code.RESULT:
                self.ids[value] = self.results[value.args[0]][value.attr]
            elif value.code is Code.BARRIER:
                scope = self.types.constant(_WORKGROUP_SCOPE)
                self.m.statement(
                    "ControlBarrier", scope, scope, self.types.constant(_BARRIER_SEMANTICS)
                )
            elif value.code is Code.STORE:
                pointer, access = self._element(value)
                self.m.statement("Store", pointer, self._id(value.args[1]), *access)
            else:
                self.ids[value] = self._instruction(
                    value, self.types.of(value.dtype), [self._id(a) for a in value.args]
                )

    def _element(self, value: Node) -> tuple[Id, list[Operand]]:
        memory, index = value.attr, self._id(value.args[0])
        kind = self.types.pointer(_CLASSES[memory.space], self.types.of(memory.dtype))
        if memory.space is not Space.ARGUMENT:
            return self.m.value("AccessChain", kind, self.ids[memory], index), []
        pointer = self.m.value("AccessChain", kind, self.ids[memory], self.types.constant(0), index)
        return pointer, ["Aligned", memory.dtype.itemsize]

    def _exact(self, value: Node, result: Id) -> Id:
        """Without this a driver may reassociate, or assume that there is no NaN."""
        if value.args[0].dtype.is_float:
            self.m.decorate(result, "NoContraction")
        return result

    def _instruction(self, value: Node, own: Id, args: list[Id]) -> Id:
        m, constant = self.m, self.types.constant
        if value.code is Code.REM and value.dtype.kind == "int":  # SRem is undefined below zero
            return m.value(
                "ISub", own, args[0], m.value("IMul", own, m.value("SDiv", own, *args), args[1])
            )
        if value.code in _BINARY:
            return self._exact(
                value, m.value(_BINARY[value.code][_KIND[value.args[0].dtype.kind]], own, *args)
            )
        match value.code:
            case Code.GROUP:
                row = m.value(
                    "IMul", own, self._builtin("WorkgroupId", 1), self._builtin("NumWorkgroups", 0)
                )
                return m.value("IAdd", own, row, self._builtin("WorkgroupId", 0))
            case Code.THREAD if self.uses_subgroups:  # nothing else says how threads form subgroups
                first = m.value(
                    "IMul", own, self._builtin("SubgroupId"), constant(self.target.subgroup_size)
                )
                return m.value("IAdd", own, first, self._builtin("SubgroupLocalInvocationId"))
            case Code.THREAD:
                return self._builtin("LocalInvocationIndex")
            case Code.EXCHANGE:
                m.capabilities |= dict.fromkeys(["GroupNonUniform", "GroupNonUniformShuffle"])
                return m.value(
                    "GroupNonUniformShuffleXor",
                    own,
                    constant(_SUBGROUP_SCOPE),
                    args[0],
                    constant(value.attr),
                )
            case Code.ARGUMENT | Code.ARGUMENT_HIGH:
                return self._scalar(value, own)
            case Code.SELECT:
                return m.value("Select", own, *args)
            case Code.FMA | Code.SQRT:
                return self._exact(
                    value, m.value("ExtInst", own, self.maths, value.code.name.title(), *args)
                )
            case Code.CONVERT | Code.BITCAST:
                return self._converted(
                    args[0], value.args[0].dtype, value.dtype, value.code is Code.BITCAST
                )
            case Code.LOAD:
                pointer, access = self._element(value)
                return m.value("Load", own, pointer, *access)
        op = "AtomicAnd" if value.code is Code.ATOMIC_AND else "AtomicOr"
        return m.value(
            op, own, self._element(value)[0], constant(_DEVICE_SCOPE), constant(0), args[1]
        )

    def _scalar(self, value: Node, own: Id) -> Id:
        pair = self._argument(value.attr)
        if value.dtype.itemsize == 8:
            return self.m.value("Bitcast", own, pair)
        word = self.m.value(
            "CompositeExtract", self.types.of(UINT32), pair, int(value.code is Code.ARGUMENT_HIGH)
        )
        return self._converted(word, UINT32, value.dtype, keep_bits=value.dtype.is_float)

    def _converted(self, x: Id, source: DType, dtype: DType, keep_bits: bool) -> Id:
        own = self.types.of(dtype)
        if own is self.types.of(source):
            return x
        if keep_bits:
            return self.m.value("Bitcast", own, x)
        if source.kind == "int" and dtype.is_int and dtype.itemsize == 8:
            # lavapipe 22.3 miscompiles kernels whose 64-bit indices come from an SConvert.
            sign, constant = -source.min, self.types.constant
            biased = self.m.value("BitwiseXor", self.types.of(source), x, constant(sign, source))
            wide = self.m.value("UConvert", own, biased)
            return self.m.value("ISub", own, wide, constant(sign, dtype))
        old, new = ({"float": "F", "int": "S", "uint": "U"}[d.kind] for d in (source, dtype))
        return self.m.value(
            f"{old}Convert" if source.is_float == dtype.is_float else f"Convert{old}To{new}", own, x
        )

    def _start(self, label: Id) -> None:
        self.m.statement("Label", result=label)
        self.label = label

    def _loop(self, loop: Node) -> None:
        (start, stop, *firsts), (block,), m = loop.args, loop.attr, self.m
        before, (header, body, latch, after) = self.label, (m.new_id() for _ in range(4))
        m.statement("Branch", header)
        self._start(header)
        top = len(m.code)
        for param, first in zip(block.params, [start, *firsts], strict=True):
            self.ids[param] = m.value("Phi", self.types.of(param.dtype), self._id(first), before)
        counter, kind = self.ids[block.params[0]], self.types.of(start.dtype)
        again = m.value("SLessThan", self.types.of(BOOL), counter, self._id(stop))
        m.statement("LoopMerge", after, latch, "None")
        m.statement("BranchConditional", again, body, after)
        self._start(body)
        self._block(block)
        m.statement("Branch", latch)
        self._start(latch)
        lasts = [
            m.value("IAdd", kind, counter, self.types.constant(1, start.dtype)),
            *map(self._id, block.results),
        ]
        for phi, last in zip(m.code[top:], lasts, strict=False):
            phi.operands.extend([last, latch])
        m.statement("Branch", header)
        self._start(after)
        self.results[loop] = [self.ids[param] for param in block.params[1:]]

    def _branch(self, branch: Node) -> None:
        m = self.m
        *arms, join = (m.new_id() for _ in range(3))
        m.statement("SelectionMerge", join, "None")
        m.statement("BranchConditional", self._id(branch.args[0]), *arms)
        arrivals = []
        for block, label in zip(branch.attr, arms, strict=True):
            self._start(label)
            self._block(block)
            m.statement("Branch", join)
            arrivals.append([(self._id(result), self.label) for result in block.results])
        self._start(join)
        self.results[branch] = [
            m.value("Phi", self.types.of(value.dtype), *first, *second)
            for value, first, second in zip(branch.attr[0].results, *arrivals, strict=True)
        ]
