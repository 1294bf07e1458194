"""One module for each named backend, with `run(model, feeds, *, options)`.

A module may add `check(**options)`, which raises `ValueError`. Reproducers are cut from these
files, so they take nothing from refonnx but plain functions that need only onnx and numpy.
What a runtime's Python binding cannot carry is a `NotImplementedError`.

Only what happens inside a function named `runtime_...` can be the runtime's error. Any other
exception is the adapter's own, and is never a verdict.
"""
