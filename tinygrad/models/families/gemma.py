"""Gemma 3's text model: Llama with a norm after each part too, and with two sets of rotations."""

from __future__ import annotations

from typing import Any

from tinygrad import Tensor
from tinygrad.models.config import Config
from tinygrad.models.families import llama
from tinygrad.models.layers.cache import Whole
from tinygrad.models.layers.rope import Rope, Turn

_THETAS = {
    "full_attention": ("rope_theta", 1e6),
    "sliding_attention": ("rope_local_base_freq", 1e4),
}


class Norm:
    """Its weight is what is added to a scale of 1."""

    def __init__(self, width: int, eps: float) -> None:
        self.weight, self.eps = Tensor.zeros(width), eps

    def __call__(self, x: Tensor) -> Tensor:
        return x.rms_norm(1 + self.weight.float(), self.eps)


class Block(llama.Block):
    def __init__(
        self, config: Config, width: int, eps: float, window: int | None, norm: Any
    ) -> None:
        super().__init__(config, width, eps, window, norm)
        self.pre_feedforward_layernorm = Norm(width, eps)
        self.post_feedforward_layernorm = Norm(width, eps)

    def __call__(self, x: Tensor, turn: Turn, span: Whole, number: int) -> Tensor:
        mixed = self.self_attn(self.input_layernorm(x), turn, span, number)
        normed: Tensor = self.post_attention_layernorm(mixed)
        x = x + normed
        change: Tensor = self.mlp(self.pre_feedforward_layernorm(x))
        return x + self.post_feedforward_layernorm(change)


class Gemma(llama.Llama):
    _block, _norm, _is_tied = Block, Norm, True

    def __init__(self, config: Config) -> None:
        config.require(use_bidirectional_attention=False, attn_logit_softcapping=None)
        config.harmless("cache_implementation")
        super().__init__(config)
        self._cap = config.get("final_logit_softcapping") and config.number(
            "final_logit_softcapping"
        )

    def _set_up_rope(self, config: Config, width: int) -> None:
        nested, ropes = config.section("rope_parameters"), []
        for kind, (name, theta) in _THETAS.items():
            own = {"rope_theta": config.number(name, theta)} | nested.section(kind).values
            own |= config.section("rope_scaling").values if kind == "full_attention" else {}
            ropes.append(
                Rope(Config({"rope_parameters": own}, config.origin), width, self.context_length)
            )
        nested.finish()
        self._rope, self._local_rope = ropes

    def _logits(self, ids: Tensor, span: Whole) -> Tensor:
        x = self.embed_tokens(ids).float() * self.embed_tokens.embed_size**0.5
        far, near = self._rope(span.positions), self._local_rope(span.positions)
        for number, layer in enumerate(self.layers):
            x = layer(x, near if layer.self_attn.window else far, span, number)
        logits = self.lm_head(self.norm(x))
        return (logits / self._cap).tanh() * self._cap if self._cap else logits
