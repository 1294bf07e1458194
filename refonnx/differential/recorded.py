"""Values that were recorded elsewhere: all of a model's outputs, or a dump of any of its values."""

from collections.abc import Mapping
from typing import Any

from onnx import ModelProto, TypeProto

from refonnx.backends.portable import as_list, as_value
from refonnx.differential.comparison import Comparison
from refonnx.differential.examine import examine, subject_of
from refonnx.differential.examiner import Examiner
from refonnx.differential.layers.dump import examine_dump
from refonnx.errors import FeedError
from refonnx.runtime.feeds import unknown_name
from refonnx.runtime.session import graph_of
from refonnx.values.dtypes import Value


def examine_recorded(
    examiner: Examiner, model: ModelProto, feeds: Mapping[str, Any], recorded: Any
) -> Comparison:
    """They are read as a backend's outputs are. A list of the wrong length is a mismatch."""
    outputs = model.graph.output
    declared = {info.name: info.type for info in (*model.graph.value_info, *outputs)}
    if recorded is None:
        raise FeedError("the recorded outputs are None: give a list, a dict by name or one array")
    if isinstance(recorded, Mapping) and recorded.keys() != {info.name for info in outputs}:
        if not recorded:
            raise FeedError(f"no value is given, not even for output {outputs[0].name!r}")
        subject = subject_of(examiner, model, feeds)
        for name in recorded:
            if not name or name not in graph_of(subject.session).types:
                raise unknown_name("output", name, graph_of(subject.session).types)
        dump = {
            name: _read(name, x, declared.get(name, TypeProto())) for name, x in recorded.items()
        }
        return examine_dump(subject, dump)
    is_named = isinstance(recorded, Mapping)
    values = [recorded[info.name] for info in outputs] if is_named else as_list(recorded)
    for index, info in enumerate(outputs[: len(values)]):
        values[index] = _read(info.name, values[index], info.type)
    return examine(examiner, model, feeds, values)


def _read(name: str, value: Any, declared: TypeProto) -> Value:
    try:
        return as_value(value, declared)
    except (TypeError, ValueError) as error:
        raise FeedError(f"cannot read the recorded {name!r}: {error}") from error
