"""The description of a training framework, and number formatting for its config."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from boxwright.errors import OptionError
from boxwright.models.matchers import Matcher
from boxwright.models.spec import ModelSpec
from boxwright.options import format_size


@dataclass(frozen=True)
class Fragment:
    """Part of a config. It never contains text from a dataset."""

    instructions: list[str]
    lines: list[str]


@dataclass(frozen=True, kw_only=True)
class Framework:
    name: str
    file_name: str
    suffix: str | None = None  # an output file with this suffix implies this framework
    default_model: ModelSpec  # the model that `format` implies
    # By matcher name, for the models that it trains: its resize modes, the default first.
    resizes: Mapping[str, tuple[Literal["stretch", "letterbox", "shortest"], ...]]
    matchers: Mapping[str, Matcher] = field(default_factory=dict)  # its own, in place of these
    generator_types: tuple[type, ...] = ()
    requires_equal_levels: bool = False  # it stacks the levels' anchors into one tensor
    requires_divisible_input: bool = False  # by the coarsest stride
    find_model_error: Callable[[ModelSpec], OptionError | None] = lambda model: None
    # Takes the model and the dataset's maximum box count per image.
    build_fragment: Callable[[ModelSpec, int], Fragment]

    def supports_model(self, model: ModelSpec) -> bool:
        """Any YOLO config can hold a list of anchors, but a grid needs its own generator."""
        if model.anchor_generator:
            return isinstance(model.anchor_generator, self.generator_types)
        return not self.default_model.anchor_generator

    def adapt_model(self, model: ModelSpec) -> ModelSpec:
        """Give one of this framework's models the resize and the matcher that it has here."""
        resizes = self.resizes.get(model.matcher.name, (model.resize,))
        return replace(
            model,
            resize=model.resize if model.resize in resizes else resizes[0],
            matcher=self.matchers.get(model.matcher.name, model.matcher),
        )

    def find_error(self, model: ModelSpec, k: int) -> OptionError | None:
        """Explain why this framework cannot train `model` with `k` anchors, if it cannot."""
        level_count, stride = len(model.levels), model.strides[-1]
        if not model.anchor_generator and not self._supports_anchor_count(model, k):
            nearby = range(max(k - level_count, 1), k + level_count + 1)
            valid = [n for n in nearby if n % level_count == 0 and n != k]
            requirement = "the same number of anchors" if k >= level_count else "an anchor"
            return build_option_error(
                f"{self.name} needs {requirement} on each of the {level_count} levels, and k={k} "
                "does not give that",
                "k",
                [n for n in valid if self._supports_anchor_count(model, n)],
            )
        if error := self.find_model_error(model):
            return error
        if self.requires_divisible_input and any(side % stride for side in model.input_size):
            width, height = (-(-side // stride) * stride for side in model.input_size)
            return build_option_error(
                f"{self.name} needs sides that are multiples of the coarsest stride, {stride}, "
                f"but input_size={format_size(model.input_size)}",
                "input_size",
                [format_size((width, height))],
            )
        return None

    def _supports_anchor_count(self, model: ModelSpec, k: int) -> bool:
        counts = set(map(len, model.compute_masks(k)))
        return 0 not in counts and (len(counts) == 1 or not self.requires_equal_levels)

    def find_mismatch(self, model: ModelSpec, resize: str) -> OptionError | None:
        """Explain how this framework's training differs from what the anchors were fitted for."""
        resizes = self.resizes.get(model.matcher.name)
        if not resizes:
            cause = f"These anchors were fitted for a model that {self.name} does not train"
            name = self.default_model.name
            detail = f"{cause}, with another resize or assignment. Give model={name}, or a config."
            return OptionError(
                "invalid_option", detail, ["model"], [{"model": name, "config": None}]
            )
        # On a square input, both modes scale an image by its long side.
        is_square = model.input_size[0] == model.input_size[1]
        if resize in resizes or (is_square and resize == "letterbox" and "shortest" in resizes):
            return None
        cause = f"These anchors were fitted with resize={resize}, which {self.name} does not use"
        return build_option_error(cause, "resize", resizes[:1])


def build_option_error(cause: str, option_name: str, values: Iterable[Any]) -> OptionError:
    """Build an error that suggests each of `values` for the option."""
    suggestions = [{option_name: value} for value in values]
    advice = " or ".join(f"{option_name}={value[option_name]}" for value in suggestions)
    return OptionError("invalid_option", f"{cause}. Give {advice}.", [option_name], suggestions)


def format_class_count(template: str, model: ModelSpec, extra_count: int = 0) -> list[str]:
    """Format the line that sets the class count, or no line if the count is unknown."""
    return [template.format(model.num_classes + extra_count)] if model.num_classes else []


def join_numbers(numbers: Iterable[float], separator: str = ",") -> str:
    return separator.join(f"{number:.12g}" for number in numbers)


def format_pairs(anchors: Iterable[Iterable[float]]) -> str:
    return ", ".join(map(join_numbers, anchors))


def format_number_list(value: Any) -> str:
    """Format a number or nested iterables of numbers, as Python, YAML and protobuf read them."""
    if isinstance(value, Iterable):
        return f"[{', '.join(map(format_number_list, value))}]"
    return str(value).lower() if isinstance(value, bool) else f"{value:.12g}"


def format_tuples(anchors: Iterable[Iterable[float]]) -> str:
    """Format a Python list of pairs."""
    return "[" + ", ".join(f"({join_numbers(anchor, ', ')})" for anchor in anchors) + "]"
