"""A model with its feeds, which prints as code that makes it again."""

import math
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, helper, parser, printer

from refonnx.graph.walk import stored_nodes, stored_tensors
from refonnx.values.dtypes import STRING, Value, bit_width, is_float
from refonnx.values.tensors import decode_tensor


class Case(NamedTuple):
    """`model, feeds = case`. Its repr needs the names `Case`, `np` and `onnx`."""

    model: ModelProto
    feeds: dict[str, Value]

    def __repr__(self) -> str:
        feeds = "".join(f"\n        {k!r}: {_value_code(x)}," for k, x in self.feeds.items())
        feeds += "\n    " if feeds else ""
        return f"Case(\n{_model_code(self.model)},\n    feeds={{{feeds}}},\n)"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Hypothesis would otherwise print the model as protobuf text."""
        printer.text(repr(self))


def _model_code(model: ModelProto) -> str:
    text = printer.to_text(_printable(model)).strip()
    if _reads_back(text, model):
        quoted = text.replace("\\", "\\\\").replace("'''", r"\'\'\'")
        return f"    model=onnx.parser.parse_model('''\n{quoted}\n''')"
    comment = "".join(f"    # {_escaped(line)}\n" for line in text.split("\n"))
    return f"{comment}    model=onnx.load_from_string({model.SerializeToString()!r})"


def _escaped(line: str) -> str:
    return line if line.isprintable() else repr(line)


def _printable(model: ModelProto) -> ModelProto:
    """The printer leaves out the raw data of some types."""
    copy = ModelProto()
    copy.CopyFrom(model)
    for tensor in stored_tensors(copy):
        x = decode_tensor(tensor)
        if x.dtype.kind == "c" or bit_width(x.dtype) < 8:
            tensor.CopyFrom(helper.make_tensor(tensor.name, tensor.data_type, x.shape, x.ravel()))
    return copy


def _reads_back(text: str, model: ModelProto) -> bool:
    """ONNX text cannot spell every model, and older printers round numbers."""

    def numbers(proto: ModelProto) -> list[str]:
        floats = [repr([a.f, *a.floats]) for node in stored_nodes(proto) for a in node.attribute]
        return floats + [_value_code(decode_tensor(tensor)) for tensor in stored_tensors(proto)]

    try:
        return text.replace("\n", "").isprintable() and (
            numbers(parser.parse_model(text)) == numbers(model)
        )
    except (parser.ParseError, ValueError, IndexError, RuntimeError):
        return False


def _value_code(value: Value) -> str:
    if isinstance(value, np.ndarray):
        dtype = "object" if value.dtype == STRING else repr(value.dtype.name)
        if not value.size:
            return f"np.empty({value.shape}, {dtype})"
        return f"np.array({_elements_code(value)}, {dtype})"
    if isinstance(value, list):
        return f"[{', '.join(map(_value_code, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_value_code(x)}" for key, x in value.items()) + "}"
    if isinstance(value, complex):
        return f"complex({_value_code(value.real)}, {_value_code(value.imag)})"
    if isinstance(value, float) and not math.isfinite(value):
        return "np.nan" if math.isnan(value) else "np.inf" if value > 0 else "-np.inf"
    return repr(value)


def _elements_code(x: Any) -> str:
    if x.ndim:
        return f"[{', '.join(_elements_code(x[index, ...]) for index in range(len(x)))}]"
    if is_float(x.dtype):  # in as few digits as read back the same
        short = float(str(x[()]))
        return _value_code(short if np.array(short, x.dtype) == x else float(x))
    return _value_code(x.item())
