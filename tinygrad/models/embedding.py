"""Sentence embeddings from an encoder, pooled as its sentence-transformers files say."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import groupby

from tinygrad import Tensor, TinyJit, no_grad
from tinygrad.helpers import tqdm
from tinygrad.models.families.bert import Bert
from tinygrad.models.loading.pretrained import from_pretrained
from tinygrad.models.source import Source
from tinygrad.models.text import read_text
from tinygrad.models.tokenizing.tokenizer import load_tokenizer

LENGTHS = (32, 128)  # texts are padded to one of these or the model's limit, so few shapes compile
BATCH_TOKENS = 512


class Embedder:
    """Turns texts into unit vectors, which are close if their meanings are."""

    def __init__(self, name: str, model: Bert | None = None) -> None:
        source = Source(name)
        check_steps(source)
        self.pooling, self.model = pooling_of(source), model or from_pretrained(name)
        if not isinstance(self.model, Bert):
            raise ValueError(f"{name} is not a BERT model: it is a {type(self.model).__name__}")
        options = source.json("sentence_bert_config.json", optional=True)
        limit = min(self.model.max_length, options.get("max_seq_length") or self.model.max_length)
        self.lengths = [length for length in LENGTHS if length < limit] + [limit]
        self.lowers, self.prompts = options.get("do_lower_case"), prompts_of(source)
        self.tokenizer = load_tokenizer(name)
        self.tokenizer.enable_truncation(limit)

    def pieces(self, text: str, is_query: bool = False) -> list[list[int]]:
        """The token ids of a text, in as many pieces as the model's limit calls for."""
        text = self.prompts[is_query] + text
        encoding = self.tokenizer.encode(text.lower() if self.lowers else text)
        return [piece.ids for piece in (encoding, *encoding.overflowing)]

    def padded_length(self, ids: list[int]) -> int:
        return next(length for length in self.lengths if length >= len(ids))

    def __call__(self, pieces: list[list[int]]) -> Tensor:
        """A vector for each piece. They are taken by length, which makes the fewest batches."""
        vectors: list[list[float]] = []
        order = sorted(range(len(pieces)), key=lambda number: len(pieces[number]))
        batches = list(self.batches([pieces[number] for number in order]))
        for length, rows, batch in tqdm(batches, "embedding", disable=None, delay=1):
            filled = batch + batch[:1] * (rows - len(batch))
            ids = Tensor([piece + [0] * (length - len(piece)) for piece in filled])
            counts = Tensor([[len(piece)] for piece in filled])
            vectors += self.embed(ids, counts).tolist()[: len(batch)]
        return Tensor([vector for _, vector in sorted(zip(order, vectors, strict=True))])

    def batches(self, pieces: list[list[int]]) -> Iterator[tuple[int, int, list[list[int]]]]:
        for length, run in groupby(pieces, self.padded_length):
            alike, rows = list(run), max(1, BATCH_TOKENS // length)
            for start in range(0, len(alike), rows):
                yield length, rows, alike[start : start + rows]

    @TinyJit
    @no_grad()
    def embed(self, ids: Tensor, counts: Tensor) -> Tensor:
        mask = Tensor.arange(ids.shape[1]) < counts
        states: Tensor = self.model.encode(ids, mask)
        pooled = states[:, 0] if self.pooling == "cls" else (states * mask[..., None]).sum(axis=1)
        return pooled.normalize()


def pooling_of(source: Source) -> str:
    """How the model was trained to make one vector of a text's states: "mean" or "cls"."""
    options = source.json("1_Pooling/config.json", optional=True)
    flags = [name for name, is_on in options.items() if name.startswith("pooling_mode_") and is_on]
    named = "+".join(flag.removeprefix("pooling_mode_").split("_token")[0] for flag in flags)
    if (mode := options.get("pooling_mode") or named or "mean") not in ("mean", "cls"):
        raise ValueError(f"{source.name} pools by {mode}, and only mean and cls are supported")
    if options.get("include_prompt") is False and any(prompts_of(source)):
        raise ValueError(f"{source.name} pools without its prompts, which is not supported")
    return str(mode)


def prompts_of(source: Source) -> tuple[str, str]:
    """What the model was trained to see before a passage, and before a query."""
    options = source.json("config_sentence_transformers.json", optional=True)
    prompts = options.get("prompts") or {}
    usual = prompts.get(options.get("default_prompt_name"), "")
    passage = prompts.get("document") or prompts.get("passage") or prompts.get("corpus")
    return passage or usual, prompts.get("query") or usual


def check_steps(source: Source) -> None:
    """Nothing but scaling may follow the pooling, and the scores must be cosines."""
    path = source.find("modules.json")
    steps = {step["type"].split(".")[-1] for step in json.loads(read_text(path))} if path else set()
    if source.find("2_Dense/config.json"):
        steps.add("Dense")
    if others := steps - {"Transformer", "Pooling", "Normalize"}:
        raise ValueError(f"{source.name} has a step that is not supported: {min(others)}")
    options = source.json("config_sentence_transformers.json", optional=True)
    score = options.get("similarity_fn_name") or "cosine"
    if score != "cosine" and "Normalize" not in steps:
        raise ValueError(f"{source.name} scores by {score}, and only cosine is supported")
