"""Put a list of places in the order of their keys: a few by counting, many by a radix sort.

Both are stable, and neither has a branch that depends on a single key.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tinygrad.codegen.builder import Builder, Value, Values
from tinygrad.codegen.ir import Memory
from tinygrad.codegen.loops import ceil_div
from tinygrad.dtype import UINT32, UINT64, DType, Number
from tinygrad.schedule.sorting import PADDING
from tinygrad.uop.extent import capped
from tinygrad.uop.symbol import bounds

RANKED_VECTORS = 4  # that each broadcast key is compared with; they have to fit in PADDING
MOVED_AT_ONCE, TALLIED_AT_ONCE = 8, 4  # entries: about as many as the integer registers hold


@dataclass(frozen=True)
class Array:
    """A memory from `start` on. Whole vectors may run past the end, into padding."""

    memory: Memory
    start: Value

    @staticmethod
    def scratch(b: Builder, dtype: DType, size: int) -> Array:
        return Array(b.scratch(dtype, size), b.index(0))

    def load(self, i: Value, lanes: int = 1) -> Value:
        return i.builder.load(self.memory, i.to(self.start.dtype) + self.start, lanes)

    def store(self, i: Value, value: Value) -> None:
        i.builder.store(self.memory, i.to(self.start.dtype) + self.start, value)

    def increment(self, i: Value) -> Value:
        """Gives the value from before."""
        before = self.load(i)
        self.store(i, before + 1)
        return before

    def fill(self, number: Number, size: int, lanes: int) -> None:
        b = self.start.builder
        vector = b.const(number, self.memory.dtype, lanes)
        b.loop(0, ceil_div(size, lanes), lambda i, _: self.store(i * lanes, vector))

    def fill_with_places(self, size: int, lanes: int) -> None:
        b = self.start.builder

        def step(i: Value, places: Values) -> Values:
            self.store(i * lanes, places[0])
            return [places[0] + lanes]

        b.loop(0, ceil_div(size, lanes), step, [b.lane_numbers(lanes, self.memory.dtype)])


@dataclass(frozen=True)
class Row:
    """The working memory of one sort. `front` lists the places to order, and `back` is as large."""

    b: Builder
    size: int
    lanes: int
    keys: Array
    front: Array
    back: Array


def place_bits(size: int) -> int:
    """An ordered list has a place in this many low bits of each entry."""
    return max(32, bounds(size)[1].bit_length())


def _in_batches(count: Value, size: int, body: Callable[[list[Value]], None]) -> None:
    """Lets `body` make the loads of several steps before their stores.

    A load may have to wait until the address of each earlier store is known. Here those addresses
    come from loads, so single steps would run one after another.
    """
    b, batches = count.builder, count / size
    b.loop(0, batches, lambda batch, _: body([batch * size + i for i in range(size)]))
    b.loop(batches * size, count, lambda i, _: body([i]))


def _distribute(
    source: Array, target: Array, count: Value, free: Array, bucket_of: Callable[[Value], Value]
) -> None:
    """Move each entry to the next free place of its bucket. `bucket_of` takes its position."""

    def move(batch: list[Value]) -> None:
        buckets = [bucket_of(i) for i in batch]
        places = [free.increment(bucket) for bucket in buckets]
        for i, place in zip(batch, places, strict=True):
            target.store(place, source.load(i))

    _in_batches(count, MOVED_AT_ONCE, move)


def order_by_rank(row: Row, keys: Array, count: Value, most: int) -> Array:
    """An entry goes after as many others as have a smaller key. `keys` has one for each entry."""
    b, lanes, dtype = row.b, row.lanes, keys.memory.dtype
    most = capped(most, row.size)
    ranks, free = (Array.scratch(b, dtype, most + PADDING) for _ in range(2))
    vectors = min(RANKED_VECTORS, ceil_div(most, lanes))

    def rank(group: Value, _: Values) -> None:
        starts = [(group * vectors + i) * lanes for i in range(vectors)]
        own = [keys.load(start, lanes) for start in starts]

        def compare(i: Value, totals: Values) -> Values:
            other = keys.load(i)
            return [total + (other < key).to(dtype) for total, key in zip(totals, own, strict=True)]

        totals = b.loop(0, count, compare, [b.const(0, dtype, lanes)] * vectors)
        for start, total in zip(starts, totals, strict=True):
            ranks.store(start, total)

    b.loop(0, (count + (vectors * lanes - 1)) / (vectors * lanes), rank)
    free.fill_with_places(most, lanes)  # equal keys take the places from their rank on
    _distribute(row.front, row.back, count, free, ranks.load)
    return row.back


def order_by_digits(row: Row, count: Value, digit_bits: int) -> Array:
    """Lowest digit first. An entry holds a word of its key above its place, to move as one."""
    b, entries, low_bits = row.b, row.front.memory, place_bits(row.size)
    word_bits, radix = 64 - low_bits, 1 << digit_bits
    digits = ceil_div(word_bits, digit_bits)
    tallies = Array.scratch(b, UINT32 if low_bits == 32 else UINT64, digits * radix)

    def digit_of(entry: Value, digit: Value) -> Value:
        return entry >> (digit * digit_bits + low_bits).to(UINT64) & radix - 1

    def tally_of(digit: Value) -> Array:
        return Array(tallies.memory, digit * radix)

    def by_word(word: Value, starts: Values) -> Values:
        source = Array(entries, starts[0])

        def packed(i: Value) -> Value:
            place = source.load(i) & (1 << low_bits) - 1
            key = row.keys.load(place).to(UINT64) >> (word * word_bits).to(UINT64)
            return key << low_bits | place

        def pack_and_tally(batch: list[Value]) -> None:
            for i, entry in [(i, packed(i)) for i in batch]:
                source.store(i, entry)
                for digit in map(b.index, range(digits)):
                    tally_of(digit).increment(digit_of(entry, digit))

        tallies.fill(0, digits * radix, row.lanes)
        _in_batches(count, TALLIED_AT_ONCE, pack_and_tally)
        return b.loop(0, digits, by_digit, starts)

    def by_digit(digit: Value, starts: Values) -> Values:
        (source, target), tally = (Array(entries, start) for start in starts), tally_of(digit)

        def start_bucket(bucket: Value, totals: Values) -> Values:
            size = tally.load(bucket)
            tally.store(bucket, totals[0])
            return [totals[0] + size]

        def distribute() -> Values:
            b.loop(0, radix, start_bucket, [b.const(0, tally.memory.dtype)])
            _distribute(source, target, count, tally, lambda i: digit_of(source.load(i), digit))
            return [target.start, source.start]

        like_the_first = tally.load(digit_of(source.load(b.index(0)), digit))
        return b.branch(like_the_first.to(count.dtype) < count, distribute, lambda: starts)

    words = ceil_div(row.keys.memory.dtype.bits, word_bits)
    return Array(entries, b.loop(0, words, by_word, [row.front.start, row.back.start])[0])
