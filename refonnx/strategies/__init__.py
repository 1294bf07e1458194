"""Hypothesis strategies for valid ONNX models and their feeds."""

from collections.abc import Iterable, Mapping
from typing import Any

from hypothesis.strategies import SearchStrategy

from refonnx.runtime.load import ModelSource
from refonnx.strategies.case import Case
from refonnx.strategies.hypothesis_choices import ChoiceStrategy
from refonnx.strategies.inputs import Inputs
from refonnx.strategies.isolation import draw_shrinkable
from refonnx.strategies.options import Options

__all__ = ["Case", "cases", "feeds"]


def cases(
    ops: Iterable[str] | None = None,
    dtypes: Iterable[Any] | None = None,
    opset: int | Mapping[str, int] | None = None,
    min_nodes: int = 1,
    max_nodes: int | None = None,
    *,
    constant_shapes: bool = False,
    special_values: bool = True,
    undefined: bool = True,
) -> SearchStrategy[Case]:
    """Valid models with feeds that they run on. An impossible request is a ValueError.

    ops: such as "Clip", "ai.onnx.ml.Scaler" or the domain "com.microsoft"; by default the standard.
    dtypes: numpy types or names, for each node's data. Indices and the like keep their own.
    opset: of the default domain, or `{domain: version}`; by default drawn, mostly 17 to 23.
    min_nodes, max_nodes: in the main graph. By default up to 8, beside those of patterns.
    constant_shapes: shapes, axes and counts are constants, and no dimension is symbolic.
    special_values: False leaves out NaN, infinities, -0, subnormals and huge numbers.
    undefined: False keeps away from results that the specification leaves open.
    """
    options = Options(
        ops,
        dtypes,
        opset,
        min_nodes,
        max_nodes,
        constant_shapes=constant_shapes,
        special_values=special_values,
        undefined=undefined,
    )
    return ChoiceStrategy(lambda choices: draw_shrinkable(options, choices), "cases(...)")


def feeds(
    model: ModelSource,
    *,
    dims: Mapping[str, int | tuple[int, int]] | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    special_values: bool = True,
) -> SearchStrategy[dict[str, Any]]:
    """Feeds for a model's inputs. A symbolic dimension has one size in all of them.

    dims: by a dimension's name, its size or its lowest and highest; by default from 1 to 17.
    ranges: by an input's name, its lowest and highest value. Without one, integers that index a
        constant table stay inside it.
    special_values: False leaves out NaN, infinities, -0, subnormals and huge numbers.
    """
    return ChoiceStrategy(
        Inputs(model, dims or {}, ranges or {}, special_values).draw, "feeds(...)"
    )
