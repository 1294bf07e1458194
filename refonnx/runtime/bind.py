"""From an operator and its operand types to a call. Widening and rounding happen here alone."""

import struct
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto

from refonnx.errors import ExecutionError, ModelError
from refonnx.ops.core.context import CURRENT_RUN
from refonnx.ops.core.registry import DeclinedError, Implementation, Kernel, Operator
from refonnx.ops.core.signature import Signature, TypeKey, type_key
from refonnx.runtime.execute import Body
from refonnx.runtime.plan import Call
from refonnx.runtime.validate import unheard_attributes
from refonnx.values.dtypes import (
    FLOAT32,
    FLOAT64,
    FLOATS,
    STRING,
    DType,
    Value,
    dtype_name,
    dtype_of,
)
from refonnx.values.rounding import round_to, unrounded, unrounded_dtype, widen


@dataclass(slots=True)
class Site:
    """Everything about a node that does not depend on its operands."""

    outputs: tuple[str, ...]
    operator: Operator
    kernels: Sequence[Kernel]
    signature: Signature | None
    version: int
    attributes: dict[str, Any]
    captures: tuple[str, ...]
    unrounded: bool  # under `precision="float64"`
    path: str = ""  # where in the model its graph is


def bind(site: Site, types: Sequence[TypeKey | None]) -> tuple[Call, Sequence[TypeKey | None]]:
    """A call and its result types. If an operand's type is None, the call checks it when run."""
    if not any(key is None for key in types):
        return _specialise(site, types, declared=True)
    calls: dict[tuple[TypeKey, ...], Call] = {}
    count = len(types)

    def dispatch(operands: Sequence[Value]) -> tuple[Sequence[Value], str]:
        seen = tuple(map(type_key, operands[:count]))
        if seen not in calls:
            calls[seen] = _specialise(site, seen, declared=False)[0]
        return calls[seen](operands)

    return dispatch, [None] * len(site.outputs)


def _specialise(
    site: Site, types: Sequence[TypeKey], *, declared: bool
) -> tuple[Call, Sequence[DType | None]]:
    """`declared` says that `types` are the model's own, and not those of unrounded values."""
    result_types = _result_types(site, types, declared)
    finish, only = _finisher(site, result_types)
    reference = _reference(site, types)
    first = types[0] if types else None
    if site.unrounded and isinstance(first, np.dtype):
        first = unrounded_dtype(first)
    kernels = [
        (_with_attributes(kernel, site, types), kernel.label)
        for kernel in site.kernels
        if (kernel.dtypes is None or first in kernel.dtypes)
        and not unheard_attributes(site.attributes, kernel.parameters, site.signature)
    ]

    def call(operands: Sequence[Value]) -> tuple[Sequence[Value], str]:
        for kernel, label in kernels:
            try:
                result = kernel(*operands)
            except DeclinedError:
                continue
            if result is not NotImplemented and result is not None:
                served = label
                break
        else:
            result, served = reference(*operands), "numpy"
        if type(result) is np.ndarray:
            if result.dtype is only:
                return (result,), served
            if result.dtype is FLOAT64 and only is FLOAT32:
                return (result.astype(FLOAT32),), served
        return finish(result), served

    # Without a schema, `result_types` only says what a float64 result would be rounded to.
    return call, result_types if site.signature else [None] * len(result_types)


def _result_types(site: Site, types: Sequence[TypeKey], declared: bool) -> list[DType | None]:
    """The declared type of each output, or None where the operator's result decides."""
    count, signature = len(site.outputs), site.signature
    if signature is None:
        floats = [key for key in types if isinstance(key, np.dtype) and key in FLOATS]
        return [floats[0] if floats and site.operator.numerics != "exact" else None] * count
    bound = signature.bind(types, unrounded=site.unrounded and not declared)
    named = _named_type(site)
    results: list[DType | None] = []
    for formal in map(signature.output, range(count)):
        key = bound.get(formal.variable) if formal.variable else None
        if key is None and named is not None:
            if named not in formal.types:
                raise ModelError(f"output {formal.name!r} cannot be of type {dtype_name(named)}")
            key = named
        elif key is None and len(formal.types) == 1:
            (key,) = formal.types
        results.append(key if isinstance(key, np.dtype) else None)
    return results


def _named_type(site: Site) -> DType | None:
    """The element type that the operator's `typed_by` attribute names, if the node sets it."""
    value = site.attributes.get(site.operator.typed_by or "")
    if isinstance(value, np.ndarray):
        return value.dtype
    if isinstance(value, str):
        if value not in TensorProto.DataType.keys():  # noqa: SIM118
            raise ModelError(f"attribute {site.operator.typed_by!r} names no type: {value!r}")
        value = TensorProto.DataType.Value(value)
    if not value and site.operator.typed_by in site.operator.parameters.required:
        raise ModelError(f"attribute {site.operator.typed_by!r} names no type")
    return dtype_of(value) if value else None


def _reference(site: Site, types: Sequence[TypeKey]) -> Callable[..., Any]:
    function = _with_attributes(site.operator, site, types)
    if site.operator.numerics != "exact":
        return lambda *operands: function(*map(widen, operands))
    if site.unrounded and site.operator.reads_bits:
        dtypes: Sequence[Any] = types
        return lambda *operands: function(*map(round_to, operands, dtypes))
    return function


def _with_attributes(
    entry: Implementation, site: Site, types: Sequence[TypeKey]
) -> Callable[..., Any]:
    """The entry's function, with everything but its operands filled in."""
    function, parameters, operator = entry.function, entry.parameters, site.operator
    keywords = {
        name: value
        for name, value in site.attributes.items()
        if parameters.takes_any_attribute or name in parameters.attributes | parameters.supplied
    }
    if operator.typed_by in keywords and not isinstance(keywords[operator.typed_by], np.ndarray):
        named = _named_type(site)
        if named is not None and site.unrounded and not operator.reads_bits:
            named = unrounded_dtype(named)
        keywords[operator.typed_by] = named
    if "version" in parameters.supplied:
        keywords["version"] = site.version
    if "output_count" in parameters.supplied:
        keywords["output_count"] = len(site.outputs)
    if "output_names" in parameters.supplied:
        keywords["output_names"] = site.outputs
    if "input_types" in parameters.supplied:
        keywords["input_types"] = [
            unrounded_dtype(key) if site.unrounded and isinstance(key, np.dtype) else key
            for key in types
        ]
    bodies = {name: value for name, value in keywords.items() if isinstance(value, Body)}
    if not bodies and "rng" not in parameters.supplied:
        return partial(function, **keywords) if keywords else function

    def call_in_scope(*operands: Value) -> Any:
        count = len(operands) - len(site.captures)
        scope = dict(zip(site.captures, operands[count:], strict=True))
        fresh: dict[str, Any] = {name: body.within(scope) for name, body in bodies.items()}
        if "rng" in parameters.supplied:
            fresh["rng"] = _generator(site)
        return function(*operands[:count], **keywords | fresh)

    return call_in_scope


def _generator(site: Site) -> "np.random.Generator":
    """One stream per node and run, so that no node's draws depend on which others ran."""
    run, seed = CURRENT_RUN.get(), site.attributes.get("seed")
    name = site.path + ",".join(site.outputs)
    if (name, seed) not in run.generators:
        if seed is None:
            entropy = [run.seed % 2**64, zlib.crc32(name.encode())]
        else:
            entropy = list(struct.pack("<d", seed))
        run.generators[name, seed] = np.random.default_rng(entropy)
    return run.generators[name, seed]


def _finisher(
    site: Site, types: Sequence[DType | None]
) -> tuple[Callable[[Any], Sequence[Value]], DType | None]:
    """What turns a function's return value into the node's outputs, each in its declared type,
    and the type in which a lone array needs none of that."""
    names, schemaless = site.outputs, site.signature is None
    if site.unrounded:
        types = [None if dtype is None else unrounded_dtype(dtype) for dtype in types]

    def conform(value: Value, dtype: DType | None) -> Value:
        if not isinstance(value, np.ndarray):
            if dtype is None and not isinstance(value, np.generic | str | int | float):
                return unrounded(value) if site.unrounded else value
            if value is None:
                raise ExecutionError("the node asks for an output that these inputs do not give")
            value = np.asarray(value)
        if value.dtype.kind == "U":
            return value.astype(STRING)
        if dtype is None or (schemaless and value.dtype != FLOAT64):
            return unrounded(value) if site.unrounded else value
        return round_to(value, dtype)

    def finish(result: Any) -> Sequence[Value]:
        results = result if isinstance(result, tuple) else (result,)
        if any(names[len(results) :]):
            raise ExecutionError(f"the node lists {len(names)} outputs, but gives {len(results)}")
        return [
            conform(value, dtype) if name else None
            for name, value, dtype in zip(names, results, types, strict=False)
        ]

    return finish, types[0] if len(names) == 1 and names[0] else None
