"""Remember the sizes that each graph has come with, and decide which of them come at launch.

The first sizes get a program of their own, and so do the second if the first were repeated. Any
that no program serves after that are generalised, along with all before them.

Programs for the same sizes may round in different ways. So sizes always get the first program that
serves them, and what serves them follows from the history alone, which a checkpoint keeps.
"""

from __future__ import annotations

import gc
import hashlib
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet

from tinygrad.program.prepared import Kept
from tinygrad.program.template import Template
from tinygrad.support.exiting import when_dropped
from tinygrad.uop.generalize import Numbers, Pattern, take_numbers_out
from tinygrad.uop.graph_key import GraphKey
from tinygrad.uop.node import next_serial
from tinygrad.uop.ops import ELEMENTWISE, SOURCES, VIEWS, Op

MAX_EXACT = 2  # such as a batch for training and another for testing
MAX_SAMPLES = 64  # of one skeleton. Sizes that none of these serves are compiled as they are
MAX_SHARED = 64  # generalised graphs that outlive the functions that they came from
MAX_NODES = 200_000  # in all samples of one history, which then starts afresh
TEMPLATE_NODES = 400  # what a template counts for beside its nodes, since it keeps code loaded

# These give the same bits under any plan, and with a constant at launch.
_EXACT = (ELEMENTWISE | VIEWS | SOURCES | {Op.CONTIGUOUS, Op.CONCAT, Op.UPDATE, Op.GATHER}) - {
    Op.POW
}


@dataclass
class Samples:
    """The numbers for which one skeleton has been compiled, in order."""

    name: str  # a digest of the skeleton, and of the name of its history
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
    """Each jitted function has one, and all other code shares one.

    Jitted functions of one name start apart, so each is compiled for its own sizes. Once one has
    generalised a graph, later ones take that over, as a step that is made anew for each epoch does.
    """

    def __init__(self, name: str = "", is_repeated: bool = False) -> None:
        self.name, self._serial = name, next_serial()
        self.is_repeated = is_repeated  # for programs that are run again with no lookup
        self._kept: dict[Template, Kept] = {}
        self.clear()
        _histories.add(self)
        when_dropped(self, _release, self._kept)

    def clear(self) -> None:
        self.token = object()  # stands for its choices in a cache
        self._samples: dict[Hashable, Samples] = {}
        self._nodes = 0
        self.is_changing = False  # whether any graph has been generalised
        _release(self._kept)

    def kept_for(self, template: Template) -> Kept:
        """The block that all its programs from this template keep their packed weights in."""
        return self._kept.get(template) or self._kept.setdefault(template, template.new_kept())

    def samples_of(self, key: GraphKey) -> tuple[Samples, Numbers]:
        """Also gives the key's own numbers."""
        skeleton, numbers = take_numbers_out(key)
        if (samples := self._samples.get(skeleton)) is None:
            if self._nodes > MAX_NODES:
                self.clear()
            digest = hashlib.sha256(repr((self.name, skeleton)).encode()).hexdigest()[:32]
            samples = self._samples[skeleton] = self._first_samples(digest, len(numbers))
            samples.may_round = any(n[3].is_float and n[0] not in _EXACT for n in key.nodes)
        samples.last_use = next_serial()
        return samples, numbers

    def _first_samples(self, digest: str, length: int) -> Samples:
        for name in (self._name_for(digest), digest):
            if name in _general:
                return _general[name]
            exact, is_repeated, numbers = _restored.pop(name, (0, False, []))
            if numbers and all(len(own) == length for own in numbers):
                samples = Samples(digest, list(map(tuple, numbers)), exact, is_repeated)
                return samples if name != digest else _share(samples)
        return Samples(digest)

    def _name_for(self, digest: str) -> str:
        """Of its own samples in a snapshot. Histories of one name count from the newest."""
        newer = (x for x in list(_histories) if x.name == self.name and x._serial > self._serial)
        return f"{digest}.{len(list(newer))}"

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
                yield self._variant(key, _share(samples), len(samples.numbers) - 1)

    def _variant(self, key: GraphKey, samples: Samples, number: int) -> Variant:
        self.is_changing = True
        if number not in samples.variants:
            samples.variants[number] = Variant(key, samples.numbers[: number + 1])
        return samples.variants[number]


_histories: WeakSet[History] = WeakSet()
_general: dict[str, Samples] = {}  # the first that were generalised under each digest
_restored: dict[str, list[Any]] = {}  # what is still to be taken from a snapshot


def _share(samples: Samples) -> Samples:
    _general.setdefault(samples.name, samples)
    if len(_general) > MAX_SHARED:
        del _general[next(iter(_general))]
    return samples


def _release(blocks: dict[Template, Kept]) -> None:
    """The cache may hold their programs for a while yet, but need not hold the packed weights."""
    while blocks:
        blocks.popitem()[1].release()


def snapshot(since: int = 0) -> dict[str, list[Any]]:
    """As plain data, what decides the bits of the graphs that have run after a node's serial."""
    names = [history.name for history in list(_histories)]
    if len(set(names)) < len(names):
        gc.collect()  # a function that has been dropped must not count
    found = [(digest, samples, False) for digest, samples in _general.items()]
    for history in list(_histories):
        own = (s for s in list(history._samples.values()) if _general.get(s.name) is not s)
        found += ((history._name_for(s.name), s, history.is_repeated) for s in own)
    saved = dict(_restored)
    for name, s, is_repeated in found:
        if s.may_round and s.last_use > since:
            is_open = len(s.numbers) == s.exact < MAX_EXACT
            numbers = list(map(list, s.numbers))
            saved[name] = [s.exact, is_open and (s.is_repeated or is_repeated), numbers]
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
    _general.clear()
    _restored.clear()
    _restored.update(saved)
    for history in list(_histories):
        history.clear()
