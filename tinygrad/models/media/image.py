"""Turn a picture into a classifier's input, in the way that its checkpoint asks for.

file -> upright and opaque (Pillow) -> resized and cropped (Pillow) -> normalised tensor
"""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from tinygrad import Tensor
from tinygrad.models.config import Config
from tinygrad.support.extras import need

FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")  # by Pillow's numbers
MODES = {1: "L", 3: "RGB"}  # by the count of channels
MAX_RESIZED = 1 << 22  # pixels


@dataclass(frozen=True)
class Preprocessor:
    """Call it with a path or a Pillow image, to get a batch of one: (1, *shape)."""

    shape: tuple[int, int, int]  # channels, height, width
    filter: int
    mean: list[float]
    std: list[float]
    scale: float = 1 / 255
    crop: float | None = None  # the central share of the shorter side. None squashes the whole
    centre: Callable[[float], int] = round  # of the margin that a crop leaves

    @staticmethod
    def of_transformers(options: Config, shape: tuple[int, int, int]) -> Preprocessor:
        side = shape[1]
        kind = options.get("image_processor_type", options.get("feature_extractor_type", "ViT"))
        if not str(kind).startswith("ViT"):
            for name in ("image_mean", "image_std", "resample", "do_center_crop"):
                if options.get(name) is None:
                    options.refuse(name, f"the defaults of {kind} are not known")
        options.harmless("do_convert_rgb", "processor_class")
        options.require(do_resize=True, do_center_crop=False, data_format="channels_first")
        if not isinstance(options.get("size", {}), dict | list):
            options.require(default_to_square=True)
        options.harmless("default_to_square")
        options.choice("size", [side, [side, side], {"height": side, "width": side}], side)
        return Preprocessor._of_processor(options, shape, "bilinear")

    @staticmethod
    def of_convnext(options: Config, channels: int) -> Preprocessor:
        """The processor of the ResNets of transformers. From 384 on it does not crop."""
        for name in ("image_processor_type", "feature_extractor_type"):
            if not str(options.get(name, "ConvNext")).startswith("ConvNext"):
                options.refuse(name, "expected ConvNextImageProcessor")
        options.harmless("do_convert_rgb", "processor_class", "default_to_square")
        options.require(do_resize=True, do_center_crop=False, data_format="channels_first")
        is_nested = isinstance(options.get("size"), dict)
        side = (
            options.section("size").count("shortest_edge")
            if is_nested
            else options.count("size", 384)
        )
        if (crop := options.number("crop_pct", 0.875)) > 1:
            options.refuse("crop_pct", "expected at most 1")
        own = Preprocessor._of_processor(options, (channels, side, side), "bicubic")
        return replace(own, crop=crop, centre=math.floor) if side < 384 else own

    @staticmethod
    def _of_processor(options: Config, shape: tuple[int, int, int], usual: str) -> Preprocessor:
        channels = shape[0]
        mean = _per_channel(options, "image_mean", [0.5] * channels)
        std = _per_channel(options, "image_std", [0.5] * channels)
        if not options.flag("do_normalize", True):
            mean, std = [0.0] * channels, [1.0] * channels
        factor = options.number("rescale_factor", 1 / 255)
        scale = factor if options.flag("do_rescale", True) else 1.0
        resample = options.choice("resample", range(len(FILTERS)), FILTERS.index(usual))
        options.finish()
        return Preprocessor(shape, resample, mean, std, scale)

    @staticmethod
    def of_timm(options: Config) -> Preprocessor:
        options.require(crop_mode="center", custom_load=False)
        options.harmless("test_input_size", "test_crop_pct", "fixed_input_size", "min_input_size")
        options.harmless("tag", "num_classes", "pool_size", "first_conv", "classifier", "license")
        options.harmless("origin_url", "paper_ids", "paper_name", "description", "notes")
        shape = options.get("input_size", [3, 224, 224])
        is_sizes = isinstance(shape, list) and all(type(n) is int and n > 0 for n in shape)
        if not is_sizes or len(shape) != 3 or shape[1] != shape[2]:
            options.refuse("input_size", "expected [channels, side, side]")
        if (crop := options.number("crop_pct", 0.875)) > 1:
            options.refuse("crop_pct", "expected at most 1")
        resample = FILTERS.index(options.choice("interpolation", FILTERS, "bicubic"))
        mean = _per_channel(options, "mean", [0.485, 0.456, 0.406], shape[0])
        std = _per_channel(options, "std", [0.229, 0.224, 0.225], shape[0])
        options.finish()
        return Preprocessor(tuple(shape), resample, mean, std, crop=crop)

    def __call__(self, image: Any) -> Tensor:
        channels, height, width = self.shape
        if channels not in MODES:
            raise ValueError(f"preprocess: a picture has 1 or 3 channels, the model {channels}")
        pillow = need("PIL.Image", "reading a picture")
        if isinstance(image, str | os.PathLike):
            image = _read(Path(image).expanduser())
        elif not isinstance(image, pillow.Image):
            raise TypeError(f"preprocess: expected a path or a Pillow image, got {type(image)}")
        image = self._fitted(_plain(image).convert(MODES[channels]))
        pixels = Tensor(image.tobytes()).reshape(1, height, width, channels).float() * self.scale
        return ((pixels - Tensor(self.mean)) / Tensor(self.std)).permute(0, 3, 1, 2)

    def _fitted(self, image: Any) -> Any:
        """Resized and then cropped, as timm and transformers do."""
        if self.crop is None:
            return image.resize(self.shape[:0:-1], self.filter)
        side = self.shape[1]
        shorter = math.floor(side / self.crop)
        size = [shorter * length // min(image.size) for length in image.size]
        left, top = (self.centre((length - side) / 2) for length in size)
        box = left, top, left + side, top + side
        if math.prod(size) <= MAX_RESIZED:
            return image.resize(size, self.filter).crop(box)
        # A thin picture would become huge. Resizing only its centre differs in rounding.
        centre = [at * image.size[i % 2] / size[i % 2] for i, at in enumerate(box)]
        return image.resize((side, side), self.filter, centre)


def no_settings(image: Any) -> NoReturn:
    """The `preprocess` of a checkpoint that does not say how its pictures were prepared."""
    raise ValueError(
        "preprocess: the model has no settings for pictures. Add its preprocessor_config.json "
        "(for timm, pretrained_cfg in config.json), or call it with pixels that you have normalised"
    )


def _per_channel(
    options: Config, name: str, default: list[float], channels: int | None = None
) -> list[float]:
    values, channels = options.get(name, default), channels or len(default)
    is_numbers = isinstance(values, list) and all(type(v) in (int, float) for v in values)
    if not is_numbers or len(values) != channels or ("std" in name and 0 in values):
        options.refuse(name, f"expected a usable number for each of {channels} channels")
    return [float(value) for value in values]


def _read(path: Path) -> Any:
    pillow = need("PIL.Image", "reading a picture")
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        if not file.peek(1):
            raise ValueError(f"{path} is empty")
        try:
            image = pillow.open(file)
            image.load()
        except pillow.UnidentifiedImageError:
            raise ValueError(f"{path} is not an image that Pillow can read") from None
        except (OSError, SyntaxError, ValueError, pillow.DecompressionBombError) as error:
            raise ValueError(f"{path} is damaged or too large: {error}") from None
    return image


def _plain(image: Any) -> Any:
    """The picture as a viewer shows it: upright, of 8 bits, and on white where it is clear."""
    pillow = need("PIL.Image", "reading a picture")
    white = _white_level(image)
    image = need("PIL.ImageOps", "reading a picture").exif_transpose(image)
    if white is not None:  # `convert` would clip these
        grey = np.asarray(image)
        clear = grey == image.info.get("transparency", math.nan)
        image = pillow.fromarray(np.where(clear, 255, grey / white * 255).round().astype(np.uint8))
    if image.has_transparency_data:
        paper = pillow.new("RGBA", image.size, "white")
        image = pillow.alpha_composite(paper, image.convert("RGBA"))
    return image


def _white_level(image: Any) -> int | None:
    """Of grey with more than 8 bits. Modes I and F state no range, so it is the least that fits."""
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        return 65535
    if image.mode not in ("I", "F"):
        return None
    grey = np.asarray(image)
    low, high = grey.min(), grey.max()
    for white in (255, 65535) if image.mode == "I" else (1, 255):
        if low >= 0 and high <= white:
            return white
    raise ValueError(
        f"preprocess: a picture of mode {image.mode} has values from {low} to {high}, "
        "so black and white are not known. Scale it to 0 to 255"
    )
