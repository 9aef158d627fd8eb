"""Turns bound tensors into candidate boxes, with the components of a model's row."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import NamedTuple

import numpy as np

from boxwright.decoding.candidates import (
    LANDMARKS,
    MAX_CANDIDATES,
    VISIBILITY,
    Boxes,
    find_true_indices,
    pool_candidates,
)
from boxwright.decoding.coordinates import (
    CoordinateTransform,
    PixelSize,
    build_coordinate_transform,
)
from boxwright.decoding.dense.binding import Binding
from boxwright.decoding.dense.rows import BatchEntry, RowSelection, RowValues
from boxwright.decoding.diagnostics import dense_checks
from boxwright.decoding.diagnostics.dense_boxes import detect_fractions
from boxwright.decoding.diagnostics.padding import check_image_size
from boxwright.decoding.plan import BatchCandidates, DecodeContext
from boxwright.errors import InputError
from boxwright.geometry.boxes import FloatArray, IndexArray
from boxwright.geometry.resize import compute_shortest_size
from boxwright.models.box_coders import AbsoluteCoder, YoloCoder
from boxwright.models.spec import DenseModel
from boxwright.tensors.tensor import Tensor

_MAX_KEYPOINT_FRACTION = 4  # an invisible keypoint may lie far outside the input
_GROUP = "group"  # a temporary column: the level or class that `candidate_limit` counts by


class DenseDecoder(NamedTuple):
    model: DenseModel
    bindings: list[Binding]  # the shapes allow all of these; the first whose values pass is used
    is_class_count_stated: bool

    def find_candidates(
        self, tensors: Mapping[str, Tensor], context: DecodeContext
    ) -> BatchCandidates:
        errors = []
        for binding in self.bindings:
            try:
                return self._decode_batch(binding, tensors, context)
            except InputError as error:
                errors.append(error)
                if error.code == "non_finite_tensor":
                    break
        raise errors[0]

    def _decode_batch(
        self, binding: Binding, tensors: Mapping[str, Tensor], context: DecodeContext
    ) -> BatchCandidates:
        """Decode the first image now, so that its errors can select another binding."""
        options, first_entry = context.options, BatchEntry(binding, tensors, 0)
        are_probabilities = dense_checks.resolve_activation(first_entry, options)

        def decode_views(image_index: int, transform: CoordinateTransform) -> Iterator[Boxes]:
            for view_index, batch_index in enumerate(context.get_batch_indices(image_index)):
                entry = BatchEntry(binding, tensors, batch_index) if batch_index else first_entry
                selection = entry.select_rows(options.score_threshold or 0, are_probabilities)
                dense_checks.check_entry(entry, selection, are_probabilities, options)
                for chunk in entry.split_selection(selection):
                    context.check()
                    boxes = self._decode_rows(entry, chunk, are_probabilities, context)
                    if view_index:
                        boxes.xyxy = transform.flip_coordinates(boxes.xyxy)
                    yield boxes

        def decode_image(index: int, size: PixelSize | None) -> tuple[Boxes, PixelSize | None]:
            transform = self._build_transform(binding, size, context)
            boxes = pool_candidates(decode_views(index, transform), options.top_k or MAX_CANDIDATES)
            if limit := binding.output.score_converter.candidate_limit:
                boxes = _limit_groups(boxes, boxes.columns.pop(_GROUP), limit[1])
            clip = self.model.clip_before_nms
            if clip == "input" or (clip and not size):
                boxes.xyxy = boxes.xyxy.clip(0, binding.input_size * 2)
            transform.move_to_pixels(boxes)
            if size:
                check_image_size(boxes, size, options)
                if clip == "image":
                    boxes.xyxy = boxes.xyxy.clip(0, size * 2)
            return boxes, size

        sizes = context.get_image_sizes(binding.batch_size)
        later_images = map(decode_image, range(1, len(sizes)), sizes[1:], strict=True)
        return BatchCandidates(
            binding.class_count,
            "probabilities" if are_probabilities else "logits",
            chain([decode_image(0, sizes[0])], later_images),
        )

    def _build_transform(
        self, binding: Binding, image_size: PixelSize | None, context: DecodeContext
    ) -> CoordinateTransform:
        options, extent = context.options, binding.input_size
        resize = options.resize
        if resize == "shortest" and image_size:
            resize = "stretch"  # the image lies at the top left, so the padding has no effect
            if options.input_size and not _has_fractions(binding):
                extent = compute_shortest_size(image_size, options.input_size)
        return build_coordinate_transform(
            extent, extent, image_size, resize, options.align, self.model.whole_pixels
        )

    def _decode_rows(
        self,
        entry: BatchEntry,
        chunk: RowSelection,
        are_probabilities: bool,
        context: DecodeContext,
    ) -> Boxes:
        """Return the candidates of the selected rows, in input pixels."""
        binding, options = entry.binding, context.options
        coder, converter = binding.output.box_coder, binding.output.score_converter
        if not (len(chunk[0][1]) or binding.landmark_count or converter.candidate_limit):
            return Boxes(np.empty((0, 4)), np.empty(0), np.empty(0, np.intp))
        rows = entry.read_rows(chunk)
        multi_label = bool(options.multi_label) and "class_ids" not in rows
        scores, class_ids = converter.compute_scores(
            rows["scores"], rows.get("objectness"), are_probabilities, multi_label
        )
        dense_checks.check_rows(
            entry, rows, scores, are_probabilities, options, self.is_class_count_stated
        )
        points = None
        if "landmarks" in rows:
            width = rows["landmarks"].shape[1] // binding.landmark_count
            points = rows["landmarks"].reshape(-1, binding.landmark_count, width)
        if isinstance(coder, AbsoluteCoder):
            xyxy, landmarks = _decode_absolute(entry, coder, rows["boxes"], points)
        else:
            row_indices = _concatenate_row_indices(binding, chunk)
            priors, values = _compute_priors(binding, rows, row_indices), rows["boxes"]
            if are_probabilities and isinstance(coder, YoloCoder):  # the sigmoid covers the boxes
                values = -np.log(1 / values.clip(0, 1) - 1)
            xyxy = coder.decode_boxes(values, priors)
            landmarks = None if points is None else coder.decode_landmarks(points, priors)

        columns = {} if landmarks is None else {LANDMARKS: landmarks}
        if points is not None and points.shape[2] == 3:
            columns[VISIBILITY] = points[..., 2]
        if converter.candidate_limit and converter.candidate_limit[0] == "level":
            assert binding.priors
            levels = binding.priors.find_levels(_concatenate_row_indices(binding, chunk))
            columns[_GROUP] = levels.astype(np.float64)
        passes = scores >= (options.score_threshold or 0)
        if class_ids is None:
            indices, class_ids = find_true_indices(passes)
            columns = {name: column.take(indices, 0) for name, column in columns.items()}
            boxes = Boxes(xyxy.take(indices, 0), scores[indices, class_ids], class_ids, columns)
        else:
            if "class_ids" in rows:
                class_ids = np.rint(rows["class_ids"][:, 0]).astype(np.intp)
            boxes = Boxes(xyxy, scores, class_ids, columns).filter_rows(passes)
        if converter.first_class_id:
            boxes.class_id += converter.first_class_id
        if converter.candidate_limit:
            boxes.columns.setdefault(_GROUP, boxes.class_id.astype(np.float64))
        return boxes


def _has_fractions(binding: Binding) -> bool:
    coder = binding.output.box_coder
    return isinstance(coder, AbsoluteCoder) and coder.unit == "fractions"


def _decode_absolute(
    entry: BatchEntry, coder: AbsoluteCoder, values: FloatArray, points: FloatArray | None
) -> tuple[FloatArray, FloatArray | None]:
    """Return (N, 4) boxes and (N, K, 2) keypoints in input pixels. Either may be in fractions."""
    xyxy, input_size = coder.decode_boxes(values), entry.binding.input_size
    landmarks = None if points is None else points[..., :2]
    if detect_fractions(entry, values):
        xyxy *= input_size * 2
        if landmarks is not None and np.abs(landmarks).max(initial=0) < _MAX_KEYPOINT_FRACTION:
            landmarks = landmarks * input_size
    return xyxy, landmarks


def _concatenate_row_indices(binding: Binding, chunk: RowSelection) -> IndexArray:
    parts = [rows + binding.segments[index].first_row if index else rows for index, rows in chunk]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _compute_priors(binding: Binding, rows: RowValues, row_indices: IndexArray) -> FloatArray:
    if "anchors" in rows:  # cy, cx, h, w in fractions
        priors: FloatArray = rows["anchors"].take((1, 0, 3, 2), 1) * (binding.input_size * 2)
        return priors
    assert binding.priors
    return binding.priors.compute_priors(row_indices)


def _limit_groups(boxes: Boxes, groups: FloatArray, max_count: int) -> Boxes:
    """Keep the `max_count` highest scores of each group, as torchvision does before NMS."""
    if len(boxes) <= max_count:
        return boxes
    order = np.lexsort((-boxes.score, groups))
    ranks = np.arange(len(order)) - groups[order].searchsorted(groups[order])
    kept = boxes.take(np.sort(order[ranks < max_count]))
    kept.is_truncated |= len(kept) < len(boxes)
    return kept
