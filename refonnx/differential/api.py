"""`refonnx.diff` and `refonnx.compare`."""

from collections.abc import Mapping, Sequence
from typing import Any

from onnx import ModelProto

from refonnx.backends import open_backend
from refonnx.backends.portable import as_list, as_value
from refonnx.differential.examine import examine
from refonnx.differential.examiner import Examiner
from refonnx.differential.progress import progress_bar
from refonnx.differential.report import Report
from refonnx.differential.settings import settings_from
from refonnx.errors import FeedError
from refonnx.runtime.feeds import unknown_name
from refonnx.runtime.limits import Limits
from refonnx.runtime.load import ModelSource, self_contained
from refonnx.runtime.session import Feeds
from refonnx.values.dtypes import Value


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
    """Judge outputs that were recorded elsewhere: a list, a dict by name, or one array.

    Takes the tolerances of `diff`.
    """
    settings, proto = settings_from(**tolerances), self_contained(model)
    with progress_bar(progress) as bar:
        examiner = Examiner(None, settings, limits, progress=bar)
        recorded = in_order(outputs, proto)
        return Report._of(examine(examiner, proto, {} if feeds is None else feeds, recorded))


def in_order(outputs: Any, model: ModelProto) -> list[Value]:
    """Recorded outputs, read as a backend's are. Too many or too few are the judge's business."""
    names = [output.name for output in model.graph.output]
    if isinstance(outputs, Mapping):
        known = set(names)
        for name in outputs:
            if name not in known:
                raise unknown_name("output", name, names)
        if missing := [name for name in names if name not in outputs]:
            raise FeedError(f"no value is given for output {', '.join(map(repr, missing))}")
        outputs = [outputs[name] for name in names]
    elif outputs is None:
        raise FeedError("the recorded outputs are None: give a list, a dict by name or one array")
    values = as_list(outputs)
    for index, declared in enumerate(model.graph.output[: len(values)]):
        try:
            values[index] = as_value(values[index], declared.type)
        except (TypeError, ValueError) as error:
            raise FeedError(f"cannot read the recorded {declared.name!r}: {error}") from error
    return values
