"""Label assignment and the grid fit, beside torchvision's matcher and a YOLO request."""

from functools import partial
from importlib.util import find_spec

import numpy as np

import boxwright
from benchmarks.measuring import (
    COLUMNS,
    Connection,
    print_table_header,
    report_speedup,
    report_time_ratio,
)
from boxwright.anchors.assigners import build_assigner
from boxwright.anchors.input_boxes import convert_table_boxes
from boxwright.anchors.options import AnchorOptions
from boxwright.anchors.plan import build_plan
from boxwright.anchors.source import read_source
from boxwright.limits import Limits
from tests.servers import run_server


def build_torchvision_matcher(boxes):
    """The number of positives. Each input size's anchors are made once, outside the timing."""
    import torch
    from torchvision.models.detection import _utils, image_list, retinanet
    from torchvision.ops import box_iou

    locations, anchors = boxes.locations, {}
    corners = np.vstack(
        [locations.centers - boxes.sizes / 2, locations.centers + boxes.sizes / 2]
    ).T
    images = []
    for image in np.unique(locations.image_indices):
        size = tuple(int(-(-side // 32) * 32) for side in locations.input_sizes[::-1, image])
        if size not in anchors:
            maps = [torch.empty(1, 1, *(-(-n // 2**level) for n in size)) for level in range(3, 8)]
            batch = image_list.ImageList(torch.empty(1, 1, *size), [size])
            (anchors[size],) = retinanet._default_anchorgen()(batch, maps)
        images.append(
            (torch.tensor(corners[locations.image_indices == image]).float(), anchors[size])
        )
    matcher = _utils.Matcher(0.5, 0.4, allow_low_quality_matches=True)
    return lambda: sum(int((matcher(box_iou(*image)) >= 0).sum()) for image in images)


def report_assigner_speed(inputs):
    plan = build_plan(AnchorOptions.parse_values({"model": "retinanet", "split": "all"}))
    options, model = plan.options, plan.model
    dataset = read_source(inputs.get_voc_zip("voc_bccd"), "", options, Limits(), lambda *_: None)
    boxes = convert_table_boxes(dataset.table, model.input_size, plan.resize)
    boxes = boxes.select_boxes(np.flatnonzero(boxes.image_indices < 60))
    ours, theirs = (
        partial(build_assigner(boxes, model.matcher), model),
        build_torchvision_matcher(boxes),
    )
    np.testing.assert_allclose(sum(ours().positive_count_per_level), theirs(), rtol=0.01)
    report_speedup(
        "60 images of BCCD, RetinaNet assignment",
        ours,
        "torchvision's matcher",
        theirs,
        100,
        rounds=1,
    )


def report_input_size_cost(inputs):
    """The default `by_input_size` rows, on a dataset with many small boxes."""
    fit = partial(boxwright.fit_anchors, inputs.get_voc_zip("voc_widerface"))
    for model in ("yolov5", "retinanet"):
        ours, without = partial(fit, model=model), partial(fit, model=model, compare_input_sizes=[])
        case = f"WIDER FACE, {model}, with by_input_size"
        report_time_ratio(case, ours, "without it", without, 1.2, rounds=2)


def run_suite(inputs):
    print_table_header("Assignment and grids", *COLUMNS)
    if find_spec("torchvision"):
        report_assigner_speed(inputs)
    report_input_size_cost(inputs)
    with run_server() as server:
        post, body = Connection(server).post, inputs.get_voc_zip("voc2007").read_bytes()
        yolo = partial(post, "/anchors", body)
        for model in ("retinanet", "faster-rcnn", "ssd300", "efficientdet", "ssd-mobilenet"):
            ours = partial(post, f"/anchors?model={model}", body)
            report_time_ratio(
                f"VOC 2007, {model} request", ours, "the yolov4 request", yolo, 5, rounds=2
            )
