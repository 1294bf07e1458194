"""The page in headless Chromium. A script added to it acts as a reader, and notes what is shown."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from refonnx.campaigns.baseline import read_baseline, standing_of
from refonnx.reports.page import as_page
from tests.cli.conftest import command  # noqa: F401
from tests.reports.sample import MARKUP, V1, sample
from tests.support import parse

FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --virtual-time-budget=2000 --dump-dom"""
READER = """<script>
const each = (selector) => [...document.querySelectorAll(selector)];
const visible = (selector) => each(selector).filter((element) => element.checkVisibility());
const texts = (selector) => each(selector).map((element) => element.textContent);
const view = () => [
  visible("#matrix tbody th").map((cell) => cell.textContent),
  visible(".finding").map((finding) => finding.dataset.operator),
];
async function after(act) {
  each("#filters button")[0].click();
  await new Promise((done) => setTimeout(done));
  act();
  return view();
}
const choose = (name, value) => after(() => {
  const control = each(`#filters [name=${name}]`)[0];
  control.value = value;
  control.dispatchEvent(new Event("input", { bubbles: true }));
});
addEventListener("load", async () => {
  const seen = {
    title: document.title,
    foreign: each("img, [src], link, [onerror]").length,
    fetched: performance.getEntriesByType("resource").length,
    node: texts("svg .culprit title")[0],
    drawn: each("svg .culprit rect")[0].getAttribute("width") > 0,
    elements: texts(".elements tbody td").slice(0, 4),
    message: texts(".facts > pre")[0],
    verdict: await choose("verdict", "crash"),
    backend: await choose("backend", "acme"),
    operator: await choose("operator", "Exp"),
    text: await choose("text", "TEST_EXP acme"),
    nothing: [await choose("text", "absent"), visible("#none").length],
    fresh: await after(() => each("[name=fresh]")[0].click()),
    cell: await after(() => each("tr[data-operator=Pad] button")[0].click()),
    cleared: await after(() => {}),
  };
  document.body.textContent = JSON.stringify(seen);
});
</script>"""


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no chromium on PATH")
    folder, results = tmp_path_factory.mktemp("page"), sample(MARKUP)
    page = as_page(results, standing_of(results, read_baseline(V1 / "baseline.json")))
    (folder / "page.html").write_text(page.replace("</body>", f"{READER}</body>"), "utf-8")
    flags = [*FLAGS.split(), f"--user-data-dir={folder / 'profile'}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")  # It does not start as root otherwise.
    words = [browser, *flags, (folder / "page.html").as_uri()]
    shown = subprocess.run(words, capture_output=True, encoding="utf-8", timeout=120, check=True)
    return json.loads(html.unescape(re.search(r"<body>(.*)</body>", shown.stdout, re.S)[1]))


def test_markup_in_a_name_stays_text_and_nothing_is_fetched(seen):
    assert (seen["node"], seen["message"]) == (f"Exp {MARKUP}", MARKUP)
    assert seen["title"] == "refonnx conformance: acme, zeta"
    assert (seen["foreign"], seen["fetched"]) == (0, 0)


def test_a_finding_shows_its_graph_and_its_wrong_elements(seen):
    assert (seen["drawn"], seen["elements"]) == (True, ["[1]", "1.0", "1.5", "0.5"])


def test_the_filters(seen):
    assert seen["verdict"] == seen["fresh"] == seen["cell"] == [["Pad"], ["Pad"]]
    assert seen["operator"] == seen["text"] == [["Exp"], ["Exp"]]
    assert seen["backend"] == [["Abs", "Exp", MARKUP], ["Exp"]]
    assert seen["nothing"] == [[[], []], 1]
    assert seen["cleared"] == [["Abs", "Exp", "Pad", MARKUP], ["Pad", "Exp"]]


def test_diff_writes_the_page(command):  # noqa: F811
    onnx.save(parse("g (float[2] x) => (float[2] y) { y = Neg(x) }"), "m.onnx")
    np.save("x.npy", np.float32([1, 2]))
    words = ["diff", "m.onnx", "--input", "x.npy", "--outputs", "x.npy", "--html", "page.html"]
    assert command(*words).code == 1
    page = Path("page.html").read_text("utf-8")
    assert "expected -2.0, got 2.0" in page
    assert f"refonnx {' '.join(words)}" in page
    assert command(*words, "--save", "a b").code == 1
    assert "refonnx diff 'a b'" in html.unescape(Path("page.html").read_text("utf-8"))


def words_of(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page.partition("<main>")[2])).split())


def test_the_page_of_a_match_has_the_outputs(command):  # noqa: F811
    onnx.save(parse("g (float[2] x) => (float[2] y) { y = Abs(x) }"), "m.onnx")
    np.save("x.npy", np.float32([1, 2]))
    assert command("diff", "m.onnx", "-i", "x.npy", "--outputs", "x.npy", "--html", "p").code == 0
    assert re.search(r"y passed 0 \S+ 100% 0 1 ", words_of(Path("p").read_text("utf-8")))


def test_a_finding_shows_where_and_how_it_fails():
    results, node = sample(), {"name": "", "operator": "Mul", "outputs": [MARKUP]}
    report = results.findings[0].report
    report["culprit"]["inside"] = {"culprit": None, "region": {"nodes": [node]}}
    report["culprit"]["discrepancy"] |= {"pattern": "a bias", "excess": "Infinity"}
    report["outputs"][0] |= {"error": "Infinity", "allowed": None, "cosine": None}
    report |= {"probe": True, "region": {"nodes": [node | {"name": "n"}]}}
    report["overflow"] = {"nodes": [node | {"name": "o"}], "type": "float16", "followed": "wide"}
    shown = words_of(as_page(results))
    for text in (
        f"in its body Mul that makes {MARKUP}",
        "region Mul named n",
        "small whole numbers",
        "a bias: inf times",
        "float16 overflows in Mul named o",
        "y wrong inf 100% 0.5",
    ):
        assert text in shown
