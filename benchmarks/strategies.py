"""How fast cases are generated on one core, and what default cases hold."""

import argparse
import time

import numpy as np
from hypothesis import given, settings

import refonnx
from refonnx import strategies
from refonnx.strategies.arrays import mostly_finite
from refonnx.strategies.grow import generate
from refonnx.strategies.options import Options


def through_hypothesis(count: int, **arguments: int) -> list[strategies.Case]:
    """With default settings, so a failed health check is an error."""
    drawn = []

    @settings(max_examples=count, derandomize=True, database=None)
    @given(strategies.cases(**arguments))
    def collect(case: strategies.Case) -> None:
        drawn.append(case)

    collect()
    return drawn


def from_seeds(count: int, **arguments: int) -> list[strategies.Case]:
    options = Options(**arguments)
    return [generate(options, seed) for seed in range(count)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000, help="cases in each row")
    count = parser.parse_args().count
    from_seeds(20)  # Loads the operators.
    print("source      nodes  cases/s  distinct  operators in graphs  mostly finite")
    for source, draw in (("Hypothesis", through_hypothesis), ("seeds", from_seeds)):
        for least, most in ((5, 5), (1, 8)):
            started = time.process_time()
            cases = draw(count, min_nodes=least, max_nodes=most)
            rate = len(cases) / (time.process_time() - started)
            distinct = len({case.model.SerializeToString() for case in cases}) / len(cases)
            graphs = [case.model.graph.node for case in cases if len(case.model.graph.node) > 1]
            operators = len({node.op_type for nodes in graphs for node in nodes})
            finite = np.mean([all(map(mostly_finite, refonnx.run(*case))) for case in cases])
            print(
                f"{source:10}  {least}-{most}  {rate:9.0f} {distinct:9.0%} {operators:20}"
                f" {finite:14.1%}"
            )


if __name__ == "__main__":
    main()
