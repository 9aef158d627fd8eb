"""Properties of a model that affect only the config that is written for it."""

from dataclasses import dataclass

# The frameworks' default limits on the boxes of one image.
DARKNET_MAX_BOXES = 200
TENSORFLOW_MAX_BOXES = 100


@dataclass(frozen=True)
class ExportSettings:
    coarse_first: bool = False  # the config lists the coarsest level first
    region_layer: bool = False  # darknet's [region] layer, whose anchors are in cells
    two_stage: bool = False  # the anchors belong to a region proposal network
