"""Runs of nodes that compilers fuse or fold."""

from refonnx.strategies.graph import Graph


def add_pattern(graph: Graph) -> bool:
    return False
