"""Plans the decode of one row of the table of dense detectors."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from boxwright.decoding.candidates import LANDMARKS
from boxwright.decoding.coordinates import PixelSize
from boxwright.decoding.dense.binding import Binding, bind_tensors
from boxwright.decoding.dense.decoder import DenseDecoder
from boxwright.decoding.dense.levels import list_level_sets
from boxwright.decoding.detector import Detector
from boxwright.decoding.diagnostics import shape_checks
from boxwright.decoding.labels import get_class_names
from boxwright.decoding.options import DecodeOptions
from boxwright.decoding.plan import DecodePlan, Shape
from boxwright.errors import InputError, Notice
from boxwright.geometry.resize import compute_shortest_size
from boxwright.models.box_coders import AbsoluteCoder
from boxwright.models.priors import PriorLevel
from boxwright.models.spec import DenseModel, ModelSpec, OutputSpec
from boxwright.tensors.binding import TensorSpec, bind_roles
from boxwright.tensors.names import Selection
from boxwright.tensors.tensor import Tensor

_SIZE_DIVISOR = 32  # under resize=shortest, a batch is padded to a multiple of this


@dataclass(frozen=True, kw_only=True)
class DenseDetector(Detector):
    model: DenseModel
    spec: ModelSpec | None  # where the model's anchors come from

    @classmethod
    def from_model(cls, model: DenseModel) -> Self:
        """Derive the options that apply, and the extra columns, from the row's components."""
        sources = [source for output in model.outputs for source in output.priors]
        spec = next((source for source in sources if isinstance(source, ModelSpec)), None)
        layouts = [output.layout for output in model.outputs]
        has_grid = bool(spec and spec.anchor_generator)
        applies = {
            "config": True,
            "multi_label": True,
            "strides": bool(sources),
            "grid": has_grid,
            "anchors": not has_grid and bool(spec or any(source.anchors for source in sources)),
            "bind": bool(model.tensor_names),
            "box_format": "box_format" in model.choices,
            "num_keypoints": any(
                "landmarks" in layout.tensors and not layout.landmark_count for layout in layouts
            ),
        }
        landmark_count = layouts[0].landmark_count
        return cls(
            model=model,
            spec=spec,
            defaults=model.defaults,
            option_names=tuple(name for name, is_used in applies.items() if is_used),
            columns={LANDMARKS: (landmark_count, 2)} if landmark_count else {},
        )

    @cached_property
    def has_queries(self) -> bool:
        """Whether every box is in fractions, so that a stretched image needs no `input_size`."""
        coders = [output.box_coder for output in self.model.outputs]
        return all(isinstance(c, AbsoluteCoder) and c.unit == "fractions" for c in coders)

    @cached_property
    def _named_tensors(self) -> tuple[TensorSpec, ...]:
        return tuple(map(TensorSpec, self.model.tensor_names.values()))

    def get_defaults(self, options: DecodeOptions) -> Mapping[str, object]:
        # `build_plan` fills in the defaults that depend on the form of the output.
        deferred = {name for output in self.model.outputs for name in output.defaults}
        defaults = {name: value for name, value in self.defaults.items() if name not in deferred}
        resize = options.resize or (options.image_size and defaults.get("resize"))
        if resize == "shortest" and self.spec and self.spec.resize == resize:
            defaults["input_size"] = self.spec.input_size
        return defaults | dict(self.model.validator_defaults if options.format == "coco" else {})

    def find_missing_options(self, options: DecodeOptions) -> list[str]:
        names = [name for name in self.model.choices if getattr(options, name) is None]
        is_stretched = options.image_size and options.resize in ("stretch", "shortest", None)
        has_size = options.input_size or "input_size" in self.defaults
        return names if has_size or (self.has_queries and is_stretched) else ["input_size", *names]

    def select_tensors(self, shapes: Mapping[str, Shape], options: DecodeOptions) -> list[str]:
        if by_role := self._bind_by_name(shapes, options):
            return list(dict.fromkeys(selection.name for selection in by_role.values()))
        names = [name for name, shape in shapes.items() if len(shape) > 1]
        if not names:
            raise InputError("missing_tensor", f"{options.subject} needs tensors of rows or maps.")
        tables = [name for name in names if len(shapes[name]) <= 3]
        return tables if len(tables) == 1 else names  # an export may come with its raw heads

    def _bind_by_name(
        self, shapes: Mapping[str, Shape], options: DecodeOptions
    ) -> dict[str, Selection]:
        """Return the tensor of each role, or nothing if the tensors must bind by shape."""
        names = self.model.tensor_names
        found = bind_roles(self._named_tensors, shapes, options.bind or {})
        missing = [name for role, name in names.items() if name not in found and role != "anchors"]
        if missing and options.bind:
            message = f"{options.subject} also needs {', '.join(missing)} in bind."
            raise InputError("missing_tensor", message, ["bind"])
        by_role = {role: found[name] for role, name in names.items() if name in found}
        return {} if missing else by_role

    def build_plan(self, tensors: Mapping[str, Tensor], options: DecodeOptions) -> DecodePlan:
        shapes = {name: tensor.values.shape for name, tensor in tensors.items()}
        shape_checks.check_options(self.model, shapes, options)
        bindings = list(self._list_bindings(shapes, options, accepts_any_row_count=False))
        if self.has_queries:
            bindings = list(filter(shape_checks.can_be_queries, bindings))
        warnings: tuple[Notice, ...] = ()
        if not bindings:
            loose = self._list_bindings(shapes, options, accepts_any_row_count=True)
            bindings = list(filter(shape_checks.can_be_partial_export, loose))
            if not bindings:
                raise shape_checks.build_mismatch_error(self.model, shapes, options)
            warnings = (shape_checks.build_row_count_warning(bindings[0]),)
        stated_count = self._get_stated_class_count(options)
        bindings = [
            b for b in bindings if stated_count and b.class_count == stated_count
        ] or bindings
        first = bindings[0]
        shape_checks.check_bindings(bindings, self.spec, tensors, options)

        defaults = {**self.defaults, **first.output.defaults, "layout": first.order}
        update = {
            name: defaults[name]
            for name in ("layout", *(name for out in self.model.outputs for name in out.defaults))
            if getattr(options, name) is None
        }
        has_maps = first.output.layout.per_level
        if has_maps and self.spec and not (options.config or options.anchors or options.grid):
            grid = self.spec.anchor_generator
            update |= {"grid": grid} if grid else {"anchors": list(self.spec.anchors)}
        key = (first.order, first.output.defaults)
        bindings = [
            binding for binding in bindings if (binding.order, binding.output.defaults) == key
        ]
        return DecodePlan(
            options=options.model_copy(update=update),
            coordinates="input",
            map_size=first.levels[0].map_size if has_maps else None,
            find_candidates=DenseDecoder(self.model, bindings, bool(stated_count)).find_candidates,
            warnings=warnings,
        )

    def _get_stated_class_count(self, options: DecodeOptions) -> int | None:
        names = get_class_names(options.labels) or options.category_ids
        return (self.spec and self.spec.num_classes) or (len(names) if names else None)

    def _list_bindings(
        self, shapes: Mapping[str, Shape], options: DecodeOptions, accepts_any_row_count: bool
    ) -> Iterator[Binding]:
        by_role = self._bind_by_name(shapes, options)
        for output in self.model.outputs:
            roles, selections = output.layout.tensors.split(), list(map(Selection, shapes))
            if by_role:
                if set(roles) != by_role.keys():
                    continue
                # The names identify the model, so its scores may be logits or probabilities.
                output = output._replace(layout=output.layout._replace(scores=None))
                selections = [by_role[role] for role in roles]
            if options.box_format:
                output = output._replace(box_coder=AbsoluteCoder(options.box_format))
            input_size = _compute_input_size(output, options)
            level_sets: list[Sequence[PriorLevel]] = []
            if accepts_any_row_count:
                level_sets = [()] * output.layout.accepts_any_row_count
            else:
                level_sets += list_level_sets(output, input_size, shapes.values(), options)
                # An anchors tensor takes precedence over the generator.
                level_sets += [()] * (not output.priors or "anchors" in roles)
            for levels in level_sets:
                if bindings := list(
                    bind_tensors(
                        output,
                        levels,
                        selections,
                        shapes,
                        input_size,
                        options,
                        is_ordered=bool(by_role),
                        stated_class_count=self._get_stated_class_count(options),
                    )
                ):
                    yield from bindings
                    break


def _compute_input_size(output: OutputSpec, options: DecodeOptions) -> PixelSize:
    """Return the network's input. Queries that need no `input_size` have a unit square."""
    default_size = output.defaults.get("input_size", (1, 1))
    assert isinstance(default_size, tuple)
    size = options.input_size or default_size
    if options.resize == "shortest" and options.image_size and options.input_size:
        padded = [compute_shortest_size(image, size, _SIZE_DIVISOR) for image in options.image_size]
        return max(width for width, _ in padded), max(height for _, height in padded)
    return size
