"""Emit scans. The lanes hold neighbours in one row, or each has a row of its own."""

from __future__ import annotations

from tinygrad.codegen import elementwise
from tinygrad.codegen.builder import Values
from tinygrad.codegen.cpu.plan import LoopPlan, StripPlan
from tinygrad.codegen.cpu.rows import SiteMaker, for_outputs
from tinygrad.codegen.cpu.strips import Strip, for_strips
from tinygrad.codegen.emitter import Emitter, Site
from tinygrad.codegen.ir import Value
from tinygrad.codegen.loops import Piece, Position, Span, for_vectors, nest
from tinygrad.dtype import FLOAT64, DType, widened
from tinygrad.schedule.spec import Expr
from tinygrad.uop.build import identity
from tinygrad.uop.index import Index
from tinygrad.uop.ops import Op


def running_dtype(scan: Expr) -> DType:
    """A running sum cannot be blocked, so it is kept wide to stop its error from growing."""
    rounds = scan.dtype.is_float and scan.arg not in (Op.MAX, Op.MIN)
    return FLOAT64 if rounds else widened(scan.dtype)


def emit_scan(em: Emitter, plan: LoopPlan | StripPlan) -> int:
    scan = _Scan(em, plan.lanes)
    if isinstance(plan, StripPlan):
        return for_strips(em, plan, scan.down_strip)
    is_along_row = plan.across is not None and plan.across not in plan.order
    return for_outputs(em, plan, scan.along_row if is_along_row else scan.row_per_lane)


class _Scan:
    def __init__(self, em: Emitter, lanes: int) -> None:
        self.em, self.b, self.lanes = em, em.builder, lanes
        (self.store,), (self.axis,) = em.kernel.stores, em.kernel.inner
        self.expr = self.store.value
        self.running = running_dtype(self.expr)
        self.neutral = self.b.const(identity(self.expr.arg, self.expr.dtype), self.running, lanes)

    def read(self, site: Site) -> Value:
        return site.vector(self.expr.src[0]).to(self.running)

    def combine(self, earlier: Value, later: Value) -> Value:
        return elementwise.apply(self.expr.arg, self.running, (earlier, later))

    def write(self, site: Site, total: Value) -> None:
        site.write(self.store.slot, self.store.index, total.to(widened(self.expr.dtype)))

    def advance(self, site: Site, total: Value) -> Value:
        total = self.combine(total, self.read(site))
        self.write(site, total)
        return total

    def row_per_lane(self, makers: list[SiteMaker]) -> None:
        def step(position: Position, totals: Values) -> Values:
            pairs = zip(makers, totals, strict=True)
            return [self.advance(make(position, {}), total) for make, total in pairs]

        nest(self.em, [Span.whole(self.axis)], step, [self.neutral] * len(makers))

    def down_strip(self, strip: Strip) -> None:
        em, b = self.em, self.b
        totals = b.scratch(self.running, strip.span.size + self.lanes)

        def step(site: Site, column: Index) -> None:
            total = b.load(totals, em.index(column), self.lanes)
            b.store(totals, em.index(column), self.advance(site, total))

        strip.walk({}, lambda _, column: b.store(totals, em.index(column), self.neutral))
        nest(em, [Span.whole(self.axis)], lambda position, _: strip.walk(position, step))

    def along_row(self, makers: list[SiteMaker]) -> None:
        """Each vector is scanned by itself, so only one operation waits for the vector before."""
        position, lanes = makers[0]({}, {}).position, self.lanes

        def step(pieces: list[Piece], carried: Values) -> Values:
            (total,) = carried
            for offset, count in pieces:
                site = Site(self.em, position | {self.axis: offset}, self.axis, lanes, count)
                own = self.within_vector(self.read(site))
                self.write(site, self.combine(total, own))
                total = self.combine(total, self.b.shuffle(own, own, [lanes - 1] * lanes))
            return [total]

        for_vectors(self.em, Span.whole(self.axis), lanes, 1, step, [self.neutral])

    def within_vector(self, terms: Value) -> Value:
        """Sklansky's scan: in blocks that double, the upper half takes the lower half's total.

        Unlike a scan by shifts, it never lets rounding make a sum of positive terms fall.
        """
        for level in range(self.lanes.bit_length() - 1):
            half = 1 << level
            sources = [i - i % half - 1 if i & half else self.lanes + i for i in range(self.lanes)]
            terms = self.combine(self.b.shuffle(terms, self.neutral, sources), terms)
        return terms
