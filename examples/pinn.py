"""Solve a damped oscillator with a physics-informed network, and plot it beside the exact solution.

python examples/pinn.py                   # writes pinn.png; needs the extra `examples`
python examples/pinn.py --resume          # goes on from pinn.ckpt, which a run saves as it goes

The network u(t) sees no solution. Its loss is how far its own derivatives are from

    u'' + 2 DAMPING u' + FREQUENCY^2 u = 0,    u(0) = 1,    u'(0) = 0

so training differentiates a second derivative once more, with respect to the weights.
"""

import argparse
import math
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tinygrad import Tensor, TinyJit, nn, no_grad
from tinygrad.errors import FileFormatError, StateError
from tinygrad.helpers import OutputFile, trange

try:
    from matplotlib.figure import Figure
except ImportError as error:
    sys.exit(f'{error}. In the project\'s folder, run: pip install ".[examples]"')

DAMPING, FREQUENCY = 2.0, 20.0  # a little over three swings while t goes from 0 to 1
WIDTH, POINTS, STEPS, LEARNING_RATE = 32, 128, 4000, 1e-2
SAVE_EVERY = 500  # steps

Curve = NDArray[np.float64]


class Solution:
    """Maps times of shape (points, 1) to positions."""

    def __init__(self) -> None:
        self.waves = nn.Linear(1, WIDTH)
        self.hidden = nn.Linear(WIDTH, WIDTH)
        self.out = nn.Linear(WIDTH, 1)

    def __call__(self, t: Tensor) -> Tensor:
        phase = t * FREQUENCY  # in this unit the solution's slopes are about 1
        free = self.out(self.hidden(self.waves(phase).sin()).tanh())
        return 1 + phase.tanh().square() * free  # meets both initial conditions, whatever `free` is


def residual(model: Solution, t: Tensor) -> Tensor:
    """The equation's left side. Each u depends on its own t alone, so a sum gives all slopes."""
    u = model(t)
    (velocity,) = u.sum().gradient(t)
    (acceleration,) = velocity.sum().gradient(t)
    return (acceleration + 2 * DAMPING * velocity) / FREQUENCY**2 + u


def train(model: Solution, steps: int, checkpoint: OutputFile, resume: bool) -> None:
    optimizer = nn.optim.Adam(nn.state.get_parameters(model))
    schedule = nn.optim.OneCycleLR(optimizer, LEARNING_RATE, steps)

    @TinyJit
    @Tensor.train()
    def train_step() -> Tensor:
        optimizer.zero_grad()
        loss = residual(model, Tensor.rand(POINTS, 1)).square().mean().backward()
        optimizer.step()
        schedule.step()
        return loss

    parts = {"model": model, "optimizer": optimizer, "schedule": schedule}
    first = nn.state.load_checkpoint(parts, checkpoint.path)["step"] if resume else 0
    for step in (progress := trange(first, steps)):
        progress.set_description(f"loss {train_step().item():.1e}", refresh=False)
        if (step + 1) % SAVE_EVERY == 0 or step + 1 == steps:
            with checkpoint.saving() as path:
                nn.state.save_checkpoint(parts, path, {"step": step + 1})


def exact(t: Curve) -> Curve:
    damped = math.sqrt(FREQUENCY**2 - DAMPING**2)
    return np.exp(-DAMPING * t) * (np.cos(damped * t) + DAMPING / damped * np.sin(damped * t))


def plot(t: Curve, learnt: Curve, path: Path) -> None:
    figure = Figure(figsize=(8, 5), layout="constrained")
    curves, errors = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    curves.plot(t, exact(t), color="silver", linewidth=5, label="exact")
    curves.plot(t, learnt, "--", label="network")
    curves.set(title="A damped oscillator, learnt from its equation alone", ylabel="u(t)")
    curves.legend()
    errors.plot(t, learnt - exact(t))
    errors.set(xlabel="t", ylabel="error")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description="Solve a damped oscillator with a network.")
    parser.add_argument("--out", type=Path, default="pinn.png", help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=STEPS, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    parser.add_argument("--checkpoint", type=Path, default="pinn.ckpt", help="default: %(default)s")
    parser.add_argument("--resume", action="store_true", help="go on from the checkpoint")
    args = parser.parse_args()
    if args.steps < 1:
        parser.error("--steps must be at least 1")
    checkpoint, picture = OutputFile(args.checkpoint, args.resume), OutputFile(args.out)
    if args.out.suffix.lower() != ".png" or not picture.path.parent.is_dir():
        sys.exit(f"cannot write {args.out}. Name a .png file in a folder that exists")

    Tensor.manual_seed(args.seed)
    model = Solution()
    try:
        train(model, args.steps, checkpoint, args.resume)
    except (OSError, FileFormatError, StateError) as error:
        sys.exit(f"cannot use the checkpoint {args.checkpoint}: {error}")

    t = np.linspace(0, 1, 400)
    with no_grad():
        learnt = model(Tensor(t[:, None], dtype="float32")).numpy()[:, 0]
    print(f"largest error: {abs(learnt - exact(t)).max():.5f}")
    with picture.saving() as path:
        plot(t, learnt, path)
    print(f"wrote {args.out}")


if __name__ == "__main__":
    main()
