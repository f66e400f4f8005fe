"""Generate through a KV cache, for requests that join and leave one running batch.

    prompt[:-1]                  ->  prefill, a chunk at a time  ->  the request's slot
    each request's last token    ->  one step for all            ->  the slots, and their logits

Positions and slots are `Variable`s, so nothing is compiled again as sequences grow. A slot keeps
its tokens afterwards, and a prompt that starts with them skips that much.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tinygrad import Tensor, TinyJit, Variable
from tinygrad.mesh import DeviceLike
from tinygrad.models.generating.requests import INFERRING, Request
from tinygrad.models.generating.sampling import with_likeliest
from tinygrad.models.layers.cache import Column, Stretch, Whole, new_cache

# Each pass reads and unpacks all the weights, so a long prompt takes large chunks. A chunk is
# padded by less than the smallest size, so that a short prompt costs little.
CHUNKS = (128, 32)
PROMPT_TOKENS_PER_STEP = 512  # so that a long prompt holds up the others only so long
STEPPED_PER_REQUEST = 2  # a short end of a prompt rides in the steps that others take anyway
MIN_BATCH = 4  # larger ones are powers of two, and each is compiled when it is first needed

Logits = Callable[[Tensor, Whole], Tensor]


@dataclass(eq=False)
class _Slot:
    number: int
    tokens: list[int] = field(default_factory=list)  # whose keys and values it holds
    request: Request | None = None
    is_reused: bool = False  # it starts with an earlier request's, and has had no step since
    is_stale: bool = False  # the model has changed under it, so no later request may use it

    def shared_with(self, tokens: list[int]) -> int:
        pairs = enumerate(zip(self.tokens, tokens, strict=False))
        return next(
            (at for at, (old, new) in pairs if old != new), min(len(self.tokens), len(tokens))
        )


class Decoder:
    """`version` gives a value that changes whenever a weight does."""

    _not_in_state_dict = True  # a cache is no parameter

    def __init__(
        self,
        logits: Logits,
        version: Callable[[], object],
        cache_shape: tuple[int, int, int],
        context: int,
        device: DeviceLike,
        slots: int = 1,
    ) -> None:
        layers, heads, width = cache_shape
        self.context, self.device, self.slots = context, device, list(map(_Slot, range(slots)))
        self._version, self._last_version = version, object()
        self._longest = 0  # of all that have been in any slot, with padding
        self._position = Variable("position", 0, context - 1)
        self._slot = Variable("slot", 0, slots - 1).bind if slots > 1 else int
        # A padded chunk may run past the context, and an idle slot's step writes there.
        self._cache = cache = new_cache(layers, (heads, slots, context + CHUNKS[0], width), device)

        @TinyJit
        def prefill(chunk: Tensor, slot: int, at: int) -> None:
            logits(chunk, Stretch(chunk, cache, slot, at))  # only the cache is computed

        def alone(token: Tensor, slot: int, at: int) -> tuple[Tensor, Tensor]:
            return with_likeliest(logits(token, Stretch(token, cache, slot, at)))

        def together(tokens: Tensor, places: Tensor, last: int) -> tuple[Tensor, Tensor]:
            return with_likeliest(logits(tokens, Column(places, cache, last)))

        self._prefill, self._alone, self._together = prefill, alone, together
        self._steps: dict[int, TinyJit[..., tuple[Tensor, Tensor]]] = {}  # by the size of the batch
        self._streaks: dict[int, Callable[..., tuple[Tensor, Tensor]]] = {}
        self._traces: dict[int, object] = {}  # that served each last time

    @property
    def requests(self) -> list[Request]:
        return [slot.request for slot in self.slots if slot.request is not None]

    @property
    def has_room(self) -> bool:
        return any(slot.request is None for slot in self.slots)

    def add(self, request: Request) -> None:
        """Into the free slot that spares it the most work, or else the first."""
        if (version := self._version()) != self._last_version:
            self._last_version = version
            self._forget(spares_running=False)
        known = request.tokens[:-1]
        free = (slot for slot in self.slots if slot.request is None)
        slot = max(free, key=lambda slot: (slot.shared_with(known) // CHUNKS[-1], -slot.number))
        del slot.tokens[slot.shared_with(known) :]
        slot.request, slot.is_reused = request, bool(slot.tokens)

    def remove(self, request: Request) -> None:
        for slot in self.slots:
            if slot.request is request:
                # Until a request has had a token, no logits have shown that its keys are finite.
                is_suspect = len(self.slots) > 1 and (request.error or not request.new)
                if slot.is_stale or request.error or is_suspect:
                    slot.tokens.clear()
                slot.request, slot.is_stale = None, False
                if is_suspect:
                    INFERRING._run(self._wipe, slot)
        if not self.requests:
            self._streaks.clear()  # they would keep the weights' old buffers

    def _wipe(self, slot: _Slot) -> None:
        """A batch reads past the end of its shorter sequences, so no NaN may stay there."""
        for kept in (kept for pair in self._cache for kept in pair):
            kept[:, slot.number, : self._longest] = 0
            kept.realize()

    def abandon(self, is_whole: bool) -> None:
        """Drop every request. After an error in the middle of a step, no slot's tokens are sure."""
        for request in self.requests:
            self.remove(request)
        if not is_whole:
            self._forget(spares_running=False)

    def _forget(self, spares_running: bool) -> None:
        for slot in self.slots:
            if slot.request is None or slot.is_reused:
                slot.tokens.clear()
                slot.is_reused = False
            elif slot.request.new and not spares_running:
                slot.is_stale = True

    def advance(self) -> list[Request]:
        """Read some of the prompts, and step. Gives the requests that got a token or an error."""
        budget, ready = PROMPT_TOKENS_PER_STEP, []
        few = min(STEPPED_PER_REQUEST * (len(self.requests) - 1), CHUNKS[-1] // 2)
        for slot in self.slots:
            if slot.request is not None:
                while len(rest := slot.request.tokens[len(slot.tokens) : -1]) > few and budget > 0:
                    budget -= self._read(slot, rest)
                ready += [slot] * (len(rest) <= few)
        requests = self._step(ready) if ready else []
        for request in requests:
            if not request.finish and len(request.tokens) > self.context:
                request.finish = "context"
            if request.finish:
                self.remove(request)
        return requests

    def _read(self, slot: _Slot, tokens: list[int]) -> int:
        """Padding comes after every real token, and is overwritten before one can look at it."""
        size = next(size for size in CHUNKS if size - len(tokens) < CHUNKS[-1])
        padded = Tensor([(tokens[:size] + [0] * size)[:size]], self.device, "int32")
        self._longest = max(self._longest, (at := len(slot.tokens)) + size)
        INFERRING._run(self._prefill, padded, self._slot(slot.number), self._position.bind(at))
        slot.tokens += tokens[:size]
        return size

    def _step(self, ready: list[_Slot]) -> list[Request]:
        requests = [slot.request for slot in ready if slot.request is not None]
        last = max(len(slot.tokens) for slot in ready)
        self._longest = max(self._longest, last + 1)
        arguments: tuple[Any, ...]
        fed = [own.tokens[len(slot.tokens)] for own, slot in zip(requests, ready, strict=True)]
        if len(ready) == 1:
            size, rows, tokens = 1, [0], fed
            arguments = (self._slot(ready[0].number),)
        else:
            rows = [slot.number for slot in ready]
            size = min(len(self.slots), max(MIN_BATCH, 1 << max(rows).bit_length()))
            tokens, places = [0] * size, [self.context] * size
            for slot, token in zip(ready, fed, strict=True):
                tokens[slot.number], places[slot.number] = token, len(slot.tokens)
            arguments = (Tensor(places, self.device, "int32"),)
        if size not in self._steps:
            self._steps[size] = TinyJit(self._alone if size == 1 else self._together)
        step = self._streaks.get(size) or self._streaks.setdefault(size, self._steps[size].streak())
        ids = Tensor([[token] for token in tokens], self.device, "int32")
        logits, likeliest = INFERRING._run(step, ids, *arguments, self._position.bind(last))

        # A new trace means that Python's side of the model may have changed, as by an adapter.
        trace, before = self._steps[size]._last_trace, self._traces.get(size)
        if trace is None or trace is not before:
            self._traces[size], reused = trace, [slot for slot in ready if slot.is_reused]
            self._forget(spares_running=trace is not None and before is None)
        else:
            reused = []
        stepped, choices = [], likeliest.tolist()
        for slot, request, row in zip(ready, requests, rows, strict=True):
            if slot not in reused:
                slot.tokens.append(request.tokens[len(slot.tokens)])
                slot.is_reused = False
                if len(slot.tokens) == len(request.tokens):
                    request.take(logits, row, choices[row])
                    stepped.append(request)
        return stepped
