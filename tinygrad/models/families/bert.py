"""BERT (Devlin et al., 2018), RoBERTa, DistilBERT and MPNet: hidden states, or a task's logits."""

from __future__ import annotations

import numbers
import re
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from tinygrad import Tensor, nn
from tinygrad.errors import ShapeError
from tinygrad.models.config import Config
from tinygrad.models.families.bert_names import HEADS, VARIANTS, Variant
from tinygrad.models.layers import heads
from tinygrad.models.layers.attention import Attention, head_count
from tinygrad.models.layers.inputs import as_tensor, check_range, token_ids
from tinygrad.models.layers.relative import relative_bias
from tinygrad.models.saving import Pretrained
from tinygrad.models.weights import State, inverse, rename, translated

_BODY = re.compile(r"(embeddings|encoder|transformer|pooler)\.")
_PRETRAINING = re.compile(r"cls\.|lm_head\.|vocab_|pooler\.")  # unless the head has them
_FARTHEST = 128  # of MPNet's relative positions


class Layer:
    def __init__(
        self, config: Config, variant: Variant, width: int, eps: float, dropout: float
    ) -> None:
        own = variant.option
        count = head_count(config, own("num_attention_heads"), width, 12)
        hidden = config.count(own("intermediate_size"), 3072)
        self.dropouts = 0 if variant.prefix == "distilbert" else dropout, dropout
        self.attention = Attention(
            width, count, config.probability(own("attention_probs_dropout_prob"), 0.1)
        )
        self.attention_norm = nn.LayerNorm(width, eps)
        self.up, self.down = nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.output_norm = nn.LayerNorm(width, eps)

    def __call__(self, x: Tensor, mask: Tensor | None) -> Tensor:
        x = self.attention_norm(x + self.attention(x, mask).dropout(self.dropouts[0]))
        return self.output_norm(x + self.down(self.up(x).gelu("none")).dropout(self.dropouts[1]))


class Bert(Pretrained):
    """`head` is None for the encoder alone. `labels` names a classifier's classes."""

    def __init__(self, config: Config) -> None:
        self._variant = variant = VARIANTS[config.get("model_type")]
        own, kind = variant.option, variant.prefix
        config.require(**{own("hidden_act"): "gelu"}, position_embedding_type="absolute")
        config.require(is_decoder=False, add_cross_attention=False, directionality="bidi")
        config.harmless("classifier_dropout", "qa_dropout", "seq_classif_dropout", "num_labels")
        config.harmless("tie_word_embeddings", "tie_weights_", "sinusoidal_pos_embds")  # stored
        config.harmless("sbert_ce_default_activation_function", "sentence_transformers")
        config.harmless(*(name for name in config.values if name.startswith("pooler_")))
        width = config.count(own("hidden_size"), 768)
        eps = 1e-12 if kind == "distilbert" else config.number("layer_norm_eps", 1e-12)
        self.dropout = config.probability(own("hidden_dropout_prob"), 0.1)
        words = config.values["vocab_size"] = config.count("vocab_size", 30522)
        rows = config.count("max_position_embeddings", 512)
        counts_words = kind in ("roberta", "mpnet")  # their positions start after the padding's row
        padding = 1 if kind == "mpnet" else config.padding_idx(words, int(counts_words))
        if counts_words and (padding is None or not 0 <= padding < rows - 1):
            config.refuse("pad_token_id", "the positions are counted from it")
        self._padding = padding if counts_words else None
        self.max_length = rows - (0 if self._padding is None else self._padding + 1)
        self.word_embeddings = nn.Embedding(words, width, padding)
        self.position_embeddings = nn.Embedding(rows, width, self._padding)
        self.token_type_embeddings = None
        if kind in ("bert", "roberta"):
            self.token_type_embeddings = nn.Embedding(config.count("type_vocab_size", 2), width)
        self.norm = nn.LayerNorm(width, eps)
        depth = config.count(own("num_hidden_layers"), 6 if kind == "distilbert" else 12)
        self.layers = [Layer(config, variant, width, eps, self.dropout) for _ in range(depth)]
        self.relative_attention_bias = None
        if kind == "mpnet":
            config.require(relative_attention_num_buckets=32)
            self.relative_attention_bias = nn.Embedding(32, self.layers[0].attention.heads)
        self._task = config.get("_head") or _task_of(config, variant)
        self._new = config.get("_new")  # None, or whether the classes are new too: see `with_head`
        self.labels = heads.labels_of(config) if self._task in ("sequence", "token") else []
        self.head = self._head(config, width, eps)
        self._spare: dict[str, Any] = {}  # arrays of the checkpoint that are kept only for saving

    def _head(self, config: Config, width: int, eps: float) -> Any:
        kind, count = self._variant.prefix, len(self.labels)
        dropout = config.probability("classifier_dropout", self.dropout)
        match self._task, kind:
            case "sequence", "distilbert":
                dropout = config.probability("seq_classif_dropout", 0.2)
                return heads.SequenceHead(width, count, Tensor.relu, (0, dropout))
            case "sequence", _:
                return heads.SequenceHead(
                    width, count, Tensor.tanh, (dropout * (kind != "bert"), dropout)
                )
            case "token", _:
                return heads.TokenHead(width, count, dropout)
            case "question", _:
                return heads.QuestionHead(
                    width, 2, config.probability("qa_dropout", 0.1 * (kind == "distilbert"))
                )
            case "masked", _:
                return heads.MaskedHead(
                    self.word_embeddings, eps, config.flag("tie_word_embeddings", True)
                )
        return None

    def __call__(self, ids: Any, attention_mask: Any = None, token_type_ids: Any = None) -> Any:
        """The head's logits, or with none what `encode` gives."""
        states = self.encode(ids, attention_mask, token_type_ids)
        return states if self.head is None else self.head(states)

    def encode(self, ids: Any, attention_mask: Any = None, token_type_ids: Any = None) -> Tensor:
        """Hidden states, (batch, length, width). The mask is 0 at padding; types default to 0."""
        ids = token_ids("BERT", ids, self.word_embeddings, self.max_length, self.norm.weight)
        x, length = self.word_embeddings(ids), ids.shape[1]
        if self._padding is None:
            x = x + self.position_embeddings.weight[:length]
        else:
            is_word = ids != self._padding
            places = is_word.where(is_word.cumsum(1), 0).clip(0, self.max_length) + self._padding
            x = x + self.position_embeddings(places)
        table = self.token_type_embeddings  # DistilBERT and MPNet do not tell types apart
        if table is not None and token_type_ids is None:
            x = x + table.weight[0]
        elif table is not None:
            types = _per_token("token_type_ids", token_type_ids, ids)
            check_range("BERT: token_type_ids", token_type_ids, table.vocab_size)
            x = x + table(types)
        mask = None
        if attention_mask is not None:
            mask = _per_token("attention_mask", attention_mask, ids).bool()[:, None, None]
        if self.relative_attention_bias is not None:
            queries = Tensor.arange(length, device=ids.device)
            bias = relative_bias(
                self.relative_attention_bias.weight, queries, length, _FARTHEST, True
            )
            mask = bias if mask is None else mask.where(bias, float("-inf"))
        x = self.norm(x).dropout(self.dropout)
        for layer in self.layers:
            x = layer(x, mask)
        return x

    def _plainly_named(self, state: State) -> State:
        """Without the prefix, the old spellings, and the saved ranges."""
        spellings = {rf"^{self._variant.prefix}\.": "", r"\.gamma$": ".weight", r"\.beta$": ".bias"}
        return rename(state, spellings, r"^(embeddings\.)?(position|token_type)_ids$")

    def _bias_names(self) -> tuple[str, str]:
        """The masked head's bias is stored under one or both."""
        last = self._variant.masked["out"]
        return f"{last}.bias", f"{last.removesuffix('.decoder')}.bias"

    def _adapt(self, state: State) -> State:
        state, (inner, outer) = self._plainly_named(state), self._bias_names()
        if outer in state:
            state.setdefault(inner, state.pop(outer))
        state = translated(state, inverse(self._variant.names(self._task)))
        self._keep({name: state.pop(name) for name in list(state) if _PRETRAINING.match(name)})
        if self._new is None:
            return state
        own = nn.state.get_state_dict(self)
        old_head = re.compile(r"(pre_)?classifier\.|qa_outputs\." + r"|head\.out\." * self._new)
        state = {name: x for name, x in state.items() if not old_head.match(name)}
        tied = {id(own[name]) for name in state if name in own}
        missing = [name for name in own if name.startswith("head.") and id(own[name]) not in tied]
        if missing and self._task == "masked":
            warnings.warn(
                "the checkpoint has no head for masked words, so that is untrained", stacklevel=3
            )
        for name in missing:
            is_matrix, value = own[name].ndim == 2, float(name == "head.norm.weight")
            state[name] = (
                Tensor.normal(own[name].shape, std=0.02)
                if is_matrix
                else own[name].full_like(value)
            )
        return state

    def _keep(self, unused: State) -> None:
        """Another head drops them, but for the pooler of a bare encoder."""
        if self._options.get("tie_word_embeddings") is not False:
            unused.pop(f"{self._variant.masked['out']}.weight", None)
        for name, x in unused.items():
            if self._new is None or (self.head is None and _BODY.match(name)):
                self._spare[name] = x.to("NUMPY").float().numpy()

    def _is_leftover(self, name: str) -> bool:
        plain = name.removeprefix(f"{self._variant.prefix}.")
        return self.head is not None and plain in self._spare

    def _saved_options(self) -> dict[str, Any]:
        """It names no head that the weights lack."""
        is_bare = self.head is None and all(map(_BODY.match, self._spare))
        return self._options | (
            {"architectures": [f"{self._variant.title}Model"]} if is_bare else {}
        )

    def _export(self, state: State) -> State:
        like, is_new = state["norm.weight"], self._origin is None
        state = translated(state, self._variant.names(self._task))
        state |= {name: Tensor(x, "NUMPY").cast(like.dtype) for name, x in self._spare.items()}
        if is_new and self.head is None and self._variant.prefix != "distilbert":
            state["pooler.dense.weight"] = Tensor.normal(len(like), len(like), std=0.02)
            state["pooler.dense.bias"] = Tensor.zeros(len(like))
        inner, outer = self._bias_names()
        if inner in state:
            state[outer] = (
                state[inner] if inner.replace(".bias", ".weight") in state else state.pop(inner)
            )
        is_bare = self._saved_options()["architectures"][0].endswith("Model")
        prefix = "" if is_bare else f"{self._variant.prefix}."
        return {prefix * bool(_BODY.match(name)) + name: x for name, x in state.items()}


def _task_of(config: Config, variant: Variant) -> str:
    """A head that served pretraining is loaded only on request."""
    tasks = {variant.title + ending: task for task, ending in HEADS.items()}
    tasks |= dict.fromkeys(
        [f"{variant.title}ForMaskedLM", *["BertForPreTraining"] * (variant.title == "Bert")], "none"
    )
    return tasks[config.architecture(*tasks)]


def with_head(config: Config, head: str | None, labels: int | Sequence[str] | None) -> None:
    """Change a config, so that the model gets this head in place of the checkpoint's."""
    if (variant := VARIANTS.get(str(config.values.get("model_type")))) is None:
        raise ValueError(f"head and labels are for these models: {', '.join(VARIANTS)}")
    old, old_labels = _task_of(config, variant), heads.labels_of(config)
    if (task := old if head is None else head) not in HEADS:
        raise ValueError(f"unknown head {head!r}. Choose from: {', '.join(HEADS)}")
    is_new = task != old and task != "masked"
    if labels is not None:
        if isinstance(labels, numbers.Integral | int):
            labels = [f"class {i}" for i in range(labels)]
        names = list(labels) if isinstance(labels, Iterable) else []
        if task not in ("sequence", "token") or isinstance(labels, str) or not names:
            raise ValueError(
                'labels are a count or a list of names, for head="sequence" or "token"'
            )
        is_new |= names != old_labels
        config.values.pop("num_labels", None)
        config.values["id2label"] = {str(i): str(name) for i, name in enumerate(names)}
        config.values["label2id"] = {str(name): i for i, name in enumerate(names)}
    elif task != old and task in ("sequence", "token"):
        raise ValueError(f"a new {task} head needs labels: a count, or a list of names")
    if is_new:
        for name in (
            "problem_type",
            "finetuning_task",
            *["id2label", "label2id", "num_labels"] * (labels is None),
        ):
            config.values.pop(name, None)
    config.values |= {"architectures": [variant.title + HEADS[task]], "_head": task, "_new": is_new}


def _per_token(what: str, value: Any, ids: Tensor) -> Tensor:
    tensor = as_tensor(value, ids)
    if tensor.shape != ids.shape:
        raise ShapeError(f"BERT: {what} has shape {tensor.shape}, but the ids {ids.shape}")
    return tensor
