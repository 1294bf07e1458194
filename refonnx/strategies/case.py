"""A model with its feeds."""

from typing import NamedTuple

from onnx import ModelProto

from refonnx.values.dtypes import Value


class Case(NamedTuple):
    model: ModelProto
    feeds: dict[str, Value]
