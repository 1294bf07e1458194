"""The rules that real models break without harm, and the one warning that a session gives."""

import sys
import threading
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

import numpy as np
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto

from refonnx.errors import ModelError, ModelWarning
from refonnx.graph.edit import copy_of
from refonnx.graph.walk import stored_nodes
from refonnx.ops.core.context import tolerate
from refonnx.ops.core.registry import Registry, entries
from refonnx.ops.core.signature import Signature, TypeKey
from refonnx.runtime.plan import Call, Step
from refonnx.runtime.validate import NEWEST_OPSETS
from refonnx.values.dtypes import Array, Value, dtype_name, dtype_of
from refonnx.values.types import Shape, ValueInfo, decode_value_info, describe_shape, fits

# Operators that tools emit before the opset that introduced them, and that opset.
EARLY_OPERATORS = {("", "LayerNormalization"): 17, ("", "ThresholdedRelu"): 10}
# By its type, the name of a Constant's attribute.
_CONSTANT_FORMS = {
    AttributeProto.TENSOR: "value",
    AttributeProto.SPARSE_TENSOR: "sparse_value",
    **{
        getattr(AttributeProto, kind.upper()): f"value_{kind}"
        for kind in ("float", "floats", "int", "ints", "string", "strings")
    },
}

_MOST_LISTED = 5
_MUTED = ContextVar("muted", default=False)
_COLLECTED: ContextVar[dict[str, None] | None] = ContextVar("collected", default=None)


@contextmanager
def without_model_warnings() -> Iterator[None]:
    """For this thread alone, which the filters of `warnings` cannot do."""
    token = _MUTED.set(True)
    try:
        yield
    finally:
        _MUTED.reset(token)


@contextmanager
def collected_violations() -> Iterator[Collection[str]]:
    """All that this thread's sessions tolerate, in place of a warning about the first few."""
    collected: dict[str, None] = {}
    token = _COLLECTED.set(collected)
    try:
        yield collected
    finally:
        _COLLECTED.reset(token)


class Violations:
    """What one session has tolerated. It warns once, as soon as a load or a run has met any."""

    def __init__(self, *, strict: bool) -> None:
        self._strict = strict
        self._loading = True
        self._told = threading.Lock()  # Taken for good by the thread that warns.
        self.pending: dict[str, None] = {}

    def tolerate(self, violation: str) -> None:
        if self._strict and not self._loading:
            raise ModelError(violation)
        if (collected := _COLLECTED.get()) is not None and not self._strict:
            collected[violation] = None
        elif not self._told.locked():
            self.pending[violation] = None

    def loaded(self) -> None:
        """A load reports all its violations together, and only if nothing worse is wrong."""
        self._loading = False
        if self.pending:
            self.report()

    def report(self) -> None:
        met, self.pending = list(self.pending), {}
        more = f"; and {len(met) - _MOST_LISTED} more" if len(met) > _MOST_LISTED else ""
        message = "; ".join(met[:_MOST_LISTED]) + more
        if met and self._strict:
            raise ModelError(message)
        if met and self._told.acquire(blocking=False) and not _MUTED.get():
            warnings.warn(message, ModelWarning, _callers_level())


def _callers_level() -> int:
    """The `stacklevel`, for our caller, of the nearest frame outside refonnx."""
    frame: FrameType | None = sys._getframe(1)
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "refonnx":
        frame, level = frame.f_back, level + 1
    return level


def check_imports(model: ModelProto, imported: Set[str], known: Sequence[Registry]) -> None:
    if not (unused := imported - NEWEST_OPSETS.keys()):
        return
    unused -= {function.domain for function in model.functions}
    unused -= {entry.domain for registry in known for entry in entries(registry)}
    if unused:
        unused -= {node.domain for node in stored_nodes(model)}
    for domain in sorted(unused, key=str):
        tolerate(f"the unknown domain {domain!r} is imported but not used")


def check_repeated_initializer(name: str, first: Value, second: Array) -> None:
    violation = f"duplicate name: initializer {name!r} is defined more than once"
    if first is None or _contents(first) != _contents(second):
        raise ModelError(violation)
    tolerate(f"{violation}, with the same value")


def _contents(x: Array) -> tuple[object, ...]:
    return x.dtype, x.shape, x.tolist() if x.dtype.hasobject else x.tobytes()


def with_proper_attribute(node: NodeProto) -> NodeProto:
    """A Constant's one attribute is its value, whatever it is called."""
    if node.op_type != "Constant" or node.domain or len(node.attribute) != 1:
        return node
    name = node.attribute[0].name
    if name != (proper := _CONSTANT_FORMS.get(node.attribute[0].type, name)):
        tolerate(f"a Constant's attribute {name!r} is read as {proper!r}")
        node = copy_of(node)
        node.attribute[0].name = proper
    return node


def is_later_constant(node: NodeProto, signature: Signature) -> bool:
    """Whether its value is of a form or a type that this version lacks."""
    if len(node.attribute) != 1 or (given := node.attribute[0]).type not in _CONSTANT_FORMS:
        return False
    if given.name not in signature.attribute_types:
        return True
    code = given.t.data_type
    return bool(code) and dtype_of(code) not in signature.outputs[0].types


def check_value_info(
    graph: GraphProto,
    steps: Sequence[Step],
    constants: Mapping[str, Value],
    types: Mapping[str, TypeKey | None],
) -> None:
    """No result depends on `value_info`. Names and types are checked now, shapes as nodes run."""
    shapes: dict[str, Shape] = {}
    for proto in graph.value_info:
        info = decode_value_info(proto, tolerate)
        name, computed = info.name, types.get(info.name)
        if name not in types:
            tolerate(f"stale value_info: the graph has no value {name!r}")
        elif isinstance(computed, np.dtype) and info.dtype is not None and info.dtype != computed:
            declared, actual = dtype_name(info.dtype), dtype_name(computed)
            tolerate(f"stale value_info: {name!r} is declared {declared}, but is {actual}")
        elif info.shape is not None:
            shapes[name] = info.shape
            _check_shape("value_info", name, info.shape, constants.get(name))
    for step in steps:
        watched = [(i, name, shapes[name]) for i, name in enumerate(step.outputs) if name in shapes]
        if watched:
            step.call, step.shape = _watching(step.call, watched), shapes.get(step.outputs[0])


def _watching(call: Call, watched: Sequence[tuple[int, str, Shape]]) -> Call:
    def watching(operands: Sequence[Value]) -> tuple[Sequence[Value], str]:
        results = call(operands)
        for index, name, shape in watched:
            _check_shape("value_info", name, shape, results[0][index])
        return results

    return watching


def check_output_shape(info: ValueInfo, value: Value) -> None:
    if info.shape is not None:
        _check_shape("output shape", info.name, info.shape, value)


def _check_shape(what: str, name: str, shape: Shape, value: Value) -> None:
    if isinstance(value, np.ndarray) and value.shape != shape and not fits(value.shape, shape):
        declared, actual = describe_shape(shape), describe_shape(value.shape)
        tolerate(f"stale {what}: {name!r} is declared {declared}, but is {actual}")


def check_signal_ranks(steps: Sequence[Step], inputs: Sequence[ValueInfo]) -> None:
    """STFT notices this itself, but only when it runs."""
    for step in steps:
        if step.operator is None or step.operator.name != "STFT" or not step.inputs:
            continue
        if any(info.name == step.inputs[0] and len(info.shape or ()) == 2 for info in inputs):
            tolerate("STFT's signal has rank 2, not 3; it is read as real")
