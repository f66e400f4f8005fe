"""Greedy decoding of a real language model, against transformers with weights of the same dtype."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from extra.bench.engines import CPU, TORCH, Engine
from extra.bench.rows.base import Array, Goal, Prepared, Row

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# "The capital of France is". It is short, so that the time is that of decoding.
PROMPT = [504, 3575, 282, 4649, 314]
NEW_TOKENS = 48

Generate = Callable[[int], list[int]]  # that many tokens after PROMPT, past any end token


@cache
def load_ours(dtype: str) -> tuple[Any, Generate]:
    from tinygrad.models import from_pretrained

    model = from_pretrained(MODEL, dtype)
    return model, lambda count: list(model.generate(PROMPT, count, eos_token_ids=()))


@cache
def load_theirs(dtype: str) -> tuple[Any, Generate]:
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=getattr(torch, dtype))
    model.generation_config = transformers.GenerationConfig()

    def generate(count: int) -> list[int]:
        with torch.inference_mode():
            tokens = model.generate(torch.tensor([PROMPT]), max_new_tokens=count)
        return list(tokens[0, len(PROMPT) :].tolist())

    return model.requires_grad_(False), generate


@dataclass(frozen=True)
class Decode(Row):
    """One call reads the prompt and generates NEW_TOKENS. The answer is the prompt's logits."""

    group = "decode"
    rounds = 3
    libraries = ("tinygrad", "torch")
    default_engines = (CPU, TORCH)
    goals = (Goal(CPU, 2, (TORCH,)),)
    tolerance = 1e-4

    dtype: str

    @property
    def name(self) -> str:
        return f"decode {self.dtype}, {NEW_TOKENS} tokens of {MODEL.rpartition('/')[2]}"

    def runs_on(self, engine: Engine) -> bool:
        return engine == TORCH or (engine.library == "tinygrad" and super().runs_on(engine))

    def make_inputs(self) -> None:
        """Each engine loads the model for itself."""

    def prepare(self, engine: Engine, inputs: None) -> Prepared:
        logits: Array
        if engine == TORCH:
            import torch

            # The checkpoint is bfloat16 and our activations are float32, so at either dtype our
            # answer is that of float32. transformers' own in bfloat16 is off by several per cent.
            exact = load_theirs("float32")[0]
            logits = exact(torch.tensor([PROMPT])).logits[0].numpy()
            generate = load_theirs(self.dtype)[1]
        else:
            model, generate = load_ours(self.dtype)
            logits = model(PROMPT).numpy()
        generate(2)
        return Prepared(lambda: generate(NEW_TOKENS), np.array(logits))
