"""Fit a Gaussian process to noisy samples of a curve, and plot its posterior.

python examples/gaussian_process.py       # writes gaussian_process.png; needs the extra `examples`

The kernel's length, its height and the noise are those under which the samples are most likely.
"""

import argparse
import math
import sys
from pathlib import Path

import numpy as np

from tinygrad import Tensor, TinyJit, nn, no_grad
from tinygrad.helpers import OutputFile

try:
    from matplotlib.figure import Figure
except ImportError as error:
    sys.exit(f'{error}. In the project\'s folder, run: pip install ".[examples]"')

NOISE, REACH = 0.2, 4.0
JITTER = 1e-6  # keeps the covariance positive definite, however small the fitted noise gets


def curve(x: Tensor) -> Tensor:
    return (2 * x).sin() + x / 2


class Process:
    def __init__(self, x: Tensor, y: Tensor) -> None:
        self.x, self.y = x, y
        self.logs = Tensor.zeros(3, dtype=x.dtype)  # of the length, the height and the noise

    def kernel(self, a: Tensor, b: Tensor) -> Tensor:
        length, height, _ = self.logs.exp()
        return height.square() * (-((a[:, None] - b) / length).square() / 2).exp()

    def factor(self) -> Tensor:
        noise = (2 * self.logs[2]).exp() + JITTER
        return (self.kernel(self.x, self.x) + noise * Tensor.eye(len(self.x))).cholesky()

    def surprise(self) -> Tensor:
        """Minus the log marginal likelihood, for each sample."""
        factor = self.factor()
        whitened = factor.solve_triangular(self.y, upper=False)
        return (whitened.square() / 2 + factor.diagonal().log()).mean() + math.log(math.tau) / 2

    @no_grad()
    def posterior(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the standard deviation of the curve."""
        factor = self.factor()
        explained = factor.solve_triangular(self.kernel(self.x, x), upper=False)
        variance = (2 * self.logs[1]).exp() - explained.square().sum(0)
        return factor.solve_triangular(self.y, upper=False) @ explained, variance.relu().sqrt()


def fit(process: Process) -> None:
    optimizer = nn.optim.LBFGS([process.logs], max_iter=50, line_search_fn="strong_wolfe")

    @TinyJit
    def closure() -> Tensor:
        optimizer.zero_grad()
        return process.surprise().backward()

    optimizer.step(closure)


def plot(process: Process, x: Tensor, path: Path) -> None:
    places, (mean, spread) = x.numpy(), map(np.asarray, process.posterior(x))
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.subplots()
    axes.fill_between(places, mean - 2 * spread, mean + 2 * spread, alpha=0.3, label="95%")
    axes.plot(places, mean, label="posterior mean")
    axes.plot(places, curve(x).numpy(), "--", color="gray", label="true curve")
    axes.plot(process.x.numpy(), process.y.numpy(), "k.", label="samples")
    axes.legend()
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description="Fit a Gaussian process, and plot its posterior.")
    parser.add_argument("--out", type=Path, default="gaussian_process.png", help="%(default)s")
    parser.add_argument("--samples", type=int, default=100, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    args = parser.parse_args()
    if args.samples < 2:
        parser.error("--samples must be at least 2")
    picture = OutputFile(args.out)
    if args.out.suffix.lower() != ".png" or not picture.path.parent.is_dir():
        sys.exit(f"cannot write {args.out}. Name a .png file in a folder that exists")

    Tensor.manual_seed(args.seed)
    x = Tensor.uniform(args.samples, low=-REACH, high=REACH, dtype="float64").realize()
    process = Process(x, (curve(x) + NOISE * Tensor.randn(args.samples)).realize())
    fit(process)
    for name, value in zip(("length", "height", "noise"), process.logs.exp().tolist(), strict=True):
        print(f"{name}: {value:.3f}")
    with picture.saving() as path:
        plot(process, Tensor.linspace(-REACH - 1, REACH + 1, 400, dtype="float64"), path)
    print(f"wrote {args.out}")


if __name__ == "__main__":
    main()
