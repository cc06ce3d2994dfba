"""The cases that need more than one line."""

import numpy as np
import paddle
from variables import MAJOR, L, fluid, given, ints, per_seq, random, seq, w, words, x


def ranked(source, level=0):
    flow = L.control_flow
    table = flow.lod_rank_table(source, level)
    steps = flow.lod_tensor_to_array(source, table)
    results = [flow.max_sequence_len(table), flow.array_to_lod_tensor(steps, table)]
    return [*results, L.array_length(steps), L.array_read(steps, L.fill_constant([1], "int64", 0))]


def reordered(source, ranked_by, level=0):
    return L.reorder_lod_tensor_by_rank(source, L.control_flow.lod_rank_table(ranked_by, level))


def dynamic_rnn(start="constant", static=None, source=None):
    source = seq(3) if source is None else source
    first = per_seq(4) if start != "constant" else None
    context = {None: lambda: None, "rows": lambda: per_seq(2), "ragged": lambda: seq(2)}[static]()
    rnn = L.DynamicRNN()
    with rnn.block():
        parts = [rnn.step_input(source)]
        if first is None:
            memory = rnn.memory(shape=[4], value=0.25)
        else:
            memory = rnn.memory(init=first, need_reorder=start == "reordered")
        if static:
            visible = rnn.static_input(context)
            parts.append(L.sequence_pool(visible, "sum") if static == "ragged" else visible)
        hidden = L.fc([*parts, memory], 4, act="tanh", bias_attr=random())
        rnn.update_memory(memory, hidden)
        rnn.output(hidden, L.scale(hidden, 2.0))
    hidden, doubled = rnn()
    return hidden, L.sequence_last_step(doubled)


def dynamic_lstm_cell():
    source, other, rnn = L.embedding(words(9), [9, 3]), seq(2), L.DynamicRNN()
    with rnn.block():
        step = L.concat([rnn.step_input(source), rnn.step_input(other)], 1)
        hidden, cell = rnn.memory(shape=[4]), rnn.memory(shape=[4], value=1.0)
        new_hidden, new_cell = L.lstm_unit(step, hidden, cell, 0.5)
        rnn.update_memory(hidden, new_hidden)
        rnn.update_memory(cell, new_cell)
        rnn.output(new_hidden, new_cell)
    return rnn()


def attention_decoder():
    target, encoded, start = seq(3), seq(4, inner=lambda n: [k + 1 for k in n[::-1]]), per_seq(4)
    rnn = L.DynamicRNN()
    with rnn.block():
        word, context = rnn.step_input(target), rnn.static_input(encoded)
        memory = rnn.memory(init=start, need_reorder=True)
        spread = L.sequence_expand(L.fc(memory, 4), context)
        weights = L.sequence_softmax(L.fc(L.concat([context, spread], 1), 1, act="tanh"))
        summary = L.sequence_pool(L.elementwise_mul(context, L.reshape(weights, [-1]), 0), "sum")
        hidden = L.gru_unit(L.fc([summary, word], 12), memory, 12)[0]
        rnn.update_memory(memory, hidden)
        rnn.output(L.softmax(hidden))
    return rnn()


def rnn_over_sentences(inner_rnn=False):
    source, rnn = seq(3, levels=2), L.DynamicRNN()
    with rnn.block():
        sentence, memory = rnn.step_input(source), rnn.memory(init=per_seq(4, level=0))
        summary = dynamic_rnn(source=sentence)[1] if inner_rnn else L.sequence_pool(sentence, "max")
        hidden = L.fc([summary, memory], 4, act="tanh")
        rnn.update_memory(memory, hidden)
        rnn.output(hidden)
    return rnn()


def static_rnn(source):
    rnn = L.StaticRNN()
    with rnn.step():
        step = rnn.step_input(source)
        memory = rnn.memory(shape=[-1, 4], batch_ref=step, init_value=0.5, ref_batch_dim_idx=0)
        hidden = L.fc([step, memory], 4, act="tanh")
        rnn.update_memory(memory, hidden)
        rnn.step_output(hidden)
    return rnn()


def if_else(then, other, sources=None, limit=0.0):
    sources = sources or [x(-5, 3)]
    mask = L.slice(sources[0], [1], [0], [1]) < limit
    choice = L.IfElse(mask)
    for block, side in ((choice.true_block, then), (choice.false_block, other)):
        with block():
            results = side(*[choice.input(source) for source in sources])
            choice.output(*(results if isinstance(results, list) else [results]))
    return choice()


def split_and_merged(source, mask, level=0):
    flow = L.control_flow
    yes, no = flow.split_lod_tensor(source, mask > 0, level)
    return flow.merge_lod_tensor(L.scale(yes, 2.0), L.tanh(no), source, mask > 0, level)


def flag():
    return given([1.0], [-1.0], "float32") > 0


def nested_cond():
    source, outer, inner = x(-2, 3), flag(), given([-1.0], [-1.0], "float32") > 0
    weights = w(3)
    return L.cond(
        outer,
        lambda: L.cond(inner, lambda: source + weights, lambda: source * 3.0),
        lambda: -source,
    )


def counted_loop(step, start, count=None):
    count = given([3], [0], "int64") if count is None else count
    zero = (L if MAJOR == 1 else paddle).zeros([1], "int64")
    return L.while_loop(lambda i, _: i < count, lambda i, y: [i + 1, step(i, y)], [zero, start])


def loop_with_array():
    source, count = x(-2, 3), given([3], [1], "int64")
    index = L.fill_constant([1], "int64", 0)
    array, goes_on = L.array_write(source, index), L.less_than(index, count)
    with L.While(goes_on).block():
        entry = L.fc(L.array_read(array, index), 3, act="tanh")
        L.increment(index)
        L.array_write(entry, index, array)
        L.less_than(index, count, cond=goes_on)
    joined = [L.tensor_array_to_tensor(array, 1, use_stack=stack)[0] for stack in (False, True)]
    return [L.array_read(array, index), L.array_length(array), *joined]


def switch():
    source, result = given([1.0], [5.0], "float32"), L.fill_constant([1], "float32", 7.0)
    with L.Switch() as choice:
        for limit in (0.0, 2.0):
            with choice.case(source < limit):
                L.assign(source + limit, result)
        with choice.default():
            L.assign(source * source, result)
    return result


def overwritten():
    source = x(-2, 3)
    first = L.scale(source, 2.0)
    second = L.tanh(first)
    L.assign(second + source, first)
    return first, second, source


def viterbi(padded=False, labelled=False):
    L.create_parameter([6, 4], "float32", attr=random("crf"))
    if padded:
        options = {"input": x(3, 5, 4), "length": given([[5], [1], [3]], dtype="int64")}
    else:
        options = {"input": seq(4)}
    label = (ints(4, 3, 5) if padded else words(4)) if labelled else None
    return L.crf_decoding(param_attr=fluid.ParamAttr("crf"), label=label, **options)


def click_model():
    tables = [L.embedding(words(9), [9, 3], True, True, 0, random("table")) for _ in range(2)]
    pooled = L.concat([L.sequence_pool(rows, "sum") for rows in tables], 1)
    return L.fc(L.fc(pooled, 4, act="relu"), 2, act="softmax")


def norm(function, source, channels, **options):
    stored = w(channels), w(channels, low=0.5), w(channels), w(channels)
    for statistic in stored[:2]:
        statistic.stop_gradient = True
    return function(source, *stored, **options)


def evaluated(layer, *inputs, **options):
    layer.eval()
    return paddle.utils.flatten(layer(*inputs, **options))


def with_item(target, index, value):
    return paddle.static.setitem(target * 1, index, value)


def changed_in_place(change):
    """The changes show through every name of the tensor."""
    source = x(-2, 3) * 1
    before = source + 0
    changed = change(source)
    paddle.assign(changed + 1, changed)
    return before, source, changed


def listed(*values, dtype="float32"):
    return (L if MAJOR == 1 else paddle).assign(np.array(values, dtype))


def appended():
    source, count = x(-2, 3), given([3], [1], "int64")
    zero = paddle.zeros([1], "int64")
    array = paddle.tensor.array_write(source, zero)

    def step(index, array):
        entry = paddle.tanh(paddle.tensor.array_read(array, index))
        return index + 1, paddle.tensor.array_write(entry, index + 1, array)

    _, array = L.while_loop(lambda index, _: index < count, step, [zero, array])
    return paddle.concat(array, 0), paddle.stack(array, 1), paddle.tensor.array_length(array)
