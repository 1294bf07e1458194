"""Layer normalisation, alone or after a residual sum or embeddings."""

import numpy as np

from refonnx.strategies.arrays import SCALE, draw_indices
from refonnx.strategies.node_builder import NodeBuilder
from refonnx.strategies.rulebook import rule
from refonnx.strategies.rules.contrib import contrib_rule, no_bfloat16, no_float64, static_tensor
from refonnx.strategies.rules.normalization import layer_normalization
from refonnx.strategies.shapes import draw_size


@rule("SimplifiedLayerNormalization", needs_finite=True)
@contrib_rule("SimplifiedLayerNormalization", weight=0.2, needs_finite=True)
def simplified_layer_normalization(n: NodeBuilder) -> None:
    layer_normalization(n)
    n.attribute("stash_type", (1, 1, 1, 11))


@contrib_rule(
    "SkipLayerNormalization SkipSimplifiedLayerNormalization", takes=no_float64, needs_finite=True
)
def skip_layer_normalization(n: NodeBuilder) -> None:
    shape = n.tensor("input", ranks=(2, 3), least=1)
    n.tensor("skip", n.choices.pick((shape, shape, shape[-2:], (1, *shape[-2:])[-len(shape) :])))
    n.tensor("gamma", shape[-1:])
    for name in filter(n.takes, ("beta", "bias")):
        n.maybe(name, shape[-1:])
    if n.chance(0.3):
        n.outputs = [True, False, False, True]


def _embeddings(n: NodeBuilder) -> tuple[tuple[int, int], int, list[str]]:
    """Return the shape of the ids, the number of positions, and the names of what is given."""
    choices = n.choices
    words, hidden = draw_size(choices, 1, 9), draw_size(choices, 1)
    static_tensor(n, "word_embedding", (words, hidden))
    layout = draw_size(choices, 1, 3), draw_size(choices, 1, 9)
    n.exactly("input_ids", draw_indices(choices, layout, 0, words - 1), shapes=False)
    positions = layout[1] + choices.integer(0, 3)
    static_tensor(n, "position_embedding", (positions, hidden))
    if segments := choices.pick((0, 2, 2, 1)):
        static_tensor(n, "segment_embedding", (segments, hidden))
        n.exactly("segment_ids", draw_indices(choices, layout, 0, segments - 1), shapes=False)
    static_tensor(n, "gamma", (hidden,))
    static_tensor(n, "beta", (hidden,))
    if n.chance(0.6):
        mask = np.arange(layout[1]) < draw_indices(choices, (layout[0], 1), 0, layout[1])
        holes = draw_indices(choices, layout, 0, 1) if n.open_point(0.1) else 1
        n.exactly("mask", mask * holes, shapes=False)
    return layout, positions, ["word", "position", "gamma", "beta"] + ["segment"] * bool(segments)


@contrib_rule(
    "EmbedLayerNormalization",
    typed_by=2,
    takes=lambda *given: no_float64(*given) and no_bfloat16(*given),
    needs_finite=True,
)
def embed_layer_normalization(n: NodeBuilder) -> None:
    (batch, length), positions, _ = _embeddings(n)
    if n.chance(0.4):
        layout = n.choices.pick((batch, 1)), length
        n.exactly("position_ids", draw_indices(n.choices, layout, 0, positions - 1), shapes=False)
    n.outputs = [True] * n.choices.integer(1, 3)
    n.attribute("mask_index_type", (0,) if len(n.outputs) == 1 else (1,))


@contrib_rule("QEmbedLayerNormalization", typed_by=2)
def q_embed_layer_normalization(n: NodeBuilder) -> None:
    for name in _embeddings(n)[2]:
        n.tensor(f"{name}_scale", (), SCALE)
        n.tensor(f"{name}_zero_point", ())
