"""A ResNet in PyTorch, as the reference for ours. It takes its structure from the weights."""

from __future__ import annotations

from typing import Any

import torch.nn.functional as F


def twin_logits(weights: dict[str, Any], pixels: Any, training: bool = False) -> Any:
    """The logits that a checkpoint with timm's names gives."""

    def conv_norm(x: Any, conv: str, norm: str, stride: int) -> Any:
        kernel = weights[f"{conv}.weight"]
        size, groups = kernel.shape[-1], x.shape[1] // kernel.shape[1]
        x = F.conv2d(x, kernel, stride=stride, padding=size // 2, groups=groups)
        parts = ("running_mean", "running_var", "weight", "bias")
        return F.batch_norm(x, *(weights[f"{norm}.{part}"] for part in parts), training)

    def block(x: Any, name: str, stride: int) -> Any:
        strides = [1, stride, 1] if f"{name}.conv3.weight" in weights else [stride, 1]
        y = x
        for i, step in enumerate(strides, 1):
            y = conv_norm(y if i == 1 else y.relu(), f"{name}.conv{i}", f"{name}.bn{i}", step)
        if f"{name}.downsample.0.weight" in weights:
            x = conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return (x + y).relu()

    x = F.max_pool2d(conv_norm(pixels, "conv1", "bn1", 2).relu(), 3, stride=2, padding=1)
    for stage in range(1, 5):
        i = 0
        while f"layer{stage}.{i}.conv1.weight" in weights:
            x = block(x, f"layer{stage}.{i}", 2 if stage > 1 and i == 0 else 1)
            i += 1
    return F.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])
