"""Pretrained models of `transformers`, exported to ONNX with sizes that may change."""

import re
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

_KINDS = {
    "microsoft/resnet-50": "AutoModelForImageClassification",
    "google/vit-base-patch16-224": "AutoModelForImageClassification",
    "facebook/wav2vec2-base-960h": "Wav2Vec2ForCTC",
    "google-t5/t5-small": "T5ForConditionalGeneration",
}
_FROM_TIMM = (
    (r"conv_encoder\.model\.conv1", "conv_encoder.model.embedder.embedder.convolution"),
    (r"conv_encoder\.model\.bn1", "conv_encoder.model.embedder.embedder.normalization"),
    (r"layer(\d)\.(\d+)", lambda m: f"encoder.stages.{int(m[1]) - 1}.layers.{m[2]}"),
    (r"\.conv(\d)\.", lambda m: f".layer.{int(m[1]) - 1}.convolution."),
    (r"\.bn(\d)\.", lambda m: f".layer.{int(m[1]) - 1}.normalization."),
    (r"downsample\.0", "shortcut.convolution"),
    (r"downsample\.1", "shortcut.normalization"),
)


def _detr(checkpoint: str) -> Any:
    """With the backbone of `transformers`, since that of timm needs torchvision."""
    weights = load_file(hf_hub_download(checkpoint, "model.safetensors"))
    for pattern, new in _FROM_TIMM:
        weights = {re.sub(pattern, new, name): x for name, x in weights.items()}
    backbone = transformers.ResNetConfig(out_features=["stage4"])
    config = transformers.DetrConfig(backbone_config=backbone, num_labels=91)
    model, found = transformers.DetrForObjectDetection.from_pretrained(
        None, config=config, state_dict=weights, output_loading_info=True
    )
    assert not found["missing_keys"], found
    return model


class _Named(torch.nn.Module):
    def __init__(self, model: Any, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: Any) -> Any:
        options = {"use_cache": False} if "decoder_input_ids" in self.names else {}
        found = self.model(**dict(zip(self.names, inputs, strict=True)), **options)
        return tuple(found[name] for name in ("logits", "pred_boxes") if name in found)


def export(checkpoint: str, feed: dict[str, Any], axes: tuple[int, ...], path: Path) -> None:
    """By the exporter that traces, since the one built on `torch.export` fails on T5."""
    kind = _KINDS.get(checkpoint)
    model = getattr(transformers, kind).from_pretrained(checkpoint) if kind else _detr(checkpoint)
    torch.onnx.export(
        _Named(model, list(feed)).eval(),
        tuple(map(torch.tensor, feed.values())),
        path,
        input_names=list(feed),
        dynamic_axes={name: {axis: f"{name}_{axis}" for axis in axes} for name in feed},
        opset_version=17,
        dynamo=False,
    )
