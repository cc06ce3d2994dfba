"""A tiny language model with random weights, in a folder as an exporter leaves it."""

import json
from itertools import count
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from tokenizers import Tokenizer, models, pre_tokenizers

VOCABULARY, WIDTH, HEADS, LAYERS, CONTEXT = 2048, 64, 4, 2, 128
SIZE = WIDTH // HEADS
START, END = 1, 2


class _Graph:
    def __init__(self):
        self.nodes, self.weights, self.serial = [], [], count()
        self.rng = np.random.default_rng(0)

    def __getattr__(self, op):
        def add(*inputs, name=None, **attrs):
            output = name or f"{op}{next(self.serial)}"
            self.nodes.append(helper.make_node(op, map(self.named, inputs), [output], **attrs))
            return output

        return add

    def named(self, given):
        if isinstance(given, str):
            return given
        array = np.asarray(given)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.weights.append(numpy_helper.from_array(array, f"w{next(self.serial)}"))
        return self.weights[-1].name

    def linear(self, x, inputs, outputs, has_bias=False):
        y = self.MatMul(x, self.rng.standard_normal((inputs, outputs)) / inputs**0.5)
        return self.Add(y, self.rng.standard_normal(outputs)) if has_bias else y

    def norm(self, x, width):
        power = self.ReduceMean(self.Pow(x, 2.0), [-1])
        unit = self.Div(x, self.Sqrt(self.Add(power, 1e-6)))
        return self.Mul(unit, self.rng.uniform(0.5, 1.5, width))


def decoder_model(groups=2, positions="rotary", window=None, extras=(), slope=0.0):
    """`positions` are rotary, scaled, stretched (by the text's length) or learned.

    `extras` may hold biases, and norms of queries and keys. A `slope` makes old tokens count less.
    """
    g = _Graph()
    table = g.named(g.rng.standard_normal((VOCABULARY, WIDTH)) / 2)
    x = g.Gather(table, "input_ids")
    past, total = (
        g.Gather(g.Shape(name), axis) for name, axis in (("past.0.key", 2), ("attention_mask", 1))
    )
    ages = g.Sub(g.Unsqueeze(g.Range(past, total, 1), [1]), g.Range(0, total, 1))
    seen = g.GreaterOrEqual(ages, 0)
    seen = g.And(seen, g.Less(ages, window)) if window else seen
    seen = g.And(seen, g.Unsqueeze(g.Cast("attention_mask", to=TensorProto.BOOL), [1, 2]))
    bias = g.Mul(g.Cast(ages, to=TensorProto.FLOAT), -slope) if slope else 0.0
    mask, waves = g.Where(seen, bias, -np.inf), None
    if positions == "learned":
        x = g.Add(x, g.Gather(g.rng.standard_normal((CONTEXT, WIDTH)), "position_ids"))
    else:
        waves = _waves(g, positions)
    for layer in range(LAYERS):
        x = g.Add(x, _attention(g, g.norm(x, WIDTH), layer, groups, mask, waves, extras))
        normed = g.norm(x, WIDTH)
        gate, up = (g.linear(normed, WIDTH, 2 * WIDTH) for _ in range(2))
        x = g.Add(x, g.linear(g.Mul(g.Mul(gate, g.Sigmoid(gate)), up), 2 * WIDTH, WIDTH))
    g.MatMul(g.norm(x, WIDTH), g.Transpose(table, perm=[1, 0]), name="logits")

    def caches(stem):
        names = (f"{stem}.{layer}.{kind}" for layer in range(LAYERS) for kind in ("key", "value"))
        return [(name, TensorProto.FLOAT, ["batch", groups, stem, SIZE]) for name in names]

    lengths = {"input_ids": "new", "attention_mask": "present", "position_ids": "new"}
    inputs = [(name, TensorProto.INT64, ["batch", size]) for name, size in lengths.items()]
    logits = "logits", TensorProto.FLOAT, ["batch", "new", VOCABULARY]
    sides = [*inputs, *caches("past")], [logits, *caches("present")]
    infos = ([helper.make_tensor_value_info(*each) for each in side] for side in sides)
    graph = helper.make_graph(g.nodes, "decoder", *infos, g.weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)


def _waves(g, positions):
    places = g.Cast("position_ids", to=TensorProto.FLOAT)
    if positions == "stretched":
        places = g.Mul(places, g.Where(g.Greater(g.ReduceMax(places), 40.0), 0.5, 1.0))
    half = g.Mul(g.Unsqueeze(places, [2]), 100.0 ** -np.linspace(0, 1, SIZE // 2))
    angles = g.Concat(half, half, axis=-1)
    waves = g.Cos(angles), g.Sin(angles)
    waves = [g.Mul(wave, 1.2) for wave in waves] if positions == "scaled" else waves
    return [g.Unsqueeze(wave, [1]) for wave in waves]


def _attention(g, x, layer, groups, mask, waves, extras):
    def heads(number, has_place):
        parted = g.Reshape(
            g.linear(x, WIDTH, number * SIZE, "biases" in extras), [0, 0, number, SIZE]
        )
        parted = g.norm(parted, SIZE) if "norms" in extras and has_place else parted
        turned = g.Transpose(parted, perm=[0, 2, 1, 3])
        if not (has_place and waves):
            return turned
        first, second = (g.Slice(turned, [at], [at + SIZE // 2], [3]) for at in (0, SIZE // 2))
        swapped = g.Concat(g.Neg(second), first, axis=-1)
        return g.Add(g.Mul(turned, waves[0]), g.Mul(swapped, waves[1]))

    def cached(kind, new):
        whole = g.Concat(f"past.{layer}.{kind}", new, axis=2, name=f"present.{layer}.{kind}")
        if groups == HEADS:
            return whole
        batch, length = (g.Shape(whole, start=axis, end=axis + 1) for axis in (0, 2))
        spread = g.Concat(batch, [groups, HEADS // groups], length, [SIZE], axis=0)
        repeated = g.Expand(g.Unsqueeze(whole, [2]), spread)
        return g.Reshape(repeated, g.Concat(batch, [HEADS], length, [SIZE], axis=0))

    keys, values = cached("key", heads(groups, True)), cached("value", heads(groups, False))
    scores = g.MatMul(heads(HEADS, True), g.Transpose(keys, perm=[0, 1, 3, 2]))
    weights = g.Softmax(g.Add(g.Mul(scores, SIZE**-0.5), mask), axis=-1)
    joined = g.Reshape(g.Transpose(g.MatMul(weights, values), perm=[0, 2, 1, 3]), [0, 0, WIDTH])
    return g.linear(joined, WIDTH, WIDTH)


def decoder_folder(folder, template=None, **kind):
    """The word `t7` is the token 7."""
    folder = Path(folder)
    folder.mkdir()
    onnx.save(decoder_model(**kind), folder / "model.onnx")
    tokenizer = Tokenizer(models.WordLevel({f"t{n}": n for n in range(VOCABULARY)}, "t0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"max_position_embeddings": CONTEXT, "bos_token_id": START, "eos_token_id": END}
    (folder / "config.json").write_text(json.dumps(settings))
    if template:
        (folder / "chat_template.jinja").write_text(template)
    return folder


def logits_of(folder, tokens):
    """What the exported model predicts after each token, in one call."""
    session = onnxruntime.InferenceSession(Path(folder, "model.onnx"))
    caches = [each for each in session.get_inputs() if each.name.startswith("past")]
    feeds = {each.name: np.zeros((1, each.shape[1], 0, SIZE), np.float32) for each in caches}
    feeds["input_ids"] = np.array([tokens])
    feeds["attention_mask"] = np.ones_like(feeds["input_ids"])
    feeds["position_ids"] = np.arange(len(tokens))[None]
    return session.run(["logits"], feeds)[0][0]
