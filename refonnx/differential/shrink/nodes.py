"""Moves that leave fewer or plainer nodes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from onnx import defs

from refonnx.differential.comparison import evidence_of
from refonnx.differential.shrink.search import Move, State
from refonnx.graph.edit import copy_of, renamed
from refonnx.graph.editable import EditableModel
from refonnx.graph.walk import foldable, makers_of, reads, subgraphs
from refonnx.values.dtypes import Value

_OPTION = defs.OpSchema.FormalParameterOption


def fewer_outputs(state: State) -> Iterator[Move]:
    draft, discrepancy = state.draft, evidence_of(state.report).discrepancy
    if len(draft.outputs) < 2:
        return
    if discrepancy is not None and discrepancy.output:
        yield discrepancy.output, replace(draft, outputs=(discrepancy.output,))
    for run in runs_of(len(draft.outputs)):
        kept = (*draft.outputs[: run.start], *draft.outputs[run.stop :])
        yield draft.outputs[run], replace(draft, outputs=kept)


def runs_of(count: int) -> Iterator[slice]:
    """Halves, then quarters, and so on down to single items, each time from the end."""
    size = count
    while size > 1:
        size = (size + 1) // 2
        for stop in range(count, 0, -size):
            yield slice(max(stop - size, 0), stop)


def fewer_nodes(state: State) -> Iterator[Move]:
    """Drop a run of nodes. The oracle gives what it made, and what fed it becomes an output."""
    draft = state.draft
    if len(draft.nodes) < 2:
        return
    values, constants = state.values(), draft.leaves.keys() - draft.feeds
    known = foldable(draft.nodes, constants, draft.frame.functions, shapes=True)
    for run in runs_of(len(draft.nodes)):
        rest, cut = _without(draft, run, values)
        tensors = {name: x for name, x in cut.items() if isinstance(x, np.ndarray)}
        folded = {name: x for name, x in tensors.items() if name in known}
        key = tuple(name for node in draft.nodes[run] for name in node.output)
        yield (key, "as they were"), rest.with_leaves(folded, "initializer")
        if run.stop - run.start == 1:
            yield (key, "inputs"), rest
            yield (key, "constants"), rest.with_leaves(tensors, "initializer")


def _without(
    draft: EditableModel, run: slice, values: Mapping[str, Value]
) -> tuple[EditableModel, dict[str, Value]]:
    kept, dropped = (*draft.nodes[: run.start], *draft.nodes[run.stop :]), draft.nodes[run]
    made = makers_of(kept)
    read = {name for node in kept for name in reads(node) if name}
    # A value that is still read stays hidden, since exposing it would switch a fusion off.
    loose = [name for node in dropped for name in reads(node) if name not in read]
    outputs = tuple(name for name in dict.fromkeys([*draft.outputs, *loose]) if name in made)
    cut = {name: values[name] for node in dropped for name in node.output if name in read}
    return replace(draft, nodes=kept, outputs=outputs).with_leaves(cut, "input"), cut


def bypasses(state: State) -> Iterator[Move]:
    """Let a node's readers take one of its operands instead."""
    draft = state.draft
    for index, node in enumerate(draft.nodes if len(draft.nodes) > 1 else ()):
        for operand in dict.fromkeys(filter(None, node.input)):
            result = node.output[0]
            others = (*draft.nodes[:index], *draft.nodes[index + 1 :])
            if len(node.output) == 1 and result not in draft.outputs:
                yield (result, operand), replace(draft, nodes=renamed(others, {result: operand}))


def plainer_nodes(state: State) -> Iterator[Move]:
    """Attributes back to their defaults, and operands and results that are not needed dropped."""
    draft = state.draft
    constants = {name: x for name, x in draft.leaves.items() if draft.roles[name] != "input"}
    yield "initializers", draft.with_leaves(constants, "initializer")
    needed = {*draft.outputs, *(name for node in draft.nodes for name in reads(node))}
    for index, node in enumerate(draft.nodes):
        schema = draft.frame.schema(node)
        for position, attribute in enumerate(node.attribute):
            plain = copy_of(node)
            del plain.attribute[position]
            yield (index, attribute.name), draft.with_node(index, plain)
        if any(subgraphs(node)):
            continue
        for side, formals in (("input", "inputs"), ("output", "outputs")):
            for position, name in reversed(list(enumerate(getattr(node, side)))):
                if name and (side == "input" or name not in needed):
                    plain = copy_of(node)
                    if _drop(getattr(plain, side), position, getattr(schema, formals, [])):
                        yield (index, side, name), draft.with_node(index, plain)


def _drop(
    names: list[str], position: int, formals: Sequence[defs.OpSchema.FormalParameter]
) -> bool:
    """Omit one operand or result, if the schema allows it. Without a schema, only the last."""
    last = position == len(names) - 1
    option = formals[min(position, len(formals) - 1)].option if formals else None
    if option == _OPTION.Optional:
        names[position] = ""
    elif len(names) > 1 and (option == _OPTION.Variadic or (last and not formals)):
        del names[position]
    else:
        return False
    while names and not names[-1]:
        del names[-1]
    return True
