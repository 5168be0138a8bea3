"""Box suppression and detection."""

import numpy as np
from flatbuffers import flexbuffers

from .base import case, f32, normal, sigmoid


def suppress(boxes, scores, most, overlap, low):
    kept = []
    for i in np.argsort(-scores, kind="stable"):
        sides = np.minimum(boxes[kept, 2:], boxes[i, 2:]) - np.maximum(
            boxes[kept, :2], boxes[i, :2]
        )
        shared, areas = sides.clip(0).prod(1), (boxes[:, 2:] - boxes[:, :2]).prod(1)
        if scores[i] >= low and (shared / (areas[kept] + areas[i] - shared) <= overlap).all():
            kept.append(i)
    return kept[:most]


@case
def suppression(g):
    """The first two boxes overlap by exactly the threshold, and the last score equals the other."""
    boxes = g.input(f32([[0, 0, 1, 1], [0, 0, 1, 2], [5, 5, 6, 6], [8, 8, 9, 9]]))
    inputs = boxes, g.input(f32([0.6, 0.7, 0.9, 0.25])), 3, 0.5, 0.25
    g.op("NON_MAX_SUPPRESSION_V4", *inputs, gives=([2, 1, 0], 2))
    g.op("NON_MAX_SUPPRESSION_V5", *inputs, 0.0, gives=([2, 1, 0], [0.9, 0.7, 0], 2))


@case
def detection(g):
    codes, scores = normal(1, 24, 4), sigmoid(normal(1, 24, 4, seed=1))
    anchors = np.concatenate([normal(24, 2) / 8, np.ones((24, 2), f32)], 1)
    centres = codes[0, :, :2] / f32([10, 8]) + anchors[:, :2]
    halves = np.exp(codes[0, :, 2:] / f32([5, 4])) / 2
    boxes, real = np.concatenate([centres - halves, centres + halves], 1), scores[0, :, 1:]
    low = float(real.max())
    options = {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0, "num_classes": 3}
    options |= {"max_detections": 4, "nms_iou_threshold": 0.5, "detections_per_class": 2}
    inputs = g.input(codes), g.input(scores), anchors
    for is_regular, each, threshold in (
        (False, 2, 0.3),
        (True, 1, 0.3),
        (True, 1, low),
        (True, 1, 2.0),
    ):
        if is_regular:
            pairs = [
                (i, c) for c in range(3) for i in suppress(boxes, real[:, c], 2, 0.5, threshold)
            ]
            pairs = sorted(pairs, key=lambda pair: -real[pair])[:4]
        else:
            kept = suppress(boxes, real.max(1), 4, 0.5, threshold)
            pairs = [(i, c) for i in kept for c in np.argsort(-real[i])[:each]]
        rows = np.zeros((1, 4 * each, 6), f32)
        for k, (i, c) in enumerate(pairs):
            rows[0, k] = *boxes[i], c, real[i, c]
        options |= {"use_regular_nms": is_regular, "max_classes_per_detection": each}
        custom = bytes(flexbuffers.Dumps(options | {"nms_score_threshold": threshold}))
        gives = rows[..., :4], rows[..., 4], rows[..., 5], [len(pairs) / each]
        g.op("TFLite_Detection_PostProcess", *inputs, custom=custom, gives=gives)
