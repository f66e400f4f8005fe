"""Networks that are written once, for any library's `Kit` of layers and ops: see twins/kits.py."""

from collections.abc import Callable
from typing import Any

import numpy as np

Forward = Callable[[Any], Any]

ROTARY_BASE = 10_000
GROUPS = 8


def _chain(*steps: Forward) -> Forward:
    def forward(x: Any) -> Any:
        for step in steps:
            x = step(x)
        return x

    return forward


def _residual(inner: Forward, beside: Forward = lambda x: x) -> Forward:
    return lambda x: beside(x) + inner(x)


def resnet(kit: Any, widths: tuple[int, ...], classes: int) -> Forward:
    """ResNet's basic blocks, two for each width, with the stem that CIFAR has."""

    def unit(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> Forward:
        return _chain(kit.conv(inputs, outputs, kernel, stride), kit.batch_norm(outputs))

    steps, inputs = [kit.images, unit(3, widths[0]), kit.relu], widths[0]
    for width in (width for width in widths for _ in range(2)):
        stride = 1 if width == inputs else 2
        inner = _chain(unit(inputs, width, stride=stride), kit.relu, unit(width, width))
        beside = [unit(inputs, width, 1, stride)] if stride == 2 else []
        steps, inputs = [*steps, _residual(inner, *beside), kit.relu], width
    return _chain(*steps, kit.mean_pool, kit.linear(inputs, classes))


def mobilenet(kit: Any, widths: tuple[int, ...], classes: int) -> Forward:
    """MobileNetV2's inverted residuals, two for each width, which widen six times."""

    def unit(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> Forward:
        return _chain(kit.conv(inputs, outputs, kernel, stride, groups), kit.batch_norm(outputs))

    steps, inputs = [kit.images, unit(3, 16, 3, 2), kit.relu6], 16
    for width in (width for width in widths for _ in range(2)):
        wide, stride = 6 * inputs, 1 if width == inputs else 2
        parts = unit(inputs, wide, 1), kit.relu6, unit(wide, wide, 3, stride, wide), kit.relu6
        inner = _chain(*parts, unit(wide, width, 1))
        steps, inputs = [*steps, _residual(inner) if stride == 1 else inner], width
    return _chain(*steps, kit.mean_pool, kit.linear(inputs, classes))


def unet(kit: Any, widths: tuple[int, ...], classes: int) -> Forward:
    """With group norm and SiLU, as diffusion models have. It gives each pixel a class."""

    def pair(inputs: int, width: int, stride: int = 1) -> Forward:
        convs = kit.conv(inputs, width, 3, stride), kit.conv(width, width, 3)
        return _chain(*(x for c in convs for x in (c, kit.group_norm(GROUPS, width), kit.silu)))

    def level(width: int, *deeper: int) -> Forward:
        if not deeper:
            return lambda x: x
        inner = _chain(pair(width, deeper[0], 2), level(*deeper), kit.doubled)
        joined = pair(width + deeper[0], width)
        return lambda x: joined(kit.joined(x, inner(x)))

    ends = pair(3, widths[0]), level(*widths), kit.conv(widths[0], classes, 1)
    return _chain(kit.images, *ends, kit.pixels)


def llama(kit: Any, length: int, width: int, heads: int, shared: int, classes: int) -> Forward:
    """One block: RMS norm, rotary positions, `shared` heads of keys and values, and SwiGLU."""
    size, hidden = width // heads, 11 * width // 4
    angles = np.arange(length)[:, None] / ROTARY_BASE ** np.linspace(0, 1, size // 2, False)
    cos, sin = (kit.constant(f(angles).astype(np.float32)) for f in (np.cos, np.sin))
    q, k, v, out = (kit.linear(width, n * size, False) for n in (heads, shared, shared, heads))
    gate, up = (kit.linear(width, hidden, False) for _ in range(2))

    def split(x: Any) -> Any:
        return kit.swapped(x.reshape(len(x), length, -1, size))

    def rotated(x: Any) -> Any:
        a, b = x[..., : size // 2], x[..., size // 2 :]
        return kit.joined(a * cos - b * sin, b * cos + a * sin, -1)

    def attend(x: Any) -> Any:
        mixed = kit.attention(rotated(split(q(x))), rotated(split(k(x))), split(v(x)))
        return out(kit.swapped(mixed).reshape(x.shape))

    down = kit.linear(hidden, width, False)
    halves = attend, lambda x: down(kit.silu(gate(x)) * up(x))
    block = (_residual(_chain(kit.rms_norm(width), half)) for half in halves)
    head = kit.rms_norm(width), kit.linear(width, classes, False), kit.rows
    return _chain(kit.embedding(classes, width), *block, *head)
