"""The architectures, by the `model_type` of a config.json. Each is built from a `Config`."""

from collections.abc import Callable
from typing import Any

from tinygrad.models.config import Config
from tinygrad.models.families import bert, gemma, gpt2, llama, resnet, t5, vit, whisper
from tinygrad.models.families.bert_names import VARIANTS
from tinygrad.models.saving import Pretrained, no_draws

FAMILIES: dict[str, Callable[[Config], Pretrained]] = {
    **dict.fromkeys(VARIANTS, bert.Bert),
    **dict.fromkeys(llama.ARCHITECTURES, llama.Llama),
    "gemma3_text": gemma.Gemma,
    "gpt2": gpt2.GPT2,
    "resnet": resnet.TransformersResNet,
    "t5": t5.T5,
    "timm": resnet.ResNet,
    "vit": vit.ViT,
    "whisper": whisper.Whisper,
}


def construct(config: Config) -> Any:
    if "model_type" not in config.values and "architecture" in config.values:  # timm's format
        config.values["model_type"] = "timm"
    model = FAMILIES[config.choice("model_type", sorted(FAMILIES))](config)
    config.finish()
    model._options = config.values
    return model


def build(config: Config) -> Any:
    """A model to load weights into. Its own are never computed, and use up no random numbers."""
    with no_draws():
        return construct(config)
