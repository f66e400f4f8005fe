"""Print kernel IR as LLVM IR. Each instruction maps to one of LLVM's, or to an intrinsic."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from tinygrad.codegen.ir import COMPARISONS, Block, Code, Function, Memory, Node, Space
from tinygrad.dtype import BOOL, DType, Number

# By the kind of operand: float, signed, unsigned.
_BINARY = {
    Code.ADD: ("fadd", "add", "add"),
    Code.SUB: ("fsub", "sub", "sub"),
    Code.MUL: ("fmul", "mul", "mul"),
    Code.DIV: ("fdiv", "sdiv", "udiv"),
    Code.REM: ("", "srem", "urem"),
    Code.AND: ("", "and", "and"),
    Code.OR: ("", "or", "or"),
    Code.XOR: ("", "xor", "xor"),
    Code.SHL: ("", "shl", "shl"),
    Code.SHR: ("", "ashr", "lshr"),
    Code.LT: ("fcmp olt", "icmp slt", "icmp ult"),
    Code.LE: ("fcmp ole", "icmp sle", "icmp ule"),
    Code.EQ: ("fcmp oeq", "icmp eq", "icmp eq"),
    Code.NE: ("fcmp une", "icmp ne", "icmp ne"),
}
_KIND = {"float": 0, "int": 1, "uint": 2, "bool": 2}

# Of x86 and of Arm. A target ignores the names that it does not have.
_VECTOR_REGISTERS = ",".join(f"~{{{kind}{i}}}" for kind in ("xmm", "q") for i in range(32))


def render_llvm(function: Function) -> str:
    return _Printer().function(function)


def _element(dtype: DType) -> str:
    if dtype.is_float:
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype is BOOL else f"i{dtype.bits}"


def _type(value: Node) -> str:
    element = _element(value.dtype)
    return element if value.lanes == 1 else f"<{value.lanes} x {element}>"


def _suffix(value: Node) -> str:
    """A type as it is spelt in the name of an intrinsic."""
    element = f"f{value.dtype.bits}" if value.dtype.is_float else _element(value.dtype)
    return element if value.lanes == 1 else f"v{value.lanes}{element}"


def _literal(number: Number, dtype: DType) -> str:
    return f"0x{struct.pack('>d', number).hex()}" if dtype.is_float else str(int(number))


def _conversion(source: DType, dtype: DType) -> str:
    if source.is_float != dtype.is_float:
        sign = "s" if "int" in (source.kind, dtype.kind) else "u"
        return f"fpto{sign}i" if source.is_float else f"{sign}itofp"
    if source.itemsize == dtype.itemsize:
        return "bitcast"
    if source.itemsize > dtype.itemsize:
        return "fptrunc" if dtype.is_float else "trunc"
    return {"float": "fpext", "int": "sext", "uint": "zext"}[source.kind]


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.globals: dict[str, None] = {}
        self.names: dict[Node, str] = {}
        self.results: dict[Node, list[str]] = {}
        self.label = "entry"

    def function(self, function: Function) -> str:
        for memory in function.memories:
            self._declare(memory)
        self._block(function.block)
        parameters = "ptr %args, i64 %begin, i64 %end, ptr %scratch"
        header = f"define void @{function.name}({parameters}) nounwind {{"
        return "\n".join([header, "entry:", *self.lines, "  ret void", "}", *self.globals, ""])

    def _declare(self, memory: Memory) -> None:
        if memory.space is Space.ARGUMENT:
            self.lines.append(f"  %{memory.name} = load ptr, ptr {self._argument(memory.place)}")
        elif memory.space is Space.SCRATCH:
            self.lines.append(
                f"  %{memory.name} = getelementptr i8, ptr %scratch, i64 {memory.place}"
            )
        else:
            element = _element(memory.dtype)
            words = ", ".join(f"{element} {word}" for word in memory.contents)
            array = f"[{len(memory.contents)} x {element}]"
            self.globals[f"@{memory.name} = private constant {array} [{words}]"] = None
            self.lines.append(f"  %{memory.name} = bitcast ptr @{memory.name} to ptr")

    def _argument(self, position: int) -> str:
        return self._add(f"getelementptr i64, ptr %args, i64 {position}")

    def _add(self, text: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"  {name} = {text}")
        return name

    def _name(self, value: Node) -> str:
        if value not in self.names:  # a constant
            element = _element(value.dtype)
            if value.lanes == 1:
                text = _literal(value.attr[0], value.dtype)
            elif value.constant is not None:
                text = f"splat ({element} {_literal(value.attr[0], value.dtype)})"
            else:
                text = f"<{', '.join(f'{element} {_literal(n, value.dtype)}' for n in value.attr)}>"
            self.names[value] = text
        return self.names[value]

    def _typed(self, value: Node) -> str:
        return f"{_type(value)} {self._name(value)}"

    def _call(self, returns: str, name: str, *args: tuple[str, str]) -> str:
        self.globals[f"declare {returns} @llvm.{name}({', '.join(kind for kind, _ in args)})"] = (
            None
        )
        return f"call {returns} @llvm.{name}({', '.join(map(' '.join, args))})"

    def _pair(self, value: Node) -> tuple[str, str]:
        return _type(value), self._name(value)

    def _block(self, block: Block) -> None:
        for value in block.body:
            if value.code is Code.LOOP:
                self._loop(value)
            elif value.code is Code.IF:
                self._branch(value)
            elif value.code is Code.FREE_REGISTERS:
                self.lines.append(f'  call void asm sideeffect "", "{_VECTOR_REGISTERS}"()')
            elif value.code is Code.RESULT:
                self.names[value] = self.results[value.args[0]][value.attr]
            elif value.code in (Code.BEGIN, Code.END):
                self.names[value] = f"%{value.code.name.lower()}"
            elif value.code in (Code.STORE, Code.SCATTER, Code.PREFETCH):
                self.lines.append(f"  {self._access(value)}")
            else:
                self.names[value] = self._add(self._instruction(value))

    def _instruction(self, value: Node) -> str:
        args, own = value.args, _type(value)
        if value.code in _BINARY:
            kind = args[0].dtype.kind if value.code in COMPARISONS else value.dtype.kind
            return (
                f"{_BINARY[value.code][_KIND[kind]]} {self._typed(args[0])}, {self._name(args[1])}"
            )
        match value.code:
            case Code.ARGUMENT:
                return f"load {own}, ptr {self._argument(value.attr)}"
            case Code.SELECT:
                return f"select {', '.join(map(self._typed, args))}"
            case Code.FMA | Code.SQRT:
                return self._call(
                    own, f"{value.code.name.lower()}.{_suffix(value)}", *map(self._pair, args)
                )
            case Code.CONVERT:
                return f"{_conversion(args[0].dtype, value.dtype)} {self._typed(args[0])} to {own}"
            case Code.BITCAST:
                return f"bitcast {self._typed(args[0])} to {own}"
            case Code.NATIVE:
                return self._native(value)
            case Code.SPLAT:
                first = self._add(f"insertelement {own} poison, {self._typed(args[0])}, i32 0")
                lanes = f"<{value.lanes} x i32> zeroinitializer"
                return f"shufflevector {own} {first}, {own} poison, {lanes}"
            case Code.PACK:
                vector = "poison"
                for lane, arg in enumerate(args):
                    vector = self._add(
                        f"insertelement {own} {vector}, {self._typed(arg)}, i32 {lane}"
                    )
                return f"bitcast {own} {vector} to {own}"
            case Code.EXTRACT:
                return f"extractelement {self._typed(args[0])}, i32 {value.attr}"
            case Code.SHUFFLE:
                lanes = f"<{value.lanes} x i32> <{', '.join(f'i32 {i}' for i in value.attr)}>"
                return f"shufflevector {', '.join(map(self._typed, args))}, {lanes}"
            case Code.ANY:
                word = self._add(f"bitcast {self._typed(args[0])} to i{args[0].lanes}")
                return f"icmp ne i{args[0].lanes} {word}, 0"
        return self._access(value)

    def _native(self, value: Node) -> str:
        own, first = _type(value), self._pair(value.args[0])

        def halves(arg: Node, element: str) -> tuple[str, str]:
            kind = f"<{arg.lanes * arg.dtype.itemsize // 2} x {element}>"
            return kind, self._add(f"bitcast {self._typed(arg)} to {kind}")

        match value.attr:
            case "from_half":
                return f"fpext {' '.join(halves(value.args[0], 'half'))} to {own}"
            case "scale":  # in all lanes, and with the usual rounding
                rest = self._pair(value.args[1]), first, ("i16", "-1"), ("i32", "4")
                return self._call(own, "x86.avx512.mask.scalef.ps.512", first, *rest)
            case "look_up_bytes":
                kind, name = (
                    f"<{4 * value.lanes} x i8>",
                    {8: "avx2.pshuf.b", 16: "avx512.pshuf.b.512"}[value.lanes],
                )
                both = [
                    (kind, self._add(f"bitcast {self._typed(x)} to {kind}")) for x in value.args
                ]
                return (
                    f"bitcast {kind} {self._add(self._call(kind, f'x86.{name}', *both))} to {own}"
                )
            case "add_bfloat16_pairs":
                pairs = [halves(arg, "bfloat") for arg in value.args[1:]]
                return self._call(own, "x86.avx512bf16.dpbf16ps.512", first, *pairs)
        return self._call(own, "x86.avx512.vpdpwssd.512", *map(self._pair, value.args))

    def _access(self, value: Node) -> str:
        memory, (index, *rest), own = value.attr, value.args, _type(value)
        element, align = _element(memory.dtype), f"align {memory.dtype.itemsize}"
        address = self._add(f"getelementptr {element}, ptr %{memory.name}, {self._typed(index)}")
        if value.code is Code.PREFETCH:
            reading, data = ("i32", "0"), ("i32", "1")
            locality = self._pair(rest[0])
            return self._call("void", "prefetch.p0", ("ptr", address), reading, locality, data)
        pointer, overload = ("ptr", f"{align} {address}"), f"{_suffix(value)}.p0"
        if value.code in (Code.GATHER, Code.SCATTER):
            addresses = self._add(
                f"getelementptr {element}, ptr {address}, {self._typed(rest.pop(0))}"
            )
            pointer = (f"<{value.lanes} x ptr>", f"{align} {addresses}")
            overload = f"{_suffix(value)}.v{value.lanes}p0"
        name = f"masked.{value.code.name.lower()}.{overload}"
        if value.code in (Code.LOAD, Code.GATHER):
            if not rest:
                return f"load {own}, ptr {address}, {align}"
            return self._call(own, name, pointer, self._pair(rest[0]), (own, "zeroinitializer"))
        if len(rest) == 1:
            return f"store {self._typed(rest[0])}, ptr {address}, {align}"
        return self._call("void", name, self._pair(rest[0]), pointer, self._pair(rest[1]))

    def _start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.label = label

    def _phi(self, value: Node, *arrivals: tuple[str, str]) -> str:
        return f"phi {_type(value)} " + ", ".join(f"[{name}, %{label}]" for name, label in arrivals)

    def _loop(self, loop: Node) -> None:
        """Tested at the bottom, with a test before it unless the bounds are known."""
        (start, stop, *firsts), (block,) = loop.args, loop.attr
        before, body, after = self.label, f"loop{len(self.lines)}", f"after{len(self.lines)}"
        may_skip = start.constant is None or stop.constant is None
        if may_skip:
            enter = self._add(f"icmp slt {self._typed(start)}, {self._name(stop)}")
            self.lines.append(f"  br i1 {enter}, label %{body}, label %{after}")
        else:
            self.lines.append(f"  br label %{body}")
        self._start(body)
        top = len(self.lines)
        self.names.update((param, self._add("")) for param in block.params)
        self._block(block)
        counter = self._add(f"add nuw nsw {self._typed(block.params[0])}, 1")
        again = self._add(f"icmp ne {_type(stop)} {counter}, {self._name(stop)}")
        self.lines.append(f"  br i1 {again}, label %{body}, label %{after}")
        lasts, latch = [counter, *map(self._name, block.results)], self.label
        for line, (first, last) in enumerate(zip([start, *firsts], lasts, strict=True), top):
            self.lines[line] += self._phi(first, (self._name(first), before), (last, latch))
        self._start(after)
        self.results[loop] = [
            self._add(self._phi(first, (last, latch), *[(self._name(first), before)] * may_skip))
            for first, last in zip(firsts, lasts[1:], strict=True)
        ]

    def _branch(self, branch: Node) -> None:
        labels = [f"{word}{len(self.lines)}" for word in ("then", "else", "join")]
        self.lines.append(
            f"  br {self._typed(branch.args[0])}, label %{labels[0]}, label %{labels[1]}"
        )
        arrivals: list[Sequence[tuple[str, str]]] = []
        for block, label in zip(branch.attr, labels, strict=False):
            self._start(label)
            self._block(block)
            self.lines.append(f"  br label %{labels[2]}")
            arrivals.append([(self._name(result), self.label) for result in block.results])
        self._start(labels[2])
        self.results[branch] = [
            self._add(self._phi(value, *both))
            for value, *both in zip(branch.attr[0].results, *arrivals, strict=True)
        ]
