"""A kernel spec as text. Equal kernels give equal text, so this is also their cache key."""

from __future__ import annotations

from collections.abc import Hashable

from tinygrad.dtype import from_bits
from tinygrad.schedule.spec import TRUE, Anchor, Expr, Kernel, Kind
from tinygrad.uop.index import Index, Var


def format_kernel(kernel: Kernel) -> str:
    names: dict[Hashable, str] = {slot: f"arg{i}" for i, slot in enumerate(kernel.slots)}
    names |= {axis: f"i{i}" for i, axis in enumerate(kernel.outer)}
    names |= {axis: f"r{i}" for i, axis in enumerate(kernel.inner)}
    names |= {axis: f"a{i}" for i, axis in enumerate(kernel.operand_axes)}

    def index(value: Index) -> str:
        return value.format(
            lambda x: names[x] if isinstance(x, Var) else f"{names[x.source]}<{x.low}..{x.high}>"
        )

    def describe(expr: Expr) -> str:
        operands = ", ".join(names[source] for source in expr.src)
        match expr.kind:
            case Kind.CONST:
                value = from_bits(expr.arg, expr.dtype)
                return repr(value) if value == value else f"nan({expr.arg:#x})"
            case Kind.SCALAR:
                return names[expr.arg]
            case Kind.POSITION:
                return index(expr.index)
            case Kind.WITHIN:
                return f"0 <= {index(expr.index)} < {expr.arg}"
            case Kind.LOAD:
                return f"{names[expr.arg]}[{index(expr.index)}]"
            case Kind.APPLY:
                op, arg = expr.arg
                return f"{op.name.lower()}{'' if arg is None else arg}({operands})"
            case Kind.SORT:
                return f"argsort({operands}, descending={expr.arg})"
            case Kind.TILE:
                return f"tile({operands}).output{expr.arg[1]}"
            case Kind.PACKED:
                return f"packed({operands}, {expr.arg})"
            case Kind.DOT | Kind.ATTEND:
                return f"{expr.kind.name.lower()}({operands})"
        return f"{expr.kind.name.lower()}_{expr.arg.name.lower()}({operands})"

    arguments = [f"{names[s]}: {s.dtype}" + f"[{s.size}]" * (not s.by_value) for s in kernel.slots]
    arguments += [f"{size.name}: {size.low}..{size.high}" for size in kernel.sizes]
    axes = ", ".join(f"{names[axis]} < {axis.extent}" for axis in kernel.axes + kernel.operand_axes)
    lines = [f"{kernel.anchor.name.lower()}({', '.join(arguments)}) for {axes or 'once'}:"]
    for number, expr in enumerate(kernel.exprs):
        if expr is not TRUE:
            lines.append(f"  v{number}: {expr.dtype} = {describe(expr)}")
        names[expr] = "True" if expr is TRUE else f"v{number}"
    for store in kernel.stores:
        assign = f"{store.combiner.name.lower()}=" if store.combiner else "="
        guard = "" if store.valid is TRUE else f" if {names[store.valid]}"
        lines.append(
            f"  {names[store.slot]}[{index(store.index)}] {assign} {names[store.value]}{guard}"
        )
    if kernel.anchor is Anchor.TILE:
        lines.append(kernel.stores[0].value.arg[0].text)
    return "\n".join(lines)
