"""Whatever names a value in the result names one that is there, and the right one."""

import numpy as np
import onnx
import pytest

from graphopt.ir.from_proto import model_from_proto
from graphopt.ir.log import Log
from graphopt.ir.to_proto import model_to_proto
from tests.harness import assert_equivalent, ops, optimized, parse

HEADER = '<ir_version: 10, opset_import: ["" : 17, "com.microsoft" : 1, "acme" : 1]>'


def final(model, **options):
    result, again = optimized(model, **options), Log()
    assert optimized(result, again, **options) == result
    assert not again.edits
    return result


def annotate(graph, name, scale):
    if scale not in (name for node in graph.node for name in node.output):
        graph.initializer.append(onnx.numpy_helper.from_array(np.float32(0.5), scale))
    note = graph.quantization_annotation.add(tensor_name=name)
    note.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value=scale)


def annotations(graph):
    notes = graph.quantization_annotation
    return [(note.tensor_name, note.quant_parameter_tensor_names[0].value) for note in notes]


def weights(graph):
    return [tensor.name for tensor in graph.initializer]


def test_an_annotation_and_its_scale_last_as_long_as_their_value():
    model = parse("""g (float[4] x) => (float[4] y) {
        a = Neg(x) b = Neg(a) c = Sin(b) d = Cos(c) y = Identity(d) }""")
    for name in "dcax":
        annotate(model.graph, name, f"{name}_scale")
    graph = final(model).graph
    assert annotations(graph) == [("y", "d_scale"), ("c", "c_scale"), ("x", "x_scale")]
    assert weights(graph) == ["d_scale", "c_scale", "x_scale"]


def test_a_scale_stays_when_its_reader_could_be_folded():
    model = parse("""g (float[4] x) => (float[4] y) {
        s = Constant<value = float {0.5}>() t = Sin(s) y = Pow(x, t) }""")
    annotate(model.graph, "y", "s")
    graph = final(model).graph
    assert annotations(graph) == [("y", "s")]
    assert "s" in [node.output[0] for node in graph.node]


def test_an_annotation_leaves_a_branch_with_its_value():
    model = parse(
        """g (float[4] x) => (float[4] y) { y = If(c) <
          then_branch = t () => (float[4] u) { a = Sin(x) u = Cos(a) },
          else_branch = e () => (float[4] u) { a = Cos(x) u = Sin(a) }> }""",
        c=np.array(True),
    )
    for attribute in model.graph.node[0].attribute:
        annotate(attribute.g, "a", "scale")
    graph = final(model).graph
    assert annotations(graph) == [(graph.node[0].output[0], *weights(graph))]


@pytest.mark.parametrize("options", [{}, {"dtype": "fp16"}, {"opset": 21}])
def test_an_annotation_survives_a_node_that_is_built_anew(options):
    model = parse(
        "g (float[2,8] x) => (float[2,8] y) { a = MatMul(x, w) y = Add(a, b) }", w=(8, 8), b=(8,)
    )
    annotate(model.graph, "y", "scale")
    graph = final(model, **options).graph
    assert annotations(graph) == [("y", "scale")]
    assert "scale" in weights(graph)


def shard(node, *names):
    placement = node.device_configurations.add(configuration_id="pair", pipeline_stage=1)
    for device, name in enumerate(names):
        placement.sharding_spec.add(tensor_name=name, device=[device])


def sharded(node):
    return {
        spec.tensor_name: spec.device[0] for spec in node.device_configurations[0].sharding_spec
    }


def test_sharding_follows_operands_that_are_replaced_or_renamed():
    text = "g (float[2,8] x) => (float[2,8] y) { a = Identity(x) b = MatMul(a, w) y = Identity(b) }"
    model = parse(text, w=(8, 8))
    shard(model.graph.node[1], "a", "w", "b")
    assert sharded(final(model).graph.node[0]) == {"x": 0, "w": 1, "y": 2}


def test_a_fused_node_keeps_only_the_sharding_of_values_that_it_has():
    text = "g (float[2,8] x) => (float[2,8] y) { a = Transpose(x) b = Transpose(a) y = Sub(b, x) }"
    model = parse(text)
    shard(model.graph.node[2], "b", "x", "y")
    assert sharded(final(model).graph.node[-1]) == {"x": 0, "y": 2}
    text = "g (float[2,8] x) => (float[2,8] y) { a = MatMul(x, w) y = Mul(a, two) }"
    model = parse(text, w=(8, 8), two=np.float32(2))
    shard(model.graph.node[0], "x", "a")
    (node,) = final(model).graph.node
    assert sharded(node) == {"x": 0}


def test_a_compiled_graph_keeps_the_names_of_its_operands():
    model = parse(f"""{HEADER} g (float[4] x) => (float[4] y) {{
        a = Identity(x) b = com.microsoft.EPContext(a) y = Identity(b) }}""")
    node = final(model).graph.node[1]
    assert (node.input, node.output) == (["a"], ["b"])


def body(model):
    node = next(node for node in model.graph.node if node.domain)
    return next(attribute.g for attribute in node.attribute if attribute.HasField("g"))


def assert_same_interface(before, after):
    assert (body(after).input, body(after).output) == (body(before).input, body(before).output)


@pytest.mark.parametrize("options", [{}, {"opset": 21}, {"dtype": "fp16"}])
def test_greedy_search_still_finds_the_inputs_of_its_decoder(options):
    model = parse(
        f"""{HEADER} g (int32[B, S] input_ids, int32[1] most) => (int32[B, L] logits_of) {{
        logits_of = com.microsoft.GreedySearch(input_ids, most) <eos_token_id = 99,
          pad_token_id = 0, decoder = d (int32[B, S] input_ids, int32[B, S] position_ids,
            int32[B, T] attention_mask, float[2, B, 1, P, 4] past_0
          ) => (float[B, S, 12] logits, float[2, B, 1, T, 4] present_0) {{
            rows = Gather(table, input_ids) scores = MatMul(rows, head)
            logits = Identity(scores) present_0 = Identity(past_0) }}> }}""",
        table=np.eye(12, dtype=np.float32),
        head=np.roll(np.eye(12, dtype=np.float32), 1, 1),
    )
    result = final(model, **options)
    assert_same_interface(model, result)
    assert_equivalent(model, result, [{"input_ids": np.int32([[3, 5]]), "most": np.int32([6])}])


FOREIGN = {
    "an input hides what a captured copy is of": """a = Identity(x)
        y = acme.Run(x) <body = b (float[4] x) => (float[4] out) { out = Add(x, a) }>""",
    "an output has the name of a later one": """a = Sin(x)
        z = acme.Run(a) <body = b (float[4] v) => (float[4] y) { y = Cos(v) }>
        y = Identity(a) w = Identity(z)""",
    "outputs repeat and pass through": """y = acme.Run(x) <
        body = b (float[4] v) => (float[4] v, float[4] u, float[4] u) { u = Cos(v) }>""",
    "an outer node computes the same": """v = Sin(k)
        y = acme.Run(v) <body = b (float[4] v) => (float[4] u) { s = Sin(k) u = Add(s, v) }>""",
}


@pytest.mark.parametrize("case", FOREIGN)
def test_the_subgraph_of_an_unknown_operator_keeps_its_interface(case):
    outputs = "float[4] y, float[4] w" if "w =" in FOREIGN[case] else "float[4] y"
    model = parse(f"{HEADER} g (float[4] x, float[4] k) => ({outputs}) {{ {FOREIGN[case]} }}")
    result = final(model)
    assert_same_interface(model, result)
    assert body(result).node == body(model).node
    onnx.checker.check_model(result)


def test_a_captured_value_that_became_hidden_is_read_through_a_copy():
    text = FOREIGN["an input hides what a captured copy is of"]
    model = model_from_proto(parse(f"{HEADER} g (float[4] x) => (float[4] y) {{ {text} }}"))
    add = next(node for node in model.walk() if node.op == "Add")
    add.substitute(add.inputs[1], model.graph.inputs[0])
    result = model_to_proto(model)
    copy = result.graph.node[-2]
    assert (copy.op_type, copy.input) == ("Identity", ["x"])
    assert body(result).node[0].input == ["x", copy.output[0]]


def test_weights_stay_in_the_subgraphs_of_an_unknown_operator():
    inner = "(float[N] v) => (float[N] u) { u = Add(v, w) }"
    model = parse(f"""{HEADER} g (float[N] x) => (float[N] y) {{
        y = acme.Run(x) <first = a {inner}, second = b {inner}> }}""")
    for attribute in model.graph.node[0].attribute:
        attribute.g.initializer.append(onnx.numpy_helper.from_array(np.ones(512, "f"), "w"))
    assert [weights(each.g) for each in final(model).graph.node[0].attribute] == [["w"], ["w"]]


def test_a_function_is_not_inlined_if_that_would_rename_what_its_nodes_name():
    model = parse(f"""{HEADER} g (float[4] x) => (float[4] y) {{ y = acme.Wrap(x) }}
        <domain: "acme", opset_import: ["com.microsoft" : 1]>
        Wrap (a) => (b) {{ b = com.microsoft.EPContext(a) }}""")
    assert ops(final(model)) == ["Wrap"]


def test_a_converted_function_describes_only_the_values_that_it_has():
    model = parse(f"""{HEADER} g (float[4] x) => (float[4] y) {{ y = acme.Top(x) }}
        <domain: "acme", opset_import: ["" : 17]>
        Top (a) => (b) {{ c = Sin(a) b = ReduceMax<axes = [0]>(c) }}""")
    for name in ("c", "gone"):
        model.functions[0].value_info.add(name=name).type.tensor_type.elem_type = 1
    (function,) = optimized(model, opset=18, passes=()).functions
    assert [info.name for info in function.value_info] == ["c"]
