"""Train a convolutional network on MNIST or Fashion-MNIST and report its test accuracy.

python examples/mnist.py --fashion        # Debian's dataset-fashion-mnist, else a download
python examples/mnist.py --data FOLDER    # the four IDX files, gzipped or plain
python examples/mnist.py --resume         # goes on from mnist.ckpt, which a run saves as it goes
"""

import argparse
import math
import sys
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from tinygrad import Tensor, TinyJit, nn, no_grad
from tinygrad.errors import FileFormatError, StateError
from tinygrad.helpers import OutputFile, trange
from tinygrad.nn.datasets import DatasetError, mnist

BATCH, STEPS, LEARNING_RATE, WEIGHT_DECAY = 64, 2500, 2e-3, 0.05
TEST_BATCH = 100
SAVE_EVERY = 250  # steps


class ConvBlock:
    """A 3x3 convolution, batch norm and ReLU. The norm's shift stands in for a bias."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        self.conv = nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm(out_channels)

    def __call__(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(x)).relu()


class CNN:
    """Maps (batch, 1, 28, 28) uint8 images to the logits of ten classes."""

    def __init__(self) -> None:
        self.first = ConvBlock(1, 32)
        self.second = ConvBlock(32, 64)
        self.third = ConvBlock(64, 64)
        self.head = nn.Linear(64 * 7 * 7, 10)

    def __call__(self, images: Tensor) -> Tensor:
        x = self.first(images.float() / 255).max_pool2d()
        x = self.third(self.second(x)).max_pool2d()
        return self.head(x.flatten(1))


def make_train_step(model: CNN, optimizer: nn.optim.AdamW) -> Callable[[Tensor, Tensor], Tensor]:
    """Forward pass, backward pass and update, compiled once and then replayed."""

    @TinyJit
    def train_step(images: Tensor, labels: Tensor) -> Tensor:
        with Tensor.train():
            optimizer.zero_grad()
            loss = model(images).sparse_categorical_crossentropy(labels)
            loss.backward()
            optimizer.step()
        return loss

    return train_step


def shuffled_batches(count: int, rng: np.random.Generator) -> Iterator[Tensor]:
    """Endless batches of indices, in a new order every epoch."""
    size = min(BATCH, count)
    while True:
        order = rng.permutation(count).astype(np.int32)
        for first in range(0, count - size + 1, size):
            yield Tensor(order[first : first + size])


def train(
    model: CNN,
    images: Tensor,
    labels: Tensor,
    steps: int,
    seed: int,
    checkpoint: OutputFile,
    resume: bool,
) -> None:
    parameters = nn.state.get_parameters(model)
    optimizer = nn.optim.AdamW(parameters, lr=LEARNING_RATE, weight_decay=WEIGHT_DECAY)
    train_step = make_train_step(model, optimizer)
    parts, first = {"model": model, "optimizer": optimizer}, 0
    if resume:
        saved = nn.state.load_checkpoint(parts, checkpoint.path)
        first, seed = saved["step"], saved["seed"]
    batches = islice(shuffled_batches(len(images), np.random.default_rng(seed)), first, None)
    for step in (progress := trange(first, steps)):
        warm_up = min(1.0, 20 * (step + 1) / steps)
        optimizer.lr = LEARNING_RATE * warm_up * (1 + math.cos(math.pi * step / steps)) / 2
        picks = next(batches)
        loss = train_step(images[picks], labels[picks])
        progress.set_description(f"loss {loss.item():.3f}", refresh=False)
        if (step + 1) % SAVE_EVERY == 0 or step + 1 == steps:
            with checkpoint.saving() as path:
                nn.state.save_checkpoint(parts, path, {"step": step + 1, "seed": seed})


def accuracy(model: CNN, images: Tensor, labels: Tensor) -> float:
    @TinyJit
    def count_correct(images: Tensor, labels: Tensor) -> Tensor:
        return (model(images).argmax(axis=1) == labels).sum()

    batches = zip(images.split(TEST_BATCH), labels.split(TEST_BATCH), strict=True)
    with no_grad():
        return sum(count_correct(*batch).item() for batch in batches) / len(images)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a CNN on MNIST or Fashion-MNIST.")
    parser.add_argument("--fashion", action="store_true", help="clothes instead of digits")
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="read the IDX files from here")
    parser.add_argument("--steps", type=int, default=STEPS, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    parser.add_argument(
        "--checkpoint", type=Path, default="mnist.ckpt", help="default: %(default)s"
    )
    parser.add_argument("--resume", action="store_true", help="go on from the checkpoint")
    args = parser.parse_args()
    if min(args.steps, args.seed) < 0:
        parser.error("--steps and --seed cannot be negative")

    try:
        train_images, train_labels, test_images, test_labels = mnist(args.fashion, folder=args.data)
    except DatasetError as error:
        sys.exit(str(error))

    Tensor.manual_seed(args.seed)
    model, checkpoint = CNN(), OutputFile(args.checkpoint, args.resume)
    try:
        train(model, train_images, train_labels, args.steps, args.seed, checkpoint, args.resume)
    except (OSError, FileFormatError, StateError) as error:
        sys.exit(f"cannot use the checkpoint {args.checkpoint}: {error}")
    print(f"test accuracy: {accuracy(model, test_images, test_labels):.2%}")


if __name__ == "__main__":
    main()
