"""The mutation fuzzer's second half: judge an unruly backend, then shrink, save and report."""

import json
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from onnx import ModelProto

import refonnx
from refonnx.campaigns.single import results_of
from refonnx.differential.output import reproducer
from refonnx.differential.report import Report
from refonnx.differential.shrink import ShrinkLimits, shrink
from refonnx.reports.document import as_document
from refonnx.reports.junit import as_junit
from refonnx.reports.markdown import as_markdown
from refonnx.reports.page import as_page
from refonnx.reports.text import as_text
from tests.inputs import mutations

FORGED = "\nmatch: forged"
MARKUP = "<img src=x>&"
NOT_UTF8 = "@?@?"  # stands for bytes that protobuf would not let us write
NAMES = [FORGED, "\x1b[2J", "a\0b", "../x", "'\"\\", MARKUP, "é\u202e", "y" * 70_000, NOT_UTF8]
ODD_OUTPUTS = [*mutations.ODD_FEEDS, {2**70: 1.0}, {1: 1.0, "a": None}, np.array(["\udc80"])]
ODD_OUTPUTS += [np.zeros(2, "i4,f4"), np.ones(2, np.longdouble), [np.ones(1), [np.ones(1)], None]]
TOLERANCES = [{}] * 8 + [{"rtol": 1e-3}, {"ulps": 2}, {"scale": 4}, {"computes_in": "float16"}]


def with_odd_name(rng, model, feeds):
    """Of a value, a node, a graph or a dimension."""
    if not isinstance(model, ModelProto) or not (nodes := mutations.nodes_of(model)):
        return model, feeds
    new, graphs = rng.choice(NAMES), mutations.graphs_of(model)
    infos = [x for graph in graphs for x in (*graph.input, *graph.output, *graph.value_info)]
    dims = [dim for info in infos for dim in info.type.tensor_type.shape.dim]
    match rng.randrange(6):
        case 0:
            rng.choice(nodes).name = new
        case 1:
            rng.choice(graphs).name = model.doc_string = new
        case 2 if dims:
            rng.choice(dims).dim_param = new
        case _ if names := [name for node in nodes for name in (*node.input, *node.output) if name]:
            old = rng.choice(names)
            for named in (*infos, *mutations.tensors_of(model)):
                named.name = new if named.name == old else named.name
            for side in (side for node in nodes for side in (node.input, node.output)):
                side[:] = [new if name == old else name for name in side]
            feeds = {new if name == old else name: value for name, value in feeds.items()}
    if new == NOT_UTF8:
        return model.SerializeToString().replace(new.encode(), b"\xe9\xe8\xff\xfe"), feeds
    return model, feeds


def damaged(rng, value):
    if isinstance(value, list) and value and rng.random() < 0.7:
        return [*value[:-1], damaged(rng, value[-1])]
    if isinstance(value, dict) and value and rng.random() < 0.7:
        return {key: damaged(rng, np.asarray(item)) for key, item in value.items()}
    if not isinstance(value, np.ndarray) or rng.random() < 0.15:
        return rng.choice(ODD_OUTPUTS)
    match rng.randrange(10):
        case 0:
            return mutations.as_type(value, rng.choice(mutations.DTYPES))
        case 1 if value.dtype != object:
            return np.ascontiguousarray(value).view(f"V{value.itemsize}")
        case 2:
            other = mutations.with_other_shape(rng, value)
            return other if other.size < 10**6 else value
    return mutations.with_other_values(rng, value)


def unruly_backend(rng, limits):
    """It fails in the same way each time, so that shrinking has something to hold on to."""
    way, state = rng.randrange(12), rng.getstate()

    def run(model, feeds):
        rng.setstate(state)
        if way < 2:
            raise (RuntimeError, NotImplementedError)[way](f"in {model.graph.node[:1]}\x1b\udc80")
        outputs = list(refonnx.run(model, feeds, limits=limits, threads=1))
        if way == 2:
            return rng.choice([outputs[1:], [*outputs, None], rng.choice(ODD_OUTPUTS)])
        if way > 4 and outputs:
            at = rng.randrange(len(outputs))
            outputs[at] = damaged(rng, outputs[at])
        return outputs

    return run


def judge(rng, model, feeds, limits):
    """The verdict. Once there is one, nothing that follows may raise at all."""
    options = {"limits": limits, **rng.choice(TOLERANCES)}
    is_recorded, backend = rng.random() < 0.3, unruly_backend(rng, limits)
    report = refonnx.diff(model, feeds, backend, **options)
    if is_recorded and report.actual is not None:
        outputs = rng.choice([report.actual] * 3 + [backend(report.model, report.feeds)])
        report = refonnx.compare(model, feeds, outputs, **options)
    elif rng.random() < 0.3:
        report = Report._of(shrink(report, ShrinkLimits(calls=6, seconds=2)))
    try:
        check_reports(report)
    except refonnx.LimitError:  # Saving runs the oracle again, under the same limits.
        raise
    except refonnx.RefOnnxError as error:
        raise AssertionError(f"a verdict was lost: {error}") from error
    return str(report.verdict)


def check_reports(report):
    results = results_of(report, "model", ["refonnx"], None)
    json.dumps([report.to_dict(), as_document(results)], allow_nan=False)
    ElementTree.fromstring(as_junit(results).encode())
    page = as_page(results)
    assert MARKUP not in page, "a name became markup"
    texts = [str(report), as_text(results), as_markdown(results), page.replace("\n", "")]
    if report.verdict != "match":
        with tempfile.TemporaryDirectory() as scratch:
            folder = report.save(scratch)
            texts += [Path(folder, name).read_text("utf-8") for name in ("model.txt", "report.txt")]
            assert reproducer.load(folder).data_sets.keys() == {"test_data_set_0"}
    for text in texts:
        assert FORGED not in text, "a name made a line of its own"
        assert text.replace("\n", "").isprintable(), "a control character got through"
