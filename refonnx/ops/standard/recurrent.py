"""RNN, GRU and LSTM: three cells and the one driver that steps them through time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np

from refonnx.ops.core.checks import require, require_shape
from refonnx.ops.core.context import check_deadline, reserve
from refonnx.ops.core.define import accumulating
from refonnx.ops.core.facts import FUSED
from refonnx.ops.core.parameters import PassedTo
from refonnx.ops.core.parts import part, scaled
from refonnx.ops.core.shortcuts import replaceable
from refonnx.ops.standard.indexing import require_lengths
from refonnx.values.dtypes import Array

ActivationName: TypeAlias = Literal[
    "Relu", "Tanh", "Sigmoid", "Affine", "LeakyRelu", "ThresholdedRelu", "ScaledTanh",
    "HardSigmoid", "Elu", "Softsign", "Softplus",
]  # fmt: skip
Direction: TypeAlias = Literal["forward", "reverse", "bidirectional"]
States: TypeAlias = tuple[Array, ...]  # the hidden state first
# From one step's Xt·Wᵀ + Wb and the states before it, to the states after it.
Cell: TypeAlias = Callable[[Array, States], States]
Product: TypeAlias = Callable[[Array, Array], Array]

_add, _mul, mat_mul = (partial(part, name) for name in ("Add", "Mul", "MatMul"))

# Each formula, with the defaults of the alpha and the beta that it takes (float32, as attributes).
_ACTIVATIONS: dict[str, tuple[Callable[..., Array], tuple[float, ...]]] = {
    "Relu": (partial(part, "Relu"), ()),
    "Tanh": (partial(part, "Tanh"), ()),
    "Sigmoid": (partial(part, "Sigmoid"), ()),
    "Affine": (
        lambda x, alpha, beta: _add(_mul(np.asarray(alpha), x), np.asarray(beta)),
        (1.0, 0.0),
    ),
    "LeakyRelu": (lambda x, alpha: part("LeakyRelu", x, alpha=alpha), (0.01,)),
    # Unlike the operator of this name, it keeps x = alpha.
    "ThresholdedRelu": (lambda x, alpha: np.where(x < alpha, 0.0, x), (1.0,)),
    "ScaledTanh": (partial(scaled, "Tanh"), (1.0, 1.0)),
    "HardSigmoid": (lambda x, a, b: part("HardSigmoid", x, alpha=a, beta=b), (0.2, 0.5)),
    "Elu": (lambda x, alpha: part("Elu", x, alpha=alpha), (1.0,)),
    "Softsign": (partial(part, "Softsign"), ()),
    "Softplus": (partial(part, "Softplus"), ()),
}


@dataclass(frozen=True, slots=True)
class Activation:
    name: str
    parameters: Sequence[float]
    clip: float | None

    def __call__(self, x: Array) -> Array:
        return self.unclipped(x if self.clip is None else np.clip(x, -self.clip, self.clip))

    def unclipped(self, x: Array) -> Array:
        return _ACTIVATIONS[self.name][0](x, *self.parameters)

    def complement(self, x: Array) -> Array:
        """1 - f(x), which for a saturated sigmoid would cancel to nothing."""
        return self(-x) if self.name == "Sigmoid" else part("Sub", np.ones(()), self(x))


@dataclass(frozen=True, slots=True)
class Layer:
    """The attributes that the three operators share."""

    direction: Direction
    hidden_size: int | None = None
    layout: Literal[0, 1] = 0
    activations: Sequence[ActivationName] | None = None
    activation_alpha: Sequence[float] = ()
    activation_beta: Sequence[float] = ()
    clip: float | None = None
    output_sequence: int = 0  # Whether Y is wanted shows in the node's outputs.

    @property
    def directions(self) -> int:
        return 2 if self.direction == "bidirectional" else 1

    def activations_by_direction(self, *defaults: str) -> list[list[Activation]]:
        names, count = self.activations or defaults * self.directions, len(defaults)
        wanted = count * self.directions
        require(len(names) == wanted, f"activations must name {wanted} functions, not {len(names)}")
        require(self.clip is None or self.clip >= 0, f"clip must not be negative: {self.clip}")
        # Only an activation that takes an alpha or a beta uses one up.
        supplies: list[Iterator[float]] = [iter(self.activation_alpha), iter(self.activation_beta)]
        made = []
        for name in names:
            pairs = zip(supplies, _ACTIVATIONS[name][1], strict=False)
            parameters = [next(supply, float(np.float32(default))) for supply, default in pairs]
            made.append(Activation(name, parameters, self.clip))
        return [made[start : start + count] for start in range(0, wanted, count)]


LayerAttributes: TypeAlias = Annotated[Any, PassedTo(Layer)]


def _drive(
    layer: Layer,
    cell_for: Callable[[int, Array, Array], Cell],
    gates: int,
    operands: tuple[Array, Array, Array, Array | None, Array | None],
    initial: dict[str, Array | None],
    product: Product = mat_mul,
) -> tuple[Array, ...]:
    """Y, then each final state. `cell_for` takes a direction's index, its Rᵀ and its Rb."""
    x, w, r, b, lengths = operands
    require(x.ndim == 3, f"X must have rank 3, but has shape {list(x.shape)}")
    require(r.ndim == 3, f"R must have rank 3, but has shape {list(r.shape)}")
    x = x.swapaxes(0, 1) if layer.layout else x
    (steps, batch, width), directions = x.shape, layer.directions
    hidden = r.shape[2] if layer.hidden_size is None else layer.hidden_size
    require_shape(r, (directions, gates * hidden, hidden), "R")
    require_shape(w, (directions, gates * hidden, width), "W")
    b = np.zeros((directions, 2 * gates * hidden)) if b is None else b
    require_shape(b, (directions, 2 * gates * hidden), "B")
    if lengths is not None:
        require_lengths(lengths, batch, steps)
    reserve((max(steps, 1), directions, batch, gates * hidden))
    y = np.zeros((steps, directions, batch, hidden))
    carried = [np.zeros((directions, batch, hidden)) for _ in initial]
    results = [state.swapaxes(0, 1) if layer.layout else state for state in carried]
    for result, (name, given) in zip(results, initial.items(), strict=True):
        if given is not None:
            require_shape(given, result.shape, name)
            result[...] = given
    for index in range(directions if y.size else 0):
        input_bias, recurrent_bias = b[index].reshape(2, -1)
        # One row for each sequence, so that no step pays for the checks of a broadcast.
        cell = cell_for(index, r[index].T, np.tile(recurrent_bias, (batch, 1)))
        projected = _add(product(x.reshape(steps * batch, width), w[index].T), input_bias)
        backward = index == 1 or layer.direction == "reverse"
        states = tuple(state[index] for state in carried)
        states = scan(
            cell, projected.reshape(steps, batch, -1), states, lengths, backward, y[:, index]
        )
        for state, last in zip(carried, states, strict=True):
            state[index] = last
    return y.transpose(2, 0, 1, 3) if layer.layout else y, *results


@replaceable
def scan(
    cell: Cell, projected: Array, states: States, lengths: Array | None, backward: bool, y: Array
) -> States:
    """Fill `y` for one direction. Past its length, a sequence gives zeros and keeps its states."""
    steps = len(y) if lengths is None else int(lengths.max())
    for t in reversed(range(steps)) if backward else range(steps):
        check_deadline()
        after = cell(projected[t], states)
        if lengths is None:
            y[t], states = after[0], after
        else:
            live = (t < lengths)[:, None]
            y[t] = np.where(live, after[0], 0.0)
            states = tuple(np.where(live, new, old) for new, old in zip(after, states, strict=True))
    return states


@accumulating("RNN", FUSED(steers=(4,)))
def rnn(
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    sequence_lens: Array | None = None,
    initial_h: Array | None = None,
    *,
    direction: Direction,
    activations: tuple[ActivationName, ...],
    **shared: LayerAttributes,
) -> tuple[Array, ...]:
    if direction != "bidirectional" and len(activations) == 2:
        activations = activations[:1]  # The schema's default lists two, whatever the direction.
    layer = Layer(direction, activations=activations, **shared)
    functions = layer.activations_by_direction("Tanh")

    def cell_for(index: int, recurrence: Array, bias: Array) -> Cell:
        return rnn_cell(recurrence, bias, functions[index])

    return _drive(layer, cell_for, 1, (x, w, r, b, sequence_lens), {"initial_h": initial_h})


@replaceable
def rnn_cell(recurrence: Array, bias: Array, functions: Sequence[Activation]) -> Cell:
    (f,) = functions
    return lambda xt, states: (f(_add(xt + mat_mul(states[0], recurrence), bias)),)


@accumulating("GRU", FUSED(steers=(4,)))
def gru(
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    sequence_lens: Array | None = None,
    initial_h: Array | None = None,
    *,
    direction: Direction | Literal["foward"],  # so GRU-1 spells its default
    linear_before_reset: int = 0,
    version: int,
    **shared: LayerAttributes,
) -> tuple[Array, ...]:
    require(direction != "foward" or version == 1, "direction cannot be 'foward'")
    layer = Layer("forward" if direction == "foward" else direction, **shared)
    functions = layer.activations_by_direction("Sigmoid", "Tanh")

    def cell_for(index: int, recurrence: Array, bias: Array) -> Cell:
        return gru_cell(recurrence, bias, functions[index], linear_before_reset)

    return _drive(layer, cell_for, 3, (x, w, r, b, sequence_lens), {"initial_h": initial_h})


@replaceable
def gru_cell(
    recurrence: Array, bias: Array, functions: Sequence[Activation], linear_before_reset: int
) -> Cell:
    (f, g), size = functions, len(recurrence)
    zr, h = slice(2 * size), slice(2 * size, None)

    def cell(xt: Array, states: States) -> States:
        (before,) = states
        gates = _add(xt[:, zr] + mat_mul(before, recurrence[:, zr]), bias[:, zr])
        update, reset = gates[:, :size], f(gates[:, size:])
        if linear_before_reset:
            recalled = _mul(reset, _add(mat_mul(before, recurrence[:, h]), bias[:, h]))
        else:
            recalled = _add(mat_mul(reset * before, recurrence[:, h]), bias[:, h])
        return (_add(f.complement(update) * g(_add(xt[:, h], recalled)), f(update) * before),)

    return cell


@accumulating("LSTM", FUSED(steers=(4,)))
def lstm(*operands: Array, input_forget: int, **shared: LayerAttributes) -> tuple[Array, ...]:
    return lstm_layer(Layer(**shared), *operands, input_forget=input_forget)


def lstm_layer(
    layer: Layer,
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    sequence_lens: Array | None = None,
    initial_h: Array | None = None,
    initial_c: Array | None = None,
    p: Array | None = None,
    *,
    input_forget: int,
    product: Product = mat_mul,
) -> tuple[Array, ...]:
    """`product` multiplies all of X by Wᵀ, and each H by Rᵀ: a quantised LSTM brings its own."""
    functions = layer.activations_by_direction("Sigmoid", "Tanh", "Tanh")
    if p is not None and r.ndim == 3:
        require_shape(p, (layer.directions, 3 * r.shape[2]), "P")

    def cell_for(index: int, recurrence: Array, bias: Array) -> Cell:
        peepholes = None if p is None else p[index].reshape(3, len(recurrence))
        return lstm_cell(recurrence, bias, functions[index], peepholes, input_forget, product)

    initial = {"initial_h": initial_h, "initial_c": initial_c}
    return _drive(layer, cell_for, 4, (x, w, r, b, sequence_lens), initial, product)


@replaceable
def lstm_cell(
    recurrence: Array,
    bias: Array,
    functions: Sequence[Activation],
    peepholes: Array | None,
    input_forget: int,
    product: Product,
) -> Cell:
    (f, g, h), size = functions, len(recurrence)

    def peek(gate: Array, which: int, memory: Array) -> Array:
        return gate if peepholes is None else _add(gate, peepholes[which] * memory)

    def cell(xt: Array, states: States) -> States:
        hidden, memory = states
        gates = _add(xt + product(hidden, recurrence), bias)
        enter, emit, forget, candidate = gates.reshape(-1, 4, size).swapaxes(0, 1)
        enter = peek(enter, 0, memory)
        kept = f.complement(enter) if input_forget else f(peek(forget, 2, memory))
        memory = _add(kept * memory, f(enter) * g(candidate))
        return _mul(f(peek(emit, 1, memory)), h.unclipped(memory)), memory

    return cell
