"""An operator's schema, digested: arity, type constraints and attribute defaults."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, cast

import numpy as np
from onnx import defs

from refonnx.errors import ModelError
from refonnx.values.attributes import decode_attribute
from refonnx.values.dtypes import DTYPES_BY_NAME, FLOAT64, DType, Value, dtype_name
from refonnx.values.rounding import ARITHMETIC_FLOATS

# As much of a type as a value shows: a tensor's dtype; ("seq", its items' type), or ("seq", None)
# if it is empty; "map"; or NOTHING, for an omitted input and for an empty optional.
TypeKey: TypeAlias = Hashable
NOTHING = "nothing"

_Option = defs.OpSchema.FormalParameterOption


def type_key(value: Value) -> TypeKey:
    if isinstance(value, np.ndarray):
        return value.dtype
    if isinstance(value, list):
        return ("seq", type_key(value[0]) if value else None)
    return NOTHING if value is None else "map"


@dataclass(frozen=True, slots=True)
class Formal:
    """One input or output of a schema."""

    name: str
    variable: str | None  # formals that share a type variable share a type
    types: frozenset[TypeKey]
    optional: bool

    @property
    def dtypes(self) -> list[DType]:
        return sorted((key for key in self.types if isinstance(key, np.dtype)), key=str)


@dataclass(frozen=True, slots=True, eq=False)
class Signature:
    version: int
    inputs: tuple[Formal, ...]
    outputs: tuple[Formal, ...]
    input_counts: range
    output_counts: range
    attribute_types: dict[str, int]  # as `AttributeProto.AttributeType`
    required: frozenset[str]
    defaults: dict[str, Any]
    schema: defs.OpSchema
    standard: bool  # whether `onnx.defs` holds the schema

    def input(self, index: int) -> Formal:
        return self.inputs[min(index, len(self.inputs) - 1)]

    def output(self, index: int) -> Formal:
        return self.outputs[min(index, len(self.outputs) - 1)]

    def bind(self, types: Sequence[TypeKey], *, unrounded: bool = False) -> dict[str, TypeKey]:
        """Check operand types, and return the type of each type variable.

        With `unrounded`, a float64 operand may stand for any arithmetic float.
        """
        bound: dict[str, TypeKey] = {}
        for index, key in enumerate(types):
            formal = self.input(index)
            if key is NOTHING and formal.optional:
                continue
            if key not in formal.types and not (unrounded and _stands_in(key, formal)):
                if key is NOTHING:
                    raise ModelError(f"required input {formal.name!r} is missing")
                allowed = ", ".join(sorted({type_name(key) for key in formal.types}))
                cause = f"input {formal.name!r} cannot be of type {type_name(key)}"
                raise ModelError(f"{cause}\n  it takes {allowed}")
            if formal.variable and isinstance(key, np.dtype):
                first = bound.setdefault(formal.variable, key)
                if first != key:
                    raise ModelError(
                        f"mixed operand types: input {formal.name!r} is {type_name(key)}, "
                        f"but must have the same type as an earlier input, {type_name(first)}"
                    )
        return bound


def _stands_in(key: TypeKey, formal: Formal) -> bool:
    return key is FLOAT64 and not ARITHMETIC_FLOATS.isdisjoint(formal.types)


def type_name(key: TypeKey) -> str:
    if isinstance(key, tuple):
        return "sequence" if key[1] is None else f"sequence of {type_name(key[1])}"
    return dtype_name(key) if isinstance(key, np.dtype) else str(key)


def digest(schema: defs.OpSchema, *, standard: bool) -> Signature:
    constraints = {c.type_param_str: c.allowed_type_strs for c in schema.type_constraints}

    def formal(parameter: defs.OpSchema.FormalParameter) -> Formal:
        written = parameter.type_str
        return Formal(
            name=parameter.name,
            variable=written if written in constraints and parameter.is_homogeneous else None,
            types=frozenset(k for text in constraints.get(written, [written]) for k in _keys(text)),
            optional=parameter.option == _Option.Optional or not parameter.is_homogeneous,
        )

    attributes = schema.attributes
    return Signature(
        version=schema.since_version,
        inputs=tuple(map(formal, schema.inputs)),
        outputs=tuple(map(formal, schema.outputs)),
        input_counts=range(schema.min_input, schema.max_input + 1),
        output_counts=range(schema.min_output, schema.max_output + 1),
        attribute_types={name: int(cast(int, a.type)) for name, a in attributes.items()},
        required=frozenset(name for name, a in attributes.items() if a.required),
        defaults={
            name: decode_attribute(a.default_value)
            for name, a in attributes.items()
            if a.default_value.type
        },
        schema=schema,
        standard=standard,
    )


def _keys(text: str) -> list[TypeKey]:
    """What the values of an ONNX type string can look like."""
    kind, _, inner = text.removesuffix(")").partition("(")
    match kind:
        case "tensor":
            return [DTYPES_BY_NAME[inner]]
        case "seq":
            return [("seq", item) for item in (None, *_keys(inner))]
        case "optional":
            return [NOTHING, *_keys(inner)]
    return [kind]
