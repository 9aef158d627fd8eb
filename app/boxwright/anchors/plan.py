"""The options of the anchors job, resolved once into the values that its stages read."""

from dataclasses import dataclass, replace
from typing import Any

from boxwright.anchors.export.frameworks import FRAMEWORKS, find_incompatibility
from boxwright.anchors.export.frameworks.yolov5 import find_non_square_error
from boxwright.anchors.options import AnchorOptions, AnchorResize, AnchorSetName
from boxwright.errors import OptionError
from boxwright.models.anchor_generators import (
    MAX_ANCHORS_PER_CELL,
    AnchorGenerator,
    DefaultBoxes,
    MultiscaleGenerator,
    Pyramid,
    SsdGenerator,
)
from boxwright.models.presets import DEFAULT_PRESET, PRESETS
from boxwright.models.spec import ModelSpec, build_even_masks
from boxwright.text import format_names, quote_value

_ANCHORS_PER_LEVEL = 3


@dataclass(frozen=True)
class AnchorPlan:
    options: AnchorOptions  # with a value for every option that the model determines
    source_model: ModelSpec  # the config or the preset with `strides`, before any other option
    model: ModelSpec  # as it trains, with its own anchors. Under resize=none it keeps its resize.
    k: int
    resize: AnchorResize
    anchor_set: AnchorSetName

    @property
    def may_spread(self) -> bool:
        """Whether the spread anchors are a candidate besides the fitted ones."""
        return not (self.options.spread or self.model.anchor_generator)

    def find_format_error(self, k: int) -> OptionError | None:
        """Explain why a requested format cannot hold `k` anchors, or return None if all can."""
        options = self.options
        errors = (
            find_incompatibility(self.model, name, k, bool(options.config))
            for name in (options.format, *(options.attach or ()))
        )
        return next(filter(None, errors), None)


def build_plan(options: AnchorOptions) -> AnchorPlan:
    """Resolve and check `options`. The plan's own `options` resolve to the same plan."""
    if options.config and options.model:
        raise _build_conflict("model", f"model={options.model} conflicts with config")
    if options.spread and options.method == "kmeans":
        raise _build_conflict("method", "method=kmeans conflicts with spread=true")
    if options.compare_input_sizes and options.resize == "none":
        raise _build_conflict("resize", "resize=none conflicts with compare_input_sizes")
    framework = FRAMEWORKS.get(options.format)
    source_model = _load_model(options, framework.default_model if framework else DEFAULT_PRESET)
    model = framework.adapt_model(source_model) if framework else source_model
    if isinstance(options.compare, AnchorGenerator):
        model = _apply_compared_grid(model, options.compare)
    if model.anchor_generator:
        _check_grid_options(options, model)
    resize = options.resize or model.resize
    model = replace(
        model,
        input_size=options.input_size or model.input_size,
        resize=model.resize if resize == "none" else resize,
        metric=options.metric or model.metric,
    )
    if not framework and (error := find_non_square_error(model)):  # a framework checks its own
        raise error
    if model.anchor_generator:  # its shapes may depend on input_size
        model = model.replace_generator(model.anchor_generator)
    names_model = options.model or options.config or options.compare or framework
    asks_for_fit = options.method == "kmeans" or options.spread
    anchor_set = options.anchor_set or (
        "recommended" if names_model and not asks_for_fit else "fitted"
    )
    if anchor_set == "current" and not (model.anchors or options.compare):
        detail = f"anchor_set=current needs compare: {model.name} has no anchors for these levels"
        raise _build_conflict("anchor_set", detail)
    k = options.k or model.k
    resolved: dict[str, Any] = {
        "model": None if options.config else model.name,
        "k": k,
        "input_size": model.input_size,
        "resize": resize,
        "metric": model.metric,
        "anchor_set": anchor_set,
    }
    plan = AnchorPlan(
        options.model_copy(update=resolved), source_model, model, k, resize, anchor_set
    )
    if error := plan.find_format_error(k):
        raise error
    return plan


def _load_model(options: AnchorOptions, default_model: ModelSpec) -> ModelSpec:
    strides = tuple(options.strides or ())
    if options.config:
        from boxwright.models.configs import read_config  # few jobs need it

        return read_config(options.config, strides)
    model = PRESETS[options.model] if options.model else default_model
    if strides in ((), model.strides) or model.anchor_generator:
        return model
    k = _ANCHORS_PER_LEVEL * len(strides)
    levels = tuple(
        replace(
            min(model.levels, key=lambda old: abs(old.stride - stride)), stride=stride, mask=mask
        )
        for stride, mask in zip(strides, build_even_masks(k, len(strides)), strict=True)
    )
    return replace(model, levels=levels, k=k, anchors=())


def _apply_compared_grid(model: ModelSpec, grid: AnchorGenerator) -> ModelSpec:
    """TensorFlow's grids also define the head, so the fit keeps the compared grid's structure."""
    if _accepts_grid(model, grid):
        return model.replace_generator(grid) if model.matcher.name == "argmax" else model
    names = [name for name, preset in PRESETS.items() if _accepts_grid(preset, grid)]
    raise OptionError(
        "invalid_option",
        f"Option compare is a {type(grid).__name__} of {len(grid.compute_shapes((1, 1)))} levels, "
        f"which {model.name} does not use. Models that do: {format_names(names)}.",
        ["compare", "model"],
        [{"model": name, "config": None} for name in names] or [{"compare": None}],
    )


def _accepts_grid(model: ModelSpec, grid: AnchorGenerator) -> bool:
    own_type = type(model.anchor_generator)
    if grid.level_strides:
        return own_type is type(grid) or (own_type, type(grid)) == (
            SsdGenerator,
            MultiscaleGenerator,
        )
    return own_type is type(grid) and len(grid.compute_shapes((1, 1))) == len(model.levels)


def _check_grid_options(options: AnchorOptions, model: ModelSpec) -> None:
    generator, k = model.anchor_generator, options.k or model.k
    is_fixed, is_ssd = isinstance(generator, DefaultBoxes), isinstance(generator, SsdGenerator)
    resizes = (model.resize,) if is_fixed else ("stretch", "letterbox")
    conflicts_by_reason: dict[str, dict[str, object]] = {
        "its anchors are a grid of sizes and ratios, fitted on placed IoU": {
            "spread": options.spread,
            "anchor_set": options.anchor_set == "spread",
            "method": options.method == "kmeans",
            "metric": options.metric == "ratio",
            "compare": isinstance(options.compare, list),
        },
        f"a cell holds {3 if is_ssd else 1} to {MAX_ANCHORS_PER_CELL} anchors": {
            "k": k != model.k and not (3 if is_ssd else 1) <= k <= MAX_ANCHORS_PER_CELL,
            "sweep": options.sweep and (is_ssd or options.sweep > MAX_ANCHORS_PER_CELL),
        },
        "its architecture determines that": {
            "strides": tuple(options.strides or model.strides) != model.strides,
            "k": is_fixed and k != model.k,
            "sweep": is_fixed and options.sweep,
            "input_size": is_fixed and options.input_size not in (None, model.input_size),
            "compare_input_sizes": is_fixed and options.compare_input_sizes,
            "resize": not isinstance(generator, Pyramid) and options.resize not in (None, *resizes),
        },
    }
    for reason, conflicts in conflicts_by_reason.items():
        for name in filter(conflicts.get, conflicts):
            value = quote_value(options.model_dump(include={name})[name])
            raise _build_conflict(name, f"{name}={value} does not apply to {model.name}: {reason}")


def _build_conflict(option_name: str, detail: str) -> OptionError:
    return OptionError("invalid_option", f"Option {detail}.", [option_name], [{option_name: None}])
