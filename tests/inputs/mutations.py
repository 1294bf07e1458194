"""Seeded damage to a valid model and its feeds. Each function changes one thing, in place."""

import numpy as np
from onnx import AttributeProto, ModelProto, TensorProto, defs, helper, numpy_helper

from refonnx.graph.walk import all_nodes, subgraphs
from refonnx.ops.core.schemas import signature_of
from refonnx.values.dtypes import DTYPES_BY_NAME, code_of

INTEGERS = [0, 0, 1, -1, -1, 2, -2, 3, 4, 5, 7, 64, 65, -100, 1000]
INTEGERS += [2**31 - 1, -(2**31), 2**32, 2**40, 2**62, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, 3.0, 1e-30, 1e12, -1e12, 3e38, np.inf, -np.inf, np.nan]
WORDS = ["", "x", "NOTSET", "SAME_UPPER", "linear", "...", "ij,jk", "(", "a\0", "é", "-1", "1e999"]
ODD_FEEDS = [None, "text", b"\xff", 1, 1.5, 2**70, 1j, True, [], [[1], [1, 2]], [None], {}, {1: 2}]
ODD_FEEDS += [{"a": [1.0]}, object(), np.datetime64("2020"), np.zeros(2, "V3"), np.array([None])]
DTYPES = list(DTYPES_BY_NAME.values())
SCHEMAS = sorted(defs.get_all_schemas(), key=lambda schema: (schema.domain, schema.name))


def nodes_of(model):
    return [n for body in (model.graph, *model.functions) for n in all_nodes(body.node)]


def graphs_of(model):
    return [model.graph, *(graph for node in nodes_of(model) for graph in subgraphs(node))]


def tensors_of(model):
    held = [a.t for node in nodes_of(model) for a in node.attribute if a.HasField("t")]
    return [*held, *(tensor for graph in graphs_of(model) for tensor in graph.initializer)]


def with_other_values(rng, x):
    x = x.copy()
    pool = WORDS if x.dtype == object else FLOATS if "float" in x.dtype.name else INTEGERS
    value = np.array(rng.choice(pool), object if x.dtype == object else None).astype(x.dtype)
    x.reshape(-1)[rng.randrange(x.size) if x.size and rng.random() < 0.7 else slice(None)] = value
    return x


def with_other_shape(rng, x):
    shape = list(x.shape)
    axis = rng.randrange(len(shape) + 1)
    match rng.randrange(6):
        case 0:
            shape.insert(axis, rng.choice([0, 1, 1, 2]))
        case 1:
            del shape[axis : axis + 1]
        case 2:
            shape = rng.choice([[], [x.size], shape[::-1]])
        case 3:  # Enormous, and yet it takes no memory.
            shape[axis - 1 : axis or None] = [2**40]
            if x.size and rng.random() < 0.3:
                return np.broadcast_to(x.reshape(-1)[:1].reshape(()), shape)
            shape[rng.randrange(len(shape))] = 0
        case _:
            shape[axis : axis + 1] = [rng.choice([0, 0, 1, 1, 2, 3, 7])]
    filler = x if x.size else np.full(1, "" if x.dtype == object else 0, x.dtype)
    return np.resize(filler, shape) if 0 not in shape else np.empty(shape, x.dtype)


def as_type(x, dtype):
    if x.dtype == object or dtype == np.dtype(object):
        return np.full(x.shape, "1" if dtype == np.dtype(object) else 1).astype(dtype)
    return x.astype(np.complex128).real.astype(dtype)


def with_other_layout(rng, x):
    if not x.ndim or not x.size:
        return x
    reversed_ = x[..., ::-1].copy()[..., ::-1]
    return rng.choice([np.asfortranarray(x), reversed_, np.broadcast_to(x[:1], x.shape)])


def changed(rng, x):
    return rng.choice([with_other_values, with_other_shape] * 3 + [with_other_layout])(rng, x)


def redeclare(model, name, value):
    """Let a changed feed through to the operators."""
    for info in model.graph.input:
        if info.name == name and isinstance(value, np.ndarray):
            info.type.CopyFrom(helper.make_tensor_type_proto(code_of(value.dtype), None))
        elif info.name == name and info.type.HasField("sequence_type"):
            info.type.sequence_type.elem_type.tensor_type.ClearField("shape")


def operand(rng, model, feeds):
    name = rng.choice(list(feeds))
    value = feeds[name]
    if isinstance(value, list):
        feeds[name] = [changed(rng, x) if rng.random() < 0.5 else x for x in value]
    else:
        feeds[name] = changed(rng, value)
    redeclare(model, name, feeds[name])


def shared_dimension(rng, model, feeds):
    """One size changes wherever it occurs, so that the operands still agree."""
    arrays = {name: x for name, x in feeds.items() if isinstance(x, np.ndarray)}
    old, new = rng.choice([n for x in arrays.values() for n in x.shape]), rng.choice([0, 0, 1, 9])
    other = rng.choice([None, None, *(n for x in arrays.values() for n in x.shape)])
    for name, x in arrays.items():
        shape = [new if n == old else n for n in x.shape]
        if 0 in shape:
            feeds[name] = np.empty([2**40 if n and n == other else n for n in shape], x.dtype)
        else:
            feeds[name] = np.resize(x, shape)
        redeclare(model, name, feeds[name])


def element_type(rng, model, feeds):
    old, new = rng.choice(list(feeds.values())).dtype, rng.choice(DTYPES)
    if rng.random() < 0.7:  # A type that the operator takes gets further.
        node = rng.choice(model.graph.node)
        signature = signature_of(node.domain, node.op_type, model.opset_import[0].version)
        index = rng.randrange(len(node.input))
        old, new = feeds[node.input[index]].dtype, rng.choice(signature.input(index).dtypes)
    for name, x in list(feeds.items()):
        if isinstance(x, np.ndarray) and x.dtype == old and rng.random() < 0.9:
            feeds[name] = as_type(x, new)
            redeclare(model, name, feeds[name])
    for output in model.graph.output:
        output.ClearField("type")


def feed(rng, model, feeds):
    name = rng.choice(list(feeds))
    if rng.random() < 0.3:
        rng.choice(model.graph.input).ClearField("type")
    match rng.randrange(5):
        case 0:
            feeds[rng.choice([name + "_", 0, None])] = feeds.pop(name)
        case 1:
            feeds[name] = changed(rng, feeds[name]).tolist()
        case 2:
            feeds[name] = [feeds[name], rng.choice([feeds[name], *ODD_FEEDS])]
        case _:
            feeds[name] = rng.choice(ODD_FEEDS)


def constant(rng, model, feeds):
    tensor = rng.choice(tensors_of(model))
    match rng.randrange(8):
        case 0:
            tensor.dims[:] = [rng.choice(INTEGERS) for _ in range(rng.randrange(4))]
        case 1:
            tensor.data_type = rng.randrange(-1, 32)
        case 2:
            tensor.data_location = TensorProto.EXTERNAL
        case _:
            value = changed(rng, numpy_helper.to_array(tensor))
            if value.size < 10**6:
                tensor.CopyFrom(numpy_helper.from_array(value, tensor.name))


def attribute(rng, model, feeds):
    node = rng.choice(nodes_of(model))
    standard = defs.has(node.op_type, node.domain)
    declared = defs.get_schema(node.op_type, node.domain).attributes if standard else {}
    given = {a.name: a for a in node.attribute}
    name = rng.choice(sorted({*declared, *given}))
    target = given.get(name) or node.attribute.add(name=name, type=int(declared[name].type))
    if rng.random() < 0.1:
        node.attribute.remove(target)
        return
    if rng.random() < 0.03:
        target.type = rng.choice(AttributeProto.AttributeType.values())
    texts = [word.encode() for word in WORDS] + [b"\xff"]
    kind = AttributeProto.AttributeType.Name(target.type)
    pool = {"INT": INTEGERS, "FLOAT": FLOATS, "STRING": texts}[kind.removesuffix("S")]
    if not kind.endswith("S"):
        setattr(target, kind[0].lower(), rng.choice(pool))
        return
    items = getattr(target, kind.lower())
    if not items:
        items.extend(rng.choice(pool) for _ in range(rng.choice([1, 2, 2, 3, 4])))
    elif rng.random() < 0.7:
        items[rng.randrange(len(items))] = rng.choice(pool)
    else:
        items[:] = rng.choice([[], items[1:], [*items, items[0]]])


def wiring(rng, model, feeds):
    nodes = nodes_of(model)
    known = ["", "", "nowhere", *(name for n in nodes for name in (*n.input, *n.output))]
    node = rng.choice(nodes)
    names = rng.choice([node.input, node.input, node.output])
    index = rng.randrange(len(names) + 1)
    replacement = rng.choice([[], [rng.choice(known)], [rng.choice(known)]])
    names[:] = [*names[:index], *replacement, *names[index + rng.choice([0, 1, 1]) :]]


def operator(rng, model, feeds):
    node = rng.choice(nodes_of(model))
    count = len(node.input)
    schema = rng.choice([s for s in SCHEMAS if s.min_input <= count <= s.max_input])
    node.op_type, node.domain = schema.name, schema.domain
    for unknown in [a for a in node.attribute if a.name not in schema.attributes]:
        node.attribute.remove(unknown)
    model.opset_import.add(domain=schema.domain, version=schema.since_version)
    for output in model.graph.output:
        output.ClearField("type")


def opset(rng, model, feeds):
    entry = rng.choice(model.opset_import)
    entry.version = rng.randrange(1, 30) if rng.random() < 0.9 else rng.choice(INTEGERS)


def structure(rng, model, feeds):
    graph = rng.choice(graphs_of(model))
    parts = [graph.node, graph.input, graph.output, graph.initializer, model.functions]
    items = rng.choice([part for part in parts if part])
    index = rng.randrange(len(items))
    if rng.random() < 0.6:
        items.append(items[index])
    if rng.random() < 0.7:
        del items[index]


def declaration(rng, model, feeds):
    graph = rng.choice(graphs_of(model))
    info = rng.choice([*graph.input, *graph.output])
    if rng.random() < 0.3:
        info = graph.value_info.add(name=rng.choice(rng.choice(graph.node).output))
    shape = rng.choice([None, [], [rng.choice([*INTEGERS, "n", None]) for _ in range(2)]])
    declared = helper.make_tensor_type_proto(rng.randrange(30), shape)
    wrap = [helper.make_sequence_type_proto, helper.make_optional_type_proto]
    info.type.CopyFrom(rng.choice(wrap)(declared) if rng.random() < 0.3 else declared)


def damaged_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(len(data) + 1)
        match rng.randrange(10):
            case 0:
                del data[at : at + rng.choice([1, 4, len(data)])]
            case 1:
                data[at:at] = rng.randbytes(rng.randrange(1, 4))
            case _:
                data[at : at + 1] = rng.randbytes(1)
    return bytes(data)


MUTATIONS = [operand] * 7 + [attribute] * 6 + [shared_dimension, element_type, constant] * 2
MUTATIONS += [feed, wiring, wiring, operator, operator, opset, structure, declaration]


def mutate(rng, data, feeds):
    """A damaged model, as a proto or as bytes, its feeds, and the names of what was done."""
    if rng.random() < 0.12:
        return damaged_bytes(rng, data), feeds, ["bytes"]
    model, feeds, done = ModelProto.FromString(data), dict(feeds), []
    wanted = rng.choice([1, 1, 1, 2, 2, 3])
    while len(done) < wanted:
        if any(isinstance(x, np.ndarray) and x.size > 10**8 for x in feeds.values()):
            break  # Another mutation would copy it.
        mutation = rng.choice(MUTATIONS)
        try:
            mutation(rng, model, feeds)
        except Exception:  # The model has no such part, or an earlier mutation took it.
            continue
        done.append(mutation.__name__)
    return model, feeds, done
