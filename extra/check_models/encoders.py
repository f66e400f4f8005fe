"""BERT, ViT and Whisper against transformers, and ResNet against its twin in PyTorch."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from extra.check_models import Result, close, identical
from tinygrad import no_grad
from tinygrad.models import from_pretrained, read_wav
from tinygrad.models.media.audio import RATE, resample
from tinygrad.models.source import Source

NEW_TOKENS = 50
SENTENCES = [
    "The old lighthouse stood at the end of the harbour.",
    "Every evening the keeper climbed the stairs and lit the lamp.",
    "Ships from many countries passed in the night, and the sailors were glad to see it.",
    "One winter a great storm broke the windows, and the people of the village came to help.",
]


def picture() -> Any:
    """A coloured fractal, which has both smooth and fine parts and is not square."""
    from PIL import Image

    extents = [(-2, -1.2, 1, 1.2), (-1, 0, -0.5, 0.4), (-0.8, 0.1, -0.7, 0.2)]
    return Image.merge("RGB", [Image.effect_mandelbrot((500, 375), box, 60) for box in extents])


def speech() -> Any:
    """The sentences as espeak-ng says them, at Whisper's rate."""
    if shutil.which("espeak-ng") is None:
        raise OSError("this check needs espeak-ng to speak. On Debian: apt install espeak-ng")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "speech.wav"
        subprocess.run(["espeak-ng", "-s", "150", "-w", path, " ".join(SENTENCES)], check=True)
        return resample(*read_wav(path)).numpy()


def check_bert(name: str) -> Iterator[Result]:
    import torch
    from transformers import AutoModel, AutoTokenizer

    inputs = AutoTokenizer.from_pretrained(name)(SENTENCES, padding=True, return_tensors="pt")
    with no_grad(), torch.no_grad():
        states = from_pretrained(name)(inputs.input_ids, inputs.attention_mask).numpy()
        expected = AutoModel.from_pretrained(name, dtype=torch.float32)(**inputs).last_hidden_state
    yield close("hidden states of a padded batch", states, expected.numpy())


def check_resnet(name: str) -> Iterator[Result]:
    import torch
    from safetensors.torch import load_file

    from extra.check_models._resnet_twin import twin_logits

    model, weights = from_pretrained(name), load_file(Source(name).file("model.safetensors"))
    pixels = model.preprocess(picture())
    with no_grad():
        logits = model(pixels).numpy()
    yield close("logits", logits, twin_logits(weights, torch.tensor(pixels.numpy())).numpy())


def check_vit(name: str) -> Iterator[Result]:
    import torch
    from transformers import ViTForImageClassification, ViTImageProcessorPil

    model, reference = from_pretrained(name), ViTForImageClassification.from_pretrained(name)
    pixels = model.preprocess(picture())
    inputs = ViTImageProcessorPil.from_pretrained(name)(picture(), return_tensors="pt")
    yield close("pixels", pixels.numpy(), inputs.pixel_values.numpy())
    with no_grad(), torch.no_grad():
        logits, expected = model(pixels).numpy(), reference(**inputs).logits.numpy()
    yield close("logits", logits, expected)


def check_whisper(name: str) -> Iterator[Result]:
    import torch
    from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration

    samples, model = speech(), from_pretrained(name)
    reference = WhisperForConditionalGeneration.from_pretrained(name, dtype=torch.float32)
    extractor = WhisperFeatureExtractor.from_pretrained(name)
    features = model.preprocess(samples)
    theirs = extractor(samples, sampling_rate=RATE, return_tensors="pt").input_features
    yield close("log-mel features", features.numpy(), theirs.numpy())

    tokens = list(model.generate(features, max_new_tokens=NEW_TOKENS))
    expected = reference.generate(theirs, max_new_tokens=NEW_TOKENS)[0].tolist()
    ids = torch.tensor([[reference.config.decoder_start_token_id, *expected]])
    with no_grad(), torch.no_grad():
        logits = model(features, ids).numpy()
        expected_logits = reference(theirs, decoder_input_ids=ids).logits.numpy()
    yield close("logits", logits, expected_logits)
    yield identical("greedy tokens", tokens, expected)


CHECKS = {
    "sentence-transformers/all-MiniLM-L6-v2": check_bert,
    "timm/resnet18.a1_in1k": check_resnet,
    "timm/resnet50.a1_in1k": check_resnet,
    "google/vit-base-patch16-224": check_vit,
    "openai/whisper-tiny": check_whisper,
}
