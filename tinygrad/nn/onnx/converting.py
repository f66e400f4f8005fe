"""From protobuf to a `Graph`: inline functions, check each node against its rule, and rename.

An op that has no rule, but that ONNX defines by other ops, is inlined like a model's own function.
"""

from __future__ import annotations

import itertools
import types
import typing
from collections import ChainMap, Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from tinygrad.dtype import DType
from tinygrad.errors import FileFormatError
from tinygrad.nn.onnx import reading
from tinygrad.nn.onnx.graph import Graph, Node, ValueInfo
from tinygrad.nn.onnx.ops import RULES
from tinygrad.nn.onnx.ops.control import Subgraph
from tinygrad.nn.onnx.ops.table import MICROSOFT, NEWEST_OPSET, Host, Rule, Value
from tinygrad.nn.onnx.reading import UnsupportedError
from tinygrad.tensor import Tensor

MAX_NODES = 1_000_000  # once functions are inlined
MAX_NESTING = 24  # of subgraphs and functions
MAX_HOST_ELEMENTS = 1024  # a larger constant goes straight to the device

_TAKE_NARROW = (
    "DequantizeLinear",
    MICROSOFT + "DequantizeLinear",
    MICROSOFT + "GatherBlockQuantized",
)
_STANDARD = ("", "ai.onnx")


class _Scope(NamedTuple):
    names: ChainMap[str, str]  # the file's names, and ours for them
    opsets: Mapping[str, int]
    arguments: Mapping[str, Any] | None = None  # in a function, the attributes of its call
    depth: int = 0

    def inner(self) -> _Scope:
        if self.depth >= MAX_NESTING:
            raise FileFormatError(f"its subgraphs and functions are nested over {MAX_NESTING} deep")
        return self._replace(names=self.names.new_child(), depth=self.depth + 1)

    def find(self, name: str) -> str:
        if name and name not in self.names:
            raise FileFormatError(f"it uses the value {name!r} before anything has made it")
        return name and self.names[name]


def _opsets(imports: Iterable[Any]) -> dict[str, int]:
    return {"" if entry.domain in _STANDARD else entry.domain: entry.version for entry in imports}


class Converted:
    """`problems` counts what we cannot do, in words. If there are any, `graph` is incomplete."""

    def __init__(self, path: Path) -> None:
        self._onnx, self._path, self._model = reading.package(), path, reading.parse(path)
        self._functions = {(f.domain, f.name, f.overload): f for f in self._model.functions}
        self._taken, self._serial = set[str](), itertools.count().__next__
        self._narrow: dict[str, str] = {}  # the constants of such types, and the types' names
        self._sizes: dict[int, int] = {}
        self.constants: dict[str, Value] = {}
        self.initializers: list[str] = []  # among the constants
        self.problems = Counter[str]()
        main, opsets = self._model.graph, _opsets(self._model.opset_import)
        if opsets.get("", 0) > (newest := self._onnx.defs.onnx_opset_version()):
            self.problems[f"opset {opsets['']}, since the onnx package ends at {newest}"] += 1
        if self._size(main.node, 0) > MAX_NODES:
            raise FileFormatError(f"with its functions inlined it has over {MAX_NODES:,} nodes")
        self.graph = self._graph(main, _Scope(ChainMap(), opsets))
        given = {tensor.name for tensor in main.initializer}
        self.inputs = self._infos(x for x in main.input if x.name not in given)
        self.outputs = dict(zip((x.name for x in main.output), self.graph.declared, strict=True))
        self.results = dict(zip((x.name for x in main.output), self.graph.outputs, strict=True))
        del self._model, self._functions  # they hold the whole file

    def _size(self, nodes: Iterable[Any], depth: int) -> int:
        """With the model's functions inlined, at a cost that is linear in the file."""
        inner = _Scope(ChainMap(), {}, None, depth).inner().depth
        total = 0
        for node in nodes:
            total += 1 + sum(self._size(a.g.node, inner) for a in node.attribute if a.HasField("g"))
            if function := self._functions.get((node.domain, node.op_type, node.overload)):
                if id(function) not in self._sizes:
                    self._sizes[id(function)] = self._size(function.node, inner)
                total += self._sizes[id(function)]
        return total

    @contextmanager
    def _noting(self, where: str = "") -> Iterator[None]:
        try:
            yield
        except UnsupportedError as problem:
            self.problems[f"{where}{problem}"] += 1

    def _infos(self, values: Iterable[Any]) -> dict[str, ValueInfo]:
        infos = {}
        for value in values:
            infos[value.name] = ValueInfo(None, None)
            with self._noting():
                infos[value.name] = reading.value_info(value.type)
        return infos

    def _new_name(self, name: str, scope: _Scope | None = None) -> str:
        if not name:
            return name
        if not isinstance(name, str):  # protobuf then gives bytes
            raise FileFormatError(f"the name {name!r} is not UTF-8")
        own = name
        while own in self._taken or own.endswith("#"):  # later passes name their values so
            own = f"{name}#{self._serial()}"
        if len(self._taken) > 4 * MAX_NODES:
            raise FileFormatError(
                f"with its functions inlined it has over {4 * MAX_NODES:,} values"
            )
        self._taken.add(own)
        if scope is not None:
            scope.names[name] = own
        return own

    def _keep(self, name: str, value: Any) -> str:
        """`value` is a TensorProto or an array."""
        with self._noting():
            if not isinstance(value, np.ndarray):
                if reading.is_narrow(value.data_type):
                    self._narrow[name] = reading.type_name(value.data_type)
                value = reading.array_of(value, self._path)
            is_large = value.size > MAX_HOST_ELEMENTS
            self.constants[name] = Tensor(value, requires_grad=False) if is_large else value.copy()
        return name

    def _graph(self, graph: Any, scope: _Scope) -> Graph:
        for tensor in graph.initializer:
            self.initializers.append(self._keep(self._new_name(tensor.name, scope), tensor))
        for sparse in graph.sparse_initializer:
            self._new_name(sparse.values.name, scope)
            self.problems["a sparse initializer"] += 1
        given = {tensor.name for tensor in graph.initializer}
        inputs = [self._new_name(x.name, scope) for x in graph.input if x.name not in given]
        nodes = [own for node in graph.node for own in self._nodes(node, scope)]
        infos = self._infos(graph.output)
        outputs = [value.name for value in graph.output]
        return Graph(nodes, inputs, [*map(scope.find, outputs)], [infos[name] for name in outputs])

    def _nodes(self, proto: Any, scope: _Scope) -> list[Node]:
        """Those that one of the file's stands for. It gives the outputs their names in `scope`."""
        domain = "" if proto.domain in _STANDARD else str(proto.domain)
        name, inputs = f"{domain}.{proto.op_type}".lstrip("."), list(map(scope.find, proto.input))
        attributes = {}
        for own in proto.attribute:
            if (
                found := (scope.arguments or {}).get(own.ref_attr_name)
                if own.ref_attr_name
                else own
            ):
                attributes[own.name] = found
        with self._noting():
            if name not in _TAKE_NARROW and (narrow := self._narrow.keys() & inputs):
                raise UnsupportedError(f"{name}: the type {self._narrow[min(narrow)]}")
            if function := self._functions.get((proto.domain, proto.op_type, proto.overload)):
                defaults = {own.name: own for own in function.attribute_proto}
                return self._inlined(function, proto, defaults | attributes, scope)
            opset = scope.opsets.get(domain, 0)
            if name == "Constant":
                return self._constant(proto, attributes, scope)
            if name not in RULES or name.startswith("fused."):
                return self._defined(name, proto, domain, attributes, scope)
            if not domain and opset > NEWEST_OPSET and self._has_changed(name, opset):
                raise UnsupportedError(f"{name}: opset {opset}")
            node = Node(name, inputs, [], {}, proto.name)
            self._fill(node, RULES[name], attributes, scope)
            node.outputs = [self._new_name(output, scope) for output in proto.output]
            self._check_counts(node, RULES[name], opset)
            return [node]
        for output in proto.output:
            self._new_name(output, scope)
        for own in proto.attribute:  # for what else is unsupported
            if own.HasField("g"):
                self._graph(own.g, scope.inner())
        return []

    def _has_changed(self, name: str, opset: int) -> bool:
        defs = self._onnx.defs
        return defs.has(name) and defs.get_schema(name, opset).since_version > NEWEST_OPSET  # type: ignore[no-any-return]

    def _constant(self, proto: Any, attributes: Mapping[str, Any], scope: _Scope) -> list[Node]:
        if len(attributes) != 1 or len(proto.output) != 1:
            raise FileFormatError(f"the Constant {proto.name!r} needs one value and one output")
        ((key, attribute),) = attributes.items()
        if key not in ("value", "value_int", "value_ints", "value_float", "value_floats"):
            raise UnsupportedError(f"Constant: the attribute {key}")
        self._keep(self._new_name(proto.output[0], scope), self._as_constant(attribute))
        return []

    def _as_constant(self, attribute: Any) -> Any:
        if attribute.HasField("t"):
            return attribute.t
        is_float = attribute.type in (attribute.FLOAT, attribute.FLOATS)
        if not is_float and attribute.type not in (attribute.INT, attribute.INTS):
            raise FileFormatError(f"the attribute {attribute.name!r} has to hold numbers")
        value = self._onnx.helper.get_attribute_value(attribute)
        return np.array(value, np.float32 if is_float else np.int64)

    def _fill(self, node: Node, rule: Rule, attributes: Mapping[str, Any], scope: _Scope) -> None:
        places = {parameter.name: place for place, parameter in enumerate(rule.inputs)}
        for key, attribute in attributes.items():
            with self._noting(f"{node.op}: "):
                if key in rule.attributes and key not in ("opset", "outputs"):
                    hint = rule.attributes[key][0]
                    node.attributes[key] = self._attribute(key, attribute, hint, scope)
                elif key in places:
                    node.inputs += [""] * (places[key] + 1 - len(node.inputs))
                    node.inputs[places[key]] = self._keep(
                        self._new_name(key), self._as_constant(attribute)
                    )
                else:
                    raise UnsupportedError(f"the attribute {key}")
        for key, (_, is_required) in rule.attributes.items():
            if is_required and key not in (*attributes, "opset", "outputs"):
                self.problems[f"{node.op}: without the attribute {key}"] += 1

    def _attribute(self, key: str, attribute: Any, hint: Any, scope: _Scope) -> Any:
        if typing.get_origin(hint) in (typing.Union, types.UnionType):
            hint = typing.get_args(hint)[0]
        if hint is Subgraph and attribute.HasField("g"):
            return self._graph(attribute.g, scope.inner())
        if hint == Host and attribute.HasField("t"):
            reading.dtype_for(attribute.t.data_type)
            return reading.array_of(attribute.t, self._path)
        return (
            None
            if hint is object
            else _checked(key, self._onnx.helper.get_attribute_value(attribute), hint)
        )

    def _check_counts(self, node: Node, rule: Rule, opset: int) -> None:
        for names in (node.inputs, node.outputs):
            while names and not names[-1] and rule.outputs is not None:
                names.pop()
        extra = {"opset": opset, "outputs": len(node.outputs)}
        node.attributes |= {key: value for key, value in extra.items() if key in rule.attributes}
        if len(node.outputs) > (rule.outputs or len(node.outputs)):
            self.problems[f"{node.op}: output {len(node.outputs) - 1}"] += 1
        needed = [p for p in rule.inputs if p.default is p.empty and p.kind is not p.VAR_POSITIONAL]
        node.inputs += [""] * (len(needed) - len(node.inputs))
        for place, name in enumerate(node.inputs):
            parameter = rule.inputs[min(place, len(rule.inputs) - 1)] if rule.inputs else None
            is_known = place < len(rule.inputs) or rule.is_variadic
            if name and not (is_known and parameter and parameter.annotation != "None"):
                self.problems[f"{node.op}: input {place}"] += 1
            elif not name and is_known and parameter and parameter.annotation in ("Tensor", "Host"):
                self.problems[f"{node.op}: without input {place}"] += 1

    @cached_property
    def _types(self) -> dict[str, bytes]:
        """By the file's names."""
        found, graphs = (
            dict[str, Any](),
            [self._onnx.shape_inference.infer_shapes(self._model).graph],
        )
        for graph in graphs:  # it grows on the way
            graphs += (a.g for node in graph.node for a in node.attribute if a.HasField("g"))
            typed: Callable[..., Any] = self._onnx.helper.make_tensor_type_proto
            found |= {x.name: typed(x.data_type, x.dims) for x in graph.initializer}
            found |= {x.name: x.type for x in (*graph.input, *graph.value_info, *graph.output)}
        return {name: kind.SerializeToString() for name, kind in found.items()}

    def _defined(
        self, name: str, proto: Any, domain: str, attributes: Mapping[str, Any], scope: _Scope
    ) -> list[Node]:
        defs, opset = self._onnx.defs, scope.opsets.get(domain, 0)
        if not defs.has(str(proto.op_type), opset, domain):
            raise UnsupportedError(name)
        schema = defs.get_schema(proto.op_type, opset, domain)
        if unknown := sorted(attributes.keys() - schema.attributes.keys()):
            raise UnsupportedError(f"{name}: the attribute {', '.join(unknown)}")
        body = b""
        if versions := schema.function_opset_versions:
            body = schema.get_function_with_opset_version(min(versions))
        elif (
            versions := schema.context_dependent_function_opset_versions
        ) and scope.arguments is None:
            kinds: Sequence[bytes] = [self._types.get(x, b"") for x in proto.input]
            body = schema.get_context_dependent_function_with_opset_version(
                min(versions), proto.SerializeToString(), kinds
            )
        if not (function := self._onnx.FunctionProto.FromString(body)).node:
            raise UnsupportedError(name)
        defaults = {
            key: a.default_value for key, a in schema.attributes.items() if a.default_value.name
        }
        return self._inlined(function, proto, defaults | dict(attributes), scope)

    def _inlined(
        self, function: Any, call: Any, arguments: Mapping[str, Any], scope: _Scope
    ) -> list[Node]:
        if len(call.input) > len(function.input) or len(call.output) > len(function.output):
            raise FileFormatError(f"a call of {function.name!r} has too many inputs or outputs")
        given = dict(
            itertools.zip_longest(function.input, map(scope.find, call.input), fillvalue="")
        )
        opsets = {**scope.opsets, **_opsets(function.opset_import)}
        inner = _Scope(ChainMap(given, scope.names), opsets, arguments, scope.inner().depth)
        nodes = [own for node in function.node for own in self._nodes(node, inner)]
        for name, result in zip(call.output, function.output, strict=False):
            if name:
                scope.names[name] = inner.find(result)
        return nodes


def _checked(key: str, value: Any, hint: Any) -> Any:
    """An attribute's value, if it is of the type that the rule declares."""
    origin, choices = typing.get_origin(hint), typing.get_args(hint)
    value = value.decode(errors="replace") if isinstance(value, bytes) else value
    if origin is tuple and isinstance(value, list):
        return tuple(_checked(key, item, choices[0]) for item in value)
    if hint is DType and isinstance(value, int):
        return reading.dtype_for(value) if value else None
    if value in choices if origin is Literal else type(value) is hint:
        return value
    shown = repr(value) if isinstance(value, int | float | str) else f"a {type(value).__name__}"
    raise UnsupportedError(f"{key}={shown[:60]}")
