"""The current anchors: those of `compare`, of the config, or of the preset."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from boxwright.anchors.evaluation.metrics import evaluate_anchors
from boxwright.anchors.input_boxes import InputBoxes
from boxwright.anchors.plan import AnchorPlan
from boxwright.errors import Notice, OptionError
from boxwright.geometry.boxes import FloatArray
from boxwright.models.anchor_generators import AnchorGenerator
from boxwright.models.spec import ModelSpec

_MAX_SIDE_FACTOR = 1.5  # of the input's side: some default [region] anchors exceed the image
_MIN_IOU_FACTOR = 2  # the gain in mean IoU that shows integer anchors to be in cells


def build_current_model(
    plan: AnchorPlan, boxes: InputBoxes, warnings: list[Notice]
) -> ModelSpec | None:
    """Return the model with its current anchors in input pixels, or None if it has none."""
    model, compared = plan.model, plan.options.compare
    if isinstance(compared, AnchorGenerator):
        return model.replace_generator(compared)
    if compared:
        masks = model.compute_masks(len(compared))
        levels = tuple(
            replace(level, mask=mask) for level, mask in zip(model.levels, masks, strict=True)
        )
        model = replace(model, anchors=tuple(compared), levels=levels)
    elif not plan.options.config or model.anchor_generator or model.export.region_layer:
        return model if model.anchors else None
    elif not model.anchors:
        return None
    by_level = zip(model.strides, model.anchors_by_level, strict=True)
    scaled = [(w * stride, h * stride) for stride, anchors in by_level for w, h in anchors]
    if not _is_in_cells(model, scaled, boxes):
        return model.replace_anchors(compared) if compared else model
    if model.export.region_layer:
        message = f"compare was read in cells of {model.strides[0]} px, as in a [region] layer."
        warnings.append(Notice("anchors_in_cells", message))
        return model.replace_anchors(scaled)
    name = "compare" if compared else "config"
    in_pixels = ", ".join(f"{width:g},{height:g}" for width, height in scaled)
    raise OptionError(
        "invalid_option",
        f"The anchors of {name} (largest side {np.max(model.anchors):g}) are in cells, and "
        f"{model.name} expects input pixels. Multiply each by its level's stride and give them as "
        "compare, or give model=yolov2 for the anchors of a [region] layer.",
        [name],
        [{"compare": in_pixels}],
    )


def _is_in_cells(model: ModelSpec, scaled: list[tuple[float, float]], boxes: InputBoxes) -> bool:
    """Whether the model's anchors are in cells. `scaled` has them times their levels' strides."""
    is_too_large = np.max(scaled) > _MAX_SIDE_FACTOR * max(model.input_size)
    if is_too_large or not all(model.anchors_by_level):
        return False
    is_fractional = bool((np.array(model.anchors) % 1).any())
    # Sizes in pixels ascend from level to level. This test holds even if the boxes are tiny.
    areas = [np.prod(anchors, axis=1) for anchors in model.anchors_by_level]
    scaled_areas = [area * stride**2 for area, stride in zip(areas, model.strides, strict=True)]
    if is_fractional and _is_ascending(scaled_areas) and not _is_ascending(areas):
        return True
    pixel_iou, cell_iou = (
        evaluate_anchors(boxes, candidate).fit.mean_iou
        for candidate in (model, model.replace_anchors(scaled))
    )
    return cell_iou > pixel_iou * (1 if is_fractional else _MIN_IOU_FACTOR)


def _is_ascending(level_areas: list[FloatArray]) -> bool:
    return all(finer.max() <= coarser.min() for finer, coarser in pairwise(level_areas))
