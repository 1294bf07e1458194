"""Pipelines exported from scikit-learn give what scikit-learn itself does."""

import numpy as np
import pytest
from skl2onnx import to_onnx
from skl2onnx.common.data_types import DictionaryType, FloatTensorType, StringTensorType
from sklearn import ensemble, impute, linear_model, preprocessing, svm, tree
from sklearn.base import clone
from sklearn.feature_extraction import DictVectorizer, text
from sklearn.pipeline import make_pipeline

import refonnx

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")

RNG = np.random.default_rng(0)
X, UNSEEN = RNG.normal(size=(2, 80, 4)).astype(np.float32)
TARGET = X @ [1, -2, 0.5, 0] + RNG.normal(size=80)
SMALL = {"n_estimators": 5, "max_depth": 3, "random_state": 0}


def exported(estimator, x, **keywords):
    return refonnx.run(to_onnx(estimator, x[:1], **keywords), {"X": x})


def assert_close(actual, expected):
    expected = expected.toarray() if hasattr(expected, "toarray") else expected
    np.testing.assert_allclose(np.reshape(actual, expected.shape), expected, rtol=1e-4, atol=1e-5)


def classes(names):
    edges = np.quantile(TARGET, np.linspace(0, 1, len(names) + 1)[1:-1])
    return np.array(names)[np.digitize(TARGET, edges)]


@pytest.mark.parametrize("names", [[3, 8], ["b", "a", "c"], [0, 1, 2, 3]], ids=str)
@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression()),
        svm.SVC(probability=True, random_state=0),
        tree.DecisionTreeClassifier(random_state=0),
        ensemble.RandomForestClassifier(**SMALL),
        ensemble.ExtraTreesClassifier(**SMALL),
        ensemble.GradientBoostingClassifier(**SMALL),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_probabilities(estimator, names):
    estimator = clone(estimator).fit(X, classes(names))
    labels, maps = exported(estimator, UNSEEN)
    assert labels.tolist() == estimator.predict(UNSEEN).tolist()
    rows = [[row[name] for name in estimator.classes_] for row in maps]
    assert_close(rows, estimator.predict_proba(UNSEEN))


@pytest.mark.parametrize("names", [[3, 8], ["b", "a", "c"]], ids=str)
@pytest.mark.parametrize(
    "estimator", [svm.LinearSVC(), svm.SVC(), svm.SVC(kernel="poly"), svm.NuSVC()], ids=str
)
def test_margins(estimator, names):
    estimator = clone(estimator).fit(X, classes(names))
    options = None if isinstance(estimator, svm.LinearSVC) else {"zipmap": False}
    labels, scores = exported(estimator, UNSEEN, options=options)
    assert labels.tolist() == estimator.predict(UNSEEN).tolist()
    assert_close(scores[:, 0] if len(names) == 2 else scores, estimator.decision_function(UNSEEN))


@pytest.mark.parametrize(
    "estimator",
    [
        linear_model.Ridge(),
        svm.SVR(),
        svm.SVR(kernel="sigmoid"),
        svm.OneClassSVM(),
        ensemble.RandomForestRegressor(**SMALL),
        ensemble.GradientBoostingRegressor(**SMALL),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_regressors(estimator):
    estimator = clone(estimator).fit(X, TARGET)
    assert_close(exported(estimator, UNSEEN)[0], estimator.predict(UNSEEN))


@pytest.mark.parametrize(
    ("estimator", "x"),
    [
        (preprocessing.RobustScaler(), X),
        (preprocessing.Normalizer("l1"), X),
        (preprocessing.Binarizer(threshold=0.5), X),
        (impute.SimpleImputer(), np.where(X > 1, np.nan, X)),
        (preprocessing.OneHotEncoder(), X.astype(np.int64)),
        (preprocessing.OrdinalEncoder(), X.astype(np.int64).astype(str)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_transformers(estimator, x):
    estimator = clone(estimator).fit(x)
    assert_close(exported(estimator, x)[0], estimator.transform(x))


def test_dict_vectorizer():
    rows = [{"a": 1.0, "c": 2.0}, {"b": 3.0}]
    estimator = DictVectorizer().fit(rows)
    declared = DictionaryType(StringTensorType([1]), FloatTensorType([1]))
    model = to_onnx(estimator, initial_types=[("X", declared)])
    assert_close(refonnx.run(model, {"X": rows[0]})[0], estimator.transform(rows[:1]))


def test_tf_idf():
    """The exporter's tokenizer is not an ONNX operator, so the rest of its graph is fed tokens."""
    documents = ["the cat sat on the mat", "the dog sat on the cat", "one dog and one cat ran"]
    estimator = text.TfidfVectorizer(ngram_range=(1, 2), lowercase=False).fit(documents)
    model = to_onnx(estimator, initial_types=[("X", StringTensorType([None, None]))])
    nodes = model.graph.node
    position = [node.op_type for node in nodes].index("TfIdfVectorizer")
    nodes[position].input[0] = "X"
    del nodes[:position]
    tokens = np.array([document.split() for document in documents])
    assert_close(refonnx.run(model, {"X": tokens})[0], estimator.transform(documents))
