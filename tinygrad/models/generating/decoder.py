"""Generate tokens through a KV cache, with two jitted steps that serve every length.

    prompt[:-1]  ->  prefill, a chunk of tokens at a time  ->  the cache
    last token   ->  step                                  ->  the cache, and the next token

The position is a `Variable`, so neither step is compiled again as the sequence grows.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence

from tinygrad import Tensor, TinyJit, Variable
from tinygrad.config import Scope
from tinygrad.mesh import DeviceLike
from tinygrad.models.generating.generation import Generation, adjusted
from tinygrad.models.generating.sampling import Sampling, choose, read_token
from tinygrad.models.layers.attention import Cache

# Each pass reads and unpacks all the weights, so a long prompt takes large chunks. A chunk is
# padded by less than the smallest size, so that a short prompt costs little.
CHUNKS = (128, 32)

Logits = Callable[[Tensor, Sequence[Cache | None], int], Tensor]

_INFERRING = Scope(recording=False, TRAINING=0)


class Decoder:
    """One sequence's cache. `tokens` are those whose keys and values it holds."""

    _not_in_state_dict = True  # a cache is no parameter

    def __init__(
        self, logits: Logits, cache_shape: tuple[int, int, int], context: int, device: DeviceLike
    ) -> None:
        layers, heads, width = cache_shape
        self.context, self.device = context, device
        self.tokens: list[int] = []
        self._cold = [size for size in CHUNKS[:-1] if size < context + CHUNKS[-1]]
        position = Variable("position", 0, context - 1)
        # A padded chunk may run past the context.
        caches = [Cache(heads, context + CHUNKS[0], width, device) for _ in range(layers)]

        @TinyJit
        def prefill(chunk: Tensor, at: int) -> None:
            logits(chunk, caches, at)  # nothing reads the result, so only the cache is computed

        @TinyJit
        def step(
            token: Tensor, at: int, adjustment: Tensor | None, *sampling: Tensor | None
        ) -> Tensor:
            scores = adjusted(logits(token, caches, at)[0, 0], adjustment)
            return choose(scores, *sampling).reshape(1, 1)

        self._position, self._prefill, self._step = position, prefill, step

    def generate(
        self, prompt: Sequence[int], sampling: Sampling, settings: Generation, ends: Collection[int]
    ) -> Iterator[int]:
        """Tokens until the context is full. What the cache holds of the prompt's start is kept."""
        *known, token = prompt
        self._run = run = object()
        self._catch_up(known)
        arguments, step = sampling.arguments(self.device), self._step.streak()
        chosen = Tensor([[token]], self.device, "int32")
        adjusts, adjustment = settings.adjusts, None
        while len(self.tokens) < self.context:
            if adjusts:
                so_far = [*self.tokens, token]
                adjustment = settings.adjustment(so_far, len(prompt), ends, self.device)
            # The modes end before each yield, so that they never reach the caller's code.
            chosen = _INFERRING._run(
                step, chosen, self._position.bind(len(self.tokens)), adjustment, *arguments
            )
            self.tokens.append(token)
            token = read_token(chosen)
            yield token
            if self._run is not run:
                raise RuntimeError("this reply cannot go on, since a later one has used its cache")

    def _catch_up(self, known: list[int]) -> None:
        pairs = enumerate(zip(self.tokens, known, strict=False))
        shared = next((index for index, (old, new) in pairs if old != new), len(known))
        del self.tokens[shared:]
        while self._cold:  # compiled now, while the cache is empty, so that no later prompt waits
            self._read([], self._cold[-1])
            self._cold.pop()
        while rest := known[len(self.tokens) :]:
            size = next(size for size in CHUNKS if size - len(rest) < CHUNKS[-1])
            self._read(rest[:size], size)

    def _read(self, chunk: list[int], size: int) -> None:
        """Padding comes after every real token, and is overwritten before one can look at it."""
        padded = Tensor([chunk + [0] * (size - len(chunk))], self.device, "int32")
        _INFERRING._run(self._prefill, padded, self._position.bind(len(self.tokens)))
        self.tokens += chunk
