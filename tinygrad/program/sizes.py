"""Remember the sizes that each graph has come with, and decide which of them come at launch.

The first sizes get a program of their own, and so do the second if the first were repeated. Any
that no program serves after that are generalised, along with all before them.

Programs for the same sizes may round in different ways. So sizes always get the first program that
serves them, and what serves them follows from the history alone, which a checkpoint keeps.
"""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet

from tinygrad.program.template import Template
from tinygrad.support.exiting import when_dropped
from tinygrad.uop.generalize import Numbers, Pattern, take_numbers_out
from tinygrad.uop.graph_key import GraphKey
from tinygrad.uop.node import next_serial
from tinygrad.uop.ops import ELEMENTWISE, SOURCES, VIEWS, Op

MAX_EXACT = 2  # such as a batch for training and another for testing
MAX_SAMPLES = 64  # of one skeleton. Sizes that none of these serves are compiled as they are
MAX_NODES = 200_000  # in all samples of one history, which then starts afresh
TEMPLATE_NODES = 400  # what a template counts for beside its nodes, since it keeps code loaded

# These give the same bits under any plan, and with a constant at launch.
_EXACT = (ELEMENTWISE | VIEWS | SOURCES | {Op.CONTIGUOUS, Op.CONCAT, Op.UPDATE, Op.GATHER}) - {
    Op.POW
}


@dataclass
class Samples:
    """The numbers for which one skeleton has been compiled, in order."""

    name: str
    numbers: list[Numbers] = field(default_factory=list)
    exact: int = 0  # how many of them, from the first, have programs of their own
    is_repeated: bool = False
    may_round: bool = True  # whether its programs can differ in their bits
    last_use: int = 0  # as a node's serial
    variants: dict[int, Variant] = field(default_factory=dict)  # by the number of their sample


class Variant:
    def __init__(self, key: GraphKey, samples: list[Numbers]) -> None:
        self.pattern = Pattern(key, samples)
        self.templates: dict[Hashable, Template | str] = {}  # by the settings and the donors


class History:
    """Each jitted function has one, and all other code shares one."""

    def __init__(self, kind: str = "jitted", is_repeated: bool = False) -> None:
        self._kind = kind
        self.is_repeated = is_repeated  # for programs that are run again with no lookup
        self._samples: dict[Hashable, Samples] = {}
        self.clear()
        _histories.add(self)
        when_dropped(self, _release, self._samples)

    def clear(self) -> None:
        self.token = object()  # stands for its choices in a cache
        _release(self._samples)
        self._nodes = 0
        self.is_changing = False  # whether any graph has been generalised

    def samples_of(self, key: GraphKey) -> tuple[Samples, Numbers]:
        """Also gives the key's own numbers."""
        skeleton, numbers = take_numbers_out(key)
        if (samples := self._samples.get(skeleton)) is None:
            if self._nodes > MAX_NODES:
                self.clear()
            name = hashlib.sha256(repr((self._kind, skeleton)).encode()).hexdigest()[:32]
            samples = self._samples[skeleton] = _restored_samples(name, len(numbers))
            samples.may_round = any(n[3].is_float and n[0] not in _EXACT for n in key.nodes)
        samples.last_use = next_serial()
        return samples, numbers

    def candidates(self, key: GraphKey, samples: Samples, numbers: Numbers) -> Iterator[Variant]:
        """In order, until one serves. If none does, the key gets a program of its own."""
        if numbers in samples.numbers[: samples.exact]:
            samples.is_repeated = True
            return
        for number in range(samples.exact, len(samples.numbers)):
            yield self._variant(key, samples, number)
        if len(samples.numbers) < MAX_SAMPLES:
            is_steady = not samples.numbers or samples.is_repeated or self.is_repeated
            is_exact = is_steady and len(samples.numbers) == samples.exact < MAX_EXACT
            samples.numbers.append(numbers)
            samples.exact += is_exact
            self._nodes += len(key.nodes) + (0 if is_exact else TEMPLATE_NODES)
            if not is_exact:
                yield self._variant(key, samples, len(samples.numbers) - 1)

    def _variant(self, key: GraphKey, samples: Samples, number: int) -> Variant:
        self.is_changing = True
        if number not in samples.variants:
            samples.variants[number] = Variant(key, samples.numbers[: number + 1])
        return samples.variants[number]


def _release(samples: dict[Hashable, Samples]) -> None:
    """The cache may hold their programs for a while yet, but need not hold their packed weights."""
    while samples:
        for variant in samples.popitem()[1].variants.values():
            for template in variant.templates.values():
                if isinstance(template, Template):
                    template.kept.release()


_histories: WeakSet[History] = WeakSet()
_restored: dict[str, list[Any]] = {}  # as `snapshot` gives it


def _restored_samples(name: str, length: int) -> Samples:
    exact, is_repeated, numbers = _restored.get(name, (0, False, []))
    if any(len(own) != length for own in numbers):
        return Samples(name)
    return Samples(name, list(map(tuple, numbers)), exact, is_repeated)


def snapshot(since: int = 0) -> dict[str, list[Any]]:
    """As plain data, what decides the bits of the graphs that have run after a node's serial.

    Of jitted functions with one graph, the latest counts.
    """
    found = [(s, history) for history in list(_histories) for s in history._samples.values()]
    saved = dict(_restored)
    for s, history in sorted(found, key=lambda pair: pair[0].last_use):
        if s.may_round and s.last_use > since:
            is_open = len(s.numbers) == s.exact < MAX_EXACT
            is_repeated = is_open and (s.is_repeated or history.is_repeated)
            saved[s.name] = [s.exact, is_repeated, list(map(list, s.numbers))]
    return dict(sorted(saved.items()))


def is_snapshot(data: Any) -> bool:
    def is_entry(entry: Any) -> bool:
        match entry:
            case [int(exact), bool(), list(samples)] if 0 <= exact <= len(samples) <= MAX_SAMPLES:
                is_number = (type(n) is int and n >= 0 for own in samples for n in own)
                return all(type(own) is list for own in samples) and all(is_number)
        return False

    return isinstance(data, dict) and all(map(is_entry, data.values()))


def restore(saved: dict[str, list[Any]]) -> None:
    _restored.clear()
    _restored.update(saved)
    for history in list(_histories):
        history.clear()
