"""Rendering a report's selected anchor set as text, a config or a plot."""

import base64
import textwrap
from dataclasses import replace

from boxwright.anchors.export.frameworks import (
    FRAMEWORKS,
    find_incompatibility,
    get_native_framework,
    list_frameworks,
)
from boxwright.anchors.export.frameworks.base import format_pairs
from boxwright.anchors.export.frameworks.yolov5 import format_training_flags
from boxwright.anchors.options import AnchorOptions
from boxwright.anchors.plan import AnchorPlan
from boxwright.anchors.report import AnchorReport, AnchorSet, OutputFormat
from boxwright.errors import Notice, OptionError
from boxwright.models.spec import ModelSpec, build_consecutive_masks
from boxwright.options import format_size
from boxwright.text import decode_text, escape_controls, format_names, quote_value

# format: (media type, file name)
OUTPUTS = {
    "json": ("application/json", "anchors.json"),
    "txt": ("text/plain", "yolo_anchors.txt"),
    "config": ("text/plain", "model"),
    **{name: ("text/plain", framework.file_name) for name, framework in FRAMEWORKS.items()},
    "png": ("image/png", "anchors.png"),
    "svg": ("image/svg+xml", "anchors.svg"),
}
FRAGMENT_MARK = "# Boxwright"
_TEXT_FORMATS = ("txt", "config", *FRAMEWORKS)
_COMMENT_WIDTH = 96


def get_response_format(options: AnchorOptions) -> str:
    return "json" if "json" in (options.attach or ()) else options.format


def get_output_type(report: AnchorReport) -> tuple[str, str]:
    """Return the media type and a file name for the response."""
    format_name = get_response_format(report.options)
    return OUTPUTS[format_name][0], _get_file_name(report.plan, format_name)


def _get_file_name(plan: AnchorPlan, format_name: str) -> str:
    suffix = get_native_framework(plan.source_model).suffix if format_name == "config" else ""
    return f"{OUTPUTS[format_name][1]}{suffix}"


def render_output(report: AnchorReport, format_name: str) -> bytes:
    """Render the selected anchor set in any format but JSON."""
    if format_name in _TEXT_FORMATS:
        return _render_text(report, report.selected_name, report.selected, format_name)
    if format_name not in OUTPUTS:
        detail = f"format={quote_value(format_name)} is not one of {format_names(OUTPUTS)}."
        raise OptionError("invalid_option", detail, ["format"])
    if attached := report.attachments.get(format_name):
        return base64.b64decode(attached) if format_name == "png" else attached.encode()
    if report.sizes is None:
        detail = f"A plot needs the boxes, which stay on the server. Give attach={format_name}."
        raise OptionError("invalid_option", detail, ["attach"], [{"attach": format_name}])
    from boxwright.anchors.export.plot import draw_plot  # matplotlib takes 0.5 s to import

    return draw_plot(report, report.sizes, format_name)


def attach_outputs(report: AnchorReport) -> None:
    """Add the formats that the option `attach` lists, as text. A PNG is in base64."""
    requested: set[str] = set(report.options.attach or ())
    if "json" in requested:
        requested.add(report.options.format)
    names = requested & OUTPUTS.keys() - {"json"}
    if "configs" in requested:
        names |= _list_formats(report)
    for name in sorted(names):
        content = render_output(report, name)
        report.attachments[name] = decode_text(
            base64.b64encode(content) if name == "png" else content
        )
    if "alternatives" not in requested:
        return
    for prefix, set_name, anchor_set in (
        ("fitted", "spread" if report.options.spread else "fitted", report),
        ("baseline", "current", report.baseline),
        ("spread", "spread", report.spread),
    ):
        for name in sorted(names.intersection(_TEXT_FORMATS)):
            if anchor_set and not _find_format_error(
                report, _build_model(report, anchor_set), name
            ):
                content = _render_text(report, set_name, anchor_set, name)
                report.attachments[f"{prefix}.{name}"] = decode_text(content)


def _list_formats(report: AnchorReport) -> set[str]:
    """Fill `formats` and `unsuitable_formats`, and return the text formats that can be rendered."""
    plan, model = report.plan, _build_model(report, report.selected)
    # A grid preset is torchvision's, so a framework whose default model is a YOLO comes later.
    native = sorted(
        list_frameworks(model), key=lambda item: not item.default_model.anchor_generator
    )
    renderable, native_names = set(), [framework.name for framework in native]
    for name in dict.fromkeys(["config", *native_names[:1], "txt", *native_names, *FRAMEWORKS]):
        if not (error := _find_format_error(report, model, name)):
            renderable.add(name)
            error = _find_mismatch(plan, name)
        if error:
            report.unsuitable_formats[name] = error.detail
        if not error or "format" not in error.option_names:
            suggestions = error.suggestions if error else []
            report.formats.append(OutputFormat(name, _get_file_name(plan, name), suggestions))
    return renderable


def collect_warnings(plan: AnchorPlan) -> list[Notice]:
    """Warn if `format` is a framework that trains otherwise than the anchors were fitted for."""
    mismatch = _find_mismatch(plan, plan.options.format)
    return [Notice("format_mismatch", mismatch.detail)] if mismatch else []


def describe_fit(report: AnchorReport) -> str:
    """Describe the model that the anchors are for, and the boxes that they were fitted to."""
    plan = report.plan
    split = f" of split {format_names(plan.options.split)}" if plan.options.split else ""
    return escape_controls(
        f"{plan.model.name} at {format_size(plan.model.input_size)}, "
        f"resize={plan.resize}, from {report.dataset.boxes:,} boxes{split}"
    )


def _find_mismatch(plan: AnchorPlan, format_name: str) -> OptionError | None:
    framework = FRAMEWORKS.get(format_name)
    return framework.find_mismatch(plan.model, plan.resize) if framework else None


def _find_format_error(
    report: AnchorReport, model: ModelSpec, format_name: str
) -> OptionError | None:
    plan = report.plan
    if format_name == "config" and plan.options.config:
        model = replace(model, matcher=plan.source_model.matcher)
        resize = plan.source_model.resize
        # Only a darknet cfg has a switch for the resize mode.
        resizes = ("stretch", "letterbox") if model.matcher.name == "darknet" else (resize,)
        if model.resize not in resizes:
            detail = f"The config trains with resize={resize}, but resize={model.resize}."
            return OptionError("invalid_option", detail, ["resize"], [{"resize": resize}])
    error = find_incompatibility(model, format_name, model.k, bool(plan.options.config))
    if error and error.option_names == ["k"] and model.k != plan.k:
        detail = f"format={format_name} cannot hold the {model.k} current anchors in equal levels."
        return OptionError("invalid_option", detail, ["anchor_set"], [{"anchor_set": "fitted"}])
    return error


def _build_model(report: AnchorReport, anchor_set: AnchorSet) -> ModelSpec:
    """Build the model that has `anchor_set` and the dataset's class count."""
    model = report.plan.model
    if report.dataset.format != "array" or report.options.num_classes:
        model = replace(model, num_classes=report.dataset.num_classes)
    if anchor_set.grid:
        return model.replace_generator(anchor_set.grid)
    rows, masks = anchor_set.anchors, [tuple(level.mask) for level in anchor_set.levels]
    if anchor_set is not report.baseline:  # a config lists them by level, whatever `sort` is
        rows = rows[[index for mask in masks for index in mask]]
        masks = build_consecutive_masks(list(map(len, masks)))
    levels = (replace(level, mask=mask) for level, mask in zip(model.levels, masks, strict=True))
    anchors = tuple((width, height) for width, height in rows.tolist())
    return replace(model, anchors=anchors, levels=tuple(levels), k=len(anchors))


def _render_text(
    report: AnchorReport, set_name: str, anchor_set: AnchorSet, format_name: str
) -> bytes:
    model = _build_model(report, anchor_set)
    if error := _find_format_error(report, model, format_name):
        raise error
    if format_name == "txt":
        return format_pairs(anchor_set.anchors.tolist()).encode()
    if format_name == "config":
        return _render_config(report, set_name, model)
    fragment = FRAMEWORKS[format_name].build_fragment(model, report.dataset.max_boxes_per_image)
    warnings = [
        f"{notice.message} Count: {notice.count:,}"
        for notice in report.warnings
        if notice.code != "format_mismatch"
    ]
    if mismatch := _find_mismatch(report.plan, format_name):
        warnings.append(mismatch.detail)
    paragraphs = [
        f"Boxwright: the {set_name} anchors for {describe_fit(report)}.",
        f"Verdict: {report.verdict.recommendation}. {' '.join(report.verdict.reasons)}",
        *(f"Warning: {warning}" for warning in warnings),
        *fragment.instructions,
        *([] if model.num_classes else ["An array of sizes has no classes. Give num_classes."]),
    ]
    comment = [
        f"# {line}"
        for paragraph in paragraphs
        for line in textwrap.wrap(
            escape_controls(paragraph), _COMMENT_WIDTH, break_on_hyphens=False
        )
    ]
    return "".join(f"{line}\n" for line in [*comment, *fragment.lines]).encode()


def _render_config(report: AnchorReport, set_name: str, model: ModelSpec) -> bytes:
    from boxwright.models.configs import patch_config  # few jobs need it

    assert report.options.config
    comment = f"the {set_name} set, for an input of {format_size(model.input_size)}."
    if model.matcher.name == "yolov5":
        comment += f" Train with {format_training_flags(model)}."
    elif model.matcher.name == "darknet" and model.resize == "letterbox":
        comment += " Keep mosaic off: darknet aborts on it with letter_box."
    return patch_config(report.options.config, model, report.dataset.max_boxes_per_image, comment)
