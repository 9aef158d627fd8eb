"""Each framework's label assignment, which decides the anchors that train on a box."""

from collections.abc import Callable
from functools import partial

from boxwright.anchors.assigners.assign_result import AssignResult
from boxwright.anchors.assigners.cell_assigner import CellAssigner
from boxwright.anchors.input_boxes import InputBoxes
from boxwright.models.matchers import Matcher
from boxwright.models.spec import ModelSpec


def build_assigner(boxes: InputBoxes, matcher: Matcher) -> Callable[[ModelSpec], AssignResult]:
    """Build a function that assigns `boxes`, which need locations, to any anchors of one model."""
    if matcher.name in ("darknet", "yolov5"):
        return CellAssigner(boxes, uses_neighbor_cells=matcher.name == "yolov5").assign_targets
    from boxwright.anchors.assigners.iou_assigner import assign_targets  # YOLO jobs do not need it

    return partial(assign_targets, boxes)
