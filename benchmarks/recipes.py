"""onnxruntime's stock ways to quantize. Each takes a model, the result's path and input sets."""

import logging
from functools import partial

import onnx
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

logging.disable(logging.INFO)  # its quantizer of blocks logs every node

# Weights of seven bits, since eight saturate on x86 without VNNI.
_WEIGHTS = {"per_channel": True, "reduce_range": True}
_OPSET_FOR_CHANNELS = 13


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, input_sets):
        self.rest = iter(input_sets)

    def get_next(self):
        return next(self.rest, None)


def _preprocessed(model, path):
    quantization.quant_pre_process(model, path, skip_symbolic_shape=True)
    return path


def _dynamic(source, result, _):
    # Convolutions are slower in this form than in float.
    operators = ["MatMul", "Gather"]
    quantization.quantize_dynamic(_preprocessed(source, result), result, operators, **_WEIGHTS)


def _static(source, result, input_sets):
    model = onnx.load(_preprocessed(source, result))
    if next(each.version for each in model.opset_import if not each.domain) < _OPSET_FOR_CHANNELS:
        onnx.save(onnx.version_converter.convert_version(model, _OPSET_FOR_CHANNELS), result)
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        result, result, _Reader(input_sets), activation_type=unsigned, **_WEIGHTS
    )


def _blocks(bits, source, result, _):
    model = onnx.load(_preprocessed(source, result))
    in_int8 = 4
    quantizer = MatMulNBitsQuantizer(
        model, bits=bits, block_size=32, is_symmetric=True, accuracy_level=in_int8
    )
    quantizer.process()
    quantizer.model.save_model_to_file(str(result))


RECIPES = {
    "dynamic": _dynamic,
    "static": _static,
    "8-bit blocks": partial(_blocks, 8),
    "4-bit blocks": partial(_blocks, 4),
}
