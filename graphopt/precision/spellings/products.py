"""Spells products and lookups in their forms."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphopt.ir import dtypes
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rewriter import Rewriter
from graphopt.precision.forms import BLOCK, BLOCKS, ProductForm, Scheme
from graphopt.precision.kernels import Kernel, for_input, needs_own_weights
from graphopt.precision.layer import Calibration
from graphopt.precision.layers.matrices import Matrix, Product
from graphopt.precision.layers.products import Products
from graphopt.precision.methods.smoothing import Preparation, hadamard
from graphopt.precision.spellings.matrices import Stored, stored_weights

_IN_FLOAT, _ROUNDS_INPUT_TO_INT8 = 1, 4  # values of `accuracy_level`
_SMALLEST_RANGE = np.float32(1e-20)


class _Input(NamedTuple):
    data: Value
    zero: Value | None = None
    scale: Value | float = 1.0
    row_scales: Value | None = None


def write_products(
    rewriter: Rewriter,
    chosen: Sequence[tuple[Products, ProductForm | None]],
    calibration: Calibration,
) -> None:
    for index, (layer, form) in enumerate(chosen):
        if form is None:
            continue
        calibration.progress(f"round the weights: layer {index + 1} of {len(chosen)}")
        stored = stored_weights(layer, index, form, calibration)
        kernel = layer.kernel(form.scheme, calibration)
        assert kernel is not None
        first = layer.products[0].node if layer.products else layer.lookups[0]
        with rewriter.edit(
            "quantize_product" if layer.products else "quantize_table", first
        ) as build:
            inputs: dict[object, _Input] = {}
            for matrix, tensors in zip(layer.matrices, stored, strict=True):
                weights = _Weights(build, matrix, tensors, form, kernel)
                for product in matrix.products:
                    _move_to(build, product.node)
                    key = product.data, product.node.graph
                    if key not in inputs:
                        rows = _rows(build, product)
                        given = _input(build, rows, form, kernel, layer.inputs)
                        inputs[key] = _paired(build, given) if kernel is Kernel.PAIRS else given
                    result = weights.product(product, inputs[key])
                    rewriter.replace(product.result, _as_before(build, product, result))
                for node in matrix.lookups:
                    _move_to(build, node)
                    rewriter.replace(node.output, weights.rows(node.inputs[1]))
        for domain in sorted({node.domain for node in build.nodes} - {""}):
            rewriter.add_import(domain)


def _move_to(build: Builder, node: Node) -> None:
    build.graph, build.position = node.graph, node.position


def _rows(build: Builder, product: Product) -> Value:
    x = product.data
    return build.Transpose(x, perm=[0, *range(2, x.rank or 0), 1]) if product.is_of_pixels else x


def _as_before(build: Builder, product: Product, rows: Value) -> Value:
    last = (product.data.rank or 0) - 1
    return build.Transpose(rows, perm=[0, last, *range(1, last)]) if product.is_of_pixels else rows


def _input(build: Builder, x: Value, form: ProductForm, kernel: Kernel, width: int) -> _Input:
    each, last = for_input(form, kernel).preparation, (x.rank or 1) - 1
    x = x if each.centre is None else build.Sub(x, each.centre)
    x = _mixed(build, x if each.gains is None else build.Mul(x, each.gains), each, last, width)
    if form.scheme is Scheme.DYNAMIC:
        data, scale, zero = build.node("DynamicQuantizeLinear", [x], outputs=3).outputs
        return _Input(data, zero, scale)
    if form.scheme is Scheme.STATIC:
        low, high = form.limits
        step = (high - low) / 255
        zero = build.constant(round(-low / step), dtypes.UINT8)
        return _Input(build.QuantizeLinear(x, np.float32(step), zero), zero, step)
    if form.scheme is Scheme.BY_TOKEN:
        ranges = build.ReduceMax(build.Abs(x), axes=[last])
        # A true integer kernel multiplies by 0 whatever levels a row of zeros gets from 0 / 0.
        if kernel is not Kernel.SCALED_INTEGERS:
            ranges = build.Max(ranges, _SMALLEST_RANGE)
        zero = build.constant(128, dtypes.UINT8)
        data = build.QuantizeLinear(build.Div(x, ranges), np.float32(1 / 127), zero)
        return _Input(data, zero, 1 / 127, ranges)
    return _Input(x)


def _paired(build: Builder, given: _Input) -> _Input:
    """OpenVINO wants one DequantizeLinear for all products that read the input."""
    data = build.DequantizeLinear(given.data, build.constant(given.scale, dtypes.FLOAT), given.zero)
    return given._replace(data=data)


def _mixed(build: Builder, x: Value, preparation: Preparation, last: int, width: int) -> Value:
    block, kept = preparation.block, [0] * last
    if not block:
        return x
    blocks = build.Reshape(x, shape=[*kept, width // block, block])
    return build.Reshape(build.MatMul(blocks, hadamard(block)), shape=[*kept, width])


def _hinders_fusion(product: Product, bias: Value | None) -> bool:
    """onnxruntime makes no MatMulNBits before a Relu or a Clip, or of a Gemm that adds rows."""
    user = product.result.only_user
    after = "Add" if product.addend is not None else user.op if user else ""
    return after in ("Relu", "Clip") or (after == "Add" and bias is None)


class _Weights:
    """They stay in the graph that held the floats, so that branches still share them."""

    def __init__(
        self, build: Builder, matrix: Matrix, stored: Stored, form: ProductForm, kernel: Kernel
    ) -> None:
        self.build, self.matrix, self.stored, self.form = build, matrix, stored, form
        self.must_be_fused = needs_own_weights(form.scheme, kernel, build.target)
        owner = matrix.products[0].node if self.must_be_fused else matrix.weight
        build.graph, name = owner.graph, matrix.weight.name
        self.levels = build.constant(stored.levels, name=f"{name}.levels")
        self.scales = build.constant(stored.scales, name=f"{name}.scales")
        self.block = form.fitted.size if form.fitted else BLOCK
        self.zeros = stored.zeros and build.constant(stored.zeros, name=f"{name}.zeros")
        if stored.units is not None:  # the runtime multiplies them as it loads the model
            units = build.constant(stored.units, name=f"{name}.units")
            self.scales = build.Mul(build.Cast(self.scales, to=dtypes.FLOAT), units)
        self.kernel, self.is_packed = kernel, kernel is Kernel.BLOCKS
        self.operand = self.levels
        if matrix.products and not self.is_packed:
            self.operand = self._operand()

    def _operand(self) -> Value:
        """The runtime does these steps once, as it loads the model."""
        build = self.build
        if self.form.scheme in BLOCKS:
            return build.DequantizeLinear(self.levels, self.scales, axis=0, block_size=BLOCK)
        levels = build.Transpose(self.levels, perm=[1, 0]) if self.matrix.lookups else self.levels
        if self.kernel in (Kernel.INTEGERS, Kernel.SCALED_INTEGERS):
            return levels
        if self.kernel in (Kernel.DEQUANTIZE, Kernel.PAIRS):
            zeros = np.zeros(self.matrix.shape[1], np.int8)
            return build.DequantizeLinear(levels, self.scales, zeros, axis=1)
        widened = build.Mul(build.Cast(levels, to=dtypes.FLOAT), self.scales)
        gains = self.form.preparation.gains
        if gains is None or for_input(self.form, self.kernel).preparation.gains is not None:
            return widened
        return build.Mul(widened, gains[:, None])

    def product(self, product: Product, given: _Input) -> Value:
        build, bias = self.build, self._bias(product)
        if self.is_packed:
            inputs, outputs = self.matrix.shape
            attrs = {"K": inputs, "N": outputs, "bits": self.form.bits, "block_size": self.block}
            attrs["accuracy_level"] = _ROUNDS_INPUT_TO_INT8 if self.form.rounds_input else _IN_FLOAT
            result = self._own_operator(given.data, self.levels, self.scales, self.zeros, **attrs)
        elif self.kernel is Kernel.SCALED_INTEGERS:
            result, bias = self._scaled_product(given, bias)
        elif self.kernel is Kernel.INTEGERS:
            result = self._integer_product(given)
        else:
            result = build.MatMul(given.data, self.operand)
            result = result if given.row_scales is None else build.Mul(result, given.row_scales)
        result = result if bias is None else build.Add(result, bias)
        if self.must_be_fused and _hinders_fusion(product, bias):
            result = build.Sum(result)  # a copy that onnxruntime does not drop
            result.pinned = True
        return result if product.addend is None else build.Add(result, product.addend)

    def _own_operator(self, *inputs: object, **attrs: int) -> Value:
        domain, _, op_type = self.kernel.value.rpartition(".")
        return self.build.node(op_type, inputs, attrs, domain=domain).output

    def _scaled_product(self, given: _Input, bias: Value | None) -> tuple[Value, Value | None]:
        """With the bias that is left to add, since the kernel would scale it with the rows."""
        if given.row_scales is None:
            scale = given.scale if isinstance(given.scale, Value) else np.float32(given.scale)
            operands = given.data, self.operand, scale, self.scales, given.zero, None, bias
            return self._own_operator(*operands), None
        assert not isinstance(given.scale, Value)
        scales = self.stored.scales.numpy() * np.float32(given.scale)
        result = self._own_operator(given.data, self.operand, given.row_scales, scales, given.zero)
        return result, bias

    def _integer_product(self, given: _Input) -> Value:
        build = self.build
        sums = build.Cast(
            build.MatMulInteger(given.data, self.operand, given.zero), to=dtypes.FLOAT
        )
        if isinstance(given.scale, Value):
            # This is the spelling that runtimes make one kernel of.
            return build.Mul(sums, build.Mul(given.scale, self.scales))
        result = build.Mul(sums, self.stored.scales.numpy() * np.float32(given.scale))
        return result if given.row_scales is None else build.Mul(result, given.row_scales)

    def _bias(self, product: Product) -> Value | None:
        old, shift = product.bias, self.stored.shift
        if old is not None and old.array is not None:
            bias = old.array.reshape(-1) + (0 if shift is None else shift)
            return self.build.constant(bias, name=old.name)
        name = f"{self.matrix.weight.name}.shift"
        return None if shift is None else self.build.constant(shift, name=name)

    def rows(self, ids: Value) -> Value:
        build, each, last = self.build, self.form.preparation, ids.rank or 0
        levels = build.Cast(build.Gather(self.levels, ids), to=dtypes.FLOAT)
        width = self.matrix.shape[0]
        # OpenCV 4 takes what it gathers from a vector for a column, so it gets a column at once.
        scales = build.Gather(build.Unsqueeze(self.scales, axes=[1 + self.is_packed]), ids)
        if self.is_packed:
            levels = build.Sub(self._unpacked(levels, last + 1, self.block), self._zeros_of(ids))
        rows = build.Mul(levels, scales)
        if self.is_packed:
            rows = build.Reshape(rows, shape=[*[0] * last, width])
        rows = _mixed(build, rows, each, last, width)
        return rows if each.gains is None else build.Mul(rows, each.gains)

    def _zeros_of(self, ids: Value) -> Value:
        build, last = self.build, ids.rank or 0
        if self.zeros is None:
            return build.constant(2 ** (self.form.bits - 1), dtypes.FLOAT)
        count, packed = self.matrix.shape[0] // self.block, build.Gather(self.zeros, ids)
        zeros = self._unpacked(build.Cast(packed, to=dtypes.FLOAT), last, count + count % 2)
        zeros = build.Slice(zeros, starts=[0], ends=[count], axes=[last])
        return build.Unsqueeze(zeros, axes=[last + 1])

    def _unpacked(self, packed: Value, axis: int, count: int) -> Value:
        """The last axis, which then holds so many numbers."""
        build = self.build
        if self.form.bits != 4:
            return packed
        high = build.Floor(build.Div(packed, np.float32(16)))
        halves = build.Sub(packed, build.Mul(high, np.float32(16))), high
        pairs = build.Concat(*(build.Unsqueeze(v, axes=[axis + 1]) for v in halves), axis=axis + 1)
        return build.Reshape(pairs, shape=[*[0] * axis, count])
