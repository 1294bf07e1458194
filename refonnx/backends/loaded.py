"""A backend that lives in this process: finding it, checking its options and calling it."""

import copy
import errno
import inspect
import sys
import traceback
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib import metadata
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, get_args, get_origin
from unittest import SkipTest

import numpy as np
import onnx

from refonnx.backends import source
from refonnx.backends.adapters.conversion import simplest_model
from refonnx.backends.catalog import BUILT_IN, ENTRY_POINT_GROUP, BuiltIn
from refonnx.backends.mapped import DATA_FOLDER, SCRATCH_FOLDER, handed_over
from refonnx.backends.outcome import AdapterError, Outcome
from refonnx.backends.portable import as_names, call_backend, import_object
from refonnx.backends.refusals import states_a_limit
from refonnx.errors import RefOnnxError, UnsupportedError
from refonnx.values.dtypes import Value
from refonnx.values.text import suggestion

# BackendIsNotSupposedToImplementIt is a SkipTest, in a module that is slow to import.
_REFUSALS = (NotImplementedError, UnsupportedError, SkipTest)
_MESSAGE_LENGTH = 4000
# The keywords of a backend that has passes: those to leave out, and a list for those that fired.
DISABLED, FIRED = "disabled_optimizers", "fired_optimizers"
_ADAPTERS = Path(__file__).with_name("adapters")
# Raised by an adapter's own line, these mean that it calls the runtime in a way that it cannot.
_MISUSES = (AttributeError, ImportError, NameError, TypeError)
# A binding may state a limit while an adapter converts a value, but never with one of these.
_NEVER_LIMITS = (AttributeError, ImportError, LookupError, NameError, OSError)


@dataclass(frozen=True)
class Loaded:
    backend: Any  # a callable, or something with `prepare`
    name: str
    path: str | None  # the `module:attribute` that imports it
    built_in: BuiltIn | None = None

    def run(
        self, model: onnx.ModelProto, feeds: Mapping[str, Value], options: Mapping[str, Any]
    ) -> Outcome:
        """The backend may change the model. It gets its own copy of the feeds."""
        options, fired = dict(options), list[str]()
        if options.pop(FIRED, None) is not None and FIRED in self._parameters:
            options[FIRED] = fired
        if DISABLED in options:
            options[DISABLED] = as_names(options[DISABLED])
        with handed_over(model, self._parameters if self.built_in else ()) as places:
            own = {name: _own(x) for name, x in feeds.items()}
            outcome = self._call(model, own, options | places)
        return replace(outcome, fired=tuple(dict.fromkeys(map(str, fired)))) if fired else outcome

    def _call(
        self, model: onnx.ModelProto, feeds: Mapping[str, Value], options: Mapping[str, Any]
    ) -> Outcome:
        try:
            if not self.built_in:
                return Outcome("ok", call_backend(self.backend, model, feeds, **options))
            with warnings.catch_warnings(record=True) as caught:
                warnings.filterwarnings("always", module=r"refonnx\.backends\.adapters")
                outputs = call_backend(self.backend, model, feeds, **options)
            notes = [x for x in caught if x.category is UserWarning and _in_adapter(x.filename)]
            return Outcome("ok", outputs, "\n".join(str(note.message) for note in notes))
        except (Exception, SystemExit) as error:
            message = describe_error(error)
            is_ours = self.built_in and _is_ours(error)
            is_slip = is_ours and isinstance(error, _NEVER_LIMITS)
            refusal = self.built_in and not is_slip and self.built_in.refusal
            if isinstance(error, _REFUSALS) or (
                refusal and states_a_limit(refusal, message, model)
            ):
                return Outcome("unsupported", message=message)
            if is_ours:
                cause = f"refonnx's adapter for {self._release()} failed, so there is no verdict"
                raise AdapterError(f"{cause}: {message}") from error
            frames = traceback.format_tb(error.__traceback__, limit=-5)
            return Outcome("error", message=message, log="" if self.built_in else "".join(frames))

    def run_simplest(self, options: Mapping[str, Any]) -> Outcome:
        return self.run(simplest_model(), {"x": np.ones(1, np.float32)}, options)

    def _release(self) -> str:
        return " ".join(next(iter(self.versions().items())))

    @cached_property
    def _signature(self) -> inspect.Signature | None:
        try:
            return inspect.signature(getattr(self.backend, "prepare", self.backend))
        except ValueError:  # Compiled functions have none.
            return None

    @property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        return self._signature.parameters if self._signature else {}

    def optimizers(self, options: Mapping[str, Any]) -> tuple[str, ...]:
        """The passes that run with these options, and can be switched off."""
        holder = inspect.getmodule(self.backend) if self.built_in else self.backend
        offered = getattr(holder, "optimizers", ())
        if DISABLED not in self._parameters:
            return ()
        disabled = as_names(options.get(DISABLED))
        try:
            names = list(offered(**options) if callable(offered) else as_names(offered))
        except Exception as error:
            cause = describe_error(error)
            raise RefOnnxError(f"cannot list the optimizers of {self.name!r}: {cause}") from error
        return tuple(name for name in dict.fromkeys(map(str, names)) if name not in disabled)

    def check_options(self, options: Mapping[str, Any]) -> None:
        """Also that it can be called at all: a wrong signature is no fault of a runtime."""
        prepares, signature = hasattr(self.backend, "prepare"), self._signature
        if signature is None:
            return
        ours = (FIRED, DATA_FOLDER, SCRATCH_FOLDER) if self.built_in else (FIRED,)
        parameters = [x for x in signature.parameters.values() if x.name not in ours]
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            known = {parameter.name: parameter for parameter in parameters[1 if prepares else 2 :]}
            for key, value in options.items():
                if key not in known:
                    raise unknown(f"{self.name} option", key, known)
                _check_value(known[key], value)
        if not prepares:
            try:
                signature.bind(None, None, **options)
            except TypeError as error:
                cause = f"the backend {self.name!r} cannot be called with (model, feeds): {error}"
                raise RefOnnxError(cause) from error
        supports = getattr(self.backend, "supports_device", None)
        if prepares and "device" in options and supports and supports(options["device"]) is False:
            raise RefOnnxError(f"the backend {self.name!r} has no device {options['device']!r}")
        if self.built_in:
            self._check_set_up(options)

    def _check_set_up(self, options: Mapping[str, Any]) -> None:
        """A set-up in which nothing runs would otherwise be an `error` of every model."""
        if check := getattr(inspect.getmodule(self.backend), "check", None):
            try:
                check(**options)
            except Exception as error:
                raise RefOnnxError(f"cannot use {self._release()}: {error}") from error
        if (outcome := self.run_simplest(options)).status == "error":
            cause = f"cannot use {self._release()}: it fails on a model of one Neg"
            raise RefOnnxError(f"{cause}\n{outcome.message}")

    def versions(self) -> dict[str, str]:
        own = self.built_in.module if self.built_in else _module_name(self.backend, self.path)
        package = self.built_in.package if self.built_in else own
        version = _version(own, package)
        found = {package: version} if version else {}
        return found | {"onnx": onnx.__version__, "numpy": np.__version__}

    def standalone_source(self, options: Mapping[str, Any]) -> str | None:
        if self.path is None:
            return None
        return source.standalone_source(self.path, options, inline=self.built_in is not None)


def load_target(target: str) -> Loaded:
    """Imports a name or a `module:attribute`."""
    built_in = BUILT_IN.get(target)
    if built_in:
        path = f"refonnx.backends.adapters.{built_in.adapter}:run"
    elif ":" in target:
        path = target
    else:
        entry = metadata.entry_points(group=ENTRY_POINT_GROUP)[target]
        path = f"{entry.module}:{entry.attr or ''}"
    try:
        backend = import_object(path)
    except (Exception, SystemExit) as error:
        if built_in and isinstance(error, ModuleNotFoundError) and error.name == built_in.module:
            install = f"pip install {built_in.package}"
            raise RefOnnxError(f"the backend {target} is not installed: {install}") from error
        cause = describe_error(error)
        if isinstance(error, ImportError) and target.partition(":")[0].endswith(".py"):
            cause += "\nName a module, not a file: acme.testing:run for acme/testing.py."
        raise RefOnnxError(f"cannot load the backend {target!r}: {cause}") from error
    return Loaded(_usable(backend, target), target, path, built_in)


def load_object(backend: Any) -> Loaded:
    if inspect.ismodule(backend):
        return Loaded(_usable(backend, backend.__name__), backend.__name__, f"{backend.__name__}:")
    name = getattr(backend, "__name__", None) or type(backend).__name__
    return Loaded(_usable(backend, name), name, _import_path(backend))


def unknown(what: str, name: object, known: Collection[str]) -> RefOnnxError:
    choices = f"Choose from: {', '.join(known)}" if known else "There are none."
    return RefOnnxError(f"unknown {what} {name!r}{suggestion(name, known)}\n{choices}")


def describe_error(error: BaseException) -> str:
    """The exception and its causes, since a wrapper often says nothing itself."""
    parts: list[str] = []
    link: BaseException | None = error
    while link is not None and len(parts) < 5:
        text, kind = str(link).strip(), type(link).__name__
        parts.append(f"{kind}: {text}" if text else kind)
        link = link.__cause__
    message, half = "\nCaused by ".join(parts), _MESSAGE_LENGTH // 2
    return message if len(message) <= 2 * half else f"{message[:half]}\n...\n{message[-half:]}"


def _in_adapter(file_name: str) -> bool:
    return Path(file_name).parent == _ADAPTERS


def _is_ours(error: BaseException) -> bool:
    """By the rule in `refonnx.backends.adapters`. Nor is a full disk any fault of a runtime."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return True
    codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    ours = [code for code in codes if _in_adapter(code.co_filename)]
    if any(code.co_name.startswith("runtime_") for code in ours):
        return codes[-1] in ours and isinstance(error, _MISUSES)
    return bool(ours)


def _usable(backend: Any, name: str) -> Any:
    if inspect.isclass(backend) and hasattr(backend, "prepare"):
        # `prepare` is meant to be a class method, but some backends make it an ordinary one.
        method = inspect.getattr_static(backend, "prepare")
        if inspect.isfunction(method) and "self" in inspect.signature(method).parameters:
            raise RefOnnxError(f"{name}.prepare needs an instance: pass one, not the class")
    if not (hasattr(backend, "prepare") or callable(backend)):
        raise RefOnnxError(
            f"{name!r} is not a backend: it cannot be called and has no `prepare`\n"
            "Pass a name, 'module:attribute', an onnx Backend or a function (model, feeds)."
        )
    return backend


def _import_path(backend: Any) -> str | None:
    module, name = getattr(backend, "__module__", None), getattr(backend, "__qualname__", None)
    if module not in sys.modules or module == "__main__" or not name:
        return None
    try:
        return f"{module}:{name}" if import_object(f"{module}:{name}") == backend else None
    except AttributeError:
        return None


def _check_value(parameter: inspect.Parameter, value: Any) -> None:
    wanted = parameter.annotation
    if get_origin(wanted) is Literal and value not in get_args(wanted):
        raise unknown(parameter.name, value, [str(choice) for choice in get_args(wanted)])
    kinds = tuple(get_origin(x) or x for x in get_args(wanted))
    if not (isinstance(wanted, UnionType) and {dict, list, NoneType} & {*kinds}):
        kinds = (wanted,)
    if all(x in (bool, int, str, dict, list, NoneType) for x in kinds) and not isinstance(
        value, kinds
    ):
        names = " or ".join(kind.__name__ for kind in kinds if kind is not NoneType)
        raise RefOnnxError(f"option {parameter.name!r} takes {names}, not {value!r}")


def _module_name(backend: Any, path: str | None) -> str:
    module = path or getattr(backend, "__module__", None) or ""
    return module.partition(":")[0].partition(".")[0]


@cache
def _version(module: str, package: str) -> str | None:
    # The module knows best: a local build may shadow the installed package.
    if isinstance(version := getattr(sys.modules.get(module), "__version__", None), str):
        return version
    try:
        return metadata.version(package)
    except (metadata.PackageNotFoundError, ValueError):
        return None


def _own(value: Value) -> Value:
    if isinstance(value, np.ndarray | np.generic):
        return np.array(value, order="C")
    if isinstance(value, list):
        return [_own(item) for item in value]
    if isinstance(value, dict):
        return {key: _own(item) for key, item in value.items()}
    return copy.copy(value)
