"""Turn text into a WAV file with a Piper voice, which is an ONNX model. It needs the extras `onnx`
and `models`, and for text the program espeak-ng.

python examples/speak.py "Lazy tensors speak at last."
python examples/speak.py --phonemes "PHONEMES" --voice VOICE.onnx --output hello.wav
"""

import argparse
import json
import re
import subprocess
import sys
import unicodedata
import wave
from pathlib import Path
from typing import Any

import numpy as np

from tinygrad import Tensor, no_grad
from tinygrad.helpers import OutputFile
from tinygrad.nn.onnx import OnnxRunner

VOICES, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def download() -> Path:
    from huggingface_hub import hf_hub_download

    hf_hub_download(VOICES, f"{VOICE}.json")
    return Path(hf_hub_download(VOICES, VOICE))


def phonemes_of(text: str, language: str) -> str:
    """espeak-ng drops the punctuation, which gives the voice its pauses. So it goes by clauses."""
    command, spoken = ["espeak-ng", "-q", "--ipa", "-v", language, "--stdin"], []
    for clause, mark in re.findall(r"(.+?)([,.;:!?](?=\s|$)|$)", " ".join(text.split())):
        sounds = subprocess.check_output(command, input=clause, encoding="utf-8")
        spoken.append(" ".join(sounds.split()) + mark)
    return " ".join(spoken)


def speak(voice: OnnxRunner, config: dict[str, Any], phonemes: str) -> Tensor:
    table, usual = config["phoneme_id_map"], config["inference"]
    symbols = unicodedata.normalize("NFD", phonemes)
    if unknown := sorted(set(symbols) - table.keys()):
        raise ValueError(f"this voice has no phonemes {unknown}")
    ids = [number for symbol in "_".join(f"^{symbols}$") for number in table[symbol]]
    scales = [usual["noise_scale"], usual["length_scale"], usual["noise_w"]]
    inputs = {"input": [ids], "input_lengths": [len(ids)], "scales": scales}
    with no_grad():
        [sound] = voice(inputs | ({"sid": [0]} if "sid" in voice.graph_inputs else {})).values()
    return sound.flatten()  # type: ignore[no-any-return]


def main() -> None:
    parser = argparse.ArgumentParser(description="Speak a text into a WAV file.")
    parser.add_argument("text")
    parser.add_argument("--phonemes", action="store_true", help="the text is in the IPA already")
    parser.add_argument("--voice", type=Path, help="an .onnx file, with its .onnx.json beside it")
    parser.add_argument("--output", default="speech.wav", help="default: %(default)s")
    args = parser.parse_args()
    if not args.text.strip():
        parser.error("the text is empty")
    try:
        path = args.voice or download()
        config = json.loads(Path(f"{path}.json").read_bytes())
        phonemes = args.text if args.phonemes else phonemes_of(args.text, config["espeak"]["voice"])
        samples = speak(OnnxRunner(path), config, phonemes).numpy()
        with OutputFile(args.output).saving() as output, wave.open(str(output), "wb") as file:
            file.setparams((1, 2, rate := config["audio"]["sample_rate"], 0, "NONE", ""))
            file.writeframes((np.clip(samples, -1, 1) * 32767).astype("<i2").tobytes())
    except (OSError, ImportError, ValueError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
    print(f"wrote {len(samples) / rate:.1f} s of speech to {output}")


if __name__ == "__main__":
    main()
