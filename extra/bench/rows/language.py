"""The two phases of generation apart: reading a prompt, and decoding against memory's bandwidth.

Both time `generate`. The answer is its greedy tokens, which must be those of transformers in
float32 on the same weights, since our activations are float32 whatever the weights are.
"""

import copy
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

from extra.bench import q8_0, store
from extra.bench.engines import CPU, TORCH, Engine
from extra.bench.rows.base import Array, Goal, Prepared, Row
from extra.bench.rows.decode import MODEL, PROMPT, load_ours, load_theirs
from extra.bench.worker import Worker

COMPARED_TOKENS = 8
DECODED_TOKENS = 32


def _our_tokens(model: Any, prompt: list[int], count: int) -> Array:
    return np.array(list(model.generate(prompt, count, eos_token_ids=())))


def _their_tokens(model: Any, prompt: list[int], count: int) -> Array:
    import torch

    with torch.inference_mode():
        return np.array(
            model.generate(torch.tensor([prompt]), max_new_tokens=count)[0, -count:].tolist()
        )


class LanguageRow(Row):
    libraries = ("tinygrad", "torch")
    default_engines = (CPU, TORCH)
    tolerance = 0
    rounds = 5

    def runs_on(self, engine: Engine) -> bool:
        return engine == TORCH or (engine.library == "tinygrad" and super().runs_on(engine))


@dataclass(frozen=True)
class Prefill(LanguageRow):
    """From a prompt to a filled KV cache and the next token, with logits at the last place only."""

    dtype: str
    length: int

    group = "prefill"
    goals = (Goal(CPU, 1.3, (TORCH,)),)

    @property
    def name(self) -> str:
        return f"prefill {self.dtype}, {self.length} tokens"

    def make_inputs(self) -> list[int]:
        from huggingface_hub import hf_hub_download
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
        return list(tokenizer.encode(topics["execmodel"]).ids[: self.length])

    def prepare(self, engine: Engine, inputs: list[int]) -> Prepared:
        if engine != TORCH:
            ours = load_ours(self.dtype)[0]
            answer = _our_tokens(ours, inputs, COMPARED_TOKENS)
            prompts = cycle([inputs[::-1], inputs])  # so that neither is found in the cache
            return Prepared(lambda: _our_tokens(ours, next(prompts), 1), answer)

        import torch

        theirs, ids = load_theirs(self.dtype)[0], torch.tensor([inputs])

        def run() -> int:
            with torch.inference_mode():
                return int(theirs(ids, use_cache=True, logits_to_keep=1).logits.argmax())

        run()
        return Prepared(run, _their_tokens(load_theirs("float32")[0], inputs, COMPARED_TOKENS))


@dataclass(frozen=True)
class DecodeAtBandwidth(LanguageRow):
    """Each token reads every weight once. With a prompt of one token there is nothing else to do.

    transformers gives only the answer, and is not timed.
    """

    kind: str  # a dtype, or Q8_0

    group = "decode"
    goals = ()
    share_goal = 0.7

    @property
    def name(self) -> str:
        return f"decode at bandwidth {self.kind}, {DECODED_TOKENS} tokens"

    def make_inputs(self) -> Path | None:
        if self.kind != "Q8_0":
            return None
        path = store.folder() / f"{MODEL.rpartition('/')[2]}-q8_0.gguf"
        if not path.exists():
            with Worker(TORCH) as worker:
                worker.call(_write_q8_0, path)
        return path

    def prepare(self, engine: Engine, inputs: Path | None) -> Prepared:
        prompt = PROMPT[:1]
        if engine == TORCH:
            theirs = load_theirs("float32")[0]
            if inputs:
                theirs = copy.deepcopy(theirs)
                q8_0.round_in_place(theirs)
            return Prepared(None, _their_tokens(theirs, prompt, DECODED_TOKENS))

        from tinygrad import models, nn

        ours = models.from_pretrained(inputs) if inputs else load_ours(self.kind)[0]
        weights = sum(weight.nbytes() for weight in nn.state.get_parameters(ours))

        def run() -> Array:
            return _our_tokens(ours, prompt, DECODED_TOKENS)

        return Prepared(run, run(), traffic=DECODED_TOKENS * weights)


def _write_q8_0(path: Path) -> None:
    store.write_whole(path, lambda file: q8_0.write(load_theirs("float32")[0], file))
