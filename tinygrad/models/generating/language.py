"""What every language model offers: logits for a sequence, and tokens that continue a prompt."""

from __future__ import annotations

import contextlib
import math
import numbers
from collections import deque
from collections.abc import Generator, Sequence
from typing import Any

from tinygrad import Tensor, nn
from tinygrad.models.config import Config
from tinygrad.models.generating.decoder import MIN_BATCH, Decoder
from tinygrad.models.generating.generator import TextGenerator
from tinygrad.models.generating.requests import Request
from tinygrad.models.layers.cache import Whole
from tinygrad.models.layers.inputs import check_range

MAX_IDLE = 2  # decoders: one for single prompts, and one for batches


class LanguageModel(TextGenerator):
    """What `from_pretrained` gives for Llama and its kin, and for GPT-2.

    `model(ids)` maps ids of shape (length,) or (batch, length) to the logits of the token after
    each, and has a gradient. A model has a `vocab_size`, a `context_length` and `eos_token_ids`.

    >>> from tinygrad.models import from_config
    >>> sizes = dict(vocab_size=10, n_positions=16, n_embd=8, n_head=2, n_layer=1)
    >>> from_config({"model_type": "gpt2", **sizes})(Tensor([[1, 2, 3]])).shape
    (1, 3, 10)
    """

    _cache_shape: tuple[int, int, int]  # layers, heads of keys and values, and a head's width
    _context_length: int
    _positions: float = math.inf  # the rows of the table of positions, if there is one

    def __init__(self, config: Config, context_length: int) -> None:
        super().__init__(config)
        self.context_length = context_length
        # A running generator has a decoder to itself. Between runs, it waits here with its
        # compiled steps and its cache.
        self._idle: deque[Decoder] = deque(maxlen=MAX_IDLE)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle": deque(maxlen=MAX_IDLE)}

    @property
    def context_length(self) -> int:
        """The most tokens in a sequence. Lower it to make the cache smaller.

        >>> from tinygrad.models import from_config
        >>> sizes = dict(vocab_size=10, n_positions=16, n_embd=8, n_head=2, n_layer=1)
        >>> from_config({"model_type": "gpt2", **sizes}).context_length = 17
        Traceback (most recent call last):
        ValueError: context_length cannot be 17: the model has 16 positions
        """
        return self._context_length

    @context_length.setter
    def context_length(self, length: int) -> None:
        if not (isinstance(length, numbers.Integral) and length > 0):
            raise ValueError(f"context_length must be a whole number above 0, not {length!r}")
        if length > self._positions:
            raise ValueError(
                f"context_length cannot be {length}: the model has {self._positions} positions"
            )
        self._context_length = int(length)

    def __call__(self, ids: Tensor | Sequence[Any]) -> Tensor:
        given, device = ids, self._device()
        ids = ids.to(device) if isinstance(ids, Tensor) else Tensor(ids, device)
        check_range("ids", given, self.vocab_size)
        if ids.ndim not in (1, 2) or not ids.dtype.is_int or 0 in ids.shape:
            found = f"{ids.dtype} of shape {ids.shape}"
            raise ValueError(f"expected integer ids, (length,) or (batch, length), not {found}")
        self._check_length(ids.shape[-1])
        if ids.ndim == 1:
            return self(ids[None])[0]
        return self._logits(ids, Whole(ids))

    def _context(self) -> int:
        return self.context_length

    def _run(self, requests: list[Request], batch_size: int) -> Generator[Request, None, None]:
        if not requests:
            return
        slots = (
            1
            if len(requests) == 1
            else min(batch_size, max(MIN_BATCH, 1 << (len(requests) - 1).bit_length()))
        )
        decoder, waiting = self._take_decoder(slots), deque(requests)
        try:
            while waiting or decoder.requests:
                while waiting and decoder.has_room:
                    decoder.add(waiting.popleft())
                yield from decoder.advance()
        except BaseException as error:
            decoder.abandon(is_whole=isinstance(error, GeneratorExit))
            raise
        finally:
            self._idle.append(decoder)

    def _take_decoder(self, slots: int = 1) -> Decoder:
        wanted = (self.context_length, self._device(), slots)
        for decoder in list(self._idle):
            if (decoder.context, decoder.device, len(decoder.slots)) == wanted:
                with contextlib.suppress(ValueError):  # another thread may have taken it
                    self._idle.remove(decoder)
                    return decoder
        return Decoder(self._logits, self._version, self._cache_shape, *wanted)

    def _version(self) -> object:
        return [weight.uop.serial for weight in nn.state.get_parameters(self)]

    def _device(self) -> str | tuple[str, ...]:
        """That of the first layer with weights. Walking them all would take as long as a token."""
        layers = map(nn.state.get_parameters, vars(self).values())
        return next(filter(None, layers))[0].device

    def _logits(self, ids: Tensor, span: Whole) -> Tensor:
        """For (batch, length) ids, which stand where `span` says."""
        raise NotImplementedError
