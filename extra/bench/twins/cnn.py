"""The PyTorch twin of examples/mnist.py."""

from collections.abc import Mapping

from torch import Tensor, nn
from torch.nn import functional


class ConvBlock(nn.Module):
    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        out_channels, in_channels = weight.shape[:2]
        self.conv = nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.norm(self.conv(x)), inplace=True)


class CNN(nn.Module):
    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.first = ConvBlock(weights["first.conv.weight"])
        self.second = ConvBlock(weights["second.conv.weight"])
        self.third = ConvBlock(weights["third.conv.weight"])
        classes, features = weights["head.weight"].shape
        self.head = nn.Linear(features, classes)

    def forward(self, images: Tensor) -> Tensor:
        x = functional.max_pool2d(self.first(images.float() / 255), 2)
        x = functional.max_pool2d(self.third(self.second(x)), 2)
        return self.head(x.flatten(1))
