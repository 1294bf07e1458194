"""What a rewrite must keep of a model's inputs and outputs. Reproducers copy from this file."""

from collections.abc import Iterator

import onnx

from refonnx.backends.portable import fed_inputs
from refonnx.graph.walk import backward_slice


def interface_changes(old: onnx.ModelProto, new: onnx.ModelProto) -> Iterator[str]:
    """An output's shape may become more exact, and inputs that have a default may be added."""
    yield from input_changes(old, new)
    before, after = ([info.name for info in model.graph.output] for model in (old, new))
    yield from (f"output {name!r} is gone" for name in before if name not in after)
    yield from (f"output {name!r} is new" for name in after if name not in before)
    if before != after:
        yield "the outputs come in another order"
    for was, now in zip(old.graph.output, new.graph.output, strict=False):
        if what := type_change(was.type, now.type, may_refine=True):
            yield f"output {was.name!r} has another {what} {from_to(was, now)}"


def input_changes(old: onnx.ModelProto, new: onnx.ModelProto) -> Iterator[str]:
    before, after = ([info.name for info in fed_inputs(model)] for model in (old, new))
    declared = {info.name: info for info in new.graph.input}
    yield from (f"input {name!r} is gone" for name in before if name not in declared)
    yield from (f"input {name!r} must now be fed" for name in after if name not in before)
    if [name for name in before if name in after] != after:
        yield "the inputs come in another order"
    used = backward_slice(old.graph.node, [info.name for info in old.graph.output])[1]
    for was in old.graph.input:
        if now := declared.get(was.name):
            if what := type_change(was.type, now.type, may_refine=False):
                yield f"input {was.name!r} has another {what} {from_to(was, now)}"
        elif was.name in used and old.ir_version >= 4:  # Before, every weight had to be an input.
            yield f"input {was.name!r} has a default, and can no longer be fed"


def type_change(old: onnx.TypeProto, new: onnx.TypeProto, *, may_refine: bool) -> str | None:
    """Either "type" or "shape". What was not declared cannot change."""
    if (kind := old.WhichOneof("value")) is None:
        return None
    if kind != new.WhichOneof("value"):
        return "type"
    was, now = getattr(old, kind), getattr(new, kind)
    if kind == "map_type":
        inner = type_change(was.value_type, now.value_type, may_refine=may_refine)
        return inner if was.key_type == now.key_type else "type"
    if kind in ("sequence_type", "optional_type"):
        return type_change(was.elem_type, now.elem_type, may_refine=may_refine)
    if was.elem_type not in (0, now.elem_type):
        return "type"
    if not was.HasField("shape"):
        return "shape" if now.HasField("shape") and not may_refine else None
    if not now.HasField("shape") or len(was.shape.dim) != len(now.shape.dim):
        return "shape"
    pairs = zip(map(size_of, was.shape.dim), map(size_of, now.shape.dim), strict=True)
    return None if all(keeps_size(a, b, may_refine) for a, b in pairs) else "shape"


def size_of(dimension: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dimension.HasField("dim_value") and dimension.dim_value >= 0:
        return dimension.dim_value
    return dimension.dim_param or None


def keeps_size(old: int | str | None, new: int | str | None, may_refine: bool) -> bool:
    if may_refine and not isinstance(old, int):
        return True
    return old == new or (old is None and isinstance(new, str))


def from_to(old: onnx.ValueInfoProto, new: onnx.ValueInfoProto) -> str:
    return f"({type_text(old.type)} became {type_text(new.type)})"


def type_text(declared: onnx.TypeProto) -> str:
    kind = declared.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        return f"{kind.removesuffix('_type')} of {type_text(getattr(declared, kind).elem_type)}"
    if kind != "tensor_type":
        return (kind or "nothing").removesuffix("_type")
    tensor, names = declared.tensor_type, {code: x for x, code in onnx.TensorProto.DataType.items()}
    sizes = ",".join("?" if x is None else str(x) for x in map(size_of, tensor.shape.dim))
    return names.get(tensor.elem_type, "?").lower() + f"[{sizes}]" * tensor.HasField("shape")
