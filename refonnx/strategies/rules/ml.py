"""The operators of ai.onnx.ml, but for the trees."""

from typing import Any

import numpy as np

from refonnx.ops.core.define import ML
from refonnx.strategies.arrays import ANY, MODERATE, WORDS, Values, draw_array, draw_indices
from refonnx.strategies.node_builder import NodeBuilder
from refonnx.strategies.options import element_types
from refonnx.strategies.rulebook import OUTPUT, rule
from refonnx.strategies.shapes import draw_size
from refonnx.values.dtypes import FLOAT32, INT64, STRING, Array, DType, is_float
from refonnx.values.maps import TypedMap
from refonnx.values.types import ValueType

WEIGHT = 0.2  # Few runtimes have this domain.

_SUFFIXES = {FLOAT32: "floats", INT64: "int64s", STRING: "strings"}
_CATEGORIES = Values(-2, 5)


def rows(n: NodeBuilder, values: Values = ANY) -> int:
    """Give the first input rows of features, and return how many features."""
    return n.tensor(0, values=values, ranks=(2, 2), least=1, elements=64)[1]


def numbers(n: NodeBuilder, count: int) -> Array:
    """Trained parameters."""
    return draw_array(n.choices, FLOAT32, (count,), Values(-2, 2), special=False)


def _distinct(n: NodeBuilder, dtype: DType, count: int) -> list[Any]:
    return n.choices.sample(WORDS if dtype == STRING else (0, 1, 2, 3, -1, 5, 100, 7, 8), count)


def labels(n: NodeBuilder, integers: str, count: int) -> DType:
    """Name the classes, in the attribute `integers` or by strings, and return their type."""
    dtype = STRING if n.chance(0.3) else INT64
    n.set(**{"classlabels_strings" if dtype == STRING else integers: _distinct(n, dtype, count)})
    return dtype


def transform(n: NodeBuilder) -> None:
    """PROBIT is finite only on probabilities, which raw scores are not."""
    listed = n.schema.operator.parameters.choices["post_transform"]
    n.attribute("post_transform", listed if n.open_point(0.3) else listed[:3])


@rule("Binarizer", domain=ML, weight=WEIGHT)
def binarizer(n: NodeBuilder) -> None:
    n.tensor(0)


@rule("Normalizer", domain=ML, weight=WEIGHT, needs_finite=True)
def normalizer(n: NodeBuilder) -> None:
    rows(n, ANY if n.undefined or is_float(n.dtype) else MODERATE)


@rule("Scaler", domain=ML, weight=WEIGHT)
def scaler(n: NodeBuilder) -> None:
    count = n.choices.pick((1, rows(n)))
    n.set(offset=numbers(n, count), scale=numbers(n, count))


@rule("Imputer", domain=ML, weight=WEIGHT)
def imputer(n: NodeBuilder) -> None:
    count = n.choices.pick((1, rows(n)))
    if is_float(n.dtype):
        n.set(imputed_value_floats=numbers(n, count))
        n.attribute("replaced_value_float", (0.0, 1.0, np.nan) if n.graph.special else (0.0, 1.0))
    else:
        n.set(imputed_value_int64s=draw_indices(n.choices, (count,), -9, 9))
        n.attribute("replaced_value_int64", (0, 1, -1))


@rule("ArrayFeatureExtractor", domain=ML, weight=WEIGHT)
def array_feature_extractor(n: NodeBuilder) -> None:
    size = n.tensor(0, ranks=(2, 3), least=1)[-1]
    n.exactly(1, draw_indices(n.choices, (draw_size(n.choices, 1, 4),), 0, size - 1), shapes=False)


@rule("FeatureVectorizer", domain=ML, weight=WEIGHT)
def feature_vectorizer(n: NodeBuilder) -> None:
    widths = [rows(n)]
    for index in range(1, n.choices.integer(1, 3)):
        widths.append(draw_size(n.choices, 1, 4))
        n.tensor(index, (len(n.inputs[0].value), widths[-1]))
    n.set(inputdimensions=[width + n.choices.pick((0, 0, 1)) for width in widths])


def _defaults(n: NodeBuilder) -> None:
    n.attribute("default_int64", (-1, 0, 42))
    n.attribute("default_string", ("?", ""))


@rule("CategoryMapper", domain=ML, weight=WEIGHT)
def category_mapper(n: NodeBuilder) -> None:
    n.tensor(0, values=_CATEGORIES)
    count = n.choices.integer(1, 4)
    n.set(cats_int64s=_distinct(n, INT64, count), cats_strings=_distinct(n, STRING, count))
    _defaults(n)


@rule("LabelEncoder", domain=ML, weight=WEIGHT)
def label_encoder(n: NodeBuilder) -> None:
    n.tensor(0, values=_CATEGORIES)
    count = n.choices.integer(1, 4)
    if n.version == 1:
        # Its schema tells the output's type by which default is set.
        default = {"default_int64": -1} if n.dtype == STRING else {"default_string": "?"}
        n.set(classes_strings=_distinct(n, STRING, count), **default)
        return
    target = n.draw_type(element_types(n.signature.output(0)), alike=0.1)
    for role, dtype in (("keys", n.dtype), ("values", target)):
        items = _distinct(n, dtype, count)
        if n.version >= 4 and (dtype not in _SUFFIXES or n.chance(0.3)):
            n.set(**{f"{role}_tensor": np.array(items, dtype)})
        else:
            n.set(**{f"{role}_{_SUFFIXES[dtype]}": items})
    default_value = _distinct(n, target, 1)
    if "values_tensor" in n.attributes:
        n.set(default_tensor=np.array(default_value, target))
    elif n.chance(0.5):
        n.set(**{f"default_{_SUFFIXES[target][:-1]}": default_value[0]})


@rule("OneHotEncoder", domain=ML, weight=WEIGHT)
def one_hot_encoder(n: NodeBuilder) -> None:
    n.tensor(0, values=_CATEGORIES, ranks=(1, 2), elements=64)
    dtype = STRING if n.dtype == STRING else INT64
    n.set(**{f"cats_{_SUFFIXES[dtype]}": _distinct(n, dtype, n.choices.integer(1, 4))})


@rule("LinearRegressor", domain=ML, weight=WEIGHT, needs_finite=True)
def linear_regressor(n: NodeBuilder) -> None:
    features, targets = rows(n), n.attribute("targets", (1, 2, 3))
    n.set(coefficients=numbers(n, features * targets), intercepts=numbers(n, targets))
    transform(n)


@rule("LinearClassifier", domain=ML, weight=WEIGHT)
def linear_classifier(n: NodeBuilder) -> None:
    features, classes = rows(n, MODERATE), n.choices.integer(2, 4)
    labels(n, "classlabels_ints", classes)
    scores = 1 if classes == 2 and n.open_point(0.3) else classes
    n.set(coefficients=numbers(n, features * scores), intercepts=numbers(n, scores))
    transform(n)
    n.settled = False  # Scores may tie.


def _support_vectors(n: NodeBuilder, count: int) -> None:
    features = rows(n, MODERATE)
    n.set(
        support_vectors=numbers(n, count * features),
        kernel_params=[n.choices.pick(among) for among in ((0.5, 0.125), (0, 1), (2, 3))],
    )


@rule("SVMRegressor", domain=ML, weight=WEIGHT)
def svm_regressor(n: NodeBuilder) -> None:
    count = n.choices.integer(1, 4)
    _support_vectors(n, count)
    n.set(n_supports=count, coefficients=numbers(n, count), rho=numbers(n, 1))
    transform(n)


@rule("SVMClassifier", domain=ML, weight=WEIGHT)
def svm_classifier(n: NodeBuilder) -> None:
    classes = n.choices.integer(2, 4)
    counts, pairs = [n.choices.integer(1, 2) for _ in range(classes)], classes * (classes - 1) // 2
    _support_vectors(n, sum(counts))
    labels(n, "classlabels_ints", classes)
    coefficients = numbers(n, (classes - 1) * sum(counts))
    n.set(vectors_per_class=counts, coefficients=coefficients, rho=numbers(n, pairs))
    if n.chance(0.4):
        n.set(prob_a=numbers(n, pairs), prob_b=numbers(n, pairs))
    if classes == 2 and not n.undefined:
        n.attribute("post_transform", ("NONE", "LOGISTIC"))
    transform(n)
    n.settled = False


def _map_type(keys: DType, values: DType) -> ValueType:
    return ValueType("map", keys, item=ValueType("tensor", values, ()))


def _feed_map(
    n: NodeBuilder, keys: list[Any], key_type: DType, dtype: DType, values: Values
) -> None:
    items = n.array(dtype, (len(keys),), values).tolist()
    declared, typed = _map_type(key_type, dtype), [np.array(item, dtype) for item in items]
    n.inputs[0] = n.graph.feed(
        TypedMap(zip(keys, typed, strict=True), dtype), declared, static=False
    )
    n.inputs[0].value = dict(zip(keys, items, strict=True))  # as a caller would write it


@rule("ZipMap", domain=ML, weight=WEIGHT)
def zip_map(n: NodeBuilder) -> None:
    shape = draw_size(n.choices, 1, 3), draw_size(n.choices, 1, 4)
    classes = n.tensor(0, shape, fits=lambda s: len(s) == 2 and 0 < s[1] < 9 and s[0] < 9)[1]
    keys = labels(n, "classlabels_int64s", classes)
    n.declared, n.reusable = [ValueType("seq", item=_map_type(keys, FLOAT32))], False


@rule("DictVectorizer", domain=ML, typed_by=OUTPUT, weight=WEIGHT)
def dict_vectorizer(n: NodeBuilder) -> None:
    by_name = n.dtype == INT64 or (n.dtype != STRING and n.chance(0.5))
    key_type = STRING if by_name else INT64
    vocabulary = _distinct(n, key_type, n.choices.integer(1, 5))
    n.set(**{"string_vocabulary" if by_name else "int64_vocabulary": vocabulary})
    keys = n.choices.sample(vocabulary, n.choices.integer(1, len(vocabulary)))
    _feed_map(n, keys, key_type, n.dtype, ANY)


@rule("CastMap", domain=ML, typed_by=OUTPUT, weight=WEIGHT)
def cast_map(n: NodeBuilder) -> None:
    n.set(cast_to={FLOAT32: "TO_FLOAT", INT64: "TO_INT64", STRING: "TO_STRING"}[n.dtype])
    exact_text = n.dtype == STRING and not n.undefined
    if n.attribute("map_form", ("DENSE",) if exact_text else None) == "SPARSE":
        n.set(max_map=6)
    keys = n.choices.sample(range(6), n.choices.integer(1, 4))
    source = STRING if exact_text or n.chance(0.4) else FLOAT32
    _feed_map(n, keys, INT64, source, Values(-100, 100, words=("1", "0", "-7", "42")))
