"""RNN, GRU and LSTM: one scan for each direction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

from tinygrad.nn.onnx.ops.table import op
from tinygrad.tensor import Tensor
from tinygrad.transforms.loops import own_scan

Direction: TypeAlias = Literal["forward", "reverse", "bidirectional"]
Activations: TypeAlias = tuple[Literal["Sigmoid", "Tanh", "Relu", "Softsign", "Softplus"], ...]
Gate: TypeAlias = Callable[[Tensor], Tensor]
# From the direction's number, the input's share of the gates, and the state: the next state.
Cell: TypeAlias = Callable[[int, Tensor, list[Tensor]], list[Tensor]]


def _gates(names: Sequence[str], usual: list[str], clip: float | None) -> list[Gate]:
    def gate(name: str) -> Gate:
        function: Gate = getattr(Tensor, name.lower())
        return function if clip is None else lambda x: function(x.clip(-clip, clip))

    return [gate(name) for name in names or usual * 2]


def _run(
    cell: Cell,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    firsts: Sequence[Tensor | None],
    width: int,
    direction: Direction,
    layout: int,
) -> tuple[Tensor, ...]:
    x = x.transpose(0, 1) if layout else x
    zeros = x.new_zeros(w.shape[0], x.shape[1], width)
    states = [zeros if own is None else own.transpose(0, 1) if layout else own for own in firsts]
    results = []
    for d in range(w.shape[0]):

        def step(state: list[Tensor], row: list[Tensor], d: int = d) -> tuple[Any, Tensor]:
            new = cell(d, row[0], state)
            if lengths is None:
                return new, new[0]
            is_live = (row[1] < lengths).unsqueeze(1)
            kept = [is_live.where(a, b) for a, b in zip(new, state, strict=True)]
            return kept, is_live.where(new[0], 0)

        rows = [x.linear(w[d].T, None if bias is None else bias[d]), Tensor.arange(x.shape[0])]
        is_back = direction == "reverse" or d == 1
        last, y = own_scan("RNN", step, [own[d] for own in states], rows, is_back)
        if lengths is not None:  # as in ONNX Runtime
            last = [(lengths > 0).unsqueeze(1).where(own, 0) for own in last]
        results.append((y, *last))
    y, *lasts = (Tensor.stack(*column) for column in zip(*results, strict=True))
    if layout:
        return y.permute(2, 1, 0, 3), *(last.transpose(0, 1) for last in lasts)
    return y.transpose(0, 1), *lasts


def _summed(bias: Tensor | None) -> Tensor | None:
    return None if bias is None else bias.unflatten(1, (2, -1)).sum(1)


@op("RNN", outputs=2)
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    *,
    activations: Activations = (),
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int = 0,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    gates = _gates(activations, ["Tanh"], clip)

    def cell(d: int, given: Tensor, state: list[Tensor]) -> list[Tensor]:
        return [gates[d](given + state[0] @ r[d].T)]

    return _run(cell, x, w, _summed(bias), lengths, [h], r.shape[2], direction, layout)


@op("GRU", outputs=2)
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    *,
    activations: Activations = (),
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> tuple[Tensor, ...]:
    gates, width = _gates(activations, ["Sigmoid", "Tanh"], clip), r.shape[2]
    of_input, of_state = (r.new_zeros(r.shape[0], 6 * width) if bias is None else bias).chunk(2, 1)

    def cell(d: int, given: Tensor, state: list[Tensor]) -> list[Tensor]:
        (old,), (f, g) = state, gates[2 * d : 2 * d + 2]
        rows = slice(None if linear_before_reset else 2 * width)
        own = old.linear(r[d, rows].T, of_state[d, rows])
        keep, reset = f(given[:, : 2 * width] + own[:, : 2 * width]).chunk(2, 1)
        if linear_before_reset:
            share = reset * own[:, 2 * width :]
        else:
            share = (reset * old).linear(r[d, 2 * width :].T, of_state[d, 2 * width :])
        return [(1 - keep) * g(given[:, 2 * width :] + share) + keep * old]

    return _run(cell, x, w, of_input, lengths, [h], width, direction, layout)


@op("LSTM", outputs=3)
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    activations: Activations = (),
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    usual = ["Sigmoid", "Tanh", "Tanh"]
    gates, unclipped = _gates(activations, usual, clip), _gates(activations, usual, None)

    def cell(d: int, given: Tensor, state: list[Tensor]) -> list[Tensor]:
        def gate(total: Tensor, which: int, memory: Tensor) -> Tensor:
            seen = total if peepholes is None else total + peepholes[d].chunk(3)[which] * memory
            return gates[3 * d](seen)

        into, out, forget, new = (given + state[0] @ r[d].T).chunk(4, 1)
        into = gate(into, 0, state[1])
        forget = 1 - into if input_forget else gate(forget, 2, state[1])
        memory = forget * state[1] + into * gates[3 * d + 1](new)
        return [gate(out, 1, memory) * unclipped[3 * d + 2](memory), memory]

    return _run(cell, x, w, _summed(bias), lengths, [h, c], r.shape[2], direction, layout)
