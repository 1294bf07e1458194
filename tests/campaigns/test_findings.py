"""Findings as a person reads them: one for each bug, with its pass and in its operators' rows."""

import copy
import json
import time
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import onnx.parser
import pytest

import refonnx
from refonnx.backends import open_backend
from refonnx.backends.outcome import Outcome
from refonnx.campaigns.baseline import Known, standing_of, updated
from refonnx.campaigns.fuzz.campaign import Effort, fuzz
from refonnx.campaigns.fuzz.causes import Cause, Remains, cause_in
from refonnx.campaigns.fuzz.deadline import DeadlineRunner
from refonnx.campaigns.fuzz.diagnosis import diagnose
from refonnx.campaigns.fuzz.forms import FORMS, forms_of
from refonnx.campaigns.fuzz.knowledge import Knowledge
from refonnx.campaigns.fuzz.next_case import CaseSource
from refonnx.campaigns.fuzz.repeats import first_of_its_kind
from refonnx.campaigns.fuzz.settings import CampaignSettings, Scope
from refonnx.campaigns.fuzz.tasks import Explore, Sign, perform
from refonnx.differential.examine import examine
from refonnx.differential.examiner import Examiner
from refonnx.differential.settings import Settings
from refonnx.graph.editable import EditableModel
from refonnx.reports.junit import as_junit
from refonnx.reports.markdown import as_markdown
from refonnx.reports.page import as_page
from refonnx.reports.text import as_text
from refonnx.runtime.limits import Limits
from tests.campaigns.test_fuzz import keys, settings_for
from tests.differential.toy_optimizer import has_pair

REDUCTIONS = ("ReduceMax", "ReduceMin", "ReduceSum")
NEG = onnx.parser.parse_model(
    '<ir_version: 8, opset_import: ["" : 17]> g (float[1] x) => (float[1] y) { y = Neg(x) }'
)
WIDENS = "an operand that widens the result"
COMPARES = "Output mismatch after rewiring expansion for output #: expected # got #"
TELLS = "Attribute saturate is only used for cast to # types"
LAST = "Last dimension of %s and input does not match"
QDQ = "DequantizeLinear+QuantizeLinear"
EMPTY = "an empty tensor"
CASTS, HOLLOW = {"size_makers": ("Cast",)}, {"empty_constants": ("float32",)}
FEEDS = {"x": np.float32([1])}


@pytest.fixture(scope="module")
def reductions(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reductions")
    settings = settings_for("double", REDUCTIONS, ("int64",), max_nodes=1)
    return settings, folder, fuzz(settings, Effort(count=150), folder)


def test_one_bug_in_several_reductions_is_one_finding_that_names_them_all(reductions):
    settings, folder, results = reductions
    (finding,) = results.findings
    assert {x.operator for x in finding.with_repeats} == {*REDUCTIONS}
    assert len(list(folder.glob("findings/*"))) == 1
    assert len(list(folder.glob("repeats/*/model.onnx"))) == len(finding.repeats)
    for render in as_text, as_markdown, as_page, as_junit:
        assert all(x.key in render(results) for x in finding.repeats)
    (resumed,) = fuzz(settings, Effort(count=1), folder).findings
    assert [x.key for x in resumed.with_repeats] == [x.key for x in finding.with_repeats]


def test_a_baseline_lists_each_repeat_so_that_a_further_one_is_new(reductions):
    results = reductions[2]
    baseline, last = updated([], results), results.findings[0].repeats[-1]
    assert len(baseline) == len(results.findings[0].with_repeats)
    assert not standing_of(results, baseline).new
    standing = standing_of(results, [x for x in baseline if x.key != last.key])
    assert standing.new == (last,)
    text = as_text(results, standing)
    assert f"also (new): {last.key}" in text and text.endswith("1 new failure, 0 known, 0 fixed")


def test_a_misread_attribute_is_one_finding_whatever_its_verdicts(tmp_path):
    settings = settings_for("keepdims", ("ArgMax",), ("float32",), max_nodes=1)
    results = fuzz(settings, Effort(count=150), tmp_path)
    (finding,) = results.findings
    assert [x.verdict for x in finding.with_repeats][:2] == ["mismatch", "error"]
    assert len(list(tmp_path.glob("findings/*"))) == 1
    assert len(standing_of(results, []).new) == len(finding.with_repeats)
    assert 'data-verdicts="mismatch error"' in as_page(results)
    listed = [x for x in updated([], results) if x.verdict == "mismatch"]
    junit = ElementTree.fromstring(as_junit(results, standing_of(results, listed)))
    assert (junit.get("failures"), junit.get("errors")) == ("0", "1")
    (resumed,) = fuzz(settings, Effort(count=1), tmp_path).findings
    assert resumed.key == finding.key


def cause(operators, *needs, verdict="mismatch", **more):
    return Cause(verdict, tuple(operators.split("+")), "value", needs=needs, **more)


def crash(operators, site):
    return cause(operators, verdict="crash", site=site)


def error(operators, wording, symptom="words", **more):
    return Cause("error", tuple(operators.split("+")), symptom, wording=wording, **more)


def left(cause, *choices, **more):
    return replace(cause, remains=Remains(cause.operators, cause.conventions, choices, **more))


@pytest.mark.parametrize(
    ("one", "other", "is_repeat"),
    [
        (cause("MaxPool", "dilations"), cause("LpPool", "auto_pad=SAME", "dilations"), True),
        (cause("ScatterND", "reduction=min"), cause("ScatterND", "reduction=add"), True),
        (cause("Pad", "mode=wrap"), cause("Pad", "mode=edge"), False),
        (cause("MaxPool", "dilations"), cause("Conv", "dilations"), False),
        (cause("ReduceSum"), cause("ReduceMax"), False),
        (cause("Add", "type integer"), cause("Div", "type integer"), False),
        (cause("Add+Mul", optimizer="a"), cause("Add+Mul+Neg", optimizer="a"), True),
        (cause("Add+Mul", optimizer="a"), cause("Add+Mul", optimizer="b"), False),
        (cause("Add+Mul", optimizer="FuseL1"), cause("Add+Mul", optimizer="FuseL2"), True),
        (cause("Add+Mul", optimizer="a"), cause("Add+Mul", "axis", optimizer="a"), False),
        (cause("Resize"), cause("Resize", "large values", "type integer"), False),
        (cause("LSTM"), cause("LSTM", "direction=reverse"), False),
        (cause("Pow+ReduceMean"), cause("Pow+ReduceMean", "type float64"), True),
        (cause("Pow+ReduceMean", "type float64"), cause("Mul+ReduceMean", "type float64"), True),
        (cause("Pow+ReduceMean"), cause("Mul+ReduceMean"), False),
        (
            cause("LpPool", "dilations"),
            replace(cause("MaxPool", "dilations"), symptom="shape"),
            True,
        ),
        (cause("MaxPool", "NaN"), replace(cause("MaxPool", "NaN"), symptom="shape"), False),
        (error("IsInf+Where", "no # for #", "a"), error("Not+Where", "no # for #", "b"), True),
        (cause("Add+Gather", WIDENS, optimizer="a"), cause("Mul", WIDENS, optimizer="a"), True),
        (cause("Abs+Slice", optimizer="a"), cause("Abs+MaxPool", optimizer="a"), True),
        (cause("Abs+Neg+Slice", optimizer="a"), cause("Abs+MaxPool+Neg", optimizer="a"), False),
        (crash("Gemm", "weights.rs:24"), crash("Einsum", "weights.rs:24"), True),
        (crash("Pad", "pad.rs:64"), crash("Pad", "pad.rs:90"), False),
        (error("Gemm", COMPARES), error("Pow", COMPARES), False),
        (error("Gemm", TELLS), error("Pow", TELLS), True),
        (error("Gemm", f"{TELLS} (Mul)"), error("Pow", f"{TELLS} (Max)"), False),
        (error("Pad", "bad [#, ... 1", "a"), error("Pad", "bad [[#, ... 2", "b"), True),
        (cause("Mul", "type integer"), cause("Mul", "type integer", conventions=("wraps",)), True),
        (cause("Shrink", "type float64"), cause("Shrink", "large values", "type integer"), True),
        (cause("ReduceMax", "infinity"), cause("ReduceMax", EMPTY), True),
        (cause("ReduceMax", "infinity"), cause("ReduceMax", "NaN"), False),
        (cause("Conv", EMPTY), cause("ReduceSum", EMPTY, "type integer"), True),
        (cause("Abs+Conv+Neg", optimizer="a"), cause("Abs+Gemm+Neg", optimizer="a"), True),
        (error("Norm", LAST % "beta", "a"), error("Norm", LAST % "gamma", "b"), True),
        (error("Norm", LAST % "beta", "a"), error("Gemm", LAST % "gamma", "b"), False),
        (
            left(cause("MaxPool"), "dilations"),
            left(error("LpPool", "no"), "dilations", "pads"),
            True,
        ),
        (left(cause("MaxPool"), "dilations"), left(error("MaxPool", "no"), "ceil_mode"), False),
        (left(cause("MaxPool"), "pads"), left(error("LpPool", "no"), "pads"), False),
        (left(cause("Expand+MatMul")), left(error("Conv+Expand+Neg", "no")), True),
        (left(cause("Identity+If+Neg")), left(error("Identity+If", "no")), False),
        (
            left(error("Gemm", "a", "a"), is_typed=True),
            left(error("Gemm", "b"), is_typed=True),
            True,
        ),
        (left(cause("Identity", EMPTY), **HOLLOW), left(error("Conv", "no"), **HOLLOW), True),
        (left(cause("Identity", EMPTY), **HOLLOW), left(error("Conv", "no")), False),
        (left(cause(QDQ)), left(error(f"Concat+{QDQ}", "no")), False),
        (left(cause("Slice")), left(error("Slice", "no")), False),
        (left(cause("Pad"), "axis"), left(error("Pad", "no"), "axis", is_typed=True), False),
        (left(cause("Pad"), "axis"), left(cause("Pad", EMPTY, verdict="crash"), "axis"), False),
        (left(cause("Cast+Less"), **CASTS), left(error("Cast+Pad", "no"), **CASTS), True),
        (left(cause("Cast+Less"), **CASTS), left(error("Cast", "no"), **CASTS), False),
        (left(cause("Cast+Less")), left(error("Cast+Pad", "no")), False),
    ],
)
def test_which_causes_are_one_bug(one, other, is_repeat):
    assert bool(first_of_its_kind(one, [other])) == is_repeat
    assert bool(first_of_its_kind(other, [one])) == is_repeat


@pytest.mark.parametrize(
    ("first", "repeat"),
    [
        (cause("Add+Mul", optimizer="a"), cause("Add+Mul")),
        (cause("Add+Mul"), cause("Add+Mul+Neg")),
        (error("Cast", TELLS), error("Add+Cast", TELLS, optimizer="ConstantFolding")),
    ],
)
def test_a_cause_repeats_its_like_that_says_more_and_not_the_other_way(first, repeat):
    assert (first_of_its_kind(repeat, [first]), first_of_its_kind(first, [repeat])) == (first, None)


@pytest.mark.parametrize(("place", "site"), [("src/a.rs", "src/a.rs:24"), ("/lib/a.rs", "")])
def test_a_panic_is_shown_and_its_place_is_in_no_key(place, site):
    class Panics:
        name, spec, versions, standalone_source = "panics", None, dict, str

        def run(self, model, feeds):
            log = f"thread 'main' panicked at {place}:24:18:\nno weights\n" + "aborting\n" * 3
            return Outcome("crash", message="killed by SIGABRT", log=log)

    report = refonnx.diff(NEG, FEEDS, Panics())
    assert (cause_in(report).site, cause_in(report).key) == (site, "Neg crash; SIGABRT")
    assert f"no weights (at {place}:24)" in str(report)


def error_key(message):
    def backend(model, feeds):
        raise RuntimeError(message)

    examiner = Examiner(open_backend(backend), Settings(), Limits())
    return cause_in(examine(examiner, NEG, FEEDS, locate=False)).key


def test_an_errors_key_is_its_sentence_without_what_belongs_to_the_case():
    key = "Neg error; RuntimeError: Input # of shape # cannot be #"
    assert error_key("Input 'x' of shape [1,2] cannot be float16.") == key
    assert error_key("Input 'y' of shape [] cannot be tensor(int64).") == key


@pytest.mark.parametrize("start", ["It failed\n", "word " * 40])
def test_errors_that_differ_only_at_the_end_have_different_keys(start):
    assert error_key(f"{start}no memory") != error_key(f"{start}no kernel")


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("[out of memory]", "[bad stride]"),
        ("It failed\n(no memory)", "It failed\n(bad stride)"),
        ("It failed\n内存不足", "It failed\n形状错误"),
        ("It failed in conv2d_nchw", "It failed in pool2d_grad"),
        (
            "f.cc:1 void a::b() rank was false. Invalid",
            "f.cc:1 void a::b() size was false. Invalid",
        ),
        ("listing\n" * 600 + "no memory", "listing\n" * 600 + "no kernel"),
    ],
    ids=range(6),
)
def test_words_that_look_like_a_list_or_a_name_still_tell_errors_apart(one, other):
    assert error_key(one) != error_key(other)


@pytest.mark.parametrize("message", ["a.cc:1 ::" * 440, "(" * 1990 + ")" * 1990], ids=range(2))
def test_a_message_that_makes_a_search_go_back_and_forth_gets_its_key_at_once(message):
    start = time.process_time()
    assert error_key(message).startswith("Neg error; ")
    assert time.process_time() - start < 0.5


def test_an_error_is_titled_by_its_sentence_and_a_released_baseline_still_lists_it(tmp_path):
    settings = settings_for("raises", ("Ceil",), max_nodes=1)
    results = fuzz(settings, Effort(count=3), tmp_path)
    text = as_text(results)
    assert f"error: Ceil on {settings.backend}, RuntimeError: cannot lower " in text
    assert "#" not in text
    assert text.index("Findings") < text.index("Operators")
    page = as_page(results)
    assert page.index('id="findings"') < page.index('id="operators"')
    listed = "Ceil error; RuntimeError cannot lower after passes"
    baseline = [Known("fuzz", settings.backend, listed, "error", "ticket 7")]
    standing = standing_of(results, baseline)
    assert (len(standing.known), standing.new, standing.untried) == (1, (), ())
    assert updated(baseline, results) == baseline


def test_a_finding_has_its_pass_and_shows_in_the_row_of_each_of_its_operators(tmp_path):
    scope = Scope(("Exp", "Log"), ("float32",), 21, 3)
    settings = CampaignSettings("tests.differential.toy_optimizer:run", scope)
    results = fuzz(settings, Effort(count=80), tmp_path)
    assert keys(results) == ["Exp+Log mismatch; value; pass fuse-exp-log"]
    for operator in scope.ops:
        assert results.cell(operator, settings.backend)["mismatch"] >= results.findings[0].seen
    assert "<dt>pass</dt><dd><code>fuse-exp-log" in as_page(results)
    assert json.loads((tmp_path / "state.json").read_text())["tallies"]["pass fuse-exp-log"][0]


def test_patterns_that_set_off_a_rare_pass_or_were_never_tried_are_drawn_more():
    scope = Scope(("Add", "MatMul", "Mul", "Relu"), ("float32",), 21, None)

    def drawn(knowledge):
        source = CaseSource(scope, knowledge, 0)
        return [name for seed in range(250) for name in source.draw(seed, ()).patterns]

    blind, knowledge = drawn(Knowledge()), Knowledge()
    favourite = max(sorted(set(blind)), key=blind.count)
    for name in set(blind) - {favourite}:
        for _ in range(100):
            knowledge.learn_passes([name], ["common"])
    for _ in range(100):
        knowledge.learn_passes([favourite], ["common"])
    knowledge.learn_passes([favourite], ["rare"])
    assert drawn(knowledge).count(favourite) > 1.3 * blind.count(favourite)


def test_a_pattern_that_sets_off_a_pass_has_mutants_and_most_of_them_still_do():
    scope = Scope(None, ("float32",), 21, None)

    def count_firing(source, tells):
        count = 0
        for seed in range(1, 400):
            fuzzed = source.draw(seed, ())
            fires = has_pair(fuzzed.case.model, "MatMul", "Add")
            source.follow(fuzzed, ["fuse"] * (fires and tells))
            count += fires
        return count

    source = CaseSource(scope, Knowledge(), 0)
    steered = count_firing(source, tells=True)
    assert steered > 3 * count_firing(CaseSource(scope, Knowledge(), 0), tells=False)
    assert count_firing(source, tells=True) == steered  # A second run starts afresh.


def test_the_judge_stops_at_the_end_of_a_campaign(monkeypatch):
    def late(self, model, feeds):
        monkeypatch.setattr("refonnx.campaigns.fuzz.deadline.JUDGE_GRACE", -1e6)
        return Outcome("ok", [y + y.dtype.type(1) for y in refonnx.run(model, feeds)])

    monkeypatch.setattr(DeadlineRunner, "run", late)
    settings = settings_for("double", ("Exp",), ("float32",), max_nodes=1)
    reply = perform(settings, Explore(range(5), "{}", 0, ()), seconds=600)
    assert (reply.out_of_time, reply.tried, reply.own_faults) == (True, 0, [])


def test_an_experiment_that_hangs_is_given_up_and_is_no_timeout(monkeypatch):
    monkeypatch.setattr("refonnx.campaigns.fuzz.deadline.LEAST_PATIENCE", 0.05)
    failing = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]> g (float[1] x) => (float[1] y) '
        "{ t = Neg(x) y = Abs(t) }"
    )
    settings = replace(settings_for("hangs", ("Neg",)), timeout=600)
    runner = DeadlineRunner(settings, float("inf"), explores=False)
    assert runner.run(failing, FEEDS).status == "error"
    assert runner.run(NEG, FEEDS).status == "unsupported"


def test_a_task_waits_out_only_a_few_hangs(monkeypatch):
    monkeypatch.setattr("refonnx.campaigns.fuzz.deadline.LEAST_PATIENCE", 0.05)
    monkeypatch.setattr("refonnx.campaigns.fuzz.deadline.MOST_TIMEOUTS", 2)
    settings = replace(settings_for("hangs", ("Neg",)), timeout=0.5)
    runner = DeadlineRunner(settings, float("inf"), explores=False)
    statuses = [runner.run(copy.copy(NEG), FEEDS).status for _ in range(3)]
    assert statuses == ["timeout", "timeout", "unsupported"]


def test_an_attribute_that_no_diagnosis_has_cleared_is_always_looked_into():
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]> g (float[1] x) => (float[1] y) '
        "{ y = Elu<alpha = 2.0>(x) }"
    )
    examiner = Examiner(open_backend(lambda model, feeds: [feeds["x"] + 1]), Settings(), Limits())
    report = examine(examiner, model, FEEDS, locate=False)
    for met, key in ((), None), (("alpha",), "known"):
        sign = Sign("known", cause("Elu"), 10**9, frozenset(met))
        assert Explore(range(1), "{}", 0, (sign,))._known_as(report, 0) == key


@pytest.mark.parametrize(
    ("text", "forms"),
    [
        ("=> (y) <float[1] c = {2}> { t = Neg(x) y = Mul(t, c) }", []),
        ("=> (y, t) { t = Neg(x) y = Abs(t) }", ["an inner value as an output"]),
        ("=> (y) <float[1,1] c = {2}> { t = Neg(x) y = Mul(t, c) }", [WIDENS]),
        ("=> (y) <float[2] c = {2,3}> { t = Neg(x) y = Add(c, t) }", [WIDENS]),
        (
            "=> (y) <int16[2] q = {1,2}, float[2] s = {1,2}> "
            "{ t = DequantizeLinear<axis = 0>(q, s) y = Add(t, x) }",
            ["several scales", "16-bit codes"],
        ),
    ],
)
def test_each_form_is_seen_and_can_be_taken_away(text, forms):
    head = '<ir_version: 10, opset_import: ["" : 21]> g (float[1] x)'
    draft = EditableModel.of(onnx.parser.parse_model(f"{head} {text}"), FEEDS)
    assert forms_of(draft) == forms
    for form in forms:
        assert forms_of(FORMS[form](draft)) == [x for x in forms if x != form]


def test_a_pass_that_forgets_a_broadcast_needs_that_form_and_keeps_its_short_key():
    def backend(model, feeds, *, disabled_optimizers=()):
        is_fused = len(model.graph.node) > 1 and not disabled_optimizers
        return [y.ravel() if is_fused and y.ndim > 1 else y for y in refonnx.run(model, feeds)]

    backend.optimizers = ["fuse"]
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]> g (float[1] x) => (float[1,1] y) '
        "<float[1,1] c = {2}> { t = Neg(x) y = Mul(t, c) }"
    )
    examiner = Examiner(open_backend(backend), Settings(), Limits())
    found = diagnose(examiner, model, FEEDS, None).cause
    assert found.key == f"Mul+Neg mismatch; shape; needs {WIDENS}; pass fuse"
    assert found.short_key == "Mul+Neg mismatch; shape"


def test_a_mistake_that_two_passes_make_is_not_diagnosed_every_time(tmp_path):
    scope = Scope(("Abs", "Neg"), ("float32",), 21, 3)
    fuzz(
        CampaignSettings("tests.differential.toy_optimizer:run", scope), Effort(count=100), tmp_path
    )
    records = [json.loads(x.read_text()) for x in tmp_path.glob("findings/*/finding.json")]
    assert sum(x["seen"] for x in records) > 1.5 * sum(x["diagnosed"] for x in records)
