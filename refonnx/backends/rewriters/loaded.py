"""An optimiser in a worker: finding it, checking its options and calling it."""

import inspect
import re
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from refonnx.backends import source
from refonnx.backends.loaded import Loaded, describe_error, unknown
from refonnx.backends.mapped import handed_over
from refonnx.backends.outcome import Outcome
from refonnx.backends.portable import import_object
from refonnx.backends.refusals import OPTIMISER, states_a_limit
from refonnx.backends.rewriters.rewrite import rewrite
from refonnx.backends.spec import PASS
from refonnx.errors import RefOnnxError, UnsupportedError
from refonnx.values.dtypes import Value

# A pass that checks its own result quotes onnx's checker, whose "unsupported type" is no limit.
_CHECKER = re.compile(r"InferenceError|ValidationError|Bad node spec")
_RUN = """def run(model, feeds):
    rewritten, fault = rewrite(import_object({path!r}), model, {options!r})
    assert not fault, fault
    try:
        import refonnx
    except ImportError:  # The next best, which has defects of its own.
        from onnx.reference import ReferenceEvaluator

        return ReferenceEvaluator(rewritten).run(None, feeds_for(rewritten, feeds))
    report = refonnx.diff(model, feeds, {spec!r}, options={options!r})
    assert report.actual is not None, str(report)
    return report.actual
"""


class LoadedPass(Loaded):
    def run(
        self, model: onnx.ModelProto, feeds: Mapping[str, Value], options: Mapping[str, Any]
    ) -> Outcome:
        """Its one output is the rewritten model, as bytes."""
        try:
            with handed_over(model):
                rewritten, fault = rewrite(self.backend, model, options)
        except (Exception, SystemExit) as error:
            if _is_refusal(error, model):
                return Outcome("unsupported", message=describe_error(error))
            return Outcome("error", message=describe_error(error), log=_own_frames(error))
        if fault:
            return Outcome("error", message=fault)
        return Outcome("ok", [np.frombuffer(rewritten.SerializeToString(), np.uint8)])

    def check_options(self, options: Mapping[str, Any]) -> None:
        try:
            signature = inspect.signature(self.backend)
        except ValueError:  # Compiled functions have none.
            return
        parameters = list(signature.parameters.values())
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            known = [parameter.name for parameter in parameters[1:]]
            if wrong := [key for key in options if key not in known]:
                raise unknown(f"{self.path} option", wrong[0], known)
        try:
            signature.bind(None, **options)
        except TypeError as error:
            cause = f"the pass {self.path!r} cannot be called with a model: {error}"
            raise RefOnnxError(f"{cause}\nGive other arguments as --option KEY=VALUE.") from error

    def standalone_source(self, options: Mapping[str, Any]) -> str | None:
        copied = {
            "refonnx.backends.portable": {"import_object"},
            "refonnx.backends.rewriters.rewrite": {"rewrite", "feeds_for"},
        }
        run = _RUN.format(path=self.path, spec=self.name, options=dict(options))
        return source.with_copies(run, copied)


def _own_frames(error: BaseException) -> str:
    """The pass's last calls. A report goes to its authors, so it names no folder of the user's."""
    frames = traceback.extract_tb(error.__traceback__)[2:]  # `run` and `rewrite` come first.
    return "".join(
        f"  {'/'.join(Path(frame.filename).parts[-2:])}, line {frame.lineno}, in {frame.name}\n"
        f"    {frame.line}\n"
        for frame in frames[-5:]
    )


def _is_refusal(error: BaseException, model: onnx.ModelProto) -> bool:
    """Also if it is wrapped, as a pass manager wraps whatever one of its passes raises."""
    chain: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and link not in chain:
        chain.append(link)
        link = link.__cause__
    if any(isinstance(link, NotImplementedError | UnsupportedError) for link in chain):
        return True
    message = describe_error(error)
    return not _CHECKER.search(message) and states_a_limit(OPTIMISER, message, model)


def load_pass(target: str) -> LoadedPass:
    path = target.removeprefix(PASS)
    module, _, name = path.partition(":")
    if not (module and name):
        raise RefOnnxError(f"write the pass as MODULE:FUNCTION, like onnxslim:slim, not {path!r}")
    try:
        function = import_object(path)
    except (Exception, SystemExit) as error:
        cause = describe_error(error)
        if module.endswith(".py"):
            cause += "\nName a module, not a file: acme.passes:fuse for acme/passes.py."
        raise RefOnnxError(f"cannot load the pass {path!r}: {cause}") from error
    if not callable(function):
        kind = type(function).__name__
        raise RefOnnxError(f"the pass {path!r} cannot be called: it is of type {kind}")
    return LoadedPass(function, target, path)
