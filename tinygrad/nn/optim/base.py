"""What all optimizers share: the parameters, the learning rate, and the float32 master copies.

A step writes to the parameters, in place where nothing needs their old values.
"""

from __future__ import annotations

from collections.abc import Iterable

from tinygrad.config import Scope, no_grad
from tinygrad.dtype import DType, dtypes, widened
from tinygrad.nn import checks
from tinygrad.tensor import Tensor
from tinygrad.tensor.writing import atomic


class Optimizer:
    """The base of all optimizers. It marks the unmarked tensors in `params`, and trains those.

    Tensors that opted out, and integer ones, go in `buffers`. A float16 or bfloat16 parameter is
    updated in a float32 copy, so that steps too small for its own type still add up.

    >>> opt = nn.optim.SGD(nn.state.get_parameters(nn.BatchNorm(4)))
    >>> len(opt.params), len(opt.buffers)
    (2, 3)
    """

    def __init__(self, params: Iterable[Tensor], lr: float) -> None:
        name, tensors = type(self).__name__, checks.distinct_tensors(self, params)
        lr = checks.number(self, "lr", lr)
        self.params = [t for t in tensors if t.requires_grad is not False and t.dtype.is_float]
        if not self.params:
            raise ValueError(f"{name}: there are no parameters to train")
        device = _common_device(name, self.params)
        if not all(param.is_leaf for param in self.params):
            raise ValueError(
                f"{name}: a parameter is computed from a marked tensor, so it gets no gradient. "
                "Mark it after the computation, or pass its detach()"
            )
        for param in self.params:
            param.requires_grad = True
        # Running statistics and the like are realized with each step, so that they never lag.
        self.buffers = [tensor for tensor in tensors if not tensor.requires_grad]
        is_double = any(param.dtype is dtypes.float64 for param in self.params)
        dtype = dtypes.float64 if is_double else dtypes.float32
        # Kept under the property's own name, which is then its name in a state dict.
        vars(self)["lr"] = Tensor([lr], device, dtype, requires_grad=False)
        self.master = {n: _in_float32(p) for n, p in enumerate(self.params) if p.dtype.is_half}

    @property
    def lr(self) -> Tensor:
        """The learning rate. It is a tensor, so a jitted step sees each new value.

        >>> opt = nn.optim.SGD([Tensor([1.0])])
        >>> opt.lr = 0.5
        >>> opt.lr.item()
        0.5
        """
        rate: Tensor = vars(self)["lr"]
        return rate

    @lr.setter
    def lr(self, value: float | Tensor) -> None:
        rate = self.lr
        with no_grad():
            if not isinstance(value, Tensor):
                rate.assign(checks.number(self, "lr", value))
            elif value is not rate:
                rate.assign(value.to(rate.device))

    def zero_grad(self) -> None:
        """Forget the gradients, which `backward` would otherwise add to.

        >>> opt = nn.optim.SGD([w := Tensor([1.0])])
        >>> loss = w.sum().backward()
        >>> opt.zero_grad()
        >>> w.grad is None
        True
        """
        for param in self.params:
            param.grad = None

    @atomic
    def step(self) -> None:
        """Update each parameter that has a gradient. Raises outside training mode.

        >>> opt = nn.optim.SGD([w := Tensor([1.0])], lr=0.25)
        >>> loss = w.square().sum().backward()
        >>> with Tensor.train():
        ...     opt.step()
        >>> w.item()
        0.5
        """
        try:
            Tensor.realize(*self.schedule_step())
        except MemoryError:
            for tensor in self.buffers:  # statistics of a batch that can never be computed
                tensor._drop_step()
            raise

    @atomic
    def schedule_step(self) -> list[Tensor]:
        """Make the writes of `step`, and give the tensors to realize, with the loss for example.

        >>> opt = nn.optim.SGD([w := Tensor([1.0])], lr=0.25)
        >>> with Tensor.train():
        ...     loss = w.square().sum().backward().realize(*opt.schedule_step())
        >>> loss.item(), w.item()
        (1.0, 0.5)
        """
        if not Tensor.training:
            raise RuntimeError(
                f"{type(self).__name__}.step: not in training mode. "
                "Wrap the step in `with Tensor.train():` or `with Context(TRAINING=1):`"
            )
        return self._write_step()

    @Scope(recording=False, stepping=True)
    def _write_step(self) -> list[Tensor]:
        written = [self.lr, *self.buffers]
        lr = self.lr.reshape()
        written += self._begin([param.grad is not None for param in self.params])
        for number, param in enumerate(self.params):
            if (grad := param.grad) is None:
                continue
            value = self._exact_value(number)
            new, state = self._update(number, value, grad.cast(value.dtype), lr.cast(value.dtype))
            written += [param.assign(new), *state]
            if param.dtype.is_half:
                written.append(self.master[number].assign(new))
        return written

    def _exact_value(self, number: int) -> Tensor:
        """A half's master copy, but for elements that no longer round to it: those were written."""
        param = self.params[number]
        if not param.dtype.is_half:
            return param
        if number not in self.master:  # it became a half after this optimizer was made
            self.master[number] = _in_float32(param)
        master = self.master[number]
        return (master.cast(param.dtype) == param).where(master, param.float())

    def _zeros(self, shape: tuple[int, ...], dtype: DType) -> Tensor:
        """State is kept in at least float32."""
        return Tensor.zeros(shape, device=self.lr.device, dtype=widened(dtype), requires_grad=False)

    def _zeros_per_param(self) -> list[Tensor]:
        return [p.zeros_like(dtype=widened(p.dtype), requires_grad=False) for p in self.params]

    def _begin(self, is_updated: list[bool]) -> list[Tensor]:
        """Write the state that all parameters have in common, and give it."""
        return []

    def _update(
        self, number: int, value: Tensor, grad: Tensor, lr: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """The next value of parameter `number`, and the state that was written on the way."""
        raise NotImplementedError(f"{type(self).__name__}: use a subclass, such as SGD or Adam")


def _common_device(name: str, params: list[Tensor]) -> str | tuple[str, ...]:
    """Where the learning rate goes. Sharded parameters may stand beside unsharded ones."""
    devices = sorted({param.device for param in params}, key=str)
    single = [device for device in devices if isinstance(device, str)]
    if len(single) > 1 or len(devices) - len(single) > 1:
        raise ValueError(
            f"{name}: the parameters are on different devices: {', '.join(map(str, devices))}. "
            "Use one optimizer for each, in an OptimizerGroup"
        )
    return (single or devices)[0]


def _in_float32(param: Tensor) -> Tensor:
    return Tensor(param, dtype=dtypes.float32, requires_grad=False)


def lengths(*tensors: Tensor) -> list[Tensor]:
    """The Euclidean norm of each. An optimizer whose state is sharded has its own `_lengths`."""
    return [x.square().sum().sqrt() for x in tensors]
