"""Results for a terminal."""

from rich.cells import cell_len

from refonnx.campaigns.baseline import Standing
from refonnx.campaigns.results import Results, Table
from refonnx.reports import content
from refonnx.values.text import one_line

SHOWN_FINDINGS = 20
SHOWN_ROWS = 15  # of a campaign's own tables
WIDEST_CELL = 80


def as_text(results: Results, standing: Standing | None = None) -> str:
    """What matters most comes last, where the terminal stops."""
    blocks = [
        _table(content.matrix_table(results, terse=True)),
        *(_table(table, SHOWN_ROWS) for table in results.tables),
        _findings(results, standing),
        _table(content.fixed_table(results, standing)),
        _table(content.totals_table(results)),
        content.conclusion(results, standing),
    ]
    return "\n\n".join(filter(None, blocks))


def _table(table: Table, most: int | None = None) -> str:
    if not table.rows:
        return ""
    rows = [[_cell(value) for value in row] for row in (table.headers, *table.rows[:most])]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    numeric = [content.is_numeric(table, column) for column in range(len(widths))]
    lines = [one_line(table.title)]
    for row in rows:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = (g + c if n else c + g for c, g, n in zip(row, gaps, numeric, strict=True))
        lines.append(f"  {'  '.join(cells)}".rstrip())
    lines += _more(len(table.rows) - len(rows) + 1)
    return "\n".join([*lines, *[f"  {one_line(table.note)}"] * bool(table.note)])


def _cell(value: object) -> str:
    text = "." if value == 0 else one_line(str(value))
    return text if len(text) <= WIDEST_CELL else f"{text[: WIDEST_CELL - 3]}..."


def _findings(results: Results, standing: Standing | None) -> str:
    findings = [x for x, state in content.ranked(results, standing) if state != "known"]
    lines = ["New failures" if standing else "Findings"] if findings else []
    for x in findings[:SHOWN_FINDINGS]:
        seen = f", seen {x.seen} times" if x.seen > 1 else ""
        lines.append(f"  {content.label(x.verdict)}: {x.operator} on {x.backend}, {x.key}{seen}")
        lines += [f"    {text}" for text in (x.summary, content.shell_line(x.command)) if text]
    return "\n".join(map(one_line, [*lines, *_more(len(findings) - SHOWN_FINDINGS)]))


def _more(count: int) -> list[str]:
    return [f"  and {count} more, which --html and --json list"] if count > 0 else []
