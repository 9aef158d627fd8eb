"""The decode job: options and shapes resolve into a cached plan, and each call runs that plan."""

import pickle
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple, Unpack

import numpy as np

from boxwright.decoding.candidates import VALUES
from boxwright.decoding.labels import check_one_per_class, get_class_names, read_labels_option
from boxwright.decoding.nms.selection import NmsConfig, select_detections
from boxwright.decoding.option_parsers import convert_metadata
from boxwright.decoding.options import DecodeOptions
from boxwright.decoding.output.result import DecodeResult, Detections
from boxwright.decoding.plan import BatchCandidates, DecodeContext, DecodePlan
from boxwright.decoding.registry import get_detector, resolve_options, select_tensors
from boxwright.errors import BoxwrightError, Notice, OptionError
from boxwright.geometry.boxes import IndexArray
from boxwright.keywords import DecodeKeywords
from boxwright.limits import Limits
from boxwright.options import read_file_options
from boxwright.tensors.runtimes import Outputs, get_shape, name_tensors, to_array
from boxwright.tensors.tensor import Tensor, attach_quantization, check_quantized_names
from boxwright.text import format_names, quote_value, truncate_text

_MAX_CACHED_PLANS = 64
_PER_IMAGE_OPTIONS = ("image_size", "image_ids")
_VALUES_PER_DETECTION = 16  # this many gathered values take the memory of one serialized detection
_MAX_EXAMPLE_COUNT = 5


class _CachedPlan(NamedTuple):
    plan: DecodePlan
    tensor_names: list[str]
    nms: NmsConfig
    result_options: dict[str, DecodeOptions]  # by `heatmaps`, the one option that values settle


_plans: dict[Hashable, _CachedPlan] = {}


def decode(tensors: Outputs, **options: Unpack[DecodeKeywords]) -> DecodeResult:
    """Turn a detector's output tensors into detections.

    Args:
        tensors: A mapping of names to arrays, a list of arrays, or one array, in the shapes that
            the network gives. An array is a NumPy or torch tensor, an `OrtValue`, or any object
            with DLPack or `__array__`.
        options: Those of `DecodeOptions`. Sizes are (width, height) in pixels.

    Returns:
        Each image's detections, with boxes as (N, 4) x1, y1, x2, y2. They are in image pixels if
        `image_size` is given, and otherwise in the unit that `coordinates` names.
    """
    limits = Limits.from_environment()
    return run_decode_job(tensors, parse_keywords(options, limits), limits)


def parse_keywords(keywords: Mapping[str, Any], limits: Limits) -> DecodeOptions:
    """Parse the keywords of a Python call. Files are read on every call, since they may change."""
    if keywords.get("config") is not None:
        config = convert_metadata(keywords["config"])
        keywords = read_file_options({**keywords, "config": config}, limits)
    keywords = read_labels_option(keywords)
    try:
        serialized = pickle.dumps(keywords)  # a hashable copy, even of lists and arrays
    except pickle.PicklingError, TypeError, AttributeError, RecursionError:
        return DecodeOptions.parse_values(keywords)
    return _parse_serialized(serialized)


@lru_cache(_MAX_CACHED_PLANS)
def _parse_serialized(serialized: bytes) -> DecodeOptions:
    return DecodeOptions.parse_values(pickle.loads(serialized))


@np.errstate(all="ignore")  # extreme values are rejected or dropped, with no warning
def run_decode_job(
    tensors: Outputs,
    options: DecodeOptions,
    limits: Limits,
    check: Callable[[], None] = lambda: None,
) -> DecodeResult:
    """Decode `tensors`. `check` is called between steps, and raises to cancel the call."""
    named = name_tensors(tensors, options.scales)
    try:
        return _run_plan(_get_plan(named, options), named, options, limits, check)
    except BoxwrightError as error:
        # Only errors need this module.
        from boxwright.decoding.diagnostics.suggestions import SuggestionFinder

        def try_options(changed_options: DecodeOptions) -> Sequence[Notice]:
            check()
            plan, names = _build_plan(named, changed_options)[:2]
            try:
                selected = _read_tensors(named, names, changed_options)
            except BoxwrightError:
                return plan.warnings  # without quantization, only the shapes can be checked
            context = DecodeContext(plan.options, limits, check, [])
            for _ in plan.find_candidates(selected, context).images:
                check()
            return [*plan.warnings, *context.warnings]

        raise SuggestionFinder(named, options, try_options).explain_error(error) from None


def _get_plan(named: Mapping[str, Any], options: DecodeOptions) -> _CachedPlan:
    values = vars(options)
    shared_values = [
        (name, name in _PER_IMAGE_OPTIONS or values[name]) for name in options.model_fields_set
    ]
    shapes = [
        (name, getattr(tensor, "shape", None) or get_shape(tensor))
        for name, tensor in named.items()
    ]
    key: Hashable = (pickle.dumps(shared_values), *((name, tuple(shape)) for name, shape in shapes))
    # Under resize=shortest, the network's input depends on the images' sizes.
    sized_key = (key, *(options.image_size or ()), None)
    if cached := _plans.get(key) or _plans.get(sized_key):
        return cached
    cached = _build_plan(named, options)
    if len(_plans) >= _MAX_CACHED_PLANS:
        with suppress(KeyError, RuntimeError, StopIteration):  # another thread may evict too
            del _plans[next(iter(_plans))]
    _plans[sized_key if cached.plan.options.resize == "shortest" else key] = cached
    return cached


def _build_plan(named: Mapping[str, Any], options: DecodeOptions) -> _CachedPlan:
    detector = get_detector(options)
    shapes = {name: get_shape(tensor) for name, tensor in named.items()}
    names = select_tensors(shapes, options)
    options = resolve_options(detector, options)
    if options.quantization:
        check_quantized_names(options.quantization, named)
    selected = {name: Tensor(name, to_array(name, named[name])) for name in names}
    plan = detector.build_plan(selected, options)
    options = plan.options
    if options.merge and options.nms == "none":
        message = "merge=true needs NMS, and nms=none. CornerNet uses nms=gaussian."
        raise OptionError("invalid_option", message, ["merge", "nms"], [{"nms": "gaussian"}])
    if unused := [truncate_text(name) for name in named if name not in names]:
        message = "The model does not use some tensors."
        notice = Notice("unused_tensor", message, len(unused), unused[:_MAX_EXAMPLE_COUNT])
        plan = replace(plan, warnings=(notice, *plan.warnings))
    assert options.nms and options.iou_threshold is not None
    nms = NmsConfig(
        options.nms,
        options.iou_threshold,
        options.sigma,
        bool(options.class_agnostic),
        options.merge,
        options.score_threshold or 0.0,
        options.max_detections,
    )
    return _CachedPlan(plan, names, nms, {})


def _read_tensors(
    named: Mapping[str, Any], names: list[str], options: DecodeOptions
) -> dict[str, Tensor]:
    """Convert the tensors that the model reads. The others are never converted."""
    arrays = {name: to_array(name, named[name]) for name in names}
    return attach_quantization(arrays, options.quantization or {})


def _run_plan(
    cached: _CachedPlan,
    named: Mapping[str, Any],
    given: DecodeOptions,
    limits: Limits,
    check: Callable[[], None],
) -> DecodeResult:
    plan, tensors = cached.plan, _read_tensors(named, cached.tensor_names, given)
    options = plan.options
    if given.image_size != options.image_size or given.image_ids != options.image_ids:
        options = options.model_copy(
            update={name: vars(given)[name] for name in _PER_IMAGE_OPTIONS}
        )
    context = DecodeContext(options, limits, check, list(plan.warnings))
    batch = plan.find_candidates(tensors, context)
    class_count = batch.class_count
    if options.labels or options.category_ids:
        class_count = class_count or len(
            get_class_names(options.labels) or options.category_ids or ()
        )
        check_one_per_class(options, class_count)
    images = _select_batch_detections(batch, class_count, cached.nms, context)
    result_options = cached.result_options.get(batch.heatmaps) if options is plan.options else None
    if result_options is None:
        update = {"heatmaps": batch.heatmaps, "score_threshold": cached.nms.score_threshold}
        result_options = options.model_copy(update=update)
        if options is plan.options:
            cached.result_options[batch.heatmaps] = result_options
    result = DecodeResult(
        "image" if options.image_size else plan.coordinates,
        plan.map_size,
        class_count,
        images,
        result_options,
        context.warnings,
    )
    return result.resolve_categories() if options.format == "coco" else result


def _select_batch_detections(
    batch: BatchCandidates, class_count: int | None, nms: NmsConfig, context: DecodeContext
) -> list[Detections]:
    options, images, total_count = context.options, [], 0
    caps: dict[str, None] = {}  # an ordered set
    kept_class_ids = _resolve_classes(options, class_count) if options.classes else None
    for candidates, clip_size in batch.images:
        if (
            class_count
            and not batch.class_count
            and candidates.class_id.max(initial=0) >= class_count
        ):
            name = "labels" if options.labels else "category_ids"
            message = (
                f"Option {name} has {class_count} entries, and the tensors have class id "
                f"{candidates.class_id.max()}."
            )
            raise OptionError("invalid_option", message, [name])
        if kept_class_ids is not None:
            candidates = candidates.filter_rows(np.isin(candidates.class_id, kept_class_ids))
        if candidates.is_truncated:
            caps[f"top_k={options.top_k}" if options.top_k else "The model's candidate limit"] = (
                None
            )
        boxes, is_capped = select_detections(candidates, nms, clip_size, context.check)
        if is_capped:
            caps[f"max_detections={nms.max_detections}"] = None
        images.append(
            Detections(boxes.xyxy, boxes.score, boxes.class_id, boxes.columns, boxes.is_truncated)
        )
        total_count += len(boxes.score)
        for name, column in boxes.columns.items():
            total_count += column.size // _VALUES_PER_DETECTION if name.startswith(VALUES) else 0
        context.limits.check_limit("max_total_detections", total_count, "Detections in the batch")
    if caps:
        names = [f"image {index}" for index, image in enumerate(images) if image.truncated]
        message = f"{' and '.join(caps)} cut off some detections."
        context.warnings.append(
            Notice("truncated", message, len(names), names[:_MAX_EXAMPLE_COUNT])
        )
    return images


def _resolve_classes(options: DecodeOptions, class_count: int | None) -> IndexArray:
    """Return the class ids that the option `classes` keeps. A number is an id, never a label."""
    labels, class_ids = get_class_names(options.labels, class_count) or [], []
    for item in options.classes or ():
        if isinstance(item, int) and 0 <= item < (class_count or item + 1):
            class_ids.append(item)
        elif isinstance(item, str) and item in labels:
            class_ids += [index for index, label in enumerate(labels) if label == item]
        else:
            expected = f"a class id below {class_count}" if class_count else "a class id"
            expected += f", or one of {format_names(labels)}" if labels else ", or labels"
            raise OptionError(
                "invalid_option",
                f"Option classes has {quote_value(item)}; expected {expected}.",
                ["classes"] if labels or isinstance(item, int) else ["classes", "labels"],
            )
    return np.array(class_ids)
