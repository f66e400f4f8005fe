"""Move products with a weight out of a scan, where they become one large product for all steps.

    for t: h = tanh(x[t] @ u + h @ w); y[t] = h @ v; s += h.T @ g[t]
    ->   p = x @ u;  for t: hs[t] = h = tanh(p[t] + h @ w);  y = hs @ v;  s = hs.T @ g

Elementwise work stays, since it costs less there than a trip through memory would. So does all
of a checkpointed body, and anything that would take far more memory than the loop does.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from operator import add

from tinygrad.batching.driver import batch
from tinygrad.batching.rules import repeated
from tinygrad.dtype import widened
from tinygrad.uop import build, sparse
from tinygrad.uop.formal import dependents
from tinygrad.uop.loop import Closed, Loop
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import Op

MAX_FREE_BYTES = 256 << 20  # of one value for all steps
MAX_GROWTH = 16  # a larger one may be so many times a step's carries and rows

_REARRANGING = {Op.ALIAS, Op.RESHAPE, Op.PERMUTE, Op.FLIP, Op.EXPAND, Op.WINDOW}


def close_scan(
    loop: Loop, stacked: Sequence[UOp], summed: Sequence[UOp] = ()
) -> tuple[Closed, list[UOp]]:
    """Also gives the sum over all steps of each of `summed`. It changes `loop`."""
    assert loop.length is not None
    if loop.length == 0:
        stacks = {x: repeated(build.full_like(x, 0), 0) for x in stacked}
        return Closed(dict(loop.firsts), stacks), [build.full_like(x, 0) for x in summed]
    return _Scan(loop, loop.length, stacked, summed).close()


class _Scan:
    def __init__(
        self, loop: Loop, length: int, stacked: Sequence[UOp], summed: Sequence[UOp]
    ) -> None:
        self.loop, self.length, self.stacked, self.summed = loop, length, stacked, summed
        self.roots = [*loop.nexts.values(), *stacked, *summed]
        self.varying = set(loop.varying(self.roots))
        self._sums: set[UOp] = set()  # of values that are stacked anyway
        own = (x for x in (*loop.firsts, *loop.arrays) if x in self.varying)
        self.max_bytes = max(MAX_FREE_BYTES // length, MAX_GROWTH * sum(x.nbytes for x in own))

    def close(self) -> tuple[Closed, list[UOp]]:
        loop, length = self.loop, self.length
        self._hoist()
        terms = [self._terms(x) for x in self.summed]
        products = [x for own in terms for x in own if self._is_product_of_steps(x)]
        stacked = [*self.stacked, *(factor for x in products for factor in x.src)]
        in_memory = {self._rearranged(x) for x in stacked} | loop.arrays.keys()
        free = [x for own in terms for x in own if self._is_sum_of(x, in_memory)]
        outside = {*products, *free}
        totals = [self._accumulate([x for x in own if x not in outside]) for own in terms]

        late = self._late([*stacked, *free])
        read = [*stacked, *free, *(source for node in late for source in node.src)]
        frontier = dict.fromkeys(x for x in read if x in self.varying and x not in late)
        closed = loop.close([x for x in frontier if x not in loop.arrays])
        given = {x: loop.arrays.get(x) or closed.stacks[x] for x in frontier}
        found = batch([*stacked, *free], given, length)
        sums = []
        for x, own, total in zip(self.summed, terms, totals, strict=True):
            parts = [closed.lasts[total].cast(x.dtype)] if total else []
            parts += (_summed_product(y, found) for y in own if y in products)
            parts += (_summed(found[y]) for y in own if y in free)
            sums.append(functools.reduce(add, parts))
        stacks = {x: found.get(x) or repeated(x, length) for x in self.stacked}
        return Closed(closed.lasts, stacks), sums

    def _fits(self, nodes: Collection[UOp]) -> bool:
        sizes = (node.nbytes for node in nodes if node.op not in _REARRANGING)
        return not self.loop.is_checkpointed and max(sizes, default=0) <= self.max_bytes

    def _uses_weight(self, node: UOp) -> bool:
        """A gather from a table counts too, since its gradient is then one scatter."""
        if node in self.loop.arrays or node.op not in (Op.CONTRACT, Op.GATHER):
            return False
        return not self.varying.issuperset(node.src if node.op is Op.CONTRACT else node.src[:1])

    def _hoist(self) -> None:
        loop, by_carry = self.loop, set[UOp]()
        for node in (nodes := loop.varying(self.roots)):
            if node in loop.firsts or (
                node not in loop.arrays and not by_carry.isdisjoint(node.src)
            ):
                by_carry.add(node)
        early = [node for node in nodes if node not in by_carry and self._uses_weight(node)]
        if early and self._fits(dependents(early, loop.arrays)):
            found = batch(early, loop.arrays, self.length)
            loop.arrays |= {node: found[node] for node in early}

    def _late(self, stacked: Sequence[UOp]) -> dict[UOp, None]:
        """The nodes to compute after the loop, from stacks of what they read."""
        loop, late = self.loop, dict[UOp, None]()
        in_loop = {*loop.varying(loop.nexts.values()), *loop.arrays}
        for node in (nodes := loop.varying(stacked)):
            if node not in in_loop and (self._uses_weight(node) or late.keys() & node.src):
                late[node] = None
        read = [x for node in late for x in node.src if x in self.varying]
        if not self._fits([*late, *read]):
            late, read = {}, []
        wanted = {*stacked, *read}
        for node in reversed(nodes):
            is_free = node.op in _REARRANGING or node in self._sums
            if node in wanted and is_free and node not in loop.arrays:
                late[node] = None
                wanted.add(node.src[0])
        return late

    def _terms(self, total: UOp) -> list[UOp]:
        terms, stack = [], [total]
        while stack:
            node = stack.pop()
            is_sum = node.op is Op.ADD and all(x.shape == node.shape for x in node.src)
            if is_sum and node in self.varying and node not in self.loop.arrays:
                stack += node.src[::-1]
            else:
                terms.append(node)
        return terms

    def _is_product_of_steps(self, node: UOp) -> bool:
        is_product = node.op is Op.CONTRACT and node not in self.loop.arrays
        factors = list(map(self._rearranged, node.src)) if is_product else []
        return is_product and self.varying.issuperset(node.src) and self._fits(factors)

    def _rearranged(self, node: UOp) -> UOp:
        while node.op in _REARRANGING and node not in self.loop.arrays:
            node = node.src[0]
        return node

    def _is_sum_of(self, term: UOp, in_memory: Collection[UOp]) -> bool:
        """As a bias's gradient is. It then needs no kernel in each step."""
        total = self._rearranged(term)
        is_sum = total.op is Op.REDUCE and total.arg[0] is Op.ADD and total in self.varying
        if is_sum and self._rearranged(total.src[0]) in in_memory:
            self._sums.add(total)
            return True
        return False

    def _accumulate(self, terms: Sequence[UOp]) -> UOp | None:
        """The formal of a new carry that adds them up."""
        if not terms:
            return None
        wide = widened(terms[0].dtype)
        total = own = self.loop.carry(build.full_like(terms[0], 0).cast(wide))
        for term in (term.cast(wide) for term in terms):
            total = sparse.add_sparse(total, term) if sparse.is_sparse(term) else total + term
        self.loop.nexts[own] = total
        return own


def _summed(stack: UOp) -> UOp:
    total = build.total(stack.cast(widened(stack.dtype)), [0])
    return build.reshape(total, stack.shape[1:]).cast(stack.dtype)


def _summed_product(node: UOp, stacks: dict[UOp, UOp]) -> UOp:
    (a, b), (a_labels, b_labels, labels) = node.src, node.arg
    step = max(sum(node.arg, ()), default=0) + 1
    return build.contract(stacks[a], stacks[b], (step, *a_labels), (step, *b_labels), labels)
