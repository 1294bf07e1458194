"""Recurrent layers and attention."""

from collections.abc import Callable

from refonnx.strategies.arrays import ANY, MODERATE, PROBABILITY, UNIT, Values, draw_indices
from refonnx.strategies.node_builder import NodeBuilder
from refonnx.strategies.rulebook import rule
from refonnx.strategies.shapes import Dims, divisors, draw_size
from refonnx.values.dtypes import BOOL

# How many gates, and how many activations.
_CELLS = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}
# Which of alpha and beta each activation takes.
_ACTIVATIONS = {
    **dict.fromkeys(("Tanh", "Sigmoid", "Relu", "Softsign", "Softplus"), 0),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), 1),
    **dict.fromkeys(("HardSigmoid", "Affine", "ScaledTanh"), 2),
}


def tame(n: NodeBuilder) -> Values:
    """One NaN or infinity here reaches most of the result."""
    return ANY if n.graph.special and n.open_point(0.1) else MODERATE


def _activations(n: NodeBuilder, count: int) -> None:
    usable = [name for name in _ACTIVATIONS if n.undefined or name != "ThresholdedRelu"]
    names = [n.choices.pick(usable) for _ in range(count)]
    alphas, betas = (
        [n.choices.pick((0.5, 1.0, 0.25)) for name in names if _ACTIVATIONS[name] >= least]
        for least in (1, 2)
    )
    n.set(activations=names, activation_alpha=alphas or None, activation_beta=betas or None)


@rule("GRU LSTM RNN", weight=0.8)
def recurrent(n: NodeBuilder) -> None:
    recurrent_layer(n, n.name, lambda name, *shape: n.tensor(name, shape, UNIT))


def recurrent_layer(n: NodeBuilder, cell: str, weights: Callable[..., object]) -> None:
    """`weights` gives W and R data, from their name and their sizes."""
    gates, functions = _CELLS[cell]
    shape = n.tensor(0, values=tame(n), ranks=(3, 3), least=1, elements=96)
    batch_first = n.attribute("layout", (0, 0, 1))
    steps, batch = shape[1::-1] if batch_first else shape[:2]
    # The default of GRU-1 is misspelt in its schema.
    ways = 1 + (
        n.attribute("direction", ("forward", "reverse", "bidirectional")) == "bidirectional"
    )
    hidden = draw_size(n.choices, 1, 9)
    n.set(hidden_size=hidden, output_sequence=1)
    weights("W", ways, gates * hidden, shape[2])
    weights("R", ways, gates * hidden, hidden)
    n.maybe("B", (ways, 2 * gates * hidden), tame(n))
    if n.chance(0.3):
        lengths = draw_indices(n.choices, (batch,), 0 if n.open_point(0.1) else 1, steps)
        n.exactly("sequence_lens", lengths, shapes=False)
    for name in ("initial_h", "initial_c"):
        if n.takes(name):
            n.maybe(name, (batch, ways, hidden) if batch_first else (ways, batch, hidden), UNIT)
    if n.takes("P"):
        n.maybe("P", (ways, 3 * hidden), UNIT)
    if n.chance(0.25):
        _activations(n, ways * functions)
    if not n.chance(0.3):
        n.set(clip=None)
    if n.version >= 7 and n.chance(0.2):
        n.outputs = [False, True]


def heads(n: NodeBuilder, values: Values, *, packed: bool) -> tuple[int, int, int, int]:
    """Give the first input a batch, heads, a length and a head size, and return those."""
    shape = n.tensor(0, values=values, ranks=(3, 3) if packed else (4, 4), least=1, elements=200)
    if not packed:
        return shape[0], shape[1], shape[2], shape[3]
    count = n.choices.pick(divisors(shape[2]))
    return shape[0], count, shape[1], shape[2] // count


@rule("Attention")
def attention(n: NodeBuilder) -> None:
    choices, packed = n.choices, n.chance(0.4)
    batch, q_heads, queries, size = heads(n, tame(n), packed=packed)
    kv_heads = choices.pick(divisors(q_heads)[::-1])
    keys, v_size = draw_size(choices, 1, 9), size if not n.chance(0.3) else draw_size(choices, 1, 5)

    def layout(width: int) -> Dims:
        return (batch, keys, kv_heads * width) if packed else (batch, kv_heads, keys, width)

    n.tensor("K", layout(size), tame(n))
    n.tensor("V", layout(v_size), tame(n))
    if packed:
        n.set(q_num_heads=q_heads, kv_num_heads=kv_heads)
        if not n.inputs[2].static:
            n.open_shape()  # ONNX infers a symbolic hidden size as 0.
    if cached := n.chance(0.3):
        past = draw_size(choices, 0, 4)
        n.tensor("past_key", (batch, kv_heads, past, size), tame(n))
        n.tensor("past_value", (batch, kv_heads, past, v_size), tame(n))
        keys += past
    elif n.takes("nonpad_kv_seqlen") and n.chance(0.25):
        n.exactly("nonpad_kv_seqlen", draw_indices(choices, (batch,), 1, keys), shapes=False)
    if n.chance(0.5):
        leading = choices.pick(((), (1, 1), (batch, 1), (batch, q_heads), (q_heads,)))
        dtype = BOOL if n.chance(0.5) else n.dtype
        n.tensor("attn_mask", (*leading, queries, keys), tame(n), dtype=dtype)
    for name in ("left_window_size", "right_window_size"):
        n.attribute(name, (-1, -1, 0, 1, 2))
    # ONNX infers the scores' shape as if a symbolic length were 0.
    scores = all(x.static for x in n.inputs.values()) and n.chance(0.3)
    n.outputs = [True, cached, cached, True] if scores else [True] * (3 if cached else 1)


def even_heads(n: NodeBuilder) -> Dims:
    """As `heads`, in either layout, with a head size that splits into pairs."""
    batch, count, length = (draw_size(n.choices, 1, most) for most in (2, 3, 5))
    shape = batch, count, length, 2 * draw_size(n.choices, 1, 8)
    if not n.chance(0.4):
        return n.tensor(0, shape, fits=lambda s: len(s) == 4 and all(s) and s[3] % 2 == 0)
    n.tensor(0, (batch, length, count * shape[3]))
    n.set(num_heads=count)
    return shape


@rule("RotaryEmbedding")
def rotary_embedding(n: NodeBuilder) -> None:
    choices, (batch, _, length, size) = n.choices, even_heads(n)
    pairs = (n.attribute("rotary_embedding_dim", range(0, size + 1, 2)) or size) // 2
    cache: Dims = (batch, length, pairs)
    if n.chance(0.6):
        cache = (length + choices.integer(0, 3), pairs)
        n.exactly(3, draw_indices(choices, (batch, length), 0, cache[0] - 1), shapes=False)
    n.tensor(1, cache, UNIT)
    n.tensor(2, cache, UNIT)


@rule("LinearAttention", weight=0.6)
def linear_attention(n: NodeBuilder) -> None:
    batch, q_heads, steps, size = heads(n, tame(n), packed=True)
    kv_heads = states = n.choices.pick(divisors(q_heads)[::-1])
    if n.takes("v_num_heads") and kv_heads == q_heads and n.chance(0.3):
        states *= n.choices.pick((2, 1))
        n.set(v_num_heads=states)
    v_size = draw_size(n.choices, 1, 4)
    n.set(q_num_heads=q_heads, kv_num_heads=kv_heads)
    n.tensor("key", (batch, steps, kv_heads * size), Values(-0.5, 0.5))
    n.tensor("value", (batch, steps, states * v_size), tame(n))
    n.maybe("past_state", (batch, states, size, v_size), UNIT)
    update = n.attribute("update_rule")
    if "gated" in update:
        n.tensor("decay", (batch, steps, states * n.choices.pick((1, size))), Values(-4, 0))
    if "delta" in update:
        n.tensor("beta", (batch, steps, n.choices.pick((states, 1))), PROBABILITY)


@rule("CausalConvWithState", weight=0.6, needs_finite=True)
def causal_conv(n: NodeBuilder) -> None:
    batch, channels, _ = n.tensor(0, ranks=(3, 3), least=1)
    taps, dilation = draw_size(n.choices, 1, 4), n.attribute("dilation", (1, 2, 3), absent=1)
    n.tensor(1, (channels, 1, taps), tame(n))
    n.maybe(2, (channels,))
    n.maybe(3, (batch, channels, (taps - 1) * dilation))
