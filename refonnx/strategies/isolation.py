"""The last step of shrinking: a case without some of its nodes.

Hypothesis can drop the nodes after the one that fails, but not a pattern's other nodes, nor always
those that make its operands.
"""

from collections.abc import Sequence

import numpy as np
from onnx import NodeProto

from refonnx.errors import RefOnnxError
from refonnx.graph.build import passes_checker
from refonnx.graph.regions import Extractor
from refonnx.graph.walk import makers_of, reads
from refonnx.runtime.session import Session
from refonnx.strategies.case import Case
from refonnx.strategies.choices import Choices
from refonnx.strategies.grow import draw_case
from refonnx.strategies.options import Options


def draw_shrinkable(options: Options, choices: Choices) -> Case:
    case, labels = draw_case(options, choices)
    nodes = case.model.graph.node
    if len(nodes) <= options.min_nodes:
        return case

    def stays() -> bool:
        """All but never false when drawn, and false is what Hypothesis shrinks it to."""
        return choices.chance(1 - 2**-20)

    kept = [node for node in nodes if choices.unit(stays)]
    if len(kept) == len(nodes):
        return case
    asked_for = [node for node in nodes if labels[node.name].operator in options.ops]
    # Were the whole case to stand for no nodes at all, shrinking would end there.
    kept = kept if any(node in asked_for for node in kept) else asked_for[-1:]
    if len(kept) < options.min_nodes:
        return case
    return _only(case, kept, constant_operands=options.constant_shapes)


def _only(case: Case, kept: Sequence[NodeProto], *, constant_operands: bool) -> Case:
    """What the other nodes computed becomes inputs, or constants. Or `case`, if that is invalid."""
    made, read = makers_of(kept), {name for node in kept for name in reads(node)}
    every = makers_of(case.model.graph.node)
    computed = dict(Session(case.model).run(case.feeds, list(every)).items())
    cut = read.intersection(every).difference(made)
    if not all(isinstance(computed[name], np.ndarray) for name in cut):
        return case
    declared = {output.name: output for output in case.model.graph.output}
    values, ends = case.feeds | computed, [x for x in made if x not in read and x not in declared]
    # Named as fed, a constant that a dropped node computed does not bring that node back.
    extractor = Extractor(case.model, [*case.feeds, *cut])
    part = extractor.region(kept, values, outputs=ends, fold=cut if constant_operands else ())
    if part is None:
        return case
    model, feeds = part
    model.graph.output.extend(output for name, output in declared.items() if name in made)
    try:
        Session(model, strict=True).run(feeds)
    except RefOnnxError:
        return case
    return Case(model, feeds) if passes_checker(model) else case
