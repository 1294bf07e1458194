"""Several elementwise nodes as one program, with the bits that they give one at a time."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from refonnx.native import activations, elementwise, recipes
from refonnx.native.library import Result, settings
from refonnx.native.programs import Recipe, Term, run
from refonnx.ops.core.checks import broadcast_shapes, require
from refonnx.ops.core.registry import Operator
from refonnx.values.dtypes import Array, DType, is_float

MOST_OPERANDS = 20  # The rest of a program's registers are for the values between its nodes.
MOST_LINKS = 64
_LEAST_SMALL_LINKS = 6  # numpy runs fewer in the time that it takes to call a program

# By operator and number of operands. Each is the recipe that the operator's kernel runs.
_RECIPES: dict[tuple[str, int], Recipe] = {
    ("Max", 2): recipes.largest,
    ("Min", 2): recipes.smallest,
    ("Sum", 2): recipes.add,
    ("Clip", 3): recipes.clip,
    ("Where", 3): recipes.where,
}
for _count, _table in ((1, elementwise.UNARY), (2, elementwise.BINARY)):
    _RECIPES.update(((name, _count), recipe) for name, recipe in _table.items())


class Link(NamedTuple):
    """One node of a chain."""

    recipe: Recipe
    inputs: tuple[str, ...]
    output: str
    exact: bool

    def shape(self, shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
        require(self.recipe is not recipes.clip or not any(shapes[1:]), "bounds do not broadcast")
        return broadcast_shapes(*shapes)

    def serves(self, size: int) -> bool:
        """A small tensor is left to numpy, which rounds as C does only in the exact class."""
        return self.exact or not _is_small(size)


def _is_small(size: int) -> bool:
    return size < settings.least_cheap or size < settings.least_costly


def pays(links: int, size: int) -> bool:
    return links >= (_LEAST_SMALL_LINKS if _is_small(size) else 2)


def link(
    operator: Operator,
    attributes: Mapping[str, Any],
    inputs: tuple[str, ...],
    output: str,
    constants: Sequence[Array | None],
    gives: DType,
) -> Link | None:
    """The node as a link, if there is a recipe for it. `constants` has a place for each input."""
    if operator.domain:
        return None
    recipe = _RECIPES.get((operator.name, len(inputs)))
    if operator.name == "Cast":
        recipe = recipes.cast_to(gives)
    elif operator.name in activations.NAMES:
        recipe = activations.recipe_for(operator.name, **attributes)
    elif operator.name == "Pow" and (y := constants[1]) is not None and y.ndim == 0:
        recipe = (power := elementwise.whole_power(gives, y.item())) and (lambda x, _: power(x))
    return recipe and Link(recipe, inputs, output, operator.numerics == "exact")


def compose(names: Sequence[str], links: Sequence[Link]) -> Callable[[Sequence[Array]], Result]:
    """A function from the operands with these names to the last link's result. It may decline."""

    def recipe(*operands: Term) -> Term:
        terms = dict(zip(names, operands, strict=True))
        for part, inputs, output, _ in links:
            terms[output] = part(*(terms[name] for name in inputs))
        return terms[links[-1].output]

    def chain(operands: Sequence[Array]) -> Result:
        # Otherwise the result may be laid out differently, and a later sum taken in another order.
        for x in operands:
            if not x.flags.c_contiguous:
                return NotImplemented
        y = run(recipe, *operands)
        # C and numpy may differ in which NaN they give.
        if (
            y is not NotImplemented
            and _is_small(y.size)
            and is_float(y.dtype)
            and np.isnan(y).any()
        ):
            return NotImplemented
        return y

    return chain
