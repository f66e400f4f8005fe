"""Random tile kernels, against the same Python with each loop as one step over whole tensors.

python -m extra.fuzz_tiles CPU --seeds 0:500

All values are small whole numbers, so that results are exact under any size of block.
"""

from __future__ import annotations

import argparse
import random
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tinygrad import Context, Tensor, tile

LENGTHS = (1, 2, 3, 7, 8, 16, 17, 31, 48, 65, 100, 130)
WHOLE = "de"  # the other letters are loops: i and j are parallel, and k and l sequential


class Named(NamedTuple):
    value: Any
    axes: str

    def along(self, axes: str) -> Any:
        """Ready to broadcast to these axes."""
        order = [self.axes.index(name) for name in axes if name in self.axes]
        moved = self.value.permute(order) if order != sorted(order) else self.value
        return moved[tuple(slice(None) if name in self.axes else None for name in axes)]


class Kernel:
    """`turn` changes the sizes, and nothing else."""

    def __init__(self, seed: int, turn: int = 0) -> None:
        self.seed, rng = seed, random.Random(seed)
        self.sizes = {name: rng.choice(LENGTHS) for name in "ijkl" + WHOLE}
        self.sizes |= {name: min(self.sizes[name], 33) for name in "l" + WHOLE}
        self.sizes = {name: n + 3 * turn * (n > 1) for name, n in self.sizes.items()}
        self.dtype = rng.choice(["float32", "float32", "float32", "int32", "float64"])

    def outputs(self, is_tiled: bool = True) -> list[Tensor]:
        self.is_tiled, self.axes = is_tiled, dict[str, Any]()
        self.rng, self.inputs = random.Random(self.seed), dict[tuple[str, bool], Tensor]()
        return tile.kernel(self._body)() if is_tiled else self._body()

    def _loop(self, names: str, *ends: int) -> Iterator[None]:
        """Python runs a body twice, so each run draws the same choices."""
        state, sizes = self.rng.getstate(), [self.sizes[name] for name in names]
        steps: Any = [[slice(*ends or [size]) for size in sizes]]
        if self.is_tiled:
            loop = tile.parallel(*sizes) if names[0] == "i" else tile.sequential(*ends or sizes)
            steps = (axes if isinstance(axes, tuple) else [axes] for axes in loop)
        for axes in steps:
            self.rng.setstate(state)
            self.axes |= zip(names, axes, strict=True)
            yield

    def _index(self, axes: str) -> tuple[Any, ...]:
        return tuple(slice(None) if name in WHOLE else self.axes[name] for name in axes)

    def _tensor(self, axes: str, is_transposed: bool = False) -> Tensor:
        shape = [self.sizes[name] for name in axes][:: -1 if is_transposed else 1]
        values = np.random.default_rng([self.seed, *map(ord, axes)]).integers(-2, 3, shape)
        own = Tensor(values.astype(self.dtype))
        return own.permute(list(range(len(axes)))[::-1]) if is_transposed and axes else own

    def _shuffled(self, axes: str) -> str:
        return "".join(self.rng.sample(axes, len(axes)))

    def _value(self, axes: str, known: list[Named], depth: int) -> Named:
        """It has all the axes, in some order."""
        rng, own = self.rng, self._shuffled(axes)
        kind = rng.choice(["load", "known", *["map", "map", "sum", "dot", "mask"] * (depth > 0)])
        spare = [name for name in WHOLE if name not in axes]
        if kind == "known" and (found := [x for x in known if set(x.axes) == set(axes)]):
            return rng.choice(found)
        if kind == "map":
            a = self._value(axes, known, depth - 1)
            b = self._value(own[: rng.randint(0, len(own))], known, depth - 1).along(a.axes)
            name = rng.choice(["__add__", "__sub__", "__mul__", "maximum"])
            known.append(Named(getattr(a.value, name)(b).clip(-3, 3), a.axes))
            return known[-1]
        if kind in ("sum", "dot") and spare and len(axes) < 3:
            total = self._summed(axes, rng.choice(spare), known, depth - 1)
            known.append(Named(total.value.clip(-3, 3), total.axes))
            return known[-1]
        if kind == "mask" and (looped := [name for name in own if name not in WHOLE]):
            a, axis = self._value(axes, known, depth - 1), self.axes[name := looped[0]]
            index = axis.index if self.is_tiled else Tensor.arange(self.sizes[name])[axis]
            return Named((Named(index, name).along(a.axes) % 3 == 0).where(a.value, 1), a.axes)
        if (key := (own, rng.random() < 0.3)) not in self.inputs:
            self.inputs[key] = self._tensor(*key)
        index, whole = self._index(own), self.inputs[key] * 1
        is_plain = self.is_tiled and not own.strip(WHOLE)
        return Named(tile.zeros(dtype=self.dtype) + whole if is_plain else whole[index], own)

    def _summed(self, axes: str, over: str, known: list[Named], depth: int) -> Named:
        if len(axes) == 2 and self.rng.random() < 0.7:
            m, n = list(self._shuffled(axes))
            a, b = (self._value(own, known, depth).along(own) for own in (m + over, over + n))
            return Named((a @ b).cast(self.dtype), m + n)
        x = self._value(axes + over, known, depth)
        return Named(x.value.sum(x.axes.index(over)).cast(self.dtype), x.axes.replace(over, ""))

    def _carried(self, axes: str, loops: str, known: list[Named]) -> Named:
        rng, name = self.rng, loops[0]
        total, copy = (self._value(axes, known, 1) for _ in range(2))
        total, copy = (Named(x.value + 0, x.axes) for x in (total, copy))
        before, size = total.value * 2, self.sizes[name]
        ends = rng.choice([(), (), (size // 3, size)])
        for _ in self._loop(name, *ends):
            inner, old = list(known), total.value + 0
            total.value.add_(self._summed(axes, name, inner, 2).along(total.axes))
            copy.value.add_(Named(total.value - old, total.axes).along(copy.axes))
        if loops[1:] and rng.random() < 0.5:
            copy.value.add_(self._carried(axes, loops[1:], known).along(copy.axes))
        return Named(total.value - before + copy.along(total.axes), total.axes)

    def _body(self) -> list[Tensor]:
        rng = self.rng
        shared = rng.choice(["i", "ij"])
        shapes = [self._shuffled(shared + rng.choice(["", "d"])) for _ in range(rng.randint(1, 2))]
        outs = [self._tensor(axes).clone() for axes in shapes]
        for _ in self._loop(shared):
            known: list[Named] = []
            for axes, out in zip(shapes, outs, strict=True):
                if len(axes) < 3 and rng.random() < 0.6:
                    found = self._carried(axes, "kl", known)
                else:
                    found = self._value(axes, known, 3)
                old = out[self._index(axes)] if rng.random() < 0.3 else 0
                out[self._index(axes)] = found.along(axes) + old
        return outs


def difference(seed: int, turn: int = 0) -> str:
    """Between the default device and plain tensor ops on NUMPY."""
    kernel = Kernel(seed, turn)
    Tensor.realize(*(found := kernel.outputs()))
    with Context(DEV="NUMPY"):
        wanted = kernel.outputs(is_tiled=False)
    pairs = enumerate(zip(found, wanted, strict=True))
    wrong = [n for n, (a, b) in pairs if not np.array_equal(a.numpy(), b.numpy())]
    return f"seed {seed}, turn {turn}: outputs {wrong} differ" if wrong else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("device")
    parser.add_argument("--seeds", default="0:100", help="start:stop")
    parser.add_argument("--turns", type=int, default=1, help="sizes for each kernel")
    args, wrong = parser.parse_args(), 0
    with Context(DEV=args.device):
        for seed in range(*map(int, args.seeds.split(":"))):
            for problem in filter(None, (difference(seed, turn) for turn in range(args.turns))):
                print(problem)
                wrong += 1
    print(f"{wrong} wrong")
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
