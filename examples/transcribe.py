"""Write down the speech in a WAV, FLAC, MP3 or Ogg file of any length, with Whisper.

python examples/transcribe.py talk.wav                       # needs the extra `models`
python examples/transcribe.py talk.wav --language de --translate --model openai/whisper-small
"""

import argparse
import sys
from pathlib import Path

from tinygrad.models import from_pretrained, read_wav

MODEL = "openai/whisper-base"


def transcribe(name: str, path: Path, language: str | None, task: str | None) -> None:
    samples, rate = read_wav(path)
    model = from_pretrained(name)
    if not hasattr(model, "transcribe"):
        raise ValueError(f"{name} is not a Whisper model")
    is_silent = True
    for text in model.transcribe(samples, rate, language, task):
        print(text, flush=True)
        is_silent = False
    if is_silent:
        print(f"{path} is silent", file=sys.stderr)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Write down the speech in a sound file.")
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default=MODEL, help="a Hugging Face name or a folder")
    parser.add_argument("--language", help="such as de or German. By default it is detected")
    parser.add_argument("--translate", action="store_true", help="write it in English")
    args = parser.parse_args(arguments)
    try:
        transcribe(args.model, args.file, args.language, "translate" if args.translate else None)
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"transcribe: {error}")


if __name__ == "__main__":
    main()
