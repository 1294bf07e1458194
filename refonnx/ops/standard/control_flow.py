"""Operators that run a subgraph."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from refonnx.errors import ExecutionError
from refonnx.ops.core.checks import normalize_axis, require, scalar
from refonnx.ops.core.context import CURRENT_RUN, Subgraph, check_deadline, reserve
from refonnx.ops.core.define import exact
from refonnx.ops.core.facts import HOLDS
from refonnx.ops.numerics.scan_outputs import ScanOutput, without_trips
from refonnx.ops.standard.indexing import require_lengths
from refonnx.ops.standard.sequences import insert_in_place
from refonnx.values.dtypes import BOOL, INT64, Array, Value, zeros
from refonnx.values.sequences import PrivateSequence, TypedSequence
from refonnx.values.types import ValueInfo, describe

Directions: TypeAlias = tuple[Literal[0, 1], ...]


def _require_arity(graph: Subgraph, name: str, inputs: int, outputs: int) -> None:
    if (len(graph.inputs), len(graph.outputs)) != (inputs, outputs):
        raise ExecutionError(
            f"{name} must have {inputs} inputs and {outputs} outputs, "
            f"but has {len(graph.inputs)} and {len(graph.outputs)}"
        )


@exact("If", HOLDS(steers=(0,), touches="none"))
def if_(
    condition: Array, *, then_branch: Subgraph, else_branch: Subgraph, output_count: int
) -> tuple[Value, ...]:
    _require_arity(then_branch, "then_branch", 0, output_count)
    _require_arity(else_branch, "else_branch", 0, output_count)
    for one, other in zip(then_branch.outputs, else_branch.outputs, strict=True):
        if one.dtype is not None and other.dtype is not None and one.dtype != other.dtype:
            raise ExecutionError(f"the branches give different types: {one.type} and {other.type}")
    return tuple(then_branch() if scalar(condition, "cond") else else_branch())


@exact("Loop", HOLDS(steers=(0, 1), touches="none"))
def loop(
    most: Array | None = None,
    condition: Array | None = None,
    *initial: Value,
    body: Subgraph,
    output_count: int,
) -> tuple[Value, ...]:
    """A body that returns false ends the loop even with no `cond`: exporters write `break` so."""
    _require_arity(body, "body", 2 + len(initial), 1 + output_count)
    require(output_count >= len(initial), "each loop-carried value needs an output")
    trips = None if most is None else int(scalar(most, "M"))
    going = condition is None or bool(scalar(condition, "cond"))
    counter_shape, true = (
        _scalar_shape(body.inputs[0]),
        np.ones(_scalar_shape(body.inputs[1]), BOOL),
    )
    carried, first_scan = list(initial), 1 + len(initial)
    private = [i for i, x in enumerate(initial) if _can_be_private(x, body, 2 + i)]
    for index in private:
        carried[index] = PrivateSequence(carried[index])
    scans = [ScanOutput(info.name) for info in body.outputs[first_scan:]]
    trip = 0
    while going and (trips is None or trip < trips):
        check_deadline()
        results = body(np.array(trip, INT64).reshape(counter_shape), true, *carried)
        going = _goes_on(results[0])
        carried = _carry(carried, results[1:first_scan], same_shape=False)
        for scan, value in zip(scans, results[first_scan:], strict=True):
            scan.append(value)
        trip += 1
    if not trip and scans:
        copies = [TypedSequence(x) if isinstance(x, PrivateSequence) else x for x in initial]
        inputs = np.zeros(counter_shape, INT64), true, *copies
        return (*initial, *without_trips(body, first_scan, inputs))
    for index in private:
        carried[index] = TypedSequence(carried[index])
    return (*carried, *(scan.stacked() for scan in scans))


def _can_be_private(value: Value, body: Subgraph, index: int) -> bool:
    """One that is private already stays an outer Loop's. A hook may keep whatever it sees."""
    if not isinstance(value, list) or isinstance(value, PrivateSequence):
        return False
    of_tensors = not value or isinstance(value[0], np.ndarray)
    return of_tensors and CURRENT_RUN.get().hook is None and body.carries_privately(index)


def _scalar_shape(info: ValueInfo) -> tuple[int, ...]:
    """Some bodies declare their counter and their condition with shape [1]."""
    return (1,) if info.shape == (1,) else ()


def _goes_on(condition: Value) -> bool:
    if not isinstance(condition, np.ndarray) or condition.dtype != BOOL or condition.size != 1:
        raise ExecutionError(f"the body's condition must be one bool, not {describe(condition)}")
    return bool(condition)


def _carry(before: list[Value], after: list[Value], *, same_shape: bool) -> list[Value]:
    """`after`, once it is known to be a valid next state."""
    for old, new in zip(before, after, strict=True):
        if isinstance(old, np.ndarray) and isinstance(new, np.ndarray):
            valid = old.dtype == new.dtype and (not same_shape or old.shape == new.shape)
        else:
            valid = old is None or new is None or isinstance(old, list) == isinstance(new, list)
        if not valid:
            raise ExecutionError(
                f"a loop-carried value changes from {describe(old)} to {describe(new)}"
            )
    return after


@exact("Scan", HOLDS(touches="none"), since=9)
def scan(
    *operands: Array,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: tuple[int, ...] = (),
    scan_input_directions: Directions = (),
    scan_output_axes: tuple[int, ...] = (),
    scan_output_directions: Directions = (),
    output_count: int,
) -> tuple[Array, ...]:
    states, inputs = _scan_operands(operands, body, num_scan_inputs, output_count)
    collected = output_count - len(states)
    input_axes = _one_each(scan_input_axes, len(inputs), "scan_input_axes")
    input_directions = _one_each(scan_input_directions, len(inputs), "scan_input_directions")
    output_axes = _one_each(scan_output_axes, collected, "scan_output_axes")
    output_directions = _one_each(scan_output_directions, collected, "scan_output_directions")
    inputs = [
        _directed(np.moveaxis(x, normalize_axis(axis, x.ndim), 0), backward)
        for x, axis, backward in zip(inputs, input_axes, input_directions, strict=True)
    ]
    states, outputs = _scan_forward(body, states, inputs)
    outputs = [
        np.moveaxis(_directed(y, backward), 0, normalize_axis(axis, y.ndim))
        for y, axis, backward in zip(outputs, output_axes, output_directions, strict=True)
    ]
    return (*states, *outputs)


@exact("Scan", HOLDS(touches="none"))
def scan_8(
    lengths: Array | None,
    *operands: Array,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Directions = (),
    output_count: int,
) -> tuple[Array, ...]:
    """Axis 0 is a batch, and axis 1 is scanned. Past an item's length, its outputs are zero."""
    states, inputs = _scan_operands(operands, body, num_scan_inputs, output_count)
    backward = _one_each(directions, len(inputs), "directions")
    require(all(x.ndim >= 2 for x in inputs), "scan inputs need a batch axis and a sequence axis")
    batch, steps = inputs[0].shape[:2]
    require(all(x.shape[:1] == (batch,) for x in operands), "the inputs differ in batch size")
    require(all(x.shape[1] == steps for x in inputs), "the scan inputs differ in length")
    if lengths is not None:
        require_lengths(lengths, batch, steps)
    finals = [state.copy() for state in states]
    padded: list[Array] | None = None
    for item in range(batch):
        check_deadline()
        if length := steps if lengths is None else int(lengths[item]):
            scanned = list(map(_directed, (x[item, :length] for x in inputs), backward))
            ends, outputs = _scan_forward(body, [state[item, ...] for state in states], scanned)
            padded = padded or [_batched(y, batch, steps) for y in outputs]
            for final, end in zip(finals, ends, strict=True):
                final[item, ...] = end
            for whole, y in zip(padded, outputs, strict=True):
                require(y.shape[1:] == whole.shape[2:], "a scan output changes shape in the batch")
                whole[item, :length] = y
    if padded is None:
        blanks = [*(_blank(state, 1) for state in states), *(_blank(x, 2) for x in inputs)]
        padded = [_batched(y, batch, steps) for y in without_trips(body, len(states), blanks)]
    return (*finals, *padded)


def _scan_operands(
    operands: Sequence[Array], body: Subgraph, scanned: int, output_count: int
) -> tuple[list[Array], list[Array]]:
    """The states, and the scan inputs."""
    require(
        1 <= scanned <= len(operands),
        f"num_scan_inputs must lie in [1, {len(operands)}], not {scanned}",
    )
    require(all(x is not None for x in operands), "a state or a scan input is missing")
    require(output_count >= len(operands) - scanned, "each state needs an output")
    _require_arity(body, "body", len(operands), output_count)
    return list(operands[:-scanned]), list(operands[-scanned:])


def _scan_forward(
    body: Subgraph, states: list[Array], inputs: list[Array]
) -> tuple[list[Array], list[Array]]:
    """The final states and the scan outputs, along axis 0 from first to last."""
    length, count = len(inputs[0]), len(states)
    require(all(len(x) == length for x in inputs), "the scan inputs differ in length")
    if not length:
        return states, without_trips(body, count, [*states, *(_blank(x, 1) for x in inputs)])
    scans = [ScanOutput(info.name, length) for info in body.outputs[count:]]
    for step in range(length):
        check_deadline()
        results = body(*states, *(x[step, ...] for x in inputs))
        states = _carry(states, results[:count], same_shape=True)
        for output, value in zip(scans, results[count:], strict=True):
            output.append(value)
    return states, [output.stacked() for output in scans]


def _one_each(flags: Sequence[int], count: int, name: str) -> Sequence[int]:
    require(len(flags) in (0, count), f"{name} must have {count} entries, not {len(flags)}")
    return flags or [0] * count


def _directed(x: Array, backward: int) -> Array:
    return x[::-1] if backward else x


def _blank(x: Array, axes: int) -> Array:
    """Zeros in the shape of one slice of `x` along its leading axes."""
    reserve(x.shape[axes:], x.dtype)
    return zeros(x.shape[axes:], x.dtype)


def _batched(y: Array, batch: int, steps: int) -> Array:
    shape = (batch, steps, *y.shape[1:])
    reserve(shape, y.dtype)
    return zeros(shape, y.dtype)


@exact("SequenceMap", HOLDS)
def sequence_map(
    sequence: list[Array], *others: Value, body: Subgraph, output_count: int
) -> tuple[list[Array], ...]:
    _require_arity(body, "body", 1 + len(others), output_count)
    require(
        all(len(x) == len(sequence) for x in others if isinstance(x, list)),
        "the input sequences differ in length",
    )
    outputs = [TypedSequence([]) for _ in range(output_count)]
    for index, tensor in enumerate(sequence):
        results = body(tensor, *(x[index] if isinstance(x, list) else x for x in others))
        for output, value in zip(outputs, results, strict=True):
            require(isinstance(value, np.ndarray), "the body's outputs must be tensors")
            insert_in_place(output, index, value)
    return tuple(outputs)
