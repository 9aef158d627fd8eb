"""Reads the rows of one batch entry. Scores are compared as stored, and few rows are converted."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxwright.decoding.dense.binding import Binding
from boxwright.decoding.scores import PROBABILITY_TOLERANCE, compute_value_threshold
from boxwright.geometry.boxes import FloatArray, IndexArray
from boxwright.tensors.sort_keys import check_maximum, compute_key_threshold
from boxwright.tensors.tensor import Quantization, Tensor

type RowValues = dict[str, FloatArray]  # for each role, (N, channels)
type RowSelection = Sequence[tuple[int, IndexArray]]  # a segment's index, and rows within it

VALUE_CHUNK_SIZE = 1 << 16
_SAMPLE_SIZE = 256
# A low-discrepancy sequence in [0, 1). A constant step could alias with the priors of a cell.
_SAMPLE_POSITIONS = np.sort(np.arange(_SAMPLE_SIZE) * 0.6180339887498949 % 1)
_LEADING_ROW_COUNT = 16
_SPREAD_ROW_COUNT = 8
_MIN_TWO_PASS_SIZE = 1 << 17  # values
_MIN_SPARSITY = 3  # a second pass pays only if it reads less than a third of the values
_BLOCK_ROWS = np.arange(16)


class BatchEntry:
    """The tensors of one batch entry under a binding, each viewed as (*row axes, channels)."""

    def __init__(self, binding: Binding, tensors: Mapping[str, Tensor], batch_index: int) -> None:
        self.binding = binding
        self.segments = [
            [
                Tensor(
                    name,
                    tensors[name]
                    .values.reshape(shape)
                    .transpose(axes)[batch_index % shape[0], ..., channels],
                    tensors[name].quantization,
                )
                for name, shape, axes, channels, _ in segment.tables
            ]
            for segment in binding.segments
        ]
        last_rows = [
            table.dequantize(table.values[(-1,) * (table.values.ndim - 1)]).tolist()
            for table in self.segments[0]
        ]
        # Lists, since the checks that run on every call are cheaper in Python than in NumPy.
        self.last_row: dict[str, list[float]] = {
            role: last_rows[index][channels] for role, (index, channels) in binding.columns.items()
        }

    def get_column(self, role: str, segment_index: int = 0) -> Tensor:
        index, channels = self.binding.columns[role]
        name, values, quantization = self.segments[segment_index][index]
        return Tensor(name, values[..., channels], quantization)

    @cached_property
    def sample_indices(self) -> IndexArray:
        row_count = self.binding.segments[0].row_count
        is_small = row_count <= _SAMPLE_SIZE
        return np.arange(row_count) if is_small else (_SAMPLE_POSITIONS * row_count).astype(np.intp)

    @cached_property
    def sample(self) -> RowValues:
        """Rows spread over the first segment, in their order. They may hold NaN."""
        return self.read_rows([(0, self.sample_indices)], checks_values=False)

    def read_spread_rows(self, role: str) -> list[list[float]]:
        """Read a few evenly spaced rows of a joined tensor."""
        column = self.get_column(role)
        step = len(column.values) // _SPREAD_ROW_COUNT or 1
        rows: list[list[float]] = column.dequantize(column.values[::step]).tolist()
        return rows

    def detect_probabilities(self) -> bool:
        """Return whether the scores look like probabilities: a background logit is negative."""
        role = "objectness" if "objectness" in self.last_row else "scores"
        if not is_probability_range(self.last_row[role]):
            return False
        column = self.get_column(role)
        leading_values = column.dequantize(column.values[..., 0].flat[:_LEADING_ROW_COUNT])
        return is_probability_range(leading_values.tolist())

    def select_rows(self, score_threshold: float, are_probabilities: bool) -> RowSelection:
        """Select every row that may reach `score_threshold`, or whose scores are invalid."""
        converter = self.binding.output.score_converter
        threshold = compute_value_threshold(score_threshold, are_probabilities)
        has_objectness = "objectness" in self.last_row and not converter.has_constant_objectness
        selection = []
        for index in range(len(self.segments)):
            column = self.get_column("objectness" if has_objectness else "scores", index)
            values = column.values[..., converter.class_columns]
            if converter.activation == "softmax" and not are_probabilities:
                # A class's probability is at most the sigmoid of its logit less the background's.
                background = column.values[..., 0 if converter.background == "first" else -1]
                margins = column.dequantize(values.max(-1)) - column.dequantize(background)
                selection.append((index, np.flatnonzero(~(margins <= threshold))))
            else:
                rows = _select_above(values, column.quantization, threshold, are_probabilities)
                selection.append((index, rows))
        return selection

    def split_selection(self, selection: RowSelection) -> Iterator[RowSelection]:
        """Yield at least one chunk. A chunk's values take a bounded amount of memory."""
        row_width = sum(table.channel_count for table in self.binding.segments[0].tables)
        chunk_size = max(VALUE_CHUNK_SIZE // row_width, 1)
        if sum(len(rows) for _, rows in selection) <= chunk_size:
            yield [part for part in selection if len(part[1])] or selection[:1]
            return
        for index, rows in selection:
            for start in range(0, len(rows), chunk_size):
                yield [(index, rows[start : start + chunk_size])]

    def read_rows(self, selection: RowSelection, checks_values: bool = True) -> RowValues:
        """Dequantize the selected rows. `checks_values` rejects NaN and +inf."""
        tables = []
        for table_index in range(len(self.segments[0])):
            parts = []
            for index, rows in selection:
                table = self.segments[index][table_index]
                values = table.values
                stored = values[rows if values.ndim == 2 else np.divmod(rows, values.shape[1])]
                parts.append(table.dequantize(stored))
            tables.append(parts[0] if len(parts) == 1 else np.concatenate(parts))
            if checks_values and not np.maximum.reduce(tables[-1], None, initial=0) < np.inf:
                for (index, _), part in zip(selection, parts, strict=True):
                    check_maximum(self.segments[index][table_index].name, part.max(initial=0))
        columns = self.binding.columns.items()
        return {role: tables[index][:, channels] for role, (index, channels) in columns}


def is_probability_range(values: Sequence[float]) -> bool:
    return not (min(values) < -PROBABILITY_TOLERANCE or max(values) > 1 + PROBABILITY_TOLERANCE)


def _select_above(
    values: NDArray[Any],
    quantization: Quantization | None,
    threshold: float,
    are_probabilities: bool,
) -> IndexArray:
    """Return the flat indices of the rows with a value above `threshold`, or an invalid value."""
    key_type, key_offset, key_threshold = _build_comparison(
        values.dtype, quantization, threshold, are_probabilities
    )
    keys = values.view(key_type) - key_offset if key_offset else values.view(key_type)

    def find_above(maxima: NDArray[Any]) -> IndexArray:
        mask = ~(maxima <= key_threshold) if key_type.kind == "f" else maxima > key_threshold
        indices: IndexArray = mask.ravel().nonzero()[0]  # with those of NaN
        return indices

    if keys.shape[-1] == 1:
        return find_above(keys)
    if keys.ndim == 2 and keys.strides[1] == keys.itemsize and keys.size >= _MIN_TWO_PASS_SIZE:
        # A maximum over a short last axis is slow, so whole blocks of rows are ruled out first.
        end = len(keys) - len(keys) % len(_BLOCK_ROWS)
        blocks = keys[:end].reshape(-1, len(_BLOCK_ROWS), keys.shape[1])
        starts = find_above(np.maximum.reduce(blocks, (1, 2))) * len(_BLOCK_ROWS)
        if len(starts) * _MIN_SPARSITY < len(blocks):
            rows = np.append(starts[:, None] + _BLOCK_ROWS, np.arange(end, len(keys)))
            return rows[find_above(np.maximum.reduce(keys[rows], 1))]
    return find_above(np.maximum.reduce(keys, -1))


@lru_cache(256)
def _build_comparison(
    dtype: np.dtype[Any],
    quantization: Quantization | None,
    threshold: float,
    are_probabilities: bool,
) -> tuple[np.dtype[Any], Any, Any]:
    """Return a key type, an offset to subtract, and the key that selected values exceed.

    As unsigned integers, floats run from 0 up to +NaN and then from -0 down to -NaN. So one
    comparison also selects the negative probabilities, and 16-bit floats avoid NumPy's slow loops.
    """
    tensor = Tensor("", np.empty(0, dtype), quantization)
    is_float, unsigned = dtype.kind not in "iu", np.dtype(f"u{dtype.itemsize}")
    if is_float and quantization:  # integers that were sent as JSON
        return dtype, 0, dtype.type(threshold / quantization.scale + quantization.zero_point - 1)
    if is_float and are_probabilities:
        return unsigned, 0, compute_key_threshold(tensor, threshold).view(unsigned)
    if is_float and dtype.itemsize == 2:
        # The keys wrap around, so that the rejected logits, down to -inf, become the lowest.
        magnitude = -int(compute_key_threshold(tensor, min(threshold, 0)))
        first, last = 0x8000 | magnitude, int(np.array(-np.inf, dtype).view(unsigned))
        return unsigned, unsigned.type(first), unsigned.type(last - first)
    return dtype, 0, compute_key_threshold(tensor, threshold)
