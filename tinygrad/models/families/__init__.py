"""The architectures, by the `model_type` of a config.json.

A family is a class that is built from a `Config`. It may also have:

- `_adapt(state)`, which returns a checkpoint's tensors under the model's own names and layouts
- `_read_files(source)`, which reads what it needs beyond config.json and the weights
"""

from collections.abc import Callable
from typing import Any

from tinygrad import Tensor
from tinygrad.models.config import Config
from tinygrad.models.families import bert, gpt2, llama, resnet, vit, whisper

FAMILIES: dict[str, Callable[[Config], Any]] = {
    "bert": bert.Bert,
    "gpt2": gpt2.GPT2,
    "llama": llama.Llama,
    "qwen2": llama.Llama,
    "timm": resnet.ResNet,
    "vit": vit.ViT,
    "whisper": whisper.Whisper,
}


def construct(config: Config) -> Any:
    if "model_type" not in config.values and "architecture" in config.values:  # timm's format
        config.values["model_type"] = "timm"
    model = FAMILIES[config.choice("model_type", FAMILIES)](config)
    config.finish()
    return model


def build(config: Config) -> Any:
    """A model to load weights into. Its own are never computed, and use up no random numbers."""
    stream = Tensor.get_rng_state()
    try:
        return construct(config)
    finally:
        Tensor.set_rng_state(stream)
