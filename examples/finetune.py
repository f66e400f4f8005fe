"""Fine-tune a BERT, by default MiniLM, to classify texts.

python examples/finetune.py reviews.tsv                        # needs the extra `models`
python examples/finetune.py reviews.tsv "not worth the money"  # and then label these texts

Each line of the file is a label, a tab and a text. A tenth of the lines are held out for scoring.
Each batch is padded only to its own longest text, so nearly every step has a new shape.
"""

import argparse
import math
import sys
from pathlib import Path

import numpy as np

from tinygrad import Tensor, nn, no_grad
from tinygrad.helpers import tqdm
from tinygrad.models import from_pretrained, load_tokenizer, read_text
from tinygrad.models.source import Source
from tinygrad.models.text import check_decoded, prepare_stdout

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
BATCH = 16
MAX_TOKENS = 256  # longer texts are cut
HELD_OUT_EVERY = 10
HEAD_RATE_FACTOR = 20  # the head starts from nothing, and the encoder only needs a nudge

Example = tuple[str, str]  # a label and a text


class Classifier:
    """A linear layer on the mean of a text's hidden states."""

    def __init__(self, name: str, labels: list[str]) -> None:
        if (kind := Source(name).json("config.json").get("model_type")) != "bert":
            raise ValueError(f"{name} is not a BERT model: its type is {kind}")
        self.labels, self.encoder = labels, from_pretrained(name, head="none")
        self.head = nn.Linear(self.encoder.word_embeddings.weight.shape[1], len(labels))
        self.tokenizer = load_tokenizer(name)
        self.tokenizer.enable_truncation(min(MAX_TOKENS, self.encoder.max_length))
        self.tokenizer.enable_padding()  # to the longest of each batch

    def __call__(self, texts: list[str]) -> Tensor:
        """The logits, (texts, labels)."""
        encodings = self.tokenizer.encode_batch(texts)
        ids = Tensor([encoding.ids for encoding in encodings])
        mask = Tensor([encoding.attention_mask for encoding in encodings])
        states = self.encoder(ids, mask) * mask[..., None]
        return self.head(states.sum(axis=1) / mask.sum(axis=1, keepdim=True).maximum(1))

    @no_grad()
    def predict(self, texts: list[str]) -> list[str]:
        batches = (texts[start : start + BATCH] for start in range(0, len(texts), BATCH))
        return [self.labels[i] for batch in batches for i in self(batch).argmax(axis=1).tolist()]


def read_examples(path: Path) -> list[Example]:
    examples = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        label, _, text = (part.strip() for part in line.partition("\t"))
        if label and text:
            examples.append((label, text))
        elif line.strip():
            raise ValueError(f"{path}, line {number}: expected a label, a tab and a text")
    if len(examples) < HELD_OUT_EVERY or len(dict(examples)) < 2:
        raise ValueError(f"{path} needs at least {HELD_OUT_EVERY} texts, and at least 2 labels")
    return examples


@Tensor.train()
def train(
    model: Classifier, examples: list[Example], epochs: int, rate: float, rng: np.random.Generator
) -> None:
    encoder = nn.optim.AdamW(nn.state.get_parameters(model.encoder), lr=rate)
    head = nn.optim.AdamW(nn.state.get_parameters(model.head), lr=rate * HEAD_RATE_FACTOR)
    optimizer = nn.optim.OptimizerGroup(encoder, head)
    numbers = {label: number for number, label in enumerate(model.labels)}
    count = math.ceil(len(examples) / BATCH)
    orders = (rng.permutation(len(examples)) for _ in range(epochs))
    batches = [batch for order in orders for batch in np.array_split(order, count)]
    for step, batch in enumerate(progress := tqdm(batches)):
        encoder.lr = rate * (1 - step / len(batches))
        head.lr = encoder.lr * HEAD_RATE_FACTOR
        labels = Tensor([numbers[examples[i][0]] for i in batch])
        optimizer.zero_grad()
        loss = model([examples[i][1] for i in batch]).sparse_categorical_crossentropy(labels)
        loss.backward()
        optimizer.step()
        progress.set_description(f"loss {loss.item():.3f}", refresh=False)


def run(args: argparse.Namespace) -> None:
    for text in args.texts:
        check_decoded("a text", text)
    Tensor.manual_seed(args.seed)
    rng, examples = np.random.default_rng(args.seed), read_examples(args.file)
    examples = [examples[i] for i in rng.permutation(len(examples))]
    cut = len(examples) // HELD_OUT_EVERY
    model = Classifier(args.model, sorted(dict(examples)))
    train(model, examples[cut:], args.epochs, args.lr, rng)

    labels, texts = map(list, zip(*examples[:cut], strict=True))
    right = sum(a == b for a, b in zip(model.predict(texts), labels, strict=True))
    print(f"held-out accuracy: {right / cut:.3f} ({right} of {cut})")
    for label, text in zip(model.predict(args.texts), args.texts, strict=True):
        print(f"{label}\t{text}")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Fine-tune a BERT to classify texts.")
    parser.add_argument("file", type=Path, help="a label, a tab and a text on each line")
    parser.add_argument("texts", nargs="*", help="to label after training")
    parser.add_argument("--model", default=MODEL, help="a Hugging Face name or a folder")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--lr", type=float, default=5e-5, help="the encoder's first learning rate")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_intermixed_args(arguments)
    if args.epochs < 1 or args.seed < 0 or not 0 < args.lr < math.inf:
        parser.error("--epochs and --lr must be positive, and --seed must not be negative")
    prepare_stdout()
    try:
        run(args)
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"finetune: {error}")


if __name__ == "__main__":
    main()
