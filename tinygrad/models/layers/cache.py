"""Where a language model's tokens stand, and how they attend: with no cache, or through one.

A cache has several *slots*, each for one sequence. Queries, keys and values come split into heads,
and the result has them joined again.
"""

from __future__ import annotations

from collections.abc import Sequence

from tinygrad import Tensor
from tinygrad.mesh import DeviceLike

Pair = tuple[Tensor, Tensor]  # a layer's keys and values


def new_cache(layers: int, shape: tuple[int, int, int, int], device: DeviceLike) -> list[Pair]:
    """`shape` is (heads, slots, positions, width). A batch needs what it masks out to be finite."""

    def part() -> Tensor:
        own = Tensor.empty(shape, dtype="float32", device=device)
        if shape[1] > 1 and not own._is_blank:
            own = own.zeros_like().contiguous()
        return (own if isinstance(device, str) else own.shard_(device, axis=0)).realize()

    return [(part(), part()) for _ in range(layers)]


def _joined(mixed: Tensor) -> Tensor:
    return mixed.transpose(1, 2).flatten(2)


class Whole:
    """Sequences from their start, with nothing kept. `positions` is (batch or 1, length)."""

    def __init__(self, ids: Tensor) -> None:
        self.positions = Tensor.arange(ids.shape[1], device=ids.device).unsqueeze(0)

    def attend(
        self, layer: int, q: Tensor, k: Tensor, v: Tensor, window: int | None, dropout: float
    ) -> Tensor:
        """Each query looks at the keys up to its own, and with a `window` at only so many."""
        return _joined(
            q.scaled_dot_product_attention(k, v, None, dropout, True, True, window=window)
        )

    def _visible(self, keys: int, window: int | None) -> Tensor:
        ahead = self.positions[:, None, :, None] - Tensor.arange(keys, device=self.positions.device)
        visible: Tensor = ahead >= 0 if window is None else (ahead >= 0) & (ahead < window)
        return visible


class Stretch(Whole):
    """The next tokens of the sequence in one slot, from the position `at`. Both may be symbols."""

    def __init__(self, ids: Tensor, cache: Sequence[Pair], slot: int, at: int) -> None:
        super().__init__(ids)
        self.positions, self._cache, self._slot, self._at = self.positions + at, cache, slot, at

    def attend(
        self, layer: int, q: Tensor, k: Tensor, v: Tensor, window: int | None, dropout: float
    ) -> Tensor:
        own, end = slice(self._slot, self._slot + 1), self._at + q.shape[2]
        for kept, new in zip(self._cache[layer], (k, v), strict=True):
            kept[:, own, self._at : end] = new.transpose(0, 1)
        k, v = (kept[:, own, :end].transpose(0, 1) for kept in self._cache[layer])
        mask = self._visible(end, window) if window or q.shape[2] > 1 else None
        return _joined(q.scaled_dot_product_attention(k, v, mask, enable_gqa=True))


class Column(Whole):
    """One token for each of the first slots, at `places`, of which `last` is the largest."""

    def __init__(self, places: Tensor, cache: Sequence[Pair], last: int) -> None:
        self.positions, self._cache, self._places, self._end = (
            places[:, None],
            cache,
            places,
            last + 1,
        )

    def attend(
        self, layer: int, q: Tensor, k: Tensor, v: Tensor, window: int | None, dropout: float
    ) -> Tensor:
        count = q.shape[0]
        slots = Tensor.arange(count, device=self._places.device)
        for kept, new in zip(self._cache[layer], (k, v), strict=True):
            kept[:, slots, self._places] = new[:, :, 0].transpose(0, 1)
        k, v = (kept[:, :count, : self._end].transpose(0, 1) for kept in self._cache[layer])
        return _joined(
            q.scaled_dot_product_attention(k, v, self._visible(self._end, window), enable_gqa=True)
        )
