"""Score converters: how a network's class outputs become the scores of detections."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from boxwright.geometry.boxes import FloatArray, IndexArray


@dataclass(frozen=True)
class ScoreConverter:
    """If the tensors hold an objectness, it multiplies every class's probability."""

    activation: Literal["sigmoid", "softmax"] = "sigmoid"
    background: Literal["first", "last"] | None = None  # the column that is no class
    first_class_id: int = 0  # torchvision's SSD reserves id 0 for the background
    single_class_uses_objectness: bool = False  # YOLOv7 does not train a single class's logit
    has_constant_objectness: bool = False  # YOLOv6 exports an objectness of 1
    candidate_limit: tuple[Literal["level", "class"], int] | None = None  # applied before NMS

    @cached_property
    def class_columns(self) -> slice:
        return {"first": slice(1, None), "last": slice(-1), None: slice(None)}[self.background]

    def compute_scores(
        self,
        values: FloatArray,
        objectness: FloatArray | None,
        are_probabilities: bool,
        multi_label: bool,
    ) -> tuple[FloatArray, IndexArray | None]:
        """Compute scores in [0, 1] from (N, columns) class values and an (N, 1) objectness.

        Returns:
            With `multi_label`, (N, classes) scores and None. Otherwise the (N,) score of each
            row's best class, and its (N,) index among the classes.
        """
        if self.activation == "softmax" and not are_probabilities:
            weights = np.exp(values - np.maximum.reduce(values, 1, keepdims=True))
            values, are_probabilities = weights / np.add.reduce(weights, 1, keepdims=True), True
        values, class_indices = values[:, self.class_columns], None
        ignores_class = self.single_class_uses_objectness and values.shape[1] == 1
        if not multi_label:
            class_indices = values.argmax(1)
            values = values[np.arange(len(values)), class_indices]
            objectness = None if objectness is None else objectness[:, 0]
        activate = _clip_probabilities if are_probabilities else _compute_sigmoid
        if objectness is None:
            return activate(values), class_indices
        return activate(objectness) * (1 if ignores_class else activate(values)), class_indices


def _clip_probabilities(values: FloatArray) -> FloatArray:
    return np.minimum(np.maximum(values, 0), 1)


def _compute_sigmoid(logits: FloatArray) -> FloatArray:
    return 1 / (1 + np.exp(-logits))
