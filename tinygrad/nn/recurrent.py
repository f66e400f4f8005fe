"""Recurrent layers and their cells, with PyTorch's weight names and order of gates."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np

from tinygrad.dtype import promote, widened
from tinygrad.errors import DTypeError, ShapeError
from tinygrad.nn import checks
from tinygrad.nn.layers import initial
from tinygrad.tensor import Tensor
from tinygrad.transforms.loops import own_scan

State = tuple[Tensor, ...]  # h, and for an LSTM c
Weights = Sequence[Any]  # in the order of `_NAMES`. A bias may be None
Lengths = Tensor | Sequence[int] | None

_NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


class _LSTMGates:
    _gates, _states = 4, 2

    @staticmethod
    def _projected(x: Tensor, weights: Weights) -> Tensor:
        """The part of the gates that does not depend on the state."""
        weight, _, bias, other = weights
        return x.linear(weight.T, None if bias is None else bias + other)

    @staticmethod
    def _next(projected: Tensor, state: State, weights: Weights) -> State:
        h, c = state
        gates = projected + h.linear(weights[1].T)
        dtype = promote(gates.dtype, c.dtype)
        admit, keep, candidate, show = gates.cast(widened(dtype)).chunk(4, dim=-1)
        c = keep.sigmoid() * c + admit.sigmoid() * candidate.tanh()
        return (show.sigmoid() * c.tanh()).cast(dtype), c.cast(dtype)


class _GRUGates:
    _gates, _states = 3, 1

    @staticmethod
    def _projected(x: Tensor, weights: Weights) -> Tensor:
        return x.linear(weights[0].T, weights[2])

    @staticmethod
    def _next(projected: Tensor, state: State, weights: Weights) -> State:
        (h,), own = state, state[0].linear(weights[1].T, weights[3])
        dtype = promote(projected.dtype, own.dtype)
        parts = (x.cast(widened(dtype)).chunk(3, dim=-1) for x in (projected, own))
        (x_reset, h_reset), (x_keep, h_keep), (x_new, h_new) = zip(*parts, strict=True)
        candidate = (x_new + (x_reset + h_reset).sigmoid() * h_new).tanh()
        return ((candidate + (x_keep + h_keep).sigmoid() * (h - candidate)).cast(dtype),)


class _Layer:
    _gates: ClassVar[int]
    _states: ClassVar[int]
    _projected: Any
    _next: Any

    def __init__(self, input_size: int, hidden_size: int) -> None:
        self.input_size = checks.count(self, "input_size", input_size)
        self.hidden_size = checks.count(self, "hidden_size", hidden_size, least=1)

    def _add_weights(self, suffix: str, inputs: int, bias: bool, input_fan: int) -> None:
        rows, hidden = self._gates * self.hidden_size, self.hidden_size
        shapes = (rows, inputs), (rows, hidden), (rows,), (rows,)
        for name, shape, fan in zip(_NAMES, shapes, [input_fan, hidden] * 2, strict=True):
            is_used = bias or len(shape) == 2
            setattr(self, name + suffix, initial(shape, (rows, fan)) if is_used else None)

    def _weights(self, suffix: str = "") -> Weights:
        return [getattr(self, name + suffix) for name in _NAMES]

    def _check_input(self, x: Tensor) -> None:
        checks.tensor(self, x)
        if x.shape[-1:] != (self.input_size,):
            name = type(self).__name__
            raise ShapeError(f"{name}: shape {x.shape} does not end in {self.input_size}")

    def _state(self, given: Any, shape: tuple[int, ...], x: Tensor, weight: Tensor) -> State:
        if given is None:
            return (Tensor.zeros(shape, device=x.device, dtype=weight.dtype),) * self._states
        state = tuple(given) if isinstance(given, Sequence) else (given,)
        for part in state:
            checks.tensor(self, part)
        if (found := [part.shape for part in state]) != [shape] * self._states:
            names = "h and c" if self._states == 2 else "h"
            raise ShapeError(
                f"{type(self).__name__}: expected {names} of shape {shape}, got {found}"
            )
        return state


class _Cell(_Layer):
    weight_ih: Tensor
    weight_hh: Tensor
    bias_ih: Tensor | None
    bias_hh: Tensor | None

    def _step(self, x: Tensor, given: Any) -> State:
        self._check_input(x)
        state = self._state(given, (*x.shape[:-1], self.hidden_size), x, self.weight_hh)
        new: State = self._next(self._projected(x, weights := self._weights()), state, weights)
        return new


class LSTMCell(_LSTMGates, _Cell):
    """One step of an LSTM: from an input and the pair `(h, c)`, zeros if absent, to the next pair.

    The weights stack the input, forget, cell and output gates, in that order.

    >>> cell = nn.LSTMCell(3, 5)
    >>> h, c = cell(Tensor.ones(2, 3))
    >>> cell(Tensor.ones(2, 3), (h, c))[0].shape
    (2, 5)
    """

    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        super().__init__(input_size, hidden_size)
        self._add_weights("", self.input_size, bias, self.input_size)

    def __call__(self, x: Tensor, hc: Sequence[Tensor] | None = None) -> tuple[Tensor, Tensor]:
        h, c = self._step(x, hc)
        return h, c


class GRUCell(_GRUGates, _Cell):
    """One step of a GRU: from an input and `h`, zeros if absent, to the next `h`.

    The weights stack the reset, update and new gates, in that order.

    >>> nn.GRUCell(3, 5)(Tensor.ones(2, 3)).shape
    (2, 5)
    """

    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        super().__init__(input_size, hidden_size)
        self._add_weights("", self.input_size, bias, self.hidden_size)

    def __call__(self, x: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step(x, hx)[0]


class _Stack(_Layer):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
    ) -> None:
        super().__init__(input_size, hidden_size)
        self.num_layers = checks.count(self, "num_layers", num_layers, least=1)
        self.batch_first, self.bidirectional = batch_first, bidirectional
        self.dropout = checks.number(self, "dropout", dropout)
        if self.dropout > 1:
            raise ValueError(f"{type(self).__name__}: dropout must be at most 1, not {dropout}")
        for layer in range(self.num_layers):
            inputs = self.hidden_size * len(self._suffixes(0)) if layer else self.input_size
            for suffix in self._suffixes(layer):
                self._add_weights(suffix, inputs, bias, self.hidden_size)

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + bool(self.bidirectional)]

    def _run(self, x: Tensor, given: Any, lengths: Lengths) -> tuple[Tensor, State]:
        self._check_input(x)
        name, is_swapped = type(self).__name__, self.batch_first and x.ndim == 3
        if x.ndim not in (2, 3):
            raise ShapeError(f"{name}: expected 3 axes, or 2 with no batch, got shape {x.shape}")
        x, weight = x.transpose(0, 1) if is_swapped else x, self._weights("_l0")[1]
        shape = (self.num_layers * len(self._suffixes(0)), *x.shape[1:-1], self.hidden_size)
        first, lasts = self._state(given, shape, x, weight), list[State]()
        is_real = None if lengths is None else self._real_steps(lengths, x)
        x = x if is_real is None else is_real.where(x, 0)  # padding may hold anything
        for layer in range(self.num_layers):
            x, outputs = x.dropout(self.dropout) if layer else x, []
            for is_reversed, suffix in enumerate(self._suffixes(layer)):
                projected = self._projected(x, weights := self._weights(suffix))
                dtype = promote(projected.dtype, promote(first[0].dtype, first[-1].dtype))
                state = tuple(part[len(lasts)].cast(dtype) for part in first)
                step, xs = partial(self._step, weights), (projected, is_real)
                state, output = own_scan(name, step, state, xs, bool(is_reversed))
                lasts.append(state)
                outputs.append(output)
            x = Tensor.cat(*outputs, dim=-1) if outputs[1:] else outputs[0]
        last = tuple(Tensor.stack(*parts) for parts in zip(*lasts, strict=True))
        return x.transpose(0, 1) if is_swapped else x, last

    def _step(self, weights: Weights, state: State, given: Any) -> tuple[State, Tensor]:
        projected, is_real = given
        new = self._next(projected, state, weights)
        if is_real is None:
            return new, new[0]
        return tuple(map(is_real.where, new, state)), is_real.where(new[0], 0)

    def _real_steps(self, lengths: Tensor | Sequence[int], x: Tensor) -> Tensor:
        """For each step and sequence, whether that is within its length."""
        name, (steps, *batch, _) = type(self).__name__, x.shape
        if not isinstance(lengths, Tensor):
            given = checks.counts(self, "a length", np.asarray(lengths).tolist(), 1)
            if max(given, default=0) > steps:
                raise ShapeError(f"{name}: a length of {max(given)} is more than the {steps} steps")
            lengths = Tensor(given, x.device, dtype="int32")
        if not lengths.dtype.is_int:
            raise DTypeError(f"{name}: lengths must be integers, not {lengths.dtype}")
        if lengths.shape not in (tuple(batch), tuple(batch or [1])):
            raise ShapeError(
                f"{name}: lengths has shape {lengths.shape}, not {tuple(batch or [1])}"
            )
        lengths._check_labels(f"{name}'s lengths, which may be from 0 to the steps", steps + 1)
        is_real = Tensor.arange(steps, device=x.device)[:, None] < lengths.to(x.device)
        return is_real.reshape(steps, *batch, 1)


class LSTM(_LSTMGates, _Stack):
    """Layers of LSTM over a sequence of shape (steps, batch, input_size), each as one loop.

    It gives the last layer's `h` at every step, and the last `(h, c)` of each layer and direction.
    `dropout` acts between layers. With `lengths`, each sequence ends at its own: later outputs are
    0, and the reverse direction starts there.

    >>> lstm = nn.LSTM(3, 5, num_layers=2, bidirectional=True)
    >>> output, (h, c) = lstm(Tensor.ones(7, 2, 3), lengths=[7, 4])
    >>> output.shape, h.shape
    ((7, 2, 10), (4, 2, 5))
    """

    def __call__(
        self, x: Tensor, hx: Sequence[Tensor] | None = None, lengths: Lengths = None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        output, (h, c) = self._run(x, hx, lengths)
        return output, (h, c)


class GRU(_GRUGates, _Stack):
    """Like `LSTM`, with `h` alone for a state.

    >>> output, h = nn.GRU(3, 5, batch_first=True)(Tensor.ones(2, 7, 3))
    >>> output.shape, h.shape
    ((2, 7, 5), (1, 2, 5))
    """

    def __call__(
        self, x: Tensor, hx: Tensor | None = None, lengths: Lengths = None
    ) -> tuple[Tensor, Tensor]:
        output, (h,) = self._run(x, hx, lengths)
        return output, h
