"""Moves that get inside If, Loop, Scan, SequenceMap and the model's own functions."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice

import numpy as np
from onnx import helper

from refonnx.differential.shrink.search import Move, State
from refonnx.errors import RefOnnxError
from refonnx.graph.bodies import editable_calls
from refonnx.graph.edit import copy_of, prune, renamed
from refonnx.graph.walk import all_subgraphs, callee, subgraphs

MOST_TRIPS = 32


def entered(state: State) -> Iterator[Move]:
    """A body as a model of its own, on the values of one of its calls."""
    draft = state.draft
    holders = [n for n in draft.nodes if callee(n) in draft.frame.functions or any(subgraphs(n))]
    values = state.values() if holders else {}
    for node in holders:
        calls = editable_calls(draft, node, values, state.run)
        if node.op_type == "If":  # A runtime may fail to load the branch that is not taken.
            flipped = values | {node.input[0]: np.asarray(~values[node.input[0]])}
            calls = chain(calls, editable_calls(draft, node, flipped, state.run))
        with suppress(RefOnnxError):  # The body cannot stand alone.
            for trip, (body, _) in enumerate(islice(calls, MOST_TRIPS)):
                yield (node.SerializeToString(), trip), body


def hollowed(state: State) -> Iterator[Move]:
    """For a failure that needs its If or Loop: one node of a body becomes an Identity."""
    for index, node in enumerate(state.draft.nodes):
        for which, body in enumerate(all_subgraphs([node])):
            for position, inner in enumerate(body.node):
                if inner.op_type == "Identity" or len(inner.output) != 1:
                    continue
                for operand in dict.fromkeys(filter(None, inner.input)):
                    plain = copy_of(node)
                    graph = all_subgraphs([plain])[which]
                    graph.node[position].CopyFrom(
                        helper.make_node("Identity", [operand], inner.output)
                    )
                    prune(graph)
                    yield (inner.output[0], operand), state.draft.with_node(index, plain)


def without_identities(state: State) -> Iterator[Move]:
    """What hollowing leaves in a body: its readers take each Identity's operand instead."""
    for index, node in enumerate(state.draft.nodes):
        plain = copy_of(node)
        for graph in reversed(all_subgraphs([plain])):
            results, sources = {x.name for x in graph.output}, dict[str, str]()
            for inner in graph.node:
                if inner.op_type == "Identity" and inner.output[0] not in results:
                    sources[inner.output[0]] = sources.get(inner.input[0], inner.input[0])
            if sources:
                nodes = renamed(graph.node, sources)
                del graph.node[:]
                graph.node.extend(nodes)
                prune(graph)
        if plain != node:
            yield index, state.draft.with_node(index, plain)


def loosened(state: State) -> Iterator[Move]:
    """Bodies that declare no lengths, so that the values passed to them can shrink."""
    for index, node in enumerate(state.draft.nodes):
        loose = copy_of(node)
        for graph in all_subgraphs([loose]):
            del graph.value_info[:]
            for value in (*graph.input, *graph.output):
                for dim in value.type.tensor_type.shape.dim:
                    dim.Clear()
        if loose != node:
            yield index, state.draft.with_node(index, loose)
