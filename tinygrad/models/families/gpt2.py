"""GPT-2: from token ids to the logits of the next ones."""

from __future__ import annotations

from tinygrad import Tensor, nn
from tinygrad.models.config import Config
from tinygrad.models.generating.language import LanguageModel
from tinygrad.models.layers.attention import split_heads
from tinygrad.models.layers.cache import Whole
from tinygrad.models.weights import State, rename

_GELUS = {"gelu_new": "tanh", "gelu_pytorch_tanh": "tanh", "gelu": "none"}
_STORED_MASKS = r"\.attn\.(masked_)?bias$"


class Projection:
    """A linear layer whose weight is (in, out), as GPT-2's checkpoints hold it."""

    def __init__(self, in_features: int, out_features: int) -> None:
        self.in_features, self.out_features = in_features, out_features
        bound = in_features**-0.5
        self.weight = Tensor.uniform(in_features, out_features, low=-bound, high=bound)
        self.bias = Tensor.uniform(out_features, low=-bound, high=bound)

    def __call__(self, x: Tensor) -> Tensor:
        return x.linear(self.weight, self.bias)


class Attention:
    def __init__(self, config: Config, width: int) -> None:
        config.require(scale_attn_weights=True, scale_attn_by_inverse_layer_idx=False)
        config.harmless("reorder_and_upcast_attn")  # the scores are always float32
        self.heads = config.count("n_head")
        if width % self.heads:
            config.refuse("n_head", f"it must divide n_embd, which is {width}")
        self.head_width = width // self.heads
        self.dropout = config.probability("attn_pdrop", 0.1)
        self.c_attn = Projection(width, 3 * width)
        self.c_proj = Projection(width, width)

    def __call__(self, x: Tensor, span: Whole, number: int) -> Tensor:
        query, key, value = split_heads(self.c_attn(x), self.head_width).chunk(3, dim=1)
        return self.c_proj(span.attend(number, query, key, value, None, self.dropout))


class MLP:
    def __init__(self, config: Config, width: int) -> None:
        self.approximation = _GELUS[config.choice("activation_function", _GELUS, "gelu_new")]
        inner = config.count("n_inner", 4 * width)
        self.c_fc = Projection(width, inner)
        self.c_proj = Projection(inner, width)

    def __call__(self, x: Tensor) -> Tensor:
        return self.c_proj(self.c_fc(x).gelu(self.approximation))


class Block:
    def __init__(self, config: Config, width: int, eps: float) -> None:
        self.ln_1 = nn.LayerNorm(width, eps)
        self.attn = Attention(config, width)
        self.ln_2 = nn.LayerNorm(width, eps)
        self.mlp = MLP(config, width)
        self.dropout = config.probability("resid_pdrop", 0.1)

    def __call__(self, x: Tensor, span: Whole, number: int) -> Tensor:
        x = x + self.attn(self.ln_1(x), span, number).dropout(self.dropout)
        return x + self.mlp(self.ln_2(x)).dropout(self.dropout)


class GPT2(LanguageModel):
    """The weights have the shapes and names of transformers, less the leading `transformer.`."""

    def __init__(self, config: Config) -> None:
        super().__init__(config, config.count("n_positions"))
        self._positions = self.context_length
        config.architecture("GPT2LMHeadModel")
        config.require(add_cross_attention=False)
        # n_ctx sized a stored mask, and the summary is another architecture's head.
        config.harmless("n_ctx", *(name for name in config.values if name.startswith("summary_")))
        width, eps = config.count("n_embd"), config.number("layer_norm_epsilon", 1e-5)
        self.dropout = config.probability("embd_pdrop", 0.1)
        self.wte = nn.Embedding(self.vocab_size, width)
        self.wpe = nn.Embedding(self.context_length, width)
        self.h = [Block(config, width, eps) for _ in range(config.count("n_layer"))]
        self.ln_f = nn.LayerNorm(width, eps)
        self.lm_head = nn.Linear(width, self.vocab_size, bias=False)
        if config.flag("tie_word_embeddings", True):
            self.lm_head.weight = self.wte.weight
        self._cache_shape = (len(self.h), self.h[0].attn.heads, self.h[0].attn.head_width)

    def _logits(self, ids: Tensor, span: Whole) -> Tensor:
        # The padding of a prompt's last chunk may run past the table.
        positions = span.positions.clip(0, self._positions - 1)
        x = (self.wte(ids).float() + self.wpe(positions)).dropout(self.dropout)
        for number, block in enumerate(self.h):
            x = block(x, span, number)
        return self.lm_head(self.ln_f(x))

    def _adapt(self, state: State) -> State:
        return rename(state, {r"^transformer\.": ""}, unused=_STORED_MASKS)

    def _export(self, state: State) -> State:
        return rename(state, {r"^(?!lm_head)": "transformer."})
