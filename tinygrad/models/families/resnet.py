"""ResNet (He et al., 2015), as timm or transformers saves it: from pixels to class logits."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from tinygrad import Tensor, nn
from tinygrad.models.config import Config
from tinygrad.models.layers.heads import labels_of
from tinygrad.models.layers.inputs import float_batch
from tinygrad.models.media.image import Preprocessor, no_settings
from tinygrad.models.saving import Pretrained
from tinygrad.models.source import Source
from tinygrad.models.weights import State, inverse, translated


class Design(NamedTuple):
    depths: tuple[int, ...]  # the blocks in each stage
    bottleneck: int | None = None  # the inner channels of the first stage; None for basic blocks
    groups: int = 1


DESIGNS = {
    "resnet18": Design((2, 2, 2, 2)),
    "resnet34": Design((3, 4, 6, 3)),
    "resnet26": Design((2, 2, 2, 2), 64),
    "resnet50": Design((3, 4, 6, 3), 64),
    "resnet101": Design((3, 4, 23, 3), 64),
    "resnet152": Design((3, 8, 36, 3), 64),
    "wide_resnet50_2": Design((3, 4, 6, 3), 128),
    "wide_resnet101_2": Design((3, 4, 23, 3), 128),
    "resnext50_32x4d": Design((3, 4, 6, 3), 32 * 4, 32),
    "resnext101_32x4d": Design((3, 4, 23, 3), 32 * 4, 32),
    "resnext101_32x8d": Design((3, 4, 23, 3), 32 * 8, 32),
    "resnext101_64x4d": Design((3, 4, 23, 3), 64 * 4, 64),
}
STEM, EXPANSION = 64, 4  # the first stage gives STEM channels, or EXPANSION times as many
# Ours and those of transformers.
NAMES = {"fc": "classifier.1"}
for _ours, _place, _theirs in (("conv", 0, "convolution"), ("bn", 1, "normalization")):
    NAMES[f"{_ours}1"] = f"resnet.embedder.embedder.{_theirs}"
    for _level in range(4):
        _own, _block = f"layer{_level + 1}.{{}}", f"resnet.encoder.stages.{_level}.layers.{{}}"
        NAMES[f"{_own}.downsample.{_place}"] = f"{_block}.shortcut.{_theirs}"
        NAMES |= {f"{_own}.{_ours}{k + 1}": f"{_block}.layer.{k}.{_theirs}" for k in range(3)}


def _conv(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)


def _shortcut(inputs: int, outputs: int, stride: int) -> list[Any]:
    if inputs == outputs and stride == 1:
        return []
    return [_conv(inputs, outputs, 1, stride), nn.BatchNorm(outputs)]


class BasicBlock:
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        self.conv1, self.bn1 = _conv(inputs, outputs, 3, stride), nn.BatchNorm(outputs)
        self.conv2, self.bn2 = _conv(outputs, outputs, 3), nn.BatchNorm(outputs)
        self.downsample = _shortcut(inputs, outputs, stride)

    def __call__(self, x: Tensor) -> Tensor:
        y = self.bn1(self.conv1(x)).relu()
        shortcut: Tensor = x.sequential(self.downsample)
        return (self.bn2(self.conv2(y)) + shortcut).relu()


class Bottleneck:
    def __init__(
        self,
        inputs: int,
        outputs: int,
        stride: int,
        inner: int,
        groups: int,
        strides_first: bool = False,
    ) -> None:
        first, second = (stride, 1) if strides_first else (1, stride)
        self.conv1, self.bn1 = _conv(inputs, inner, 1, first), nn.BatchNorm(inner)
        self.conv2, self.bn2 = _conv(inner, inner, 3, second, groups), nn.BatchNorm(inner)
        self.conv3, self.bn3 = _conv(inner, outputs, 1), nn.BatchNorm(outputs)
        self.downsample = _shortcut(inputs, outputs, stride)

    def __call__(self, x: Tensor) -> Tensor:
        y = self.bn1(self.conv1(x)).relu()
        y = self.bn2(self.conv2(y)).relu()
        shortcut: Tensor = x.sequential(self.downsample)
        return (self.bn3(self.conv3(y)) + shortcut).relu()


def _stages(design: Design) -> tuple[list[list[Any]], int]:
    """The blocks of each stage, and the channels that the last one gives."""
    stages: list[list[Any]] = [[] for _ in design.depths]
    inputs = STEM
    for level, stage in enumerate(stages):
        for i in range(design.depths[level]):
            stride = 2 if level > 0 and i == 0 else 1
            if design.bottleneck is None:
                outputs = STEM * 2**level
                stage.append(BasicBlock(inputs, outputs, stride))
            else:
                outputs, inner = EXPANSION * STEM * 2**level, design.bottleneck * 2**level
                stage.append(Bottleneck(inputs, outputs, stride, inner, design.groups))
            inputs = outputs
    return stages, inputs


class ResNet(Pretrained):
    """A classifier. `preprocess(image)` gives its input, and `labels` names its classes."""

    def __init__(self, config: Config) -> None:
        stages, features = _stages(DESIGNS[config.choice("architecture", DESIGNS)])
        config.require(num_features=features, global_pool="avg")
        self.labels = _labels(config)
        options = config.section("pretrained_cfg")
        preprocessor = Preprocessor.of_timm(options)
        self.preprocess: Callable[[Any], Tensor] = preprocessor if options.values else no_settings
        self._build(preprocessor.shape[0], STEM, stages, features)

    def _build(self, channels: int, stem: int, stages: list[list[Any]], features: int) -> None:
        self.conv1, self.bn1 = _conv(channels, stem, 7, 2), nn.BatchNorm(stem)
        self.layer1, self.layer2, self.layer3, self.layer4 = stages + [
            [] for _ in range(4 - len(stages))
        ]
        self.fc = nn.Linear(features, len(self.labels))

    def __call__(self, pixels: Any) -> Tensor:
        """Logits, (batch, classes), of normalised pixels, (batch, channels, height, width)."""
        x = float_batch("ResNet", pixels, self.fc.weight, self.conv1.in_channels, "height", "width")
        x = self.bn1(self.conv1(x)).relu().max_pool2d(3, stride=2, padding=1)
        x = x.sequential([*self.layer1, *self.layer2, *self.layer3, *self.layer4])
        return self.fc(x.mean(axis=(2, 3)))


class TransformersResNet(ResNet):
    """It has timm's names too."""

    def __init__(self, config: Config) -> None:
        config.architecture("ResNetForImageClassification")
        config.require(hidden_act="relu")
        config.harmless("out_features", "out_indices", "stage_names")  # of a backbone
        depths, widths = (
            config.get("depths", [3, 4, 6, 3]),
            config.get("hidden_sizes", [256, 512, 1024, 2048]),
        )
        for name, sizes in (("depths", depths), ("hidden_sizes", widths)):
            is_list = isinstance(sizes, list) and 0 < len(sizes) == len(depths) <= 4
            if not is_list or not all(type(size) is int and size > 0 for size in sizes):
                config.refuse(name, "expected a number for each of up to 4 stages")
        is_basic = config.choice("layer_type", ("basic", "bottleneck"), "bottleneck") == "basic"
        shrinks, strides_first = (
            config.flag(f"downsample_in_{x}", False) for x in ("first_stage", "bottleneck")
        )
        stages: list[list[Any]] = [[] for _ in depths]
        inputs = stem = config.count("embedding_size", 64)
        for level, (stage, outputs) in enumerate(zip(stages, widths, strict=True)):
            for i in range(depths[level]):
                sizes = inputs, outputs, 2 if (level > 0 or shrinks) and i == 0 else 1
                stage.append(
                    BasicBlock(*sizes)
                    if is_basic
                    else Bottleneck(*sizes, outputs // EXPANSION, 1, strides_first)
                )
                inputs = outputs
        self.labels, self.preprocess = labels_of(config), no_settings
        self._build(config.count("num_channels", 3), stem, stages, inputs)

    def _read_files(self, source: Source) -> None:
        if (options := source.processor("image_processor")).values:
            self.preprocess = Preprocessor.of_convnext(options, self.conv1.in_channels)

    def _adapt(self, state: State) -> State:
        return translated(state, inverse(NAMES))

    def _export(self, state: State) -> State:
        return translated(state, NAMES)


def _labels(config: Config) -> list[str]:
    count = config.count("num_classes", 1000)
    names = config.get("label_names", [f"class {i}" for i in range(count)])
    if not isinstance(names, list) or len(names) != count:
        config.refuse("label_names", f"expected a list of {count} names")
    descriptions = config.section("label_descriptions").values
    return [str(descriptions.get(str(name), name)) for name in names]
