"""What is left of a failure once it is shrunk."""

from collections.abc import Iterator

from onnx import TensorProto, defs

from refonnx.campaigns.fuzz.causes import Remains, operators_in
from refonnx.campaigns.fuzz.diagnosis import draft_of, needs_its_type, traits_in
from refonnx.campaigns.fuzz.traits import is_of_data
from refonnx.differential.comparison import Comparison, Verdict
from refonnx.graph.editable import EditableModel
from refonnx.values.dtypes import dtype_name

# Most nodes have these, or cannot do without them, although their schemas call them optional.
_USUAL_OPERANDS = {"axes", "steps", "split", "scales", "sizes", "roi", "min", "max", "B", "C"}


def remains_of(report: Comparison) -> Remains:
    draft = draft_of(report)
    empty = {dtype_name(x.dtype) for x in draft.empty_constants.values()}
    choices = {trait for trait in traits_in(report) if not is_of_data(trait)}
    return Remains(
        operators_in(report.model),
        report.conventions,
        tuple(sorted(choices.union(_optional_operands(draft)))),
        tuple(sorted(set(_size_makers(draft)))),
        tuple(sorted(empty)),
        report.verdict == Verdict.ERROR and needs_its_type(report),
    )


def _optional_operands(draft: EditableModel) -> Iterator[str]:
    for node in draft.nodes:
        for name, formal in draft.operands(node):
            is_optional = formal.option == defs.OpSchema.FormalParameterOption.Optional
            is_usual = formal.name in _USUAL_OPERANDS or formal.name.endswith("zero_point")
            if name and is_optional and not is_usual:
                yield f"operand {formal.name}"


def _size_makers(draft: EditableModel) -> Iterator[str]:
    for node in draft.nodes:
        gives_int64 = any(x.name == "to" and x.i == TensorProto.INT64 for x in node.attribute)
        if gives_int64 or node.op_type in ("Shape", "Size"):
            yield node.op_type
