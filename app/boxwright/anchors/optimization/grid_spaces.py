"""The parameters of each anchor generator as a search vector: sizes first, and then ratios."""

from dataclasses import replace
from typing import Any

import numpy as np

from boxwright.geometry.boxes import FloatArray
from boxwright.models.anchor_generators import (
    AnchorGenerator,
    DefaultBoxes,
    EfficientDetGenerator,
    Pyramid,
    SsdGenerator,
    compute_default_box_shapes,
    compute_pyramid_shapes,
    compute_side_factors,
)
from boxwright.models.spec import ModelSpec

# Factors of the default size. Beyond them, anchors do not suit a level's stride or receptive field.
_MIN_SIZE_FACTOR, _MAX_SIZE_FACTOR = 0.14, 2.2
_START_FACTORS = np.geomspace(0.2, 1.4, 7)[:, None]
_MAX_RATIO = 200
_DEFAULT_ANCHOR_SCALE = 4
_DEFAULT_SSD_SCALES = (0.2, 0.95)


class GridSpace:
    """A batch of vectors has the shape (V, size_count + ratio_count)."""

    size_decimals = 3
    min_ratio = 1 / _MAX_RATIO
    is_ratio_inverted = False  # the generator's ratio is height over width
    default_sizes: FloatArray
    max_size = np.inf
    ratio_count: int

    def __init__(self, model: ModelSpec) -> None:
        self.generator: Any = model.anchor_generator
        self.model = model

    @property
    def size_count(self) -> int:
        return len(self.default_sizes)

    def build_starts(self, box_sizes: FloatArray) -> FloatArray:
        sizes = _START_FACTORS * self.default_sizes
        return np.hstack([sizes, np.tile(self._compute_start_ratios(box_sizes), (len(sizes), 1))])

    def _compute_start_ratios(self, box_sizes: FloatArray) -> FloatArray:
        box_ratios = np.divide(*(box_sizes[::-1] if self.is_ratio_inverted else box_sizes))
        indices = np.arange(self.ratio_count)
        ratios: FloatArray = np.quantile(box_ratios, (indices + 0.5) / self.ratio_count)
        # Equal ratios would never separate, because neither gains by moving alone.
        return ratios * 1.1 ** (indices - indices.mean())

    def clamp_vectors(self, vectors: FloatArray) -> FloatArray:
        """Clamp to the bounds, and round to the decimals that a config will show."""
        sizes, ratios = self.split_vectors(vectors)
        ratios = ratios.clip(self.min_ratio, _MAX_RATIO)
        ratios = np.where(ratios < 0.1, ratios.round(4), ratios.round(2))
        return np.hstack([self._clamp_sizes(sizes).round(self.size_decimals), ratios])

    def _clamp_sizes(self, sizes: FloatArray) -> FloatArray:
        max_sizes = np.minimum(self.default_sizes * _MAX_SIZE_FACTOR, self.max_size)
        return np.sort(sizes.clip(self.default_sizes * _MIN_SIZE_FACTOR, max_sizes))

    def split_vectors(self, vectors: FloatArray) -> list[FloatArray]:
        return np.split(vectors, [self.size_count], axis=-1)

    def compute_shapes(self, vectors: FloatArray) -> list[FloatArray]:
        """Compute each level's (2, V, A) widths and heights, in input pixels."""
        raise NotImplementedError

    def build_generator(self, vector: FloatArray) -> AnchorGenerator:
        raise NotImplementedError


def build_grid_space(model: ModelSpec, k: int) -> GridSpace:
    match model.anchor_generator:
        case Pyramid():
            return _PyramidSpace(model, k)
        case DefaultBoxes():
            return _DefaultBoxSpace(model)
        case SsdGenerator():
            return _SsdSpace(model, k)
    return _OctaveSpace(model, k)


def _factor_anchor_count(k: int, max_size_count: int) -> tuple[int, int]:
    """Factor k into as many sizes as possible, up to `max_size_count`, and a number of ratios."""
    size_count = max(count for count in range(1, max_size_count + 1) if k % count == 0)
    return size_count, k // size_count


class _PyramidSpace(GridSpace):
    """The finest level's sizes, which double from level to level, and the ratios."""

    size_decimals, is_ratio_inverted = 1, True

    def __init__(self, model: ModelSpec, k: int) -> None:
        super().__init__(model)
        sizes = self.generator.sizes[0]
        size_count, self.ratio_count = _factor_anchor_count(k, len(sizes))
        self.default_sizes = sizes[0] * 2 ** (np.arange(size_count) / size_count)

    def _clamp_sizes(self, sizes: FloatArray) -> FloatArray:
        base_size = self.default_sizes[0]
        return sizes.clip(base_size * _MIN_SIZE_FACTOR, base_size * _MAX_SIZE_FACTOR)

    def compute_shapes(self, vectors: FloatArray) -> list[FloatArray]:
        sizes, ratios = self.split_vectors(vectors)
        factors = 2.0 ** np.arange(len(self.model.levels))[:, None, None]
        return list(compute_pyramid_shapes(sizes * factors, ratios).swapaxes(0, 1))

    def build_generator(self, vector: FloatArray) -> AnchorGenerator:
        sizes, ratios = map(np.sort, self.split_vectors(vector))
        levels = (tuple((sizes * 2**index).tolist()) for index in range(len(self.model.levels)))
        return Pyramid(tuple(levels), tuple(ratios.tolist()))


class _OctaveSpace(GridSpace):
    """The anchor_scale and the ratios of EfficientDet's or the multiscale generator."""

    size_decimals, default_sizes = 2, np.array([_DEFAULT_ANCHOR_SCALE], np.float64)

    def __init__(self, model: ModelSpec, k: int) -> None:
        super().__init__(model)
        is_automl = isinstance(self.generator, EfficientDetGenerator)
        name = "num_scales" if is_automl else "scales_per_octave"
        scale_count, self.ratio_count = _factor_anchor_count(k, getattr(self.generator, name))
        self.generator = replace(self.generator, **{name: scale_count})
        self._unit_shapes = self.build_generator(np.ones(2)).compute_shapes(model.input_size)

    def compute_shapes(self, vectors: FloatArray) -> list[FloatArray]:
        scales, ratios = self.split_vectors(vectors)
        factors = (scales * compute_side_factors(ratios))[..., None]  # (2, V, R, 1)
        shapes = (factors * level[:, None, None] for level in self._unit_shapes)
        return [level.reshape(2, len(vectors), -1) for level in shapes]

    def build_generator(self, vector: FloatArray) -> AnchorGenerator:
        scale, *ratios = vector.tolist()
        generator: AnchorGenerator = self.generator
        return replace(generator, anchor_scale=scale, aspect_ratios=tuple(sorted(ratios)))  # type: ignore[arg-type]


class _SsdSpace(GridSpace):
    """Each level's scale, and the ratios that all levels share."""

    max_size = 1

    def __init__(self, model: ModelSpec, k: int) -> None:
        super().__init__(model)
        self.default_sizes = np.linspace(*_DEFAULT_SSD_SCALES, len(model.levels))
        self.ratio_count = k - bool(self.generator.interpolated_scale_aspect_ratio)
        if k == model.k:  # with few ratios, the finest level may have the most anchors
            self.ratio_count = len(self.generator.aspect_ratios)

    def compute_shapes(self, vectors: FloatArray) -> list[FloatArray]:
        generator: SsdGenerator = self.generator
        return generator.compute_batch_shapes(self.model.input_size, *self.split_vectors(vectors))

    def build_generator(self, vector: FloatArray) -> AnchorGenerator:
        scales, ratios = (tuple(sorted(part.tolist())) for part in self.split_vectors(vector))
        generator: SsdGenerator = self.generator
        return replace(generator, scales=scales, aspect_ratios=ratios)


class _DefaultBoxSpace(GridSpace):
    """Every scale, and then each level's ratios."""

    min_ratio = 1

    def __init__(self, model: ModelSpec) -> None:
        super().__init__(model)
        self.default_sizes = np.array(self.generator.scales)
        self.max_size = self.default_sizes[-1]
        self._level_starts = np.cumsum(list(map(len, self.generator.aspect_ratios)))[:-1]

    def _compute_start_ratios(self, box_sizes: FloatArray) -> FloatArray:
        return np.concatenate(self.generator.aspect_ratios)

    def compute_shapes(self, vectors: FloatArray) -> list[FloatArray]:
        scales, ratios = self.split_vectors(vectors)
        return [
            compute_default_box_shapes(scales[:, level], scales[:, level + 1], level_ratios)
            for level, level_ratios in enumerate(np.split(ratios, self._level_starts, axis=1))
        ]

    def build_generator(self, vector: FloatArray) -> AnchorGenerator:
        scales, ratios = self.split_vectors(vector)
        levels = (tuple(sorted(part.tolist())) for part in np.split(ratios, self._level_starts))
        return DefaultBoxes(tuple(scales.tolist()), tuple(levels))
