"""What sets a case apart from the plainest one of its operator, and how to take each trait away."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any

import ml_dtypes
import numpy as np
from onnx import AttributeProto, NodeProto, TensorProto, helper

from refonnx.differential.shrink.shapes import data_leaves, operand_names
from refonnx.graph.edit import copy_of
from refonnx.graph.editable import EditableModel
from refonnx.graph.walk import operator_of
from refonnx.strategies.rulebook import rules
from refonnx.values.dtypes import (
    FLOAT32,
    FLOAT64,
    STRING,
    Array,
    DType,
    Value,
    bit_width,
    dtype_of,
    is_float,
    is_integer,
)
from refonnx.values.rounding import round_to

EMPTY, SCALAR = "an empty tensor", "rank 0"
NAN, INFINITY, LARGE, TINY = "NaN", "infinity", "large values", "subnormals"
OF_VALUES = (NAN, INFINITY, LARGE, TINY)
LARGE_FLOAT, LARGE_INTEGER = 16, 2**24

# Each value of these selects other code. Of other attributes it only counts that they are set.
_MODES = {"mode", "reduction", "direction", "auto_pad"}
_TYPES = {"to", "dtype", "output_dtype", "output_datatype"}
# Later versions take these as operands, and a cause must not depend on the version.
_NOT_TRAITS = {"axes", "split", "min", "max", "seed", "ratio", "consumed_inputs"}
_SIGNED_OPERANDS = {"pads", "indices", "steps"}


def type_class(dtype: DType) -> str:
    if is_float(dtype):
        return {64: "float64", 32: "float32", 16: "16-bit float"}.get(
            bit_width(dtype), "tiny float"
        )
    if is_integer(dtype):
        return "integer"
    return "string" if dtype == STRING else "complex" if dtype.kind == "c" else "bool"


def traits_of(draft: EditableModel, results: Iterable[Value] = ()) -> list[str]:
    """In the order in which they are best taken away: the type last, since values depend on it."""
    data = list(data_leaves(draft).values())
    found = {trait for x in data for trait in traits_of_tensor(x)}
    for x in results:
        if isinstance(x, np.ndarray) and (is_integer(x.dtype) or not x.size):
            found.update(traits_of_tensor(x))
    typed = [draft.leaves[name] for name in _typed_leaves(draft)]
    traits = [trait for trait in (EMPTY, *OF_VALUES) if trait in found]
    traits += sorted({t for n in draft.nodes for t in _attribute_traits(draft, n).values()})
    traits += sorted(set(_negative_operands(draft).values()))
    traits += [SCALAR] if typed and not typed[0].ndim else []
    return traits + [f"type {type_class(x.dtype)}" for x in typed[:1] if x.dtype != FLOAT32]


def is_of_data(trait: str) -> bool:
    """Shrinking leaves such a trait as it finds it, so that it is there does not show a need."""
    return trait in (EMPTY, SCALAR, *OF_VALUES) or trait.startswith("type ")


def attributes_set(draft: EditableModel, operators: Collection[str]) -> set[str]:
    """The traits that are attributes of these operators."""
    nodes = (node for node in draft.nodes if operator_of(node) in operators)
    return {trait for node in nodes for trait in _attribute_traits(draft, node).values()}


def traits_of_tensor(x: Array) -> list[str]:
    if not x.size:
        return [EMPTY]
    return [trait for trait, mask in _special_elements(x).items() if mask.any()]


def _special_elements(x: Array) -> dict[str, Array]:
    if is_integer(x.dtype):
        return {LARGE: np.abs(round_to(x, FLOAT64)) >= LARGE_INTEGER}
    if not is_float(x.dtype):
        return {}
    size = np.abs(round_to(x, FLOAT64))
    return {
        NAN: np.isnan(size),
        INFINITY: np.isinf(size),
        LARGE: np.isfinite(size) & (size >= LARGE_FLOAT),
        TINY: (size > 0) & (size < float(ml_dtypes.finfo(x.dtype).smallest_normal)),
    }


def _attribute_traits(draft: EditableModel, node: NodeProto) -> dict[str, str]:
    """By attribute name."""
    declared = getattr(draft.frame.schema(node), "attributes", {})
    traits = {}
    for attribute in node.attribute:
        name = attribute.name
        if name in _TYPES and attribute.type == AttributeProto.INT:
            if attribute.i not in (TensorProto.UNDEFINED, TensorProto.FLOAT):
                traits[name] = f"to {type_class(dtype_of(attribute.i))}"
        elif name in declared and name not in _NOT_TRAITS and not declared[name].required:
            default, value = declared[name].default_value, helper.get_attribute_value(attribute)
            if default.type and helper.get_attribute_value(default) == value:
                continue
            is_mode = name in _MODES and isinstance(value, bytes)
            traits[name] = f"{name}={value.decode().partition('_')[0]}" if is_mode else name
    return traits


def _negative_operands(draft: EditableModel) -> dict[str, str]:
    return {
        name: f"negative {formal}"
        for name, formal in operand_names(draft).items()
        if formal in _SIGNED_OPERANDS and np.any(draft.leaves[name] < 0)
    }


def _typed_leaves(draft: EditableModel) -> list[str]:
    """The tensors that have the element type which counts as their node's."""
    names = []
    for node in draft.nodes:
        formals, rule = (
            getattr(draft.frame.schema(node), "inputs", ()),
            rules().get(operator_of(node)),
        )
        if formals and rule and rule.typed_by >= 0:
            variables = [formals[min(i, len(formals) - 1)].type_str for i in range(len(node.input))]
            main = formals[min(rule.typed_by, len(formals) - 1)].type_str
            names += [
                x for x, variable in zip(node.input, variables, strict=True) if variable == main
            ]
    return [name for name in names if isinstance(draft.leaves.get(name), np.ndarray)]


def without(draft: EditableModel, trait: str) -> Iterator[EditableModel]:
    """Drafts that may lack the trait, the closest first. The oracle may refuse any of them."""
    if trait == EMPTY:
        yield _changed(draft, data_leaves(draft), _filled)
    elif trait == SCALAR:
        yield _changed(draft, _typed_leaves(draft), np.atleast_1d)
    elif trait in OF_VALUES:
        yield _changed(draft, data_leaves(draft), lambda x: _tamed(x, trait))
        if trait == LARGE:  # Moderate integers can still have a large product.
            yield _changed(draft, data_leaves(draft), _least_integers)
    elif trait.startswith("type "):
        yield _changed(draft, _typed_leaves(draft), lambda x: round_to(x, FLOAT32))
    elif names := [name for name, t in _negative_operands(draft).items() if t == trait]:
        yield _changed(draft, names, lambda x: np.where(x < 0, trait == "negative steps", x))
    else:
        yield replace(draft, nodes=tuple(_reset(draft, node, trait) for node in draft.nodes))


@np.errstate(all="ignore")  # A float64 may be too large for float32.
def _changed(
    draft: EditableModel, names: Iterable[str], change: Callable[[Array], Any]
) -> EditableModel:
    return draft.with_leaves({name: np.asarray(change(draft.leaves[name])) for name in names})


def _filled(x: Array) -> Array:
    if x.size:
        return x
    shape = [size or 2 for size in x.shape]
    if x.dtype == STRING:
        return np.full(shape, "a", STRING)
    return round_to(
        np.resize(np.array([1.0, 2.0, -1.0] if is_float(x.dtype) else [1, 0]), shape), x.dtype
    )


def _tamed(x: Array, trait: str) -> Array:
    mask = _special_elements(x).get(trait)
    if mask is None or not mask.any():
        return x
    wide = np.nan_to_num(round_to(x, FLOAT64))
    size = {NAN: 1.0, INFINITY: 100.0, TINY: 0.5, LARGE: 8 + np.abs(wide) % 7}[trait]
    return np.where(mask, round_to(np.asarray(np.copysign(size, wide)), x.dtype), x)


def _least_integers(x: Array) -> Array:
    return np.clip(x, -2 if x.dtype.kind == "i" else 0, 2) if x.dtype.kind in "iu" else x


def _reset(draft: EditableModel, node: NodeProto, trait: str) -> NodeProto:
    plain, traits = copy_of(node), _attribute_traits(draft, node)
    for position, attribute in reversed(list(enumerate(plain.attribute))):
        if traits.get(attribute.name) != trait:
            continue
        if attribute.name in _TYPES:
            attribute.i = TensorProto.FLOAT
        else:
            del plain.attribute[position]
    return plain
