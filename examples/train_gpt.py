"""Train a small character-level transformer, report its held-out loss and print a sample.

python examples/train_gpt.py              # learns from the language reference inside Python
python examples/train_gpt.py book.txt     # learns from your own text
python examples/train_gpt.py --resume     # goes on from gpt.ckpt, which a run saves as it goes
mpiexec -n 2 python examples/train_gpt.py # each process takes half of every batch
"""

import argparse
import math
import sys
import zlib
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from numpy.typing import NDArray

from tinygrad import Tensor, TinyJit, distributed, models, nn, no_grad
from tinygrad.errors import FileFormatError, StateError
from tinygrad.helpers import OutputFile, trange

CONTEXT, WIDTH, HEADS, LAYERS = 64, 128, 4, 3
BATCH, STEPS, LEARNING_RATE, WEIGHT_DECAY = 16, 1300, 4e-3, 0.1
HELD_OUT_SHARE = 10  # one part in this many is never trained on
MAX_HELD_OUT = 64 * BATCH * CONTEXT  # characters; keeps scoring quick on a large file
MIN_CHARACTERS = HELD_OUT_SHARE * (CONTEXT + 1)  # the held-out part must fill one window
TEMPERATURE = 0.8
SAVE_EVERY = 250  # steps

Tokens = NDArray[np.int32]


class Block:
    """Causal self-attention, then a two-layer perceptron, each on a residual branch."""

    def __init__(self) -> None:
        self.attention_norm = nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.project = nn.Linear(WIDTH, WIDTH)
        self.mlp_norm = nn.LayerNorm(WIDTH)
        self.up = nn.Linear(WIDTH, 4 * WIDTH)
        self.down = nn.Linear(4 * WIDTH, WIDTH)

    def __call__(self, x: Tensor) -> Tensor:
        batch, length, _ = x.shape
        query, key, value = (
            part.reshape(batch, length, HEADS, WIDTH // HEADS).transpose(1, 2)
            for part in self.qkv(self.attention_norm(x)).chunk(3, dim=-1)
        )
        attended = query.scaled_dot_product_attention(key, value, is_causal=True)
        x = x + self.project(attended.transpose(1, 2).reshape(batch, length, WIDTH))
        return x + self.down(self.up(self.mlp_norm(x)).gelu())


class GPT:
    """Maps (batch, CONTEXT) characters to the logits of the character after each."""

    def __init__(self, vocabulary: int) -> None:
        self.characters = nn.Embedding(vocabulary, WIDTH)
        self.positions = nn.Embedding(CONTEXT, WIDTH)
        self.blocks = [Block() for _ in range(LAYERS)]
        self.norm = nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, vocabulary)

    def __call__(self, tokens: Tensor) -> Tensor:
        x = self.characters(tokens) + self.positions.weight
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x))


def make_train_step(
    model: GPT, optimizer: nn.optim.AdamW, weight: float = 1.0
) -> Callable[[Tensor, Tensor], Tensor]:
    """Forward pass, backward pass and update, compiled once and then replayed."""

    @TinyJit
    def train_step(inputs: Tensor, targets: Tensor) -> Tensor:
        with Tensor.train():
            optimizer.zero_grad()
            loss = model(inputs).sparse_categorical_crossentropy(targets)
            (loss * weight).backward()  # a rank with more of the batch counts for more
            optimizer.step()
        return loss

    return train_step


def windows(tokens: Tokens, starts: NDArray[np.int64]) -> tuple[Tensor, Tensor]:
    """The CONTEXT characters from each start, and the same shifted by one."""
    positions = starts[:, None] + np.arange(CONTEXT)
    return Tensor(tokens[positions]), Tensor(tokens[positions + 1])


def train(model: GPT, tokens: Tokens, checkpoint: OutputFile, args: argparse.Namespace) -> None:
    """All ranks draw the same batches, so their number changes nothing but rounding."""
    steps, rng = args.steps, np.random.default_rng(args.seed)
    parameters = nn.state.get_parameters(model)
    optimizer = nn.optim.AdamW(parameters, lr=LEARNING_RATE, weight_decay=WEIGHT_DECAY)
    distributed.data_parallel(optimizer, shard_state=args.shard_state)
    train_step = make_train_step(model, optimizer, distributed.part_weight(BATCH))
    parts, first, text = {"model": model, "optimizer": optimizer}, 0, zlib.crc32(tokens.data)
    if args.resume:
        saved = distributed.load_checkpoint(parts, checkpoint.path)
        if saved["text"] != text:
            sys.exit(f"{checkpoint.path} was trained on another text. Name it, or drop --resume")
        first, rng.bit_generator.state = saved["step"], saved["rng"]
    for step in (progress := trange(first, steps, disable=distributed.rank() > 0)):
        warm_up = min(1.0, 20 * (step + 1) / steps)
        optimizer.lr = LEARNING_RATE * warm_up * (1 + math.cos(math.pi * step / steps)) / 2
        starts = rng.integers(len(tokens) - CONTEXT, size=BATCH)
        loss = train_step(*windows(tokens, distributed.part(starts, uneven=True)))
        progress.set_description(f"loss {loss.item():.3f}", refresh=False)
        if (step + 1) % SAVE_EVERY == 0 or step + 1 == steps:
            values = {"step": step + 1, "rng": rng.bit_generator.state, "text": text}
            with checkpoint.saving() if distributed.rank() == 0 else nullcontext():
                distributed.save_checkpoint(parts, checkpoint.path, values)


def held_out_loss(model: GPT, tokens: Tokens) -> float:
    """Mean cross-entropy over consecutive windows, in nats per character."""

    @TinyJit
    def score(inputs: Tensor, targets: Tensor) -> Tensor:
        return model(inputs).sparse_categorical_crossentropy(targets)

    starts = np.arange(0, len(tokens) - CONTEXT, CONTEXT)
    batches = [starts[first : first + BATCH] for first in range(0, len(starts), BATCH)]
    with no_grad():
        total = sum(score(*windows(tokens, batch)).item() * len(batch) for batch in batches)
    return total / len(starts)


def bigram_loss(training: Tokens, held_out: Tokens, vocabulary: int) -> float:
    """The held-out loss of predicting each character from counts of what follows the last."""
    counts = np.full((vocabulary, vocabulary), 0.05)  # so that an unseen pair is not impossible
    np.add.at(counts, (training[:-1], training[1:]), 1)
    chances = counts / counts.sum(axis=1, keepdims=True)
    return float(-np.log(chances[held_out[:-1], held_out[1:]]).mean())


def sample(model: GPT, prompt: Tokens, length: int) -> list[int]:
    """Continue a prompt of CONTEXT characters. The window slides, so its shape never changes."""

    @TinyJit
    def draw(window: Tensor) -> Tensor:
        return (model(window)[:, -1] / TEMPERATURE).softmax().multinomial(1)

    tokens: list[int] = prompt.tolist()
    with no_grad():
        for _ in range(length):
            tokens.append(int(draw(Tensor([tokens[-CONTEXT:]])).item()))
    return tokens[len(prompt) :]


def python_reference() -> str:
    """The text of help(). Its topics repeat passages, which would leak into the held-out part."""
    paragraphs = (part.strip("\n") for topic in topics.values() for part in topic.split("\n\n"))
    return "\n\n".join(dict.fromkeys(filter(None, paragraphs)))


def read_text(path: Path) -> str:
    """Read UTF-8, or UTF-16 with a byte order mark. Exits with one line if the file won't do."""
    try:
        text = models.read_text(path)
    except OSError as error:
        sys.exit(f"cannot read {path}: {error.strerror}. Name a text file, or none for the default")
    except ValueError as error:
        sys.exit(str(error))
    if len(text) < MIN_CHARACTERS:
        problem = f"has only {len(text)} characters" if text else "is empty"
        sys.exit(f"{path} {problem}. Name a text of at least {MIN_CHARACTERS} characters")
    return text


def encode(text: str) -> tuple[list[str], Tokens]:
    """The distinct characters of a text, and the text as indices into them."""
    alphabet = sorted(set(text))
    index = {character: position for position, character in enumerate(alphabet)}
    return alphabet, np.fromiter(map(index.__getitem__, text), np.int32, len(text))


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a small character-level transformer.")
    parser.add_argument("text", nargs="?", type=Path, help="text file (default: Python's help)")
    parser.add_argument("--steps", type=int, default=STEPS, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    parser.add_argument("--sample", type=int, default=400, help="characters to generate")
    parser.add_argument("--checkpoint", type=Path, default="gpt.ckpt", help="default: %(default)s")
    parser.add_argument("--resume", action="store_true", help="go on from the checkpoint")
    parser.add_argument("--shard-state", action="store_true", help="split AdamW's among the ranks")
    args = parser.parse_args()
    if distributed.world_size() > BATCH:
        parser.error(f"a batch has {BATCH} windows, so there can be at most that many ranks")
    if min(args.steps, args.seed, args.sample) < 0:
        parser.error("--steps, --seed and --sample cannot be negative")

    alphabet, tokens = encode(read_text(args.text) if args.text else python_reference())
    checkpoint = OutputFile(args.checkpoint, args.resume)
    if args.text and checkpoint.path.exists() and checkpoint.path.samefile(args.text.expanduser()):
        sys.exit(f"cannot write {args.checkpoint}: it is also the text. Name another file")
    split = len(tokens) - min(len(tokens) // HELD_OUT_SHARE, MAX_HELD_OUT)
    training, held_out = tokens[:split], tokens[split:]

    Tensor.manual_seed(args.seed)
    model = GPT(len(alphabet))
    size = sum(parameter.numel() for parameter in nn.state.get_parameters(model))
    if distributed.rank() == 0:
        print(f"{len(tokens):,} characters, {len(alphabet)} distinct; {size:,} parameters")
    try:
        train(model, training, checkpoint, args)
    except (OSError, FileFormatError, StateError) as error:
        sys.exit(f"cannot use the checkpoint {args.checkpoint}: {error}")
    if distributed.rank() > 0:
        return

    print(f"held-out loss: {held_out_loss(model, held_out):.3f} nats per character")
    print(f"bigram loss:   {bigram_loss(training, held_out, len(alphabet)):.3f}\n")
    generated = "".join(alphabet[token] for token in sample(model, held_out[:CONTEXT], args.sample))
    # A terminal that cannot show a character should not lose the whole sample.
    print(generated.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding))


if __name__ == "__main__":
    main()
