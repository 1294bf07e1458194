"""Models at real sizes, and backends that are functions of whatever model they are given."""

import numpy as np
import onnx.parser
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import refonnx
from refonnx.runtime.violations import without_model_warnings

F16, F32 = np.float16, np.float32
BF16 = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16).type
rng = np.random.default_rng(0)


def reseed():
    """So that a test's data does not depend on which tests ran before it."""
    rng.bit_generator.state = np.random.default_rng(0).bit_generator.state
    return rng


def normal(*shape, t=F32, std=1.0, mean=0.0):
    return (rng.standard_normal(shape) * std + mean).astype(t)


def uniform(*shape, t=F32):
    return rng.random(shape).astype(t)


def info(name, x):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)


def graph(body, feeds, constants=(), outputs="y", opset=21, domain="", functions=""):
    header = f'<ir_version: 10, opset_import: ["" : {opset}{domain}]>'
    model = onnx.parser.parse_model(f"{header} g () => () {{ {body} }} {functions}")
    model.graph.input.extend(info(*item) for item in feeds.items())
    for name, value in dict(constants).items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs.split())
    with without_model_warnings():
        results = refonnx.run(model, feeds)
    for output, value in zip(model.graph.output, results, strict=False):
        output.CopyFrom(info(output.name, value))
    return model, feeds


def ort(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def ort_node(model, node, operands):
    fed = {name: x for name, x in zip(node.input, operands, strict=False) if name}
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    alone = helper.make_graph([node], "node", [info(*item) for item in fed.items()], outputs)
    return ort(helper.make_model(alone, opset_imports=model.opset_import, ir_version=10), fed)


def kernels(after=None, **own):
    """Node by node: `own` kernels, else onnxruntime's. With `after`, a fusion: the own kernels are
    used only for a node that reads the result of that operator."""

    def walk(model, nodes, initializers, values):
        values = values | {t.name: numpy_helper.to_array(t) for t in initializers}
        makers = {name: node.op_type for node in nodes for name in node.output}
        functions = {function.name: function for function in model.functions}
        for node in nodes:
            xs = [values[name] if name else None for name in node.input]
            given = {a.name: helper.get_attribute_value(a) for a in node.attribute}
            if function := functions.get(node.op_type):
                inner = walk(model, function.node, (), dict(zip(function.input, xs, strict=False)))
                ys = [inner[name] for name in function.output]
            elif node.op_type == "If":
                body = given["then_branch" if xs[0] else "else_branch"]
                inner = walk(model, body.node, body.initializer, values)
                ys = [inner[output.name] for output in body.output]
            elif node.op_type == "Loop":
                body, ys = given["body"], xs[2:]
                for trip in range(int(xs[0])):
                    state = zip(
                        (x.name for x in body.input), (np.array(trip), xs[1], *ys), strict=False
                    )
                    inner = walk(model, body.node, body.initializer, values | dict(state))
                    ys = [inner[output.name] for output in body.output[1:]]
            elif node.op_type in own and (after is None or after in map(makers.get, node.input)):
                ys = [np.asarray(own[node.op_type](*xs, **given))]
            else:
                ys = ort_node(model, node, xs)
            values.update(zip(node.output, ys, strict=False))
        return values

    def run(model, feeds):
        values = walk(model, model.graph.node, model.graph.initializer, dict(feeds))
        return [values[output.name] for output in model.graph.output]

    return run


def product(t, k, data=normal):
    return graph(
        "y = MatMul(a, b)", {"a": data(8, k, t=t)}, {"b": (data(k, 16) / k**0.5).astype(t)}
    )


def reduction(operator, x):
    return graph(f"y = {operator}(x, axes)", {"x": x}, {"axes": np.int64([1])})


def conv(x, t=F32, tail=""):
    w = normal(16, x.shape[1], 3, 3, t=t, std=(9 * x.shape[1]) ** -0.5)
    return graph(f"c = Conv(x, w) {tail}" if tail else "y = Conv(x, w)", {"x": x}, {"w": w})


def mlp(t, width, layers):
    body, weights, read = "", {}, "x"
    for i in range(layers):
        weights[f"w{i}"] = normal(width, width, t=t, std=(2 / width) ** 0.5)
        weights[f"b{i}"] = normal(width, t=t, std=0.5)
        made = "y" if i == layers - 1 else f"h{i}"
        body += f"m{i} = MatMul({read}, w{i}) a{i} = Add(m{i}, b{i}) {made} = Relu(a{i}) "
        read = made
    return graph(body, {"x": normal(8, width, t=t)}, weights)
