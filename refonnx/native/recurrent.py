"""The cells of LSTM and GRU with their usual activations, in a few programs for each step."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from refonnx.native.library import Result, function, settings
from refonnx.native.programs import Recipe, Term, run
from refonnx.native.recipes import add, multiply, negate
from refonnx.ops.core.shortcuts import shortcut
from refonnx.ops.standard import recurrent
from refonnx.ops.standard.recurrent import Activation, Product, States, mat_mul
from refonnx.values.dtypes import FLOAT64, Array


def _apply(name: str, x: Term) -> Term:
    return Term(FLOAT64, function(name, FLOAT64), (x,), cost=12)


_sigmoid, _tanh = partial(_apply, "sigmoid"), partial(_apply, "tanh")


def _memory(enter: Term, forget: Term, candidate: Term, before: Term) -> Term:
    return add(multiply(_sigmoid(forget), before), multiply(_sigmoid(enter), _tanh(candidate)))


def _emitted(emit: Term, memory: Term) -> Term:
    return multiply(_sigmoid(emit), _tanh(memory))


def _gated(gate: Term, x: Term) -> Term:
    return multiply(_sigmoid(gate), x)


def _updated(update: Term, new: Term, recalled: Term, before: Term) -> Term:
    return add(_gated(negate(update), _tanh(add(new, recalled))), _gated(update, before))


def _run(recipe: Recipe, *operands: Array) -> Array:
    y = run(recipe, *operands)
    assert y is not NotImplemented, "the operands are float64 matrices, no larger than the layer's"
    return y


def _serves(recurrence: Array, functions: Sequence[Activation], names: str) -> bool:
    usual = [(name, None) for name in names.split()]
    return [
        (f.name, f.clip) for f in functions
    ] == usual and recurrence.size >= settings.least_cheap


def _times(recurrence: Array) -> Callable[[Array], Array]:
    def product(rows: Array) -> Array:
        y = rows @ recurrence
        # A sum that overflowed on the way takes the careful route.
        return y if np.isfinite(np.vdot(y, y)) else mat_mul(rows, recurrence)

    return product


@shortcut(recurrent.lstm_cell)
def lstm_cell(
    recurrence: Array,
    bias: Array,
    functions: Sequence[Activation],
    peepholes: Array | None,
    input_forget: int,
    product: Product,
) -> Result:
    if peepholes is not None or input_forget or product is not mat_mul:
        return NotImplemented
    if not _serves(recurrence, functions, "Sigmoid Tanh Tanh"):
        return NotImplemented
    recall, size = _times(recurrence), len(recurrence)

    def cell(xt: Array, states: States) -> States:
        gates = xt + recall(states[0]) + bias
        enter, emit, forget, candidate = gates.reshape(-1, 4, size).swapaxes(0, 1)
        memory = _run(_memory, enter, forget, candidate, states[1])
        return _run(_emitted, emit, memory), memory

    return cell


@shortcut(recurrent.gru_cell)
def gru_cell(
    recurrence: Array, bias: Array, functions: Sequence[Activation], linear_before_reset: int
) -> Result:
    if not _serves(recurrence, functions, "Sigmoid Tanh"):
        return NotImplemented
    size = len(recurrence)
    zr, h = np.s_[:, : 2 * size], np.s_[:, 2 * size :]
    for_gates, for_new = _times(recurrence[zr]), _times(recurrence[h])

    def cell(xt: Array, states: States) -> States:
        (before,) = states
        gates = xt[zr] + for_gates(before) + bias[zr]
        if linear_before_reset:
            recalled = _run(_gated, gates[:, size:], for_new(before) + bias[h])
        else:
            recalled = for_new(_run(_gated, gates[:, size:], before)) + bias[h]
        return (_run(_updated, gates[:, :size], xt[h], recalled, before),)

    return cell
