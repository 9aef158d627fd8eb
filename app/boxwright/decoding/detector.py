"""The interface between the decode pipeline and a family of models."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from boxwright.decoding.options import DecodeOptions
from boxwright.decoding.plan import DecodePlan, Shape
from boxwright.tensors.binding import TensorSpec
from boxwright.tensors.tensor import Tensor


@dataclass(frozen=True, kw_only=True)
class Detector(ABC):
    """One model. Its methods run once for each plan, and read no tensor's values."""

    defaults: Mapping[str, object]  # for the options that are None
    option_names: tuple[str, ...] = ()  # the model-specific options that apply to this model
    heads: tuple[TensorSpec, ...] = ()  # the tensors that bind by name, a heatmap first
    columns: Mapping[str, Shape] = field(default_factory=dict)  # row shapes of extra columns

    @cached_property
    def required(self) -> list[str]:
        """The roles that must be bound."""
        return [head.role for head in self.heads if not head.optional]

    def get_defaults(self, options: DecodeOptions) -> Mapping[str, object]:
        """Return the defaults that apply beside the given `options`."""
        return self.defaults

    def find_missing_options(self, options: DecodeOptions) -> list[str]:
        """Return the options that this model requires and `options` lack."""
        return []

    @abstractmethod
    def select_tensors(self, shapes: Mapping[str, Shape], options: DecodeOptions) -> list[str]:
        """Return the names of the tensors to read. A list or mapping has the shape `()`."""

    @abstractmethod
    def build_plan(self, tensors: Mapping[str, Tensor], options: DecodeOptions) -> DecodePlan:
        """Resolve `options`, which have their defaults, against the selected tensors' shapes."""
