"""ViT and ResNet against their references, their preprocessing, and the classify example."""

import io
import json
import re

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file

from examples import classify
from extra.check_models._resnet_twin import twin_logits
from tinygrad import Tensor, nn
from tinygrad.errors import DTypeError, ShapeError
from tinygrad.models import from_pretrained
from tinygrad.models.config import Config
from tinygrad.models.families import build, resnet
from tinygrad.models.media.image import Preprocessor

LABELS = ["cat", "dog", "bird"]
RAW = Preprocessor((3, 8, 8), Image.Resampling.NEAREST, [0.0] * 3, [1.0] * 3, scale=1.0)


def noise(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


def save_vit(folder, **options):
    torch.manual_seed(0)
    config = transformers.ViTConfig(
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=24,
        image_size=12,
        patch_size=4,
        id2label=dict(enumerate(LABELS)),
        **options,
    )
    reference = transformers.ViTForImageClassification(config).eval().requires_grad_(False)
    for weight in reference.parameters():
        weight.add_(0.3 * torch.randn_like(weight))
    reference.save_pretrained(folder)
    return reference


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vit")
    transformers.ViTImageProcessorPil(size={"height": 12, "width": 12}).save_pretrained(folder)
    return folder, save_vit(folder)


@pytest.mark.parametrize("options", [{}, {"qkv_bias": False, "num_channels": 1}], ids=str)
def test_vit_matches_transformers(tmp_path, options):
    reference = save_vit(tmp_path, **options)
    pixels = torch.randn(2, reference.config.num_channels, 12, 12)
    logits = from_pretrained(tmp_path)(Tensor(pixels))
    np.testing.assert_allclose(logits.numpy(), reference(pixels).logits, atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"resample": 3, "image_mean": [0.1, 0.2, 0.3], "image_std": [0.4, 0.5, 0.6]},
        {"do_normalize": False, "rescale_factor": 0.01},
    ],
)
def test_vit_preprocesses_as_transformers_does(tmp_path, options):
    save_vit(tmp_path)
    processor = transformers.ViTImageProcessorPil(size={"height": 12, "width": 12}, **options)
    processor.save_pretrained(tmp_path)
    image = Image.fromarray(noise(31, 20, 3))
    expected = processor(image, return_tensors="np").pixel_values
    pixels = from_pretrained(tmp_path).preprocess(image)
    np.testing.assert_allclose(pixels.numpy(), expected, atol=1e-6)


@pytest.mark.parametrize("has_older_file", [False, True])
def test_settings_in_the_processors_config_come_first(tmp_path, has_older_file):
    save_vit(tmp_path)
    if has_older_file:
        transformers.ViTImageProcessorPil(size=12).save_pretrained(tmp_path)
    settings = {"size": {"height": 12, "width": 12}, "image_mean": [0.1, 0.2, 0.3], "resample": 3}
    (tmp_path / "processor_config.json").write_text(json.dumps({"image_processor": settings}))
    image, processor = Image.fromarray(noise(31, 20, 3)), transformers.ViTImageProcessorPil
    expected = processor.from_pretrained(tmp_path)(image, return_tensors="np").pixel_values
    pixels = from_pretrained(tmp_path).preprocess(image)
    np.testing.assert_allclose(pixels.numpy(), expected, atol=1e-6)


def test_no_settings_are_assumed_for_pictures(tmp_path):
    save_vit(tmp_path)
    for model in (from_pretrained(tmp_path), build(Config({"architecture": "resnet18"}))):
        with pytest.raises(ValueError, match="no settings for pictures"):
            model.preprocess(Image.new("RGB", (12, 12)))
    (tmp_path / "preprocessor_config.json").write_text(
        '{"image_processor_type": "BitImageProcessor"}'
    )
    with pytest.raises(ValueError, match=r"image_mean is missing .*BitImageProcessor"):
        from_pretrained(tmp_path)


@pytest.mark.parametrize(
    "design",
    [resnet.Design((2, 1, 1, 1)), resnet.Design((1, 2, 1, 1), 4, groups=2)],
    ids=["basic", "bottleneck"],
)
def test_resnet_matches_its_twin(tmp_path, monkeypatch, design):
    monkeypatch.setattr(resnet, "STEM", 2)
    monkeypatch.setitem(resnet.DESIGNS, "tiny", design)
    config = {"architecture": "tiny", "num_classes": 3, "label_names": ["n1", "n2", "n3"]}
    config["label_descriptions"] = {"n2": "dog"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    torch.manual_seed(0)
    weights = {}
    for name, tensor in nn.state.get_state_dict(build(Config(config))).items():
        if tensor.ndim > 1:
            weights[name] = torch.randn(tensor.shape) / tensor[0].numel() ** 0.5
        else:
            weights[name] = torch.rand(tensor.shape) + 0.5 if tensor.ndim else torch.tensor(7)
    save_file(weights, tmp_path / "model.safetensors")
    model, pixels = from_pretrained(tmp_path), torch.randn(2, 3, 40, 35)
    expected = twin_logits(weights, pixels)
    assert (expected[0] - expected[1]).abs().max() > 1e-3  # the pixels reach the logits
    np.testing.assert_allclose(model(Tensor(pixels)).numpy(), expected, rtol=1e-5, atol=1e-5)
    assert model.labels == ["n1", "dog", "n3"]
    with pytest.raises(ShapeError, match=re.escape("(batch, 3, height, width), got (1, 8, 8, 3)")):
        model(Tensor.ones(1, 8, 8, 3))


@pytest.mark.parametrize(
    ("architecture", "parameters"),
    [
        ("resnet34", 21_797_672),
        ("resnet152", 60_192_808),
        ("wide_resnet50_2", 68_883_240),
        ("resnext101_32x8d", 88_791_336),
    ],
)
def test_a_resnet_has_its_published_size(architecture, parameters):
    state = nn.state.get_state_dict(build(Config({"architecture": architecture})))
    trained = [tensor for name, tensor in state.items() if name.endswith(("weight", "bias"))]
    assert sum(tensor.numel() for tensor in trained) == parameters


@pytest.mark.parametrize(
    ("config", "phrase"),
    [
        ({"architecture": "resnet50d"}, "resnet50d"),
        ({"architecture": "resnet18", "global_pool": "max"}, "global_pool"),
        ({"architecture": "resnet18", "model_args": {"output_stride": 8}}, "model_args"),
        ({"architecture": "resnet18", "pretrained_cfg": {"crop_mode": "border"}}, "crop_mode"),
        ({"architecture": "resnet18", "pretrained_cfg": {"std": [1, 0, 1]}}, "std"),
        ({"architecture": "resnet18", "label_names": ["cat"]}, "label_names"),
        ({"model_type": "vit", "hidden_act": "relu"}, "hidden_act"),
        ({"model_type": "vit", "architectures": ["ViTModel"]}, "ViTModel"),
    ],
)
def test_an_unsupported_variant_is_refused(config, phrase):
    with pytest.raises(ValueError, match=phrase):
        build(Config(config))


def test_vit_explains_pixels_that_do_not_fit(vit):
    model = from_pretrained(vit[0])
    with pytest.raises(ShapeError, match=re.escape("(batch, 3, 12, 12), got (1, 3, 16, 16)")):
        model(Tensor.ones(1, 3, 16, 16))
    with pytest.raises(DTypeError, match="expected floats"):
        model(noise(1, 3, 12, 12))


@pytest.mark.parametrize(
    ("size", "resized", "corner"), [((50, 31), (16, 10), (4, 1)), ((20, 47), (10, 23), (1, 8))]
)
def test_timm_resizes_the_shorter_side_and_keeps_the_centre(size, resized, corner):
    options = {"input_size": [3, 8, 8], "crop_pct": 0.75, "mean": [0, 0, 0], "std": [1, 1, 1]}
    image, (left, top) = Image.fromarray(noise(*size[::-1], 3)), corner
    expected = image.resize(resized, Image.Resampling.BICUBIC).crop((left, top, left + 8, top + 8))
    pixels = Preprocessor.of_timm(Config(options))(image)[0].permute(1, 2, 0) * 255
    np.testing.assert_allclose(pixels.numpy(), np.array(expected), atol=1.01)  # of 8-bit rounding


def read_back(image, path, **options):
    image.save(path, **options)
    return RAW(path)[0].permute(1, 2, 0).numpy()


def test_a_picture_is_turned_upright(tmp_path):
    exif, stored = Image.Exif(), noise(8, 8, 3)
    exif[0x0112] = 6  # the orientation: turn clockwise to view
    pixels = read_back(Image.fromarray(stored), tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(pixels, np.rot90(stored, -1))


@pytest.mark.parametrize("mode", ["L", "P", "LA", "RGBA", "CMYK", "I;16", "I", "F"])
def test_every_kind_of_pixel_becomes_rgb(tmp_path, mode):
    grey = noise(8, 8)
    deep = Image.fromarray(grey.astype(np.uint16) * 257)
    image = deep if mode == "I;16" else Image.fromarray(grey).convert(mode)
    np.testing.assert_array_equal(read_back(image, tmp_path / "a.tiff"), np.dstack([grey] * 3))


@pytest.mark.parametrize(("dtype", "white"), [("i4", 255), ("i4", 65535), ("f4", 1), ("f4", 255)])
def test_deep_grey_is_scaled_by_the_least_range_that_holds_it(dtype, white):
    grey = noise(8, 8)
    image = Image.fromarray((grey * (white / 255)).astype(dtype))
    np.testing.assert_array_equal(RAW(image)[0, 0].numpy(), grey)


@pytest.mark.parametrize("name", ["a.png", "a.pgm", "a.tiff"])
def test_a_dark_file_of_16_bits_stays_dark(tmp_path, name):
    assert (read_back(Image.new("I;16", (8, 8), 255), tmp_path / name) == 1).all()


@pytest.mark.parametrize(("mode", "value"), [("I", -5), ("I", 70_000), ("F", 300), ("F", np.nan)])
def test_grey_of_no_known_range_is_refused(mode, value):
    with pytest.raises(ValueError, match=f"mode {mode} has values from"):
        RAW(Image.new(mode, (8, 8), value))


def test_what_is_transparent_is_white(tmp_path):
    assert (read_back(Image.new("RGBA", (8, 8), (9, 9, 9, 0)), tmp_path / "a.png") == 255).all()
    assert (read_back(Image.new("P", (8, 8)), tmp_path / "b.png", transparency=0) == 255).all()
    deep = Image.new("I;16", (8, 8), 999)
    assert (read_back(deep, tmp_path / "c.png", transparency=999) == 255).all()


def test_classify_ranks_the_labels_as_the_reference_does(vit, tmp_path, capsys):
    folder, reference = vit
    picture, path, names = noise(12, 12, 3), tmp_path / "my pet.png", tmp_path / "names.txt"
    Image.fromarray(picture).save(path)
    pixels = torch.tensor(picture).permute(2, 0, 1)[None] / 127.5 - 1
    chances, order = reference(pixels).logits[0].softmax(0).sort(descending=True)
    classify.main([str(path), "--model", str(folder)])
    assert capsys.readouterr().out.splitlines()[1:] == [
        f"  {chance:6.1%}  {LABELS[i]}" for chance, i in zip(chances.tolist(), order, strict=True)
    ]
    names.write_text("a\nb\nc\n")
    classify.main([str(path), "--model", str(folder), "--labels", str(names), "--top", "1"])
    assert capsys.readouterr().out.split()[-1] == "abc"[order[0]]


def test_classify_expands_the_home_folder(vit, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))  # on Windows
    Image.fromarray(noise(12, 12, 3)).save(tmp_path / "pet.png")
    (tmp_path / "names.txt").write_text("a\nb\nc\n")
    (tmp_path / "vit").symlink_to(vit[0])
    classify.main(["~/pet.png", "--model=~/vit", "--labels=~/names.txt"])
    assert sorted(capsys.readouterr().out.split()[2::2]) == ["a", "b", "c"]


def half_a_png():
    Image.fromarray(noise(32, 32, 3)).save(file := io.BytesIO(), "png")
    return file.getvalue()[:1500]


@pytest.mark.parametrize(
    ("content", "phrase"),
    [(None, "No such file"), (b"", "empty"), (b"hello", "not an image"), (half_a_png(), "damaged")],
    ids=["missing", "empty", "text", "cut"],
)
def test_classify_explains_a_bad_file_in_one_line(vit, tmp_path, content, phrase):
    path = tmp_path / "a.png"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(SystemExit) as stop:
        classify.main([str(path), "--model", str(vit[0])])
    [line] = stop.value.code.splitlines()
    assert phrase in line and str(path) in line
