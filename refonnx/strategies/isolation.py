"""The last step of shrinking: a case's final node on its own.

Hypothesis can drop the nodes after the one that fails, but not a pattern's other nodes, nor always
those that make its operands.
"""

import numpy as np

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
    # All but never false when drawn, and false is what Hypothesis shrinks it to.
    whole = choices.chance(1 - 2**-20)
    if whole or options.min_nodes > 1:
        return case
    if labels[case.model.graph.node[-1].name].operator not in options.ops:
        return case
    return _last_node_alone(case, constant_operands=options.constant_shapes)


def _last_node_alone(case: Case, *, constant_operands: bool) -> Case:
    """What earlier nodes computed becomes inputs, or constants. Or `case`, if that is not valid."""
    *earlier, last = case.model.graph.node
    made, outputs = makers_of(earlier), case.model.graph.output
    if not earlier or all(output.name in made for output in outputs):
        return case
    computed = dict(Session(case.model).run(case.feeds, sorted(made.keys() & reads(last))).items())
    values, fold = case.feeds | computed, computed if constant_operands else ()
    alone = Extractor(case.model, values).region([last], values, outputs=(), fold=fold)
    if alone is None or not all(isinstance(x, np.ndarray) for x in computed.values()):
        return case
    model, feeds = alone
    model.graph.output.extend(output for output in outputs if output.name in last.output)
    try:
        Session(model, strict=True).run(feeds)
    except RefOnnxError:
        return case
    return Case(model, feeds) if passes_checker(model) else case
