"""BERT (Devlin et al., 2018): token ids go in, and a hidden state for each comes out."""

from __future__ import annotations

from typing import Any

from tinygrad import Tensor, nn
from tinygrad.errors import ShapeError
from tinygrad.models.config import Config
from tinygrad.models.layers.attention import Attention, head_count
from tinygrad.models.layers.inputs import as_tensor, check_range, token_ids
from tinygrad.models.weights import State, rename

# A checkpoint's names and ours, replaced in this order.
NAMES = {
    r"^bert\.": "",
    r"\.gamma$": ".weight",
    r"\.beta$": ".bias",
    r"^embeddings\.LayerNorm": "norm",
    r"^embeddings\.": "",
    r"^encoder\.layer": "layers",
    r"self\.(q|k|v)(uery|ey|alue)": r"\1_proj",
    r"attention\.output\.dense": "attention.out_proj",
    r"attention\.output\.LayerNorm": "attention_norm",
    r"intermediate\.dense": "up",
    r"output\.dense": "down",
    r"output\.LayerNorm": "output_norm",
}
UNUSED = r"^(cls\.|pooler\.|position_ids)"  # the heads of pretraining, and a saved arange


class Layer:
    def __init__(self, config: Config, width: int, eps: float, dropout: float) -> None:
        heads = head_count(config, "num_attention_heads", width, 12)
        hidden, self.dropout = config.count("intermediate_size", 3072), dropout
        self.attention = Attention(
            width, heads, config.probability("attention_probs_dropout_prob", 0.1)
        )
        self.attention_norm = nn.LayerNorm(width, eps)
        self.up, self.down = nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.output_norm = nn.LayerNorm(width, eps)

    def __call__(self, x: Tensor, mask: Tensor | None) -> Tensor:
        x = self.attention_norm(x + self.attention(x, mask).dropout(self.dropout))
        return self.output_norm(x + self.down(self.up(x).gelu("none")).dropout(self.dropout))


class Bert:
    """The encoder alone, without a head."""

    def __init__(self, config: Config) -> None:
        config.architecture("BertModel", "BertForMaskedLM", "BertForPreTraining")
        config.require(hidden_act="gelu", position_embedding_type="absolute")
        config.require(is_decoder=False, add_cross_attention=False, directionality="bidi")
        config.harmless("classifier_dropout", "tie_word_embeddings")  # these are of the heads
        config.harmless(*(name for name in config.values if name.startswith("pooler_")))
        width, eps = config.count("hidden_size", 768), config.number("layer_norm_eps", 1e-12)
        self.dropout = config.probability("hidden_dropout_prob", 0.1)
        self.max_length = config.count("max_position_embeddings", 512)
        words = config.count("vocab_size", 30522)
        self.word_embeddings = nn.Embedding(words, width, config.padding_idx(words, 0))
        self.position_embeddings = nn.Embedding(self.max_length, width)
        self.token_type_embeddings = nn.Embedding(config.count("type_vocab_size", 2), width)
        self.norm = nn.LayerNorm(width, eps)
        depth = config.count("num_hidden_layers", 12)
        self.layers = [Layer(config, width, eps, self.dropout) for _ in range(depth)]

    def __call__(self, ids: Any, attention_mask: Any = None, token_type_ids: Any = None) -> Tensor:
        """Hidden states, (batch, length, width). The mask is 0 at padding; types default to 0."""
        ids = token_ids("BERT", ids, self.word_embeddings, self.position_embeddings)
        x = self.word_embeddings(ids) + self.position_embeddings.weight[: ids.shape[1]]
        if token_type_ids is None:
            x = x + self.token_type_embeddings.weight[0]
        else:
            table = self.token_type_embeddings
            types = _per_token("token_type_ids", token_type_ids, ids)
            check_range("BERT: token_type_ids", token_type_ids, table.vocab_size)
            x = x + table(types)
        mask = None
        if attention_mask is not None:
            mask = _per_token("attention_mask", attention_mask, ids).bool()[:, None, None]
        x = self.norm(x).dropout(self.dropout)
        for layer in self.layers:
            x = layer(x, mask)
        return x

    def _adapt(self, state: State) -> State:
        return rename(state, NAMES, UNUSED)


def _per_token(what: str, value: Any, ids: Tensor) -> Tensor:
    tensor = as_tensor(value, ids)
    if tensor.shape != ids.shape:
        raise ShapeError(f"BERT: {what} has shape {tensor.shape}, but the ids {ids.shape}")
    return tensor
