"""Results as GitHub-flavoured Markdown, for a job summary or a pull request."""

import re
from collections.abc import Iterable

from refonnx.campaigns.baseline import Standing
from refonnx.campaigns.results import Finding, Results, Table
from refonnx.reports import content
from refonnx.values.text import printable

SHOWN_FINDINGS = 100  # GitHub drops a summary over 1 MiB.
# An underscore inside a word is plain already. The last two would make a bare address a link.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~#$@!]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.")


def as_markdown(results: Results, standing: Standing | None = None) -> str:
    findings = content.ranked(results, standing)
    hidden = len(findings) - SHOWN_FINDINGS
    blocks = [
        f"# refonnx {escape(results.kind)}",
        f"Result: **{escape(content.conclusion(results, standing))}**",
        _command(results.command),
        table_text(content.totals_table(results)),
        table_text(content.fixed_table(results, standing)),
        "## Findings" if findings else "",
        *(_finding(*pair, standing) for pair in findings[:SHOWN_FINDINGS]),
        f"The page and the JSON list {hidden} more." if hidden > 0 else "",
        table_text(content.matrix_table(results)),
        *map(table_text, results.tables),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def escape(text: object) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(str(text)).replace("\n", " "))


def table_text(table: Table) -> str:
    if not table.rows:
        return ""
    rule = ["---:" if content.is_numeric(table, i) else "---" for i in range(len(table.headers))]
    lines = [_row(map(escape, table.headers)), _row(rule)]
    lines += [_row(map(escape, row)) for row in table.rows]
    blocks = f"## {escape(table.title)}", escape(table.note), "\n".join(lines)
    return "\n\n".join(filter(None, blocks))


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _finding(finding: Finding, state: str, standing: Standing | None) -> str:
    title = f"{content.label_of(finding)}: {finding.operator} on {finding.backend}"
    case = ", ".join(filter(None, [content.title_of(finding), content.times_seen(finding)]))
    repeats = content.repeats_of(finding, standing)
    blocks = (
        f"### {escape(title)}" + (state and f" ({state})"),
        "Case " + ": ".join(map(escape, filter(None, [case, content.summary_of(finding)]))),
        _command(finding.command),
        "\n".join(f"- Also{' (new)' * new}: {escape(content.title_of(x))}" for x, new in repeats),
    )
    return "\n\n".join(filter(None, blocks))


def _command(words: tuple[str, ...]) -> str:
    """On one line, which starts with the program's name, so nothing in it can close the block."""
    return f"```sh\n{content.shell_line(words)}\n```" if words else ""
