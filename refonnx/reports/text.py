"""Results for a terminal."""

from dataclasses import replace

from rich.cells import cell_len

from refonnx.campaigns.baseline import Standing
from refonnx.campaigns.results import Results, Table
from refonnx.reports import content
from refonnx.values.text import one_line

SHOWN_FINDINGS = 20
SHOWN_ROWS = 15  # of a campaign's own tables
SHOWN_OPERATORS = 40
SHOWN_REPEATS = 4
WIDEST_CELL = 80


def as_text(results: Results, standing: Standing | None = None) -> str:
    blocks = [
        _findings(results, standing),
        _table(_operators(results)),
        *(_table(table, SHOWN_ROWS) for table in results.tables),
        _table(content.fixed_table(results, standing)),
        _table(content.totals_table(results)),
        content.conclusion(results, standing),
    ]
    return "\n\n".join(filter(None, blocks))


def _operators(results: Results) -> Table:
    """A campaign's long table keeps only the rows that fail, so the findings stay in sight."""
    table = content.matrix_table(results, terse=True)
    if results.kind != "fuzz" or len(table.rows) <= SHOWN_OPERATORS:
        return table
    verdicts = {name: set().union(*row.values()) for name, row in results.counts.items()}
    rows = tuple(row for row in table.rows if any(map(results.fails, verdicts[row[0]])))
    note = f"--html and --json also list {len(table.rows) - len(rows)} operators with no failure."
    return replace(table, rows=rows, note=note) if len(rows) < len(table.rows) else table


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
        what = f"{content.label_of(x)}: {x.operator} on {x.backend}"
        lines.append(
            f"  {', '.join(filter(None, [what, content.detail_of(x), content.times_seen(x)]))}"
        )
        texts = [content.summary_of(x), content.shell_line(x.command)]
        repeats = content.repeats_of(x, standing)
        texts += [
            f"also{' (new)' * new}: {content.title_of(y)}" for y, new in repeats[:SHOWN_REPEATS]
        ]
        texts += [text.strip() for text in _more(len(repeats) - SHOWN_REPEATS)]
        lines += [f"    {text}" for text in texts if text]
    return "\n".join(map(one_line, [*lines, *_more(len(findings) - SHOWN_FINDINGS)]))


def _more(count: int) -> list[str]:
    return [f"  and {count} more, which --html and --json list"] if count > 0 else []
