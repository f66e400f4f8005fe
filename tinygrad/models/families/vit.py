"""The Vision Transformer (Dosovitskiy et al., 2020): pixels go in, and class logits come out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tinygrad import Tensor, nn
from tinygrad.models.config import Config
from tinygrad.models.layers.attention import Attention, head_count
from tinygrad.models.layers.heads import labels_of
from tinygrad.models.layers.inputs import float_batch
from tinygrad.models.media.image import Preprocessor, no_settings
from tinygrad.models.saving import Pretrained
from tinygrad.models.source import Source
from tinygrad.models.weights import State, inverse, translated

_LAYER = {
    **{f"attention.{x[0]}_proj": f"attention.attention.{x}" for x in ("query", "key", "value")},
    **{f"layernorm_{x}": f"layernorm_{x}" for x in ("before", "after")},
    "attention.out_proj": "attention.output.dense",
    "up": "intermediate.dense",
    "down": "output.dense",
}
# Ours and theirs.
NAMES = {
    "cls_token": "vit.embeddings.cls_token",
    "position_embeddings": "vit.embeddings.position_embeddings",
    "patches": "vit.embeddings.patch_embeddings.projection",
    "layernorm": "vit.layernorm",
    **{
        f"layers.{{}}.{ours}": f"vit.encoder.layer.{{}}.{theirs}" for ours, theirs in _LAYER.items()
    },
}


class Layer:
    def __init__(self, config: Config, width: int, eps: float, dropout: float) -> None:
        heads = head_count(config, "num_attention_heads", width, 12)
        hidden, self.dropout = config.count("intermediate_size", 3072), dropout
        score_dropout = config.probability("attention_probs_dropout_prob", 0)
        self.layernorm_before = nn.LayerNorm(width, eps)
        self.attention = Attention(width, heads, score_dropout, config.flag("qkv_bias", True))
        self.layernorm_after = nn.LayerNorm(width, eps)
        self.up, self.down = nn.Linear(width, hidden), nn.Linear(hidden, width)

    def __call__(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.layernorm_before(x)).dropout(self.dropout)
        return x + self.down(self.up(self.layernorm_after(x)).gelu("none")).dropout(self.dropout)


class ViT(Pretrained):
    """A classifier. `preprocess(image)` gives its input, and `labels` names its classes."""

    def __init__(self, config: Config) -> None:
        config.architecture("ViTForImageClassification")
        config.require(hidden_act="gelu")
        config.harmless("encoder_stride", "pooler_act", "pooler_output_size")  # of other heads
        width, eps = config.count("hidden_size", 768), config.number("layer_norm_eps", 1e-12)
        self.dropout = config.probability("hidden_dropout_prob", 0)
        side, patch = config.count("image_size", 224), config.count("patch_size", 16)
        self.input_shape = (config.count("num_channels", 3), side, side)
        self.labels = labels_of(config)
        self.preprocess: Callable[[Any], Tensor] = no_settings
        self.patches = nn.Conv2d(self.input_shape[0], width, patch, stride=patch)
        self.cls_token = Tensor.zeros(1, 1, width)
        self.position_embeddings = Tensor.normal(1, 1 + (side // patch) ** 2, width, std=0.02)
        depth = config.count("num_hidden_layers", 12)
        self.layers = [Layer(config, width, eps, self.dropout) for _ in range(depth)]
        self.layernorm = nn.LayerNorm(width, eps)
        self.classifier = nn.Linear(width, len(self.labels))

    def __call__(self, pixels: Any) -> Tensor:
        """Logits, (batch, classes), of normalised pixels, (batch, channels, side, side)."""
        pixels = float_batch("ViT", pixels, self.cls_token, *self.input_shape)
        patches = self.patches(pixels).flatten(2).transpose(1, 2)
        x = self.cls_token.expand(pixels.shape[0], 1, -1).cat(patches, dim=1)
        x = (x + self.position_embeddings).dropout(self.dropout)
        for layer in self.layers:
            x = layer(x)
        return self.classifier(self.layernorm(x[:, 0]))

    def _read_files(self, source: Source) -> None:
        if (options := source.processor("image_processor")).values:
            self.preprocess = Preprocessor.of_transformers(options, self.input_shape)

    def _adapt(self, state: State) -> State:
        return translated(state, inverse(NAMES))

    def _export(self, state: State) -> State:
        return translated(state, NAMES)
