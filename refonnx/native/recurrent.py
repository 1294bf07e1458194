"""Recurrent cells with their default activations.

A few sequences run in C from end to end. A large batch takes BLAS and a few programs for each step.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from refonnx.native.library import Result, address, ffi, function, lib, settings, thread_count
from refonnx.native.programs import Recipe, Term, run
from refonnx.native.recipes import add, multiply, negate
from refonnx.native.rows import doubles
from refonnx.ops.core.context import CURRENT_RUN
from refonnx.ops.core.shortcuts import shortcut
from refonnx.ops.standard import recurrent
from refonnx.ops.standard.recurrent import Activation, Cell, Product, States, mat_mul
from refonnx.values.dtypes import FLOAT32, FLOAT64, Array

_MOST_SEQUENCES, _MOST_TERMS_PER_STEP = 2, 1 << 19  # Past both, BLAS is quicker.
_MOST_TERMS = 1 << 32  # Nothing looks at the deadline during one call.


class _UsualCell(NamedTuple):
    step: Cell
    recurrence: Array
    bias: Array
    resets_last: bool = False

    def __call__(self, xt: Array, states: States) -> States:
        return self.step(xt, states)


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
    ] == usual and recurrence.size >= settings.least_costly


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

    return _UsualCell(cell, recurrence, bias)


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

    return _UsualCell(cell, recurrence, bias, bool(linear_before_reset))


@shortcut(recurrent.rnn_cell)
def rnn_cell(recurrence: Array, bias: Array, functions: Sequence[Activation]) -> Result:
    if not _serves(recurrence, functions, "Tanh"):
        return NotImplemented
    recall = _times(recurrence)
    return _UsualCell(
        lambda xt, states: (_run(_tanh, xt + recall(states[0]) + bias),), recurrence, bias
    )


@shortcut(recurrent.scan)
def scan(
    cell: Cell, projected: Array, states: States, lengths: Array | None, backward: bool, y: Array
) -> Result:
    if not isinstance(cell, _UsualCell):
        return NotImplemented
    (steps, batch, width), size = projected.shape, len(cell.recurrence)
    terms = batch * cell.recurrence.size
    if (batch > _MOST_SEQUENCES and terms > _MOST_TERMS_PER_STEP) or steps * terms > _MOST_TERMS:
        return NotImplemented
    # Every step reads all the weights, so it pays to have them as narrow as they came.
    weights = cell.recurrence.astype(FLOAT32, order="C")
    if (weights != cell.recurrence).any():
        weights = np.ascontiguousarray(cell.recurrence)
    inputs = np.ascontiguousarray(projected), np.ascontiguousarray(cell.bias[0])
    carried = [state.copy() for state in states]
    found, scratch = np.zeros(y.shape), np.zeros((batch, 3 * (4 * size + 64)))
    x, bias, out, hidden, memory, room = map(
        doubles, (*inputs, found, carried[0], carried[-1], scratch)
    )
    sequences = []
    for item, count in enumerate([steps] * batch if lengths is None else lengths.tolist()):
        first = item + batch * max(count - 1, 0) * backward
        own = hidden + item * size, memory + item * size, room + item * scratch.shape[1]
        sequences.append((count, x + first * width, out + first * size, *own))
    loops = (
        function("across", weights.dtype),
        function("sigmoid", FLOAT64),
        function("tanh", FLOAT64),
    )
    pitch, step = width * weights.itemsize, -batch if backward else batch
    sizes = width // size, cell.resets_last, size, pitch, step * width, step * size
    layer = ffi.new("Recurrence *", (*loops, *sizes, address(weights), bias))
    threads = thread_count(steps * terms, CURRENT_RUN.get().threads)
    if not lib.run_recurrence(layer, sequences, batch, threads):
        return NotImplemented
    y[...] = found
    return tuple(carried)
