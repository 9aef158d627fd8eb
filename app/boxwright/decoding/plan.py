"""What a decode resolves once from options and shapes, and what belongs to a single call."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from boxwright.decoding.candidates import Boxes
from boxwright.decoding.coordinates import PixelSize
from boxwright.decoding.options import DecodeOptions, Heatmaps
from boxwright.errors import Notice, OptionError
from boxwright.limits import Limits
from boxwright.tensors.tensor import Tensor

type Shape = tuple[int, ...]


@dataclass(slots=True)
class DecodeContext:
    """The state of one call."""

    options: DecodeOptions  # the plan's, with this call's image_size and image_ids
    limits: Limits
    check: Callable[[], None]  # called between steps; raises to cancel the call
    warnings: list[Notice]

    def warn_once(self, code: str, message: str) -> None:
        if all(notice.code != code for notice in self.warnings):
            self.warnings.append(Notice(code, message))

    def get_image_sizes(self, batch_size: int) -> Sequence[PixelSize | None]:
        """Return the size of each image in a batch of `batch_size` entries."""
        options = self.options
        self.limits.check_limit("max_batch", batch_size, "Entries in the batch")
        if options.flip and batch_size % 2:
            raise OptionError(
                "invalid_option",
                f"flip=true needs pairs of an image and its mirror; the batch is {batch_size}.",
                ["flip"],
                [{"flip": None}],
            )
        image_count = batch_size // 2 if options.flip else batch_size
        sizes: Sequence[PixelSize | None] = options.image_size or (None,)
        for name, values in (
            ("image_size", sizes if len(sizes) > 1 else None),
            ("image_ids", options.image_ids),
        ):
            if values and len(values) != image_count:
                raise OptionError(
                    "invalid_option",
                    f"Option {name} has {len(values)} entries, and the batch holds "
                    f"{image_count} image(s).",
                    [name],
                )
        return [*sizes] * (image_count // len(sizes))

    def get_batch_indices(self, image_index: int) -> tuple[int, ...]:
        """Return the batch index of an image, followed by its mirror's under `flip`."""
        return (2 * image_index, 2 * image_index + 1) if self.options.flip else (image_index,)


class BatchCandidates(NamedTuple):
    """The part of a decode that depends on the tensors' values."""

    class_count: int | None  # None if the tensors hold class ids and no option counts them
    heatmaps: Heatmaps  # whether the stored scores are logits or probabilities
    # Evaluated lazily: each image's candidates, and the size to clip them to after NMS.
    images: Iterator[tuple[Boxes, PixelSize | None]]


@dataclass(frozen=True, kw_only=True)
class DecodePlan:
    """Everything that follows from the options and from the tensors' names and shapes.

    Plans are cached and shared between threads, so a plan holds no tensor and no mutable state.
    One plan serves every value of `image_size` and `image_ids`: read those from the context.
    """

    options: DecodeOptions  # with the model's defaults and what the shapes imply, such as layout
    coordinates: Literal["heatmap", "input"]  # the boxes' unit if there is no image_size
    map_size: PixelSize | None  # of the finest feature map
    find_candidates: Callable[[Mapping[str, Tensor], DecodeContext], BatchCandidates]
    warnings: tuple[Notice, ...] = ()
