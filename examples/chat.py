"""Talk to a pretrained language model. `python -m tinygrad chat` is this with more options.

python examples/chat.py                   # downloads SmolLM2-135M-Instruct, 270 MB
python examples/chat.py path/to/model     # a Hugging Face name, a folder or a .gguf file
"""

import argparse
import contextlib
import sys

from tinygrad.models import Chat
from tinygrad.models.text import prepare_stdout, stdin_lines

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def answer(chat: Chat, question: str, temperature: float) -> None:
    try:
        for piece in chat.reply(question, temperature=temperature, top_p=0.9):
            print(piece, end="", flush=True)
    except ValueError as error:  # such as a question that is longer than the context
        print(error, end="", file=sys.stderr)
    print()


def converse(chat: Chat, temperature: float) -> None:
    print("> ", end="", flush=True)
    for question in stdin_lines():
        if question.strip():
            answer(chat, question, temperature)
        print("> ", end="", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Talk to a language model. Ctrl-D leaves.")
    parser.add_argument("model", nargs="?", default=MODEL, help="default: %(default)s")
    parser.add_argument("--temperature", type=float, default=0.6, help="default: %(default)s")
    args = parser.parse_args()
    prepare_stdout()
    try:
        chat = Chat(args.model)
        with contextlib.suppress(KeyboardInterrupt):
            converse(chat, args.temperature)
    except (OSError, ValueError, ImportError) as error:
        sys.exit(str(error))
    print()


if __name__ == "__main__":
    main()
