"""Recurrent layers and CRF decoding.

The layers of Paddle 1 take inputs that are projected already, and give each step's cell state.
ONNX's GRU and LSTM can do neither, so those become a Scan.
"""

from collections.abc import Callable

from graphopt.ir import dtypes
from graphopt.ir.graph import Value
from graphopt.paddle import lod
from graphopt.paddle.bindings import Dense
from graphopt.paddle.call import Call, Result, converts
from graphopt.paddle.emitter import Emitter, fixed_size
from graphopt.paddle.ops.sequences import unpadded

# In the order of the numbers that gru_unit has for them.
_ACTIVATIONS = {"identity": "Identity", "sigmoid": "Sigmoid", "tanh": "Tanh", "relu": "Relu"}
# For each mode of `rnn`: ONNX's operator, and where Paddle keeps each of its gates.
_LAYERS = {
    "LSTM": ("LSTM", (0, 3, 1, 2)),
    "GRU": ("GRU", (1, 0, 2)),
    "RNN_TANH": ("RNN", (0,)),
    "RNN_RELU": ("RNN", (0,)),
}


def _activation(op: Call, b: Emitter, name: str, default: str) -> Callable[[Value], Value]:
    options = _ACTIVATIONS | dict(enumerate(_ACTIVATIONS.values()))
    op_type = options[op.choice(name, options, default)]
    return lambda x: b.node(op_type, [x]).output


def _parts(b: Emitter, x: Value, width: int, count: int) -> list[Value]:
    return [b.cut(x, index * width, (index + 1) * width, axis=1) for index in range(count)]


def _biased(op: Call, b: Emitter, width: int) -> Value:
    x, bias = op.input("Input"), op.optional("Bias")
    return x if bias is None else b.Add(x, b.cut(bias, 0, width, axis=1))


def _start(op: Call, b: Emitter, slot: str, batch: lod.TimeMajor, width: int) -> Value:
    return op.optional(slot) or b.full(0, op.input("Input").dtype, b.size(batch.counts, 0), width)


def _gru_cell(op: Call, b: Emitter) -> Callable[[Value, Value], dict[str, Value]]:
    """The weight is declared [H, 3H], but holds an [H, 2H] matrix and then an [H, H] one."""
    width, weights = fixed_size(op.input("Weight"), 0), b.flat(op.input("Weight"))
    for_gates = b.reshape(b.cut(weights, 0, 2 * width**2), width, 2 * width)
    for_candidate = b.reshape(b.cut(weights, 2 * width**2), width, width)
    gate = _activation(op, b, "gate_activation", "sigmoid")
    activate, keeps = _activation(op, b, "activation", "tanh"), op.flag("origin_mode")

    def cell(x: Value, before: Value) -> dict[str, Value]:
        gates = gate(b.Add(b.cut(x, 0, 2 * width, axis=1), b.MatMul(before, for_gates)))
        update, reset = _parts(b, gates, width, 2)
        kept = b.Mul(reset, before)
        candidate = activate(b.Add(b.cut(x, 2 * width, axis=1), b.MatMul(kept, for_candidate)))
        base, goal = (candidate, before) if keeps else (before, candidate)
        results = {"Hidden": b.Add(base, b.Mul(update, b.Sub(goal, base))), "ResetHiddenPrev": kept}
        return results | ({"Gate": b.Concat(gates, candidate, axis=1)} if op.wants("Gate") else {})

    return cell


@converts("gru_unit")
def gru_unit(op: Call, b: Emitter) -> Result:
    x = _biased(op, b, fixed_size(op.input("Weight"), 1))
    return _gru_cell(op, b)(x, op.input("HiddenPrev"))


@converts("gru", out="Hidden", lod="Input")
def gru(op: Call, b: Emitter) -> Result:
    width, cell = fixed_size(op.input("Weight"), 0), _gru_cell(op, b)
    (offsets,) = op.lod("Input")
    batch = lod.TimeMajor(b, offsets, op.flag("is_reverse"))
    start, steps = _start(op, b, "H0", batch, width), batch.pad(_biased(op, b, 3 * width))
    _, hidden = b.scan([start], [steps], lambda state, x: [cell(x[0], state[0])["Hidden"]] * 2)
    return batch.unpad(hidden)


@converts("lstm")
def lstm(op: Call, b: Emitter) -> Result:
    weights, (offsets,) = op.input("Weight"), op.lod("Input")
    width, batch = fixed_size(weights, 0), lod.TimeMajor(b, offsets, op.flag("is_reverse"))
    gate = _activation(op, b, "gate_activation", "sigmoid")
    squash_cell = _activation(op, b, "cell_activation", "tanh")
    squash_candidate = _activation(op, b, "candidate_activation", "tanh")
    peepholes = _parts(b, op.input("Bias"), width, 7)[4:] if op.flag("use_peepholes", True) else []

    def peeking(x: Value, cell: Value, index: int) -> Value:
        return gate(b.Add(x, b.Mul(cell, peepholes[index])) if peepholes else x)

    def step(states: list[Value], items: list[Value]) -> list[Value]:
        hidden, cell = states
        candidate, enter, keep, leave = _parts(
            b, b.Add(items[0], b.MatMul(hidden, weights)), width, 4
        )
        added = b.Mul(squash_candidate(candidate), peeking(enter, cell, 0))
        cell = b.Add(added, b.Mul(cell, peeking(keep, cell, 1)))
        hidden = b.Mul(peeking(leave, cell, 2), squash_cell(cell))
        return [hidden, cell, hidden, cell][: 3 + op.wants("Cell")]

    starts = [_start(op, b, slot, batch, width) for slot in ("H0", "C0")]
    stacked = b.scan(starts, [batch.pad(_biased(op, b, 4 * width))], step)[2:]
    results = (op.with_lod(batch.unpad(each), "Input") for each in stacked)
    return dict(zip(("Hidden", "Cell"), results, strict=False))


@converts("lstm_unit")
def lstm_unit(op: Call, b: Emitter) -> Result:
    before = op.input("C_prev")
    enter, keep, leave, candidate = _parts(b, op.input(), fixed_size(op.input(), 1) // 4, 4)
    kept = b.Mul(b.Sigmoid(b.Add(keep, op.number("forget_bias", 0))), before)
    cell = b.Add(kept, b.Mul(b.Sigmoid(enter), b.Tanh(candidate)))
    return {"C": cell, "H": b.Mul(b.Sigmoid(leave), b.Tanh(cell))}


@converts("rnn")
def padded_rnn(op: Call, b: Emitter) -> Result:
    """The weights come in pairs, for input and state, by layer and direction; then the biases."""
    op.ignore("input_size", "seed", "DropoutState")
    if op.number("dropout_prob", 0) and not op.flag("is_test"):
        raise op.unsupported("dropout_prob")
    mode, width = op.choice("mode", _LAYERS), op.integer("hidden_size")
    (op_type, order), sides = _LAYERS[mode], 1 + op.flag("is_bidirec")
    attrs = {
        "hidden_size": width,
        "direction": "bidirectional" if sides == 2 else None,
        "linear_before_reset": 1 if mode == "GRU" else None,
        "activations": ["Relu"] * sides if mode == "RNN_RELU" else None,
    }
    given, states, x = op.inputs("WeightList"), op.inputs("PreState"), op.input("Input")
    counts = op.optional("SequenceLength")

    def stacked(first: int) -> Value:
        tensors = [given[first + 2 * side] for side in range(sides)]
        gates = [[b.cut(each, i * width, (i + 1) * width) for i in order] for each in tensors]
        return b.Concat(*(b.Unsqueeze(b.Concat(*g, axis=0), axes=[0]) for g in gates), axis=0)

    finals, layers = [], op.integer("num_layers", 1)
    for layer in range(layers):
        first, first_bias = 2 * sides * layer, 2 * sides * (layers + layer)
        biases = b.Concat(stacked(first_bias), stacked(first_bias + 1), axis=1)
        starts = [b.cut(state, sides * layer, sides * (layer + 1)) for state in states]
        steps = counts and b.cast(counts, dtypes.INT32)
        inputs = [x, stacked(first), stacked(first + 1), biases, steps, *starts]
        x, *final = b.node(op_type, inputs, attrs, outputs=1 + len(states)).outputs
        x = b.Reshape(b.Transpose(x, perm=[0, 2, 1, 3]), shape=[0, 0, sides * width])
        finals.append(final)
    last = [b.Concat(*each, axis=0) for each in zip(*finals, strict=True)]
    if counts is not None:
        # ONNX ends an empty sequence on zeros, and Paddle on the state that it started with.
        filled = b.Unsqueeze(b.Greater(counts, 0), axes=[1])
        last = [b.Where(filled, *pair) for pair in zip(last, states, strict=True)]
    return {"Out": x, "State": last}


@converts("crf_decoding", out="ViterbiPath")
def crf_decoding(op: Call, b: Emitter) -> Result:
    emission, counts, label = op.input("Emission"), op.optional("Length"), op.optional("Label")
    ragged = unpadded(b, emission, counts) if counts else Dense(emission, op.lod("Emission"))
    (offsets,) = ragged.lod
    path = _best_path(b, ragged.value, offsets, op.input("Transition"))
    if label is not None:
        wanted = unpadded(b, label, counts).value if counts else label
        path = b.Cast(b.Equal(path, wanted), to=dtypes.INT64)
    if counts is None:
        return op.with_lod(path, "Emission")
    return lod.padded(b, b.flat(path), offsets, b.size(emission, 1))


def _best_path(b: Emitter, emission: Value, offsets: Value, transition: Value) -> Value:
    """Viterbi. The first two rows of `transition` score the first and the last tag."""
    batch, moves = lod.TimeMajor(b, offsets), b.cut(transition, 2)
    scores, stay = batch.pad(emission), b.count_to(b.size(transition, 1))

    def advance(states: list[Value], items: list[Value]) -> list[Value]:
        (best,), (score, valid) = states, items
        options = b.Add(b.Unsqueeze(best, axes=[2]), moves)
        better = b.Add(b.ReduceMax(options, axes=[1], keepdims=0), score)
        came_from = b.ArgMax(options, axis=1, keepdims=0)
        return [b.Where(valid, better, best), b.Where(valid, came_from, stay)]

    def retrace(states: list[Value], items: list[Value]) -> list[Value]:
        return [b.GatherElements(items[0], states[0], axis=1)] * 2

    first = b.Add(b.pick(scores, 0), b.pick(transition, 0))
    later = [b.cut(each, 1) for each in (scores, b.Unsqueeze(batch.valid, axes=[2]))]
    best, sources = b.scan([first], later, advance)
    last = b.ArgMax(b.Add(best, b.pick(transition, 1)), axis=1)
    return batch.unpad(b.scan([last], [sources], retrace, reverse=True)[1])
