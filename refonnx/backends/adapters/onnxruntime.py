"""ONNX Runtime."""

import contextlib
import ctypes
import os
import re
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, Literal

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime

from refonnx.backends.adapters.conversion import from_bytes, simplest_model, to_bytes
from refonnx.backends.portable import as_names, bake_overrides, in_graph_order, threads_for
from refonnx.values.dtypes import is_numpy_type

CPU = "CPUExecutionProvider"
DATA_FOLDER_SETTING = "session.model_external_initializers_file_folder_path"
# The binding refuses these, or hands them back as plain bytes.
NARROW_TYPES = r"bfloat16|float[468]|int[24]\b"
LEVELS = {
    "none": onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
# The rules inside its rule-based transformers, which neither its interface nor its log names.
RULES = {
    "Level1_RuleBasedTransformer": """
        EliminateIdentity EliminateSlice UnsqueezeElimination EliminateDropout ExpandElimination
        CastElimination CastChainElimination PreShapeNodeElimination NoopElimination DivMulFusion
        FuseReluClip GemmSumFusion GemmTransposeFusion NotWhereFusion ConvAddFusion ConvMulFusion
        ConvBNFusion Pad_Fusion MatMul_BatchNormalization_Fusion LabelEncoderFusion""",
    "Level2_RuleBasedTransformer": "ClipQuantRewrite ReluQuantRewrite",
}
# It repeats its passes, so these prepare the graph even for those that run before them.
PREPARING = (
    "ConstantSharing",
    "CommonSubexpressionElimination",
    "ConstantFolding",
    "FuseFp16InitializerToFp32NodeTransformer",
)


def run(
    model: onnx.ModelProto,
    feeds: Mapping[str, Any],
    *,
    optimization: Literal["none", "basic", "extended", "all"] = "all",
    provider: str = CPU,
    provider_options: dict[str, Any] | None = None,
    session: dict[str, Any] | None = None,
    libraries: str | list[str] | None = None,
    threads: int | None = None,
    disabled_optimizers: str | list[str] | None = None,
    fired_optimizers: list[str] | None = None,
    data_folder: str | None = None,
) -> list[Any]:
    if model.ir_version < 4:  # Here it takes every initializer for a constant.
        model, feeds = bake_overrides(model, feeds)
    feeds = {name: to_binding(value) for name, value in feeds.items()}
    threads = threads_for(model, feeds) if threads is None else threads
    options = session_options(session or {}, libraries, optimization, threads)
    if data_folder:
        if tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 21):
            raise NotImplementedError("onnxruntime is given models over 2 GB from 1.21 on")
        options.add_session_config_entry(DATA_FOLDER_SETTING, data_folder)

    def loaded_session() -> Any:
        if fired_optimizers is None:
            return load(model, options, provider, provider_options, disabled_optimizers)
        with logged_passes(options, fired_optimizers, "1"):
            return load(model, options, provider, provider_options, disabled_optimizers)

    if provider == CPU:
        return results_of(loaded_session(), model, feeds)
    # What a provider declines goes to the CPU without a word. Only a profile tells.
    with tempfile.TemporaryDirectory() as folder:
        options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
        loaded = loaded_session()
        results = results_of(loaded, model, feeds)
        with open(loaded.end_profiling(), encoding="utf-8", errors="replace") as profile:
            check_placement(profile.read(), provider)
    return results


def session_options(
    settings: dict[str, Any], libraries: str | list[str] | None, optimization: str, threads: int
) -> Any:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = LEVELS[optimization]
    options.intra_op_num_threads = threads
    for key, value in ({"session.intra_op.allow_spinning": 0} | settings).items():
        if "." in key:
            options.add_session_config_entry(key, as_setting(value))
        elif hasattr(options, key):
            choices = getattr(getattr(options, key), "__members__", {})
            setattr(options, key, choices.get(value, value))
        else:
            raise ValueError(f"onnxruntime has no session setting {key!r}")
    for library in as_names(libraries):
        options.register_custom_ops_library(library)
    return options


def as_setting(value: Any) -> str:
    return str(int(value) if isinstance(value, bool) else value)


def load(
    model: onnx.ModelProto,
    options: Any,
    provider: str,
    settings: dict[str, Any] | None,
    disabled: Any = None,
) -> Any:
    texts = {key: as_setting(value) for key, value in (settings or {}).items()}
    loaded = runtime_load(
        model.SerializeToString(), options, [(provider, texts)], as_names(disabled)
    )
    loaded.disable_fallback()  # Older versions ignore `enable_fallback`.
    if provider not in loaded.get_providers():
        raise ValueError(f"onnxruntime could not load {provider}, and would run on the CPU instead")
    return loaded


def runtime_load(model: bytes, options: Any, providers: list[Any], disabled: list[str]) -> Any:
    return onnxruntime.InferenceSession(
        model,
        options,
        providers=providers,
        enable_fallback=False,
        disabled_optimizers=set(disabled),
    )


@contextlib.contextmanager
def logged_passes(options: Any, names: list[str], modified: str) -> Iterator[None]:
    """Adds to `names` the transformers of a load, which only its log on standard error tells."""
    options.log_severity_level, original = 1, os.dup(2)
    with tempfile.TemporaryFile() as file:
        os.dup2(file.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original, 2)
            os.close(original)
            file.seek(0)
            log = file.read().decode(errors="replace")
            names += re.findall(rf"GraphTransformer (\S+) modified: {modified}", log)


def optimizers(
    optimization: str = "all",
    provider: str = CPU,
    provider_options: dict[str, Any] | None = None,
    session: dict[str, Any] | None = None,
    libraries: str | list[str] | None = None,
    **others: Any,
) -> list[str]:
    if optimization == "none":
        return []
    settings = (session or {}) | {"session.disable_cpu_ep_fallback": 0}
    options, ran = session_options(settings, libraries, optimization, 1), list[str]()
    with logged_passes(options, ran, "[01]"):
        load(simplest_model(), options, provider, provider_options)
    ran.sort(key=lambda name: name not in PREPARING)
    return [each for name in ran for each in (name, *RULES.get(name, "").split())]


def runtime_run(call: Any, model: onnx.ModelProto, values: Mapping[str, Any]) -> Any:
    return call([info.name for info in model.graph.output], values)


def results_of(loaded: Any, model: onnx.ModelProto, feeds: Mapping[str, Any]) -> list[Any]:
    fed_narrow = any(
        isinstance(x, np.ndarray) and not is_numpy_type(x.dtype) for x in feeds.values()
    )
    gives_narrow = any(re.search(NARROW_TYPES, info.type) for info in loaded.get_outputs())
    values = {
        name: to_ort_value(x) if fed_narrow or gives_narrow else x for name, x in feeds.items()
    }
    if not gives_narrow:
        results = [densified(x) for x in runtime_run(loaded.run, model, values)]
        return in_graph_order(results, list(model.graph.output))
    if not all(isinstance(x, onnxruntime.OrtValue) for x in values.values()):
        raise NotImplementedError(
            "onnxruntime's Python binding cannot return a type that numpy lacks from a model "
            "that takes strings, sequences or maps"
        )
    return [from_ort_value(x) for x in runtime_run(loaded.run_with_ort_values, model, values)]


def densified(value: Any) -> Any:
    """An output that a Constant holds as `sparse_value` comes back in that form."""
    if type(value).__name__ != "SparseTensor":
        return value
    stored, indices = value.values(), value.get_coo_data().indices()
    dense = np.full(value.dense_shape(), "" if stored.dtype == object else 0, stored.dtype)
    if indices.ndim == 2:
        dense[tuple(indices.T)] = stored
    else:
        dense.flat[indices] = stored
    return dense


def check_placement(profile: str, provider: str) -> None:
    """By lines, since onnxruntime does not escape the names in its JSON."""
    ran: dict[str, list[str]] = {provider: [], CPU: []}
    for line in profile.splitlines():
        fields = dict(re.findall(r'"(provider|op_name)" *: *"(\w+)"', line))
        if fields.get("provider") in ran and not fields.get("op_name", "").startswith("Memcpy"):
            ran[fields["provider"]].append(fields.get("op_name", "?"))
    if not ran[provider]:
        raise NotImplementedError(f"{provider} took no node: the whole model ran on the CPU")
    if ran[CPU]:
        share = f"{len(ran[CPU])} of {len(ran[CPU]) + len(ran[provider])} nodes"
        operators = ", ".join(sorted(set(ran[CPU])))
        warnings.warn(f"{share} ran on the CPU, not on {provider}: {operators}", stacklevel=1)


def to_binding(value: Any) -> Any:
    """The binding guesses the type of a map from its first entry, which must be a Python value."""
    if isinstance(value, list) and value and not is_numpy_type(dtype := np.asarray(value[0]).dtype):
        raise NotImplementedError(f"onnxruntime's Python binding cannot carry sequences of {dtype}")
    if not isinstance(value, dict):
        return value
    if not value or any(getattr(x, "dtype", np.float32) == np.float64 for x in value.values()):
        raise NotImplementedError("onnxruntime's Python binding cannot carry empty or double maps")
    return {key: np.asarray(x).item() for key, x in value.items()}


def to_ort_value(value: Any) -> Any:
    """Leaves as they are the values that an `OrtValue` cannot be made of."""
    if not isinstance(value, np.ndarray) or value.dtype == object:
        return value
    element: Any = value.dtype
    if not is_numpy_type(element):
        if not hasattr(onnxruntime.OrtValue, "ortvalue_from_numpy_with_onnx_type"):
            raise NotImplementedError(f"onnxruntime's Python binding takes {element} from 1.20 on")
        element = onnx.helper.np_dtype_to_tensor_dtype(element)
    result = onnxruntime.OrtValue.ortvalue_from_shape_and_type(list(value.shape), element)
    if data := to_bytes(value):
        if len(data) != size_in_bytes(result):
            raise NotImplementedError(f"onnxruntime lays out {value.dtype} in an unknown way")
        ctypes.memmove(result.data_ptr(), data, len(data))
    return result


def size_in_bytes(value: Any) -> int:
    if hasattr(value, "tensor_size_in_bytes"):
        return value.tensor_size_in_bytes()
    # Before 1.23 it does not say, and packs every type that it has as ONNX does.
    dtype = onnx.helper.tensor_dtype_to_np_dtype(value.element_type())
    return len(to_bytes(np.zeros(value.shape(), dtype)))


def from_ort_value(value: Any) -> Any:
    if not value.has_value():
        return None
    if not value.is_tensor():
        raise NotImplementedError(
            "onnxruntime's Python binding cannot return sequences or maps with a type that "
            "numpy lacks"
        )
    if not re.search(NARROW_TYPES, value.data_type()):
        return value.numpy().copy()
    size = size_in_bytes(value)
    data = ctypes.string_at(value.data_ptr(), size) if size else b""
    return from_bytes(data, value.element_type(), value.shape())


def check(
    provider: str = CPU,
    provider_options: dict[str, Any] | None = None,
    session: dict[str, Any] | None = None,
    libraries: str | list[str] | None = None,
    **others: Any,
) -> None:
    """onnxruntime would only warn, and test the CPU instead."""
    if provider not in (available := onnxruntime.get_available_providers()):
        raise ValueError(f"onnxruntime has no provider {provider!r}, only {', '.join(available)}")
    # The provider has only to load here: it need not take this model's node.
    settings = (session or {}) | {"session.disable_cpu_ep_fallback": 0}
    load(
        simplest_model(), session_options(settings, libraries, "all", 1), provider, provider_options
    )
