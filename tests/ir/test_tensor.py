import numpy as np
import pytest
from onnx import helper, numpy_helper

from graphopt.errors import GraphoptError
from graphopt.ir import dtypes
from graphopt.ir.tensor import LARGE, Span, Tensor


def in_message(message):
    return Tensor(message.data_type, tuple(message.dims), source=message)


def in_file(array, path):
    path.write_bytes(b"abc" + numpy_helper.from_array(array).raw_data + b"xyz")
    span = Span(path, 3, path.stat().st_size - 6)
    return Tensor(dtypes.from_numpy(array.dtype), array.shape, span=span)


@pytest.mark.parametrize(
    "name", ["FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16", "INT64", "INT32", "UINT8", "INT4", "BOOL"]
)
@pytest.mark.parametrize("shape", [(3, 5), (), (0, 2)])
def test_every_way_of_storing_gives_the_same_tensor(name, shape, tmp_path):
    dtype = helper.TensorProto.DataType.Value(name)
    array = np.resize([1, 0, 5, 2], shape).astype(helper.tensor_dtype_to_np_dtype(dtype))
    raw = numpy_helper.from_array(array)
    tensors = [
        Tensor.of(array),
        in_message(raw),
        in_message(helper.make_tensor("t", dtype, shape, array.ravel())),
        in_file(array, tmp_path / "weights"),
    ]
    for tensor in tensors:
        np.testing.assert_array_equal(tensor.numpy(), array, strict=True)
        assert b"".join(tensor.chunks()) == raw.raw_data
        assert (tensor.nbytes, tensor.head(6)) == (len(raw.raw_data), raw.raw_data[:6])
    assert len({tensor.key() for tensor in tensors}) == 1


@pytest.mark.parametrize(
    ("dtype", "listed", "expected"),
    [
        (dtypes.INT8, [-128, 127, 255], np.int8([-128, 127, -1])),
        (dtypes.UINT8, [0, 255, -1], np.uint8([0, 255, 255])),
        (dtypes.BOOL, [0, 1, 1], np.bool_([False, True, True])),
    ],
)
def test_small_integers_are_the_low_bits_of_the_listed_ones(dtype, listed, expected):
    message = helper.TensorProto(data_type=dtype, dims=[3], int32_data=listed)
    np.testing.assert_array_equal(in_message(message).numpy(), expected, strict=True)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (np.float32([0.0]), np.float32([-0.0])),
        (np.float32([0]), np.int32([0])),
        (np.zeros((2, 3)), np.zeros((3, 2))),
        (np.array(["ab", "c"], object), np.array(["a", "bc"], object)),
    ],
)
def test_tensors_that_look_alike_have_different_keys(a, b):
    assert Tensor.of(a).key() != Tensor.of(b).key()


def test_a_transposed_view_is_written_in_its_own_order():
    array = np.arange(6).reshape(2, 3).T
    assert b"".join(Tensor.of(array).chunks()) == array.copy().tobytes()


def test_a_large_tensor_stays_in_its_file_and_only_its_hash_outlives_that(tmp_path):
    array, path = np.ones(LARGE, np.uint8), tmp_path / "weights"
    tensor = in_file(array, path)
    assert tensor.numpy() is not tensor.numpy()
    tensor.remember()
    path.write_bytes(b"short")
    assert tensor.key() == Tensor.of(array).key()
    with pytest.raises(GraphoptError, match="weights is truncated"):
        list(tensor.chunks())
