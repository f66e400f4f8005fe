"""Rebuild a function without the integer types that a device lacks.

    8 and 16 bits   held in 32, and packed into words in buffers, where stores are atomic
    64 bits         a pair of uint32

The two 16-bit floats need nothing here, since kernel IR only ever has their bits.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TypeAlias

from tinygrad.codegen.builder import Builder, Value, Values
from tinygrad.codegen.gpu import pairs
from tinygrad.codegen.gpu.pairs import Pair
from tinygrad.codegen.ir import COMPARISONS, Block, Code, Function, Memory, Node, Space
from tinygrad.dtype import INT32, UINT32, DType
from tinygrad.target import GpuTarget

Legal: TypeAlias = Value | Pair

_BINARY = COMPARISONS | {Code.ADD, Code.SUB, Code.MUL, Code.DIV, Code.REM}
_BINARY |= {Code.AND, Code.OR, Code.XOR, Code.SHL, Code.SHR}


def legalize(function: Function, target: GpuTarget) -> Function:
    if target.has_small_ints and target.has_int64:
        return function
    rebuilder = _Rebuilder(function, target)
    rebuilder.block(function.block)
    return rebuilder.b.finish(function.name, function.group_size, function.arguments)


def _word_type(dtype: DType) -> DType:
    return INT32 if dtype.kind == "int" else UINT32


class _Rebuilder:
    def __init__(self, function: Function, target: GpuTarget) -> None:
        self.target, self.b = target, Builder(has_fma=True, index_dtype=INT32)
        self.new: dict[Node, Legal] = {}
        self.results: dict[Node, list[Legal]] = {}
        self.memory = {
            memory: self.b.declare(self._retyped(memory)) for memory in function.memories
        }

    def _is_small(self, dtype: DType) -> bool:
        return dtype.is_int and dtype.itemsize < 4 and not self.target.has_small_ints

    def _is_long(self, dtype: DType) -> bool:
        return dtype.is_int and dtype.itemsize == 8 and not self.target.has_int64

    def _retyped(self, memory: Memory) -> Memory:
        if self._is_long(memory.dtype):
            return replace(memory, dtype=UINT32, size=2 * memory.size)
        return replace(memory, dtype=UINT32) if self._is_small(memory.dtype) else memory

    def _wrapped(self, word: Value, dtype: DType) -> Value:
        """A 32-bit integer cut to a small type, and extended again."""
        spare, word = 32 - dtype.bits, word.bitcast(_word_type(dtype))
        return word << spare >> spare

    def _get(self, value: Node) -> Legal:
        if value.code is not Code.CONST:
            return self.new[value]
        number, dtype = value.attr[0], value.dtype
        if self._is_long(dtype):
            return Pair(self.b.const(number, UINT32), self.b.const(number >> 32, UINT32))
        return self.b.const(number, _word_type(dtype) if self._is_small(dtype) else dtype)

    def _words(self, values: Iterable[Node]) -> list[Value]:
        legal = [self._get(value) for value in values]
        return [word for item in legal for word in (item if isinstance(item, Pair) else [item])]

    def _regrouped(self, words: Values, like: Iterable[Node]) -> list[Legal]:
        rest = iter(words)
        return [
            Pair(next(rest), next(rest)) if self._is_long(v.dtype) else next(rest) for v in like
        ]

    def block(self, block: Block, params: Values = ()) -> list[Value]:
        self.new.update(zip(block.params, self._regrouped(params, block.params), strict=True))
        for value in block.body:
            if value.code in (Code.LOOP, Code.IF):
                self.results[value] = self._regrouped(self._nested(value), value.attr[0].results)
            elif value.code is Code.STORE:
                self._store(value.attr, self._words(value.args[:1])[0], self._get(value.args[1]))
            elif value.code is Code.BARRIER:
                self.b.barrier()
            else:
                self.new[value] = self._instruction(value)
        return self._words(block.results)

    def _nested(self, value: Node) -> Values:
        first, *rest = self._words(value.args)
        if value.code is Code.IF:
            then, otherwise = value.attr
            return self.b.branch(first, lambda: self.block(then), lambda: self.block(otherwise))
        return self.b.loop(
            first, rest[0], lambda i, carried: self.block(value.attr[0], [i, *carried]), rest[1:]
        )

    def _instruction(self, value: Node) -> Legal:
        b, code, dtype = self.b, value.code, value.dtype
        if code is Code.RESULT:
            result: Legal = self.results[value.args[0]][value.attr]
            return result
        words = self._words(value.args)
        if code in (Code.CONVERT, Code.BITCAST):
            return self._converted(value, self._get(value.args[0]))
        if code is Code.LOAD:
            return self._load(value.attr, words[0])
        if code is Code.EXCHANGE:
            return b.exchange(words[0], value.attr)
        if code in _BINARY and len(words) == 4:
            return pairs.binary(
                code, Pair(*words[:2]), Pair(*words[2:]), value.args[0].dtype.kind == "int"
            )
        if self._is_long(dtype):
            if code is Code.SELECT:
                return pairs.select(words[0], Pair(*words[1:3]), Pair(*words[3:]))
            return Pair(
                *(
                    b.pure(half, UINT32, 1, attr=value.attr)
                    for half in (Code.ARGUMENT, Code.ARGUMENT_HIGH)
                )
            )
        if not self._is_small(dtype):
            return b.pure(code, dtype, 1, *words, attr=value.attr)
        return self._wrapped(b.pure(code, _word_type(dtype), 1, *words, attr=value.attr), dtype)

    def _converted(self, value: Node, x: Legal) -> Legal:
        source, dtype = value.args[0].dtype, value.dtype
        if isinstance(x, Pair):
            if self._is_long(dtype):
                return x
            x = pairs.to_float(x, source.kind == "int") if dtype.is_float else x.low
        elif self._is_long(dtype):
            return (
                pairs.from_float(x) if source.is_float else pairs.extended(x.to(_word_type(source)))
            )
        if self._is_small(dtype):
            return self._wrapped(x.to(_word_type(dtype)), dtype)
        return x.to(dtype) if value.code is Code.CONVERT else x.bitcast(dtype)

    def _packing(self, memory: Memory, index: Value) -> tuple[Value, Value]:
        """The word that holds a small element, and how many bits up it lies."""
        per_word = 4 // memory.dtype.itemsize if memory.space is Space.ARGUMENT else 1
        return index >> per_word.bit_length() - 1, (index & per_word - 1).to(
            UINT32
        ) * memory.dtype.bits

    def _load(self, memory: Memory, index: Value) -> Legal:
        words = self.memory[memory]
        if self._is_long(memory.dtype):
            return Pair(self.b.load(words, index * 2), self.b.load(words, index * 2 + 1))
        if not self._is_small(memory.dtype):
            return self.b.load(words, index)
        place, shift = self._packing(memory, index)
        return self._wrapped(self.b.load(words, place) >> shift, memory.dtype)

    def _store(self, memory: Memory, index: Value, value: Legal) -> None:
        words = self.memory[memory]
        if isinstance(value, Pair):
            self.b.store(words, index * 2, value.low)
            self.b.store(words, index * 2 + 1, value.high)
        elif self._is_small(memory.dtype) and memory.space is Space.ARGUMENT:
            # Other threads may be writing the word's other elements.
            place, shift = self._packing(memory, index)
            mask = shift.like((1 << memory.dtype.bits) - 1) << shift
            self.b.atomic(Code.ATOMIC_AND, words, place, ~mask)
            self.b.atomic(Code.ATOMIC_OR, words, place, value.bitcast(UINT32) << shift & mask)
        else:
            self.b.store(words, index, value.bitcast(words.dtype))
