"""Check what a model is called with, and bring it to the device of the weights."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad import Tensor, nn
from tinygrad.errors import DTypeError, ShapeError


def as_tensor(value: Any, weight: Tensor) -> Tensor:
    return value.to(weight.device) if isinstance(value, Tensor) else Tensor(value, weight.device)


def check_range(what: str, value: Any, count: int) -> None:
    """Integers in a list or an array must be below `count`. A lookup checks a Tensor."""
    if not isinstance(value, Tensor) and (ids := np.asarray(value)).dtype.kind in "iu":
        outside = ids[(ids < 0) | (ids >= count)]
        if outside.size:
            raise ValueError(f"{what} are 0 to {count - 1}, not {outside[0]}")


def token_ids(
    model: str, value: Any, words: nn.Embedding, limit: int | None, weight: Any
) -> Tensor:
    """Integers of shape (batch, length) for `words`, no longer than `limit`."""
    ids = as_tensor(value, weight)
    if ids.ndim != 2 or ids.shape[1] == 0:
        raise ShapeError(f"{model}: expected ids of shape (batch, length), got {ids.shape}")
    if not ids.dtype.is_int:
        raise DTypeError(f"{model}: expected integer ids, got {ids.dtype}")
    if limit is not None and ids.shape[1] > limit:
        raise ShapeError(f"{model}: {ids.shape[1]} tokens do not fit its {limit} positions")
    check_range(f"{model}: ids", value, words.vocab_size)
    return ids


def float_batch(model: str, value: Any, weight: Tensor, *sizes: int | str) -> Tensor:
    """Floats of shape (batch, *sizes), in the dtype of `weight`. A named size may be anything."""
    x = as_tensor(value, weight)
    if x.ndim != 1 + len(sizes) or any(
        isinstance(size, int) and size != found
        for size, found in zip(sizes, x.shape[1:], strict=True)
    ):
        wanted = ", ".join(map(str, sizes))
        raise ShapeError(f"{model}: expected an input of shape (batch, {wanted}), got {x.shape}")
    if not x.dtype.is_float:
        raise DTypeError(f"{model}: expected floats, as `preprocess` gives, got {x.dtype}")
    return x.cast(weight.dtype)
