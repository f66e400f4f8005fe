"""Write a model to a folder that `transformers` or timm loads, and `from_pretrained` too.

A fresh model of the same config says which weights there have to be. A layer that has been replaced
by another kind is turned back into a plain one, or refused.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tinygrad import Tensor, nn, no_grad
from tinygrad.models.config import Config
from tinygrad.models.source import Source, gguf_path
from tinygrad.models.text import read_text
from tinygrad.models.tokenizing.gguf_tokenizer import tokenizer_files
from tinygrad.models.weights import State, place_of
from tinygrad.nn.quantized import QuantizedEmbedding, QuantizedLinear

COMPANIONS = (
    "1_Pooling/config.json", "added_tokens.json", "chat_template.jinja", "chat_template.json",
    "config_sentence_transformers.json", "generation_config.json", "merges.txt", "modules.json",
    "normalizer.json", "preprocessor_config.json", "processor_config.json",
    "sentence_bert_config.json", "sentencepiece.bpe.model", "special_tokens_map.json",
    "spiece.model", "tokenizer.json", "tokenizer.model", "tokenizer_config.json", "vocab.json",
    "vocab.txt",
)  # fmt: skip
MAX_MERGE_ERROR = 1e-3  # as a share of the largest output


@contextmanager
def no_draws() -> Iterator[None]:
    """For building a model whose own weights are never computed."""
    stream = Tensor.get_rng_state()
    try:
        yield
    finally:
        Tensor.set_rng_state(stream)


class Pretrained:
    """What every family has. `_options` are those of its config.json."""

    _options: dict[str, Any]
    _origin: str | None = None  # the name or the absolute path that it was loaded from
    _obstacle = ""  # to saving it

    def save_pretrained(self, folder: str | os.PathLike[str], merge_lora: bool = False) -> None:
        """Write the config, the weights, and the checkpoint's tokenizer and preprocessor.

        With `merge_lora`, each linear layer that has been replaced by an adapter is saved as the
        one matrix that does the same. The model stays as it is. Quantised weights become floats.

        >>> from tinygrad.models import from_config, from_pretrained
        >>> sizes = dict(vocab_size=10, n_positions=16, n_embd=8, n_head=2, n_layer=1)
        >>> from_config({"model_type": "gpt2", **sizes}).save_pretrained("tiny")
        >>> from_pretrained("tiny").context_length
        16
        """
        if self._obstacle:
            raise ValueError(f"save_pretrained: {self._obstacle}")
        place, options = Path(folder).expanduser(), dict(self._saved_options())
        with no_draws(), no_grad(), Tensor.test():
            fresh = type(self)(Config(options))  # type: ignore[call-arg]
            state = _plain_state(self, fresh, merge_lora)
            if not _drop_tied(state, nn.state.get_state_dict(fresh)):
                options["tie_word_embeddings"] = False
            state = self._export(state)
            if not (self._origin and place.resolve() == Path(self._origin).resolve()):
                state = {name: x for name, x in state.items() if not self._is_leftover(name)}
            options |= _new_labels(self, fresh)
        try:
            files = self._companions()
        except OSError as error:  # the weights may be the only copy of a long run
            _write(place, state, _config_file(options, state))
            lack = f"saved the weights and the config, but no tokenizer or other settings: {error}"
            warnings.warn(f"save_pretrained: {lack}", stacklevel=2)
            return
        foreign = [name for name in COMPANIONS if name not in files and (place / name).exists()]
        if foreign and self._origin is not None:
            raise FileExistsError(
                f"save_pretrained: {place} holds {', '.join(foreign)}, which this model's "
                "checkpoint does not have. Name another folder"
            )
        _write(place, state, files | _config_file(options, state))

    def _saved_options(self) -> dict[str, Any]:
        return self._options

    def _companions(self) -> dict[str, Path | str]:
        """Each is a file to copy, or a text."""
        if self._origin is None:
            return {}
        if path := gguf_path(self._origin):
            return {**tokenizer_files(path), **_generation_file(self)}
        source = Source(self._origin)
        names = dict.fromkeys([*COMPANIONS, *_module_files(source)])
        return {name: found for name in names if (found := source.find(name))}

    def _read_files(self, source: Source) -> None:
        """Read what it needs beyond config.json and the weights."""

    def _adapt(self, state: State) -> State:
        """A checkpoint's tensors under the model's own names."""
        return state

    def _export(self, state: State) -> State:
        """The other way."""
        return state

    def _is_leftover(self, name: str) -> bool:
        """Whether an exported tensor serves nothing, and so stays only in its own folder."""
        return False


def _config_file(options: dict[str, Any], state: State) -> dict[str, Path | str]:
    own = {key: x for key, x in options.items() if not key.startswith("_") and key != "torch_dtype"}
    if own["model_type"] == "timm":
        del own["model_type"]
    else:  # transformers casts every weight to it
        widest = max(
            (x.dtype for x in state.values() if x.dtype.is_float), key=lambda x: x.itemsize
        )
        own["dtype"] = widest.name
    return {"config.json": json.dumps(own, indent=2)}


def _new_labels(model: Any, fresh: Any) -> dict[str, Any]:
    """The options that name its classes, if they have been renamed."""
    names, old = ([str(x) for x in getattr(own, "labels", ())] for own in (model, fresh))
    if names == old:
        return {}
    if len(names) != len(old):
        raise ValueError(f"save_pretrained: {len(names)} labels do not fit {len(old)} classes")
    if model._options["model_type"] == "timm":
        return {"label_names": names, "label_descriptions": None}
    return {"id2label": dict(enumerate(names)), "label2id": {x: i for i, x in enumerate(names)}}


def _generation_file(model: Any) -> dict[str, str]:
    """What a GGUF file says of drawing tokens."""
    values = {name: x for name, x in model._settings.values.items() if x is not None}
    values["eos_token_id"] = list(model.eos_token_ids) or None
    return {"generation_config.json": json.dumps(values, indent=2)}


def _module_files(source: Source) -> list[str]:
    """Those that the later steps of a sentence-transformers model may have."""
    path = source.find("modules.json")
    modules = json.loads(read_text(path)) if path else []
    folders = [x["path"] for x in modules if re.fullmatch(r"\w+", x.get("path", ""))]
    files = ("config.json", "model.safetensors", "pytorch_model.bin")
    return [f"{folder}/{file}" for folder in folders for file in files]


def _plain_state(model: Any, fresh: Any, merges: bool) -> State:
    wanted, left = nn.state.get_state_dict(fresh), nn.state.get_state_dict(model)
    state: State = {}
    for path in dict.fromkeys(name.rpartition(".")[0] for name in wanted):
        names = [name for name in wanted if name.rpartition(".")[0] == path]
        try:
            layer, plain = (place_of(own, names[0])[0] for own in (model, fresh))
        except (AttributeError, LookupError):
            raise ValueError(f"save_pretrained: the model no longer has {path}") from None
        if type(layer) is type(plain):
            state |= {name: left.pop(name) for name in names if name in left}
            continue
        parts = _plain_layer(path, layer, plain, merges)
        state |= {name: parts[name.rpartition(".")[2]] for name in names}
        left = {name: x for name, x in left.items() if not name.startswith(f"{path}.")}
    misfits = [
        name for name, x in wanted.items() if name not in state or state[name].shape != x.shape
    ]
    if names := misfits + list(left):
        raise ValueError(
            f"save_pretrained: these do not fit the model's config: {', '.join(names)}"
        )
    return state


def _plain_layer(path: str, layer: Any, plain: Any, merges: bool) -> dict[str, Any]:
    if isinstance(layer, QuantizedEmbedding):
        return {"weight": layer.weight.dequantize()}
    if not hasattr(plain, "in_features"):
        raise ValueError(f"save_pretrained: {path} has been replaced by a {type(layer).__name__}")
    if isinstance(layer, QuantizedLinear):
        matrix, bias = layer.weight.dequantize().T, layer.bias
    elif merges:
        matrix, bias = _as_matrix(path, layer, plain)
    else:
        raise ValueError(
            f"save_pretrained: {path} is a {type(layer).__name__}. Pass merge_lora=True to save "
            "it as one matrix, or save the adapters by themselves with safe_save"
        )
    return {"weight": matrix.T if isinstance(plain, nn.Linear) else matrix, "bias": bias}


def _as_matrix(path: str, layer: Any, plain: Any) -> tuple[Tensor, Tensor]:
    """What it does to each unit vector, which serves however an adapter is written."""
    like = max(nn.state.get_parameters(layer), key=Tensor.numel, default=plain.weight)
    size = plain.in_features
    bias = layer(Tensor.zeros(1, size, device=like.device)).realize()
    matrix = (layer(Tensor.eye(size, device=like.device)) - bias).realize()
    probe = Tensor.randn(4, size, device=like.device)
    found = layer(probe)
    error = (probe @ matrix + (0 if plain.bias is None else bias) - found).abs().max()
    if not error.item() <= MAX_MERGE_ERROR * found.abs().max().item():
        raise ValueError(f"save_pretrained: {path} does what no {type(plain).__name__} can")
    return matrix, bias[0]  # not in 16 bits, which would round a small correction away


def _drop_tied(state: State, fresh: State) -> bool:
    """Says whether all that the config ties is still the same."""
    firsts, is_tied = dict[int, str](), True
    for name, weight in fresh.items():
        if (first := firsts.setdefault(id(weight), name)) != name:
            if state[name] is state[first] or (state[name] == state[first]).all().item():
                del state[name]
            else:
                is_tied = False
    return is_tied


def _write(place: Path, state: State, files: dict[str, Path | str]) -> None:
    """Nothing is replaced before all has been written, since the sources may lie there too."""
    place.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=place, prefix=".") as name:
        draft = Path(name)
        nn.state.safe_save(state, draft / "model.safetensors", {"format": "pt"})
        for file, content in files.items():
            for parent in (draft, place):
                (parent / file).parent.mkdir(exist_ok=True)
            if isinstance(content, Path):
                shutil.copyfile(content, draft / file)
            else:
                (draft / file).write_text(content, "utf-8")
        for file in ("model.safetensors", *files):
            (draft / file).replace(place / file)
