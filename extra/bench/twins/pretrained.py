"""Pretrained models as PyTorch modules with one result, to be exported to ONNX."""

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


class Encoder(nn.Module):
    def __init__(self, checkpoint: str) -> None:
        super().__init__()
        # The fused attention would be exported with guards against NaN, which cost extra passes.
        self.model = AutoModel.from_pretrained(checkpoint, attn_implementation="eager")

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        return self.model(ids, mask).last_hidden_state
