"""Values that were recorded elsewhere: all of a model's outputs, or a dump of any of its values."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import ModelProto, TypeProto, helper

from refonnx.backends.portable import as_list, as_value
from refonnx.differential.comparison import Comparison
from refonnx.differential.examine import examine, subject_of
from refonnx.differential.examiner import Examiner
from refonnx.differential.layers.dump import examine_dump
from refonnx.errors import FeedError
from refonnx.runtime.feeds import unknown_name
from refonnx.runtime.session import graph_of
from refonnx.values.dtypes import FLOAT32, DType, Value, code_of


def examine_recorded(
    examiner: Examiner, model: ModelProto, feeds: Mapping[str, Any], recorded: Any
) -> Comparison:
    """They are read as a backend's outputs are. A list of the wrong length is a mismatch."""
    outputs = model.graph.output
    declared = {info.name: info.type for info in (*model.graph.value_info, *outputs)}
    narrow, inputs = examiner.settings.narrow, {x.name: x.type for x in model.graph.input}
    if narrow is not None and isinstance(feeds, Mapping):
        feeds = {x: _widened(feeds[x], inputs.get(x, TypeProto()), narrow) for x in feeds}
    if recorded is None:
        raise FeedError("the recorded outputs are None: give a list, a dict by name or one array")
    if isinstance(recorded, Mapping) and recorded.keys() != {info.name for info in outputs}:
        if not recorded:
            raise FeedError(f"no value is given, not even for output {outputs[0].name!r}")
        subject = subject_of(examiner, model, feeds)
        types = graph_of(subject.session).types
        for name in recorded:
            if not name or name not in types:
                raise unknown_name("output", name, types)
        # Lists and numbers have no type, and often only a run tells that of an inner value.
        plain = [name for name, x in recorded.items() if type(x) in (int, float, list, tuple)]
        for name, ours in subject.session.run(subject.feeds, plain).items() if plain else ():
            if isinstance(ours, np.ndarray):
                declared[name] = helper.make_tensor_type_proto(code_of(ours.dtype), None)
        dump = {
            name: _read(name, x, declared.get(name, TypeProto())) for name, x in recorded.items()
        }
        return examine_dump(subject, dump)
    is_named = isinstance(recorded, Mapping)
    values = [recorded[info.name] for info in outputs] if is_named else as_list(recorded)
    for index, info in enumerate(outputs[: len(values)]):
        values[index] = _widened(_read(info.name, values[index], info.type), info.type, narrow)
    return examine(examiner, model, feeds, values)


def _widened(value: Value, declared: TypeProto, narrow: DType | None) -> Value:
    """A device that runs a float32 model in 16 bits may take and give those."""
    is_narrow = narrow is not None and isinstance(value, np.ndarray) and value.dtype == narrow
    is_wide = declared.tensor_type.elem_type == code_of(FLOAT32)
    return value.astype(FLOAT32) if is_narrow and is_wide else value


def _read(name: str, value: Any, declared: TypeProto) -> Value:
    try:
        return as_value(value, declared)
    except (TypeError, ValueError) as error:
        raise FeedError(f"cannot read the recorded {name!r}: {error}") from error
