"""How many of ONNX's official cases each backend passes, the expanded ones included.

python -m benchmarks.official [--backend NAME,...]
"""

import argparse
import json
import re
import subprocess
import sys
from collections import Counter

from onnx.defs import get_all_schemas_with_history

from refonnx.runtime.catalog import catalog


def schemas_implemented():
    """How many of the installed onnx's schemas refonnx lists, and how many there are."""
    ours = {(x.domain, x.name, version) for x in catalog() for version in x.versions}
    theirs = {(x.domain, x.name, x.since_version) for x in get_all_schemas_with_history()}
    return len(ours & theirs), len(theirs)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--backend", default="refonnx,onnx.reference,onnxruntime")
    command = [sys.executable, "-m", "refonnx", "conformance", "--json", "--backend"]
    ran = subprocess.run(
        [*command, parser.parse_args().backend], stdout=subprocess.PIPE, check=False
    )
    results = json.loads(ran.stdout)
    print("refonnx implements {} of {} schemas".format(*schemas_implemented()))
    for backend in results["backends"]:
        trials = [trial for trial in results["trials"] if trial["backend"] == backend]
        verdicts = Counter(trial["verdict"] for trial in trials)
        notes = [trial["note"] for trial in trials if trial["verdict"] == "unsupported"]
        too_new = sum(bool(re.search(r"(?i)\bopset\b|IR version", note)) for note in notes)
        print(
            f"{backend}: {len(trials)} cases, {dict(verdicts)}; {too_new} refusals are of a version"
        )


if __name__ == "__main__":
    main()
