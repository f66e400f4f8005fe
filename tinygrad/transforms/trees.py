"""The trees of tensors that transforms take, and names such as `carry[1]['h']` for their parts."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from tinygrad.errors import DTypeError, ShapeError
from tinygrad.jit.trees import children_of, leaves, map_leaves
from tinygrad.tensor import Tensor
from tinygrad.uop import build
from tinygrad.uop.node import UOp


def named_tensors(tree: Any, name: str) -> dict[str, Tensor]:
    if (children := children_of(tree)) is None:
        return {name: tree} if isinstance(tree, Tensor) else {}
    parts = (named_tensors(child, f"{name}[{key!r}]") for key, child in children)
    return {path: x for part in parts for path, x in part.items()}


def nodes_of(tree: Any) -> list[UOp]:
    return [x._value for x in leaves(tree) if isinstance(x, Tensor)]


def filled(tree: Any, nodes: Iterable[UOp]) -> Any:
    """A copy of `tree` with new tensors. A node that has no device gets that of the old one."""
    given = iter(nodes)

    def tensor(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return leaf
        node = next(given)
        return Tensor._of(node if node.device else build.on_device(node, leaf._node.device))

    return map_leaves(tree, tensor, always_copy=True)


def as_tensors(op: str, name: str, tree: Any, *others: Any) -> Any:
    """Numbers become tensors, on the device of the first tensor in sight. None stays."""
    device = next((x.device for x in leaves((tree, others)) if isinstance(x, Tensor)), None)

    def tensor(leaf: Any) -> Any:
        if isinstance(leaf, bool | int | float):
            return Tensor(leaf, device)
        if leaf is not None and not isinstance(leaf, Tensor):
            raise TypeError(f"{op}: {name} must hold tensors, not {type(leaf).__name__}")
        return leaf

    return map_leaves(tree, tensor)


def matched(op: str, name: str, model: Any, tree: Any, story: str) -> list[UOp]:
    """The nodes of `tree`, in the order of `model`. `story` is a format for how the two differ."""
    expected, found = _kind(model), _kind(tree)
    if expected != found:
        raise ShapeError(f"{op}: {name} {story.format(expected, found)}")
    if (children := children_of(model)) is not None:
        own = dict(children_of(tree) or ())
        parts = (matched(op, f"{name}[{key!r}]", x, own[key], story) for key, x in children)
        return [node for part in parts for node in part]
    if model is None:
        return []
    if model.shape != tree.shape:
        raise ShapeError(f"{op}: the shape of {name} {story.format(model.shape, tree.shape)}")
    if model.dtype is not tree.dtype:
        raise DTypeError(f"{op}: the dtype of {name} {story.format(model.dtype, tree.dtype)}")
    return [tree._value]


def _kind(tree: Any) -> str:
    if (children := children_of(tree)) is None:
        return "None" if tree is None else "a tensor"
    if isinstance(tree, dict):
        return f"a dict of {', '.join(sorted(map(repr, tree))) or 'nothing'}"
    return f"a {type(tree).__name__} of {len(children)}"


def check_callable(op: str, *functions: Callable[..., Any]) -> None:
    for function in functions:
        if not callable(function):
            raise TypeError(f"{op}: expected a function, got {type(function).__name__}")
