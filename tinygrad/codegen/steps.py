"""What one step of a reduction, a scatter or a sort does, under any plan on any device."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from tinygrad.codegen import bits, elementwise
from tinygrad.codegen.builder import Value, Values
from tinygrad.codegen.emitter import Emitter, Site
from tinygrad.dtype import SIGNED, DType, widened
from tinygrad.schedule.spec import Expr, Kernel, Kind, Store, data_in
from tinygrad.uop.build import identity
from tinygrad.uop.ops import Op


@dataclass
class Pass:
    """One walk over the inner axes. It may keep values for a later pass to reuse."""

    reductions: list[Expr]
    stores: list[Store]
    keeps: list[Expr] = field(default_factory=list)
    reuses: list[Expr] = field(default_factory=list)


def passes_of(kernel: Kernel) -> list[Pass]:
    stores = list(filter(kernel.is_per_element, kernel.stores))
    return [
        Pass(
            [expr for expr in kernel.reductions if kernel.stages[expr] == stage + 1],
            [store for store in stores if kernel.stages[store.value] == stage],
        )
        for stage in range(kernel.passes)
    ]


def starting_totals(em: Emitter, reductions: Sequence[Expr], lanes: int) -> list[Value]:
    return [em.builder.const(identity(r.arg, r.dtype), widened(r.dtype), lanes) for r in reductions]


def combine(reduction: Expr, a: Value, b: Value) -> Value:
    return elementwise.apply(reduction.arg, widened(reduction.dtype), (a, b))


def accumulate(site: Site, reductions: Sequence[Expr], totals: Values) -> list[Value]:
    results = []
    for reduction, total in zip(reductions, totals, strict=True):
        (term,) = reduction.src
        is_product = term.kind is Kind.APPLY and term.arg[0] is Op.MUL and term not in site.known
        if reduction.arg is Op.ADD and is_product and term.dtype.is_float:
            results.append(site.b.fma(site.value(term.src[0]), site.value(term.src[1]), total))
        else:
            results.append(combine(reduction, total, site.value(term)))
    return results


def attention_parts(kernel: Kernel) -> tuple[Expr, Expr, Expr, Expr]:
    """The score, the product of a query and a key within it, the value, and how many are seen."""
    score, value, visible = kernel.stores[0].value.src
    return score, next(e for e in kernel.exprs if e.kind is Kind.DOT), value, visible


def scatter_one(site: Site, store: Store) -> None:
    value, valid = site.vector(store.value), site.value(store.valid)
    for expr in data_in(store.index):
        site.value(expr)

    def write() -> None:
        new = value
        if store.combiner is not None:
            old = site.load(store.slot, store.index)
            new = elementwise.apply(store.combiner, store.slot.dtype, (old, value))
        site.write(store.slot, store.index, new)

    site.b.branch(valid, write)


def sort_key(x: Value, dtype: DType, descending: bool) -> Value:
    """An unsigned integer of `dtype` that orders as `x` does, with NaN last and -0 equal to 0."""
    top = 1 << dtype.bits - 1
    if x.dtype.is_float:
        word = bits.as_bits(x + 0.0)
        key = x.ne(x).select(dtype.max, (word >= top).select(~word, word | top))
    elif x.dtype.kind == "int":
        key = x.to(SIGNED[dtype.itemsize]).bitcast(dtype) ^ top
    else:
        key = x.to(dtype)
    return ~key if descending else key
