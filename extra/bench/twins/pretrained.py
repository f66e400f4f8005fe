"""Pretrained models as PyTorch modules with one result, to export to ONNX or to train."""

from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers import AutoModel

from extra.check_models._resnet_twin import twin_logits


class ResNet(nn.Module):
    def __init__(self, checkpoint: str) -> None:
        super().__init__()
        self.weights = load_file(hf_hub_download(checkpoint, "model.safetensors"))

    def forward(self, pixels: Tensor) -> Tensor:
        return twin_logits(self.weights, pixels)


class TrainedResNet(nn.Module):
    def __init__(self, weights: dict[str, Tensor]) -> None:
        super().__init__()
        trained = {k: nn.Parameter(x) for k, x in weights.items() if k.endswith(("weight", "bias"))}
        self.weights, self.trained = weights | trained, nn.ParameterList(trained.values())

    def forward(self, pixels: Tensor) -> Tensor:
        return twin_logits(self.weights, pixels, training=True)


class Encoder(nn.Module):
    def __init__(self, checkpoint: str, attention: str = "eager") -> None:
        super().__init__()
        # The fused attention would be exported with guards against NaN, which cost extra passes.
        self.model = AutoModel.from_pretrained(checkpoint, attn_implementation=attention)

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        return self.model(ids, mask).last_hidden_state
