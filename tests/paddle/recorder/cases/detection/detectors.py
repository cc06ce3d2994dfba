"""Boxes to feed, operators that have no function of Paddle's, and the ends of some detectors."""

import numpy as np
import paddle
import variables
from paddle.base.layer_helper import LayerHelper
from variables import MAJOR, RNG, F, V, given, numbers, pos, w, x


def boxes(*shape, span=8.0, sides=(2.0, 8.0), whole=False):
    """Their corners lie within `span`. A side below 0 turns a box inside out."""

    def fill(sizes, _):
        low = numbers([*sizes[:-1], 2], 0, span)
        both = np.concatenate([low, low + numbers(low.shape, *sides)], -1)
        return both.round() if whole else both

    return variables._feed([*shape, 4], "float32", fill)


def ragged_boxes(span=8.0, sides=(2.0, 8.0)):
    def fill(sizes, _):
        low = numbers([sizes[0], 2], 0, span)
        return np.concatenate([low, low + numbers(low.shape, *sides)], -1)

    return variables._feed([4], "float32", fill, 1, lambda counts: [n + 1 for n in counts])


def stepped(*shape, low=0, high=5, step=0.25):
    """With many ties."""
    return variables._feed(shape, "float32", lambda sizes, _: RNG.randint(low, high, sizes) * step)


def floats(first, second=None):
    return given(first, second, "float32")


def operator(kind, inputs, outputs, **attrs):
    """`outputs` has the type of each slot. Paddle 3 takes inputs and attributes in this order."""
    if MAJOR == 3:
        return getattr(paddle._C_ops, kind)(*inputs.values(), *attrs.values())
    helper = LayerHelper(kind)
    made = {slot: helper.create_variable_for_type_inference(t) for slot, t in outputs.items()}
    inputs = {slot: each for slot, each in inputs.items() if each is not None}
    helper.append_op(type=kind, inputs=inputs, outputs=made, attrs=attrs)
    return list(made.values())


def nms(places, scores, counts=None, version="3", **changes):
    attrs = {"score_threshold": 0.2, "nms_top_k": -1, "keep_top_k": -1, "nms_threshold": 0.3}
    attrs.update(normalized=True, nms_eta=1.0, background_label=-1)
    outputs = [("Out", "float32"), ("Index", "int32"), ("NmsRoisNum", "int32")]
    inputs = {"BBoxes": places, "Scores": scores, "RoisNum": counts}
    kind, slots = f"multiclass_nms{version}", dict(outputs[: int(version or 1)])
    return operator(kind, inputs, slots, **attrs | changes)


def matrix(places, scores, threshold=0.2, post=0.1, top=-1, keep=-1, **options):
    return V.matrix_nms(places, scores, threshold, post, top, keep, return_index=True, **options)


def proposal_inputs(batch, image):
    anchors = boxes(2, 3, 2, sides=(1.0, 8.0))
    return pos(batch, 2, 2, 3), x(batch, 8, 2, 3), image, anchors, pos(2, 3, 2, 4)


def proposals(before, after, *rest, batch=-1, **options):
    inputs = proposal_inputs(batch, x(batch, 2, low=9, high=14))
    return V.generate_proposals(*inputs, before, after, *rest, return_rois_num=True, **options)


def first_proposals():
    inputs = proposal_inputs(2, floats([[12, 14, 2], [13, 10, 0.5]]))
    return operator(
        "generate_proposals",
        dict(zip(("Scores", "BboxDeltas", "ImInfo", "Anchors", "Variances"), inputs, strict=True)),
        {"RpnRois": "float32", "RpnRoiProbs": "float32", "RpnRoisNum": "int32"},
        pre_nms_topN=10,
        post_nms_topN=6,
        nms_thresh=0.5,
        min_size=3.0,
        eta=1.0,
    )


def distributed(rois, counts=None, **options):
    levels, restore, numbers = V.distribute_fpn_proposals(
        rois, 2, 5, 4, 8, rois_num=counts, **options
    )
    return [*levels, restore, *(numbers or [])]


def collected(limit):
    inputs = {
        "MultiLevelRois": [boxes(5), boxes(4)],
        "MultiLevelScores": [pos(5, 1), pos(4, 1)],
        "MultiLevelRoIsNum": [given([2, 3]), given([3, 1])],
    }
    outputs = {"FpnRois": "float32", "RoisNum": "int32"}
    return operator("collect_fpn_proposals", inputs, outputs, post_nms_topN=limit)


def priors(kind, inputs, **attrs):
    slots = ("Anchors" if kind == "anchor_generator" else "Boxes", "Variances")
    outputs = dict.fromkeys(slots, "float32")
    return operator(kind, inputs, outputs, variances=[0.1, 0.1, 0.2, 0.2], **attrs)


def partial(kind, start, length):
    inputs = {"X": [x(-2, 5), x(-2, 5), x(-2, 5)]}
    return operator(kind, inputs, {"Out": "float32"}, start_index=start, length=length)


def ssd():
    feature, image = x(-1, 2, 2, 3), x(-1, 1, 8, 12)
    anchors, variances = V.prior_box(feature, image, [3.0], [5.0], [2.0], flip=True)
    moves = F.conv2d(feature, w(16, 2, 1, 1)).transpose([0, 2, 3, 1]).reshape([0, -1, 4])
    scores = F.conv2d(feature, w(12, 2, 1, 1)).transpose([0, 2, 3, 1]).reshape([0, -1, 3])
    flat = [each.reshape([-1, 4]) for each in (anchors, variances)]
    decoded = V.box_coder(*flat, moves, "decode_center_size")
    scores = F.softmax(scores).transpose([0, 2, 1])
    return nms(decoded, scores, background_label=0, nms_top_k=12, keep_top_k=9)


def faster_rcnn():
    """Proposals, pooled from the level of their size, then refined for each class."""
    rois, _, counts = proposals(10, 6, 0.6, 1.0)
    levels, restore, numbers = V.distribute_fpn_proposals(rois, 2, 4, 3, 4, rois_num=counts)
    pooled = [
        V.roi_align(x(-1, 2, 8 >> level, 8 >> level), each, number, 2, 0.5 ** (level + 1))
        for level, (each, number) in enumerate(zip(levels, numbers, strict=True))
    ]
    features = paddle.gather(paddle.concat(pooled), restore).flatten(1)
    refined = rois.unsqueeze(1) + paddle.tanh(features @ w(8, 12)).reshape([-1, 3, 4]) * 0.4
    return nms(refined, F.softmax(features @ w(8, 3)), counts, keep_top_k=5)


def rt_detr():
    """Deformable attention, then the best pairs of a query and a class."""
    places = F.sigmoid(x(-1, 5, 4))
    grid = places[:, :, None, :2] + x(-1, 5, 3, 2) * 0.1 * places[:, :, None, 2:]
    sampled = F.grid_sample(x(-1, 4, 3, 3), 2 * grid - 1, align_corners=False)
    scores = F.sigmoid((sampled * F.softmax(x(-1, 1, 5, 3))).sum(-1).transpose([0, 2, 1]) @ w(4, 3))
    scores, index = paddle.topk(scores.flatten(1), 4, axis=-1)
    images = paddle.arange(end=paddle.shape(scores)[0]).unsqueeze(-1).tile([1, 4])
    chosen = paddle.gather_nd(places, paddle.stack([images.astype("int64"), index // 3], -1))
    labels = (index % 3).unsqueeze(-1).astype("float32")
    return paddle.concat([labels, scores.unsqueeze(-1), chosen], -1).reshape([-1, 6])
