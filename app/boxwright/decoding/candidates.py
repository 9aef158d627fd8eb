"""Candidate boxes, between a decoder and NMS."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from boxwright.geometry.boxes import BoolMask, FloatArray, IndexArray
from boxwright.tensors.sort_keys import select_top_indices

# Per image; it bounds the memory. top_k=1000 with flip can form this many corner pairs.
MAX_CANDIDATES = 2_000_000

# The names of the optional columns.
CORNER_SCORES = "corner_scores"  # (N, 2): top-left, bottom-right
LANDMARKS = "landmarks"  # (N, points, 2), in the coordinates of the boxes
VISIBILITY = "visibility"  # (N, points)
VALUES = "values."  # the prefix of a gathered tensor's name: (N, channels)


@dataclass(slots=True)
class Boxes:
    xyxy: FloatArray  # (N, 4)
    score: FloatArray  # (N,)
    class_id: IndexArray  # (N,)
    columns: dict[str, FloatArray] = field(default_factory=dict)
    is_truncated: bool = False  # whether a cap dropped boxes that reach the score threshold

    def __len__(self) -> int:
        return len(self.score)

    def take(self, rows: IndexArray, score: FloatArray | None = None) -> Self:
        """Copy `rows`, as `ndarray.take` does. `score` replaces their scores."""
        return type(self)(
            self.xyxy.take(rows, 0),
            self.score[rows] if score is None else score,
            self.class_id[rows],
            {name: column.take(rows, 0) for name, column in self.columns.items()},
            self.is_truncated,
        )

    def has_area(self) -> BoolMask:
        xyxy = self.xyxy
        return (xyxy[:, 2] > xyxy[:, 0]) & (xyxy[:, 3] > xyxy[:, 1])

    def filter_rows(self, keep_mask: BoolMask) -> Self:
        (rows,) = keep_mask.nonzero()
        return self if len(rows) == len(keep_mask) else self.take(rows)


def find_true_indices(table: BoolMask) -> tuple[IndexArray, IndexArray]:
    """Return each true cell's row and column. `nonzero` is several times slower on two axes."""
    return np.divmod(table.ravel().nonzero()[0], max(table.shape[1], 1))


def pool_candidates(parts: Iterable[Boxes], max_count: int = MAX_CANDIDATES) -> Boxes:
    """Concatenate one or more parts, keeping the `max_count` highest scores in their order."""
    pending: list[Boxes] = []
    count = 0
    for part in parts:
        if count > 2 * max_count:
            pending, count = [_concatenate_top(pending, max_count)], max_count
        pending.append(part)
        count += len(part.score)
    return _concatenate_top(pending, max_count)


def _concatenate_top(parts: Sequence[Boxes], max_count: int) -> Boxes:
    boxes = parts[0]
    if len(parts) > 1:
        boxes = Boxes(
            np.concatenate([part.xyxy for part in parts]),
            np.concatenate([part.score for part in parts]),
            np.concatenate([part.class_id for part in parts]),
            {name: np.concatenate([p.columns[name] for p in parts]) for name in boxes.columns},
            any(part.is_truncated for part in parts),
        )
    if len(boxes.score) > max_count:
        boxes = boxes.take(np.sort(select_top_indices(boxes.score, max_count)))
        boxes.is_truncated = True
    return boxes
