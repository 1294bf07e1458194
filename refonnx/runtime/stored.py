"""Feeds and recorded values from files, as one model's."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from refonnx.errors import FeedError
from refonnx.runtime.plan import Graph
from refonnx.runtime.session import Session, graph_of
from refonnx.runtime.sizes import Sizes
from refonnx.values.dtypes import BFLOAT16, DType, Value, is_float
from refonnx.values.formats import RawFile
from refonnx.values.reading import ValueReader
from refonnx.values.types import ValueInfo, ValueType, describe, describe_shape


def feedable(session: Session) -> list[ValueInfo]:
    """Inputs that have an initializer come last, so that files by position go to the others."""
    graph = graph_of(session)
    return sorted(graph.inputs, key=lambda info: info.name in graph.constants)


def feed_reader(session: Session) -> ValueReader:
    return ValueReader("input", feedable(session), len(session.inputs), _values(graph_of(session)))


def record_reader(session: Session) -> ValueReader:
    graph = graph_of(session)
    computed = (name for step in graph.steps for name in step.outputs)
    return ValueReader("output", session.outputs, len(session.outputs), _values(graph), computed)


def _values(graph: Graph) -> list[ValueInfo]:
    return [
        ValueInfo(name, ValueType("tensor", key) if isinstance(key, np.dtype) else ValueType())
        for name, key in graph.types.items()
        if name
    ]


def as_feeds(
    session: Session,
    values: Mapping[str, Value],
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
) -> dict[str, Value]:
    """What `feed_reader` read, with raw files shaped. A dump's other values are left out."""
    inputs = {info.name: info for info in feedable(session)}
    if values and inputs.keys().isdisjoint(values):
        raise FeedError(f"unknown input {min(values)!r}: the model computes that value")
    feeds = {name: value for name, value in values.items() if name in inputs}
    known = {name: x.shape for name, x in feeds.items() if isinstance(x, np.ndarray)}
    known |= shapes or {}
    raw = {name: file for name, file in feeds.items() if isinstance(file, RawFile)}
    # One file's size may settle a dimension that another has too.
    for name in sorted(raw, key=lambda x: sum(type(n) is not int for n in inputs[x].shape or ())):
        info = inputs[name]
        if info.dtype is None:
            raise FeedError(f"{raw[name].path} cannot hold input {name!r}, of type {info.type}")
        if name not in known:
            known[name] = _raw_shape(info, raw[name], list(inputs.values()), known, dims or {})
        feeds[name] = raw[name].read(name, info.dtype, known[name])
    return feeds


def _raw_shape(
    info: ValueInfo,
    file: RawFile,
    inputs: Sequence[ValueInfo],
    shapes: Mapping[str, Sequence[int]],
    dims: Mapping[str, int],
) -> tuple[int, ...]:
    """The file's size gives one open dimension. Any more would be a guess."""
    assert info.dtype is not None
    sizes = Sizes(inputs, shapes, dims, guess=False)
    shape = [sizes.known(info, axis) for axis in range(len(info.shape or ()))]
    if info.shape is None or shape.count(None) > 1:
        declared = "no shape" if info.shape is None else f"shape {describe_shape(info.shape)}"
        raise FeedError(
            f"input {info.name!r} has {declared}, which the size of {file.path} does not settle: "
            f"give --shape {info.name}=D,D,... or --dim NAME=SIZE"
        )
    rest = file.count(info.dtype) // max(math.prod(n for n in shape if n is not None), 1)
    return tuple(rest if size is None else size for size in shape)


def with_bfloat16(values: Mapping[str, Value], narrow: DType | None) -> dict[str, Value]:
    """numpy saves that type as pairs of bytes, which a float32 model does not explain."""
    found = dict(values)
    for name, x in values.items():
        if isinstance(x, np.ndarray) and x.dtype == np.dtype("V2"):
            if narrow is None or narrow != BFLOAT16:
                raise FeedError(
                    f"{name!r} holds pairs of bytes: for bfloat16, give --computes-in bfloat16"
                )
            found[name] = x.view(narrow)
    return found


def as_recorded(
    session: Session, feeds: Mapping[str, Value], values: Mapping[str, Value], narrow: DType | None
) -> dict[str, Value]:
    """What `record_reader` read, with raw files in the types and shapes that the oracle computes.

    A float may also be stored as `narrow`.
    """
    raw = {name: file for name, file in values.items() if isinstance(file, RawFile)}
    recorded = dict(values)
    for name, ours in session.run(feeds, list(raw)).items() if raw else ():
        if not isinstance(ours, np.ndarray):
            raise FeedError(f"{raw[name].path} cannot hold {name!r}, {describe(ours)}")
        dtype = ours.dtype
        if narrow is not None and is_float(dtype) and raw[name].count(narrow) == ours.size:
            dtype = narrow
        recorded[name] = raw[name].read(name, dtype, ours.shape)
    return recorded
