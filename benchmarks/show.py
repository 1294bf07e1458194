"""The results, as Markdown tables and as a plot."""

import math
from pathlib import Path

from parts import ORT, OURS, REFERENCE, RUNTIMES, Bench, Row


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    scale, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{seconds * scale:.{0 if seconds * scale >= 100 else 1}f} {unit}"


def _table(lines: list[list[str]]) -> str:
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    aligned = [
        [first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]
        for first, *rest in (lines[0], rule, *lines[1:])
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in aligned)


def _cells(row: Row) -> list[str]:
    ratios = [f"{row.over(peer):.3f}" if peer in row.seconds else "" for peer in (ORT, REFERENCE)]
    share = "" if row.copy_share is None else f"{row.copy_share:.0%}"
    return [row.work, *(_duration(row.seconds.get(name)) for name in RUNTIMES), *ratios, share]


def tables(bench: Bench) -> str:
    header = ["work", *RUNTIMES, f"over {ORT}", f"over {REFERENCE}", "of copy"]
    times = [header, *map(_cells, bench.rows)]
    figures = [["figure", "measured"], *([f.what, f"{f.value:.3f}"] for f in bench.figures)]
    return "\n\n".join(_table(lines) for lines in (times, figures) if lines[1:])


def plot(bench: Bench, title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((9, 1.8 + 0.22 * len(bench.rows)), layout="constrained")
    axes, places = figure.subplots(), range(len(bench.rows))
    styles = [("#0072b2", "o"), ("#56b4e9", "s"), None, ("#d55e00", "^")]
    axes.axvline(1, color="black", linewidth=1, label=ORT)
    for runtime, style in zip(RUNTIMES, styles, strict=True):
        if style and runtime in bench.runtimes:
            ratios = [row.seconds.get(runtime, math.nan) / row.seconds[ORT] for row in bench.rows]
            axes.scatter(ratios, places, 24, *style, label=runtime, zorder=3 + (runtime == OURS))
    axes.set_yticks(places, [row.work for row in bench.rows], fontsize=8)
    axes.set(xscale="log", xlabel=f"time over {ORT}'s (left is faster)", ylim=(len(places), -1))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(color="0.9")
    axes.set_title(title, fontsize=10)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=110)
