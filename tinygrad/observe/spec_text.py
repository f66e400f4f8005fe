"""Read from a kernel's spec what one launch does, given the numbers that it is launched with.

    attend(..., arg3: int32) for r0 < 1024, ...     with arg3 = 256
      v14: float32 = attend(v5, v7, v13)            ->   a quarter of its FLOPs, and of its keys

It reads the text, since that is all that the cache keeps of a spec. Its expressions are Python's.
"""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tinygrad.dtype import from_bits, to_dtype
from tinygrad.uop.ops import ELEMENTWISE, Op

_ARGUMENT = re.compile(r"(arg\d+|s\d+): (\w+)(?:\[([^]]*)\])?")
_AXIS = re.compile(r"([ira]\d+) < (.*?)(?=, [ira]\d+ <|:$)")
_VALUE = re.compile(r"^ +([v%]\d+): (\w+)(?:\[([^]]*)\])? = (.*)$", re.MULTILINE)
_ACCESS = re.compile(r"\b(arg\d+)\[([^]]*)\]")
_BOUNDED = re.compile(r"^ +\w+ d(\d+)[\w, ]* from %(\d+) to %(\d+):$", re.MULTILINE)
_NAME = re.compile(r"\b(?:arg|begin|size|[irasvt])\d+\b")

_FLOPS = {op.name.lower(): 1 for op in (*ELEMENTWISE, Op.REDUCE)} | {"contract": 2}
_ON_INTEGERS: dict[str, Any] = {
    "__builtins__": {},
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "DIV": lambda a, b: (a - np.fmod(a, b or 1)) // (b or 1),
    "REM": np.fmod,
    "NEG": np.negative,
    "MIN": np.minimum,
    "MAX": np.maximum,
    "LT": np.less,
    "LE": np.less_equal,
    "EQ": np.equal,
    "NE": np.not_equal,
    "AND": np.bitwise_and,
    "OR": np.bitwise_or,
    "XOR": np.bitwise_xor,
    "WHERE": np.where,
    "CAST": np.asarray,
}


class Portion(NamedTuple):
    """How much of a spec one launch does."""

    share: float  # of the FLOPs that it would do if every loop ran over its whole axis
    bytes: int
    sizes: tuple[tuple[str, int], ...]  # by name, those that came at launch


class _Loop(NamedTuple):
    """It goes over a part of its axis: the keys that a query sees, or a tile loop's bounds."""

    axis: str
    start: str
    stop: str
    operand_axes: list[str]  # those that it goes along


class Spec:
    def __init__(self, text: str, plan: str) -> None:
        header, _, body = text.partition("\n")
        arguments = _ARGUMENT.findall(header)
        self._types = {name: dtype for name, dtype, _ in arguments}
        self._slots = {name: size for name, _, size in arguments if size}
        self._axes = dict(_AXIS.findall(header))
        self._dims = [axis for axis in self._axes if axis[0] != "a"]
        self.name = ""  # of a tile kernel's function
        self._values: dict[str, str] = {}
        self._loops: list[_Loop] = []
        self._blocks: list[int] = []
        self._flops = Counter[frozenset[str]]()  # for each point of these axes
        self._sources: dict[str, set[str]] = {}  # all that a value is computed from
        if header.startswith("tile"):
            self._read_tile(body, plan)
        else:
            self._read_values(body)
        for keys in re.findall(r"= attend\(v\d+, v\d+, (v\d+)\)", body):
            self._loops.append(_Loop("r0", "0", keys, ["r0"]))
            self._flops[frozenset(["r0"])] = 1
        self._accesses = [
            (slot, self._behind(index) & self._axes.keys()) for slot, index in _ACCESS.findall(body)
        ]
        self._bounds = self._behind(" ".join(f"{x.start} {x.stop}" for x in self._loops))
        by_value = (name for name in self._types if name not in self._slots)
        self._given = [name for name in by_value if name[0] == "s" or name in self._bounds]
        # The numbers of the arguments that `portion` takes.
        self.given = [list(self._types).index(name) for name in self._given]
        self.portion = functools.lru_cache(64)(self._portion)

    def _behind(self, text: str) -> set[str]:
        names = set(_NAME.findall(text))
        return names.union(*(self._sources.get(name, ()) for name in names))

    def _define(self, name: str, dtype: str, text: str) -> None:
        if to_dtype(dtype).is_float:  # no bound is worked out from one, but an index may be
            self._values[name], self._sources[name] = "unknown", self._behind(text) & {*self._axes}
        else:
            self._values[name], self._sources[name] = text, self._behind(text)

    def _read_values(self, body: str) -> None:
        for name, dtype, _, text in _VALUE.findall(body):
            if name[0] == "v":
                self._define(name, dtype, text)

    def _read_tile(self, body: str, plan: str) -> None:
        self._read_values(body)
        operands = re.findall(r"= tile\((.*)\)\.output", body)[0].split(", ")
        dims_of: dict[str, set[str]] = {}
        for name, dtype, dims, text in _VALUE.findall(body):
            if name[0] == "%":
                dims_of[name] = {self._dims[int(d)] for d in re.findall(r"d(\d+)", dims)}
                axes = dims_of[name].union(*map(dims_of.__getitem__, re.findall(r"%\d+", text)))
                self._flops[frozenset(axes)] += _FLOPS.get(text.partition("(")[0], 0)
                text = re.sub(r"read\(in(\d+)\[.*", lambda read: operands[int(read[1])], text)
                text = re.sub(r"(begin|size)\((\d+)\)", r"\1\2", text).replace("%", "t")
                self._define(name.replace("%", "t"), dtype, text)
        self.name, ranks = re.findall(r"(.*) of ranks \[(.*)\], writing", body)[-1]
        firsts = [0, *itertools.accumulate(_numbers(ranks))]
        for dim, start, stop in _BOUNDED.findall(body):
            along = [
                f"a{firsts[int(operand)] + place.split(', ').index(f'd{dim}')}"
                for operand, place in re.findall(r"\bin(\d+)\[([^]]*)\]", body)
                if f"d{dim}" in place.split(", ")
            ]
            self._loops.append(_Loop(self._dims[int(dim)], f"t{start}", f"t{stop}", along))
        self._blocks = _numbers(re.findall(r"sizes=\((.*?)\)", plan)[0])

    def _portion(self, *bits: int) -> Portion | None:
        """None if a loop's bounds depend on more, such as data."""
        known: dict[str, Any] = {
            name: n if name[0] == "s" else from_bits(n, to_dtype(self._types[name]))
            for name, n in zip(self._given, bits, strict=True)
        }
        sizes = [(name, n) for name, n in known.items() if name[0] == "s"]
        whole = {axis: int(_evaluate(length, known)) for axis, length in self._axes.items()}
        run: dict[str, float] = dict(whole)
        reached: dict[str, int] = {}
        try:
            for loop, mean, span in self._run_loops(known, whole):
                run[loop.axis] = mean
                reached |= {axis: max(span, reached.get(axis, 0)) for axis in loop.operand_axes}
                sizes += [("keys", span)] * (not self._blocks)
        except (NameError, TypeError, ValueError):
            return None
        done, most = (
            sum(n * math.prod(map(lengths.__getitem__, axes)) for axes, n in self._flops.items())
            for lengths in (run, whole)
        )
        return Portion(done / most if most else 1, self._bytes(known, whole | reached), (*sizes,))

    def _run_loops(
        self, known: dict[str, Any], whole: dict[str, int]
    ) -> Iterator[tuple[_Loop, float, int]]:
        """Each with its mean length, and how much of its axis it reaches in all."""
        if not self._loops:
            return
        weights, known, bounded = np.ones(()), dict(known), {loop.axis for loop in self._loops}
        for dim, axis in enumerate(self._dims):
            if axis not in bounded and self._bounds & {axis, f"begin{dim}", f"size{dim}"}:
                step = self._blocks[dim] if self._blocks else 1
                begins = np.arange(0, whole[axis], step).reshape(-1, *[1] * weights.ndim)
                known[axis] = known[f"begin{dim}"] = begins
                known[f"size{dim}"] = np.minimum(step, whole[axis] - begins)
                weights = weights * known[f"size{dim}"]
        for name in filter(self._bounds.__contains__, self._values):
            known[name] = _evaluate(self._values[name], known)
        for loop in self._loops:
            ends = (np.clip(_evaluate(x, known), 0, whole[loop.axis]) for x in loop[1:3])
            start, stop = ends
            mean = (np.maximum(stop - start, 0) * weights).sum() / max(weights.sum(), 1)
            yield loop, float(mean), max(int(stop.max() - start.min()), 0)

    def _bytes(self, known: dict[str, Any], lengths: dict[str, int]) -> int:
        """The least that has to cross between memory and the core."""
        touched = Counter[str]()
        for slot, axes in self._accesses:
            touched[slot] += math.prod(map(lengths.__getitem__, axes))
        return sum(
            min(count, int(_evaluate(self._slots[slot], known)))
            * to_dtype(self._types[slot]).itemsize
            for slot, count in touched.items()
        )


read_spec = functools.lru_cache(4096)(Spec)


def _numbers(text: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", text)))


def _evaluate(text: str, known: dict[str, Any]) -> Any:
    """The text is the compiler's own, and as trusted as the machine code beside it."""
    return int(text) if text.isdigit() else eval(_compiled(text), _ON_INTEGERS, known)


@functools.lru_cache(4096)
def _compiled(text: str) -> Any:
    text = re.sub(r"\w+\(", lambda call: call[0].upper(), re.sub(r"<\S+\.\.[^>]*>", "", text))
    return compile(text, "<spec>", "eval")
