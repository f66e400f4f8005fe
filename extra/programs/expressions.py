"""Draw the source of an expression over a program's tensors, such as `t0[1:].flip(0) * t2`.

The program so far has been run in NumPy, so each choice can suit its operand's shape and dtype.
Sizes and arguments come from small pools, so that kernels recur and few need compiling.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from hypothesis import strategies as st

from extra.programs.eager import COMBINERS, PAD_MODES, Eager
from extra.programs.storage import DTYPES, Shape, Unspecified

T = TypeVar("T")

# 36 elements span several vectors, so a kernel that overwrites its own input reads a new value.
# A 20 by 20 product spans several tiles.
SHAPES = ((4,), (4, 4), (36,), (4, 4), (2, 3, 4), (2, 36), (20, 20))
TRIES = 3


class Expressions:
    def __init__(self, draw: st.DrawFn) -> None:
        self.draw = draw
        self.names: dict[str, Any] = {}  # the program's namespace, in the eager run
        self.numbers = ["1", "2", "-3", "0"]
        self.is_jitted = False  # if so, no shape may depend on data

    def below(self, stop: int) -> int:
        return self.draw(st.integers(0, stop - 1))

    def pick(self, options: Sequence[T]) -> T:
        """Hypothesis shrinks towards the first option."""
        return options[self.below(len(options))]

    def one_in(self, odds: int) -> bool:
        return self.below(odds) == odds - 1

    def value(self, source: str) -> Eager:
        result: Eager = eval(source, self.names)
        return result

    def tensors(self) -> list[str]:
        return [name for name, value in self.names.items() if isinstance(value, Eager)]

    def tensor(self) -> str:
        return self.pick(self.tensors())

    def relative(self, x: str) -> str:
        """A tensor that shares its storage with `x`."""
        storage = self.value(x).storage
        return self.pick([n for n in self.tensors() if self.names[n].storage is storage] or [x])

    def axis(self, x: str) -> tuple[int, int]:
        """An axis of `x`, and its size."""
        shape = self.value(x).shape
        if not shape or 0 in shape:
            raise Unspecified
        return self.pick(list(enumerate(shape)))

    def fresh(self, shape: Shape, dtype: str) -> str:
        return f"Tensor(data({shape}, {self.below(50)}), dtype={dtype!r})"

    def converted(self, x: str, dtype: str) -> str:
        return x if self.value(x).dtype == dtype else f"{x}.cast({dtype!r})"

    # Operands

    def shaped(self, shape: Shape, near: str, broadcast: bool = False) -> str:
        """A tensor that has `shape`, or broadcasts to it. It often reads what `near` holds."""

        def fits(source: str) -> bool:
            own = self.value(source).shape
            if not broadcast or len(own) > len(shape):
                return own == shape
            return all(a in (1, b) for a, b in zip(own[::-1], shape[::-1], strict=False))

        for _ in range(self.pick((0, 0, TRIES))):
            derive = self.pick((self.view, self.view, self.op))
            try:
                if fits(source := derive(self.relative(near))):
                    return source
            except Unspecified:
                continue
        if names := [name for name in self.tensors() if fits(name)]:
            return self.pick(names)
        return self.fresh(shape, self.value(near).dtype)

    def operand(self, shape: Shape, near: str) -> str:
        if self.below(3) == 0:
            return self.pick(self.numbers)
        return self.shaped(shape, near, broadcast=True)

    def indices(self, shape: Shape, near: str, size: int) -> str:
        """Indices into an axis of `size`. Some are negative, and some repeat."""
        if self.one_in(3):
            source = self.converted(self.shaped(shape, near), "int32")
        else:
            source = self.fresh(shape, "int32")
        values = self.value(source).numpy()
        if ((-size <= values) & (values < size)).all():
            return source
        return f"{source}.clamp({-size}, {size - 1})"

    def mask(self, shape: Shape, near: str) -> str:
        x = self.shaped(shape, near)
        return x if self.value(x).dtype == "bool" else f"({x} > {self.pick(self.numbers)})"

    def basic_key(self, x: str) -> str:
        def item(size: int) -> str:
            ints = ["0", "-1", str(size // 2)] if size else []
            return self.pick([":", "1:", ":-1", "::2", "1::2", "::-1", "-2::-2", "1:3", *ints])

        shape = self.value(x).shape
        if not shape:
            return self.pick(("...", "None"))
        if self.one_in(4):
            return self.pick((f"..., {item(shape[-1])}", f"None, {item(shape[0])}"))
        return ", ".join(item(size) for size in shape[: self.pick((1, 1, 2))])

    def advanced_key(self, x: str, may_count: bool) -> str:
        """Lists, index tensors or, if the number of picks may be read, a mask."""
        shape, (axis, size) = self.value(x).shape, self.axis(x)
        before = ":, " * axis
        match self.pick(("tensor", "tensor", "list", "pair", "mask", "mask")):
            case "list":
                return f"{before}{[self.below(min(size, 4)), -1, 0]}"
            case "pair" if axis + 1 < len(shape):
                return before + ", ".join(self.indices((4,), x, n) for n in shape[axis : axis + 2])
            case "mask" if may_count:
                return before + self.mask(shape[axis : self.pick((None, axis + 1))], x)
        return before + self.indices((4,), x, size)

    # Expressions

    def view(self, x: str) -> str:
        """An expression that aliases `x`."""
        value = self.value(x)
        shape, count = value.shape, math.prod(value.shape)
        if self.below(3) == 0 or not shape or not count:
            return f"{x}[{self.basic_key(x)}]"
        axis, size = self.axis(x)
        factor = next((n for n in (2, 3) if size % n == 0), 1)
        halved = (size + 1) // 2
        ranges = [(size // 2, size) if other == axis else None for other in range(len(shape))]
        same_count = [(count,), (factor, -1), (-1, factor), shape[::-1]]
        forms: list[Callable[[], str]] = [
            lambda: "detach()",
            lambda: f"flip({axis})",
            lambda: f"flip({axis})",
            lambda: f"reshape({self.pick(same_count)})",
            lambda: f"view({self.pick(same_count)})",
            lambda: f"flatten({axis})",
            lambda: f"unflatten({axis}, {(factor, size // factor)})",
            lambda: "squeeze()" if 1 in shape else f"unsqueeze({axis})",
            lambda: f"shrink({ranges})",
            lambda: f"narrow({axis}, {self.pick((0, size - halved))}, {halved})",
            lambda: f"split({halved}, {axis})[{self.pick((0, -1))}]",
            lambda: f"chunk(3, {axis})[{self.pick((0, -1))}]",
            lambda: f"unbind({axis})[{self.pick((0, -1))}]",
            lambda: f"expand({(self.pick((2, 1)), *(2 if n == 1 else n for n in shape))})",
            lambda: self.pick((f"cast({value.dtype!r})", f"to({self.tensor()}.device)")),
        ]
        if len(shape) > 1:
            forms += [
                lambda: "T",
                lambda: "T.flatten()",  # strides cannot tell this one
                lambda: f"transpose({axis}, {axis - 1})",
                lambda: f"permute({(*range(1, len(shape)), 0)})",
            ]
        return f"{x}.{self.pick(forms)()}"

    def op(self, x: str) -> str:
        """An expression that makes a new value from `x`."""
        kinds = [self.arithmetic] * 5 + [self.elementwise] * 2 + [self.along_axis] * 2
        return self.pick([*kinds, *[self.rearranged, self.indexed] * 2])(x)

    def arithmetic(self, x: str) -> str:
        value = self.value(x)
        if value.dtype == "bool":
            return f"({x} {self.pick('^&')} {self.mask(value.shape, x)})"
        y = self.operand(value.shape, x)
        if "int" in value.dtype and self.one_in(3):
            return self.pick((f"({x} // {y})", f"({x} % {y})", f"({x} ^ {y})", f"{x}.fmod({y})"))
        return f"({x} {self.pick('++-*')} {y})"

    def elementwise(self, x: str) -> str:
        shape = self.value(x).shape
        forms: list[Callable[[], str]] = [
            lambda: f"{x}.clone()",
            lambda: f"{x}.contiguous()",
            lambda: f"{x}.clone()" if self.is_jitted else f"deepcopy({x})",
            lambda: f"{x}.cast({self.pick(DTYPES)!r})",
            lambda: f"({x} < {self.operand(shape, x)})",
            lambda: f"{self.mask(shape, x)}.where({x}, {self.operand(shape, x)})",
        ]
        if self.value(x).dtype != "bool":
            forms += [
                lambda: f"{x}.{self.pick(('neg()', 'abs()', 'relu()', 'clamp(-2, 3)'))}",
                lambda: f"{x}.{self.pick(('maximum', 'minimum', 'eq'))}({self.operand(shape, x)})",
                lambda: f"{x}.masked_fill({self.mask(shape, x)}, {self.pick(self.numbers)})",
            ]
        return self.pick(forms)()

    def along_axis(self, x: str) -> str:
        (axis, size), last = self.axis(x), self.value(x).shape[-1]
        if self.value(x).dtype == "bool":
            return f"{x}.{self.pick(('any', 'sum', 'cumsum'))}({axis})"
        reduction = self.pick(("sum", "sum", "max", "min", "argmax"))
        forms: list[Callable[[], str]] = [
            lambda: f"{x}.{reduction}({self.pick((axis, None))})",
            lambda: f"{x}.{reduction}({axis}, keepdim=True)",
            lambda: f"({x} - {x}.{reduction}({axis}, keepdim=True))",
            lambda: f"{x}.cumsum({axis})",
            lambda: f"({x} @ {self.shaped((last, last) if last <= 20 else (last,), x)})",
            lambda: (
                self.pick(
                    (
                        f"{x}.sort({axis})",
                        f"{x}.topk({min(size, 2)}, {axis})",
                        f"{x}.cummax({axis})",
                    )
                )
                + f"[{self.below(2)}]"
            ),
        ]
        return self.pick(forms)()

    def rearranged(self, x: str) -> str:
        shape, (axis, size) = self.value(x).shape, self.axis(x)
        pairs = [(1, 1) if other == axis else (0, 0) for other in range(len(shape))]
        forms: list[Callable[[], str]] = [
            lambda: f"{self.pick(('cat', 'cat', 'stack'))}({self.shaped(shape, x)}, dim={axis})",
            lambda: f"pad({pairs}, value={self.below(2)})",
            lambda: f"roll({self.pick((1, -1, 2))}, {axis})",
            lambda: f"repeat({tuple(1 + before for before, _ in pairs)})",
            lambda: f"repeat_interleave(2, {axis})",
        ]
        if size > 1:
            forms += [
                lambda: f"pad({pairs}, mode={self.pick(list(PAD_MODES))!r})",
                lambda: f"unfold({axis}, 2, {self.pick((1, 2))})",
            ]
        if len(shape) > 1:
            forms.append(lambda: f"{self.pick(('tril', 'diagonal'))}({self.pick((0, 1, -1))})")
        return f"{x}.{self.pick(forms)()}"

    def indexed(self, x: str) -> str:
        value, (axis, size) = self.value(x), self.axis(x)
        shape = value.shape

        def update(name: str, index_shape: Shape, *more: str) -> str:
            source = self.converted(self.shaped(shape, x), value.dtype)
            arguments = [str(axis), self.indices(index_shape, x, size), source, *map(repr, more)]
            return f"{x}.{name}({', '.join(arguments)})"

        forms: list[Callable[[], str]] = [
            lambda: f"{x}[{self.advanced_key(x, may_count=not self.is_jitted)}]",
            lambda: f"{x}[{self.advanced_key(x, may_count=not self.is_jitted)}]",
            lambda: f"{x}.gather({axis}, {self.indices(shape, x, size)})",
            lambda: f"{x}.index_select({axis}, {self.indices((4,), x, size)})",
            lambda: f"{x}.masked_select({self.mask(shape, x)}, size=4)",
            lambda: update("scatter", shape),
        ]
        if value.dtype != "bool":
            forms += [
                lambda: update("scatter_add", shape),
                lambda: update("scatter_reduce", shape, self.pick(list(COMBINERS))),
                lambda: update("index_add", (size,)),
            ]
        return self.pick(forms)()
