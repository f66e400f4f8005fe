"""What all optimizers share: the parameters, the learning rate, and the float32 master copies.

A step writes to the parameters, in place where nothing needs their old values.

A tensor's number, and so its name in a state dict, is fixed when the optimizer is built: first
those that could be trained then, and after them the rest. Freezing and unfreezing move nothing.

    params.2   ->  m.2, v.2, master.2            lazy zeros until its first step
    buffers.1  ->  unfrozen.1.m, unfrozen.1.v    absent until its first step
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import TypedDict

from tinygrad.config import Scope, no_grad
from tinygrad.device import Device
from tinygrad.dtype import DType, dtypes, widened
from tinygrad.mesh import DeviceLike
from tinygrad.nn import checks
from tinygrad.tensor import Tensor
from tinygrad.tensor.writing import atomic


class Placement(TypedDict, total=False):
    device: DeviceLike | None
    fused: bool


class Optimizer:
    """The base of all optimizers. It marks the unmarked tensors in `params`, and trains those.

    A tensor that has opted out is left alone until it is marked again. A float16 or bfloat16
    parameter is updated in a float32 copy, so that steps too small for its own type still add up.
    `device` keeps the state and does the arithmetic, if not the parameters' own. `fused` changes
    nothing, since a step is always one schedule.

    >>> opt = nn.optim.SGD(nn.state.get_parameters(nn.BatchNorm(4)))
    >>> len(opt.params), len(opt.buffers)
    (2, 3)
    """

    _schedule: object = None  # stands for the newest schedule that sets the rate
    _is_apart = False  # whether its state is on another device than the parameters

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float,
        *,
        device: DeviceLike | None = None,
        fused: bool = False,
    ) -> None:
        name, given = type(self).__name__, checks.tensors(self, params)
        tensors, lr = checks.distinct_tensors(self, given), checks.number(self, "lr", lr)
        trained = [tensor for tensor in tensors if tensor.is_param]
        if not trained:
            raise ValueError(
                f"{name}: there are no parameters to train. "
                "To start with all of them frozen, freeze them after building the optimizer"
            )
        own = _common_device(name, trained)
        if device is not None and Device._name(device) != Device._name(own):
            if not all(isinstance(x, str) for x in (device, *(p.device for p in trained))):
                raise ValueError(f"{name}: only unsharded parameters can have state on {device}")
            self._is_apart = True
        if not all(param.is_leaf for param in trained):
            raise ValueError(
                f"{name}: a parameter is computed from a marked tensor, so it gets no gradient. "
                "Mark it after the computation, or pass its detach()"
            )
        for param in trained:
            param.requires_grad = True
        is_double = any(param.dtype is dtypes.float64 for param in trained)
        dtype = dtypes.float64 if is_double else dtypes.float32
        # Each is kept under its property's own name, which is then its name in a state dict.
        vars(self).update(
            params=trained,
            buffers=[tensor for tensor in tensors if not tensor.requires_grad],
            lr=Tensor([lr], device if self._is_apart else own, dtype, requires_grad=False),
        )
        self.master = {
            n: _in_float32(self._near(p)) for n, p in enumerate(trained) if p.dtype.is_half
        }
        self.unfrozen: dict[int, dict[str, Tensor]] = {}
        # For loading: the tensors as they were given, repeats included, and when that was.
        numbers = {id(tensor): number for number, tensor in enumerate(self._tensors())}
        self._given = tuple(numbers[id(tensor)] for tensor in given)
        self._serial = self.lr.uop.serial

    @property
    def params(self) -> list[Tensor]:
        """The tensors that could be trained at the start, and then those unfrozen since.

        >>> opt = nn.optim.SGD([Tensor([1.0]), w := Tensor([2.0], requires_grad=False)])
        >>> w.requires_grad = True
        >>> len(opt.params)
        2
        """
        first: list[Tensor] = vars(self)["params"]
        later = [tensor for tensor in self._others() if _is_unfrozen(tensor)]
        return first + later if later else first

    @params.setter
    def params(self, tensors: list[Tensor]) -> None:
        vars(self)["params"] = tensors

    @property
    def buffers(self) -> list[Tensor]:
        """The rest of the tensors that it was given, such as running statistics and integers.

        >>> len(nn.optim.SGD([Tensor([1.0]), Tensor([1])]).buffers)
        1
        """
        return [tensor for tensor in self._others() if not _is_unfrozen(tensor)]

    @buffers.setter
    def buffers(self, tensors: list[Tensor]) -> None:
        vars(self)["buffers"] = tensors

    @property
    def _count(self) -> int:
        """How many tensors are named `params.N`."""
        return len(vars(self)["params"])

    def _others(self) -> list[Tensor]:
        """The tensors that are named `buffers.N`."""
        others: list[Tensor] = vars(self).get("buffers", [])
        return others

    def _tensors(self) -> list[Tensor]:
        """All of them, by number."""
        return [*vars(self)["params"], *self._others()]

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

    @property
    def device(self) -> str | tuple[str, ...]:
        """Where its learning rate is, and the state of unsharded parameters.

        >>> nn.optim.SGD([Tensor([1.0])], device="NUMPY").device
        'NUMPY'
        """
        return self.lr.device

    def _near(self, tensor: Tensor) -> Tensor:
        return tensor.detach().to(self.device) if self._is_apart else tensor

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
        for tensor in self.buffers:  # it may have been frozen again since its last gradient
            if tensor.dtype.is_float and tensor.grad is not None:
                tensor.grad = None

    @atomic
    def step(self) -> None:
        """Update each parameter that has a gradient and is not frozen. It needs training mode.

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
        return self._write_step(self._tensors())

    @Scope(recording=False, stepping=True)
    def _write_step(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """`tensors` are its own, or the shards of them that this process updates."""
        grads = {n: g for n, t in enumerate(tensors) if t.is_param and (g := t.grad) is not None}
        for number in grads:
            self._add_state(number, tensors)
        # Running statistics and the like are realized with each step, so that they never lag.
        written = [self.lr, *self._others(), *self._begin(grads.keys())]
        lr = self.lr.reshape()
        for number, grad in grads.items():
            param = tensors[number]
            value = self._exact_value(number, self._near(param))
            grad = self._near(grad).cast(value.dtype)
            new, state = self._update(number, value, grad, lr.cast(value.dtype))
            written += [param.assign(new.to(param.device) if self._is_apart else new), *state]
            if param.dtype.is_half:
                written.append(self._state("master", number).assign(new))
        return written

    def _exact_value(self, number: int, param: Tensor) -> Tensor:
        """A half's master copy, but for elements that no longer round to it: those were written."""
        if not param.dtype.is_half:
            return param
        master = self._state("master", number)
        return (master.cast(param.dtype) == param).where(master, param.float())

    def _state(self, name: str, number: int) -> Tensor:
        late = number - self._count
        tensor: Tensor = getattr(self, name)[number] if late < 0 else self.unfrozen[late][name]
        return tensor

    def _add_state(self, number: int, tensors: Sequence[Tensor]) -> None:
        """Make what a step of this tensor needs and does not have yet."""
        param, late = tensors[number], number - self._count
        if late < 0:
            if param.dtype.is_half and number not in self.master:  # it has become a half since
                self.master[number] = self._new_state("master", param)
            return
        if late not in self.unfrozen:
            _common_device(type(self).__name__, [*tensors[: self._count], param])
        self._add_unfrozen(late, self._state_names(param), param)

    def _add_unfrozen(self, late: int, names: Iterable[str], param: Tensor) -> None:
        for name in names:
            if name not in self.unfrozen.setdefault(late, {}):
                self.unfrozen[late][name] = self._new_state(name, param)

    def _state_names(self, param: Tensor) -> list[str]:
        return ["master"] if param.dtype.is_half else []

    def _new_state(self, name: str, param: Tensor) -> Tensor:
        """State is kept in at least float32."""
        if name == "master":
            return _in_float32(self._near(param))
        if self._is_apart:
            return self._zeros(param.shape, param.dtype)
        return param.zeros_like(dtype=widened(param.dtype), requires_grad=False)

    def _zeros(self, shape: tuple[int, ...], dtype: DType) -> Tensor:
        return Tensor.zeros(shape, device=self.lr.device, dtype=widened(dtype), requires_grad=False)

    def _begin(self, updated: Collection[int]) -> list[Tensor]:
        """Write the state that follows only from which tensors take part, and give it."""
        return []

    def _update(
        self, number: int, value: Tensor, grad: Tensor, lr: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """The next value of parameter `number`, and the state that was written on the way."""
        raise NotImplementedError(f"{type(self).__name__}: use a subclass, such as SGD or Adam")


def _is_unfrozen(tensor: Tensor) -> bool:
    """A statistic that was written from a marked tensor also requires a gradient."""
    return tensor.is_param and tensor.is_leaf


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
