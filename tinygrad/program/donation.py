"""Run a program that overwrites some of its inputs, so that a failure leaves no wrong value."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tinygrad.mesh import Layout
from tinygrad.program.base import Program
from tinygrad.runtime.interface import Buffer
from tinygrad.runtime.sharded import ShardedBuffer
from tinygrad.uop.node import UOp


class Lost(NamedTuple):
    """The `arg` of a sharded node that has lost its buffer, for the value that is to replace it."""

    layout: Layout


def run_over(
    donors: Mapping[int, UOp], program: Program, params: Sequence[Any], outputs: Sequence[Buffer]
) -> None:
    """`donors` holds, by parameter, the nodes that give up their buffers. They have no history.

    If the run fails, those that no kernel has written yet get theirs back. Reading another raises.
    """
    try:
        for node in donors.values():
            node.buffer = None
        program.run(params, outputs)
    except BaseException:
        untouched = program.untouched(params)
        for position, node in donors.items():
            if position in untouched:
                node.buffer = params[position]
            elif isinstance(params[position], ShardedBuffer):
                node.arg = Lost(params[position].layout)
        raise
