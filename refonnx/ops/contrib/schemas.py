"""Schemas for operators that `onnx.defs` does not hold, from one line of text and a function."""

import inspect
import re
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from onnx import helper
from onnx.defs import OpSchema

from refonnx.errors import UnsupportedError
from refonnx.ops.core.define import MICROSOFT
from refonnx.ops.core.facts import Facts
from refonnx.ops.core.parameters import SUPPLIED, with_passed_on
from refonnx.ops.core.registry import Function
from refonnx.values.dtypes import Array

# Sets of element types, as ONNX spells them.
REALS = "float16 bfloat16 float double"
NARROW_REALS = "float16 bfloat16 float"
NUMBERS = f"{REALS} int8 int16 int32 int64 uint8 uint16 uint32 uint64"
ANY_TYPE = f"{NUMBERS} bool string complex64 complex128"
BYTES = "int8 uint8"

_FORMAL = re.compile(r"(\w+)([?*]?): (\w+)")
_Option = OpSchema.FormalParameterOption
_OPTIONS = {"": _Option.Single, "?": _Option.Optional, "*": _Option.Variadic}
_KINDS = {int: "INT", float: "FLOAT", str: "STRING"}


def contrib(
    define: Callable[..., Callable[[Function], Function]],
    text: str,
    facts: Facts,
    *,
    domain: str = MICROSOFT,
    typed_by: str | None = None,
    until: int | None = None,
    reads_bits: bool = False,
    only: Mapping[str, int | float | str] | None = None,
    **variables: str,
) -> Callable[[Function], Function]:
    """Define the operator `Name(input: T, optional?: float, variadic*: V) -> output: T`.

    `variables` lists the types of each type variable. The attributes, with their types and
    defaults, are the function's keywords, and those of which `only` one value is implemented.
    """
    name, inputs, outputs = re.split(r"\(|\)\s+->", text)

    def formals(written: str) -> list[OpSchema.FormalParameter]:
        return [
            OpSchema.FormalParameter(
                formal,
                kind if kind in variables else f"tensor({kind})",
                param_option=_OPTIONS[mark],
                is_homogeneous=mark != "*",
            )
            for formal, mark, kind in _FORMAL.findall(written)
        ]

    def decorate(function: Function) -> Function:
        parameters = with_passed_on(function)
        keywords = [p for p in parameters if p.kind is p.KEYWORD_ONLY and p.name not in SUPPLIED]
        schema = OpSchema(
            name,
            domain,
            1,
            inputs=formals(inputs),
            outputs=formals(outputs),
            type_constraints=[
                (variable, [f"tensor({kind})" for kind in kinds.split()], "")
                for variable, kinds in variables.items()
            ],
            attributes=[
                *map(_attribute, keywords),
                *(_with_default(*item) for item in (only or {}).items()),
            ],
        )
        fields = {"typed_by": typed_by, "reads_bits": reads_bits, "schema": schema}
        last = {"until": until} if until else {}
        return define(name, facts, domain=domain, **fields, **last)(function)

    return decorate


def _attribute(keyword: inspect.Parameter) -> OpSchema.Attribute:
    if isinstance(keyword.default, int | float | str):
        return _with_default(keyword.name, keyword.default)
    kind = getattr(OpSchema.AttrType, _kind_of(keyword.annotation))
    return OpSchema.Attribute(keyword.name, kind, required=keyword.default is keyword.empty)


def _with_default(name: str, default: int | float | str) -> OpSchema.Attribute:
    return OpSchema.Attribute(name, helper.make_attribute(name, default))


def _kind_of(annotation: Any) -> str:
    """The name of the attribute type that holds values of this annotation."""
    if annotation in _KINDS:
        return _KINDS[annotation]
    origin, first = typing.get_origin(annotation), typing.get_args(annotation)[0]
    if origin is Literal:
        return _KINDS[type(first)]
    return _kind_of(first) + ("S" if origin in (tuple, Sequence) else "")


def supported(condition: object, feature: str) -> None:
    """Refuse a use that onnxruntime's schema allows, but that is not implemented here."""
    if not condition:
        raise UnsupportedError(f"{feature} is not implemented")


def refuse_inputs(**inputs: Array | None) -> None:
    for name, value in inputs.items():
        supported(value is None, f"input {name!r}")
