"""Feeds for a model that someone else made."""

from collections.abc import Mapping

import numpy as np

from refonnx.errors import FeedError, UnsupportedError
from refonnx.graph.walk import initializer_names
from refonnx.ops.core.context import Run
from refonnx.runtime.execute import active
from refonnx.runtime.load import ModelSource, load_model
from refonnx.runtime.plan import Graph
from refonnx.runtime.sample import table_size
from refonnx.runtime.session import Session, graph_of
from refonnx.strategies.arrays import ANY, WORDS, Values, draw_array
from refonnx.strategies.choices import Choices
from refonnx.strategies.shapes import Dims, draw_shape, draw_size
from refonnx.values.dtypes import FLOAT32, INTEGERS, STRING, Value, finite_range, is_integer
from refonnx.values.types import ValueInfo, ValueType, decode_value_info


class Inputs:
    """A model's inputs, and the caller's wishes for them. Those that cannot be met are refused."""

    def __init__(
        self,
        model: ModelSource,
        dims: Mapping[str, int | tuple[int, int]],
        ranges: Mapping[str, tuple[float, float]],
        special_values: bool,
    ) -> None:
        self.infos, graph = _read(model)
        self.special = special_values
        self.dims = {
            k: size if isinstance(size, tuple) else (size, size) for k, size in dims.items()
        }
        names = {d for info in self.infos for d in _innermost(info.declared).shape or ()}
        for name, (low, high) in self.dims.items():
            if name not in names:
                raise FeedError(f"no input has a dimension named {name!r}")
            if not 0 <= low <= high:
                raise FeedError(f"dimension {name!r} cannot be from {low} to {high}")
        if unknown := set(ranges).difference(info.name for info in self.infos):
            raise FeedError(f"unknown input {min(unknown)!r}")
        self.values = {
            info.name: _values(info, ranges.get(info.name), graph) for info in self.infos
        }

    def draw(self, choices: Choices) -> dict[str, Value]:
        sizes: dict[str, int] = {}

        def size_of(dim: int | str | None, axis: int) -> int:
            if isinstance(dim, int) and dim >= 0:
                return dim
            # Unnamed sizes often have to agree as well, so each axis has one for all inputs.
            key = dim if isinstance(dim, str) else f"\0{axis}"
            if key not in sizes:
                bounds = self.dims.get(key)
                most = 17 if len(sizes) < 3 else 3
                sizes[key] = choices.integer(*bounds) if bounds else draw_size(choices, 1, most)
            return sizes[key]

        def value(declared: ValueType, values: Values) -> Value:
            item = declared.item or ValueType()
            match declared.kind:
                case "optional":
                    return value(item, values) if choices.chance(0.7) else None
                case "seq":
                    return [value(item, values) for _ in range(draw_size(choices, 1, 4))]
                case "map":
                    known = WORDS if declared.dtype == STRING else range(8)
                    scalar = ValueType("tensor", item.dtype, ())
                    keys = choices.sample(known, choices.integer(1, 4))
                    return {key: value(scalar, values).item() for key in keys}
            shape: Dims
            if declared.shape is None:
                shape = draw_shape(choices, (0, 4), 1)
            else:
                shape = tuple(size_of(dim, axis) for axis, dim in enumerate(declared.shape))
            dtype = FLOAT32 if declared.dtype is None else declared.dtype
            return draw_array(choices, dtype, shape, values, special=self.special)

        return {info.name: value(info.declared, self.values[info.name]) for info in self.infos}


def _read(model: ModelSource) -> tuple[list[ValueInfo], Graph | None]:
    """The inputs that need a feed, and the compiled graph unless refonnx lacks an operator."""
    try:
        session = Session(model)
    except UnsupportedError:
        with active(Run()):
            proto = load_model(model)[0].graph
        defaults = initializer_names(proto)
        return [decode_value_info(x) for x in proto.input if x.name not in defaults], None
    return session.inputs, graph_of(session)


def _innermost(declared: ValueType) -> ValueType:
    return declared if declared.item is None else _innermost(declared.item)


def _values(info: ValueInfo, wanted: tuple[float, float] | None, graph: Graph | None) -> Values:
    dtype = _innermost(info.declared).dtype
    if wanted is None:
        rows = table_size(info.name, graph) if graph and dtype in INTEGERS else None
        return ANY if rows is None else Values(0, rows - 1)
    if dtype is None or dtype.kind in "bcO":
        raise FeedError(f"input {info.name!r} is not of a real type, so it takes no range")
    low, high = wanted
    lowest, highest = finite_range(dtype)
    whole = not is_integer(dtype) or np.ceil(max(low, lowest)) <= high
    if not (whole and low <= high and low <= highest and high >= lowest):
        raise FeedError(f"no value of input {info.name!r} is from {low} to {high}")
    return Values(low, high)
