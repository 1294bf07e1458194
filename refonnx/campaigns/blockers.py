"""Which operators stop a backend from running a graph, found by trying each node alone."""

import re
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress

import numpy as np
from onnx import AttributeProto, ModelProto, NodeProto

from refonnx.backends import AdapterError, Outcome, Runner
from refonnx.errors import RefOnnxError
from refonnx.graph.regions import Extractor
from refonnx.graph.walk import all_nodes, nodes_of, operator_of
from refonnx.runtime.execute import Event
from refonnx.runtime.session import Session, graph_of, run_with_hook
from refonnx.values.dtypes import Value

_Executed = tuple[NodeProto, dict[str, Value], Extractor]


class Prober:
    """Remembers what one backend made of each kind of node, since expanded graphs share most."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._outcomes: dict[Hashable, Outcome] = {}

    def blockers(
        self, model: ModelProto, feeds: Mapping[str, Value], failure: Outcome
    ) -> dict[str, str]:
        """The operators that fail alone as the graph did, each with the backend's message."""
        nodes = list(nodes_of(model))
        operators = set(map(operator_of, nodes))
        if len(operators) == 1:
            return dict.fromkeys(operators, failure.message)
        found: dict[str, str] = {}
        tried = set()
        for node, values, extractor in _executed(model, feeds):
            name = operator_of(node)
            inner = set(map(operator_of, all_nodes([node]))) - {name}
            # A Loop is not to blame for its body, whose nodes come before it.
            if name in found or name not in operators or not inner.isdisjoint(found):
                continue
            tried.add(name)
            outcome = self._alone(model, node, values, extractor)
            if outcome.status == failure.status:
                untaken = _named_in(outcome.message, inner - tried)
                found |= dict.fromkeys(untaken or [name], outcome.message)
        # What the oracle cannot run cannot be cut out, but the backend may name it.
        named = _named_in(failure.message, operators - tried)
        return found or dict.fromkeys(named, failure.message)

    def _alone(
        self, model: ModelProto, node: NodeProto, values: dict[str, Value], extractor: Extractor
    ) -> Outcome:
        key = _kind_of(model, node, values)
        if key not in self._outcomes:
            outcome, fed = Outcome("ok"), None
            # A refusal may only mean that an operand was a constant to the backend, and is no more.
            for fold_small in (False, True):
                case = extractor.region([node], values, fold_small=fold_small)
                if case is None or len(case[1]) == fed:
                    break
                with suppress(AdapterError):  # The graph's own verdict must not be lost.
                    outcome, fed = self._runner.run(*case), len(case[1])
                if outcome.status == "ok":
                    break
            self._outcomes[key] = Outcome(outcome.status, message=outcome.message)
        return self._outcomes[key]


def _executed(model: ModelProto, feeds: Mapping[str, Value]) -> Iterator[_Executed]:
    """Each node that the oracle runs, at any depth, once, with its operands and results."""
    events: dict[object, Event] = {}
    main = set()

    def see(event: Event) -> None:
        events.setdefault(event.step, event)

    with suppress(RefOnnxError):
        session = Session(model)
        main = set(graph_of(session).steps)
        run_with_hook(session, feeds, None, see)
    # Inside a function, a name does not mean what it means in the graph.
    bare = ModelProto(ir_version=model.ir_version, functions=model.functions)
    bare.opset_import.extend(model.opset_import)
    outer, inner = Extractor(model, feeds), Extractor(bare, ())
    for event in events.values():
        step = event.step
        names, known = (*step.inputs, *step.outputs), (*event.inputs, *event.outputs)
        yield step.node, dict(zip(names, known, strict=False)), outer if step in main else inner


def _kind_of(model: ModelProto, node: NodeProto, values: Mapping[str, Value]) -> Hashable:
    def form(value: Value) -> Hashable:
        return (value.dtype, value.ndim) if isinstance(value, np.ndarray) else type(value).__name__

    def setting(attribute: AttributeProto) -> Hashable:
        return attribute.name if node.op_type == "Constant" else attribute.SerializeToString()

    return (
        model.ir_version,
        tuple((entry.domain, entry.version) for entry in model.opset_import),
        operator_of(node),
        tuple(map(setting, node.attribute)),
        tuple(form(values.get(name)) for name in (*node.input, *node.output)),
    )


def _named_in(message: str, operators: set[str]) -> list[str]:
    words = set(re.findall(r"\w+", message))
    return sorted(name for name in operators if name.rpartition(".")[2] in words)
