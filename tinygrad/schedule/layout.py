"""Choose the order in memory of a temporary's axes. The API stays row-major whatever is chosen.

A convolution puts its channels innermost, and every other value follows the largest one that it
reads. So a layout carries from layer to layer, forward and backward, with no transposing between.
"""

from __future__ import annotations

from collections.abc import Sequence

from tinygrad.schedule.axes import distances
from tinygrad.schedule.spec import Expr, Kind, axes_in, walk
from tinygrad.uop import build
from tinygrad.uop.extent import typical
from tinygrad.uop.index import Var, row_major
from tinygrad.uop.node import Shape, UOp
from tinygrad.uop.ops import Op

MIN_VECTOR_AXIS = 8  # a shorter axis leaves most lanes of a vector idle


def strides_for(shape: Shape, order: Sequence[int]) -> list[int]:
    """Dense strides, for axes that lie in `order` from the outermost to the innermost."""
    dense = row_major([shape[axis] for axis in order])
    return [dense[place] for place in build.inverse(order)]


def order_of_reads(value: Expr, axes: Sequence[Var]) -> list[int]:
    moving = {axis for axis in axes if axis.extent != 1}
    loads = [e for e in walk([value]) if e.kind is Kind.LOAD and axes_in(e.index) >= moving]
    if not loads:
        return list(range(len(axes)))
    steps = distances(max(loads, key=lambda expr: typical(expr.arg.nbytes)).index)
    return sorted(range(len(axes)), key=lambda axis: -steps.get(axes[axis], 0))


def order_of_contraction(node: UOp) -> list[int]:
    axes = list(range(len(node.shape)))
    is_window = [(x.src[0] if x.op is Op.CAST else x).op is Op.WINDOW for x in node.src]
    if typical(node.shape[-1]) >= MIN_VECTOR_AXIS and not any(is_window):
        return axes
    # The axes that only the smaller operand has go last, as a convolution's channels do.
    larger = max((0, 1), key=lambda i: (is_window[i], typical(node.src[i].size)))
    return sorted(
        axes, key=lambda a: typical(node.shape[a]) * (node.arg[2][a] not in node.arg[larger])
    )


def has_whole_rows(pad: UOp, strides: Sequence[int]) -> bool:
    """Whether the axis that is innermost in memory is long, and gets no padding."""
    sizes = zip(pad.shape, pad.src[0].shape, strides, strict=True)
    return any(
        stride == 1 and size == own and typical(own) >= 2 * MIN_VECTOR_AXIS
        for size, own, stride in sizes
    )


def flattened_for_products(nodes: Sequence[UOp]) -> set[UOp]:
    """Images that a linear layer takes as rows. Its weights lie in their logical order."""
    found = set()
    for x in (
        x for node in nodes if node.op is Op.CONTRACT for x in node.src if x.op is Op.RESHAPE
    ):
        sizes = [typical(size) for size in x.src[0].shape if size != 1]
        if len(sizes) > 1 and typical(x.shape[-1]) >= sizes[-1] * sizes[-2]:
            found.add(x.src[0])
    return found
