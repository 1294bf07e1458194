import os
import subprocess
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from refonnx.campaigns.baseline import read_baseline, standing_of
from refonnx.campaigns.diagram import diagram_of
from refonnx.campaigns.results import Results, Trial
from refonnx.reports.content import shell_line
from refonnx.reports.junit import as_junit
from refonnx.reports.layout import lay_out
from refonnx.reports.markdown import as_markdown
from refonnx.reports.page import as_page
from refonnx.reports.text import as_text
from tests.reports.sample import MARKUP, V1, read_results, sample
from tests.support import parse

CONTROLS = "a\x00\x1b[2J\r\n```\n# b\ufffe\udc80\u202e"


@pytest.mark.parametrize("render", [as_text, as_junit, as_markdown, as_page])
def test_control_characters_are_spelled_out(render):
    assert render(sample(CONTROLS)).replace("\n", "").isprintable()


@pytest.mark.parametrize("render", [as_text, as_junit, as_markdown, as_page])
def test_version_1_results_still_render(render):
    assert "expected 1.0, got 1.5" in render(read_results(V1 / "results.json"))


@pytest.mark.parametrize("render", [as_text, as_junit, as_markdown, as_page])
@pytest.mark.parametrize("kind", ["convention", "accuracy"])
def test_every_format_says_when_a_failure_is_no_breach(render, kind):
    results = sample("plain")
    before = render(results).count(kind)
    results.findings[0].report["kind"] = kind
    assert render(results).count(kind) > before


@pytest.mark.parametrize("name", [MARKUP, CONTROLS])
def test_junit_fails_only_on_what_is_new(name):
    results = sample(name)

    def tally(standing):
        root = ElementTree.fromstring(as_junit(results, standing).encode())
        assert set(root.attrib) == {"name", "time", "tests", "failures", "errors"}  # as Jenkins has
        counts = [int(root.get(count)) for count in ("tests", "failures", "errors")]
        return [*counts, sum(int(suite.get("skipped")) for suite in root)]

    assert tally(None) == [4, 1, 1, 1]
    assert tally(standing_of(results, read_baseline(V1 / "baseline.json"))) == [4, 0, 1, 2]


@pytest.mark.parametrize("name", [MARKUP, CONTROLS, "_a_ *b* ~~c~~ \\"])
def test_no_name_changes_the_structure_of_the_markdown(name):
    def tokens(name):
        blocks = MarkdownIt("commonmark").enable("table").parse(as_markdown(sample(name)))
        return [token for block in blocks for token in (block, *(block.children or ()))]

    assert sorted(x.type for x in tokens(name)) == sorted(x.type for x in tokens("plain"))
    assert not name.isprintable() or name in [token.content for token in tokens(name)]


@pytest.mark.parametrize("word", ["a b", "it's $HOME", "x[k=1]", "", "a\nb'\\é\x1b\udc80"])
def test_a_shell_reads_a_command_back(word):
    line = shell_line(["printf", "%s", word])
    assert subprocess.run(["bash", "-c", line], capture_output=True).stdout == os.fsencode(word)


def test_a_large_graph_is_drawn_up_to_its_culprit_with_no_overlap():
    body = " ".join(f"v{i + 1} = Add(v{i}, v0)" for i in range(30))
    model = parse(f"g (float[2] v0) => (float[2] v30) {{ {body} }}")
    graph = diagram_of(model, model.graph.node[20])
    assert (graph.omitted, graph.nodes[-1].role) == (18, "culprit")
    boxes = lay_out(graph).boxes
    for a, b in ((a, b) for a in boxes for b in boxes if a is not b and a.row == b.row):
        assert abs(a.x - b.x) > (a.width + b.width) / 2
    assert all(boxes[edge.source].row < boxes[edge.target].row for edge in graph.edges)


def test_junit_of_an_interrupted_run_is_no_pass():
    results = Results("conformance", backends={"acme": {}}, trials=[Trial("a", "acme", "match")])
    for results.interrupted in (False, True):
        errors = ElementTree.fromstring(as_junit(results).encode()).get("errors")
        assert int(errors) == results.interrupted


def test_random_cases_alone_are_no_pass():
    results = Results("conformance", backends={"acme": {}}, trials=[Trial("a", "acme", "random")])
    assert as_text(results).endswith("not a pass: nothing was judged")
