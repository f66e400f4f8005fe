"""Loops and function transforms, against JAX's and PyTorch's. Ours and JAX's are jitted.

Where the libraries spell the arithmetic alike they share its code, and `Kit` holds the rest.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from extra.bench.engines import CPU, JAX, TORCH, Engine
from extra.bench.rows.base import Array, Goal, Prepared, Row
from extra.bench.rows.overheads import write_our_bytecode

RATE = 0.1

Arrays = dict[str, Array]
Run = Callable[[], Array]


class Kit(NamedTuple):
    tensor: Callable[[Array], Any]
    jit: Callable[..., Any]
    ops: Any  # has tanh, exp and the like as functions
    scan: Any
    vmap: Any
    hessian: Any
    gradients: Callable[..., Any]  # of a function's value by all of its arguments


def kit_of(engine: Engine) -> Kit:
    if engine.library == "jax":
        import jax

        def by_jax(f: Any, *args: Any) -> Any:
            return jax.grad(f, range(len(args)))(*args)

        transforms = jax.lax.scan, jax.vmap, jax.hessian
        return Kit(jax.numpy.asarray, jax.jit, jax.numpy, *transforms, by_jax)
    if engine.library == "torch":
        import torch

        def by_torch(f: Any, *args: Any) -> Any:
            return torch.func.grad(f, tuple(range(len(args))))(*args)

        return Kit(torch.tensor, lambda f: f, torch, None, torch.vmap, torch.func.hessian, by_torch)
    import tinygrad
    from tinygrad import Tensor

    transforms = tinygrad.scan, tinygrad.vmap, tinygrad.hessian
    return Kit(Tensor, tinygrad.TinyJit, Tensor, *transforms, lambda f, *xs: f(*xs).gradient(*xs))


def _normal(scale: float, **shapes: tuple[int, ...]) -> Arrays:
    rng = np.random.default_rng(len(shapes))
    return {k: scale * rng.standard_normal(shape, np.float32) for k, shape in shapes.items()}


class LoopRow(Row):
    group = "loops"
    libraries: ClassVar[tuple[str, ...]] = ("tinygrad", "torch", "jax")
    default_engines: ClassVar[tuple[Engine, ...]] = (CPU, TORCH, JAX)
    goals: ClassVar[tuple[Goal, ...]] = (Goal(CPU, 1, (TORCH, JAX)),)
    tolerance, rounds = 1e-4, 5

    @abstractmethod
    def work(self, kit: Kit, *inputs: Any) -> Any:
        """Gives several tensors, of which the last is compared."""

    def make_run(self, engine: Engine, inputs: Arrays) -> Run:
        kit = kit_of(engine)
        given, work = list(map(kit.tensor, inputs.values())), kit.jit(lambda *x: self.work(kit, *x))
        return lambda: np.asarray(work(*given)[-1])

    def prepare(self, engine: Engine, inputs: Arrays) -> Prepared:
        run = self.make_run(engine, inputs)
        return Prepared(run, np.stack([run() for _ in range(3)]))


@dataclass(frozen=True)
class Recurrent(LoopRow):
    """A step of SGD on the squared error of all outputs. All hoist the input product."""

    kind: str
    steps: int
    batch: int
    width: int

    goals = (Goal(CPU, 1.2, (TORCH, JAX)),)

    @property
    def name(self) -> str:
        return f"loops {self.kind} of {self.width}, batch {self.batch}, {self.steps} steps"

    def make_inputs(self) -> Arrays:
        rows, n = {"LSTM": 4, "GRU": 3}[self.kind] * self.width, self.width
        shapes = {
            "weight_ih": (rows, n),
            "weight_hh": (rows, n),
            "bias_ih": (rows,),
            "bias_hh": (rows,),
        }
        data = _normal(1, x=(self.steps, self.batch, n), y=(self.steps, self.batch, n))
        return _normal(0.5 * n**-0.5, **shapes) | data

    def make_run(self, engine: Engine, inputs: Arrays) -> Run:
        kit = kit_of(engine)
        *weights, x, y = map(kit.tensor, inputs.values())
        if engine.library == "jax":
            step = kit.jit(lambda *given: self.work(kit, *given))

            def run() -> Array:
                *weights[:], loss = step(*weights, x, y)
                return np.asarray(loss)

            return run
        state = {f"{name}_l0": weight for name, weight in zip(inputs, weights, strict=False)}
        train = self._torch_step(state) if engine.library == "torch" else self._our_step(state)
        return lambda: np.array(train(x, y).item())

    def _our_step(self, state: dict[str, Any]) -> Any:
        from tinygrad import Tensor, TinyJit, nn

        model = getattr(nn, self.kind)(self.width, self.width)
        nn.state.load_state_dict(model, state, verbose=False)
        optimizer = nn.optim.SGD(nn.state.get_parameters(model), RATE)
        return TinyJit(Tensor.train()(lambda x, y: _train(model, optimizer, x, y)))

    def _torch_step(self, state: dict[str, Any]) -> Any:
        import torch

        model = getattr(torch.nn, self.kind)(self.width, self.width)
        model.load_state_dict(state)
        optimizer = torch.optim.SGD(model.parameters(), RATE)
        return lambda x, y: _train(model, optimizer, x, y)

    def work(self, kit: Kit, *inputs: Any) -> Any:
        """JAX's."""
        import jax

        (*weights, x, y), sigmoid, tanh = inputs, jax.nn.sigmoid, kit.ops.tanh

        def loss_of(weights: Any) -> Any:
            w_input, w_hidden, b_input, b_hidden = weights

            def lstm(state: Any, given: Any) -> Any:
                i, f, g, o = kit.ops.split(given + state[0] @ w_hidden.T + b_hidden, 4, -1)
                c = sigmoid(f) * state[1] + sigmoid(i) * tanh(g)
                return (h := sigmoid(o) * tanh(c), c), h

            def gru(h: Any, given: Any) -> Any:
                a, b = kit.ops.split(given, 3, -1), kit.ops.split(h @ w_hidden.T + b_hidden, 3, -1)
                new = tanh(a[2] + sigmoid(a[0] + b[0]) * b[2])
                return (h := new + sigmoid(a[1] + b[1]) * (h - new)), h

            zeros = kit.ops.zeros_like(y[0])
            step, first = (lstm, (zeros, zeros)) if self.kind == "LSTM" else (gru, zeros)
            return ((kit.scan(step, first, x @ w_input.T + b_input)[1] - y) ** 2).mean()

        loss, gradients = jax.value_and_grad(loss_of)(weights)
        return *(w - RATE * g for w, g in zip(weights, gradients, strict=True)), loss


def _train(model: Any, optimizer: Any, x: Any, y: Any) -> Any:
    optimizer.zero_grad()
    loss = (model(x)[0] - y).square().mean()
    loss.backward()
    optimizer.step()
    return loss


class AgainstScan(LoopRow):
    libraries, default_engines, goals = ("tinygrad", "jax"), (CPU, JAX), (Goal(CPU, 1, (JAX,)),)


@dataclass(frozen=True)
class StateSpace(AgainstScan):
    """The recurrence of a selective state-space model, with 16 states for each channel."""

    steps: int
    batch: int
    width: int
    has_gradient: bool = False

    @property
    def name(self) -> str:
        size = f"{self.width}, batch {self.batch}, {self.steps} steps"
        return f"loops state space of {size}" + ", gradient" * self.has_gradient

    def make_inputs(self) -> Arrays:
        wide, narrow = ((self.steps, self.batch, n) for n in (self.width, 16))
        found = _normal(1, x=wide, dt=wide, b=narrow, c=narrow, a=(self.width, 16))
        return found | {"dt": abs(found["dt"]) / 10, "a": -abs(found["a"]) - 0.1}

    def work(self, kit: Kit, *inputs: Any) -> Any:
        def outputs(x: Any, dt: Any, b: Any, c: Any, a: Any) -> Any:
            def step(h: Any, given: Any) -> Any:
                x, dt, b, c = given
                h = kit.ops.exp(dt[..., None] * a) * h + (dt * x)[..., None] * b[:, None]
                return h, (h * c[:, None]).sum(-1)

            return kit.scan(step, kit.ops.zeros((self.batch, self.width, 16)), (x, dt, b, c))[1]

        if self.has_gradient:
            return kit.gradients(lambda *given: (outputs(*given) ** 2).mean(), *inputs)
        return [outputs(*inputs)]


@dataclass(frozen=True)
class Rollout(AgainstScan):
    """Runge-Kutta steps of a neural ODE in 4 dimensions, and the gradient by its weights."""

    steps: int
    batch: int
    width: int

    @property
    def name(self) -> str:
        return f"loops rk4 through {self.width}, batch {self.batch}, {self.steps} steps"

    def make_inputs(self) -> Arrays:
        n = self.width
        return _normal(1, x=(self.batch, 4)) | _normal(n**-0.5, w=(4, n), b=(n,), v=(n, 4))

    def work(self, kit: Kit, *inputs: Any) -> Any:
        first, dt = inputs[0], 1 / self.steps

        def loss(w: Any, b: Any, v: Any) -> Any:
            def slope(x: Any) -> Any:
                return kit.ops.tanh(x @ w + b) @ v

            def step(x: Any, _: None) -> Any:
                k2 = slope(x + dt / 2 * (k1 := slope(x)))
                k4 = slope(x + dt * (k3 := slope(x + dt / 2 * k2)))
                return (x := x + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)), x

            return (kit.scan(step, first, None, length=self.steps)[1] ** 2).mean()

        return kit.gradients(loss, *inputs[1:])


@dataclass(frozen=True)
class FirstCall(AgainstScan):
    """From arrays in memory to the first result, with empty caches."""

    row: LoopRow

    rounds, is_cold, tolerance = 3, True, 1e-3

    @property
    def name(self) -> str:
        return self.row.name.replace("loops", "loops first call,", 1)

    def make_inputs(self) -> Any:
        write_our_bytecode()
        return self.row.make_inputs()

    def work(self, kit: Kit, *inputs: Any) -> Any:
        return self.row.work(kit, *inputs)

    def prepare(self, engine: Engine, inputs: Arrays) -> Prepared:
        return Prepared(self.row.make_run(engine, inputs), np.empty(0))


class PerSample(LoopRow):
    name = "loops per-sample gradients of a cnn, batch 64"

    def make_inputs(self) -> Arrays:
        weights = _normal(0.1, first=(16, 1, 3, 3), second=(32, 16, 3, 3), head=(32 * 7 * 7, 10))
        labels = np.eye(10, dtype=np.float32)[np.arange(64) % 10]
        return _normal(1, images=(64, 1, 1, 28, 28)) | {"labels": labels} | weights

    def make_run(self, engine: Engine, inputs: Arrays) -> Run:
        run = super().make_run(engine, inputs)
        return lambda: run()[0]

    def work(self, kit: Kit, *inputs: Any) -> Any:
        def of_one(image: Any, label: Any) -> Any:
            def loss(first: Any, second: Any, head: Any) -> Any:
                logits = _block(_block(image, first), second).reshape(-1) @ head
                return kit.ops.log(kit.ops.exp(logits).sum()) - (logits * label).sum()

            return kit.gradients(loss, *inputs[2:])[::-1]

        return kit.vmap(of_one)(*inputs[:2])


def _block(x: Any, filters: Any) -> Any:
    """A 3x3 convolution, a ReLU and a 2x2 pool."""
    if hasattr(x, "conv2d"):
        return x.conv2d(filters, padding=1).relu().avg_pool2d(2)
    if hasattr(x, "relu"):
        from torch.nn import functional

        return functional.avg_pool2d(functional.conv2d(x, filters, padding=1).relu(), 2)
    import jax

    x = jax.nn.relu(jax.lax.conv(x, filters, (1, 1), "SAME"))
    return x.reshape(*x.shape[:2], x.shape[2] // 2, 2, -1, 2).mean((3, 5))


class Hessian(LoopRow):
    name = "loops hessian of 200 parameters, 256 samples"

    def make_inputs(self) -> Arrays:
        return _normal(1, x=(256, 9), y=(256,)) | _normal(0.3, parameters=(200,))

    def work(self, kit: Kit, *inputs: Any) -> Any:
        x, y, parameters = inputs

        def loss(p: Any) -> Any:
            return ((kit.ops.tanh(x @ p[:180].reshape(9, 20)) @ p[180:] - y) ** 2).mean()

        return [kit.hessian(loss)(parameters)]


@dataclass(frozen=True)
class Factorisation(LoopRow):
    """The answer is the sizes of R's elements, or the singular values."""

    op: str

    libraries, default_engines, goals = ("tinygrad", "torch"), (CPU, TORCH), ()

    @property
    def name(self) -> str:
        return f"loops {self.op} 200x200"

    def make_inputs(self) -> Arrays:
        return _normal(1, a=(200, 200))

    def work(self, kit: Kit, *inputs: Any) -> Any:
        factors = getattr(getattr(kit.ops, "linalg", kit.ops), self.op)(*inputs)
        return [*factors, abs(factors[1])]
