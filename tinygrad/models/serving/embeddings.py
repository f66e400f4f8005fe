"""`/v1/embeddings`."""

from __future__ import annotations

import base64
from typing import Any

from tinygrad.models.embedding import Embedder
from tinygrad.models.serving.options import ApiError, Options, too_long
from tinygrad.models.text import check_decoded

MAX_INPUTS = 2048


def embeddings(name: str, embedder: Embedder, options: Options) -> dict[str, Any]:
    texts = options.texts("input", MAX_INPUTS)
    form = options.take("encoding_format", str, default="float")
    if form not in ("float", "base64"):
        raise ApiError("encoding_format must be float or base64", "encoding_format")
    options.finish()
    pieces = [_ids(embedder, text) for text in texts]
    vectors, count = embedder(pieces).numpy().astype("<f4"), sum(map(len, pieces))
    rows = vectors.tolist() if form == "float" else [base64.b64encode(x).decode() for x in vectors]
    data = [{"object": "embedding", "index": n, "embedding": row} for n, row in enumerate(rows)]
    usage = {"prompt_tokens": count, "total_tokens": count}
    return {"object": "list", "model": name, "data": data, "usage": usage}


def _ids(embedder: Embedder, text: str | list[int]) -> list[int]:
    if isinstance(text, str):
        check_decoded("the input", text)
        text = [token for piece in embedder.pieces(text) for token in piece]
    if len(text) > embedder.lengths[-1]:
        raise too_long("input", len(text), embedder.lengths[-1])
    size = embedder.model.word_embeddings.vocab_size
    if not text or not all(0 <= token < size for token in text):
        raise ApiError(f"an input needs at least one token, with ids from 0 to {size - 1}", "input")
    return text
