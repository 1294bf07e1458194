"""Plausible feeds from a seed, for a model whose real inputs are not at hand."""

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from refonnx.errors import FeedError
from refonnx.ops.core.context import reserve
from refonnx.ops.core.registry import facts_of
from refonnx.runtime.plan import Graph
from refonnx.runtime.sizes import OPEN_SIZE, Sizes
from refonnx.values.dtypes import (
    BOOL,
    FLOAT32,
    STRING,
    Array,
    DType,
    Value,
    finite_range,
    is_integer,
)
from refonnx.values.rounding import round_to
from refonnx.values.types import ValueType

MAX_RANK = 64  # numpy's

_WORDS = np.array(["the", "quick", "brown", "fox", "", "Ünï"], STRING)


@dataclass
class Sampling:
    seed: int = 0
    dims: dict[str, int] = field(default_factory=dict)  # by the dimension's name
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # by the input's name
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)  # both ends included


def sample_feeds(
    graph: Graph, given: Mapping[str, Value], sampling: Sampling | None = None
) -> dict[str, Value]:
    """A value for each input that needs one and is not `given`."""
    sampling = sampling or Sampling()
    rng = np.random.default_rng(sampling.seed % 2**64)
    shapes = {name: x.shape for name, x in given.items() if isinstance(x, np.ndarray)}
    sizes = Sizes(graph.inputs, shapes | sampling.shapes, sampling.dims)

    def sample(name: str, declared: ValueType) -> Value:
        item = declared.item or ValueType()
        match declared.kind:
            case "optional":
                return sample(name, item)
            case "seq":
                return [sample(name, item) for _ in range(2)]
            case "map":
                keys = _WORDS[:3].tolist() if declared.dtype == STRING else range(3)
                return {key: sample(name, ValueType("tensor", item.dtype, ())) for key in keys}
        shape = sampling.shapes[name] if name in sampling.shapes else sizes.shape(name, declared)
        reserve(shape)
        if len(shape) > MAX_RANK or math.prod(filter(None, shape)) > sys.maxsize // 16:
            raise FeedError(f"input {name!r} cannot have shape {list(shape)}: numpy cannot hold it")
        dtype = declared.dtype or FLOAT32
        if name in sampling.ranges:
            return _uniform(rng, name, shape, dtype, *sampling.ranges[name])
        return _usable(rng, name, shape, dtype, graph, sizes)

    wanted = [i for i in graph.inputs if i.name not in given and i.name not in graph.constants]
    return {info.name: sample(info.name, info.declared) for info in wanted}


def _uniform(
    rng: "np.random.Generator",
    name: str,
    shape: tuple[int, ...],
    dtype: DType,
    low: float,
    high: float,
) -> Array:
    if dtype == STRING or dtype.kind == "c":
        raise FeedError(f"input {name!r} is not of a real type, so it takes no range")
    lowest, highest = finite_range(dtype)
    whole = is_integer(dtype) or dtype == BOOL
    if not lowest <= low <= high <= highest or (whole and (low % 1 or high % 1)):
        raise FeedError(f"the range {low} to {high} does not fit input {name!r} of {dtype.name}")
    if whole:
        carrier = np.uint64 if high >= 2**63 else np.int64
        return round_to(rng.integers(int(low), int(high), shape, carrier, endpoint=True), dtype)
    return round_to(rng.uniform(low, high, shape), dtype)


def _usable(
    rng: "np.random.Generator",
    name: str,
    shape: tuple[int, ...],
    dtype: DType,
    graph: Graph,
    sizes: Sizes,
) -> Array:
    """What a model is likely to accept: masks hide nothing and ids are inside their table."""
    lowered = name.lower()
    if dtype == STRING:
        return np.asarray(_WORDS[rng.integers(len(_WORDS), size=shape)], STRING)
    if "mask" in lowered:
        return np.ones(shape, dtype)
    if lowered == "use_cache_branch":
        return np.full(shape, sizes.past > 0, dtype)
    if dtype == BOOL:
        return _uniform(rng, name, shape, dtype, 0, 1)
    if not is_integer(dtype):
        return round_to(np.asarray(rng.standard_normal(shape)), dtype, saturate=dtype.itemsize == 1)
    if "token_type" in lowered or "segment" in lowered:
        return np.zeros(shape, dtype)
    if "position" in lowered and shape:
        return round_to(np.broadcast_to(sizes.past + np.arange(shape[-1]), shape).copy(), dtype)
    if "length" in lowered or "seq_len" in lowered or "seqlens" in lowered:
        return round_to(np.full(shape, _length(lowered, sizes)), dtype)
    rows = table_size(name, graph) or 10
    return _uniform(rng, name, shape, dtype, 0, min(rows - 1, finite_range(dtype)[1]))


def _length(name: str, sizes: Sizes) -> int:
    if "past" in name:
        return sizes.past
    if "total" in name or "seqlens_k" in name:  # The second is the index of the last token.
        return sizes.past + sizes.new - ("seqlens_k" in name)
    return OPEN_SIZE


def table_size(name: str, graph: Graph) -> int | None:
    """The rows of the smallest constant table that an input indexes, if it indexes any."""
    indices, sizes = {name}, []
    for step in graph.steps:
        operator = step.node.op_type
        copies = operator == "Cast" or 0 in facts_of(step.operator).copies
        if copies and step.inputs[0] in indices:
            indices.update(step.outputs)
        elif operator == "Gather" and step.inputs[1] in indices:
            table, axis = graph.constants.get(step.inputs[0]), step.attributes.get("axis", 0)
            if table is not None and table.size and -table.ndim <= axis < table.ndim:
                sizes.append(table.shape[axis])
    return min(sizes, default=None)
