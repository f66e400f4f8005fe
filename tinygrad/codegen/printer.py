"""Kernel IR as text, one instruction a line."""

from __future__ import annotations

from tinygrad.codegen.ir import Block, Code, Function, Memory, Node


def format_function(function: Function) -> str:
    numbers: dict[Node, int] = {}
    lines = [f"{function.name}({', '.join(f'{m.name}: {m.dtype}' for m in function.memories)}):"]

    def name(value: Node) -> str:
        if value.code is Code.CONST:
            return str(value.attr if value.constant is None else value.constant)
        return f"%{numbers.setdefault(value, len(numbers))}"

    def write(block: Block, indent: str) -> None:
        for value in block.body:
            is_nested = value.code in (Code.LOOP, Code.IF)
            operands = [name(arg) for arg in value.args]
            if value.attr is not None and not is_nested:
                operands.insert(
                    0, value.attr.name if isinstance(value.attr, Memory) else str(value.attr)
                )
            kind = "" if is_nested else f": {value.dtype}" + f"x{value.lanes}" * (value.lanes > 1)
            lines.append(
                f"{indent}{name(value)}{kind} = {value.code.name.lower()}({', '.join(operands)})"
            )
            for inner in value.attr if is_nested else ():
                lines.append(f"{indent}  block({', '.join(map(name, inner.params))}):")
                write(inner, indent + "    ")
        if block.results:
            lines.append(f"{indent}yield {', '.join(map(name, block.results))}")

    write(function.block, "  ")
    return "\n".join(lines)
