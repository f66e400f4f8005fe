"""Decode a code object into the few actions that `frames.py` knows, whatever Python's version.

    self.w * 2   ->   local("self"), attribute("w"), constant(2), compute(2, mul)

The NULL that Python puts beside a callable is left out. An instruction that is not listed here
becomes `forget`, which is always safe.
"""

from __future__ import annotations

import dis
import functools
import itertools
import operator
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple, TypeAlias

from tinygrad.jit.guards.purity import words

Action: TypeAlias = tuple[Any, ...]  # a method of `Follower`, by name, and its arguments

_JUMPS = frozenset((*dis.hasjrel, *dis.hasjabs))
_NO_EFFECT = words(
    "NOP RESUME NOT_TAKEN PRECALL KW_NAMES PUSH_NULL MAKE_CELL COPY_FREE_VARS DELETE_FAST "
    "JUMP_FORWARD JUMP_BACKWARD JUMP_BACKWARD_NO_INTERRUPT"
)
_LAST = frozenset(("RETURN_VALUE", "RETURN_CONST", "YIELD_VALUE"))
_RAISING = frozenset(("RAISE_VARARGS", "RERAISE"))
# What computes an index or an attribute's name. No result is much larger than the operands.
_ARITHMETIC: dict[str, Callable[..., object]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
}
_FIXED: dict[str, list[Action]] = {
    "BINARY_SUBSCR": [("item",)],
    "BINARY_SLICE": [("compute", 2, slice), ("item",)],
    "COMPARE_OP": [("compute", 2, None)],
    "CONTAINS_OP": [("compute", 2, None)],
    "FORMAT_SIMPLE": [("compute", 1, format)],
    "IS_OP": [("drop",), ("drop",), ("unknown",)],
    "LOAD_CLOSURE": [("unknown",)],
    "LOAD_FAST_AND_CLEAR": [("unknown",)],
    "POP_TOP": [("drop",)],
    "RETURN_VALUE": [("give",)],
    "TO_BOOL": [("compute", 1, None)],
    "UNARY_NEGATIVE": [("compute", 1, operator.neg)],
    "UNARY_NOT": [("compute", 1, None)],
}


class Instruction(NamedTuple):
    actions: list[Action]
    successors: set[int]  # the offsets that may be reported next, but for an exception
    is_last: bool
    raises: bool
    offset: int  # a prefix has that of the instruction that it extends


@functools.lru_cache(maxsize=4096)
def decode(code: CodeType) -> dict[int, Instruction]:
    """By offset. Python may report an instruction at its prefix, at itself, or at both."""
    listed = list(dis.get_instructions(code))
    after = {each.offset: then.offset for each, then in itertools.pairwise(listed)}
    decoded: dict[int, Instruction] = {}
    steps: dict[int, list[int]] = {}
    for each in reversed(listed):
        if each.opname == "EXTENDED_ARG":
            decoded[each.offset] = decoded[after[each.offset]]
            continue
        is_last, raises = each.opname in _LAST, each.opname in _RAISING
        decoded[each.offset] = Instruction(
            _actions(each, code), set(), is_last, raises, each.offset
        )
        steps[each.offset] = [] if is_last or raises else _steps(each, after)
    for offset, waiting in steps.items():
        found, waiting = decoded[offset].successors, waiting.copy()
        while waiting:
            if (following := decoded[waiting.pop()]).offset not in found:
                found.add(following.offset)
                if not following.actions:  # Python does not report all of those
                    waiting += steps[following.offset]
    return decoded


def _steps(instruction: dis.Instruction, after: dict[int, int]) -> list[int]:
    name, targets = instruction.opname, []
    if instruction.opcode in _JUMPS and name != "END_ASYNC_FOR":
        targets.append(instruction.argval)
    for _ in range(2 * (name == "FOR_ITER")):  # it may skip what ends the loop
        targets.append(after.get(targets[-1], targets[-1]))
    is_final = name.startswith(("JUMP_FORWARD", "JUMP_BACKWARD")) or instruction.offset not in after
    return targets if is_final else [*targets, after[instruction.offset]]


def _actions(instruction: dis.Instruction, code: CodeType) -> list[Action]:
    name, value, count = instruction.opname, instruction.argval, instruction.arg or 0
    if name in _NO_EFFECT:
        return []
    if name in _FIXED:
        return _FIXED[name]
    if instruction.opcode in dis.hasname:
        return _by_name(instruction)
    if name.endswith("DEREF"):
        return _by_verb(name, "cell", value)
    if name.startswith(("LOAD_FAST", "STORE_FAST")):
        return _on_locals(name, value, (*code.co_cellvars, *code.co_freevars))
    if name.startswith("POP_JUMP"):
        return [("drop",)] if name.endswith("NONE") else [("compute", 1, None), ("drop",)]
    match name:
        case "LOAD_CONST" | "LOAD_SMALL_INT":
            return [("constant", value)]
        case "BINARY_OP" if instruction.argrepr == "[]":
            return [("item",)]
        case "BINARY_OP":
            return [("compute", 2, _ARITHMETIC.get(instruction.argrepr))]
        case "BUILD_SLICE":
            return [("compute", count, slice)]
        case "BUILD_TUPLE":
            return [("compute", count, lambda *items: items)]
        case "BUILD_LIST":
            return [("compute", count, None)]
        case "BUILD_STRING":
            return [("compute", count, lambda *parts: "".join(parts))]
        case "FORMAT_VALUE" if count == 0:
            return [("compute", 1, format)]
        case "CALL":
            return [("call", count)]
        case "CALL_KW":
            return [("drop",), ("call", count)]
        case "COPY" | "SWAP":
            return [(name.lower(), count)]
    if instruction.opcode in (*dis.haslocal, *dis.hasfree):
        return [("refuse", name)]
    return [("forget",)]


def _by_name(instruction: dis.Instruction) -> list[Action]:
    name, value = instruction.opname, instruction.argval
    is_method = sys.version_info >= (3, 12) and bool((instruction.arg or 0) & 1)
    match name:
        case "LOAD_ATTR" | "LOAD_METHOD":
            return [("attribute", value, is_method or name == "LOAD_METHOD")]
        case "LOAD_SUPER_ATTR":
            return [("compute", 3, None), ("attribute", value, is_method)]
        case "STORE_ATTR":
            return [("set_attribute", value), ("compute", 1, None), ("drop",)]
        case "DELETE_ATTR":
            return [("set_attribute", value)]
        case "IMPORT_NAME":
            return [("import_module", value)]
        case "IMPORT_FROM":
            return [("copy", 1), ("attribute", value, False)]
        case "LOAD_GLOBAL" | "STORE_GLOBAL" | "DELETE_GLOBAL":
            return _by_verb(name, "global", value)
        case "LOAD_NAME" | "LOAD_FROM_DICT_OR_GLOBALS":  # in the body of a class
            return [("load_global", value), ("forget",)]
        case "STORE_NAME" | "DELETE_NAME":
            return [("forget",)]
    return [("refuse", name)]


def _by_verb(opname: str, place: str, name: str) -> list[Action]:
    if opname.startswith("STORE"):
        return [(f"set_{place}", name), ("drop",)]
    if opname.startswith("DELETE"):
        return [(f"set_{place}", name)]
    is_plain = opname in ("LOAD_GLOBAL", "LOAD_DEREF")
    return [(f"load_{place}", name), *[("forget",)] * (not is_plain)]


def _on_locals(opname: str, names: Any, cells: tuple[str, ...]) -> list[Action]:
    """One instruction may stand for two, as STORE_FAST_LOAD_FAST does."""
    verbs = [word for word in opname.split("_") if word in ("LOAD", "STORE")]
    pairs = list(zip(verbs, (names,) if isinstance(names, str) else names, strict=True))
    if verbs == ["STORE", "LOAD"] and pairs[0][1] == pairs[1][1]:
        return []
    return [
        ("drop",) if verb == "STORE" else ("unknown",) if name in cells else ("load_local", name)
        for verb, name in pairs
    ]
