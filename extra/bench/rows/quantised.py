"""GGUF files beside llama.cpp, batches of prompts, and the time from the command to a token.

The files come from llama.cpp's own quantiser. It rounds activations to 8 bits and we do not, so
the logits, which are the answer, agree only roughly.
"""

import ctypes
import logging
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from extra.bench import store
from extra.bench.engines import CPU, LLAMA_CPP, TORCH, Engine
from extra.bench.rows.base import Array, Goal, Prepared, Row
from extra.bench.rows.decode import MODEL, PROMPT, load_ours, load_theirs
from extra.bench.rows.language import DECODED_TOKENS, LanguageRow
from extra.bench.worker import Worker, usable_cpus

MIXES = ("Q8_0", "Q4_0", "Q4_K_M", "Q5_K_M")
CONTEXT = 4352
_LARGE = {  # the layers of Llama 3.2 1B
    "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16,
    "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 64, "initializer_range": 0.02,
}  # fmt: skip


def _convert(size: str, path: Path) -> None:
    import torch
    import transformers

    from extra.check_gguf import convert, smollm_vocabulary

    torch.manual_seed(0)
    twin = load_theirs("float32")[0]
    if size == "1B":
        twin = type(twin)(type(twin.config)(**twin.config.to_dict() | _LARGE))
    vocabulary = smollm_vocabulary(transformers.AutoTokenizer.from_pretrained(MODEL))
    store.write_whole(path, lambda file: convert(twin, file, vocabulary))


def _quantise(source: Path, mix: str, path: Path) -> None:
    import llama_cpp

    def write(file: Path) -> None:
        if llama_cpp.llama_model_quantize(bytes(source), bytes(file), ctypes.byref(options)):
            raise RuntimeError(f"llama.cpp could not make {mix} of {source}")

    logging.getLogger("llama-cpp-python").setLevel(logging.ERROR)
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{mix}")
    store.write_whole(path, write)


@lru_cache(maxsize=1)
def _load_theirs(path: Path) -> Any:
    import llama_cpp

    threads = dict.fromkeys(("n_threads", "n_threads_batch"), len(usable_cpus()))
    return llama_cpp.Llama(str(path), n_ctx=CONTEXT, flash_attn=True, verbose=False, **threads)


def _their_logits(model: Any, tokens: list[int]) -> Array:
    import llama_cpp

    model.eval(tokens)
    return np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(model.ctx, -1), (model.n_vocab(),))


@dataclass(frozen=True)
class Quantised(Row):
    """A prompt of `length` tokens, and `count` new ones."""

    size: str  # "SmolLM2", or "1B" for random weights
    mix: str
    length: int = 1
    count: int = DECODED_TOKENS

    group = "gguf"
    libraries = ("tinygrad", "llama_cpp")
    default_engines = (CPU, LLAMA_CPP)
    goals = (Goal(CPU, 1.25, (LLAMA_CPP,)),)
    tolerance = 0.1
    rounds = 5

    @property
    def name(self) -> str:
        work = f"prompt of {self.length}" if self.length > 1 else f"decode {self.count}"
        return f"gguf {self.size} {self.mix}, {work} tokens"

    def make_inputs(self) -> Path:
        source, path = (store.folder() / f"{self.size}-{mix}.gguf" for mix in ("F16", self.mix))
        if not (path.exists() or source.exists()):
            with Worker(TORCH) as worker:
                worker.call(_convert, self.size, source)
        if not path.exists():
            with Worker(LLAMA_CPP) as worker:
                worker.call(_quantise, source, self.mix, path)
        return path

    def prepare(self, engine: Engine, inputs: Path) -> Prepared:
        run, logits = self._ready(engine, inputs)
        run()
        traffic = self.count * inputs.stat().st_size if self.length == 1 else None
        return Prepared(run, logits(), traffic)

    def make_step(self, engine: Engine, inputs: Path) -> Callable[[], object]:
        return self._ready(engine, inputs)[0]

    def _ready(
        self, engine: Engine, path: Path
    ) -> tuple[Callable[[], object], Callable[[], Array]]:
        # Two prompts take turns, so that neither is found in the cache.
        prompts = cycle(np.random.default_rng(0).integers(100, 40000, (2, self.length)).tolist())
        if engine != LLAMA_CPP:
            from tinygrad.models import from_pretrained

            ours = from_pretrained(path)
            ours.context_length = CONTEXT
            return (
                lambda: list(ours.generate(next(prompts), self.count, eos_token_ids=())),
                lambda: ours(PROMPT)[-1].numpy(),
            )
        theirs = _load_theirs(path)

        def run(tokens: list[int] | None = None, count: int = self.count) -> Array:
            theirs.reset()
            logits = _their_logits(theirs, tokens or next(prompts))
            for _ in range(count - 1):
                logits = _their_logits(theirs, [int(logits.argmax())])
            return logits.copy()

        return run, lambda: run(PROMPT, 1)


class LargeQuantised(Quantised):
    share_goal = 0.75


class QuantisedPrompt(Quantised):
    goals = (Goal(CPU, 2, (LLAMA_CPP,)),)
    rounds = 3


@dataclass(frozen=True)
class Batch(LanguageRow):
    """Short prompts of different lengths. The answer is their greedy tokens."""

    prompts: int

    group = "gguf"
    goals = (Goal(CPU, 1.5, (TORCH,)),)
    rounds = 3

    @property
    def name(self) -> str:
        return f"batch of {self.prompts} float32, {DECODED_TOKENS} tokens each"

    def make_inputs(self) -> list[list[int]]:
        rng = np.random.default_rng(0)
        return [rng.integers(100, 40000, (2, 1 + n)).tolist() for n in range(self.prompts)]

    def prepare(self, engine: Engine, inputs: list[Any]) -> Prepared:
        batches = cycle([[own + PROMPT for own in batch] for batch in zip(*inputs, strict=True)])

        def run() -> Array:
            batch = next(batches)
            if engine != TORCH:
                ours = load_ours("float32")[0]
                return np.array(ours.generate_batch(batch, DECODED_TOKENS, eos_token_ids=()))
            import torch

            ids = torch.tensor([[0] * (len(batch[-1]) - len(own)) + own for own in batch])
            options = {"attention_mask": ids > 0, "max_new_tokens": DECODED_TOKENS}
            with torch.inference_mode():
                tokens = load_theirs("float32")[0].generate(ids, **options)
            return np.array(tokens[:, -DECODED_TOKENS:].tolist())

        return Prepared(run, run())


@dataclass(frozen=True)
class FirstToken(Row):
    """The whole chat command, for a reply of one token, with the caches on disk warm."""

    mix: str | None  # None for the Hugging Face checkpoint

    group = "gguf"
    libraries = ("tinygrad",)
    default_engines = (CPU,)
    goals = ()
    tolerance = 0
    most_seconds = 2
    rounds = 5

    @property
    def name(self) -> str:
        return f"first token of the chat command, {self.mix or 'float32'}"

    def make_inputs(self) -> str:
        return str(Quantised("SmolLM2", self.mix).make_inputs()) if self.mix else MODEL

    def prepare(self, engine: Engine, inputs: str) -> Prepared:
        options = ["--max-new-tokens", "1", "--seed", "0"]
        command = [sys.executable, "-m", "tinygrad", "chat", inputs, *options]

        def run() -> bytes:
            return subprocess.run(command, input=b"Hello\n", capture_output=True, check=True).stdout

        return Prepared(run, np.array(list(run())))


DECODING_ROWS = (
    *(Quantised("SmolLM2", mix) for mix in MIXES),
    *(LargeQuantised("1B", mix, 1, 16) for mix in MIXES),
)
QUANTISED_ROWS: tuple[Row, ...] = (
    *DECODING_ROWS,
    *(QuantisedPrompt("SmolLM2", mix, n, 1) for mix in ("Q8_0", "Q4_K_M") for n in (512, 4096)),
    *map(Batch, [1, 8]),
    *map(FirstToken, [None, "Q4_K_M"]),
)
