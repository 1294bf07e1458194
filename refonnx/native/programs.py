"""Elementwise programs: loops that C runs one after another on each block of the operands.

A recipe says which loops make an operator. It takes and gives terms of the declared types, so
recipes compose: a chain of them is a recipe too, with the same bits as its parts run apart.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from refonnx.errors import ExecutionError
from refonnx.native.buffers import allocate
from refonnx.native.library import (
    Layout,
    Pointer,
    Result,
    address,
    ffi,
    lib,
    permuted_view,
    planner,
    thread_count,
)
from refonnx.ops.core.checks import broadcast_shapes
from refonnx.ops.core.context import CURRENT_RUN
from refonnx.ops.core.registry import DeclinedError
from refonnx.values.dtypes import Array, DType


@dataclass(frozen=True, eq=False, slots=True)
class Term:
    """An operand of a program, or the result of a loop on other terms."""

    dtype: DType
    loop: Pointer = None
    inputs: tuple["Term", ...] = ()
    table: Array | None = None
    cost: int = 1  # roughly, in additions


Recipe: TypeAlias = Callable[..., Term]


class ProgramPlan(NamedTuple):
    program: Pointer
    shape: tuple[int, ...]  # in the order of iteration
    back: tuple[int, ...] | None  # the permutation that undoes that order
    dtype: DType
    size: int  # in bytes
    work: int
    referents: object  # what `program` points to


def run(recipe: Recipe, *operands: Array) -> Result:
    """The recipe on broadcast operands. Whatever is invalid is declined, for numpy to explain."""
    layouts = []
    for x in operands:  # A comprehension would cost a call.
        layouts.append((x.dtype, x.shape, x.strides))
    return launch(_plan(recipe, *layouts), operands)


def launch(plan: ProgramPlan | None, operands: Sequence[Array]) -> Result:
    current = CURRENT_RUN.get()
    if plan is None or plan.size > current.memory:
        return NotImplemented
    try:
        addresses = list(map(address, operands))
    except DeclinedError:
        return NotImplemented
    program, shape, back, dtype, size, work, _ = plan
    result, target = allocate(shape, dtype, size)
    lib.run_program(program, target, addresses, thread_count(work, current.threads))
    return result if back is None else result.transpose(back)


@planner
def _plan(recipe: Recipe, *layouts: Layout) -> ProgramPlan | None:
    return plan_program(recipe, layouts)


def plan_program(
    recipe: Recipe, layouts: Sequence[Layout], order: list[int] | None = None
) -> ProgramPlan | None:
    """`order` has the result's axes as they are to lie in memory, slowest first."""
    operands = [Term(dtype) for dtype, _, _ in layouts]
    try:
        shape = broadcast_shapes(*(shape for _, shape, _ in layouts))
        stretched = [broadcast_layout(layout, shape) for layout in layouts]
        order = order or _memory_order(stretched)
        views = ffi.new("View[]", [permuted_view(layout, order) for layout in stretched])
        result = recipe(*operands)
        terms = _in_order(result, {})
        fields, register_count = _steps(operands, terms)
    except (DeclinedError, ExecutionError):
        return None
    size, itemsize, steps = math.prod(shape), result.dtype.itemsize, ffi.new("Step[]", fields)
    counts = len(views), len(steps), register_count
    program = ffi.new("Program *", (size, itemsize, *counts, views, steps))
    work = size * sum(term.cost for term in terms)
    back = None if order == sorted(order) else tuple(map(order.index, range(len(order))))
    shape = tuple(shape[axis] for axis in order)
    return ProgramPlan(
        program, shape, back, result.dtype, size * itemsize, work, (views, steps, terms)
    )


def broadcast_layout(layout: Layout, shape: tuple[int, ...]) -> Layout:
    dtype, own_shape, strides = layout
    kept = [stride if size != 1 else 0 for size, stride in zip(own_shape, strides, strict=True)]
    return dtype, shape, (0,) * (len(shape) - len(kept)) + tuple(kept)


def _memory_order(layouts: Sequence[Layout]) -> list[int]:
    """The axes, slowest first, as the operands that are not broadcast have them if they agree."""
    _, shape, _ = layouts[0]
    order = list(range(len(shape)))
    long = [axis for axis in order if shape[axis] > 1]
    orders = {
        tuple(sorted(long, key=lambda axis: -abs(strides[axis])))
        for _, _, strides in layouts
        if all(strides[axis] for axis in long)
    }
    if len(orders) == 1:
        for place, axis in zip(long, orders.pop(), strict=True):
            order[place] = axis
    return order


def _in_order(term: Term, done: dict[Term, None]) -> dict[Term, None]:
    """The computed terms, each after its inputs."""
    if term.inputs and term not in done:
        for source in term.inputs:
            _in_order(source, done)
        done[term] = None
    return done


def _steps(operands: Sequence[Term], terms: dict[Term, None]) -> tuple[list[Any], int]:
    """The fields of each C `Step`, and how many registers they use between them."""
    last_reader = {source: term for term in terms for source in term.inputs if source.inputs}
    registers = {operand: index for index, operand in enumerate(operands)}
    free = list(reversed(range(len(operands), lib.MAX_REGISTERS)))
    steps = []
    for term in terms:
        if not free:
            raise DeclinedError
        registers[term] = free.pop()
        table = ffi.NULL if term.table is None else address(term.table)
        steps.append((term.loop, registers[term], [registers[x] for x in term.inputs], table))
        free += {registers[x] for x in term.inputs if last_reader.get(x) is term}
    if not steps:
        raise DeclinedError
    return steps, max(registers.values()) + 1
