"""The plan that all heatmap detectors share: tensor binding, peak selection, flips and scales."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from boxwright.decoding.candidates import LANDMARKS, MAX_CANDIDATES, VALUES, Boxes, pool_candidates
from boxwright.decoding.coordinates import (
    CoordinateTransform,
    PixelSize,
    build_coordinate_transform,
)
from boxwright.decoding.detector import Detector
from boxwright.decoding.diagnostics.heatmap_checks import (
    CONFIDENT_SCORE,
    check_equal_strides,
    detect_probabilities,
)
from boxwright.decoding.diagnostics.padding import check_image_size
from boxwright.decoding.heatmap.peaks import Peaks, find_peaks
from boxwright.decoding.heatmap.score_maps import MeanScoreMap, ScoreMap
from boxwright.decoding.heatmap.views import MapView
from boxwright.decoding.options import DecodeOptions
from boxwright.decoding.plan import BatchCandidates, DecodeContext, DecodePlan, Shape
from boxwright.errors import InputError, OptionError
from boxwright.geometry.boxes import clip_coordinates
from boxwright.options import format_size
from boxwright.tensors.binding import TensorSpec, bind_roles, select_bound_tensors, split_by_scale
from boxwright.tensors.layouts import MapBinding, resolve_map_bindings
from boxwright.tensors.names import Selection
from boxwright.tensors.sort_keys import check_finite
from boxwright.tensors.tensor import Tensor
from boxwright.text import format_names

DEFAULTS = {"kernel": 3, "axes": "xy", "nms": "none", "iou_threshold": 0.5}
_MAX_CORNERS = 1000  # per heatmap; the pairs grow with its square
_WORKING_BYTES_PER_CELL = 16  # in a dense scan of a quantized or averaged map


@dataclass(frozen=True, kw_only=True)
class MapDetector(Detector):
    # Takes an image's view, then any mirrored view. Returns unclipped boxes in image pixels.
    propose_boxes: Callable[[list[MapView], CoordinateTransform], Boxes]
    # Whether a box is one peak and has its score. A flip test then averages the heatmaps.
    is_center_model: bool = False
    default_top_k: int = 100

    def get_defaults(self, options: DecodeOptions) -> Mapping[str, object]:
        has_duplicates = len(options.scales or ()) > 1 or (
            options.flip and not self.is_center_model
        )
        return {**self.defaults, "nms": "hard"} if has_duplicates else self.defaults

    def select_tensors(self, shapes: Mapping[str, Shape], options: DecodeOptions) -> list[str]:
        by_scale = (self._bind_scale(shapes, options, scale) for scale in options.scales or (None,))
        return list({selection.name: 0 for bound in by_scale for selection in bound.values()})

    def build_plan(self, tensors: Mapping[str, Tensor], options: DecodeOptions) -> DecodePlan:
        scales = []
        for factor in options.scales or (None,):
            selections = self._bind_scale(tensors, options, factor)
            bindings, layout = resolve_map_bindings(selections, tensors, options.layout)
            _, _, height, width = bindings[0].shape
            scales.append(_ScalePlan(factor or 1, bindings, (width, height)))
        main = min(scales, key=lambda scale: abs(scale.factor - 1))
        if len({tuple(binding.shape[:2] for binding in scale.bindings) for scale in scales}) > 1:
            message = "Every entry of scales needs the same heads, batch size and channel counts."
            raise InputError("invalid_shape", message, ["scales"])
        check_equal_strides(main.map_size, options)
        update: dict[str, object] = {"layout": layout}
        if has_default_bias := self.is_center_model and options.center_bias is None:
            has_offsets = any(binding.spec.optional for binding in main.bindings)
            update["center_bias"] = 0.0 if has_offsets else 0.5
        return DecodePlan(
            options=options.model_copy(update=update),
            coordinates="heatmap",
            map_size=main.map_size,
            find_candidates=_MapDecoder(self, scales, main, has_default_bias).find_candidates,
        )

    def _bind_scale(
        self, all_names: Collection[str], options: DecodeOptions, scale: float | None
    ) -> dict[TensorSpec, Selection]:
        names = split_by_scale(all_names, scale)
        by_role = bind_roles(self.heads, names, options.bind or {}) if names else {}
        if missing_roles := [role for role in self.required if role not in by_role]:
            suffix = f"@{scale:g}" if scale else ""
            raise InputError(
                "unnamed_tensor" if "0" in names and not options.bind else "missing_tensor",
                f"{options.subject} needs {format_names(role + suffix for role in missing_roles)}.",
                ["model", "bind"],
            )
        bound = {spec: by_role[spec.role] for spec in self.heads if spec.role in by_role}
        for text in options.gather or ():
            bound[TensorSpec(VALUES + text)] = select_bound_tensors(text, names, "gather")
        return {spec: part._replace(name=names[part.name]) for spec, part in bound.items()}


class _ScalePlan(NamedTuple):
    factor: float
    bindings: list[MapBinding]  # a heatmap first
    map_size: PixelSize


class _MapDecoder(NamedTuple):
    detector: MapDetector
    scales: list[_ScalePlan]
    main: _ScalePlan  # the scale nearest to 1
    has_default_bias: bool

    def find_candidates(
        self, tensors: Mapping[str, Tensor], context: DecodeContext
    ) -> BatchCandidates:
        maps_by_scale = [
            {binding.spec.role: binding.view_tensor(tensors) for binding in scale.bindings}
            for scale in self.scales
        ]
        heatmaps, is_averaged = [], self.detector.is_center_model and context.options.flip
        for maps in maps_by_scale:
            for spec in self.detector.heads:
                if spec.is_heatmap:
                    heatmaps.append(maps[spec.role])
                elif spec.role in maps:
                    check_finite(maps[spec.role])
        for heatmap in heatmaps:
            if heatmap.quantization or is_averaged:
                size = heatmap.values[0, 0].size * _WORKING_BYTES_PER_CELL
                context.limits.check_limit(
                    "max_tensor_bytes", size, "Bytes to scan one class's map"
                )
        is_probability = detect_probabilities(heatmaps, context)

        def decode_scales(image_index: int, image_size: PixelSize | None) -> Iterator[Boxes]:
            for scale, maps in zip(self.scales, maps_by_scale, strict=True):
                views = [
                    MapView(maps, batch_index, {}, context, self.has_default_bias)
                    for batch_index in context.get_batch_indices(image_index)
                ]
                is_truncated = self._attach_peaks(views, is_probability)
                transform = self._build_transform(scale, image_size, context.options)
                boxes = self.detector.propose_boxes(views, transform)
                boxes.is_truncated |= is_truncated
                if transform.image_size:
                    if scale.factor == 1:
                        check_image_size(boxes, transform.image_size, context.options)
                    boxes.xyxy = clip_coordinates(boxes.xyxy, transform.image_size)
                if scale.factor != 1:
                    boxes.xyxy /= scale.factor
                    if LANDMARKS in boxes.columns:
                        boxes.columns[LANDMARKS] /= scale.factor
                yield boxes.filter_rows(boxes.has_area())

        batch_size, class_count = self.main.bindings[0].shape[:2]
        sizes = enumerate(context.get_image_sizes(batch_size))
        images = ((pool_candidates(decode_scales(index, size)), None) for index, size in sizes)
        return BatchCandidates(class_count, "probabilities" if is_probability else "logits", images)

    def _attach_peaks(self, views: list[MapView], is_probability: bool) -> bool:
        """Fill the views' peaks. Return whether a cap dropped a peak that counts."""
        context, is_truncated = views[0].context, False
        for role in (spec.role for spec in self.detector.heads if spec.is_heatmap):
            tensor = views[0].tensors[role]
            score_maps = [
                ScoreMap(tensor.replace_values(tensor.values[view.batch_index]), is_probability)
                for view in views
            ]
            if self.detector.is_center_model and len(views) > 1:
                results = [self._select_peaks(MeanScoreMap(*score_maps), context)]
            else:
                results = [self._select_peaks(score_map, context) for score_map in score_maps]
            for view, (peaks, has_more) in zip(views, results, strict=False):
                view.peaks[role] = peaks
                is_truncated |= has_more
        return is_truncated

    def _select_peaks(
        self, score_map: ScoreMap | MeanScoreMap, context: DecodeContext
    ) -> tuple[Peaks, bool]:
        """Return the `top_k` peaks, and whether the next reaches the threshold or is confident."""
        options, is_center_model = context.options, self.detector.is_center_model
        threshold, kernel = options.score_threshold, options.kernel or 1
        max_top_k = MAX_CANDIDATES if is_center_model else _MAX_CORNERS
        takes_all = is_center_model and threshold is not None
        top_k = options.top_k or (max_top_k if takes_all else self.detector.default_top_k)
        min_score = (threshold or 0) if takes_all else 0
        peaks = find_peaks(score_map, top_k + 1, kernel, min_score, context.check)
        is_crowd = len(peaks.score) > top_k and peaks.score[top_k] >= CONFIDENT_SCORE
        if is_crowd and not (options.top_k or takes_all):  # the default keeps all confident peaks
            top_k = max_top_k
            peaks = find_peaks(score_map, top_k + 1, kernel, CONFIDENT_SCORE, context.check)
        if len(peaks.score) <= top_k:
            return peaks, False
        has_more = peaks.score[top_k] >= (CONFIDENT_SCORE if threshold is None else threshold)
        return Peaks._make(column[:top_k] for column in peaks), bool(has_more)

    def _build_transform(
        self, scale: _ScalePlan, image_size: PixelSize | None, options: DecodeOptions
    ) -> CoordinateTransform:
        input_size = options.input_size  # of the main scale; the other scales have its stride
        if input_size and scale is not self.main:
            sides = zip(input_size, scale.map_size, self.main.map_size, strict=True)
            width, height = (round(side * cells / main_cells) for side, cells, main_cells in sides)
            if options.resize == "shortest":
                width, height = (
                    round(side * scale.factor / self.main.factor) for side in input_size
                )
            input_size = None if options.resize == "pad" else (width, height)
        scaled_size = image_size
        if image_size and scale.factor != 1:
            scaled_size = int(image_size[0] * scale.factor), int(image_size[1] * scale.factor)
            if not all(scaled_size):
                raise OptionError(
                    "invalid_option",
                    f"scales={scale.factor:g} reduces image_size={format_size(image_size)} to "
                    f"{format_size(scaled_size)}; expected at least 1x1 pixels.",
                    ["scales", "image_size"],
                )
        return build_coordinate_transform(
            scale.map_size, input_size, scaled_size, options.resize, options.align
        )
