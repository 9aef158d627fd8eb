"""The summary that `boxwright anchors` prints, unless a format goes to standard output."""

import textwrap
from collections.abc import Iterator

from boxwright.anchors.export.frameworks.base import format_number_list, format_pairs
from boxwright.anchors.export.rendering import describe_fit
from boxwright.anchors.report import ROLE_BY_SET_NAME, AnchorReport, AnchorSet
from boxwright.models.anchor_generators import DefaultBoxes, Pyramid
from boxwright.options import format_size
from boxwright.text import format_names, truncate_text

_MAX_CLASS_COUNT = 5
_ASSIGNMENT_FIELDS = ("positives", "unassigned", "crowded", "below_threshold", "placed_iou")
_INPUT_SIZE_COLUMNS = {  # field: (heading, format)
    "small_box_fraction": ("small boxes", ".1%"),
    "unassigned": ("unassigned", ","),
    "crowded": ("crowded", ","),
    "below_threshold": ("below_threshold", ","),
    "upscaled_image_fraction": ("upscaled images", ".0%"),
    "relative_cost": ("relative cost", ".2f"),
}


def format_summary(result: AnchorReport) -> list[str]:
    dataset, verdict = result.dataset, result.verdict
    lines = [f"Anchors for {describe_fit(result)}"]
    if dataset.images:
        splits = f" Splits found: {format_names(dataset.splits)}." if dataset.splits else ""
        lines.append(f"Read as {dataset.format}, in {dataset.images:,} images.{splits}")
    lines += ["", f"Verdict: {verdict.recommendation}"]
    for reason in verdict.reasons:
        lines += textwrap.wrap(reason, 88, initial_indent="  - ", subsequent_indent="    ")
    all_sets = {"fitted": result, "current": result.baseline, "spread": result.spread}
    sets = {name: anchor_set for name, anchor_set in all_sets.items() if anchor_set}
    sections = (
        _format_anchor_sets(result, sets),
        _format_metrics(result, sets),
        _format_input_sizes(result),
        _format_unassigned(sets),
        _format_classes(result),
        _format_sweep(result),
    )
    for section in map(list, sections):
        lines += ["", *section] if section else []
    return lines


def _format_anchor_sets(result: AnchorReport, sets: dict[str, AnchorSet]) -> Iterator[str]:
    """The selected set with its levels, and one line for a set that is new or recommended."""
    selected = result.selected
    yield f"Anchors: {_format_anchors(selected)}"
    for index, level in enumerate(selected.levels):
        if isinstance(selected.grid, Pyramid):
            shapes = f"sizes {format_number_list(selected.grid.sizes[index])}"
        elif isinstance(selected.grid, DefaultBoxes):
            shapes = f"aspect ratios {format_number_list(selected.grid.aspect_ratios[index])}"
        else:
            anchors = selected.anchors[level.mask].round(0 if selected.grid else 4).tolist()
            shapes = "  ".join(f"{width:g}x{height:g}" for width, height in anchors)
        yield f"  stride {level.stride:<3}{level.boxes:>10,} boxes   {shapes}"
    yield f"These are the {result.selected_name} anchors. --anchor-set selects another set."
    for name, anchor_set in sets.items():
        is_recommended = ROLE_BY_SET_NAME[name] == result.verdict.recommendation
        if anchor_set is not selected and (is_recommended or name != "current"):
            note = " (recommended)" if is_recommended else ""
            yield f"  {name}{note}: {_format_anchors(anchor_set)}"


def _format_anchors(anchor_set: AnchorSet) -> str:
    if not anchor_set.grid:
        return format_pairs(anchor_set.anchors.tolist())
    names = ("anchor_scale", "scales", "ratios", "aspect_ratios")
    values = {name: value for name, value in vars(anchor_set.grid).items() if name in names}
    if isinstance(anchor_set.grid, Pyramid):
        values["finest sizes"] = anchor_set.grid.sizes[0]
    elif isinstance(anchor_set.grid, DefaultBoxes):
        del values["aspect_ratios"]
    return ", ".join(f"{name} {format_number_list(value)}" for name, value in values.items())


def _format_metrics(result: AnchorReport, sets: dict[str, AnchorSet]) -> Iterator[str]:
    holdout = result.holdout
    held_out_fits = {
        "fitted": holdout.fit if holdout else None,
        "current": holdout.baseline_fit if holdout else None,
        "spread": result.spread.holdout_fit if result.spread else None,
    }
    columns = []
    for name, anchor_set in sets.items():
        column = dict(vars(anchor_set.fit))
        if fit := held_out_fits[name]:
            column |= {
                "held-out mean_iou": fit.mean_iou,
                "held-out ratio_fitness": fit.ratio_fitness,
            }
        column |= {key: getattr(anchor_set.assignment, key, None) for key in _ASSIGNMENT_FIELDS}
        columns.append(column)
    yield " " * 26 + "".join(f"{name:>11}" for name in sets)
    for key, value in columns[0].items():
        if value is not None:
            style = "11," if isinstance(value, int) else "11.4f"
            yield f"  {key:24}" + "".join(format(column[key], style) for column in columns)
    if holdout:
        yield f"  Held out: {holdout.boxes:,} boxes ({truncate_text(holdout.split)})"


def _format_input_sizes(result: AnchorReport) -> Iterator[str]:
    if not (rows := result.by_input_size):
        return
    columns = {
        name: column
        for name, column in _INPUT_SIZE_COLUMNS.items()
        if getattr(rows[0], name) is not None
    }
    yield "By input size" + "".join(f"  {heading}" for heading, _ in columns.values())
    for row in rows:
        marker = "*" if row.input_size == result.options.input_size else " "
        cells = (
            format(getattr(row, name), f"{len(heading) + 2}{style}")
            for name, (heading, style) in columns.items()
        )
        yield f"{marker} {format_size(row.input_size):11}{''.join(cells)}"


def _format_unassigned(sets: dict[str, AnchorSet]) -> Iterator[str]:
    for name, anchor_set in sets.items():
        if (assignment := anchor_set.assignment) and assignment.unassigned:
            counts = (f"{label} ({n:,})" for label, n in assignment.unassigned_classes.items())
            yield f"Unassigned with the {name} anchors: {format_names(counts, _MAX_CLASS_COUNT)}"
            yield from (f"  {image}" for image in assignment.unassigned_images)


def _format_classes(result: AnchorReport) -> Iterator[str]:
    if len(result.classes) > 1:
        yield f"Classes that fit worst, by mean IoU with the {result.selected_name} anchors:"
        for fit in sorted(result.classes, key=lambda fit: fit.selected_mean_iou)[:_MAX_CLASS_COUNT]:
            name = truncate_text(fit.name, 23)
            yield f"  {name:24}{fit.selected_mean_iou:11.4f}{fit.boxes:>11,} boxes"


def _format_sweep(result: AnchorReport) -> Iterator[str]:
    if result.sweep:
        yield f"{'k':>4}{'mean_iou':>10}{'ratio_fitness':>15}"
    for point in result.sweep:
        yield f"{point.k:4}{point.fit.mean_iou:10.4f}{point.fit.ratio_fitness:15.4f}"
