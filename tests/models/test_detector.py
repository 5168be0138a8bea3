"""torchvision's Faster R-CNN, whose shapes depend on what it finds, against ONNX Runtime.

It has a trained ResNet-18 beneath seeded random heads, and looks at a photograph.
"""

import numpy as np
import pytest
import timm
import torch
from sklearn.datasets import load_sample_image
from support import assert_agrees, reference
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.ops import box_iou


def build():
    torch.manual_seed(0)
    backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    trained = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True)
    backbone.body.load_state_dict(trained.state_dict(), strict=False)
    sizes = {"min_size": 96, "max_size": 128, "rpn_pre_nms_top_n_test": 60}
    model = FasterRCNN(backbone, 3, rpn_post_nms_top_n_test=50, box_score_thresh=0.2, **sizes)
    for head in model.rpn.head.cls_logits, model.roi_heads.box_predictor.cls_score:
        head.weight.data *= 3  # so that the scores are not all alike
    return model.eval()


@pytest.fixture(scope="module")
def detector(folder):
    model, path = build(), folder / "faster_rcnn.onnx"
    pictures = [
        np.float32(load_sample_image(name)[:384:4, :512:4] / 255).transpose(2, 0, 1)
        for name in ("china.jpg", "flower.jpg")
    ]
    sample = [torch.tensor(pictures[0])]
    with torch.no_grad():
        if not path.exists():
            torch.onnx.export(model, (sample,), path, input_names=["picture"], dynamo=False)
        kept = len(model(sample)[0]["boxes"])
        model.roi_heads.nms_thresh = 1
        assert 20 <= kept < len(model(sample)[0]["boxes"]), "some boxes must be suppressed"
    return path, pictures


def test_faster_rcnn(detector, device, f16):
    path, pictures = detector
    runner = device.runner(path, f16)
    for picture in pictures:
        actual, expected = runner.run([picture]), reference(path, {"picture": picture})
        assert len(expected[0]) >= 20
        if f16:  # rounding reorders scores that are close, and so may keep a few other boxes
            overlaps = box_iou(torch.tensor(expected[0]), torch.tensor(actual[0])).numpy()
            assert (overlaps.max(1) > 0.95).mean() >= 0.9
            continue
        for ours, theirs in zip(actual, expected, strict=True):
            assert_agrees(ours, theirs)
    assert not runner._last_plan.host_nodes
