"""The detectors that mark centers or corners as peaks in a heatmap."""

from boxwright.decoding.heatmap import centers, corners

DETECTORS = {
    "cornernet": corners.CORNERNET,
    "centripetalnet": corners.CENTRIPETALNET,
    "centernet-triplets": corners.TRIPLETS,
    "centernet": centers.CENTERNET,
    "centerface": centers.CENTERFACE,
}
