"""Matrix products and determinants."""

import string

from refonnx.strategies.arrays import ANY, FINITE, SCALE, Values, draw_indices
from refonnx.strategies.node_builder import Limits, NodeBuilder, Slot
from refonnx.strategies.rulebook import rule
from refonnx.strategies.shapes import Dims, draw_shape, draw_size, narrowed, partner
from refonnx.values.dtypes import is_integer


def _factors(n: NodeBuilder, count: int = 2) -> Limits:
    """Integers small enough that a thousand products of `count` add up without overflow."""
    if not is_integer(n.dtype) or n.open_point(0.3):
        return ANY
    bound = 2 ** ((8 * n.dtype.itemsize - 13) // count) if n.dtype.itemsize > 2 else 1
    return Values(-bound, bound)


def product(n: NodeBuilder, left: Slot, right: Slot, values: Limits = ANY) -> tuple[Dims, Dims]:
    a = n.tensor(left, values=values, ranks=(1, 4))

    def fresh() -> Dims:
        if n.chance(0.12):
            return a[-1:]
        batch = partner(n.choices, a[:-2]) if n.chance(0.5) else ()
        return (*batch, a[-1], draw_size(n.choices, 0, 17))

    return a, n.tensor(right, fresh, values, fits=lambda b: len(b) == 2 and b[0] == a[-1])


@rule("MatMul", weight=3)
def mat_mul(n: NodeBuilder) -> None:
    product(n, 0, 1, _factors(n))


@rule("Gemm", weight=2)
def gemm(n: NodeBuilder) -> None:
    values = _factors(n)
    if is_integer(n.dtype) and not n.open_point(0.2):
        n.attribute("alpha", (1, 2))
        n.attribute("beta", (1, 0, 2))
    elif not n.undefined:  # An alpha of 0 may meet a NaN or an infinity.
        n.attribute("alpha", (1.0, 0.5, 2.0, -1.0))
    a = n.tensor(0, values=values, ranks=(2, 4 if n.version >= 29 else 2))
    rows, inner = (a[-1], a[-2]) if n.attribute("transA") else a[-2:]
    columns = draw_size(n.choices, 0, 17)
    n.tensor(1, (columns, inner) if n.attribute("transB") else (inner, columns), values)
    if not n.attribute("broadcast", (0, 1), absent=1):
        n.tensor(2, (rows, columns), values)
    elif n.version < 11 or n.chance(0.7):
        n.broadcast(2, (rows, columns), values)


def per_tensor_or_column(n: NodeBuilder, b: Dims) -> Dims:
    return b[-1:] if len(b) == 2 and n.chance(0.3) else ()


@rule("MatMulInteger", weight=0.7)
def mat_mul_integer(n: NodeBuilder) -> None:
    _, b = product(n, 0, 1)
    n.maybe(2, ())
    n.maybe(3, per_tensor_or_column(n, b))


@rule("QLinearMatMul", weight=0.7)
def quantized_mat_mul(n: NodeBuilder) -> None:
    _, b = product(n, "a", "b", FINITE)
    for name, shape in (("a", ()), ("b", per_tensor_or_column(n, b)), ("y", ())):
        n.tensor(f"{name}_scale", shape, SCALE)
        zero = ANY if is_integer(n.type_of(f"{name}_zero_point")) else Values(0, 0)
        n.tensor(f"{name}_zero_point", shape, zero)


@rule("GroupedMatMul")
def grouped_mat_mul(n: NodeBuilder) -> None:
    rows, inner = n.tensor(0, ranks=(2, 2))
    groups, width = draw_size(n.choices, 1, 4), draw_size(n.choices, 1, 9)
    n.tensor(1, (groups, width, inner) if n.attribute("transB") else (groups, inner, width))
    layout = rows, draw_size(n.choices, 1, 3)
    n.exactly(2, draw_indices(n.choices, layout, 0, groups - 1), shapes=False)
    n.maybe(3, (groups, width))


@rule("Det", needs_finite=True)
def det(n: NodeBuilder) -> None:
    n.tensor(
        0,
        lambda: draw_shape(n.choices, (0, 2), 0, 6) + (draw_size(n.choices, 1, 5),) * 2,
        fits=lambda shape: len(shape) > 1 and 0 < shape[-1] == shape[-2] < 6,
    )


@rule("Einsum", weight=1.5, needs_finite=True)
def einsum(n: NodeBuilder) -> None:
    choices, count = n.choices, n.choices.pick((2, 1, 2, 3))
    values = _factors(n, count + 1)
    shape = n.tensor(0, values=values, ranks=(0, 4))
    dots = "..." if n.chance(0.25) else ""
    batch = shape[: choices.integer(0, len(shape))] if dots else ()
    letters, sizes, terms = iter(string.ascii_lowercase), dict[str, int](), [""]
    for size in shape[len(batch) :]:
        same = [letter for letter in sizes if sizes[letter] == size]
        letter = same[0] if same and n.chance(0.3) else next(letters)
        sizes[letter] = size
        terms[0] += letter
    for index in range(1, count):
        term = choices.sample(sizes, choices.integer(0, min(len(sizes), 2)))
        if n.chance(0.6):
            term.insert(choices.integer(0, len(term)), letter := next(letters))
            sizes[letter] = draw_size(choices, 1, 4)
        own = (1,) * len(batch) + narrowed(choices, batch)
        n.tensor(index, own[len(own) - len(batch) :] + tuple(map(sizes.__getitem__, term)), values)
        terms.append("".join(term))
    equation = choices.pick((",", ",", ", ")).join(dots + term for term in terms)
    if not n.chance(0.25) or not equation.strip(", "):
        equation += "->" + dots + "".join(choices.sample(sizes, choices.integer(0, len(sizes))))
    n.set(equation=equation)
