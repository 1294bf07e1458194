"""From a pattern's text to steps of a draft."""

import math
import re
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper, parser

from refonnx.graph.walk import operator_of
from refonnx.strategies.options import Schema
from refonnx.strategies.patterns.data import role_of
from refonnx.strategies.patterns.draft import Draft, Source, Step
from refonnx.strategies.patterns.library import NOTHING, Pattern, forms_of, is_operator
from refonnx.strategies.patterns.sizes import Misfit
from refonnx.values.dtypes import BOOL, FLOAT32, FLOAT64, INT64, Array, DType, code_of
from refonnx.values.rounding import round_to

_INPUT = re.compile(r"(?:(\w+)(?:\[([^\]]*)\])? )?\w+(?:, |$)")


def call(draft: Draft, name: str, *arguments: str, holding: str | None = None) -> list[str]:
    """Add any form of the patterns of that name, and return the names of its results.

    Those that may end in the operator `holding` go first.
    """
    forms = [x for x in forms_of(name) if draft.stock.length(x) < math.inf]
    forms = [x for x in forms if holding in x.nodes[-1]] or forms
    if not forms:
        raise Misfit
    return expand(draft, draft.graph.choices.pick(forms), arguments)


def expand(draft: Draft, pattern: Pattern, arguments: Sequence[str] = ()) -> list[str]:
    """`arguments` are values of the draft, for the first inputs. The others are drawn."""
    text = draft.stock.spelled(pattern, draft.graph.choices)
    declared = _INPUT.findall(text[text.index("(") + 1 : text.index(")")])
    given = list(zip(declared, map(draft.values.__getitem__, arguments), strict=False))
    text = draft.sizes.filled(text, [(axes, x.shape) for (kind, axes), x in given if kind])
    dtype = given[0][1].dtype if given and given[0][0][0] in ("float", "") else draft.dtype
    body = _parsed(text, dtype)
    scope = _Scope(draft, body, dtype)
    scope.names.update(zip((x.name for x in body.input), arguments, strict=False))
    for node in body.node:
        scope.names.update(zip(node.output, scope.add(node), strict=True))
    return [scope.names[x.name] for x in body.output]


@lru_cache(maxsize=1024)
def _parsed(text: str, dtype: DType) -> GraphProto:
    """`float` stands for the instance's type. It is read as double, which rounds no literal."""

    def code(found: re.Match[str]) -> str:
        name = found[1].upper().replace("FLOAT32", "FLOAT")
        return f"to={code_of(dtype) if found[1] == 'float' else TensorProto.DataType.Value(name)}"

    text = re.sub(r"\bfloat\b", "double", re.sub(r"\bto=([a-z]\w*)", code, text))
    return parser.parse_graph(text.replace("float32", "float").replace("[] ", " "))


@cache
def _shared_constants() -> dict[str, TensorProto]:
    body = _parsed(forms_of("constants")[0].text, FLOAT64)
    return {tensor.name: tensor for tensor in body.initializer}


class _Scope:
    """The names in one pattern's text. A leaf is made when it is first read, to suit its reader."""

    def __init__(self, draft: Draft, body: GraphProto, dtype: DType) -> None:
        self._draft, self._dtype = draft, dtype
        self.names: dict[str, str] = {NOTHING: "", "": ""}
        self._literals = _shared_constants() | {tensor.name: tensor for tensor in body.initializer}
        self._declared: dict[str, tuple[Any, Source]] = {
            **{x.name: (x.type.tensor_type, "input") for x in body.input},
            **{x.name: (x.type.tensor_type, "constant") for x in body.value_info},
        }

    def add(self, node: NodeProto) -> Sequence[str]:
        draft, operator = self._draft, operator_of(node)
        settings = {
            a.name: _plain(helper.get_attribute_value(a), self._dtype) for a in node.attribute
        }
        schema = draft.schema(operator) if is_operator(operator) else None
        inputs: list[str] = []
        for name in node.input:
            inputs.append(self._read(name, schema, inputs, settings))
        if schema is None:
            return inputs[:1] if operator == NOTHING else call(draft, operator, *inputs)
        while inputs and not inputs[-1]:
            inputs.pop()
        kept = {k: v for k, v in settings.items() if k in schema.signature.attribute_types}
        step = Step(schema, tuple(inputs), tuple(draft.name() for _ in node.output), kept)
        # What one version takes as an attribute, another takes as a constant operand.
        for position, formal in enumerate(schema.signature.inputs):
            if formal.name in settings and formal.name not in kept:
                types = [t for t in (INT64, FLOAT32, BOOL) if t in formal.types]
                if inputs and formal.variable and formal.variable == schema.main.variable:
                    types = [draft.values[inputs[0]].dtype]
                x = round_to(np.array(settings[formal.name]), types[0])
                step = step.reading(position, draft.leaf(x))
        return draft.append(step)

    def _read(
        self, name: str, schema: Schema | None, earlier: list[str], settings: dict[str, Any]
    ) -> str:
        if name in self.names:
            return self.names[name]
        draft = self._draft
        if name in self._declared:
            declared, source = self._declared[name]
            dtype = self._own(helper.tensor_dtype_to_np_dtype(declared.elem_type))
            first, position = draft.values.get(earlier[0]) if earlier else None, len(earlier)
            reader = (
                (schema.name, position, schema.signature.input(position).name) if schema else ()
            )
            role = role_of(*(reader or ("", 0, "")), first, settings)
            shape = tuple(dim.dim_value for dim in declared.shape.dim)
            self.names[name] = draft.drawn(role, dtype, shape, source)
        else:
            x: Array = numpy_helper.to_array(self._literals[name])
            self.names[name] = draft.leaf(round_to(x, self._dtype) if x.dtype == FLOAT64 else x)
        return self.names[name]

    def _own(self, dtype: DType) -> DType:
        return self._dtype if dtype == FLOAT64 else dtype


def _plain(value: Any, dtype: DType) -> Any:
    if isinstance(value, list):
        return [_plain(item, dtype) for item in value]
    if isinstance(value, TensorProto):
        x = numpy_helper.to_array(value)
        return round_to(x, dtype) if x.dtype == FLOAT64 else x
    return value.decode() if isinstance(value, bytes) else value
