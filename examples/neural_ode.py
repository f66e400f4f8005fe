"""Learn a pendulum's equation of motion from short recordings, as a neural ODE.

python examples/neural_ode.py

A network gives the slope of the state (angle, speed). Training differentiates through a `scan` of
Runge-Kutta steps. At the end, the same network predicts a swing ten times as long as any it saw.
"""

import argparse
from collections.abc import Callable

from tinygrad import Tensor, TinyJit, jacobian, nn, no_grad, scan
from tinygrad.helpers import trange

GRAVITY, FRICTION, DT = 4.0, 0.3, 0.05
WIDTH, BATCH, RECORDED, STEPS, LEARNING_RATE = 32, 64, 20, 1500, 2e-2

Slope = Callable[[Tensor], Tensor]


def pendulum(state: Tensor) -> Tensor:
    angle, speed = state.unbind(-1)
    slope: Tensor = Tensor.stack(speed, -GRAVITY * angle.sin() - FRICTION * speed, dim=-1)
    return slope


class Field:
    def __init__(self) -> None:
        self.layers = [nn.Linear(2, WIDTH), nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 2)]

    def __call__(self, state: Tensor) -> Tensor:
        first, second, last = self.layers
        return last(second(first(state).tanh()).tanh())


def rollout(slope: Slope, start: Tensor, steps: int) -> Tensor:
    """The state after each step."""

    def step(state: Tensor, _: None) -> tuple[Tensor, Tensor]:
        k1 = slope(state)
        k2 = slope(state + DT / 2 * k1)
        k3 = slope(state + DT / 2 * k2)
        k4 = slope(state + DT * k3)
        state = state + DT / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return state, state

    states: Tensor = scan(step, start, length=steps)[1]
    return states


def train(field: Field, steps: int) -> None:
    optimizer = nn.optim.Adam(nn.state.get_parameters(field))
    schedule = nn.optim.OneCycleLR(optimizer, LEARNING_RATE, steps)

    @TinyJit
    @Tensor.train()
    def train_step() -> Tensor:
        optimizer.zero_grad()
        start = Tensor.uniform(BATCH, 2, low=-2, high=2)
        error = rollout(field, start, RECORDED) - rollout(pendulum, start, RECORDED)
        loss = error.square().mean().backward()
        optimizer.step()
        schedule.step()
        return loss

    for _ in (progress := trange(steps)):
        progress.set_description(f"loss {train_step().item():.1e}", refresh=False)


def main() -> None:
    parser = argparse.ArgumentParser(description="Learn a pendulum's motion as a neural ODE.")
    parser.add_argument("--steps", type=int, default=STEPS, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    args = parser.parse_args()
    if args.steps < 1:
        parser.error("--steps must be at least 1")

    Tensor.manual_seed(args.seed)
    train(field := Field(), args.steps)
    with no_grad():
        start, length = Tensor([1.5, 0.0]), 10 * RECORDED
        error = (rollout(field, start, length) - rollout(pendulum, start, length)).abs().max()
        gravity, friction = (-jacobian(field)(Tensor.zeros(2))[1]).tolist()
    print(f"largest error: {error.item():.4f} over {length} steps")
    print(f"gravity: {gravity:.2f} (truly {GRAVITY}), friction: {friction:.2f} (truly {FRICTION})")


if __name__ == "__main__":
    main()
