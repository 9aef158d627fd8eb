"""Adds corrections to an error. A correction is suggested only if a trial decode accepts it."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import lru_cache
from itertools import pairwise, permutations, product
from typing import Any

import numpy as np

from boxwright.decoding.coordinates import PixelSize
from boxwright.decoding.dense.detector import DenseDetector
from boxwright.decoding.dense.levels import list_level_sets
from boxwright.decoding.options import DecodeOptions
from boxwright.decoding.plan import Shape
from boxwright.decoding.registry import (
    DETECTORS,
    find_missing_options,
    find_unused_options,
    get_detector,
)
from boxwright.errors import BoxwrightError, Notice
from boxwright.models.anchor_generators import MULTISCALE_GENERATOR
from boxwright.models.dense_models import DENSE_MODELS
from boxwright.options import format_size
from boxwright.tensors.runtimes import get_container_type, get_shape
from boxwright.text import format_names

type Changes = dict[str, Any]  # option names and JSON values; None removes an option

_SHAPE_CODES = ("missing_tensor", "unnamed_tensor", "invalid_shape")
_VALUE_CODES = ("wrong_model", "unsupported_export", "invalid_heatmap", "geometry_mismatch")
_UNRELATED_OPTIONS = dict.fromkeys(("labels", "classes", "category_ids", "image_ids", "format"))
# Any table fits these models' shapes once it is transposed.
_UNGRIDDED_MODELS = [name for name, model in DENSE_MODELS.items() if not model.outputs[0].priors]
_USUAL_SIDES = (*range(32, 4097, 32), 300)
_OTHER_SIDES = tuple(range(16, 1281, 4))
_REFERENCE_SIDE = 4096
_MAX_ASPECT_RATIO = 4
_MAX_SIZE_COUNT = 6
_MAX_PERMUTED_TENSOR_COUNT = 4


class SuggestionFinder:
    """Searches for the options under which `tensors` decode."""

    def __init__(
        self,
        tensors: Mapping[str, Any],
        options: DecodeOptions,
        try_options: Callable[[DecodeOptions], Sequence[Notice]],
    ) -> None:
        self._tensors, self._options, self._try_options = tensors, options, try_options
        self._shapes = {name: get_shape(tensor) for name, tensor in tensors.items()}
        self._sides: tuple[int, ...] = _USUAL_SIDES  # of the input sizes to try
        self._open_names: list[str] = []  # options for which several values were accepted

    def explain_error(self, error: BoxwrightError) -> BoxwrightError:
        """Return `error`, with suggestions if the model or a missing option may be its cause."""
        is_missing = error.code == "invalid_option" and error.option_names == self._find_missing({})
        is_mismatch = error.code in _SHAPE_CODES + _VALUE_CODES
        if error.suggestions or not (is_mismatch or (is_missing and error.option_names)):
            return error
        own = self._complete_changes({}) if is_missing else []
        fixes = [] if own else self._find_corrections({})
        models = [] if own else self._find_models()
        if not (own or fixes or models):
            self._sides = _OTHER_SIDES
            models = [] if is_missing else self._find_models()
            self._sides = _USUAL_SIDES
        if not (own or fixes or models):  # a transposed tensor may also pass as another model's
            fixes = self._find_layouts({})
            models = [] if fixes else self._find_models(self._find_corrections, self._find_layouts)

        names = [*error.option_names, *(name for fix in fixes for name in fix)]
        if models or not (own or fixes):
            names.insert(0, "model")
        for changes in models:
            names += [*changes, *self._find_missing(changes)]
        names += [*self._open_names, *self._find_missing_quantization()]
        suggestions = [changes for changes in (*own, *fixes, *models) if changes]
        code, detail = error.code, error.detail
        if code in _SHAPE_CODES[:2] and (models or self._is_model_unknown()):
            names = [
                name
                for name in names
                if name != "bind" or name in names[len(error.option_names) + 1 :]
            ]
            if "model" not in self._options.model_fields_set:
                detail = "Option model is not given."
                detail += "" if models else " These tensors fit no model with its default options."
        if is_mismatch:
            detail += self._describe_tensors()
            if any("input_size" in fix for fix in fixes):
                code = "geometry_mismatch"
            elif models and (code == "invalid_shape" or DETECTORS[models[0]["model"]].heads):
                code = "wrong_model"
        if suggestions:
            detail += f" To decode them, give {'; or '.join(map(_format_changes, suggestions))}."
        if len(suggestions) > 1:
            detail += " All of these fit the tensors and may differ, so only you can know which."
        handled = {"model", *(name for changes in suggestions for name in changes)}
        if others := dict.fromkeys(n for n in names if n not in handled | {*error.option_names}):
            detail += f" Also give {' and '.join(others)}."
        if "bind" in names and not suggestions:
            detail += " To assign the tensors' roles, give bind, as in bind=ROLE=NAME."
        if models:
            names = [
                name for name in names if name != "bind" or name in {*handled, *self._open_names}
            ]
        return type(error)(code, detail, dict.fromkeys(names), suggestions)

    def _is_model_unknown(self) -> bool:
        """Return whether `model` is not given, and no tensor has a name of the default model."""
        if "model" in self._options.model_fields_set or self._options.bind:
            return False
        heads = DETECTORS[self._options.model or ""].heads
        known_names = {name for head in heads for name in (head.role, *head.aliases)}
        return known_names.isdisjoint(name.partition("@")[0] for name in self._shapes)

    def _describe_tensors(self) -> str:
        kinds = {name: get_container_type(tensor) for name, tensor in self._tensors.items()}
        entries = (
            f"{name} (a {kinds[name]})" if kinds[name] else f"{name} {shape}"
            for name, shape in self._shapes.items()
        )
        text = f" Found: {format_names(entries)}."
        if any(kinds.values()) and all(len(shape) < 2 for shape in self._shapes.values()):
            text += " If the tensors are inside one of these, pass that entry."
        if not self._options.scales and any("@" in name for name in self._shapes):
            text += " Names such as NAME@0.5 need the option scales."
        return text

    def _apply_changes(self, changes: Changes) -> DecodeOptions:
        parsed = DecodeOptions.parse_values(changes)
        values = {name: getattr(self._options, name) for name in self._options.model_fields_set}
        values = {name: value for name, value in values.items() if name not in changes}
        values |= {name: getattr(parsed, name) for name in parsed.model_fields_set}
        if values.get("config"):
            values.setdefault("model", None)
        return DecodeOptions.model_construct(**values)

    def _find_missing(self, changes: Changes) -> list[str]:
        with suppress(BoxwrightError):
            return find_missing_options(self._apply_changes(changes))
        return []

    def _find_missing_quantization(self) -> list[str]:
        dtypes = (str(getattr(tensor, "dtype", "")) for tensor in self._tensors.values())
        is_missing = not self._options.quantization and all("int" in dtype for dtype in dtypes)
        return ["quantization"] * is_missing

    def _try_changes(self, changes: Changes) -> bool:
        try:
            warnings = self._try_options(self._apply_changes(_UNRELATED_OPTIONS | changes))
        except BoxwrightError as error:
            return error.code == "ambiguous_model" or error.option_names == ["grid"]
        codes = {notice.code for notice in warnings} - {"unused_tensor"}
        return "unusual_rows" not in codes and not (codes and changes.get("bind"))

    def _complete_changes(self, changes: Changes) -> list[Changes]:
        """Return each way to add the missing options to `changes` that a trial accepts."""
        try:
            detector = get_detector(self._apply_changes(changes))
        except BoxwrightError:
            return []
        choices: dict[str, Sequence[object]] = {"resize": ("letterbox", "stretch", "pad")}
        sizes = [(_REFERENCE_SIDE, _REFERENCE_SIDE)]
        missing = self._find_missing(_UNRELATED_OPTIONS | changes)
        if isinstance(detector, DenseDetector):
            choices |= detector.model.choices
            if detector.has_queries or (detector.spec and detector.spec.resize == "stretch"):
                choices["resize"] = ("stretch", "letterbox")
            if "input_size" in missing:
                sizes = self._infer_input_sizes(detector, changes) + sizes
        choices["input_size"] = list(map(format_size, sizes))
        names = [name for name in missing if name in choices]
        completions = [
            changes | dict(zip(names, values, strict=True))
            for values in product(*(choices[name] for name in names))
        ]
        accepted = list(filter(self._try_changes, completions))
        # A size is suggested only if the shapes depend on it.
        reference_size = choices["input_size"][-1]
        if self._sides is _OTHER_SIDES or any(
            item.get("input_size") == reference_size for item in accepted
        ):
            accepted = [
                {
                    name: value
                    for name, value in item.items()
                    if name not in names or name != "input_size"
                }
                for item in accepted
            ]
        return [item for index, item in enumerate(accepted) if item not in accepted[:index]]

    def _find_models(self, *strategies: Callable[[Changes], list[Changes]]) -> list[Changes]:
        """Return one suggestion for each other model that can read the tensors."""
        suggestions, tried = [], [DETECTORS.get(self._options.model or "")]
        for name, detector in DETECTORS.items():
            if not any(detector is other for other in tried):
                tried.append(detector)
                unused = find_unused_options(detector, self._options)
                changes = {"model": name} | dict.fromkeys(unused)
                for strategy in strategies or [self._complete_changes]:
                    if found := strategy(changes):
                        # An option with several possible values is left to the next error.
                        is_common = {
                            name: all(other.get(name) == found[0].get(name) for other in found)
                            for changes in found
                            for name in changes
                        }
                        suggestions.append({n: found[0][n] for n in is_common if is_common[n]})
                        self._open_names += [n for n in is_common if not is_common[n]]
                        break
        by_name = [changes for changes in suggestions if DETECTORS[changes["model"]].heads]
        # A row count also fits other models by chance, at inputs with an unusual aspect ratio.
        is_square = [_has_square_input(changes) for changes in suggestions]
        square = [
            changes
            for changes, has_square in zip(suggestions, is_square, strict=True)
            if has_square or changes["model"] in _UNGRIDDED_MODELS
        ]
        return by_name or (square if any(is_square) else suggestions)

    def _find_corrections(self, changes: Changes) -> list[Changes]:
        """Return the corrections that keep the model that `changes` names."""
        corrections = [] if not self._shapes else list(self._list_corrections(changes))
        return [item for fix in corrections for item in self._complete_changes(changes | fix)]

    def _find_layouts(self, changes: Changes) -> list[Changes]:
        if changes.get("model") in _UNGRIDDED_MODELS:
            return []
        layouts = [layout for layout in ("nchw", "nhwc") if layout != self._options.layout]
        return [
            item
            for layout in layouts
            for item in self._complete_changes(changes | {"layout": layout})
        ]

    def _list_corrections(self, changes: Changes) -> Iterator[Changes]:
        with suppress(BoxwrightError):
            options = self._apply_changes(changes)
            detector, shapes = get_detector(options), self._shapes
            if not isinstance(detector, DenseDetector):
                if len(shapes) <= _MAX_PERMUTED_TENSOR_COUNT and not options.bind:
                    roles = [head.role for head in detector.heads][: len(shapes)]
                    for names in permutations(shapes) if len(roles) == len(shapes) else ():
                        if all(len(shapes[name]) == 4 for name in names):
                            yield {"bind": ",".join(map("{}={}".format, roles, names, strict=True))}
                return
            if options.input_size and not changes:
                for size in self._infer_input_sizes(detector, changes):
                    if size != options.input_size:
                        yield {"input_size": format_size(size)}
            if "num_keypoints" in detector.option_names and len(shapes) == 1:
                rows, columns = (0, 0, *next(iter(shapes.values())))[-2:]
                free_count = rows - 5 if rows < columns else columns - 6  # with one class
                if free_count > 0 and free_count % 3 == 0:
                    yield {"num_keypoints": free_count // 3}
            if "box_format" in detector.option_names:
                for box_format in (
                    detector.model.choices["box_format"] if options.box_format else ()
                ):
                    yield {"box_format": box_format}
                for boxes, scores in permutations(shapes) if len(shapes) == 2 else ():
                    yield {"bind": f"boxes={boxes},scores={scores}[1:]"}
            if options.model == "ssd-mobilenet" and not (options.grid or options.config):
                yield {"grid": json.dumps(asdict(MULTISCALE_GENERATOR))}

    def _infer_input_sizes(self, detector: DenseDetector, changes: Changes) -> list[PixelSize]:
        """Return input sizes that may give the shapes."""
        options, shapes = self._apply_changes(changes), list(self._shapes.values())
        row_count = max((max(shape[-2:], default=0) for shape in shapes), default=0)
        sizes: list[PixelSize] = []
        with suppress(BoxwrightError):
            for output in detector.model.outputs:
                if output.layout.per_level and len(shapes) < 2:
                    continue
                for levels in list_level_sets(output, (_REFERENCE_SIDE,) * 2, (), options):
                    grid = [
                        (round(_REFERENCE_SIDE / level.map_size[0]), len(level.sizes))
                        for level in levels
                    ]
                    if output.layout.per_level:
                        sizes += _scale_largest_map(shapes, grid[0][0])
                        grid = [(grid[0][0], 1)] if detector.spec else grid[:1]
                    if not output.layout.per_level or max(map(len, shapes)) <= 3:
                        sizes += _find_input_sizes(row_count, tuple(grid), self._sides)
        return list(dict.fromkeys(sizes))


def _scale_largest_map(shapes: Sequence[Shape], stride: int) -> list[PixelSize]:
    """Return the input sizes that the largest tensor gives, if any two of its axes are a map."""
    shape = max(shapes, key=lambda shape: (len(shape) > 2, np.prod(shape)), default=())
    halved = {pair for other in shapes for pair in pairwise(other)}
    return [
        (width * stride, height * stride)
        for height, width in pairwise(shape)
        if min(width, height) > 1 and (-(-height // 2), -(-width // 2)) in halved
    ]


@lru_cache(256)
def _find_input_sizes(
    row_count: int, grid: tuple[tuple[int, int], ...], side_choices: tuple[int, ...]
) -> list[PixelSize]:
    """Return the square input with `row_count` rows, or else the squarest inputs.

    `grid` has each level's stride and priors in a cell.
    """
    sides, (strides, counts) = np.array(side_choices), np.array(grid).T
    cells = -(-sides[:, None] // strides)
    heights, widths = sides[np.array(np.nonzero((cells * counts) @ cells.T == row_count))].tolist()
    sizes = sorted(zip(widths, heights, strict=True), key=lambda size: max(size) / min(size))
    sizes = [size for size in sizes if max(size) <= _MAX_ASPECT_RATIO * min(size)]
    return [size for size in sizes if size[0] == size[1]][:1] or sizes[:_MAX_SIZE_COUNT]


def _has_square_input(changes: Changes) -> bool:
    width, _, height = changes.get("input_size", "").partition("x")
    return bool(width) and width == height


def _format_changes(changes: Changes) -> str:
    return " and ".join(
        f"no {name}" if value is None else f"{name}={value}" for name, value in changes.items()
    )
