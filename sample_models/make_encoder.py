"""Writes encoder.onnx: a transformer encoder of two layers, spelled as torch exports it."""

from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

LAYERS, WORDS, POSITIONS, WIDTH, HEADS = 2, 200, 128, 32, 4

rng, nodes, weights, seen = np.random.default_rng(0), [], [], Counter()


def weight(name, *shape, mean=0.0):
    array = rng.normal(mean, 0.15, shape).astype(np.float32)
    weights.append(numpy_helper.from_array(array, name))
    return name


def module(path):
    """Adds nodes under a module's name. A number or a list becomes a Constant node."""

    def add(op, *inputs, **attributes):
        names = [x if isinstance(x, str) else add("Constant", value=tensor(x)) for x in inputs]
        stem = f"/{path}/{op}"
        name = f"{stem}_{seen[stem]}" if seen[stem] else stem
        seen[stem] += 1
        nodes.append(helper.make_node(op, names, [f"{name}_output_0"], name, **attributes))
        return f"{name}_output_0"

    return add


def tensor(numbers):
    dtype = np.float32 if isinstance(numbers, float) else np.int64
    return numpy_helper.from_array(np.array(numbers, dtype))


def size(op, x, axis):
    """x.size(axis), ready for a Concat."""
    return op("Unsqueeze", op("Gather", op("Shape", x), axis, axis=0), [0])


def linear(path, x, inner, outer):
    op, name = module(path), path.replace("/", ".")
    product = op("MatMul", x, weight(f"{name}.weight", inner, outer))
    return op("Add", weight(f"{name}.bias", outer), product)


def layer_norm(path, x):
    op, name = module(path), path.replace("/", ".")
    centered = op("Sub", x, op("ReduceMean", x, axes=[-1]))
    variance = op("ReduceMean", op("Pow", centered, 2.0), axes=[-1])
    normed = op("Div", centered, op("Sqrt", op("Add", variance, 1e-5)))
    scaled = op("Mul", normed, weight(f"{name}.weight", WIDTH, mean=1))
    return op("Add", scaled, weight(f"{name}.bias", WIDTH))


def attention(path, x, mask):
    op = module(path)

    def heads(name):
        y = linear(f"{path}/{name}", x, WIDTH, WIDTH)
        shape = op("Concat", size(op, y, 0), size(op, y, 1), [HEADS], [WIDTH // HEADS], axis=0)
        return op("Transpose", op("Reshape", y, shape), perm=[0, 2, 1, 3])

    q, k, v = heads("q"), heads("k"), heads("v")
    scores = op("MatMul", q, op("Transpose", k, perm=[0, 1, 3, 2]))
    scores = op("Div", scores, (WIDTH // HEADS) ** 0.5)
    kept = op("Cast", op("Unsqueeze", op("Unsqueeze", mask, [1]), [2]), to=TensorProto.FLOAT)
    scores = op("Add", scores, op("Mul", op("Sub", 1.0, kept), -10000.0))
    mixed = op("Transpose", op("MatMul", op("Softmax", scores, axis=-1), v), perm=[0, 2, 1, 3])
    shape = op("Concat", size(op, mixed, 0), size(op, mixed, 1), [WIDTH], axis=0)
    return linear(f"{path}/out", op("Reshape", mixed, shape), WIDTH, WIDTH)


def layer(path, x, mask):
    op = module(path)
    x = layer_norm(f"{path}/norm1", op("Add", x, attention(f"{path}/attn", x, mask)))
    h = linear(f"{path}/up", x, WIDTH, 4 * WIDTH)
    gelu = op("Mul", op("Mul", h, op("Add", op("Erf", op("Div", h, 2**0.5)), 1.0)), 0.5)
    return layer_norm(f"{path}/norm2", op("Add", x, linear(f"{path}/down", gelu, 4 * WIDTH, WIDTH)))


embed = module("embed")
words = embed("Gather", weight("embed.words", WORDS, WIDTH), "input_ids")
places = weight("embed.positions", POSITIONS, WIDTH)
hidden = embed("Add", words, embed("Slice", places, [0], size(embed, "input_ids", 1), [0], [1]))
for index in range(LAYERS):
    hidden = layer(f"layer.{index}", hidden, "attention_mask")
nodes[-1].output[0] = "hidden_state"

inputs = [
    helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "sequence"])
    for name in ("input_ids", "attention_mask")
]
output = helper.make_tensor_value_info(
    "hidden_state", TensorProto.FLOAT, ["batch", "sequence", WIDTH]
)
graph = helper.make_graph(nodes, "encoder", inputs, [output], weights)
model = helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", 14)])
onnx.save(model, Path(__file__).with_name("encoder.onnx"))
