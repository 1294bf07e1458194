"""Results as JUnit XML: a suite for each backend. It fails when the run does not pass."""

from dataclasses import replace
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from refonnx.campaigns.baseline import Standing
from refonnx.campaigns.results import Finding, Results
from refonnx.reports import content
from refonnx.values.text import printable


def as_junit(results: Results, standing: Standing | None = None) -> str:
    root = Element("testsuites", name=printable(f"refonnx {results.kind}"))
    root.set("time", f"{results.seconds:.3f}")
    findings = [x for pair in content.ranked(results, standing) for x in _apart(*pair, standing)]
    for backend, versions in results.backends.items():
        suite = _add(root, "testsuite", name=backend)
        properties = _add(suite, "properties")
        for package, version in versions.items():
            _add(properties, "property", name=package, value=version)
        _add_cases(suite, results, backend, [x for x in findings if x[0].backend == backend])
        if why := results.void or "the run was interrupted" * results.interrupted:
            case = _add(suite, "testcase", classname=f"{results.kind}.{backend}", name="the run")
            _add(case, "error", type="void", message=why)
        _tally(suite)
    _tally(root)
    del root.attrib["skipped"]  # Jenkins's schema refuses it here.
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _apart(finding: Finding, state: str, standing: Standing | None) -> list[tuple[Finding, str]]:
    """Beside a baseline, each repeat is a case of its own, so that the new one is what fails."""
    if standing is None or not finding.repeats:
        return [(finding, state)]
    new = {id(x) for x in standing.new}
    return [
        (replace(x, repeats=()), "new" if id(x) in new else "known") for x in finding.with_repeats
    ]


def _add_cases(
    suite: Element, results: Results, backend: str, findings: list[tuple[Finding, str]]
) -> None:
    trials = {trial.key: trial for trial in results.trials if trial.backend == backend}

    def case(name: str) -> Element:
        seconds = trials[name].seconds if name in trials else 0
        group = f"{results.kind}.{backend}"
        return _add(suite, "testcase", classname=group, name=name, time=f"{seconds:.3f}")

    for finding, state in findings:
        _add_finding(case(finding.key), finding, state, results.fails(finding.verdict))
    reported = {x.key for finding, _ in findings for x in finding.with_repeats}
    for trial in (trial for trial in trials.values() if trial.key not in reported):
        element = case(trial.key)
        if trial.verdict != "match":
            _add(element, "skipped", message=f"{content.label(trial.verdict)}: {trial.note}")
    if results.kind == "fuzz":  # Its cases have no names, so each operator that passed is one.
        for operator in content.operators_in(results):
            cell = results.cell(operator, backend)
            if cell["match"] and not any(map(results.fails, cell)):
                case(operator)


def _add_finding(case: Element, finding: Finding, state: str, fails: bool) -> None:
    message = f"{content.label_of(finding)}: {finding.operator}: {finding.summary}"
    if state == "known" or not fails:
        _add(case, "skipped", message=f"known failure, {message}" if state else message)
        return
    tag = "error" if finding.verdict in ("error", "crash", "timeout") else "failure"
    parts = finding.report.get("message"), content.shell_line(finding.command), finding.model_text
    repeats = (f"also: {x.key}\n{content.shell_line(x.command)}" for x in finding.repeats)
    body = "\n\n".join(filter(None, [message, *parts, *repeats]))
    _add(case, tag, type=finding.verdict, message=message).text = printable(body)


def _add(parent: Element, tag: str, **attributes: str) -> Element:
    """XML cannot hold most control characters, even as references, so they are spelled out."""
    return SubElement(parent, tag, {name: printable(text) for name, text in attributes.items()})


def _tally(element: Element) -> None:
    tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for name, tag in tags.items():
        element.set(name, str(sum(1 for _ in element.iter(tag))))
