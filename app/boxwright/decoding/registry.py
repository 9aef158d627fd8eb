"""The detector of each model name, and the resolution of options against it."""

from collections.abc import Mapping
from functools import cache

from boxwright.decoding import heatmap
from boxwright.decoding.dense.configs import build_config_model, read_metadata
from boxwright.decoding.dense.detector import DenseDetector
from boxwright.decoding.detector import Detector
from boxwright.decoding.options import DecodeOptions
from boxwright.decoding.plan import Shape
from boxwright.errors import InputError, OptionError
from boxwright.models.dense_models import DENSE_MODELS
from boxwright.tensors.binding import bind_roles
from boxwright.text import format_names

# Several names may share a row, and then share its detector.
_DENSE_DETECTORS = {id(model): DenseDetector.from_model(model) for model in DENSE_MODELS.values()}
DETECTORS: dict[str, Detector] = {
    **heatmap.DETECTORS,
    **{name: _DENSE_DETECTORS[id(model)] for name, model in DENSE_MODELS.items()},
}
MODEL_NAMES = list(DETECTORS)
TENSOR_NAMES = list({head.role: None for detector in DETECTORS.values() for head in detector.heads})
_MODEL_OPTION_NAMES = sorted({name for item in DETECTORS.values() for name in item.option_names})
_PURPOSES = {
    "input_size": "the network's input, as WxH",
    "resize": "letterbox, stretch, shortest, none or pad; image_size and resize go together",
    "image_size": "the image's WxH; image_size and resize go together",
    "image_ids": "each image's id",
    "box_format": "xyxy, yxyx or cxcywh",
    "anchors": "or config, since its default anchors have two masks in use",
    "model": "since the metadata does not name it",
}


def get_detector(options: DecodeOptions) -> Detector:
    """Return the detector that `model` names, or that `config` describes."""
    metadata = read_metadata(options.config) if options.config else {}
    if metadata is not None:
        return DETECTORS[options.model or metadata.get("model", "yolov5")]
    named = DETECTORS.get(options.model or "")
    preset = named.spec if isinstance(named, DenseDetector) else None
    return DenseDetector.from_model(build_config_model(options, preset))


def find_unused_options(detector: Detector, options: DecodeOptions) -> list[str]:
    """Return the model-specific options that are given and do not apply to `detector`."""
    return [
        name
        for name in _MODEL_OPTION_NAMES
        if name not in detector.option_names
        # Every model behaves as axes=xy and size_encoding=linear describe.
        and getattr(options, name) not in (None, _get_default(name), "xy", "linear")
    ]


@cache
def _get_default(name: str) -> object:
    return DecodeOptions.model_fields[name].default


def _apply_defaults(detector: Detector, options: DecodeOptions) -> DecodeOptions:
    """Fill the options that are not given: from an export's metadata, then from the model."""

    def fill_options(values: Mapping[str, object]) -> DecodeOptions:
        update = {
            name: value
            for name, value in values.items()
            if getattr(options, name) is None or name not in options.model_fields_set
        }
        if not options.image_size:
            update.pop("resize", None)
        if update.get("resize", options.resize) not in ("letterbox", "none"):
            update.pop("align", None)
        return options.model_copy(update=update)

    options = fill_options((options.config and read_metadata(options.config)) or {})
    return fill_options({"class_agnostic": False, **detector.get_defaults(options)})


def find_missing_options(options: DecodeOptions) -> list[str]:
    """Return every required option that is neither given nor implied."""
    detector = get_detector(options)
    options = _apply_defaults(detector, options)
    is_coco = options.format == "coco"
    is_required = {
        "model": bool(options.config and read_metadata(options.config)),
        "input_size": options.resize in ("letterbox", "none", "shortest") and bool(detector.heads),
        "image_size": bool(options.resize or options.scales or is_coco),
        "resize": bool(options.image_size or options.scales or is_coco),
        "image_ids": is_coco,
    }
    if not options.image_size and "resize" in detector.defaults:
        is_required["resize"] = False
    names = [name for name, value in is_required.items() if value and not getattr(options, name)]
    return [*detector.find_missing_options(options), *names]


def resolve_options(detector: Detector, options: DecodeOptions) -> DecodeOptions:
    """Check the options against each other and the model, and fill in the model's defaults."""
    if unused := find_unused_options(detector, options):
        message = f"Option {' and '.join(unused)} does not apply to {options.subject}."
        raise OptionError("invalid_option", message, unused, [dict.fromkeys(unused)])
    if missing := find_missing_options(options):
        needs = " and ".join(f"{name} ({_PURPOSES[name]})" for name in missing)
        given = [name for name in ("image_size", "resize", "scales") if getattr(options, name)]
        given += ["format=coco"] * (options.format == "coco")
        context = f" with {' and '.join(given)}" if given else ""
        if "input_size" in missing and isinstance(detector, DenseDetector) and detector.has_queries:
            needs += ", or else image_size with resize=stretch"
        raise OptionError("invalid_option", f"{options.subject}{context} needs {needs}.", missing)
    options = _apply_defaults(detector, options)
    if options.align != "center" and options.resize in ("pad", "stretch"):
        raise OptionError(
            "invalid_option",
            f"align={options.align} goes with resize=letterbox or resize=none, and "
            f"resize={options.resize}. Give resize=letterbox, or no align.",
            ["align", "resize"],
            [{"align": None}, {"resize": "letterbox"}],
        )
    return options


def select_tensors(shapes: Mapping[str, Shape], options: DecodeOptions) -> list[str]:
    """Return the names that the model reads, unless it would ignore another model's heatmap."""
    detector = get_detector(options)
    names = detector.select_tensors(shapes, options)
    if detector.heads and len(names) < len(shapes) and not (options.bind or options.gather):
        for name, other in heatmap.DETECTORS.items():
            ignored = [head for head in other.heads if head.role not in detector.required]
            is_superset = set(detector.required) < set(other.required)
            if (
                is_superset
                and any(head.is_heatmap for head in ignored)
                and bind_roles(other.heads, shapes, {}).keys() >= set(other.required)
            ):
                raise InputError(
                    "wrong_model",
                    f"These tensors fit {name}: give model={name}. {options.subject} would "
                    f"ignore {format_names(head.role for head in ignored)}.",
                    ["model"],
                    [{"model": name}],
                )
    return names
