import graphlib

import pytest

grimp = pytest.importorskip("grimp")  # It comes with import-linter.


def test_no_import_circle_runs_through_a_package_itself():
    """import-linter compares siblings, so it misses a module that imports its own `__init__`."""
    graph = grimp.build_graph("refonnx", cache_dir=None)
    # The adapter for refonnx itself is a user of the package.
    graph.remove_import(importer="refonnx.backends.adapters.oracle", imported="refonnx")
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert set(graphlib.TopologicalSorter(imports).static_order()) == graph.modules
