"""A model's graph as plain data. Every name in it is unique, in its subgraphs too."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tinygrad.dtype import DType


class ValueInfo(NamedTuple):
    """What a model declares of an input or an output. None stands for what it leaves open.

    A size is an int, or the name of one that may change. `is_sequence` means a list of tensors.

    >>> nn.onnx.ValueInfo(("batch", 3), dtypes.float32).shape
    ('batch', 3)
    """

    shape: tuple[int | str | None, ...] | None
    dtype: DType | None
    is_sequence: bool = False
    is_optional: bool = False

    def __str__(self) -> str:
        sizes = ("?" if size is None else str(size) for size in self.shape or ())
        text = f"{self.dtype or 'any'} " + (
            "(...)" if self.shape is None else f"({', '.join(sizes)})"
        )
        return "optional " * self.is_optional + "list of " * self.is_sequence + text


@dataclass(eq=False)
class Node:
    """An input or an output that is left out has the name ""."""

    op: str  # with its domain in front, unless that is the standard one
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    name: str = ""  # for messages

    @property
    def subgraphs(self) -> list[Graph]:
        return [value for value in self.attributes.values() if isinstance(value, Graph)]

    def reads(self) -> list[str]:
        """Its inputs, and what its subgraphs take from outside."""
        captured = (name for graph in self.subgraphs for name in graph.captured())
        return [name for name in (*self.inputs, *captured) if name]


@dataclass(eq=False)
class Graph:
    """The nodes are in an order in which they can run."""

    nodes: list[Node]
    inputs: list[str]
    outputs: list[str]
    declared: list[ValueInfo] = field(default_factory=list)  # of the outputs

    def captured(self) -> list[str]:
        own = {*self.inputs, *(name for node in self.nodes for name in node.outputs)}
        used = (*(name for node in self.nodes for name in node.reads()), *self.outputs)
        return [name for name in dict.fromkeys(used) if name not in own]

    def all_nodes(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for graph in node.subgraphs:
                yield from graph.all_nodes()
