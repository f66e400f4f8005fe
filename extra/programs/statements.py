"""Draw a whole program: definitions, writes, realizes, dropped names, reads and jitted calls.

Each statement is run in NumPy as it is drawn, and left out if it has no single right answer.
"""

from __future__ import annotations

import contextlib
import re
import textwrap
from collections.abc import Callable

from hypothesis import strategies as st

from extra.programs.compare import namespace
from extra.programs.expressions import SHAPES, Expressions
from extra.programs.storage import Unspecified

LEAF_DTYPES = ("float32",) * 8 + ("int32",) * 3 + ("float16", "int64")
PLAIN_STEPS = range(12, 33)
BODY_STEPS = range(3, 13)
CALLS = range(3, 6)  # the first traces, and the others replay unless something has changed


class Statements(Expressions):
    def __init__(self, draw: st.DrawFn) -> None:
        super().__init__(draw)
        self.lines: list[str] = []
        self.count = 0
        self.pinned: set[str] = set()  # names that a function uses, and so cannot be dropped
        self.restart()

    def restart(self) -> None:
        self.names = namespace([], is_eager=True)
        exec("\n".join(self.lines), self.names)

    def new_name(self) -> str:
        self.count += 1
        return f"t{self.count}"

    def add(self, line: str) -> None:
        try:
            exec(line, self.names)
        except RuntimeError:  # a write to a repeated element, which must raise and change nothing
            if self.is_jitted or "step(" in line or line.startswith("with"):
                raise Unspecified from None
            line = f"with raises(RuntimeError): {line}"
        self.lines.append(line)

    def steps(self, count: int) -> None:
        kinds: list[Callable[[], str]] = [self.nothing, self.realize, self.realize, self.drop]
        kinds += [self.mark_or_unrecorded_write]
        kinds += [self.define_view] * 3 + [self.define_value] * 6
        kinds += [self.write] * 3 + [self.write_items] * 3 + [self.write_overlapping] * 2
        if not self.is_jitted:
            kinds += [self.read, self.read, self.rebind]
        for _ in range(count):
            with contextlib.suppress(Unspecified):
                if line := self.pick(kinds)():
                    self.add(line)

    # Statements

    def nothing(self) -> str:
        """What Hypothesis shrinks a statement to."""
        return ""

    def define_leaves(self) -> None:
        shape, dtype = self.pick(SHAPES), self.pick(LEAF_DTYPES)
        self.add(f"{self.new_name()} = {self.fresh(shape, dtype)}")
        for _ in range(self.pick((1, 1, 2))):
            own = self.pick((shape, shape, shape[-1:]))
            source = self.fresh(own, self.pick(LEAF_DTYPES) if self.one_in(5) else dtype)
            if self.one_in(5):  # these have no buffer yet
                filled = f"Tensor.full({own}, 2, dtype={dtype!r})"
                source = self.pick((filled, filled, f"Tensor.arange({shape[-1]})"))
            self.add(f"{self.new_name()} = {source}")

    def perhaps_view(self, x: str) -> str:
        return self.view(x) if self.one_in(4) else x

    def define_view(self) -> str:
        return f"{self.new_name()} = {self.view(self.perhaps_view(self.tensor()))}"

    def define_value(self) -> str:
        if self.one_in(24):
            shape = self.value(self.tensor()).shape
            return f"{self.new_name()} = Tensor.randint({shape}, low=-4, high=4)"
        source = self.op(self.perhaps_view(self.tensor()))
        return f"{self.new_name()} = {self.op(source) if self.one_in(5) else source}"

    def updated(self, target: str, x: str, operand: str) -> str:
        """`target = operand` or `target += operand`, where the target is part of `x`."""
        dtype = self.value(x).dtype
        if dtype == "bool":
            symbol = self.pick(("=", "^="))
            operand = "True" if operand in self.numbers else self.converted(operand, dtype)
        else:
            symbol = self.pick(("=", "=", "+=", "+=", "-=", "*="))
            if operand not in self.numbers and "int" in dtype:
                operand = self.converted(operand, dtype)
        if symbol == "=" and target == x:
            return f"{x}.assign({operand})"
        return f"{target} {symbol} {operand}"

    def write(self) -> str:
        x = self.tensor()
        if self.below(3):
            return self.updated(x, x, self.operand(self.value(x).shape, x))
        x = self.perhaps_view(x)
        shape, dtype = self.value(x).shape, self.value(x).dtype
        match method := self.pick(("add_", "add_", "sub_", "mul_", "replace", "fill_", "zero_")):
            case "replace":
                return f"{x}.replace({self.converted(self.shaped(shape, x), dtype)})"
            case "fill_":
                return f"{x}.fill_(1)"
            case "zero_":
                return f"{x}.zero_()"
        return f"{x}.{method}({self.operand(shape, x)})"

    def write_items(self) -> str:
        x = self.perhaps_view(self.tensor())
        match self.pick(("basic", "basic", "basic", "advanced", "mask")):
            case "basic":
                target = f"{x}[{self.basic_key(x)}]"
            case "advanced":
                target = f"{x}[{self.advanced_key(x, may_count=not self.is_jitted)}]"
            case _:
                self.axis(x)  # a mask needs one
                return f"{x}[{self.mask(self.value(x).shape, x)}] = {self.below(2)}"
        return self.updated(target, x, self.operand(self.value(target).shape, x))

    def write_overlapping(self) -> str:
        x = self.tensor()
        (axis, _), shape = self.axis(x), self.value(x).shape
        before = ":, " * axis
        pairs = [
            (f"{x}[{before}1:]", f"{x}[{before}:-1]"),
            (f"{x}[{before}:-1]", f"{x}[{before}1:]"),
            (x, f"{x}.flip({axis})"),
            (x, f"{x}[{before}:1]"),
        ]
        if len(shape) > 1 and shape[0] == shape[1]:
            pairs += [(x, f"{x}.T"), (x, f"({x} @ {x})")] if len(shape) == 2 else [(x, f"{x}.T")]
        target, operand = self.pick(pairs)
        return self.updated(target, x, operand)

    def mark_or_unrecorded_write(self) -> str:
        if self.below(2):
            return f"{self.tensor()}.requires_grad_()"
        return f"with no_grad(): {self.pick((self.write, self.write_items))()}"

    def realize(self) -> str:
        return f"{self.tensor()}.realize({', '.join(self.tensor() for _ in range(self.below(3)))})"

    def read(self) -> str:
        return f"read({self.tensor()})"

    def drop(self) -> str:
        x = self.tensor()
        return "" if x in self.pinned or len(self.tensors()) < 3 else f"del {x}"

    def rebind(self) -> str:
        x = self.tensor()
        return f"{x} = {self.like(x)}"

    def like(self, x: str) -> str:
        """A tensor of the same shape and dtype, which may be `x` or alias it."""
        value = self.value(x)
        return self.converted(self.shaped(value.shape, x), value.dtype)

    # TinyJit

    def define_function(self, arguments: list[str]) -> int:
        """Adds `step`, whose body uses its parameters and outer tensors. Gives its result count."""
        outer, first = self.tensors(), len(self.lines)
        parameters = [f"p{n}" for n in range(len(arguments))]
        self.names.update(zip(parameters, map(self.value, arguments), strict=True), k=2)
        for name in outer:
            if parameters and self.below(2) == 0:
                del self.names[name]
        self.is_jitted, self.pinned = True, set(outer)
        self.numbers.append("k")
        self.steps(self.pick(BODY_STEPS))
        results = [self.pick(self.tensors()[::-1]) for _ in range(self.pick((1, 1, 2, 0)))]
        self.numbers.pop()
        self.is_jitted = False

        body = [*self.lines[first:], f"return [{', '.join(results)}]"]
        self.pinned &= set(re.findall(r"\w+", " ".join(body)))
        if self.pinned:
            body.insert(0, f"global {', '.join(sorted(self.pinned))}")
        head = f"@TinyJit\ndef step({', '.join([*parameters, 'k'])}):\n"
        self.lines[first:] = [head + textwrap.indent("\n".join(body), "    ")]
        self.restart()
        return len(results)

    def jitted_calls(self) -> None:
        arguments = [self.tensor() for _ in range(self.pick((1, 2, 0)))]
        results = self.define_function(arguments)
        self.pinned.update(arguments)
        for _ in range(self.pick(CALLS)):
            try:
                given = [self.like(x) if self.one_in(4) else x for x in arguments]
                call = f"step({', '.join([*given, '3' if self.one_in(8) else '2'])})"
                self.add(f"[{', '.join(self.new_name() for _ in range(results))}] = {call}")
            except Unspecified:
                self.restart()  # the call may have written something before it gave up
            self.steps(self.below(4))


@st.composite
def programs(draw: st.DrawFn, jit: bool) -> str:
    """The source of a program that ends by reading, in any order, each tensor that it holds."""
    program = Statements(draw)
    program.define_leaves()
    if jit:
        program.steps(program.below(7))
        program.jitted_calls()
    else:
        program.steps(program.pick(PLAIN_STEPS))
    reads = [f"read({name})" for name in draw(st.permutations(program.tensors()))]
    return "\n".join([*program.lines, *reads])
