"""How many reproducers `defects/` lists for each runtime or optimiser, by kind.

python -m benchmarks.defects

The kinds are the model-labelled ones of the lists. tests/test_defects.py replays the reproducers.
"""

import argparse
import re
from collections import Counter
from pathlib import Path

DEFECTS = Path(__file__).parents[1] / "defects"
FOLDERS = sorted(path for path in DEFECTS.glob("*/*") if path.is_dir())
KINDS = "breach", "convention", "accuracy"
SEVERAL = "In several nodes together"


def rows_of(readme):
    """By reproducer: the heading that it stands under, and its other cells."""
    rows = {}
    for section in readme.read_text(encoding="utf-8").split("\n## ")[1:]:
        for name, cells in re.findall(r"^\| \[.*?\]\((.*?)\) \|(.*)\|$", section, re.MULTILINE):
            assert name not in rows, f"{name} is listed twice"
            rows[name] = section.partition("\n")[0], [cell.strip() for cell in cells.split("|")]
    return rows


def row_of(folder):
    return rows_of(folder.parent / "README.md")[folder.name]


def counts():
    """For each backend, and for the total: each kind, all, and those in several nodes."""
    found = {name: Counter() for name in (*(folder.parent.name for folder in FOLDERS), "Total")}
    for folder in FOLDERS:
        heading, (kind, *_) = row_of(folder)
        for name in (folder.parent.name, "Total"):
            found[name].update([kind, "all", heading])
    return {name: [count[x] for x in (*KINDS, "all", SEVERAL)] for name, count in found.items()}


def main():
    argparse.ArgumentParser(description=__doc__.splitlines()[0]).parse_args()
    print(f"| backend | {' | '.join(KINDS)} | all | in several nodes |\n| --- |{' --: |' * 5}")
    for name, row in counts().items():
        print(f"| {name} | {' | '.join(map(str, row))} |")


if __name__ == "__main__":
    main()
