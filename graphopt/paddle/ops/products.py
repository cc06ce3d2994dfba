"""Matrix products."""

from graphopt.ir.graph import Value
from graphopt.paddle.call import Call, Result, converts
from graphopt.paddle.emitter import Emitter, rank


def transposed(b: Emitter, x: Value, wanted: bool) -> Value:
    return b.move_axis(x, -1, -2) if wanted and rank(x) > 1 else x


def _flat_product(b: Emitter, x: Value, kept: int, matrix: Value) -> Value:
    """The axes of `x` after the first `kept` count as one."""
    if kept != rank(x) - 1:
        merged = b.product(b.sizes(x, kept))
        x = b.Flatten(x, axis=1) if kept == 1 else b.reshape(x, *b.sizes(x, 0, kept), merged)
    return b.MatMul(x, matrix)


@converts("mul", lod="X")
def mul(op: Call, b: Emitter) -> Result:
    y, kept, rows = op.input("Y"), op.integer("x_num_col_dims", 1), op.integer("y_num_col_dims", 1)
    product = _flat_product(b, op.input(), kept, y if rank(y) == 2 else b.Flatten(y, axis=rows))
    if rank(y) == rows + 1:
        return product
    return b.reshape(product, *b.sizes(product, 0, kept), *b.sizes(y, rows))


@converts("fc", lod="Input")
def fully_connected(op: Call, b: Emitter) -> Result:
    y = _flat_product(b, op.input("Input"), op.integer("in_num_col_dims", 1), op.input("W"))
    y = b.Add(y, b.flat(bias)) if (bias := op.optional("Bias")) else y
    return b.Relu(y) if op.choice("activation_type", ("", "relu"), "") else y


@converts("matmul", "matmul_v2", "bmm")
def matmul(op: Call, b: Emitter) -> Result:
    names = ("transpose_X", "transpose_Y") if op.type == "matmul" else ("trans_x", "trans_y")
    operands = []
    for slot, name in zip("XY", names, strict=True):
        # The first version turns a vector into a matrix before it transposes.
        if op.type == "matmul" and op.flag(name) and rank(op.input(slot)) == 1:
            raise op.unsupported(name)
        operands.append(transposed(b, op.input(slot), op.flag(name)))
    return op.with_lod_of_rows(b.times(b.MatMul(*operands), op.number("alpha", 1)))


@converts("mv", lod="X")
def matrix_by_vector(op: Call, b: Emitter) -> Result:
    return b.MatMul(op.input(), op.input("Vec"))


@converts("linear_v2", lod="X")
def linear(op: Call, b: Emitter) -> Result:
    weights = transposed(b, op.input("W"), op.flag("transpose_weight"))
    return b.Add(b.MatMul(op.input(), weights), op.input("Bias"))


@converts("addmm")
def add_product(op: Call, b: Emitter) -> Result:
    product = b.times(b.MatMul(op.input("X"), op.input("Y")), op.number("Alpha", 1))
    return b.Add(product, b.times(op.input("Input"), op.number("Beta", 1)))


@converts("dot")
def dot(op: Call, b: Emitter) -> Result:
    """Early versions keep the summed axis."""
    x = op.input()
    keeps = len(op.declared().shape) == rank(x)
    return b.ReduceSum(b.Mul(x, op.input("Y")), axes=[rank(x) - 1], keepdims=int(keeps))


@converts("cos_sim", lod="X")
def cosine(op: Call, b: Emitter) -> Result:
    x, y = (b.Flatten(op.input(slot), axis=1) for slot in "XY")
    lengths = b.Mul(b.ReduceL2(x, axes=[1]), b.ReduceL2(y, axes=[1]))
    return b.Div(b.ReduceSum(b.Mul(x, y), axes=[1]), lengths)


@converts("bilinear_tensor_product", lod="X")
def bilinear(op: Call, b: Emitter) -> Result:
    terms = b.Mul(b.MatMul(op.input(), op.input("Weight")), op.input("Y"))
    y = b.Transpose(b.ReduceSum(terms, axes=[2], keepdims=0), perm=[1, 0])
    return b.Add(y, bias) if (bias := op.optional("Bias")) else y


@converts("einsum")
def einsum(op: Call, b: Emitter) -> Result:
    return b.Einsum(*op.inputs("Operands"), equation=str(op.attr("equation")))
