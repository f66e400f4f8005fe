"""How BERT and its kin name their classes, options and weights in `transformers`."""

from __future__ import annotations

from typing import NamedTuple

# By our name for each head: how the name of its class ends.
HEADS = {
    "none": "Model",
    "sequence": "ForSequenceClassification",
    "token": "ForTokenClassification",
    "question": "ForQuestionAnswering",
    "masked": "ForMaskedLM",
}


class Variant(NamedTuple):
    """The tables go from our names to theirs."""

    title: str  # with which the names of its classes start
    prefix: str  # of the body's weights, under a head
    layer: dict[str, str]
    sequence: dict[str, str]
    masked: dict[str, str]
    options: dict[str, str] = {}  # noqa: RUF012 - where they are not BERT's
    stack: str = "encoder.layer"

    def option(self, name: str) -> str:
        """Its name for one of BERT's."""
        return self.options.get(name, name)

    def names(self, head: str) -> dict[str, str]:
        tables = {"none": {}, "token": {"out": "classifier"}, "question": {"out": "qa_outputs"}}
        own = (tables | {"sequence": self.sequence, "masked": self.masked})[head]
        return {
            **{
                f"{x}_embeddings": f"embeddings.{x}_embeddings"
                for x in ("word", "position", "token_type")
            },
            "norm": "embeddings.LayerNorm",
            "relative_attention_bias": "encoder.relative_attention_bias",
            **{
                f"layers.{{}}.{ours}": f"{self.stack}.{{}}.{theirs}"
                for ours, theirs in self.layer.items()
            },
            **{f"head.{ours}": theirs for ours, theirs in own.items()},
        }


def _layer(*theirs: str) -> dict[str, str]:
    projections = (f"attention.{x}_proj" for x in ("q", "k", "v", "out"))
    return dict(
        zip((*projections, "attention_norm", "up", "down", "output_norm"), theirs, strict=True)
    )


_FEED_FORWARD = ("intermediate.dense", "output.dense", "output.LayerNorm")
_BERT = Variant(
    "Bert",
    "bert",
    _layer(
        *(f"attention.self.{x}" for x in ("query", "key", "value")),
        *("attention.output.dense", "attention.output.LayerNorm", *_FEED_FORWARD),
    ),
    {"dense": "pooler.dense", "out": "classifier"},
    {
        "dense": "cls.predictions.transform.dense",
        "norm": "cls.predictions.transform.LayerNorm",
        "out": "cls.predictions.decoder",
    },
)
_ROBERTA = _BERT._replace(
    title="Roberta",
    prefix="roberta",
    sequence={"dense": "classifier.dense", "out": "classifier.out_proj"},
    masked={"dense": "lm_head.dense", "norm": "lm_head.layer_norm", "out": "lm_head.decoder"},
)
VARIANTS = {
    "bert": _BERT,
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA._replace(title="XLMRoberta"),
    "mpnet": _ROBERTA._replace(
        title="MPNet",
        prefix="mpnet",
        layer=_layer(
            *(f"attention.attn.{x}" for x in "qkvo"), "attention.LayerNorm", *_FEED_FORWARD
        ),
    ),
    "distilbert": Variant(
        "DistilBert",
        "distilbert",
        _layer(
            *(f"attention.{x}_lin" for x in ("q", "k", "v", "out")),
            *("sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"),
        ),
        {"dense": "pre_classifier", "out": "classifier"},
        {"dense": "vocab_transform", "norm": "vocab_layer_norm", "out": "vocab_projector"},
        {
            "hidden_size": "dim",
            "num_attention_heads": "n_heads",
            "num_hidden_layers": "n_layers",
            "intermediate_size": "hidden_dim",
            "hidden_act": "activation",
            "hidden_dropout_prob": "dropout",
            "attention_probs_dropout_prob": "attention_dropout",
        },
        "transformer.layer",
    ),
}
