"""The operators of Paddle 3, in terms of the earlier ones that have converters.

A line reads `names = type inputs -> outputs attributes`. Inputs and outputs are slots, by position.
`@name` is an attribute that has become an input, and `old=new` renames an attribute.
Where the type is `*`, the name stays.
"""

from typing import NamedTuple

_LINES = """
abs acos acosh asin asinh atan atanh ceil cos cosh erf exp expm1 floor log log10 log1p = * X -> Out
log2 logsigmoid reciprocal relu relu6 round rsqrt sigmoid sign silu sin sinh softsign = * X -> Out
sqrt square swish tan tanh tanh_shrink trunc celu elu selu gelu softplus stanh = * X -> Out
thresholded_relu logical_not bitwise_not softmax log_softmax assign share_data flip = * X -> Out
logsumexp p_norm var maxout pixel_shuffle pixel_unshuffle channel_shuffle meshgrid = * X -> Out
unbind is_empty logit broadcast_tensors temporal_shift shard_index = * X -> Out
equal not_equal less_than less_equal greater_than greater_equal elementwise_pow = * X Y -> Out
logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor bmm dot = * X Y -> Out
add = elementwise_add X Y -> Out
subtract = elementwise_sub X Y -> Out
multiply = elementwise_mul X Y -> Out
divide = elementwise_div X Y -> Out
maximum = elementwise_max X Y -> Out
minimum = elementwise_min X Y -> Out
remainder = elementwise_mod X Y -> Out
floor_divide = elementwise_floordiv X Y -> Out
add_n = sum X -> Out
isnan = isnan_v2 X -> Out
isinf = isinf_v2 X -> Out
isfinite = isfinite_v2 X -> Out
hardswish = hard_swish X -> Out
hardsigmoid = hard_sigmoid X -> Out
hardshrink = hard_shrink X -> Out
hardtanh = brelu X -> Out
leaky_relu = * X -> Out negative_slope=alpha
mish = * X -> Out lambda=threshold
softshrink = * X -> Out threshold=lambda
prelu = * X Alpha -> Out
pow = * X -> Out y=factor
scale = * X @scale -> Out
increment = * X -> Out value=step
clip = * X @min @max -> Out
cast = * X -> Out dtype=out_dtype
lerp = * X Y Weight -> Out
where = * Condition X Y -> Out
masked_fill = * X Mask Value -> Out
full = fill_constant -> Out
full_with_tensor = fill_constant @value @shape -> Out
full_like empty_like = fill_any_like X @value -> Out
empty = * @shape -> Out
full_batch_size_like = fill_constant_batch_size_like Input -> Out
assign_value full_int_array = assign_value -> Out value=values
uniform = uniform_random @shape @min @max -> Out
gaussian = gaussian_random @shape -> Out
arange = range Start End Step -> Out
linspace = * Start Stop Num -> Out
eye = * @num_rows @num_columns -> Out
shape shape64 = shape Input -> Out
numel = size Input -> Out
one_hot = one_hot_v2 X @depth -> Out
sequence_mask = * X @maxlen -> Y
reshape = reshape2 X @shape -> Out
transpose = transpose2 X -> Out perm=axis
squeeze = squeeze2 X @axes -> Out
unsqueeze = unsqueeze2 X @axes -> Out
flatten = flatten_contiguous_range X -> Out
concat = * X @axis -> Out
split = * X @sections @axis -> Out
split_with_num = split X @axis -> Out
stack unstack = * X -> Y
tile = * X @repeat_times -> Out
expand = expand_v2 X @shape -> Out
expand_as = expand_as_v2 X Y -> Out
roll = * X @shifts -> Out
repeat_interleave = * X -> Out repeats=Repeats axis=dim
repeat_interleave_with_tensor_index = repeat_interleave X RepeatsTensor -> Out axis=dim
tril triu = tril_triu X -> Out
pad = * X @pad_value -> Out
pad3d = * X @paddings -> Out pad_value=value
embedding = lookup_table_v2 Ids W -> Out sparse=is_sparse
slice = * Input @starts @ends -> Out
strided_slice = * Input @starts @ends @strides -> Out
set_value = * Input @starts @ends @steps -> Out
set_value_with_tensor = set_value Input ValueTensor @starts @ends @steps -> Out
crop = crop_tensor X @shape @offsets -> Out
gather = * X Index @axis -> Out
gather_nd index_sample = * X Index -> Out
index_select = * X Index -> Out axis=dim
take_along_axis = * Input Index -> Result axis=Axis
put_along_axis = * Input Index Value -> Result axis=Axis reduce=Reduce include_self=Include_self
scatter = * X Ids Updates -> Out
scatter_nd_add = * X Index Updates -> Out
masked_select = * X Mask -> Y
nonzero = where_index Condition -> Out
sum = reduce_sum X @dim -> Out keepdim=keep_dim dtype=out_dtype
mean = reduce_mean X @dim -> Out keepdim=keep_dim
max = reduce_max X @dim -> Out keepdim=keep_dim
min = reduce_min X @dim -> Out keepdim=keep_dim
prod = reduce_prod X @dim -> Out keepdim=keep_dim
frobenius_norm = * X @dim -> Out
amax = reduce_amax X -> Out axis=dim keepdim=keep_dim
amin = reduce_amin X -> Out axis=dim keepdim=keep_dim
any = reduce_any X -> Out axis=dim keepdim=keep_dim
all = reduce_all X -> Out axis=dim keepdim=keep_dim
mean_all = mean X -> Out
argmax = arg_max X @axis -> Out
argmin = arg_min X @axis -> Out
topk = top_k_v2 X @k -> Out Indices
argsort = * X -> Out Indices
cumsum = * X @axis -> Out
matmul = matmul_v2 X Y -> Out transpose_x=trans_x transpose_y=trans_y
mv = * X Vec -> Out
bilinear = bilinear_tensor_product X Y Weight Bias -> Out
linear_v2 = * X W Bias -> Out
addmm = * Input X Y -> Out alpha=Alpha beta=Beta
einsum = * Operands -> Out
conv2d conv3d depthwise_conv2d conv3d_transpose = * Input Filter -> Output
conv2d_transpose depthwise_conv2d_transpose = * Input Filter @output_size -> Output
pool2d = * X @ksize -> Out
pool3d = * X -> Out kernel_size=ksize
max_pool2d_with_index max_pool3d_with_index = * X -> Out Mask kernel_size=ksize
unfold = * X -> Y
nearest_interp = nearest_interp_v2 X OutSize SizeTensor Scale -> Out data_format=data_layout
linear_interp = linear_interp_v2 X OutSize SizeTensor Scale -> Out data_format=data_layout
bilinear_interp = bilinear_interp_v2 X OutSize SizeTensor Scale -> Out data_format=data_layout
trilinear_interp = trilinear_interp_v2 X OutSize SizeTensor Scale -> Out data_format=data_layout
bicubic_interp = bicubic_interp_v2 X OutSize SizeTensor Scale -> Out data_format=data_layout
grid_sample = grid_sampler X Grid -> Output
affine_grid = * Theta @output_shape -> Output
prior_box = * Input Image -> Boxes Variances
box_coder = * PriorBox PriorBoxVar TargetBox -> OutputBox
yolo_box = * X ImgSize -> Boxes Scores
box_clip = * Input ImInfo -> Output
roi_align roi_pool psroi_pool = * X ROIs RoisNum -> Out
deformable_conv = * Input Offset Filter Mask -> Output
nms = * Boxes -> KeepBoxesIdxs threshold=iou_threshold
multiclass_nms3 = * BBoxes Scores RoisNum -> Out Index NmsRoisNum
matrix_nms = * BBoxes Scores -> Out Index RoisNum
generate_proposals = generate_proposals_v2 Scores BboxDeltas ImShape Anchors Variances \
    -> RpnRois RpnRoiProbs RpnRoisNum pre_nms_top_n=pre_nms_topN post_nms_top_n=post_nms_topN
distribute_fpn_proposals = * FpnRois RoisNum -> MultiFpnRois MultiLevelRoIsNum RestoreIndex
collect_fpn_proposals = * MultiLevelRois MultiLevelScores MultiLevelRoIsNum \
    -> FpnRois RoisNum post_nms_topn=post_nms_topN
atan2 = * X1 X2 -> Out
dist = * X Y -> Out
unique = * X -> Out Indices Index Counts
partial_concat partial_sum = * X -> Out
multinomial = * X @num_samples -> Out
print = * In -> Out
batch_norm = * X Mean Variance Scale Bias -> Y data_format=data_layout
layer_norm instance_norm = * X Scale Bias -> Y
group_norm = * X Scale Bias -> Y data_format=data_layout
norm = * X -> Out Norm
dropout = * X Seed @dropout_prob -> Out mode=dropout_implementation
rnn = * Input PreState WeightList SequenceLength DropoutState -> Out DropoutState State
sequence_pool = * X -> Out
cross_entropy_with_softmax = softmax_with_cross_entropy Logits Label -> Softmax Loss
sigmoid_cross_entropy_with_logits = * X Label pos_weight -> Out
bce_loss = * X Label -> Out
huber_loss = * X Y -> Out
kldiv_loss = * X Target -> Loss
log_loss = * Predicted Labels -> Loss
nll_loss = * X Label Weight -> Out
label_smooth = * X PriorDist -> Out
fmax = elementwise_fmax X Y -> Out
fmin = elementwise_fmin X Y -> Out
cumprod frame overlap_add fft_r2c fft_c2c fft_c2r as_complex as_real real imag conj = * X -> Out
angle = * X -> Out
complex = * X Y -> Out
stft = * X Window -> Out
diagonal trace diag_embed = * Input -> Out
diag = diag_v2 X -> Out
index_put = * x indices value -> out
index_add = * X Index AddValue -> Out
quantize_linear dequantize_linear = * X Scale ZeroPoint InAccum InState -> Y
fake_quantize_abs_max fake_quantize_dequantize_abs_max = * X -> Out OutScale
fake_channel_wise_quantize_abs_max = * X -> Out OutScale
fake_channel_wise_quantize_dequantize_abs_max = * X -> Out OutScale
fake_quantize_moving_average_abs_max = * X InScale InAccum InState -> Out
fake_quantize_dequantize_moving_average_abs_max = * X InScale InAccum InState -> Out
fake_quantize_range_abs_max = * X InScale Iter -> Out
fake_dequantize_max_abs = * X Scale -> Out
fake_channel_wise_dequantize_max_abs = * X Scales -> Out
moving_average_abs_max_scale = * X InAccum InState -> Out
unpool = * X Indices @output_size -> Out padding=paddings
unpool3d = * X Indices -> Out
select_input = * Mask X -> Out
assert = * Cond Data ->
create_array = * -> Out
array_length = lod_array_length X -> Out
array_read slice_array_dense = read_from_array X I -> Out
array_write = write_to_array Array X I -> Out
array_to_tensor = tensor_array_to_tensor X -> Out
"""
# Attributes that the name implies.
IMPLIED: dict[str, dict[str, object]] = {
    "tril": {"lower": True},
    "shape64": {"dtype": 3},
    "unique": {"is_sorted": True},
}


class Signature(NamedTuple):
    type: str
    inputs: list[str]
    outputs: list[str]
    renames: dict[str, str]


def _signatures() -> dict[str, Signature]:
    table = {}
    for line in _LINES.strip().splitlines():
        names, rest = line.split(" = ")
        (op_type, *inputs), results = map(str.split, rest.split("->"))
        outputs = [word for word in results if "=" not in word]
        renames = dict(word.split("=") for word in results if "=" in word)
        for name in names.split():
            table[name] = Signature(name if op_type == "*" else op_type, inputs, outputs, renames)
    return table


SIGNATURES = _signatures()
