from tests.harness import check_rewrite, ops, optimized, parse

HEADER = '<ir_version: 10, opset_import: ["" : 18, "local" : 1]>'
LEAKY = """<domain: "local", opset_import: ["" : 18]>
    Leaky <slope: float = 0.25> (a) => (b) { x = Neg(a) b = LeakyRelu<alpha: float = @slope>(x) }"""


def model(body, *functions):
    return parse(f"{HEADER} g (float[N,3] x) => (float[N,3] y) {{ {body} }} {' '.join(functions)}")


def test_calls_get_their_own_attributes_and_names():
    calls = model("b = local.Leaky<slope = 0.5>(x) y = local.Leaky(b)", LEAKY)
    assert not check_rewrite(
        calls, "y = LeakyRelu<alpha=0.25>(Neg(LeakyRelu<alpha=0.5>(Neg(x))))"
    ).functions


def test_a_function_that_calls_another():
    outer = """<domain: "local", opset_import: ["" : 18, "local" : 1]>
        Outer <k> (a) => (b) { c = local.Leaky<slope: float = @k>(a) b = Exp(c) }"""
    check_rewrite(
        model("y = local.Outer<k = 0.1>(x)", LEAKY, outer), "y = Exp(LeakyRelu<alpha=0.1>(Neg(x)))"
    )


def test_a_body_that_means_something_else_in_the_models_opset_stays():
    old = '<domain: "local", opset_import: ["" : 11]> Soft (a) => (b) { b = Softmax<axis = 0>(a) }'
    assert ops(optimized(model("y = local.Soft(x)", old))) == ["Soft"]


def test_recursion_stays():
    endless = '<domain: "local", opset_import: ["local" : 1]> F (a) => (b) { b = local.F(a) }'
    assert ops(optimized(model("y = local.F(x)", endless))) == ["F"]


def test_functions_that_double_at_each_level_do_not_grow_the_model():
    def level(n):
        body = f"c = local.F{n - 1}(a) b = local.F{n - 1}(c)" if n else "b = Cos(a)"
        return (
            f'<domain: "local", opset_import: ["" : 18, "local" : 1]> F{n} (a) => (b) {{ {body} }}'
        )

    before = model("y = local.F40(x)", *map(level, range(41)))
    assert optimized(before).ByteSize() <= 1.02 * before.ByteSize() + 4096
