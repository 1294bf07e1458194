import itertools

import ml_dtypes
import mpmath
import numpy as np
import pytest

from refonnx import ExecutionError, ModelError
from tests.support import assert_agrees_with_onnxruntime, assert_same, run_node

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
FUNCTIONS = {"RNN": 1, "GRU": 2, "LSTM": 3}
OUTPUTS = {"RNN": 2, "GRU": 2, "LSTM": 3}


def operands(op, directions=1, steps=4, batch=3, lengths=None, dtype=np.float32):
    rng, hidden = np.random.default_rng(0), 2

    def draw(*shape):
        return rng.uniform(-1, 1, shape).astype(dtype)

    rows = GATES[op] * hidden
    given = [draw(steps, batch, 5), draw(directions, rows, 5), draw(directions, rows, hidden)]
    given += [draw(directions, 2 * rows), None if lengths is None else np.int32(lengths)]
    given += [draw(directions, batch, hidden)]
    if op == "LSTM":
        given += [draw(directions, batch, hidden), draw(directions, 3 * hidden)]
    return given


def run(op, given, opset=22, **attributes):
    return list(run_node(op, *given, opset=opset, outputs=OUTPUTS[op], **attributes))


def agrees(op, given, opset=22, **attributes):
    assert_agrees_with_onnxruntime(
        op, *given, opset=opset, outputs=OUTPUTS[op], hidden_size=2, atol=1e-5, **attributes
    )


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
def test_attributes_against_the_peer(op, direction):
    flag = {"GRU": {"linear_before_reset": 1}, "LSTM": {"input_forget": 1}}.get(op, {})
    for lengths, clip, extra, opset in itertools.product(
        [None, [3, 1, 2], [4, 4, 1]], [{}, {"clip": 0.4}], [{}, flag], [7, 22]
    ):
        given = operands(op, 1 + (direction == "bidirectional"), lengths=lengths)
        agrees(op, given, opset, direction=direction, **clip, **extra)


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize(
    "name",
    [
        "Relu",
        "Tanh",
        "Sigmoid",
        "Affine",
        "LeakyRelu",
        "ThresholdedRelu",
        "ScaledTanh",
        "HardSigmoid",
        "Elu",
        "Softsign",
        "Softplus",
    ],
)
def test_activations_against_the_peer(op, name):
    count = 2 * FUNCTIONS[op]
    agrees(
        op,
        operands(op, 2, steps=2),
        direction="bidirectional",
        activations=[name] * count,
        activation_alpha=[0.3, 0.4, 0.5, 0.6, 0.7, 0.8][:count],
        activation_beta=[0.6, 0.5, 0.4, 0.3, 0.2, 0.1][:count],
    )


def test_only_activations_that_take_an_alpha_use_one_up():
    names = ["HardSigmoid", "Tanh", "LeakyRelu"]
    agrees("LSTM", operands("LSTM"), activations=names, activation_alpha=[0.3, 0.7])


@pytest.mark.parametrize(
    ("name", "expected"),
    [("ThresholdedRelu", [0, 1]), ("Affine", [-2, 1]), ("LeakyRelu", [-0.02, 1])],
)
def test_default_alphas(name, expected):
    x, one = np.float32([[[-2], [1]]]), np.ones((1, 1, 1), np.float32)
    assert_same(run("RNN", [x, one, one], activations=[name])[0].ravel(), np.float32(expected))


@pytest.mark.parametrize("op", GATES)
def test_layout_old_versions_and_padding(op):
    given = operands(op, 2, lengths=[4, 1, 2])
    y, *states = run(op, given, direction="bidirectional")
    for opset in (1, 3):
        assert_same(run(op, given, opset, direction="bidirectional"), [y, *states])
    given[0][1:, 1] = np.nan
    turned = [v.swapaxes(0, 1) if i in (0, 5, 6) else v for i, v in enumerate(given)]
    assert_same(
        run(op, turned, direction="bidirectional", layout=1),
        [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)],
    )


def test_gru_1_misspells_its_default_direction():
    assert_same(run("GRU", operands("GRU"), 1), run("GRU", operands("GRU")))


@pytest.mark.parametrize("op", GATES)
def test_empty_sequences_keep_their_state(op):
    for given in (operands(op, steps=0), operands(op, lengths=[0, 0, 0]), operands(op, batch=0)):
        y, *states = run(op, given)
        assert_same(y, np.zeros((len(given[0]), 1, given[0].shape[1], 2), np.float32))
        assert_same(states, given[5:7])


def test_a_saturated_update_gate_keeps_its_tail():
    x, w = np.ones((1, 1, 1), ml_dtypes.bfloat16), np.array([[[50], [0], [1]]], ml_dtypes.bfloat16)
    expected = float(mpmath.tanh(1) / (1 + mpmath.exp(50)))
    assert_same(run("GRU", [x, w, w])[1], np.full((1, 1, 1), expected, ml_dtypes.bfloat16))


@pytest.mark.parametrize(
    ("changes", "attributes", "cause"),
    [
        ({4: np.int32([5, 1, 1])}, {}, "sequence_lens"),
        ({4: np.int32([-1, 1, 1])}, {}, "sequence_lens"),
        ({5: np.zeros((1, 1, 2), np.float32)}, {}, "initial_h must have shape"),
        ({7: np.zeros((1, 4), np.float32)}, {}, "P must have shape"),
        ({}, {"hidden_size": 3}, "R must have shape"),
        ({}, {"clip": -1.0}, "clip"),
        ({}, {"activations": ["Tanh"]}, "3 functions"),
        ({}, {"activations": ["Tanh", "Tanh", "Gelu"]}, "Gelu"),
    ],
)
def test_refusals(changes, attributes, cause):
    given = [changes.get(index, value) for index, value in enumerate(operands("LSTM"))]
    with pytest.raises((ExecutionError, ModelError), match=cause):
        run("LSTM", given, **attributes)
