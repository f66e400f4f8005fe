"""Choose the nodes that get a buffer. Every other node is computed inside its readers.

An elementwise node is inlined if that computes it once, or if computing it again costs less than
a trip through memory. Fusion may later find that a buffer chosen here is not needed after all.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Sequence

from tinygrad.schedule.halves import is_widened_half
from tinygrad.schedule.stencil import image_of
from tinygrad.target import Limits
from tinygrad.uop.extent import typical
from tinygrad.uop.node import UOp, toposort
from tinygrad.uop.ops import ELEMENTWISE, SOURCES, TRANSCENDENTALS, VIEWS, Op

# Costs are counted in simple vector instructions.
TRANSCENDENTAL_COST = 16
CHEAP = 8  # about what it takes to write a vector to the L2 cache and read it back
MAX_INLINED = 96  # bounds a kernel's body, and so its compile time
MAX_REREAD = 1.5  # bytes read in order to recompute a value, over the value's own

MAX_HELD_TERMS = 4  # temporaries that one large sum may keep alive
LARGE_BYTES = 1 << 18  # a smaller value is not worth saving memory on
# The ops that a contraction may compute while it packs an operand.
_UNPACKING = (ELEMENTWISE | VIEWS | SOURCES) - TRANSCENDENTALS - {Op.THREEFRY, Op.PAD}
_SHARED = object()  # the place of a node that is read from several
_OWN_LOOPS = {
    Op.CONTIGUOUS: "contiguous() asks for it",
    Op.CONTRACT: "a product has loops of its own",
    Op.REDUCE: "a reduction has loops of its own",
    Op.ATTEND: "attention is a kernel of its own",
    Op.PACKED: "a product with packed weights is a kernel of its own",
    Op.TILE: "it comes from a tile kernel",
    Op.ARGSORT: "a sort is a kernel of its own",
    Op.CONCAT: "its parts are written one by one",
    Op.OUTPUT: "it comes from a call or a loop",
    Op.UPDATE: "a part of it is written in place",
}


def cost_of(op: Op) -> int:
    if op in TRANSCENDENTALS or op is Op.THREEFRY:
        return TRANSCENDENTAL_COST
    return {Op.DIV: 4, Op.REM: 4, Op.SQRT: 4, Op.PAD: 2, Op.TAPS: 2}.get(op, op not in VIEWS)


def choose_materialized(
    nodes: Sequence[UOp], outputs: Sequence[UOp], limits: Limits
) -> dict[UOp, str]:
    """Each with the reason. `nodes` is in program order."""
    chosen = _required(nodes, outputs, limits)
    _add_costly(nodes, chosen, limits)
    return {node: reason for node, reason in chosen.items() if node.op not in SOURCES}


def _required(nodes: Sequence[UOp], outputs: Sequence[UOp], limits: Limits) -> dict[UOp, str]:
    """The results, the nodes that cannot be inlined, and the operands that those need in memory."""
    chosen = dict.fromkeys(outputs, "it is a result")
    for node in nodes:
        if not _can_inline(node):
            chosen.setdefault(
                node, _OWN_LOOPS.get(node.op, f"a {node.op.name.lower()} has loops of its own")
            )
        if node.op is Op.CONTRACT:
            is_half = limits.multiplies_halves and all(map(is_widened_half, node.src))
            operands = [_operand_in_memory(x.src[0] if is_half else x) for x in node.src]
            if limits.unpacks and not any(x.op is Op.WINDOW for x in node.src):
                unpacked = max(
                    filter(_is_compressed, operands), key=lambda x: typical(x.size), default=None
                )
                operands = [x for x in operands if x is not unpacked or operands[0] is operands[1]]
            for operand in operands:
                chosen.setdefault(operand, "a product reads each of its elements many times")
            if limits.panel_bytes and (image := image_of(node)):
                chosen.setdefault(image[0], "a 3x3 convolution needs its channels innermost")
        if node.op is Op.ATTEND:
            for operand in map(_operand_in_memory, node.src[:3]):
                chosen.setdefault(operand, "attention reads each of its elements many times")
        if node.op is Op.PACKED:
            chosen.setdefault(
                _dense(node.src[0]), "a product reads each of its elements many times"
            )
        if node.op is Op.TILE:
            for number in node.arg[0].reread:
                operand = _operand_in_memory(node.src[number])
                chosen.setdefault(operand, "a tile kernel reads each of its elements many times")
    return chosen


def _dense(node: UOp) -> UOp:
    """What to store, so that the node's last two axes are one run of memory."""
    source = node.src[0] if node.op is Op.RESHAPE else node
    return source if source.op is Op.PARAM else node


def _add_costly(nodes: Sequence[UOp], chosen: dict[UOp, str], limits: Limits) -> None:
    """Also choose the nodes that would be too large to inline, or too dear to compute again."""
    shared, repeated = _find_reuse(nodes, chosen)

    cost: Counter[UOp] = Counter()
    depth: Counter[UOp] = Counter()
    reads: dict[UOp, frozenset[UOp]] = {}
    for node in nodes:
        if node.op in SOURCES:
            reads[node] = frozenset([node] if node.op is Op.PARAM else [])
            continue
        sources = set(node.src)
        own_cost = cost_of(node.op) + sum(cost[source] for source in sources)
        own_depth = 1 + max(depth[source] for source in sources)
        own_reads = frozenset().union(*(reads[source] for source in sources))
        # A reader has up to three such operands, and with its result they must fit in one kernel.
        is_wide = len(own_reads) >= limits.arguments // 3 or _holds_many_terms(node, own_reads)
        if is_wide:
            chosen.setdefault(node, "it reads too many buffers to be computed inside its reader")
        elif max(own_cost, own_depth) > MAX_INLINED and node not in repeated:
            chosen.setdefault(node, "its expression has grown too long for one kernel")
        elif not _only_reads(node, own_cost) and (node in shared or node in repeated):
            read_bytes = sum(typical(source.nbytes) for source in own_reads if source.shape)
            is_cheap = own_cost <= CHEAP and read_bytes <= MAX_REREAD * typical(node.nbytes)
            if node.size == 1 or (
                limits.multiplies_halves and is_widened_half(node) and own_cost == 1
            ):
                # The first leaves every loop, and the second may be a tensor core's operand.
                is_cheap, read_bytes = own_cost <= TRANSCENDENTAL_COST, 0
            if not is_cheap or (node in repeated and read_bytes):
                use = (
                    "its elements are read repeatedly"
                    if node in repeated
                    else "it has several readers"
                )
                chosen.setdefault(
                    node, f"{use}, and computing it again would cost more than storing it"
                )
        if node in chosen:
            reads[node] = frozenset([node])
        else:
            cost[node], depth[node], reads[node] = own_cost, own_depth, own_reads


def _only_reads(node: UOp, cost: int) -> bool:
    """A view, or the bits of what is in memory. A copy of either would save nothing."""
    return node.op in VIEWS or (node.op is Op.BITCAST and cost == cost_of(Op.BITCAST))


def _holds_many_terms(node: UOp, reads: frozenset[UOp]) -> bool:
    """Inlining a long sum, such as a shared weight's gradient, keeps each term until the last."""
    if node.op is not Op.ADD or typical(node.nbytes) < LARGE_BYTES:
        return False
    return sum(typical(x.size) for x in reads if x.op is not Op.PARAM) >= MAX_HELD_TERMS * typical(
        node.size
    )


def _can_inline(node: UOp) -> bool:
    return node.op in ELEMENTWISE or node.op in VIEWS or node.op in SOURCES or node.op is Op.GATHER


def _is_compressed(node: UOp) -> bool:
    """Whether it is a cheap function of inputs that are smaller, as half or quantised weights are.

    A contraction then unpacks it a block at a time, and it never exists as a whole.
    """
    if node.op not in ELEMENTWISE or typical(node.nbytes) < LARGE_BYTES:
        return False
    parts = toposort([node], lambda x: x.op in ELEMENTWISE or x.op in VIEWS)
    is_cheap = all(x.op in _UNPACKING for x in parts) and len(parts) <= MAX_INLINED
    return is_cheap and 0 < sum(typical(x.nbytes) for x in parts if x.op is Op.PARAM) < typical(
        node.nbytes
    )


def _operand_in_memory(node: UOp) -> UOp:
    """A contraction reads each element many times, so it takes only views of a buffer."""
    source = node
    while source.op in VIEWS and source.op is not Op.PAD:
        source = source.src[0]
    # Windows that skip most of an input are copied, which makes the rows of their image one run.
    return (
        node
        if node.op is Op.WINDOW
        and source.op is Op.PARAM
        and 2 * typical(node.size) < typical(source.size)
        else source
    )


def _find_reuse(nodes: Sequence[UOp], chosen: Collection[UOp]) -> tuple[set[UOp], set[UOp]]:
    """The nodes that are read from several places, and those whose elements are read repeatedly.

    A place is a buffer being computed, together with the path of views that leads down from it.
    """
    place: dict[UOp, Hashable] = {}
    kernels: dict[Hashable, UOp] = {}
    shared: set[UOp] = set()
    repeated: set[UOp] = set()
    for node in reversed(nodes):
        is_shared = place.get(node) is _SHARED
        if is_shared:
            shared.add(node)
        passes_on = node.op in VIEWS and node not in chosen
        keeps_indices = node.op in ELEMENTWISE and not is_shared and node not in chosen
        here = place[node] if keeps_indices else _SHARED if passes_on and is_shared else node
        if node.op is Op.TILE:  # all of its outputs are one place
            here = kernels.setdefault((node.arg[0], node.src), node)
        for source in node.src:
            place[source] = here if place.get(source, here) is here else _SHARED
            repeats = node.op in ELEMENTWISE or node.op in (Op.EXPAND, Op.WINDOW, Op.GATHER)
            if (repeats and typical(source.size) < typical(node.size)) or (
                passes_on and node in repeated
            ):
                repeated.add(source)
    return shared, repeated
