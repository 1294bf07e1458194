"""Default cases reach what compilers get wrong."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

import refonnx
from refonnx.runtime.session import run_with_hook
from refonnx.strategies.grow import generate
from refonnx.strategies.options import Options
from refonnx.values.dtypes import is_float
from tests.strategies import edges
from tests.strategies.comparing import wide


@pytest.fixture(scope="module")
def cases():
    options = Options()
    return [generate(options, seed) for seed in range(700)]


def test_most_operators_appear_inside_graphs(cases):
    joined = set()
    for model, _ in cases:
        makers = {name: node.op_type for node in model.graph.node for name in node.output}
        for node in model.graph.node:
            for maker in {makers.get(name) for name in node.input if name} - {None, "Constant"}:
                joined |= {maker, node.op_type}
    assert len(joined) >= 150


def test_outputs_are_mostly_finite_but_not_always(cases):
    def finite(case):
        floats = [y for y in refonnx.run(*case) if isinstance(y, np.ndarray) and is_float(y.dtype)]
        return all(np.isfinite(wide(y)).mean() > 0.5 for y in floats if y.size)

    assert 0.9 <= np.mean([finite(case) for case in cases]) < 1


def test_graphs_have_fan_out_control_flow_and_fusable_patterns(cases):
    graphs = [case.model.graph for case in cases]
    reads = [Counter(name for n in g.node for name in set(n.input) if name) for g in graphs]
    assert np.mean([max(count.values(), default=0) > 1 for count in reads]) > 0.25
    assert np.mean([len(graph.output) > 1 for graph in graphs]) > 0.25
    runs = [[n.op_type for n in graph.node if n.op_type != "Constant"] for graph in graphs]
    assert {"If", "Loop", "Scan"} <= {name for run in runs for name in run}
    assert {pair for run in runs for pair in pairwise(run)} >= {
        ("Conv", "BatchNormalization"),
        ("MatMul", "Add"),
        ("Pow", "ReduceMean"),
        ("Div", "Erf"),
        ("QuantizeLinear", "DequantizeLinear"),
        ("Shape", "Gather"),
    }


def test_feeds_lean_to_edges(cases):
    tensors = [x for case in cases for x in case.feeds.values() if isinstance(x, np.ndarray)]
    assert {0, 1, 7, 8, 9, 31, 32, 33} <= {size for x in tensors for size in x.shape}
    assert any(x.ndim == 0 for x in tensors)
    floats = np.concatenate([x.ravel() for x in tensors if x.dtype == np.float32])
    info = np.finfo(np.float32)
    assert {np.inf, -np.inf, info.max, info.smallest_subnormal, 0.5} <= set(floats)
    assert np.isnan(floats).any() and np.signbit(floats[floats == 0]).any()
    integers = np.concatenate([x.ravel() for x in tensors if x.dtype == np.int64])
    assert {2**53 + 1, 2**63 - 1, -(2**63)} <= set(integers.tolist())


def cases_until(edge, options, limit):
    met = []
    for seed in range(limit):
        model, feeds = generate(options, seed)
        session = refonnx.Session(model, kernels=False)
        run_with_hook(session, feeds, None, lambda e: met.append(edge(e, e.step.attributes)))
        if any(met):
            return seed + 1
    return None


@pytest.mark.parametrize("edge", edges.EDGES)
def test_a_few_cases_of_an_operator_meet_its_known_edge(edge):
    assert cases_until(edge, Options(edges.EDGES[edge], max_nodes=1), 200)


@pytest.mark.slow
@pytest.mark.parametrize("edge", edges.EDGES)
def test_a_blind_campaign_meets_each_known_edge(edge):
    assert cases_until(edge, Options(), 6000)
