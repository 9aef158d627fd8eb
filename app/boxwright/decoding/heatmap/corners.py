"""The detectors that pair a top-left corner with a bottom-right corner of the same class."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from boxwright.decoding.candidates import CORNER_SCORES, Boxes, find_true_indices, pool_candidates
from boxwright.decoding.coordinates import CoordinateTransform
from boxwright.decoding.diagnostics.heatmap_checks import check_offsets
from boxwright.decoding.heatmap import centers
from boxwright.decoding.heatmap.map_detector import DEFAULTS, MapDetector
from boxwright.decoding.heatmap.peaks import Peaks
from boxwright.decoding.heatmap.views import MapView
from boxwright.geometry.boxes import (
    BoolMask,
    FloatArray,
    IndexArray,
    clip_coordinates,
    compute_areas,
    compute_centers,
    compute_sizes,
)
from boxwright.tensors.binding import TensorSpec

_HEATMAP_TL = TensorSpec("heatmap_tl", aliases=("tl_heat",), is_heatmap=True)
_HEATMAP_BR = TensorSpec("heatmap_br", aliases=("br_heat",), is_heatmap=True)
_OFFSET_TL = TensorSpec("offset_tl", (2,), ("tl_regr", "tl_off"))
_OFFSET_BR = TensorSpec("offset_br", (2,), ("br_regr", "br_off"))
_TAG_TL = TensorSpec("tag_tl", (1,), ("tl_tag", "tl_emb"))
_TAG_BR = TensorSpec("tag_br", (1,), ("br_tag", "br_emb"))
_SHIFT_TL = TensorSpec("shift_tl", (2,), ("tl_centripetal_shift",))
_SHIFT_BR = TensorSpec("shift_br", (2,), ("br_centripetal_shift",))
_OFFSET_CENTER = replace(centers.OFFSET, optional=False)
_CORNER_SPECS = (_HEATMAP_TL, _HEATMAP_BR, _OFFSET_TL, _OFFSET_BR)

# The central region is smaller for a box whose area in pixels exceeds these.
_CENTRIPETAL_LARGE_AREA, _TRIPLET_LARGE_AREA = 3500, 22_500
_MAX_OVERHANG = 5  # pixels outside the image, exclusive
_PAIR_CHUNK_SIZE = 1 << 18


class _PairedCorners(NamedTuple):
    """One corner of each of P candidate pairs."""

    peaks: Peaks
    xy: FloatArray  # (N, 2) in cells, with the offsets added
    rows: IndexArray  # (P,) indices into `peaks` and `xy`


type _PairTest = Callable[[MapView, CoordinateTransform, _PairedCorners, _PairedCorners], BoolMask]


def _locate_peaks(
    view: MapView, heatmap: TensorSpec, offset: TensorSpec
) -> tuple[Peaks, FloatArray]:
    peaks = view.peaks[heatmap.role]
    offsets = view.read_pairs(offset, peaks)
    check_offsets(view.tensors[offset.role].name, offset.role, offsets, peaks.score)
    return peaks, peaks.get_xy() + offsets


def _pair_corners(match: _PairTest, views: list[MapView], transform: CoordinateTransform) -> Boxes:
    """Pool the pairs that `match` accepts in each view. Inverted boxes are dropped later."""
    parts: list[Boxes] = []
    for view in views:
        tl, tl_xy = _locate_peaks(view, _HEATMAP_TL, _OFFSET_TL)
        br, br_xy = _locate_peaks(view, _HEATMAP_BR, _OFFSET_BR)
        first, second = find_true_indices(tl.class_id[:, None] == br.class_id)
        keep_mask = match(
            view, transform, _PairedCorners(tl, tl_xy, first), _PairedCorners(br, br_xy, second)
        )
        first, second = first[keep_mask], second[keep_mask]
        scores = np.empty((len(first), 2))
        scores[:, 0], scores[:, 1] = tl.score[first], br.score[second]
        xyxy = np.concatenate([tl_xy.take(first, 0), br_xy.take(second, 0)], 1)
        xyxy, score = (
            transform.flip_coordinates(xyxy) if parts else xyxy,
            (scores[:, 0] + scores[:, 1]) / 2,
        )
        parts.append(Boxes(xyxy, score, tl.class_id[first], {CORNER_SCORES: scores}))
    boxes = pool_candidates(parts)
    transform.move_to_pixels(boxes)
    return boxes


def _match_tags(
    view: MapView, _: CoordinateTransform, tl: _PairedCorners, br: _PairedCorners
) -> BoolMask:
    """CornerNet (Law and Deng, 2018): the corners' embeddings must be close."""
    tags_tl = view.read_channels(_TAG_TL.role, tl.peaks).take(tl.rows)
    tags_br = view.read_channels(_TAG_BR.role, br.peaks).take(br.rows)
    return np.asarray(np.abs(tags_tl - tags_br) < view.context.options.ae_threshold)


def _match_shifts(
    view: MapView, transform: CoordinateTransform, tl: _PairedCorners, br: _PairedCorners
) -> BoolMask:
    """CentripetalNet (Dong et al., 2020): both corners must point at the box's center."""
    shift_tl = np.exp(view.read_pairs(_SHIFT_TL, tl.peaks))
    shift_br = np.exp(view.read_pairs(_SHIFT_BR, br.peaks))
    # These are (2, P), since NumPy is slow along a short last axis.
    low, target_tl = (xy.T.take(tl.rows, 1) for xy in (tl.xy, tl.xy + shift_tl))
    high, target_br = (xy.T.take(br.rows, 1) for xy in (br.xy, br.xy - shift_br))
    center, size = (low + high) / 2, high - low
    area = size[0] * transform.stride[0] * size[1] * transform.stride[1]
    region = size / np.where(area > _CENTRIPETAL_LARGE_AREA, 2.1, 2.4)
    inside = np.maximum(np.abs(target_tl - center), np.abs(target_br - center)) < region / 2
    gap = np.abs(target_tl - target_br)
    return np.asarray(inside[0] & inside[1] & (gap[0] * gap[1] <= region[0] * region[1] / 2))


def _propose_triplets(views: list[MapView], transform: CoordinateTransform) -> Boxes:
    """CenterNet's triplets (Duan et al., 2019): a CornerNet box must contain a center peak."""
    boxes = _pair_corners(_match_tags, views, transform)
    boxes = boxes.filter_rows(boxes.has_area())
    peaks, points = zip(
        *(_locate_peaks(view, centers.HEATMAP, _OFFSET_CENTER) for view in views), strict=True
    )
    xy = np.concatenate([points[0], *map(transform.flip_coordinates, points[1:])])
    score, class_id, _, _ = map(np.concatenate, zip(*peaks, strict=True))
    if transform.image_size:
        xy, xyxy, extent = transform.map_points(xy), boxes.xyxy, np.array(transform.image_size)
    else:  # the tests use input pixels
        stride = transform.stride
        xy, xyxy, extent = xy * stride, boxes.xyxy * [*stride, *stride], transform.map_size * stride

    clipped = clip_coordinates(xyxy, extent)
    divisor = np.where(compute_areas(clipped) > _TRIPLET_LARGE_AREA, 5, 3)
    center, radius = compute_centers(clipped).T, compute_sizes(clipped).T / (2 * divisor)
    (left, top), (right, bottom) = (center - radius).copy(), (center + radius).copy()
    x, y = xy.T[..., None]
    center_score = np.full(len(boxes), -1.0)
    chunk_size = _PAIR_CHUNK_SIZE // (len(score) + 1)
    for start in range(0, len(boxes), chunk_size):
        views[0].context.check()
        chunk = slice(start, start + chunk_size)
        inside = class_id[:, None] == boxes.class_id[chunk]  # (centers, boxes)
        inside &= (left[chunk] < x) & (x < right[chunk]) & (top[chunk] < y) & (y < bottom[chunk])
        center_rows, box_rows = find_true_indices(inside)
        np.maximum.at(center_score, box_rows + start, score[center_rows])
    rows = np.flatnonzero((np.abs(xyxy - clipped) < _MAX_OVERHANG).all(1) & (center_score >= 0))
    return boxes.take(rows, (2 * boxes.score[rows] + center_score[rows]) / 3)


CORNERNET = MapDetector(
    heads=(*_CORNER_SPECS, _TAG_TL, _TAG_BR),
    propose_boxes=partial(_pair_corners, _match_tags),
    defaults=DEFAULTS,
    option_names=("bind", "axes", "scales"),
)
CENTRIPETALNET = replace(
    CORNERNET,
    heads=(*_CORNER_SPECS, _SHIFT_TL, _SHIFT_BR),
    propose_boxes=partial(_pair_corners, _match_shifts),
)
TRIPLETS = replace(
    CORNERNET,
    heads=(*CORNERNET.heads, centers.HEATMAP, _OFFSET_CENTER),
    propose_boxes=_propose_triplets,
    default_top_k=70,
)
