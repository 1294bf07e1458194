"""The optimisers of ai.onnx.preview.training."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np

from refonnx.ops.core.checks import broadcast_shape, require, scalar
from refonnx.ops.core.define import TRAINING, accumulating
from refonnx.ops.core.facts import COMPUTES
from refonnx.ops.core.parameters import PassedTo
from refonnx.values.dtypes import Array, DType
from refonnx.values.rounding import round_to


def _update_each(
    update: Callable[..., tuple[Array, ...]],
    roles: int,
    tensors: Sequence[Array],
    *,
    norm_coefficient: float,
    input_types: Sequence[DType],
    output_count: int,
) -> tuple[Array, ...]:
    """Apply `update` to each X with its regularised gradient and its state, listed role by role.

    Every role but the gradient gets a new value, in the type of the old one.
    """
    count, extra = divmod(len(tensors), roles)
    require(count and not extra, f"the inputs after R and T must come in {roles} equal groups")
    require(all(x is not None for x in tensors), "no input may be omitted")
    wanted = count * (roles - 1)
    require(output_count == wanted, f"these inputs give {wanted} outputs, not {output_count}")
    updated = []
    for index in range(count):
        broadcast_shape(*tensors[index::count])
        x, g, *state = tensors[index::count]
        updated.append(update(x, norm_coefficient * x + g, *state))
    results = [value for role in zip(*updated, strict=True) for value in role]
    return tuple(
        map(round_to, results, [*input_types[2 : 2 + count], *input_types[2 + 2 * count :]])
    )


Shared: TypeAlias = Annotated[Any, PassedTo(_update_each)]


def _root_of_squares(new_h: Array, old: Array, weight: float, g: Array) -> Array:
    """The root of new_h = old + weight · g², also where g² leaves the range of float64."""
    by_parts = np.hypot(np.sqrt(old), np.sqrt(weight) * g)
    in_range = (new_h < np.inf) & (new_h >= np.finfo(np.float64).smallest_normal)
    return np.where(in_range | np.isnan(by_parts), np.sqrt(new_h), by_parts)


def _one_minus_power(base: float, exponent: int) -> Any:
    """1 - base^exponent, without cancellation for a base near 1."""
    if 0 < base < 1:
        return -np.expm1(exponent * np.log(base))
    return 1 - np.float64(base) ** exponent


@accumulating("Adagrad", COMPUTES, domain=TRAINING)
def adagrad(
    r: Array, t: Array, *tensors: Array, decay_factor: float, epsilon: float, **shared: Shared
) -> tuple[Array, ...]:
    rate = scalar(r, "R") / (1 + scalar(t, "T") * decay_factor)

    def update(x: Array, g: Array, h: Array) -> tuple[Array, ...]:
        new_h = h + g * g
        return x - rate * (g / (_root_of_squares(new_h, h, 1.0, g) + epsilon)), new_h

    return _update_each(update, 3, tensors, **shared)


@accumulating("Adam", COMPUTES, domain=TRAINING)
def adam(
    r: Array,
    t: Array,
    *tensors: Array,
    alpha: float,
    beta: float,
    epsilon: float,
    norm_coefficient_post: float,
    **shared: Shared,
) -> tuple[Array, ...]:
    rate, count = scalar(r, "R"), int(scalar(t, "T"))
    if count > 0:
        rate = rate * np.sqrt(_one_minus_power(beta, count)) / _one_minus_power(alpha, count)

    def update(x: Array, g: Array, v: Array, h: Array) -> tuple[Array, ...]:
        new_v = alpha * v + (1 - alpha) * g
        new_h = beta * h + (1 - beta) * g * g
        step = rate * (new_v / (_root_of_squares(new_h, beta * h, 1 - beta, g) + epsilon))
        return (1 - norm_coefficient_post) * (x - step), new_v, new_h

    return _update_each(update, 4, tensors, **shared)


@accumulating("Momentum", COMPUTES, domain=TRAINING)
def momentum(
    r: Array,
    t: Array,
    *tensors: Array,
    alpha: float,
    beta: float,
    mode: Literal["standard", "nesterov"],
    **shared: Shared,
) -> tuple[Array, ...]:
    rate, weight = scalar(r, "R"), beta if scalar(t, "T") > 0 else 1.0

    def update(x: Array, g: Array, v: Array) -> tuple[Array, ...]:
        new_v = alpha * v + weight * g
        return x - rate * (g + alpha * new_v if mode == "nesterov" else new_v), new_v

    return _update_each(update, 3, tensors, **shared)
