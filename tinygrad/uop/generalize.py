"""From several graphs that differ only in their sizes, find one graph that stands for them all.

    (8, 20, 64) -> (160, 64)  and  (8, 33, 64) -> (264, 64)   give   (8, s0, 64) -> (8*s0, 64)

A key's *numbers* are its sizes, the starts and steps of its slices and windows, and its constants.
The rest is its *skeleton*, which also says where a size is 0 or 1, since ops treat those in their
own way. Numbers that have always been equal become one extent. That is only a guess, which
`Pattern.match` checks.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeAlias

from tinygrad.dtype import to_bits
from tinygrad.uop.extent import SPREAD, is_fixed, size_named
from tinygrad.uop.graph_key import GraphKey
from tinygrad.uop.ops import Op
from tinygrad.uop.symbol import Binding, value_of

SMALL = 1 << 16  # elements: a program of such tensors is quick under any plan, at any smaller size

Numbers: TypeAlias = tuple[int, ...]
Course: TypeAlias = tuple[int, ...]  # the values that one number has had

_CONSTANTS = frozenset({Op.CONST, Op.IMMEDIATE})
_REGIONS = frozenset({Op.SLICE, Op.PAD, Op.UPDATE, Op.WINDOW, Op.FOLD})
_NUMBERED = _CONSTANTS | _REGIONS


def take_numbers_out(key: GraphKey) -> tuple[Hashable, Numbers]:
    skeleton, numbers, forms = [], list[int](), dict[Numbers, Numbers]()
    for node in _with_bodies(key).nodes:
        op, arg, shape = node[:3]
        if op in _NUMBERED:
            own, arg = _split(op, arg)
            numbers += own
        numbers += shape
        if (form := forms.get(shape)) is None:
            form = forms[shape] = tuple([size if size < 2 else 2 for size in shape])
        skeleton.append((op, arg, form, node[3:]))
    return (tuple(skeleton), key.outputs, key.constant_inputs), tuple(numbers)


def _with_bodies(key: GraphKey) -> GraphKey:
    """The nodes of each loop's body follow the others, so that their numbers count too."""
    if Op.LOOP not in map(operator.itemgetter(0), key.nodes):
        return key
    nodes = list(key.nodes)
    for position, (op, arg, *rest) in enumerate(nodes):  # it grows on the way
        if op is Op.LOOP:
            start, body = len(nodes), arg.body
            nodes += ((*node[:5], *(start + at for at in node[5:])) for node in body.nodes)
            nodes[position] = (op, arg._replace(body=(start, len(nodes), body.outputs)), *rest)
    return key._replace(nodes=tuple(nodes))


def _nested(nodes: Sequence[tuple[Any, ...]], start: int, stop: int) -> tuple[tuple[Any, ...], ...]:
    """One graph among those of `_with_bodies`, with the bodies back in its loops."""
    own = []
    for op, arg, shape, dtype, device, *src in nodes[start:stop]:
        if op is Op.LOOP:
            arg = arg._replace(body=GraphKey(_nested(nodes, *arg.body[:2]), arg.body[2], ()))
        own.append((op, arg, shape, dtype, device, *(at - start for at in src)))
    return tuple(own)


def _split(op: Op, arg: Any) -> tuple[list[Any], Any]:
    """The numbers in an argument, and the rest of it. A step of 1 is no number."""
    if op in _CONSTANTS:
        return [arg], None
    numbers: list[Any] = []

    def take(number: Any) -> str:
        numbers.append(number)
        return "number"  # and not None, which is a start that comes from an operand

    return numbers, _map_numbers(op, arg, take)


def _map_numbers(op: Op, arg: Any, function: Callable[[Any], Any]) -> Any:
    if op in _CONSTANTS:
        return function(arg)
    if op in (Op.WINDOW, Op.FOLD):
        return tuple(
            [(stride if stride == 1 else function(stride), *rest) for stride, *rest in arg]
        )
    region = [
        (None if start is None else function(start), step if step == 1 else function(step))
        for start, step in (arg[0] if op is Op.PAD else arg)
    ]
    return (tuple(region), arg[1]) if op is Op.PAD else tuple(region)


def _steps_in(op: Op, arg: Any) -> list[Any]:
    is_window = op in (Op.WINDOW, Op.FOLD)
    return [axis[0 if is_window else 1] for axis in (arg[0] if op is Op.PAD else arg)]


def _with_numbers(key: GraphKey, numbers: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    given = iter(numbers)
    for op, arg, shape, *rest in key.nodes:
        arg = _map_numbers(op, arg, lambda _: next(given)) if op in _NUMBERED else arg
        yield op, arg, tuple(next(given) for _ in shape), *rest


class Pattern:
    """`samples` are the numbers of graphs with the skeleton of `key`. It stands for the last."""

    def __init__(self, key: GraphKey, samples: Sequence[Numbers]) -> None:
        courses: list[Course] = list(zip(*samples, strict=True))
        nodes = list(_with_numbers(flat := _with_bodies(key), courses))
        self._first = {course: place for place, course in reversed(list(enumerate(courses)))}
        self.sizes: dict[Binding, int] = {}  # each with its place among the numbers
        self._is_small = max(math.prod(size[-1] for size in node[2]) for node in nodes) < SMALL
        self._lengths = {course for node in nodes for course in node[2]}
        regions = (node[:2] for node in nodes if node[0] in _REGIONS)
        self._steps = {step for region in regions for step in _steps_in(*region)}
        self._products = _products(nodes)
        self._extents: dict[Course, Any] = {}
        self._bits: dict[Course, Any] = {}  # of the constants that are no count
        for node in nodes:  # named in order of appearance
            for course in node[2]:
                self._extent(course)
        self._counts = self._find_counts(nodes)

        # A number is an int or an extent, or with a dtype the bits of that.
        expected: list[tuple[Any, Any]] = []
        for node in nodes:
            if node[0] in _CONSTANTS:
                expected.append(self._constant(node[0], node[1], node[3]))
            elif node[0] in _REGIONS:
                expected += ((self._extent(start), None) for start in _split(*node[:2])[0])
            expected += ((self._extent(course), None) for course in node[2])
        self._distinct = list(dict.fromkeys(expected))
        places = {entry: place for place, entry in enumerate(self._distinct)}
        self._spread = operator.itemgetter(0, *map(places.__getitem__, expected))
        general = tuple(_general_node(*node) for node in _with_numbers(flat, expected))
        self.key = key._replace(nodes=_nested(general, 0, len(key.nodes)), sizes=tuple(self.sizes))

    def match(self, numbers: Numbers) -> list[int] | None:
        """The value of each size, if the graph with these numbers is one that it stands for."""
        swaps = {}
        for size, place in self.sizes.items():
            if not size.low <= numbers[place] <= size.high:
                return None
            swaps[size] = Binding(size.name, size.low, size.high, numbers[place])
        values = [
            value_of(x, swaps) if dtype is None else to_bits(value_of(x, swaps), dtype)
            for x, dtype in self._distinct
        ]
        return (
            [size.value for size in swaps.values()] if self._spread(values)[1:] == numbers else None
        )

    def mismatch(self, numbers: Numbers) -> str:
        """Why they do not match."""
        for size, place in self.sizes.items():
            if not size.low <= numbers[place] <= size.high:
                return f"a size of {numbers[place]} is not within {size.low} to {size.high}"
        return "a size that was fixed, or tied to another, has changed"

    def __str__(self) -> str:
        lengths = (size for size in self.sizes if size.low)
        return ", ".join(f"{x.name} from {x.low} to {x.high}" for x in lengths) or "its constants"

    def _extent(self, course: Course) -> Any:
        if course not in self._extents:
            if len(set(course)) == 1:
                self._extents[course] = course[0]
            elif course in self._products:
                factor, others = self._products[course]
                self._extents[course] = math.prod(map(self._extent, others), start=factor)
            else:
                self._extents[course] = self._new_size(course, *self._range(course))
        return self._extents[course]

    def _new_size(self, course: Course, low: int, high: int) -> Any:
        size = Binding(f"s{len(self.sizes)}", low, high, course[-1])
        self.sizes[size] = self._first[course]
        return size_named(*size)

    def _range(self, course: Course) -> tuple[int, int]:
        """Around a typical value that is three times a power of two, and so is rarely special."""
        if course not in self._lengths and course not in self._steps:  # where a slice starts
            return 0, 2**62
        last = course[-1]
        near = [math.log2(n) for n in course if last <= SPREAD * n and n <= SPREAD * last]
        middle = 3 << max(0, round(sum(near) / len(near) - math.log2(3)))
        while SPREAD * middle < last:
            middle *= 2
        return 2 if self._is_small else max(2, min(last, middle // SPREAD // 2)), SPREAD * middle

    def _find_counts(self, nodes: Sequence[tuple[Any, ...]]) -> dict[Course, Any]:
        """The sizes, and the numbers of terms in reductions, which a mean has as constants."""
        counts = dict(self._extents)
        for op, arg, _, _, _, *src in nodes:
            if op is Op.REDUCE:
                lengths = [nodes[src[0]][2][axis] for axis in arg[1]]
                course = tuple(map(math.prod, zip(*lengths, strict=True)))
                counts.setdefault(course, math.prod(map(self._extent, lengths)))
        return counts

    def _constant(self, op: Op, bits: Course, dtype: Any) -> tuple[Any, Any]:
        if len(set(bits)) == 1:
            return bits[0], None
        for course, count in self._counts.items() if op is Op.CONST and dtype.itemsize > 2 else ():
            if not is_fixed(count) and tuple(to_bits(n, dtype) for n in course) == bits:
                return count, dtype
        if bits not in self._bits:
            self._bits[bits] = self._new_size(bits, 0, 2**64)
        return self._bits[bits], None


def _general_node(op: Op, arg: Any, shape: Any, *rest: Any) -> tuple[Any, ...]:
    if op in _CONSTANTS:
        op, arg = op if is_fixed(arg[0]) else Op.SIZE if arg[1] else Op.IMMEDIATE, arg[0]
    elif op in _REGIONS:
        arg = _map_numbers(op, arg, operator.itemgetter(0))
    return op, arg, tuple(size for size, _ in shape), *rest


def _products(nodes: Sequence[tuple[Any, ...]]) -> dict[Course, tuple[int, list[Course]]]:
    """The sizes that reshapes show to be a number times a product of other sizes."""
    found: dict[Course, tuple[int, list[Course]]] = {}

    def factors(courses: Sequence[Course]) -> tuple[int, Counter[Course]]:
        number, others, waiting = 1, Counter[Course](), list(courses)
        for course in waiting:  # it grows on the way
            if len(set(course)) == 1:
                number *= course[0]
            elif course in found:
                number *= found[course][0]
                waiting += found[course][1]
            else:
                others[course] += 1
        return number, others

    reshapes = ((nodes[node[5]][2], node[2]) for node in nodes if node[0] is Op.RESHAPE)
    for run in dict.fromkeys(run for shapes in dict.fromkeys(reshapes) for run in _runs(*shapes)):
        (a, left), (b, right) = map(factors, run)
        for own, lone, number, others in (
            (b, right - left, a, left - right),
            (a, left - right, b, right - left),
        ):
            if lone.total() == 1 and others and own and number % own == 0:
                found[next(iter(lone))] = number // own, list(others.elements())
                break
    return found


def _runs(*shapes: tuple[Course, ...]) -> Iterator[tuple[tuple[Course, ...], ...]]:
    """Cut the two shapes of a reshape wherever their products so far have always been equal."""
    cuts: list[dict[Course, int]] = [{}, {}]
    for shape, own in zip(shapes, cuts, strict=True):
        for end in range(1, len(shape) + 1):
            own[tuple(map(math.prod, zip(*shape[:end], strict=True)))] = end
    starts = [0, 0]
    for product in (product for product in cuts[0] if product in cuts[1]):
        ends = [own[product] for own in cuts]
        yield tuple(shape[a:b] for shape, a, b in zip(shapes, starts, ends, strict=True))
        starts = ends
