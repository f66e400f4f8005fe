"""The PyTorch twin of the benchmark's MLP."""

from collections.abc import Mapping

from torch import Tensor, nn
from torch.nn import functional


class MLP(nn.Module):
    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        shapes = [weights[f"layers.{i}.weight"].shape for i in range(len(weights) // 2)]
        self.layers = nn.ModuleList(nn.Linear(inputs, outputs) for outputs, inputs in shapes)

    def forward(self, x: Tensor) -> Tensor:
        *hidden, last = self.layers
        for layer in hidden:
            x = functional.relu(layer(x), inplace=True)
        return last(x)
