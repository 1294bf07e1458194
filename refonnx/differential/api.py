"""`refonnx.diff`, `compare`, `diff_models` and `precision`."""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

from refonnx.backends import open_backend
from refonnx.differential.examine import examine
from refonnx.differential.examiner import Examiner
from refonnx.differential.layers.counterparts import HALVES
from refonnx.differential.layers.two_models import compare_models
from refonnx.differential.lowering.predicting import lower
from refonnx.differential.progress import progress_bar
from refonnx.differential.recorded import examine_recorded
from refonnx.differential.report import Prediction, Report
from refonnx.differential.settings import settings_from
from refonnx.errors import FeedError
from refonnx.ops.core.registry import as_dtype
from refonnx.runtime.limits import Limits
from refonnx.runtime.load import ModelSource, self_contained
from refonnx.runtime.session import Feeds
from refonnx.values.dtypes import DType, Value


def diff(
    model: ModelSource,
    feeds: Feeds | None = None,
    backend: Any = "onnxruntime",
    *,
    options: Mapping[str, Any] | None = None,
    timeout: float | None = 60,
    limits: Limits | None = None,
    progress: bool = False,
    **tolerances: Any,
) -> Report:
    """Run `model` on a backend, and judge what it gives.

    backend: a name, a "module:attribute" string, an `onnx.backend.base.Backend`, or a callable
        `(model, feeds) -> outputs`. Strings run in a worker process, for `timeout` seconds at most.
    options: for a named backend.
    limits: for the oracle's own runs.
    tolerances: `rtol`, `atol` and `ulps` replace the derived tolerances; `scale` multiplies the
        budgets; `computes_in` names a narrower float type; `waive` names conventions.
    """
    settings = settings_from(**tolerances)
    runner = open_backend(backend, options=options, timeout=timeout)
    with progress_bar(progress) as bar:
        examiner = Examiner(runner, settings, limits, progress=bar)
        return Report._of(examine(examiner, self_contained(model), {} if feeds is None else feeds))


def compare(
    model: ModelSource,
    feeds: Feeds | None,
    outputs: Sequence[Value] | Mapping[str, Value] | Value,
    *,
    limits: Limits | None = None,
    progress: bool = False,
    **tolerances: Any,
) -> Report:
    """Judge values that were recorded elsewhere: the outputs as a list or one array, or a dict.

    A dict may hold any of the main graph's values, and each is then judged on the nearest ones
    before it. Takes the tolerances of `diff`.
    """
    settings, proto = settings_from(**tolerances), self_contained(model)
    with progress_bar(progress) as bar:
        examiner = Examiner(None, settings, limits, progress=bar)
        return Report._of(
            examine_recorded(examiner, proto, {} if feeds is None else feeds, outputs)
        )


def diff_models(
    model: ModelSource,
    other: ModelSource,
    feeds: Feeds | None = None,
    *,
    limits: Limits | None = None,
    progress: bool = False,
    **tolerances: Any,
) -> Report:
    """Run both models on the oracle, and judge `other` against `model`, layer by layer.

    Takes the tolerances of `diff`.
    """
    settings, protos = settings_from(**tolerances), (self_contained(model), self_contained(other))
    name = os.fsdecode(other) if isinstance(other, str | os.PathLike) else "the other model"
    with progress_bar(progress) as bar:
        examiner = Examiner(None, settings, limits, progress=bar)
        return Report._of(compare_models(examiner, *protos, name, {} if feeds is None else feeds))


def precision(
    model: ModelSource,
    feeds: Feeds | Sequence[Feeds] | None = None,
    to: Any = "float16",
    *,
    tolerance: float = 0.01,
    limits: Limits | None = None,
    progress: bool = False,
) -> Prediction:
    """Predict a conversion to float16 or bfloat16, and find the nodes to keep in float32.

    feeds: one dict, or several.
    tolerance: the relative RMS error that the worst output may have.
    """
    if (dtype := _half(to)) is None:
        raise ValueError(f"to must be 'float16' or 'bfloat16', not {to!r}")
    if not 0 < tolerance < math.inf:
        raise ValueError(f"tolerance must be a positive number, not {tolerance!r}")
    samples = [feeds or {}] if isinstance(feeds, Mapping | None) else list(feeds)
    if not samples or not all(isinstance(sample, Mapping) for sample in samples):
        raise FeedError("feeds must be a dict by input name, or a list of at least one such dict")
    with progress_bar(progress) as bar:
        found = lower(self_contained(model), samples, dtype, tolerance, limits, bar)
    return Prediction(**vars(found))


def _half(name: Any) -> DType | None:
    try:
        return dtype if (dtype := as_dtype(name)) in HALVES else None
    except TypeError:
        return None
