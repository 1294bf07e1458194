"""What `cases` promises: valid models, for every schema, as its options ask."""

import os
import subprocess
import sys
from collections import Counter
from random import Random

import numpy as np
import onnx
import pytest
from hypothesis import find, given, settings
from onnx import defs

import refonnx
from refonnx import strategies
from refonnx.differential.executed import ExecutedNode
from refonnx.differential.open_points import points_at
from refonnx.ops.core.define import ML
from refonnx.ops.core.registry import qualified_name
from refonnx.runtime.session import run_with_hook
from refonnx.strategies.choices import SeededChoices
from refonnx.strategies.grow import draw_case, generate
from refonnx.strategies.options import Combination, Options
from refonnx.values.dtypes import is_float
from refonnx.values.tensors import decode_tensor
from tests.strategies.comparing import differs, wide
from tests.support import run_onnxruntime

SCHEMAS = [
    schema
    for schema in defs.get_all_schemas_with_history()
    if not schema.deprecated and schema.domain.startswith("ai.onnx" if schema.domain else "")
]


def run_valid(case):
    onnx.checker.check_model(case.model, full_check=True)
    return refonnx.run(*case, strict=True)


def sample(count, **arguments):
    options = Options(**arguments)
    return [generate(options, seed) for seed in range(count)]


def operators(case):
    return [node.op_type for node in case.model.graph.node]


def form_of(case, name):
    graph = case.model.graph
    forms = {x.name: "input" for x in graph.input} | {
        x.name: "initializer" for x in graph.initializer
    }
    for node in graph.node:
        forms |= dict.fromkeys(
            node.output, "Constant" if node.op_type == "Constant" else "computed"
        )
    return forms[name]


@pytest.mark.parametrize("seeds", [2, pytest.param(100, marks=pytest.mark.slow)])
def test_every_schema_gives_valid_models_of_one_node(seeds):
    assert len(SCHEMAS) >= 670
    for schema in SCHEMAS:
        name, version = qualified_name(schema.domain, schema.name), schema.since_version
        options = Options([name], opset={schema.domain: version}, max_nodes=1)
        for seed in range(seeds):
            case = generate(options, 1000 * version + seed)
            assert operators(case) == [schema.name]
            assert (schema.domain, version) in [
                (x.domain, x.version) for x in case.model.opset_import
            ]
            run_valid(case)


@pytest.mark.slow
def test_every_type_of_every_schema_gives_valid_models():
    for seed, (name, version, dtype) in enumerate(Options().combinations()):
        options = Options([name], [dtype], {name.rpartition(".")[0]: version}, max_nodes=2)
        run_valid(generate(options, seed))


@settings(max_examples=100, suppress_health_check=[])
@given(strategies.cases())
def test_default_cases_are_valid_and_healthy(case):
    model, feeds = case
    assert list(feeds) == [info.name for info in model.graph.input]
    assert len({node.name for node in model.graph.node}) == len(model.graph.node)
    run_valid(case)


@pytest.mark.parametrize(("least", "most"), [(1, 1), (5, 5), (2, 4), (20, 30)])
def test_the_number_of_nodes_is_as_asked(least, most):
    for case in sample(200 // most, min_nodes=least, max_nodes=most):
        assert least <= len(case.model.graph.node) <= most


def test_named_operators_come_with_nothing_but_glue():
    drawn = sample(60, ops=["Clip", "ai.onnx.ml.Scaler"])
    assert {name for case in drawn for name in operators(case)} <= {
        *("Clip", "Scaler", "Constant", "Identity")
    }
    assert all({"Clip", "Scaler"} & set(operators(case)) for case in drawn)
    assert any({"Clip", "Scaler"} <= set(operators(case)) for case in drawn)


@pytest.mark.parametrize("dtype", [np.float16, "int8", "double", "bfloat16", str])
def test_data_has_the_type_asked_for(dtype):
    options = Options(dtypes=[dtype])
    name = "string" if dtype is str else np.dtype(dtype).name
    for seed in range(20):
        case, labels = draw_case(options, SeededChoices(seed))
        main = [labels[node.name] for node in case.model.graph.node]
        assert {x.dtype for x in main if x.operator not in ("Constant", "Identity")} <= {
            *(name, "int64", "int32", "uint8")  # shapes and codes
        }
        assert name in {x.dtype for x in main}
    for case in sample(10, ops=["Concat"], dtypes=[dtype]):
        assert all(y.dtype == (object if dtype is str else dtype) for y in run_valid(case))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ops": ["clp"]}, "did you mean 'Clip'"),
        ({"ops": ["Scaler"]}, "did you mean 'ai.onnx.ml.Scaler'"),
        ({"ops": ["scalr"]}, "did you mean 'ai.onnx.ml.Scaler'"),
        ({"ops": ["FusedGemm"]}, "did you mean 'com.microsoft.FusedGemm'"),
        ({"ops": ["com.microsoft.Relu"]}, "not an operator or a domain"),
        ({"ops": ["com.microsft"]}, "did you mean 'com.microsoft'"),
        ({"ops": ["com.microsoft"], "dtypes": ["int2"]}, "no operator has any of these types"),
        ({"opset": {"com.microsoft": 2}}, "opset 2 of com.microsoft is not from 1 to 1"),
        ({"ops": []}, "ops is empty"),
        ({"ops": ["Sin"], "dtypes": ["int32"]}, "Sin cannot be of type int32: it takes bfloat16"),
        ({"ops": ["Relu"], "dtypes": ["int8"], "opset": 13}, "int8 in opset 13"),
        ({"ops": ["Gelu"], "opset": 13}, "Gelu is absent from opset 13"),
        ({"ops": ["Upsample"], "opset": 10}, "it is in opsets 1 to 9"),
        ({"ops": ["Bernoulli"], "undefined": False}, "needs undefined=True"),
        ({"dtypes": ["float8e5m2"], "opset": 13}, "no operator has any of these types"),
        ({"dtypes": ["flaot32"]}, "not an element type of ONNX: did you mean 'float32'"),
        ({"dtypes": ["datetime64"]}, "not an element type"),
        ({"opset": 1000}, "opset 1000 of ai.onnx is not from 1"),
        ({"opset": {"com.acme": 1}}, "not a domain that refonnx has"),
        ({"min_nodes": 3, "max_nodes": 2}, "min_nodes must be from 1 to max_nodes"),
    ],
)
def test_an_impossible_request_is_refused_at_once(arguments, message):
    with pytest.raises(ValueError, match=message):
        strategies.cases(**arguments)


@pytest.mark.parametrize(
    ("constant", "forms"),
    [
        (False, {"input", "initializer", "Constant", "computed"}),
        (True, {"initializer", "Constant"}),
    ],
)
def test_a_shape_like_operand_takes_every_form_unless_forced_constant(constant, forms):
    drawn = sample(50, ops=["Trilu"], constant_shapes=constant)
    nodes = [(case, node) for case in drawn for node in case.model.graph.node]
    assert {form_of(case, node.input[1]) for case, node in nodes if node.input[1:]} == forms
    dims = [d for c in drawn for x in c.model.graph.input for d in x.type.tensor_type.shape.dim]
    assert any(dim.dim_param for dim in dims) != constant


def test_special_values_can_be_left_out():
    for case in sample(150, special_values=False):
        for x in (*case.feeds.values(), *map(decode_tensor, case.model.graph.initializer)):
            if isinstance(x, np.ndarray) and is_float(x.dtype):
                size = np.abs(wide(x))
                assert (size < 1e5).all()
                assert ((size > 1e-30) | ((size == 0) & ~np.signbit(wide(x)))).all()


@pytest.mark.parametrize("count", [200, pytest.param(5000, marks=pytest.mark.slow)])
def test_undefined_points_can_be_left_out(count):
    def open_points_met(**arguments):
        met = Counter()

        def look(event):
            node = ExecutedNode(event)
            for point in points_at(node):
                masks = False if point.is_convention else point.test(node)
                masks = masks[: len(node.step.outputs)] if isinstance(masks, tuple) else [masks]
                met[point.name] += any(map(np.any, masks))

        for case in sample(**arguments):
            run_with_hook(refonnx.Session(case.model), case.feeds, None, look)
        return +met

    assert open_points_met(count=60, undefined=True)
    # Only running a classifier tells whether its scores tie.
    assert set(open_points_met(count=count, undefined=False)) <= {"label-tie"}
    assert not open_points_met(count=count, ops=["com.microsoft"], undefined=False)
    ops = ["Clip", "Gemm", "HardSigmoid", "Selu", "RoiAlign", "GridSample", f"{ML}.Normalizer"]
    assert not open_points_met(count=2 * count, ops=ops, max_nodes=1, undefined=False)
    for opset in (9, 21):
        assert not open_points_met(
            count=count // 2, ops="ConvTranspose", opset=opset, undefined=False
        )


@pytest.mark.parametrize(
    ("opset", "version"), [(7, 4), (13, 7), (17, 8), (21, 10), ({ML: 5, "": 9}, 10)]
)
def test_models_have_the_lowest_ir_version_and_a_runtime_loads_them(opset, version):
    name = f"{ML}.Binarizer" if isinstance(opset, dict) else "Relu"
    for case in sample(3, ops=[name], dtypes=["float32"], opset=opset, special_values=False):
        assert case.model.ir_version == version
        assert not differs(run_onnxruntime(*case), list(refonnx.run(*case)), ulps=1)


@pytest.mark.parametrize("seed", range(3))
def test_a_failure_shrinks_to_one_small_node(seed):
    def fails(case):
        return "Transpose" in operators(case)

    case = find(strategies.cases(), fails, settings=settings(max_examples=500), random=Random(seed))
    assert operators(case) == ["Transpose"]
    (x,) = case.feeds.values()
    # Hypothesis can stop short of a scalar, since a change of rank shifts all later choices.
    assert x.ravel().tolist() == [1.0] * x.size
    assert 1 <= x.size <= 8


def test_the_simplest_case_of_an_operator_is_a_scalar_one():
    case = find(strategies.cases(ops=["Transpose"]), lambda case: True)
    assert operators(case) == ["Transpose"]
    assert [x.tolist() for x in case.feeds.values()] == [1.0]


def test_a_case_prints_as_code_that_makes_it_again():
    drawn = sample(60) + sample(10, dtypes=["string", "int4", "complex64", "float8e5m2"])
    drawn += sample(8, ops=[f"{ML}.DictVectorizer", "OptionalHasElement", "SequenceAt"])
    for case in drawn:
        again = eval(repr(case), {"Case": strategies.Case, "np": np, "onnx": onnx})
        assert not differs(list(again.feeds.values()), list(case.feeds.values()))
        assert not differs(list(run_valid(again)), list(run_valid(case)))
    assert sum("parse_model" in repr(case) for case in drawn[:60]) >= 57


def test_hypothesis_reports_a_failing_case_as_onnx_text():
    @given(strategies.cases(ops=["Clip"], max_nodes=1))
    def fails(case):
        raise AssertionError

    with pytest.raises(AssertionError) as caught:
        fails()
    assert "v0 = Clip (x0)" in "".join(caught.value.__notes__)


def test_a_seed_gives_the_same_case_in_another_process_and_refonnx_loads_no_hypothesis():
    script = """
import sys, refonnx
assert "hypothesis" not in sys.modules
from refonnx import strategies
options = strategies.options.Options()
print(ascii([strategies.grow.generate(options, seed) for seed in range(40)]))
"""
    environment = os.environ | {"PYTHONHASHSEED": "123"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.strip() == ascii(sample(40))


def test_steering_rules_out_and_favours_combinations():
    options = Options(["Add", "Relu", "Neg"], ["float32", "int32"], opset=21)
    assert len(list(options.combinations())) == 6
    banned, favourite = Combination("Add", 14, "float32"), Combination("Neg", 13, "int32")

    def counts(options):
        return Counter(
            x for seed in range(60) for x in draw_case(options, SeededChoices(seed))[1].values()
        )

    before, after = counts(options), counts(options.steered({banned: 0, favourite: 50}))
    assert before[banned] > 0 == after[banned]
    assert after[favourite] > 3 * before[favourite]
    with pytest.raises(ValueError, match="rule out every combination"):
        options.steered(dict.fromkeys(options.combinations(), 0))
