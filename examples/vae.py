"""Train a variational autoencoder on Fashion-MNIST, and write a picture of its samples.

python examples/vae.py                    # writes vae.png; needs the extra `examples`
python examples/vae.py --data FOLDER      # the four IDX files, gzipped or plain
python examples/vae.py --resume           # goes on from vae.ckpt, which a run saves as it goes

The method is that of Kingma and Welling, "Auto-Encoding Variational Bayes" (2014).
"""

import argparse
import sys
from itertools import pairwise
from pathlib import Path

from tinygrad import Tensor, TinyJit, nn, no_grad
from tinygrad.errors import FileFormatError, StateError
from tinygrad.helpers import OutputFile, trange
from tinygrad.nn.datasets import DatasetError, mnist

try:
    from matplotlib.image import imsave
except ImportError as error:
    sys.exit(f'{error}. In the project\'s folder, run: pip install ".[examples]"')

SIDE, HIDDEN, LATENT = 28, 400, 12
BATCH, STEPS, LEARNING_RATE = 128, 6000, 2e-3
SAVE_EVERY = 500  # steps
ROWS, COLUMNS, ZOOM = 8, 12, 3  # of the picture


class Perceptron:
    def __init__(self, *widths: int) -> None:
        *self.hidden, self.out = (nn.Linear(*pair) for pair in pairwise(widths))

    def __call__(self, x: Tensor) -> Tensor:
        for layer in self.hidden:
            x = layer(x).silu()
        return self.out(x)


class VAE:
    def __init__(self) -> None:
        self.encoder = Perceptron(SIDE * SIDE, HIDDEN, 2 * LATENT)
        self.decoder = Perceptron(LATENT, HIDDEN, HIDDEN, SIDE * SIDE)

    def loss(self, images: Tensor) -> Tensor:
        """The negative evidence lower bound of uint8 images, in nats per image."""
        pixels = images.flatten(1) / 255
        mean, log_variance = self.encoder(pixels).chunk(2, dim=1)
        codes = mean + mean.randn_like() * (log_variance / 2).exp()
        mismatch = self.decoder(codes).binary_crossentropy_logits(pixels, reduction="sum")
        divergence = (mean.square() + log_variance.exp() - log_variance - 1).sum() / 2
        return (mismatch + divergence) / len(images)

    def sample(self, count: int) -> Tensor:
        """New images, with pixels from 0 to 1, decoded from draws of the prior."""
        logits = self.decoder(Tensor.randn(count, LATENT))
        return logits.sigmoid().reshape(count, SIDE, SIDE)


def train(model: VAE, images: Tensor, steps: int, checkpoint: OutputFile, resume: bool) -> None:
    optimizer = nn.optim.Adam(nn.state.get_parameters(model), lr=LEARNING_RATE)
    schedule = nn.optim.CosineAnnealingLR(optimizer, steps, warmup_steps=steps // 20)

    @TinyJit
    @Tensor.train()
    def train_step() -> Tensor:
        optimizer.zero_grad()
        loss = model.loss(images[Tensor.randint(BATCH, high=len(images))]).backward()
        optimizer.step()
        schedule.step()
        return loss

    parts = {"model": model, "optimizer": optimizer, "schedule": schedule}
    first = nn.state.load_checkpoint(parts, checkpoint.path)["step"] if resume else 0
    for step in (progress := trange(first, steps)):
        progress.set_description(f"loss {train_step().item():.1f}", refresh=False)
        if (step + 1) % SAVE_EVERY == 0 or step + 1 == steps:
            with checkpoint.saving() as path:
                nn.state.save_checkpoint(parts, path, {"step": step + 1})


def write_grid(samples: Tensor, path: Path) -> None:
    grid = samples.reshape(ROWS, COLUMNS, SIDE, SIDE).transpose(1, 2).reshape(ROWS * SIDE, -1)
    zoomed = grid.numpy().repeat(ZOOM, axis=0).repeat(ZOOM, axis=1)
    imsave(path, zoomed, cmap="gray", vmin=0, vmax=1)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a VAE on Fashion-MNIST and draw from it.")
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="read the IDX files from here")
    parser.add_argument("--out", type=Path, default="vae.png", help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=STEPS, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    parser.add_argument("--checkpoint", type=Path, default="vae.ckpt", help="default: %(default)s")
    parser.add_argument("--resume", action="store_true", help="go on from the checkpoint")
    args = parser.parse_args()
    if args.steps < 1:
        parser.error("--steps must be at least 1")
    checkpoint, picture = OutputFile(args.checkpoint, args.resume), OutputFile(args.out)
    if args.out.suffix.lower() != ".png" or not picture.path.parent.is_dir():
        sys.exit(f"cannot write {args.out}. Name a .png file in a folder that exists")
    try:
        train_images, _, test_images, _ = mnist(fashion=True, folder=args.data)
    except DatasetError as error:
        sys.exit(str(error))

    Tensor.manual_seed(args.seed)
    model = VAE()
    try:
        train(model, train_images, args.steps, checkpoint, args.resume)
    except (OSError, FileFormatError, StateError) as error:
        sys.exit(f"cannot use the checkpoint {args.checkpoint}: {error}")
    with no_grad():
        print(f"test loss: {model.loss(test_images).item():.1f} nats per image")
        with picture.saving() as path:
            write_grid(model.sample(ROWS * COLUMNS), path)
    print(f"wrote {args.out}")


if __name__ == "__main__":
    main()
