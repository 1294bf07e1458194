"""Several elementwise nodes as one program, with the bits that they give one at a time."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from refonnx.native import activations, elementwise, recipes
from refonnx.native.library import Layout, settings
from refonnx.native.programs import ProgramPlan, Recipe, Term, launch, plan_program
from refonnx.ops.core.checks import broadcast_shapes, require
from refonnx.ops.core.registry import Operator
from refonnx.values.dtypes import Array, DType, is_float

_Axes: TypeAlias = tuple[int, ...]
_Chain: TypeAlias = Callable[[Sequence[Array]], Array]

MOST_OPERANDS = 20  # The rest of a program's registers are for the values between its nodes.
MOST_LINKS = 64
_MOST_LAYOUTS = 16  # that one chain keeps a program for
_UNSEEN: Any = object()
_LEAST_SMALL_LINKS = 4  # numpy runs fewer in the time that it takes to call a program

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
    perm: _Axes | None = None  # of a Transpose that names one

    def shape(self, shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
        if self.recipe is _moved:
            axes = tuple(range(len(shapes[0])))
            require(self.perm is None or tuple(sorted(self.perm)) == axes, "perm does not fit")
            return tuple(shapes[0][axis] for axis in self.before(axes))
        require(self.recipe is not recipes.clip or not any(shapes[1:]), "bounds do not broadcast")
        return broadcast_shapes(*shapes)

    def before(self, axes: _Axes) -> _Axes:
        """The axes of its operands that these axes of its result come from."""
        if self.recipe is not _moved:
            return axes
        perm = range(len(axes))[::-1] if self.perm is None else self.perm
        return tuple(perm[axis] for axis in axes)

    def serves(self, size: int) -> bool:
        """A small tensor is left to numpy, which rounds as C does only in the exact class.

        A large one is slow to read out of its order, so a Transpose of it ends a chain.
        """
        return _is_small(size) if self.recipe is _moved else self.exact or not _is_small(size)


def _moved(x: Term) -> Term:
    return x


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
    if operator.name == "Transpose":
        return Link(_moved, inputs, output, True, attributes.get("perm"))
    recipe = _RECIPES.get((operator.name, len(inputs)))
    if operator.name == "Cast":
        recipe = recipes.cast_to(gives)
    elif operator.name in activations.NAMES:
        recipe = activations.recipe_for(operator.name, **attributes)
    elif operator.name == "Pow" and (y := constants[1]) is not None and y.ndim == 0:
        recipe = (power := elementwise.whole_power(gives, y.item())) and (lambda x, _: power(x))
    return recipe and Link(recipe, inputs, output, operator.numerics == "exact")


def _views(links: Sequence[Link], rank: int) -> dict[str, list[_Axes]]:
    """For each value, the orders of its axes in which it lines up with the last result."""
    wanted = {links[-1].output: [tuple(range(rank))]}
    for link in reversed(links):
        for axes in map(link.before, wanted.get(link.output, ())):
            for name in link.inputs:
                if axes not in wanted.setdefault(name, []):
                    wanted[name].append(axes)
    return wanted


def _transposed(x: Array, axes: _Axes) -> Layout:
    view = x[(None,) * (len(axes) - x.ndim) + (...,)].transpose(axes)
    return view.dtype, view.shape, view.strides


def compose(names: Sequence[str], links: Sequence[Link], rank: int, apart: _Chain) -> _Chain:
    """A function from the operands with these names, of fixed shapes, to the last link's result.

    It calls `apart` for what no program can do. A Transpose only changes how operands are read.
    """
    views = _views(links, rank)
    reads = [(name, axes) for name in names for axes in views.get(name, ())]
    places = [names.index(name) for name, _ in reads]
    plans: dict[Hashable, ProgramPlan | None] = {}

    def recipe(*operands: Term) -> Term:
        terms = dict(zip(reads, operands, strict=True))
        for link in links:
            for axes in views.get(link.output, ()):
                inputs = [terms[name, link.before(axes)] for name in link.inputs]
                terms[link.output, axes] = link.recipe(*inputs)
        return terms[links[-1].output, tuple(range(rank))]

    def plan_for(operands: Sequence[Array], order: list[int]) -> ProgramPlan | None:
        layouts = [_transposed(operands[names.index(name)], axes) for name, axes in reads]
        return plan_program(recipe, layouts, order)

    def chain(operands: Sequence[Array]) -> Array:
        key = (settings.level, *[x.strides for x in operands])
        if (plan := plans.get(key, _UNSEEN)) is _UNSEEN:
            if len(plans) >= _MOST_LAYOUTS:
                plans.clear()
            if any(link.recipe is _moved for link in links) or not all(
                x.flags.c_contiguous for x in operands
            ):
                # The result must lie as it does apart, or a later sum is taken in another order.
                y = apart(operands)
                order = sorted(range(rank), key=lambda axis: -y.strides[axis])
                plans[key] = (
                    plan_for(operands, order) if y.transpose(order).flags.c_contiguous else None
                )
                return y
            plan = plans[key] = plan_for(operands, list(range(rank)))
        y = launch(plan, [operands[place] for place in places])
        # C and numpy may differ in which NaN they give.
        if y is NotImplemented or (_is_small(y.size) and is_float(y.dtype) and np.isnan(y).any()):
            return apart(operands)
        return y

    return chain
