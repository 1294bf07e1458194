"""Activations, and the products and convolutions that they are fused with."""

from refonnx.ops.contrib.fused import ACTIVATIONS
from refonnx.strategies.node_builder import NodeBuilder
from refonnx.strategies.rules.contrib import contrib_rule, no_bfloat16
from refonnx.strategies.rules.linalg import gemm, product
from refonnx.strategies.rules.windows import filters, image
from refonnx.strategies.shapes import Dims, draw_size, narrowed

_AFTER_GEMM = [name for name in ACTIVATIONS if name not in ("", "Clip", "HardSwish")]
_AFTER_CONV = ("", "Relu", "Tanh", "Sigmoid", "LeakyRelu", "Clip", "HardSigmoid", "HardSwish")


@contrib_rule("BiasGelu FastGelu Gelu QuickGelu", needs_finite=True)
def gelu(n: NodeBuilder) -> None:
    biased = n.name == "BiasGelu" or (n.name == "FastGelu" and n.chance(0.6))
    shape = n.tensor(0, ranks=(int(n.name in ("BiasGelu", "FastGelu")), 5))
    if biased:
        n.tensor(1, shape[-1:])


def _stored(shape: Dims, batch: int, matrix: int) -> Dims:
    """The shape that FusedMatMul's transpositions turn into `shape`."""
    shape = (*shape[:-2], shape[-1], shape[-2]) if matrix else shape
    return (shape[-2], *shape[:-2], shape[-1]) if batch else shape


@contrib_rule("FusedMatMul", weight=2)
@contrib_rule("TransposeMatMul", weight=0.3)
def fused_mat_mul(n: NodeBuilder) -> None:
    if not n.chance(0.7):
        a, b = product(n, 0, 1)
        n.attribute("transA", (0, 1) if len(a) == 1 else (0,))  # A vector stays as it is.
        n.attribute("transB", (0, 1) if len(b) == 1 else (0,))
        return
    a = n.tensor(0, ranks=(2, 4))
    batch_a, batch_b = (
        n.attribute(name, (0, 1) if len(a) > 2 else (0,)) for name in ("transBatchA", "transBatchB")
    )
    a = (*a[1:-1], a[0], a[-1]) if batch_a else a
    batch = narrowed(n.choices, a[:-2])
    if batch_a or batch_b:
        batch = (1,) * (len(a) - 2 - len(batch)) + batch
    b = (*batch, a[-2] if n.attribute("transA") else a[-1], draw_size(n.choices, 0, 17))
    n.tensor(1, _stored(b, batch_b, n.attribute("transB")))


def _parameters(n: NodeBuilder, activation: str) -> dict[str, float]:
    if activation == "Clip":
        return {"min": n.choices.pick((0.0, -1.0)), "max": n.choices.pick((6.0, 1.0, 0.5))}
    return {name: n.choices.pick((0.5, 1.0, 0.25, 2.0)) for name in ACTIVATIONS[activation]}


@contrib_rule("FusedGemm", takes=no_bfloat16, weight=2, needs_finite=True)
def fused_gemm(n: NodeBuilder) -> None:
    gemm(n)
    given = _parameters(n, n.attribute("activation", _AFTER_GEMM))
    n.set(**{f"activation_{name}": value for name, value in given.items()})


@contrib_rule("FusedConv", takes=no_bfloat16, weight=2, needs_finite=True)
def fused_conv(n: NodeBuilder) -> None:
    shape = image(n)
    maps, slides = filters(n, shape, "W")
    n.maybe("B", (maps,))
    same = n.attribute("auto_pad").startswith("SAME")
    n.maybe("Z", (shape[0], maps, *(-(-s.size // s.stride) if same else s.steps for s in slides)))
    activation = n.choices.pick(_AFTER_CONV)
    given = list(_parameters(n, activation).values())
    n.set(activation=activation or None, activation_params=given or None)
